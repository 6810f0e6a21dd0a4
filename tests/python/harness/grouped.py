"""`group_reduce` as flox computes it, and the moving windows as bottleneck does.

Floats are widened first, since those libraries lack 16-bit loops and round their running totals.
"""

import warnings
from collections.abc import Callable
from typing import Any

import bottleneck
import numpy as np

from harness.dtypes import Array, kind

PLAIN = ("sum", "prod", "mean", "var", "std", "median", "min", "max", "first", "last", "argmin", "argmax")
FUNCS = (*PLAIN, *(f"nan{name}" for name in PLAIN), "any", "all", "count")
STATISTICS = ("sum", "mean", "var", "std", "min", "max")


def _widened(x: Array, name: str) -> Array:
    # The variance that flox gives complex numbers is not NumPy's.
    is_real_only = name.endswith(("median", "min", "max")) or name.removeprefix("nan") in ("var", "std")
    if kind(x.dtype) == "c" and is_real_only:
        raise TypeError(f"arrayd has no {name} of complex numbers")
    return x.astype({"f": np.float64, "c": np.complex128}.get(kind(x.dtype), x.dtype))


def _narrowed(result: Array, like: Array) -> Array:
    return result.astype(like.dtype) if kind(like.dtype) in "fc" and result.dtype.kind in "fc" else result


def group_reduce(
    x: Any, labels: Any, func: str, axis: int = 0, size: int | None = None, *, ddof: float = 0
) -> Array:
    """flox's answer, by its NumPy engine, with the groups in the place of `axis`."""
    import flox  # It takes seconds to import.

    x, labels = np.asarray(x), np.asarray(labels).astype(np.int64)
    lines = _widened(np.moveaxis(x, axis, -1), func)
    size = max(int(labels.max(initial=-1)) + 1, 0) if size is None else int(size)
    # flox takes no empty array, so each axis gets one more position, which is in no group or is dropped.
    lines = np.pad(lines, (0, 1))
    with warnings.catch_warnings(action="ignore"):
        result, *_ = flox.groupby_reduce(
            lines,
            np.append(labels, size),
            func=func,
            expected_groups=np.arange(size + 1),
            engine="numpy",
            finalize_kwargs={"ddof": ddof} if ddof else None,
        )
    result = np.moveaxis(np.asarray(result)[(slice(-1),) * x.ndim], -1, axis)
    if ddof:
        # With no degree of freedom, this engine divides by zero, and the others give NaN.
        result = np.where(group_reduce(x, labels, "count", axis, size) > ddof, result, np.nan)
    return _narrowed(result, x)


def _moving(name: str) -> Callable[..., Array]:
    def move(
        x: Any, window: int, min_count: int | None = None, axis: int = -1, *args: int, **ddof: int
    ) -> Array:
        x = np.asarray(x)
        np.lib.array_utils.normalize_axis_index(axis, x.ndim)
        wide = _widened(x, name)
        wide = wide if wide.dtype.kind == "c" else wide.astype(np.float64)
        return _narrowed(getattr(bottleneck, name)(wide, window, min_count, axis, *args, **ddof), x)

    return move


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "group_reduce": group_reduce,
    **{f"move_{name}": _moving(f"move_{name}") for name in STATISTICS},
}
