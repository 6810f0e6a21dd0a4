"""The one way that everything here is timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

# Makes one call, here or in another process, and gives the milliseconds that it took.
Timer: TypeAlias = Callable[[], float]

_WARM_UPS = 3
_LEAST_RUNS = 5


def timer(work: Callable[[], object]) -> Timer:
    """Times `work` in this process. Freeing its result is not timed."""

    def call() -> float:
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        del result
        return 1000 * seconds

    return call


def in_turn_ms(timers: Sequence[Timer], seconds: float) -> list[float]:
    """The median of each timer's warm calls, which last about `seconds` for each timer.

    The timers take turns call by call, so that a drift in the machine's speed affects them alike.
    """
    for call in list(timers) * _WARM_UPS:
        call()
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds * len(timers)
    while len(rounds) < _LEAST_RUNS or time.perf_counter() < end:
        rounds.append([call() for call in timers])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def interleaved_ms(works: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """`in_turn_ms` for functions that run in this process."""
    return in_turn_ms([timer(work) for work in works], seconds)


def median_ms(work: Callable[[], object], seconds: float) -> float:
    """The median of one function's warm calls, which last about `seconds` in all."""
    return interleaved_ms([work], seconds)[0]
