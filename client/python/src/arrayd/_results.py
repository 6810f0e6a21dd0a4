"""What NumPy's rules say about the result of a call, as far as that is plain without asking the server."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arrayd import _views
from arrayd._graph import Call, Node
from arrayd._layout import Layout, Recipe
from arrayd._replay import is_elementwise
from arrayd._session import Session
from arrayd._views import View

_INTEGERS = (int, np.integer)
# With a key of one of these types, a subscript gives an array and never a scalar.
_KEEP_AN_AXIS = {type(None), type(...), slice}

_MADE_FROM_A_SHAPE = {"zeros", "ones", "empty", "full"}
_LIKE = {"zeros_like", "ones_like", "empty_like", "full_like"}
_REDUCTIONS = {
    *("sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax", "count_nonzero"),
    *("nansum", "nanprod", "nanmin", "nanmax", "nanmean", "nanvar", "nanstd", "median", "nanmedian"),
}
_TRANSPOSES = {"permute_dims", "matrix_transpose", "linalg.matrix_transpose", "moveaxis", "swapaxes"}
_ALONG_AN_AXIS = {"group_reduce", "move_sum", "move_mean", "move_var", "move_std", "move_min", "move_max"}
_SAME_RANK = {
    *("let", "copy", "astype", "real", "imag", "round", "flip", "flipud", "fliplr"),
    *_TRANSPOSES,
    *_ALONG_AN_AXIS,
}
_ONE_AXIS = {"arange", "ravel", "flatnonzero"}

# A result without axes is a scalar, except from these ops.
_GIVE_ARRAYS = {
    *("asarray", "copy", "let", "setitem", "setattr", "strided_slice", "where", "isin", "i0"),
    *("broadcast_to", "sliding_window_view", "expand_dims", "tile", "roll", "pad"),
    *("tensordot", "cov", "cross", "unique", "unique_inverse", "unique_all"),
    *_MADE_FROM_A_SHAPE,
    *_LIKE,
}
# These give a scalar for a scalar, and an array for an array.
_GIVE_THE_SAME = {"astype", "real", "imag", "reshape", "squeeze"} | _TRANSPOSES

# The results of these are in C order, however their operands are laid out. NumPy has only the first row.
_ALWAYS_IN_C_ORDER = {
    *("take", "repeat", "tensordot", "isin", "searchsorted", "interp"),
    *("setitem", "setattr", "top_k", "block_reduce", "strided_slice", "colormap", "grad", "vjp"),
    *_ALONG_AN_AXIS,
}
# The results of all other ops are in C order if their operands are, except for these.
_IRREGULAR = {
    *("nonzero", "argwhere", "delete", "insert", "unique", "linspace", "einsum", "cross", "linalg.cross"),
    *("cov", "corrcoef", "quantile", "nanquantile", "percentile", "nanpercentile", "histogram2d"),
    *("linalg.eig", "linalg.eigvals", "linalg.lstsq"),
}
# The views whose strides fall from the first axis to the last if their base's do.
_KEEP_THE_ORDER = {"let", "flip", "flipud", "fliplr", "expand_dims", "squeeze", "real", "imag", "ravel"}


def layout_of(session: Session, node: Node, recipe: Recipe) -> Layout:
    """The layout of a call's result."""
    rank = _rank(recipe)
    layout = Layout(node, rank, not rank and _may_be_scalar(recipe))
    is_in_c_order = _is_in_c_order(recipe, rank)
    if recipe.view and recipe.op not in _views.MAY_COPY and len(recipe.operands) == 1:
        # Its shape follows from its base's, so it need not hold on to an old value of that.
        layout.node = None
    if recipe.view or not is_in_c_order:
        layout.follow(session, recipe, is_in_c_order)
    return layout


def view_of(call: Call, recipe: Recipe) -> View | None:
    """How a call's result is read from its base, if it may be a view."""
    op, args, kwargs = recipe.op, recipe.args, recipe.kwargs
    if op not in _views.OPS or kwargs.get("copy"):
        return None
    position = int(op == "einsum" and isinstance(args[0], str))
    if position >= len(args) or not isinstance(args[position], Layout):
        return None
    if op == "getitem" and not all(map(_may_be_basic, args[1:])):
        return None
    if op == "einsum" and (len(recipe.operands) > 1 or len(args) > 3 - position):
        return None
    is_scalar = _may_be_scalar(recipe) is True and _rank(recipe) == 0
    return None if is_scalar else View.of(call, position)


def _is_integer(key: Any) -> bool:
    return isinstance(key, _INTEGERS) and not isinstance(key, bool)


def is_basic(key: Any) -> bool:
    """Whether it is a key of a subscript with which NumPy gives a view."""
    return type(key) in _KEEP_AN_AXIS or _is_integer(key)


def _may_be_basic(key: Any) -> bool:
    return bool(key.may_be_scalar and not key.rank) if isinstance(key, Layout) else is_basic(key)


def _may_be_scalar(recipe: Recipe) -> bool | Layout:
    op, args = recipe.op, recipe.args
    if op == "getitem":
        return _KEEP_AN_AXIS.isdisjoint(map(type, args[1:]))
    if op in _GIVE_THE_SAME:
        x = args[0]
        return (x.may_be_scalar and x) if isinstance(x, Layout) else isinstance(x, np.generic)
    return op not in _GIVE_ARRAYS


def _is_in_c_order(recipe: Recipe, rank: int | None) -> bool:
    """Whether the result's strides surely fall from its first axis to its last."""
    op, args, operands = recipe.op, recipe.args, recipe.operands
    if op in _IRREGULAR or (op == "where" and recipe.item is not None):
        return False
    if op in _ALWAYS_IN_C_ORDER or (op not in _views.OPS and rank in (0, 1)):
        return True
    if (op == "dot" or _is_product(op, args)) and all(operand.rank in (1, 2) for operand in operands):
        return True
    if not all(operand.is_in_c_order for operand in operands):
        return False
    if op == "getitem":
        # NumPy puts the axes of index arrays first in memory, wherever they are in the result.
        return all(map(is_basic, args[2:]))
    if op == "reshape":
        return bool(args[2] == "C")
    return op not in _views.OPS or op in _KEEP_THE_ORDER


def _is_product(op: str, args: Sequence[Any]) -> bool:
    return op == "matmul" or (op == "operator" and args[0] == "@")


def _rank(recipe: Recipe) -> int | None:
    """The number of the result's axes, for the commonest calls. It spares `x += 1` a request."""
    op, args, kwargs = recipe[:3]
    if op in _ONE_AXIS:
        return 1
    if not args or recipe.item is not None:
        return None
    if op in _MADE_FROM_A_SHAPE:
        return _length(args[0])
    if op == "reshape":
        return _length(args[1])
    if op in ("operator", "matmul", "where") or is_elementwise(op):
        operands = args[1:] if op == "operator" else args
        ranks = [rank for rank in map(_rank_of, operands) if rank is not None]
        if len(ranks) < len(operands):
            return None
        # In a matrix product, each vector takes one axis away.
        return max(max(ranks) - ranks.count(1), 0) if _is_product(op, args) else max(ranks)
    rank = _rank_of(args[0])
    if rank is None or op in _SAME_RANK or (op in _LIKE and kwargs.get("shape") is None):
        return rank
    if op == "getitem" and all(map(is_basic, args[1:])):
        return max(rank + sum((key is None) - _is_integer(key) for key in args[1:]), 0)
    return _reduced_rank(rank, args, kwargs) if op in _REDUCTIONS else None


def _reduced_rank(rank: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int | None:
    keeps, axis = kwargs.get("keepdims", False), args[1] if len(args) > 1 else kwargs.get("axis")
    count = rank if axis is None else _length(axis)
    if not isinstance(keeps, bool) or count is None:
        return None
    return rank if keeps else max(rank - count, 0)


def _rank_of(value: Any) -> int | None:
    if isinstance(value, Layout):
        return value.rank
    return 0 if isinstance(value, int | float | complex | np.generic) else None


def _length(lengths: Any) -> int | None:
    """Of a shape or a list of axes, which may be written as one integer."""
    return len(lengths) if isinstance(lengths, list) else 1 if _is_integer(lengths) else None
