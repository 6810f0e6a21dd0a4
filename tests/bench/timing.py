"""The one way that everything here is timed."""

import statistics
import time
from collections.abc import Callable

_WARM_UPS = 3
_LEAST_RUNS = 5


def median_ms(work: Callable[[], object], seconds: float) -> float:
    """The median of warm runs that last about `seconds` in all. Freeing a result is not timed."""
    for _ in range(_WARM_UPS):
        work()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return 1000 * statistics.median(times)
