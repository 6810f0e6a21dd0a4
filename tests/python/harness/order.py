"""NumPy's sorting and searching, made stable and taught bfloat16, and the options that arrayd adds."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from harness import bfloat16
from harness.dtypes import BFLOAT16

TopK = namedtuple("TopK", ["values", "indices"])


def _widened(x: Any) -> Any:
    return x.astype(np.float32) if bfloat16.involved(x) else x


def _argsort(
    a: Any, axis: Any = -1, kind: Any = None, *, descending: bool = False, stable: Any = None
) -> Any:
    a = np.asarray(_widened(a))
    np.argsort(a, axis, kind, stable=stable)
    if not descending:
        return np.argsort(a, axis, stable=True)
    a, axis = (a.ravel(), 0) if axis is None else (np.atleast_1d(a), axis)
    ranks = np.searchsorted(np.sort(a, None), a)
    return np.argsort(-ranks, axis, stable=True)


def _sort(a: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    np.sort(_widened(a), axis)
    return np.take_along_axis(a, _argsort(a, axis, *args, **options), axis)


def _top_k(x: Any, k: Any, axis: Any = -1, *, mode: str = "largest", largest: Any = None, **_: Any) -> Any:
    x, axis = (np.ravel(x), 0) if axis is None else (np.asarray(x), axis)
    if not 0 <= k <= x.shape[axis] or mode not in ("largest", "smallest"):
        raise ValueError("no such k or mode")
    order = _argsort(x, axis, descending=mode == "largest" if largest is None else largest)
    indices = order.take(np.arange(k), axis)
    return TopK(np.take_along_axis(x, indices, axis), indices)


def _exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose result bfloat16 arguments decide by their values alone."""
    return lambda *args, **options: function(
        *map(_widened, args), **{k: _widened(v) for k, v in options.items()}
    )


def _narrowed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose first result has the dtype of its first argument."""

    def call(x: Any, *args: Any, **options: Any) -> Any:
        result = function(_widened(x), *args, **options)
        if not bfloat16.involved(x):
            return result
        if isinstance(result, tuple):
            return (result[0].astype(BFLOAT16), *result[1:])
        return result.astype(BFLOAT16)

    return call


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sort": _sort,
    "argsort": _argsort,
    "top_k": _top_k,
    **{
        name: _exact(getattr(np, name))
        for name in ("argpartition", "digitize", "interp", "isin", "searchsorted")
    },
    **{
        name: _narrowed(getattr(np, name))
        for name in (
            *("partition", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"),
            *("median", "nanmedian", "quantile", "nanquantile", "percentile", "nanpercentile"),
        )
    },
}
