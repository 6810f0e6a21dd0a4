"""NumPy's reductions, scans and dtype queries, in the forms that arrayd gives them."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import skimage.measure

from harness.dtypes import BFLOAT16, float_info

_SHORT = (np.dtype(np.float16), BFLOAT16)


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that computes 16-bit floats in float32, and rounds once."""

    def call(a: Any, *args: Any, **options: Any) -> Any:
        short = np.asarray(a).dtype
        if short not in _SHORT:
            return function(np.asarray(a), *args, **options)
        result = function(np.asarray(a, np.float32), *args, **options)
        if isinstance(result, tuple):
            return tuple(part.astype(short) for part in result)
        return result.astype(short) if result.dtype == np.float32 else result

    return call


def _as_tuple(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: tuple(function(*args, **options))


def _block_reduce(x: Any, block: Any = 2, func: str = "sum", cval: Any = 0) -> Any:
    reduction = _widened(getattr(np, func))
    return skimage.measure.block_reduce(np.asarray(x), block, reduction, cval)  # type: ignore[no-untyped-call]


def _finfo(of: Any) -> Any:
    info = float_info(np.result_type(of))
    sizes = ("eps", "max", "min", "smallest_normal", "tiny", "smallest_subnormal")
    return SimpleNamespace(bits=info.bits, dtype=info.dtype, **{n: getattr(info, n) for n in sizes})


_REDUCTIONS = """
prod mean var std average ptp argmin argmax cumsum cumprod cumulative_sum cumulative_prod
nansum nanprod nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nancumsum nancumprod
"""

FUNCTIONS: dict[str, Any] = {
    **{name: _widened(getattr(np, name)) for name in _REDUCTIONS.split()},
    "array_split": _as_tuple(np.array_split),
    "block_reduce": _block_reduce,
    "empty": np.zeros,
    "empty_like": np.zeros_like,
    "finfo": _finfo,
    "iinfo": lambda of: np.iinfo(np.result_type(of)),
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    "split": _as_tuple(np.split),
}
