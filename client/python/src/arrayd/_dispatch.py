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

# NumPy's options that the ops lack, with the values at which they change nothing.
_IDLE = {"out": (None,), "subok": (True, False), "order": ("K", "C"), "casting": ("unsafe",), "like": (None,)}


def is_operand(value: Any, ours: type) -> bool:
    """Whether an operator should take `value`. A wrapper such as xarray's is left to apply it itself."""
    return isinstance(value, (ours, int, float, complex, np.generic, np.ndarray, list, tuple, range))


def given(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say something."""

    def is_idle(name: str, value: Any) -> bool:
        is_plain = value is None or isinstance(value, bool | str)
        return value is np._NoValue or (is_plain and value in _IDLE.get(name, ()))

    return {name: value for name, value in kwargs.items() if not is_idle(name, value)}


def ufunc(x: "Array", called: np.ufunc, how: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not all(is_operand(value, type(x)) for value in inputs):
        return NotImplemented
    options = given(kwargs)
    if options.get("dtype") is None:
        options.pop("dtype", None)
    if kwargs.get("casting") == "unsafe":
        options["casting"] = "unsafe"
    if how == "__call__":
        if "dtype" in options:
            dtype = options.pop("dtype")
            inputs = [x._xp.astype(value, dtype) for value in inputs]
        return _call(x, called.__name__, inputs, options)
    name = _ALONG_AN_AXIS.get((called.__name__, how), f"{called.__name__}.{how}")
    return _call(x, name, inputs, {"axis": 0, **options})


def function(
    x: "Array", called: Any, types: Iterable[type], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if not all(issubclass(kind, (type(x), np.ndarray)) for kind in types):
        return NotImplemented
    return method(x, f"{called.__module__}.{called.__name__}".removeprefix("numpy."), args, kwargs)


def method(x: "Array", name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls an op with the options that NumPy's function or method takes."""
    # Only for `ravel` does an order in memory change the values, and the server refuses it.
    return _call(x, name, args, dict(kwargs) if name == "ravel" else given(kwargs))


def _call(x: "Array", name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    # NumPy's functions of these names are about files.
    if name not in x._xp._ops or name in ("save", "load"):
        raise TypeError(f"arrayd has no {name}; to compute it here, fetch the array with numpy.asarray")
    out, casting = options.pop("out", None), options.pop("casting", "same_kind")
    result = x._xp._function(name)(*args, **options)
    if out is None:
        return result
    target = out[0] if isinstance(out, tuple) else out
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(f"cannot keep a result of {result.dtype} in an array of {target.dtype}")
    if result.shape != target.shape and not isinstance(getattr(np, name, None), np.ufunc):
        raise ValueError(f"cannot keep a result of shape {result.shape} in an array of shape {target.shape}")
    target[...] = result if isinstance(target, type(x)) else np.asarray(result)
    return target
