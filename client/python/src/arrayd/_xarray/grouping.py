"""Turns a reduction of `groupby` or `resample`, which xarray takes group by group, into `group_reduce`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray
from xarray.core import dtypes, duck_array_ops
from xarray.core.options import _get_keep_attrs
from xarray.core.resample import Resample

from arrayd._array import Array
from arrayd._tensors import Host

# The names that `group_reduce` has for xarray's reductions.
_NAMES: dict[Any, str] = {
    getattr(duck_array_ops, name, None): name.removeprefix("array_")
    for name in (
        *("sum", "prod", "mean", "var", "std", "median", "min", "max"),
        *("first", "last", "count", "array_any", "array_all"),
    )
}
_OPTIONS = {"skipna", "min_count", "ddof", "numeric_only"}
# These only tell flox how to work.
_HINTS = ("method", "engine")
# What `group_reduce` takes of the dtypes that are not real numbers, as far as it is used here.
_TAKES = {
    "c": {"sum", "prod", "mean", "first", "last", "count", "any", "all"},
    "M": {"first", "last", "count"},
    "m": {"first", "last", "count"},
}


def reduce(
    original: Callable[..., Any],
    grouped: Any,
    func: Callable[..., Any],
    dim: Any = None,
    *,
    axis: Any = None,
    keep_attrs: bool | None = None,
    shortcut: bool = True,
    **options: Any,
) -> Any:
    """`GroupBy.reduce`. The result is labelled as xarray's is once it has joined the groups."""
    obj, along = grouped._obj, grouped._group_dim
    if func in _NAMES:
        options = {name: value for name, value in options.items() if name not in _HINTS}
    dims = [along] if dim is None else [*obj.dims] if dim is ... else [dim] if isinstance(dim, str) else dim
    is_usual = func in _NAMES and axis is None and options.keys() <= _OPTIONS and not grouped._by_chunked
    is_usual = is_usual and isinstance(dims, list | tuple) and along in dims and set(dims) <= set(obj.dims)
    if not (is_usual and (groups := _Groups.of(grouped))):
        return original(grouped, func, dim, axis=axis, keep_attrs=keep_attrs, shortcut=shortcut, **options)

    keep_attrs = _get_keep_attrs(default=True) if keep_attrs is None else keep_attrs
    is_numeric_only = options.pop("numeric_only", False)

    def reduced(variable: xarray.Variable) -> Any:
        result = groups.reduce(variable, func, [dim for dim in variable.dims if dim in dims], options)
        result.attrs = variable.attrs if keep_attrs else {}
        return result

    coords = obj.drop_vars([name for name, it in obj.coords.items() if set(it.dims) & set(dims)]).coords
    if isinstance(obj, xarray.DataArray):
        combined = grouped._restore_dim_order(xarray.DataArray(reduced(obj.variable), coords, name=obj.name))
    else:
        kept = {
            name: reduced(it.variable)
            for name, it in obj.data_vars.items()
            if _is_kept(it.variable, is_numeric_only and not set(it.dims).isdisjoint(dims))
        }
        combined = xarray.Dataset(kept, coords, obj.attrs if keep_attrs else None)
    combined = grouped._maybe_reindex(grouped._maybe_unstack(combined.assign_coords(grouped.encoded.coords)))
    return combined.rename({groups.dim: along}) if isinstance(grouped, Resample) else combined


def _is_kept(variable: xarray.Variable, is_numeric_only: bool) -> bool:
    """Whether a Dataset keeps a variable that it reduces. Times count as numbers, and cftime's too."""
    if not isinstance(variable.dtype, np.dtype):
        return False
    first = variable[(slice(1),) * variable.ndim].values.flat if variable.dtype.kind == "O" else ()
    is_cftime = any(hasattr(element, "calendar") for element in first)
    return not is_numeric_only or is_cftime or variable.dtype.kind in "biufcmM"


class _Groups:
    """The groups that have members, which lie along the dimension `along` and make the dimension `dim`."""

    def __init__(self, along: Hashable, dim: Hashable, members: list[Any], labels: Host) -> None:
        self.along, self.dim, self._members, self._labels = along, dim, members, labels
        self._uploaded: dict[Any, Array] = {}

    @staticmethod
    def of(grouped: Any) -> "_Groups | None":
        """None if there is no group, or if a position is in two."""
        members = [indices for indices in grouped.encoded.group_indices if indices]
        labels = np.full(grouped._obj.sizes[grouped._group_dim], -1, np.int32)
        for label, indices in enumerate(members):
            if not labels[indices].size or labels[indices].max() >= 0:
                return None
            labels[indices] = label
        (dim,) = grouped.encoded.unique_coord.dims
        return _Groups(grouped._group_dim, dim, members, labels) if members else None

    def reduce(self, variable: Any, func: Any, dims: Sequence[Hashable], options: dict[str, Any]) -> Any:
        """`variable` reduced over `dims` in each group, with the groups along its first axis."""
        x, name, size = variable._data, _NAMES[func], len(self._members)
        if self.along not in dims:
            # Like a Dataset, this reduces a variable without axes over all of them, which changes its dtype.
            is_end = name in ("first", "last")
            same = variable if is_end else variable.reduce(func, dims if variable.ndim else None, **options)
            return same.set_dims({self.dim: size, **same.sizes}).copy()
        is_taken = name in _TAKES.get(variable.dtype.kind, {name}) and (name != "median" or len(dims) == 1)
        if not (isinstance(x, Array) and is_taken):
            parts = [variable[{self.along: it}].reduce(func, dims, **options) for it in self._members]
            return type(parts[0]).concat(parts, self.dim)
        if x._xp not in self._uploaded:
            self._uploaded[x._xp] = x._xp.asarray(self._labels)
        axis = variable.get_axis_num(self.along)
        others = tuple(variable.get_axis_num(dim) for dim in dims if dim != self.along)
        result = _Reducer(self._uploaded[x._xp], size, axis, others).reduce(x, name, **options)
        result = x._xp.squeeze(result, others) if others else result
        kept = [
            self.dim if dim == self.along else dim
            for dim in variable.dims
            if dim == self.along or dim not in dims
        ]
        return xarray.Variable(kept, result).transpose(self.dim, ...)


class _Reducer:
    """Reduces by `labels` along `axis`, and over all of the axes `others`, which keep a length of one."""

    def __init__(self, labels: Array, size: int, axis: int, others: tuple[int, ...]) -> None:
        self._xp, self._labels, self._size, self._axis, self._others = labels._xp, labels, size, axis, others

    def reduce(
        self, x: Array, name: str, skipna: bool | None = None, min_count: int | None = None, ddof: int = 0
    ) -> Any:
        xp, kind = self._xp, x.dtype.kind
        if name == "count":
            return self._count(x)
        if kind in "mM":
            return self._end(x, name, skipna is None or skipna)
        skips = kind in "cf" if skipna is None else skipna
        prefix = "nan" if skips and kind in "cf" and name not in ("any", "all") else ""
        if self._others and name in ("mean", "var", "std"):
            return self._moment(x, name, prefix, ddof)
        partial = getattr(xp, prefix + name)(x, axis=self._others, keepdims=True) if self._others else x
        # An infinity less another is a NaN that must not be skipped.
        outer = name if self._others and name in ("sum", "prod") else prefix + name
        result = self._by_group(partial, outer, **({"ddof": ddof} if name in ("var", "std") else {}))
        if skips and min_count is not None and name in ("sum", "prod"):
            dtype, missing = dtypes.maybe_promote(result.dtype)
            return xp.where(self._count(x) < min_count, missing, result.astype(dtype))
        return result

    def _by_group(self, x: Any, name: str, **options: Any) -> Any:
        return self._xp.group_reduce(x, self._labels, name, self._axis, self._size, **options)

    def _count(self, x: Any) -> Any:
        if not self._others and x.dtype.kind not in "mM":
            return self._by_group(x, "count")
        return self._total(x == x, np.int64)

    def _total(self, x: Any, dtype: Any) -> Any:
        return self._by_group(self._xp.sum(x, axis=self._others, dtype=dtype, keepdims=True), "sum")

    def _moment(self, x: Array, name: str, prefix: str, ddof: int) -> Any:
        """A mean or a variance over several axes, from sums."""
        xp, wide = self._xp, np.result_type(x.dtype, np.float64)
        is_counted = x == x if prefix else xp.ones_like(x, dtype=bool)
        count = self._total(is_counted, np.int64)
        result = self._total(xp.where(is_counted, x, 0), wide) / count
        if name != "mean":
            deviations = x - xp.take(result, xp.maximum(self._labels, 0), axis=self._axis)
            squares = self._total(xp.where(is_counted, deviations**2, 0), wide)
            result = xp.where(count > ddof, squares / (count - ddof), np.nan)
        result = xp.sqrt(result) if name == "std" else result
        return result.astype(x.dtype if x.dtype.kind in "cf" else wide)

    def _end(self, x: Array, name: str, skips: bool) -> Any:
        """The first or the last time in each group. Counts of ticks would take NaT for a number."""
        xp, axis = self._xp, self._axis
        if not skips:
            return self._by_group(x.astype(np.int64), name).astype(x.dtype)
        along = xp.arange(x.shape[axis], dtype=np.float64).reshape((-1,) + (1,) * (x.ndim - axis - 1))
        positions = self._by_group(xp.where(x == x, along, np.nan), f"nan{name}")
        found = xp.take_along_axis(x, xp.nan_to_num(positions).astype(np.int64), axis)
        return xp.where(xp.isnan(positions), np.array("NaT", x.dtype), found)
