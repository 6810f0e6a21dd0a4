"""The benchmark's command line."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import bench
from bench import (
    appends,
    archive,
    calls,
    chart,
    compare,
    console,
    measure,
    mounts,
    published,
    report,
    sizes,
    transports,
    wire,
)
from bench.rows import CORE, GENERAL, ROWS, TABLES, make_inputs, starting_with
from harness import ROOT

_PAGE = ROOT / "docs/benchmarks.md"
_CHART = ROOT / "docs/benchmarks.svg"

_SECTIONS: dict[str, Callable[[argparse.Namespace], str]] = {
    "ops": lambda options: _ops(options),
    "sizes": lambda options: sizes.section(
        starting_with(options.rows, CORE + GENERAL), _pythons(options), options.seconds
    ),
    "wire": lambda options: wire.section(options.seconds),
    "calls": lambda options: calls.section(options.seconds),
    "published": lambda options: published.section(options.seconds),
    "mounts": lambda options: mounts.section(options.scale),
    "archive": lambda options: archive.section(options.scale),
    "appends": lambda options: appends.section(options.scale, options.seconds),
    "transports": lambda options: transports.section(options.seconds),
    "console": lambda _: console.section(),
}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tests/bench/run", description=bench.__doc__)
    names = ", ".join(row.name for row in ROWS)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"only the rows whose names start so: {names}")
    add("--section", nargs="+", choices=_SECTIONS, help="only these sections of docs/benchmarks.md")
    add("--skip", nargs="+", default=[], choices=measure.PEERS, help="leave out these peers")
    add("--scale", type=float, default=1, help="multiply the number of elements by this")
    add("--seconds", type=float, default=1, help="how long to repeat each measurement")
    add("--python", action="append", default=[], metavar="PEER=PATH", help="a Python that has this peer")
    add("--write", action="store_true", help="put the figures in docs/benchmarks.md")
    add(
        "--against",
        type=Path,
        metavar="DIR",
        help="time only this build and DIR/arrayd, in turn; ROW may then be zarr too",
    )
    options = parser.parse_args()
    if options.against and (options.section or options.skip or options.python or options.write):
        parser.error("--against times no peer and no section, and writes nothing")
    if options.against and not (options.against / "arrayd").is_file():
        parser.error(f"{options.against} holds no arrayd")
    options.section = options.section or (["ops"] if options.rows else list(_SECTIONS))
    options.python = dict(pair.partition("=")[::2] for pair in options.python)
    if not all(peer in measure.PEERS and path for peer, path in options.python.items()):
        parser.error(f"--python takes PEER=PATH, and the peers are {', '.join(measure.PEERS)}")
    if options.scale <= 0:
        parser.error("--scale must be above 0")
    if options.write and (options.rows or options.skip or options.scale != 1):
        parser.error("--write needs every row and peer, at the usual size")
    if options.rows and not set(options.section) <= {"ops", "sizes"}:
        parser.error("rows belong to the sections ops and sizes")
    if "sizes" in options.section and set(options.skip) == set(measure.PEERS):
        parser.error("the section sizes needs a peer")
    return options


def _pythons(options: argparse.Namespace) -> dict[str, str]:
    peers = [peer for peer in measure.PEERS if peer not in options.skip]
    return {peer: options.python.get(peer) or measure.default_python(peer) for peer in peers}


def _ops(options: argparse.Namespace) -> str:
    rows = starting_with(options.rows, ROWS)
    pythons = _pythons(options)
    arrayd, floor, *peers = measure.columns(rows, make_inputs(options.scale), pythons, options.seconds)
    chosen = {heading: [row for row in table if row in rows] for heading, table in TABLES.items()}
    tables = [report.table(heading, some, arrayd, floor, peers) for heading, some in chosen.items() if some]
    figures = "\n".join([*tables, measure.hardware()])
    if options.scale != 1:
        figures += f"Every row has {options.scale:g} times the elements that its title says.\n"
    if options.write:
        chart.draw({row.title: report.speed_up(row, arrayd, peers) for row in CORE + GENERAL}, _CHART)
    return figures


def main() -> None:
    options = _options()
    if options.against:
        compare.run(options.against.resolve() / "arrayd", options.rows, options.scale, options.seconds)
        return
    for name in options.section:
        print(f"Measuring the section {name}", file=sys.stderr)
        figures = _SECTIONS[name](options)
        print(figures, flush=True)
        if options.write:
            report.write(_PAGE, figures, name)


if __name__ == "__main__":
    main()
