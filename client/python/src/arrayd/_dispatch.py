"""NumPy's dispatch protocols: its functions, called on remote arrays, become the server's ops.

Throughout, `ours` is the class of remote arrays.
"""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

# The op for each ufunc's `reduce` and `accumulate`.
_ALONG_AN_AXIS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("minimum", "reduce"): "min",
    ("maximum", "reduce"): "max",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
_OPERANDS = (
    int,
    float,
    complex,
    np.generic,
    np.ndarray,
    list,
    tuple,
    range,
    datetime.date,
    datetime.timedelta,
)


class _Ops(Protocol):
    """The ops of one server, by NumPy's names for them."""

    def _has(self, name: str) -> bool: ...

    def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...


def is_operand(value: Any, ours: type) -> bool:
    """Whether an operator should take `value`. A wrapper such as xarray's is left to apply it itself."""
    return isinstance(value, (ours, *_OPERANDS))


def ufunc(
    xp: _Ops, ours: type, called: np.ufunc, how: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if not all(is_operand(value, ours) for value in inputs):
        return NotImplemented
    if how == "__call__":
        return _call(xp, called.__name__, inputs, kwargs)
    name = _ALONG_AN_AXIS.get((called.__name__, how), f"{called.__name__}.{how}")
    # NumPy passes on a `dtype` of None, which `min` and `max` do not take.
    options = {option: value for option, value in kwargs.items() if option != "dtype" or value is not None}
    return _call(xp, name, inputs, {"axis": 0, **options})


def function(
    xp: _Ops, ours: type, called: Any, types: Iterable[type], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if not all(issubclass(kind, (ours, np.ndarray)) for kind in types):
        return NotImplemented
    return _call(xp, f"{called.__module__}.{called.__name__}".removeprefix("numpy."), args, kwargs)


def _call(xp: _Ops, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # NumPy's functions of these names are about files.
    if not xp._has(name) or name in ("save", "load"):
        raise TypeError(f"arrayd has no {name}; to compute it here, fetch the array with numpy.asarray")
    return xp._call(name, args, kwargs)
