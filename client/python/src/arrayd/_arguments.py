"""Python's values as the arguments of a step."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayd._array import Array
from arrayd._graph import Call, Node
from arrayd._session import Session
from arrayd._tensors import Host, name_of

# A longer list of numbers is sent as an array.
_LONG_LIST = 4096


def call(session: Session, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    reads: list[Node] = []
    encoded = [_encode(session, reads, arg) for arg in args]
    return Call(op, encoded, {name: _encode(session, reads, arg) for name, arg in kwargs.items()}, reads)


def _encode(session: Session, reads: list[Node], value: Any) -> Any:
    """`value` as JSON, but for its arrays, which are added to `reads`."""
    # Not a nested function, whose cycle would keep arrays on the server until the collector came by.
    encode = partial(_encode, session, reads)
    if isinstance(value, Array):
        reads.append(node_of(session, value))
        return reads[-1]
    # NumPy's scalars have a dtype, though some are also Python's floats.
    if isinstance(value, np.ndarray | np.number | np.bool_):
        reads.append(session.upload(host(value)))
        return reads[-1]
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": _spelled(value)}
    if isinstance(value, complex):
        return {"complex": [_spelled(value.real), _spelled(value.imag)]}
    if isinstance(value, slice):
        return {"slice": [encode(value.start), encode(value.stop), encode(value.step)]}
    if value is Ellipsis:
        return {"ellipsis": True}
    if isinstance(value, np.dtype | type):
        return name_of(np.dtype(value))
    if isinstance(value, list | tuple | range):
        if len(value) > _LONG_LIST and all(isinstance(item, int | float | complex) for item in value):
            return encode(np.asarray(value))
        return [encode(item) for item in value]
    if hasattr(value, "__index__") and not hasattr(value, "__array__"):
        return operator.index(value)
    return encode(np.asarray(value))


def node_of(session: Session, x: Array) -> Node:
    if x._xp._session is not session:
        raise ValueError(
            f"an array of {x.device} cannot be used in another connection; use its to_device first"
        )
    return x._node


def host(value: Any, dtype: Any = None) -> Host:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled method first")
    return np.asarray(value, dtype)


def holds_arrays(value: Any) -> bool:
    """Whether nested lists have a remote array in them."""
    if not isinstance(value, list | tuple):
        return isinstance(value, Array)
    kinds = set(map(type, value))
    return any(issubclass(kind, Array | list | tuple) for kind in kinds) and any(map(holds_arrays, value))


def _spelled(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
