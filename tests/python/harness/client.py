"""Watches what the Python client sends, and what it leaves on a server."""

import http.client
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harness import ROOT
from harness.metrics import scrape
from harness.server import Server


@dataclass
class Sent:
    """One request. `ops` are those of its program, if it has one."""

    method: str
    path: str
    size: int
    ops: list[str]


def watch(monkeypatch: pytest.MonkeyPatch) -> list[Sent]:
    """A list that grows by each program and upload that this process sends through `http.client`."""
    sent, request = list[Sent](), http.client.HTTPConnection.request

    def recording(self: Any, method: str, path: str, body: Any, headers: dict[str, str]) -> None:
        if method in ("POST", "PUT"):
            ops = (
                re.findall(rb'"op": ("[^"]*")', body) if method == "POST" and isinstance(body, bytes) else []
            )
            size = int(headers["Content-Length"])
            sent.append(Sent(method, path.partition("?")[0], size, [json.loads(op) for op in ops]))
        request(self, method, path, body, headers)

    monkeypatch.setattr(http.client.HTTPConnection, "request", recording)
    return sent


def client_environment(server: Server, root: Path = ROOT) -> dict[str, str]:
    """That of a process which imports the client from a checkout, and calls `server`."""
    return {**os.environ, "ARRAYD_URL": server.url, "PYTHONPATH": str(root / "client/python/src")}


def count_left_behind(server: Server) -> int:
    """The number of arrays in the memory of a server that only clients' temporary arrays are stored on."""
    return int(scrape(server)["stored_arrays"])
