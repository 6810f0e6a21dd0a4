"""Times this build of arrayd in turn with another build, to show what a change did to its speed."""

import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import measure, report, stores
from bench.rows import CORE, GENERAL, ROWS, TABLES, Row, make_inputs, starting_with
from bench.timing import Timer, in_turn_ms
from harness import binary

# One process can be a few percent faster than another of the same build for its whole life, by where its
# memory lies. So an op is timed on this many fresh pairs of servers, and the middle ratio counts.
_PAIRS = 3
# A row is reported as slower if it takes this many times as long as in the other build.
_SLOWER = 1.1


@dataclass(frozen=True)
class _Times:
    """One row's median milliseconds in each build."""

    this: float
    other: float

    @property
    def speed_up(self) -> float:
        return self.other / self.this


def run(other: Path, starts: Sequence[str], scale: float, seconds: float) -> None:
    """Prints a table for each group of rows. With no `starts`, they are the core, general and Zarr rows."""
    everything: list[Row | stores.Mean] = [*ROWS, *stores.MEANS]
    chosen = starting_with(starts, everything) if starts else [*CORE, *GENERAL, *stores.MEANS]
    arrays = make_inputs(scale) if any(row in chosen for row in ROWS) else {}
    for heading, rows in TABLES.items():
        times = {}
        for row in (row for row in rows if row in chosen):
            print(f"Comparing {row.name}", file=sys.stderr)
            start = partial(measure.arrayd, row, arrays)
            # Checking a result takes longer than timing it, so only the first pair's are checked.
            starters = [partial(start, expected=row.answer(arrays)), *[start] * (_PAIRS - 1)]
            pairs = [_pair(starter, other, seconds / _PAIRS) for starter in starters]
            times[row.name] = sorted(pairs, key=lambda pair: pair.speed_up)[_PAIRS // 2]
        _print_table(heading, times)
    times = {}
    for mean in (mean for mean in stores.MEANS if mean in chosen):
        print(f"Comparing {mean.name}", file=sys.stderr)
        store = stores.Store(mean.zarr_format, scale)
        times[mean.name] = _pair(partial(_zarr_timer, store, mean.axis), other, 5 * seconds)
    _print_table("Zarr mean", times)
    print(f"The other build is {other}. {measure.hardware()}", end="")


def _pair(start: Callable[[Path], AbstractContextManager[Timer]], other: Path, seconds: float) -> _Times:
    """Starts a server of each build, and has them take turns call by call."""
    with start(binary("arrayd")) as this_timer, start(other) as other_timer:
        return _Times(*in_turn_ms([this_timer, other_timer], seconds))


@contextmanager
def _zarr_timer(store: stores.Store, axis: int | None, program: Path) -> Iterator[Timer]:
    with store.serve(program) as server:
        yield partial(store.time_mean, server, axis)


def _print_table(heading: str, times: Mapping[str, _Times]) -> None:
    if not times:
        return
    lines = [[f"{heading}, in ms", "This build", "The other", "Speed-up"]]
    for name, row in times.items():
        lines.append([name, report.figure(row.this), report.figure(row.other), f"{row.speed_up:.3f}×"])
    mean = statistics.geometric_mean(row.speed_up for row in times.values())
    slower = ", ".join(name for name, row in times.items() if row.this >= _SLOWER * row.other)
    print(report.markdown(lines))
    print(f"The geometric mean is **{mean:.3f}×**. Rows a tenth slower: {slower or 'none'}.\n", flush=True)
