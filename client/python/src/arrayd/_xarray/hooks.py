"""Importing this module wraps the functions of xarray that would mishandle a remote array.

xarray has no interface through which an array can take over a grouped or a rolling reduction, so its private
functions are rebound. A wrapper calls the original unless an argument holds a remote array. A function that
this release of xarray lacks is passed over, and xarray then does that work in its own, slower way.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import xarray
from xarray.core import indexing

from arrayd._array import Array
from arrayd._xarray import fitting, grouping, rolling, selecting, transfers


def _holds_remote(value: Any) -> bool:
    """Whether it is a remote array, or xarray's object around one. No lazily read variable is loaded."""
    if isinstance(value, xarray.DataArray):
        value = value.variable
    if isinstance(value, xarray.Variable):
        return isinstance(value._data, Array)
    if isinstance(value, xarray.Dataset):
        return any(map(_holds_remote, value.variables.values()))
    if isinstance(value, xarray.DataTree):
        return any(_holds_remote(node.dataset) for node in value.subtree)
    if type(value) is tuple:
        return any(map(_holds_remote, value))
    if type(value).__module__.startswith("xarray."):
        # A GroupBy or a Rolling.
        return any(_holds_remote(getattr(value, name, None)) for name in ("_obj", "obj"))
    return isinstance(value, Array)


def _wrap(place: str, replacement: Callable[..., Any]) -> None:
    """Has `replacement` take the calls with a remote array. Its first argument is the original function."""
    module, _, path = place.partition(":")
    *classes, name = path.split(".")
    try:
        owner = functools.reduce(getattr, classes, importlib.import_module(f"xarray.{module}"))
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if any(map(_holds_remote, (*args, *kwargs.values()))):
            return replacement(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


_wrap("backends.api:_protect_dataset_variables_inplace", transfers.keep_unwrapped)
_wrap("core.dataset:Dataset.load", transfers.load)
_wrap("core.datatree:DataTree.load", transfers.load)
_wrap("conventions:encode_cf_variable", transfers.encode)
_wrap("core.variable:Variable._broadcast_indexes_outer", selecting.outer_key)
_wrap("core.duck_array_ops:pandas_isnull", selecting.is_null)
_wrap("core.duck_array_ops:unravel_index", selecting.unravel)
_wrap("core.duck_array_ops:_push", rolling.fill_forward)
_wrap("core.duck_array_ops:einsum", fitting.einsum)
_wrap("core.groupby:DataArrayGroupByBase.reduce", grouping.reduce)
_wrap("core.groupby:DatasetGroupByBase.reduce", grouping.reduce)
_wrap("computation.rolling:DataArrayRolling._array_reduce", rolling.reduce)
_wrap("computation.rolling:DataArrayRolling._counts", rolling.counts)
_wrap("computation.computation:_calc_idxminmax", selecting.label_of_extreme)
_wrap("computation.fit:least_squares", fitting.least_squares)
_wrap("computation.weighted:dot", fitting.weighted_sum)
_wrap("computation.weighted:apply_ufunc", fitting.weighted_quantile)
indexing.ArrayApiIndexingAdapter = selecting.AdapterChooser  # type: ignore[misc]
