"""Drives the console in headless Chromium, as its user would."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Browser, Locator, expect, sync_playwright

from harness.dtypes import Array
from harness.programs import tool
from harness.server import Server

expect.set_options(timeout=60_000)


@contextmanager
def chromium() -> Iterator[Browser]:
    """The browser that is on `PATH`."""
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Console:
    """A page of the console. `faults` collects its exceptions, and whatever its policy had to block."""

    def __init__(self, browser: Browser, server: Server, **options: Any) -> None:
        self.server = server
        self.page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.faults: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda note: self._note(note.text))
        self.page.on("request", lambda sent: self._note_request(sent.url))
        self.page.goto(server.url)
        self.editor = self.page.get_by_label("Program")
        self.result = self.page.get_by_role("region", name="Result")
        self.canvas = self.result.locator("canvas")
        self.readout = self.result.locator(".readout")
        self.summary = self.result.locator(".summary")
        self.error = self.page.get_by_role("alert")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def panel(self, name: str) -> Locator:
        """Opens one of the side panels."""
        self.button(name).click()
        return self.page.get_by_role("region", name=name, exact=True)

    def run(self, expr: str) -> None:
        self.editor.fill(expr)
        self.editor.press("Control+Enter")
        self.settle()

    def settle(self) -> None:
        """Waits until the result, and its plot if it has one, are up to date."""
        expect(self.page.locator("[aria-busy=true], canvas:not([aria-busy])")).to_have_count(0)

    def drop(self, file: Path) -> None:
        """Drags a file onto the page."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": data})

    def point(self, across: float = 0.5, down: float = 0.5) -> str:
        """Moves the pointer to this share of the canvas, and gives what is said to be under it."""
        box = self.canvas.bounding_box()
        assert box is not None
        self.page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
        return self.readout.inner_text()

    def zoom(self, doublings: int) -> None:
        """Turns the wheel where the pointer is."""
        before = self.summary.inner_text()
        self.page.mouse.wheel(0, -200 * doublings)
        expect(self.summary).not_to_have_text(before)
        self.settle()

    def region(self) -> list[range]:
        """The part of the result that was last fetched."""
        keys = self.summary.inner_text().partition("]")[0]
        return [range(int(start), int(stop)) for start, stop in re.findall(r"(\d+):(\d+)", keys)]

    def pixels(self) -> Array:
        """The canvas, as RGBA."""
        read = """c => [c.width, Array.from(c.getContext("2d").getImageData(0, 0, c.width, c.height).data,
            byte => byte.toString(16).padStart(2, "0")).join("")]"""
        width, digits = self.canvas.evaluate(read)
        return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, width, 4)

    def _note(self, text: str) -> None:
        # A refusal is logged as a failed load, and is no fault of the page.
        if not text.startswith(("Failed to load resource", "Canvas2D: Multiple readback")):
            self.faults.append(text)

    def _note_request(self, url: str) -> None:
        if not url.startswith(f"{self.server.url}/"):
            self.faults.append(f"it asked for {url}")
