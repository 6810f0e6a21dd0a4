"""Indexing, and the look-ups of labels that rest on it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from arrayd._array import Array
from arrayd._tensors import is_supported


class _Adapter(indexing.NdArrayLikeIndexingAdapter):
    """Indexes a remote array as xarray does one of NumPy's."""

    __slots__ = ()

    def _oindex_get(self, indexer: Any) -> Any:
        # The original turns slices into index arrays too, which hides from the server what it need not read.
        keys = indexer.tuple
        x = self.array[(*(key if isinstance(key, int | slice) else slice(None) for key in keys), ...)]
        axis = 0
        for key in keys:
            if isinstance(key, slice):
                axis += 1
            elif not isinstance(key, int):
                x = x[(*[slice(None)] * axis, key, ...)]
                axis += 1
        return x

    def _safe_setitem(self, array: Any, key: Any, value: Any) -> None:
        # The original looks at `flags` to reword an error.
        array[key] = value


class AdapterChooser(indexing.ArrayApiIndexingAdapter):
    """Stands in for xarray's adapter for the Array API standard, which other libraries' arrays still get.

    That adapter cannot index by points, and it passes the indices of an orthogonal assignment on unchanged.
    NumPy's indexing takes those as points, so `d[[0, 1], [0, 1]] = 1` would set only the diagonal.
    """

    __slots__ = ()

    def __new__(cls, array: Any = None) -> Any:
        return _Adapter(array) if isinstance(array, Array) else super().__new__(cls)  # type: ignore[no-untyped-call]


def outer_key(original: Callable[..., Any], variable: xarray.Variable, key: tuple[Any, ...]) -> Any:
    """Fetches the single indices in a key, such as an `argmax`, which xarray would take for an axis each."""
    return original(variable, tuple(int(it) if isinstance(it, Array) and not it.ndim else it for it in key))


def is_null(_: Callable[..., Any], x: Array) -> Any:
    """`pandas.isnull`, which would fetch the array."""
    return x != x


def label_of_extreme(original: Callable[..., Any], *, array: xarray.DataArray, **options: Any) -> Any:
    """`idxmax` and `idxmin`. If the server cannot hold the labels, only the positions are found there."""
    dim = array.dims[0] if options.get("dim") is None and array.ndim == 1 else options.get("dim")
    if dim not in array.dims or dim not in array.coords or is_supported(array[dim].dtype):
        return original(array=array, **options)
    labels, fill_value = array[dim].variable.to_base_variable(), options.pop("fill_value")
    numbered = array.drop_vars([dim]).assign_coords({dim: np.arange(labels.size)})
    positions = original(array=numbered, fill_value=-1, **options).compute()
    found = positions.copy(data=labels.values[positions.values, ...])
    skipna = options["skipna"]
    if skipna or (skipna is None and array.dtype.kind in "cf"):
        found = found.where(positions >= 0, fill_value)
    return found.assign_attrs(positions.attrs)


def unravel(_: Callable[..., Any], positions: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index along each axis of the flat `positions` that `argmin` or `argmax` has given."""
    return tuple(positions // math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape))
