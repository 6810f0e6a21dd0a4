"""The benchmark's command line."""

import argparse
import sys

import bench
from bench import console, measure, mounts, report, transports
from bench.rows import ROWS, TABLES, make_inputs, starting_with
from harness import ROOT

_SECTIONS = ("ops", "mounts", "transports", "console")
_PAGE = ROOT / "docs/benchmarks.md"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tests/bench/run", description=bench.__doc__)
    names = ", ".join(row.name for row in ROWS)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"only the rows whose names start so: {names}")
    add(
        "--section",
        choices=_SECTIONS,
        help="only one: ops in memory, a mean over Zarr, Python's transports, or the console",
    )
    add("--skip", nargs="+", default=[], choices=measure.PEERS, help="leave out these peers")
    add("--scale", type=float, default=1, help="multiply the number of elements by this")
    add("--seconds", type=float, default=1, help="how long to repeat each measurement")
    add("--python", action="append", default=[], metavar="PEER=PATH", help="a Python that has this peer")
    add("--write", action="store_true", help="put the figures in docs/benchmarks.md")
    options = parser.parse_args()
    options.python = dict(pair.partition("=")[::2] for pair in options.python)
    if not all(peer in measure.PEERS and path for peer, path in options.python.items()):
        parser.error(f"--python takes PEER=PATH, and the peers are {', '.join(measure.PEERS)}")
    if options.scale <= 0:
        parser.error("--scale must be above 0")
    if options.write and (options.rows or options.skip or options.scale != 1):
        parser.error("--write needs every row and peer, at the usual size")
    if options.rows and options.section not in (None, "ops"):
        parser.error("rows belong to the section ops")
    return options


def _ops(options: argparse.Namespace) -> str:
    rows = starting_with(options.rows, ROWS)
    pythons = {
        peer: options.python.get(peer) or measure.default_python(peer)
        for peer in measure.PEERS
        if peer not in options.skip
    }
    arrays = make_inputs(options.scale)
    print("Measuring arrayd and the floor", file=sys.stderr)
    arrayd = measure.arrayd(rows, arrays, options.seconds)
    floor = measure.floor(rows, arrays, options.seconds)
    peers = []
    for peer, python in pythons.items():
        print(f"Measuring {measure.PEERS[peer]}", file=sys.stderr)
        peers.append(measure.peer(peer, python, rows, arrays, options.seconds))
    chosen = {heading: [row for row in table if row in rows] for heading, table in TABLES.items()}
    tables = [report.table(heading, some, arrayd, floor, peers) for heading, some in chosen.items() if some]
    figures = "\n".join([*tables, measure.hardware()])
    if not options.rows:
        figures += measure.planning(options.seconds) + measure.crowding(options.seconds)
    if options.scale != 1:
        figures += f"Every row has {options.scale:g} times the elements that its title says.\n"
    return figures


def main() -> None:
    options = _options()

    def show(figures: str, marker: str) -> None:
        print(figures)
        if options.write:
            report.write(_PAGE, figures, marker)

    sections = [options.section] if options.section else ["ops"] if options.rows else _SECTIONS
    if "ops" in sections:
        show(_ops(options), "figures")
    if "mounts" in sections:
        show(mounts.section(options.scale), "mounts")
    if "transports" in sections:
        show(transports.section(options.seconds), "transports")
    if "console" in sections:
        show(console.section(), "console")


if __name__ == "__main__":
    main()
