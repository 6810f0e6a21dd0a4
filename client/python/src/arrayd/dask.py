"""Mounted arrays as Dask arrays, whose tasks compute on the arrayd beside their worker."""

import contextlib
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import dask.array
import numpy as np
from dask.array.dispatch import numel_lookup
from distributed import get_worker

from arrayd._array import Array
from arrayd._catalogue import Op
from arrayd._errors import error
from arrayd._namespace import Namespace, connect
from arrayd._tensors import dtype_of

__all__ = ["load"]

# The families of ops whose results are the parts that Dask goes on to combine.
_REDUCING = {"Sums and products", "Extremes", "Means and variances", "Quantiles", "Histograms"}


def load(name: str, *, chunks: Any = "auto", url: str | None = None, pin: bool = True) -> dask.array.Array:
    """An array that every server has under this name, as a Dask array.

    On a worker that has `ARRAYD_URL`, each task sends its ops there. `url` is the server for all else, the
    array's shape included. `chunks` is as for `dask.array.from_array`, and by default gives multiples of the
    store's. With `pin`, a task is a conflict unless the array has the version that it has now.
    """
    found = connect(url, ttl=None).info(name)
    dtype, shape = dtype_of(found["dtype"]), tuple(found["shape"])
    source = _Source(
        url, name, dtype, shape, found.get("chunks") and tuple(found["chunks"]), found["version"], pin
    )
    blocks: dask.array.Array = dask.array.from_array(  # type: ignore[no-untyped-call]
        source, chunks, asarray=False, meta=np.empty((0,) * len(shape), dtype), inline_array=True
    )
    return blocks


@dataclass(frozen=True)
class _Source:
    """What travels to the workers. A subscript of it is a lazy array on the worker's own server."""

    url: str | None
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: tuple[int, ...] | None
    # Pinned or not, it lets Dask tell a rewritten array from the old.
    version: int
    is_pinned: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Array:
        url = self.url
        with contextlib.suppress(ValueError):
            get_worker()
            url = os.environ.get("ARRAYD_URL") or url
        whole = _blocks(url)._tensor("load", self.name, version=self.version if self.is_pinned else None)
        if (whole.dtype, whole.shape) != (self.dtype, self.shape):
            found = f"{whole.dtype} of shape {whole.shape}"
            raise error("conflict", f"array {self.name!r} is {found} here, and was not when Dask loaded it")
        return whole[key]


class _Blocks(Namespace):
    """Leaves ops unsent until one reduces, and gives that one's result to Dask as NumPy's."""

    def _apply(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super()._apply(op, args, kwargs)
        if op.family not in _REDUCING:
            return result
        return op.pack(map(np.array, result)) if isinstance(result, tuple) else np.array(result)


@cache
def _blocks(url: str | None) -> Namespace:
    return _Blocks(connect(url, ttl=None)._session, eager=False)


# Only the shape counts, so NumPy's rule applies.
numel_lookup.register(Array, numel_lookup.dispatch(np.ndarray))  # type: ignore[no-untyped-call]
