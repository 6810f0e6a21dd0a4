"""Lays out the figures as Markdown."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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
    lines += [[row.title, *(figure(column.ms[row.name]) for column in columns)] for row in rows]
    summary = ""
    if peers:
        ratios = [speed_up(row, arrayd, peers) for row in rows]
        for line, cell in zip(lines, ["Speed-up", *(f"{ratio:.2f}×" for ratio in ratios)], strict=True):
            line.append(cell)
        summary = (
            f"\nAgainst the fastest peer on each row, the geometric mean is "
            f"**{statistics.geometric_mean(ratios):.2f}×** and the lowest row {min(ratios):.2f}×.\n"
        )
    return markdown(lines) + summary


def speed_up(row: Row, arrayd: Column, peers: Sequence[Column]) -> float:
    """How many times as fast as the fastest peer arrayd is."""
    return min(peer.ms[row.name] for peer in peers) / arrayd.ms[row.name]


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """A table of these cells, whose first line is the headings and whose first column is text."""
    rule = ["---", *["---:"] * (len(lines[0]) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], rule, *lines[1:]])


def write(page: Path, figures: str, marker: str = "figures") -> None:
    """Replaces what stands between two of the page's markers."""
    before, start, rest = page.read_text().partition(f"<!-- {marker} -->\n")
    _, end, after = rest.partition(f"<!-- /{marker} -->\n")
    if not end:
        raise SystemExit(f"{page} has no place marked for the figures")
    page.write_text(before + start + figures + end + after)


def figure(ms: float) -> str:
    """A time, to three figures."""
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:#.3g}"
