"""Turns a reduction of `rolling`, which xarray takes over a view of all windows, into `move_*`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray
from xarray.core import dtypes, duck_array_ops

from arrayd._array import Array

_NAMES: dict[Any, str] = {getattr(duck_array_ops, name): name for name in ("sum", "min", "max", "var", "std")}
# Arguments that only matter to xarray's own ways of computing.
_UNUSED = {"bottleneck_move_func", "numbagg_move_func", "fillna", "sliding_window_view_kwargs"}


def reduce(original: Callable[..., Any], rolling: Any, **arguments: Any) -> Any:
    """`DataArrayRolling._array_reduce`, with the dtypes that xarray gives without bottleneck and numbagg."""
    options = {name: value for name, value in arguments.items() if name not in _UNUSED}
    func, keep_attrs = options.pop("array_agg_func"), options.pop("keep_attrs")
    name = "mean" if options.pop("rolling_agg_func") else _NAMES.get(func)
    x, is_spread = rolling.obj.data, name in ("var", "std")
    # A sum and a mean skip NaN whatever `skipna` says.
    skipna = options.pop("skipna", None)
    is_usual = options.keys() <= ({"ddof"} if is_spread else set()) and x.dtype.kind in "biuf" and x.size
    if not (name and is_usual) or (is_spread and (rolling.ndim > 1 or skipna is False)):
        return original(rolling, **arguments)

    xp, least = x._xp, rolling.min_periods
    if rolling.ndim == 1:
        result = _move(x, name, rolling, least, **options)
    else:
        count = _count(x, rolling)
        result = _move(x, "sum", rolling, 1) / count if name == "mean" else _move(x, name, rolling, 1)
        result = xp.where(count >= least, result, np.nan)
    dtype = x.dtype
    if dtype.kind != "f":
        dtype = (
            np.dtype(float)
            if dtype.kind == "b" or name in ("sum", "mean")
            else dtypes.maybe_promote(dtype)[0]
        )
    return _labelled(rolling, xp.astype(result, dtype, copy=False), keep_attrs)


def counts(original: Callable[..., Any], rolling: Any, keep_attrs: bool | None) -> Any:
    """`DataArrayRolling._counts`: how many values each window has."""
    x = rolling.obj.data
    return _labelled(rolling, _count(x, rolling), keep_attrs) if x.size else original(rolling, keep_attrs)


def fill_forward(_: Callable[..., Any], x: Array, n: int | None = None, axis: int = -1) -> Any:
    """`ffill`: each NaN takes the last value that lies at most `n` places before it."""
    xp, axis = x._xp, axis % x.ndim
    if x.dtype.kind in "biu" or not x.size:
        return x.copy()
    length = x.shape[axis]
    own = xp.arange(length, dtype=np.float64).reshape((-1,) + (1,) * (x.ndim - axis - 1))
    last = xp.move_max(xp.where(x == x, own, np.nan), length if n is None else min(n + 1, length), 1, axis)
    return xp.take_along_axis(x, xp.where(xp.isnan(last), own, last).astype(np.int64), axis)


def _count(x: Array, rolling: Any) -> Any:
    return _move(x == x, "sum", rolling, 1).astype(np.int64)


def _move(x: Any, name: str, rolling: Any, least: int, **options: Any) -> Any:
    """The op `move_NAME` along each dimension of `rolling` in turn."""
    xp, shape = x._xp, x.shape
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    for dim, window, is_centred in zip(rolling.dim, rolling.window, rolling.center, strict=True):
        axis = rolling.obj.get_axis_num(dim)
        # A centred window is the trailing one that ends this many places later.
        ahead = min((window - 1) // 2, shape[axis] - 1) if is_centred else 0
        behind = min(window // 2 if is_centred else window - 1, shape[axis] - 1)
        if least > (length := behind + 1 + ahead):
            return xp.full_like(x, np.nan)
        if ahead:
            widths = [(0, ahead if at == axis else 0) for at in range(len(shape))]
            x = xp.pad(x, widths, constant_values=np.nan)
        x = getattr(xp, f"move_{name}")(x, length, least, axis, **options)
        x = x[(*[slice(None)] * axis, slice(ahead, None))] if ahead else x
    return x


def _labelled(rolling: Any, result: Any, keep_attrs: bool | None) -> Any:
    obj = rolling.obj
    return obj._replace(xarray.Variable(obj.dims, result, obj.attrs if keep_attrs else None))
