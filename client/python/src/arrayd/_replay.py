"""Asks NumPy how it would lay out the result of an op, by running the op on small stand-ins."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from arrayd._strides import Shape, Strided

# Axes are cut to this length, or to the rank if that is more, so that a list of axes is never cut.
_LENGTH = 4
_MOST_ELEMENTS = 1 << 20
# Like the ufuncs, these take no axis.
_WITHOUT_AXIS = {"getitem", "where", "clip", "full_like", "isclose"}


class Operand(NamedTuple):
    dtype: np.dtype[Any]
    strided: Strided


@cache
def is_elementwise(op: str) -> bool:
    function = getattr(np, op, None)
    return isinstance(function, np.ufunc) and not function.signature


def small_result(op: str, args: Sequence[Any], kwargs: Mapping[str, Any], item: int | None) -> Strided | None:
    """The layout of the result for arrays cut to a few elements, or None if NumPy does not take those."""
    operands = _operands([*args, *kwargs.values()])
    length = max([_LENGTH, *(len(x.strided.shape) for x in operands)])
    if any(math.prod(_cut(x.strided.shape, length)) > _MOST_ELEMENTS for x in operands):
        return None
    if op == "operator":
        # Every operator but `@` lays out its result as `logical_or` does, which takes any dtype.
        op, args = "matmul" if args[0] == "@" else "logical_or", [args[1], args[-1]]
    if _depends_on_values(op, operands[1:]):
        return None
    try:
        with np.errstate(all="ignore"):
            small = [_stand_in(op, arg, length) for arg in args]
            options = {name: _stand_in(op, arg, length) for name, arg in kwargs.items()}
            if op == "getitem":
                found = small[0][tuple(map(_key, small[1:]))]
            else:
                found = attrgetter(op)(np)(*small, **options)
            return Strided.of(np.asarray(found if item is None else found[item]))
    except Exception:
        return None


def _depends_on_values(op: str, others: Sequence[Operand]) -> bool:
    """Whether the layout may depend on the values of the arrays after the first, which stand-ins lack.

    That is so for an axis that is given as an array, and for the counts of `tile`.
    """
    if op == "tile":
        return bool(others)
    may_hold_axis = any(not x.strided.shape and x.dtype.kind in "iu" for x in others)
    return may_hold_axis and not is_elementwise(op) and op not in _WITHOUT_AXIS


def _operands(values: Sequence[Any]) -> list[Operand]:
    found = [x for x in values if isinstance(x, Operand)]
    return found + [x for value in values if isinstance(value, list) for x in _operands(value)]


def _cut(shape: Shape, length: int) -> Shape:
    return tuple(min(n, length) for n in shape)


def _stand_in(op: str, value: Any, length: int) -> Any:
    if isinstance(value, Operand):
        x = value.strided.resized(_cut(value.strided.shape, length)).ones(value.dtype)
        if op == "delete" and x.dtype == bool:
            x[...] = False
        if op.startswith("linalg.") and x.ndim > 1:
            # A matrix of ones is singular.
            side = range(min(x.shape[-2:]))
            x[..., side, side] = 2
        return x
    if isinstance(value, list):
        return tuple(_stand_in(op, item, length) for item in (value if _operands(value) else value[:length]))
    if isinstance(value, int | np.integer) and not -length <= value < length:
        return 2
    return value


def _key(key: Any) -> Any:
    """A key of the same kind and layout that is in range for any array."""
    if key is None or key is Ellipsis:
        return key
    if isinstance(key, slice):
        return slice(None)
    array = np.asarray(key)
    return array if array.dtype == bool else np.zeros_like(array, int)
