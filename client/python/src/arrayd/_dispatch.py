"""NumPy's dispatch protocols: its functions, called on remote arrays, become the server's ops."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from arrayd._array import Array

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


def is_operand(value: Any, ours: type) -> bool:
    """Whether an operator should take `value`. A wrapper such as xarray's is left to apply it itself."""
    return isinstance(value, (ours, int, float, complex, np.generic, np.ndarray, list, tuple, range))


def ufunc(x: "Array", called: np.ufunc, how: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not all(is_operand(value, type(x)) for value in inputs):
        return NotImplemented
    if how == "__call__":
        return _call(x, called.__name__, inputs, kwargs)
    name = _ALONG_AN_AXIS.get((called.__name__, how), f"{called.__name__}.{how}")
    # NumPy passes on a `dtype` of None, which `min` and `max` do not take.
    options = {option: value for option, value in kwargs.items() if option != "dtype" or value is not None}
    return _call(x, name, inputs, {"axis": 0, **options})


def function(
    x: "Array", called: Any, types: Iterable[type], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if not all(issubclass(kind, (type(x), np.ndarray)) for kind in types):
        return NotImplemented
    return _call(x, f"{called.__module__}.{called.__name__}".removeprefix("numpy."), args, kwargs)


def _call(x: "Array", name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # NumPy's functions of these names are about files.
    if not x._xp._has(name) or name in ("save", "load"):
        raise TypeError(f"arrayd has no {name}; to compute it here, fetch the array with numpy.asarray")
    return x._xp._call(name, args, kwargs)
