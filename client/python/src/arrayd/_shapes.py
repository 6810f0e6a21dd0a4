"""Tells dtypes and shapes without a request, where they follow from what the server has said before.

No rule of an op is repeated here. The client only knows which ops give the same dtype and shape whenever
their operands have the same ones, and remembers the server's answers for those.
"""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from arrayd._graph import Call, Meta, Node

# Beside the ufuncs, these ops take only the dtypes and shapes of their arrays into account.
_ELEMENTWISE = {"operator", "where", "clip", "isclose"}
# So do these for their first argument. An array elsewhere may be an axis or a length.
_OF_FIRST_ARGUMENT = {
    *("let", "copy", "astype", "real", "imag", "round", "zeros_like", "ones_like", "empty_like", "full_like"),
    *("reshape", "ravel", "expand_dims", "squeeze", "permute_dims", "moveaxis", "swapaxes", "broadcast_to"),
    *("getitem", "flip", "roll", "stack", "concat", "sort", "argsort", "diff", "any", "all", "count_nonzero"),
    *("pad", "move_sum", "move_mean", "move_var", "move_std", "move_min", "move_max"),
    *(
        prefix + name
        for prefix in ("", "nan")
        for name in (
            "sum",
            "prod",
            "mean",
            "std",
            "var",
            "median",
            "min",
            "max",
            "argmin",
            "argmax",
            "cumsum",
        )
    ),
}
# The server refuses more axes than this, though NumPy does not.
_MOST_AXES = 32
# Past this many signatures, all are forgotten.
_MOST_REMEMBERED = 512
# The longest text of a call that is remembered.
_LONGEST_CALL = 1024


class _Signature:
    """A call on operands of some dtypes and shapes, or on the results of other such calls."""

    __slots__ = ("meta",)

    def __init__(self) -> None:
        self.meta: Meta | None = None


class Shapes:
    def __init__(self) -> None:
        self._signatures: dict[tuple[Any, ...], _Signature] = {}

    def recall(self, nodes: Iterable[Node]) -> dict[Node, _Signature]:
        """Notes what is known of `nodes` and of the nodes behind them. Gives the signatures of the others."""
        if len(self._signatures) > _MOST_REMEMBERED:
            self._signatures = {}
        found: dict[Node, _Signature | None] = {}
        stack = list(nodes)
        while stack:
            node = stack[-1]
            call = node.source
            if node.meta or node in found:
                stack.pop()
            elif not isinstance(call, Call) or node.is_tuple or node.is_unpinned or not _ignores_values(call):
                found[node] = None
            elif missing := [read for read in call.reads if not (read.meta or read in found)]:
                stack += missing
            else:
                found[node] = signature = self._signature(call, found)
                node.meta = node.meta or _sliced(call) or (signature.meta if signature else None)
        return {node: signature for node, signature in found.items() if signature and not node.meta}

    def _signature(self, call: Call, found: dict[Node, _Signature | None]) -> _Signature | None:
        operands: list[Meta | _Signature | None] = []

        def placeholder(node: Node) -> dict[str, None]:
            operands.append(node.meta or found[node])
            return {}

        text = json.dumps([call.op, call.args, call.kwargs], default=placeholder)
        if not all(operands) or len(text) > _LONGEST_CALL:
            return None
        return self._signatures.setdefault((text, *operands), _Signature())

    @staticmethod
    def remember(signatures: dict[Node, _Signature]) -> None:
        """Keeps what the server has said since these were recalled."""
        for node, signature in signatures.items():
            signature.meta = signature.meta or node.meta


@cache
def _is_elementwise(op: str) -> bool:
    return op in _ELEMENTWISE or isinstance(getattr(np, op, None), np.ufunc)


def _ignores_values(call: Call) -> bool:
    if _is_elementwise(call.op):
        return True
    first = call.args[0] if call.op in _OF_FIRST_ARGUMENT and call.args else None
    count = sum(isinstance(x, Node) for x in (first if isinstance(first, list) else [first]))
    # Unlike a mask, an array of indices gives its own shape to the result.
    keys = call.args[1:] if call.op == "getitem" else ()
    indices = sum(isinstance(key, Node) and bool(key.meta and key.meta.dtype.kind in "iu") for key in keys)
    return 0 < count == len(call.reads) - indices


def _sliced(call: Call) -> Meta | None:
    """The dtype and shape of a valid subscript with integers and slices, from NumPy on a dummy array."""
    if call.op != "getitem" or not isinstance(call.args[0], Node) or not (base := call.args[0].meta):
        return None
    keys: list[Any] = []
    for key in call.args[1:]:
        if isinstance(key, dict) and key.keys() & {"slice", "ellipsis"}:
            keys.append(slice(*key["slice"]) if "slice" in key else ...)
        elif key is None or type(key) is int:
            keys.append(key)
        else:
            return None
    try:
        shape = np.broadcast_to(False, base.shape)[tuple(keys)].shape
    except (IndexError, TypeError, ValueError, OverflowError):
        return None
    return Meta(base.dtype, shape) if len(shape) <= _MOST_AXES else None
