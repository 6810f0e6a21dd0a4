"""NumPy's products, `linalg` and `fft`, taught about bfloat16 and the standard's `dtype` for frequencies."""

from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from harness import bfloat16
from harness.dtypes import BFLOAT16


def like_float16(function: Callable[..., Any]) -> Callable[..., Any]:
    """Takes the dtype and the refusals from a run on float16, and the values from one on float32."""

    def call(*args: Any, **options: Any) -> Any:
        def run(stand_in: type) -> Any:
            return function(*(x.astype(stand_in) if bfloat16.involved(x) else x for x in args), **options)

        if not bfloat16.involved(*args):
            return function(*args, **options)
        if any(getattr(x, "dtype", None) == np.float16 for x in args):
            return run(np.float32)
        narrow = run(np.float16)
        return run(np.float32).astype(BFLOAT16) if np.asarray(narrow).dtype == np.float16 else narrow

    return call


def _with_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, dtype=np.float64, **options: function(*args, **options).astype(dtype)


def _module(module: ModuleType, **replaced: Any) -> SimpleNamespace:
    return SimpleNamespace(
        **{name: like_float16(getattr(module, name)) for name in module.__all__} | replaced
    )


_PRODUCTS = "matmul dot inner vdot vecdot outer tensordot cross trace einsum convolve correlate cov corrcoef"

NAMES: dict[str, Any] = {
    **{name: like_float16(getattr(np, name)) for name in _PRODUCTS.split()},
    "linalg": _module(np.linalg),
    "fft": _module(np.fft, fftfreq=_with_dtype(np.fft.fftfreq), rfftfreq=_with_dtype(np.fft.rfftfreq)),
}
