"""Python's values as the arguments of a step."""

import datetime
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arrayd._array import Array
from arrayd._graph import Call, Node
from arrayd._layout import Layout, Recipe
from arrayd._session import Session
from arrayd._tensors import Host, name_of

# A longer list of numbers is sent as an array.
_LONG_LIST = 4096
# The ops that always get a list. They convert it to a given dtype and refuse a number that does not fit,
# whereas casting an array would wrap it.
_CONVERTING = {"asarray", "setitem", "setattr", "insert", "full", "full_like"}
# A subclass of NumPy's array that has its own version of one of these does not compute as an array does.
_BEHAVIOUR = ("__mul__", "__array_ufunc__", "__array_function__")
# Values of these types are JSON already.
_AS_THEY_ARE = {type(None), bool, int, str}


def call(session: Session, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Recipe]:
    """The call for the server, and the same call as NumPy's rules of layout see it."""
    converts = op in _CONVERTING or (op == "save" and is_partial(kwargs))
    encoder = _Encoder(session, packs_lists=not converts)
    sent, outlined = encoder.encode_all(args)
    if not kwargs:
        return Call(op, sent, {}, encoder.reads), Recipe(op, outlined, {}, encoder.operands)
    sent_options, outlined_options = encoder.encode_all(kwargs.values())
    return (
        Call(op, sent, dict(zip(kwargs, sent_options, strict=True)), encoder.reads),
        Recipe(op, outlined, dict(zip(kwargs, outlined_options, strict=True)), encoder.operands),
    )


def is_partial(options: Mapping[str, Any]) -> bool:
    """Whether a `save` with these options appends or writes a region, and so keeps the array's dtype."""
    return bool(options.get("append")) or options.get("at") is not None


def elementwise(session: Session, op: str, args: Sequence[Any]) -> tuple[Call, int] | None:
    """The call of an element-wise op and the rank of its result, if that is surely an array in C order.

    It is so for plain numbers and remote arrays in C order, which are the commonest operands by far.
    """
    sent, reads, rank = [], [], 0
    for value in args:
        kind = type(value)
        if kind is Array:
            layout = value._cell.layout
            if layout.rank is None or not layout.is_in_c_order:
                return None
            rank = layout.rank if layout.rank > rank else rank
            reads.append(node := node_of(session, value))
            sent.append(node)
        elif kind in _AS_THEY_ARE or (kind is float and math.isfinite(value)):
            sent.append(value)
        else:
            return None
    return (Call(op, sent, {}, reads), rank) if rank else None


class _Encoder:
    def __init__(self, session: Session, packs_lists: bool) -> None:
        self._session, self._packs_lists = session, packs_lists
        self.reads: list[Node] = []
        self.operands: list[Layout] = []

    def encode_all(self, values: Any) -> tuple[list[Any], list[Any]]:
        all_sent, all_outlined = [], []
        for value in values:
            sent, outlined = (value, value) if type(value) in _AS_THEY_ARE else self._encode(value)
            all_sent.append(sent)
            all_outlined.append(outlined)
        return all_sent, all_outlined

    def _encode(self, value: Any) -> tuple[Any, Any]:
        """`value` as JSON with nodes for its arrays, and as Python's value with layouts for them."""
        if isinstance(value, Array):
            return self._array(node_of(self._session, value), value._cell.layout)
        if isinstance(value, Node):
            self.reads.append(value)
            return value, value
        if isinstance(value, slice):
            sent, outlined = self.encode_all((value.start, value.stop, value.step))
            return {"slice": sent}, slice(*outlined)
        if isinstance(value, int | str):
            return value, value
        # NumPy's scalars have a dtype, though some are also Python's floats.
        if isinstance(value, np.number | np.bool_ | np.datetime64):
            self.reads.append(self._session.upload(np.asarray(value)))
            return self.reads[-1], value
        if isinstance(value, datetime.date | datetime.timedelta):
            return self._encode(_time(value))
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": _spelled(value)}, value
        if isinstance(value, complex):
            return {"complex": [_spelled(value.real), _spelled(value.imag)]}, value
        if value is Ellipsis:
            return {"ellipsis": True}, value
        if isinstance(value, np.dtype | type):
            return name_of(np.dtype(value)), value
        if isinstance(value, list | tuple | range) and not (self._packs_lists and is_long_list(value)):
            return self.encode_all(value)
        if hasattr(value, "__index__") and not hasattr(value, "__array__"):
            return self._encode(operator.index(value))
        x = operand(value)
        node = self._session.upload(x)
        return self._array(node, Layout.of_host(x, node))

    def _array(self, node: Node, layout: Layout) -> tuple[Node, Layout]:
        self.reads.append(node)
        self.operands.append(layout)
        return node, layout


def node_of(session: Session, x: Array) -> Node:
    if x._xp._session is not session:
        raise ValueError(
            f"an array of {x.device} cannot be used in another connection; use its to_device first"
        )
    return x._cell.read()


def host(value: Any, dtype: Any = None) -> Host:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled method first")
    return np.asarray(_time(value) if isinstance(value, datetime.date | datetime.timedelta) else value, dtype)


def _time(value: datetime.date | datetime.timedelta) -> Any:
    """A date or a duration of Python or pandas as NumPy's scalar."""
    if getattr(value, "tzinfo", None):
        raise TypeError(f"datetime64 has no time zone, and {value} has one; convert it to UTC and drop that")
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    return np.datetime64(value) if isinstance(value, datetime.date) else np.timedelta64(value)


def operand(value: Any) -> Host:
    """As `host`, but refuses a subclass of NumPy's array that has its own arithmetic."""
    x, kind = host(value), type(value)
    if issubclass(kind, np.ndarray) and any(
        getattr(kind, at) is not getattr(np.ndarray, at) for at in _BEHAVIOUR
    ):
        raise TypeError(
            f"a {kind.__name__} has its own arithmetic, which arrayd lacks; use numpy.asarray first"
        )
    return x


def refuse_labels(value: Any) -> None:
    """Refuses a labelled array, such as one of pandas, where only its values would be stored."""
    if getattr(value, "attrs", None) or hasattr(value, "dims") or hasattr(value, "axes"):
        raise TypeError(
            f"save would lose the labels and attributes of this {type(value).__name__}; pass its values, "
            "and its dims= and attrs="
        )


def is_long_list(value: Any) -> bool:
    """Whether it is a list of numbers that is better sent as an array."""
    is_long = isinstance(value, list | tuple | range) and len(value) > _LONG_LIST
    return is_long and all(isinstance(item, int | float | complex) for item in value)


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
