"""Lays out the figures as Markdown."""

import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.rows import Row


@dataclass(frozen=True)
class Column:
    """Median milliseconds, by the row's name."""

    heading: str
    ms: dict[str, float]


def table(heading: str, rows: Sequence[Row], arrayd: Column, floor: Column, peers: Sequence[Column]) -> str:
    """The times, and with any peers the speed-up over the fastest of them."""
    columns = [arrayd, floor, *peers]
    lines = [[f"{heading}, in ms", *(column.heading for column in columns)]]
    lines += [[row.title, *(_figure(column.ms[row.name]) for column in columns)] for row in rows]
    summary = ""
    if peers:
        ratios = [min(peer.ms[row.name] for peer in peers) / arrayd.ms[row.name] for row in rows]
        for line, cell in zip(lines, ["Speed-up", *(f"{ratio:.2f}×" for ratio in ratios)], strict=True):
            line.append(cell)
        summary = (
            f"\nAgainst the fastest peer on each row, the geometric mean is "
            f"**{statistics.geometric_mean(ratios):.2f}×** and the lowest row {min(ratios):.2f}×.\n"
        )
    lines.insert(1, ["---", *["---:"] * (len(lines[0]) - 1)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + summary


def hardware(cores: int) -> str:
    """A sentence on this machine."""
    cpuinfo = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    vectors = "AVX-512" if "avx512f" in cpuinfo else "AVX2" if "avx2" in cpuinfo else platform.machine()
    memory = round(psutil.virtual_memory().total / 2**30)
    return (
        f"Measured on {cores} cores of {model[1] if model else platform.processor()} ({vectors}) "
        f"with {memory} GiB, under {platform.system()}.\n"
    )


def write(page: Path, figures: str) -> None:
    """Replaces what stands between the page's two markers."""
    before, start, rest = page.read_text().partition("<!-- figures -->\n")
    _, end, after = rest.partition("<!-- /figures -->\n")
    if not end:
        raise SystemExit(f"{page} has no place marked for the figures")
    page.write_text(before + start + figures + end + after)


def _figure(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:#.3g}"
