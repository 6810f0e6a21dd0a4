"""The one way that everything here is timed."""

import statistics
import time
from collections.abc import Callable, Sequence

_WARM_UPS = 3
_LEAST_RUNS = 5


def median_ms(work: Callable[[], object], seconds: float) -> float:
    """The median of warm runs that last about `seconds` in all. Freeing a result is not timed."""
    return interleaved_ms([work], seconds)[0]


def interleaved_ms(works: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The same for several that take turns, so that a drift of the machine hits them alike."""
    for work in list(works) * _WARM_UPS:
        work()
    times: list[list[float]] = [[] for _ in works]
    end = time.perf_counter() + seconds * len(works)
    while len(times[0]) < _LEAST_RUNS or time.perf_counter() < end:
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            result = work()
            taken.append(time.perf_counter() - start)
            del result
    return [1000 * statistics.median(taken) for taken in times]
