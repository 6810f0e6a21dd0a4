"""The ops and options that arrayd has beyond NumPy, written with NumPy."""

import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from harness import bfloat16
from harness.dtypes import kind

_UNARY: dict[str, tuple[Callable[..., Any], np.ufunc]] = {
    "-": (python.neg, np.negative),
    "+": (python.pos, np.positive),
    "~": (python.invert, np.invert),
}
_BINARY: dict[str, tuple[Callable[..., Any], np.ufunc]] = {
    "+": (python.add, np.add),
    "-": (python.sub, np.subtract),
    "*": (python.mul, np.multiply),
    "/": (python.truediv, np.divide),
    "//": (python.floordiv, np.floor_divide),
    "%": (python.mod, np.remainder),
    "**": (python.pow, np.power),
    "@": (python.matmul, np.matmul),
    "&": (python.and_, np.bitwise_and),
    "|": (python.or_, np.bitwise_or),
    "^": (python.xor, np.bitwise_xor),
    "<<": (python.lshift, np.left_shift),
    ">>": (python.rshift, np.right_shift),
    "==": (python.eq, np.equal),
    "!=": (python.ne, np.not_equal),
    "<": (python.lt, np.less),
    "<=": (python.le, np.less_equal),
    ">": (python.gt, np.greater),
    ">=": (python.ge, np.greater_equal),
}


def operator(symbol: str, *operands: Any) -> Any:
    """One of Python's operators. One that works in place works on a copy."""
    table = _UNARY if len(operands) == 1 else _BINARY
    if symbol not in table:
        return _in_place(symbol.removesuffix("="), *operands)
    function, ufunc = table[symbol]
    return (bfloat16.elementwise(ufunc) if bfloat16.involved(*operands) else function)(*operands)


def update(symbol: str, target: Any, value: Any) -> Any:
    """An operator such as `+=` in a program's text, where it does change an array."""
    if not isinstance(target, np.ndarray):
        return operator(symbol, target, value)
    if not target.flags.writeable:
        raise ValueError("the array is read-only")
    target[...] = operator(symbol, target, value)
    return target


def _in_place(symbol: str, target: Any, value: Any) -> Any:
    if not isinstance(target, np.ndarray):
        return operator(symbol, target, value)
    if not bfloat16.involved(target, value):
        return _BINARY[symbol][1](target, value, out=target.copy())
    result = np.asarray(operator(symbol, target, value))
    if "buifc".index(kind(result.dtype)) > "buifc".index(kind(target.dtype)):
        raise TypeError(f"cannot cast {result.dtype} to {target.dtype} in place")
    return np.broadcast_to(result, target.shape).astype(target.dtype)


def getitem(x: Any, *keys: Any) -> Any:
    return np.asarray(x)[keys]


def setitem(x: Any, value: Any, *keys: Any) -> Any:
    changed = np.array(x)
    changed[keys] = value
    return changed


def set_attribute(x: Any, name: str, value: Any) -> Any:
    changed = np.array(x)
    setattr(changed, name, value)
    return changed


def unpack(items: Any, count: int) -> tuple[Any, ...]:
    if len(unpacked := tuple(items)) != count:
        raise ValueError(f"expected {count} values to unpack")
    return unpacked


def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise", fill_value: Any = None) -> Any:
    if mode != "fill":
        return np.take(a, indices, axis, mode=mode)  # type: ignore[call-overload]
    a = np.asarray(a)
    a, axis = (a.ravel(), 0) if axis is None else (np.atleast_1d(a), normalize_axis_index(axis, a.ndim or 1))
    if fill_value is None and a.dtype.kind in "iu":
        fill_value = np.iinfo(a.dtype).min if a.dtype.kind == "i" else np.iinfo(a.dtype).max
    elif fill_value is None:
        fill_value = True if a.dtype.kind == "b" else np.nan
    length = a.shape[axis]
    spare = np.full((*a.shape[:axis], 1, *a.shape[axis + 1 :]), fill_value, a.dtype)
    indices = np.asarray(indices, np.int64)
    inside = (indices >= -length) & (indices < length)
    return np.take(np.concatenate([a, spare], axis), np.where(inside, indices % (length or 1), length), axis)


def strided_slice(x: Any, begin: Any, end: Any, strides: Any = None, axes: Any = None) -> Any:
    x = np.asarray(x)
    strides = [1] * len(begin) if strides is None else strides
    axes = normalize_axis_tuple(list(range(len(begin)) if axes is None else axes), x.ndim)
    keys = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(axes, begin, end, strides, strict=True):
        keys[axis] = slice(start, stop, step)
    return x[tuple(keys)]


def nonzero(a: Any, *, as_tuple: bool = True, size: Any = None, fill_value: Any = 0) -> Any:
    found = np.stack(np.nonzero(a if as_tuple else np.atleast_1d(a)), axis=1)
    if size is not None:
        padded = np.full((size, found.shape[1]), fill_value, np.int64)
        padded[: len(found)] = found[:size]
        found = padded
    return tuple(found.T) if as_tuple else found


def broadcast_to(array: Any, shape: Any) -> Any:
    shape = list(shape) if np.ndim(shape) else [shape]
    kept = [np.shape(array)[i - len(shape)] if n == -2 else n for i, n in enumerate(shape)]
    return np.broadcast_to(array, kept)


def window(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's windows, with the `periodic` and `dtype` options."""

    def call(M: Any, *args: Any, periodic: bool = False, dtype: Any = np.float64, **options: Any) -> Any:
        if int(M) != M:
            raise ValueError("a window's length is a whole number")
        extended = periodic and M > 1
        values = function(int(M) + extended, *args, **options)
        return (values[:-1] if extended else values).astype(dtype)

    return call
