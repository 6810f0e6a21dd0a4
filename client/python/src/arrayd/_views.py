"""The ops that NumPy may answer with a view: how to read one from its base, and how to write it back."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from arrayd._graph import Call, Meta, Node
from arrayd._session import Session
from arrayd._strides import Shape, Strided
from arrayd._tensors import Host

_OWN_INVERSE = {"flip", "flipud", "fliplr", "swapaxes", "matrix_transpose", "linalg.matrix_transpose"}
_RESHAPING = {"reshape", "ravel", "expand_dims", "squeeze"}
READ_ONLY = {"broadcast_to", "sliding_window_view", "diagonal", "linalg.diagonal", "diag"}
# Whether these give a view depends on the layout, the dtype, the rank or the subscripts.
MAY_COPY = {"reshape", "ravel", "imag", "diag", "einsum"}
# `let` gives its argument, and so stands for a view of all of an array.
OPS = (
    {"getitem", "let", "permute_dims", "moveaxis", "real"} | _OWN_INVERSE | _RESHAPING | READ_ONLY | MAY_COPY
)


def record(op: str, /, *args: Any, **kwargs: Any) -> Node:
    """A call whose arguments are JSON, or nodes at the top level."""
    return Node(Call(op, args, kwargs, [x for x in (*args, *kwargs.values()) if isinstance(x, Node)]))


class View(NamedTuple):
    """A call without the array that it is a view of, which goes at `position` among its `args`."""

    call: Call
    position: int

    @staticmethod
    def of(call: Call, position: int) -> "View":
        args, reads = list(call.args), list(call.reads)
        reads.remove(args.pop(position))
        return View(Call(call.op, args, call.kwargs, reads), position)

    @staticmethod
    def at(positions: Node) -> "View":
        """The view whose elements lie at these positions of its flattened base."""
        return View(Call("take", [positions], {}, [positions]), 0)

    def read(self, base: Node) -> Node:
        op, args, kwargs, reads = self.call
        base = before_writes_elsewhere(base, args) if op == "getitem" else base
        return Node(Call(op, [*args[: self.position], base, *args[self.position :]], kwargs, [base, *reads]))

    def write(self, session: Session, base: Node, value: Node) -> Node:
        """What `base` is once this view of it holds `value`."""
        op, args, _, reads = self.call
        if op == "getitem":
            written = Node(Call("setitem", [base, value, *args], {}, [base, value, *reads]))
            written.written_keys = args
            return written
        if op == "let":
            return record("let", value)
        if op in ("real", "imag"):
            return record("setattr", base, op, value)
        if op in _OWN_INVERSE:
            return self.read(value)
        if op == "permute_dims":
            axes = self._argument(session, 0, "axes")
            return record(op, value, None if axes is None else _inverse(np.ravel(axes)))
        if op == "moveaxis":
            there = self._argument(session, 0, "source"), self._argument(session, 1, "destination")
            return record(op, value, *reversed(there))
        shape = record("shape", base) if base.is_unpinned else session.meta(base).shape
        if op in _RESHAPING:
            return record("reshape", value, shape, self._order(session))
        written = record("setitem", record("ravel", base), value, self.read(positions(shape)))
        return record("reshape", written, shape)

    def layout(self, session: Session, dtype: np.dtype[Any], base: Strided) -> tuple[Meta, Strided] | None:
        """NumPy's view of an array that is laid out as `base`, or None if NumPy would make a copy."""
        op = self.call.op
        if op in ("real", "imag") and dtype.kind == "c":
            halves = Strided(base.shape, tuple(2 * stride for stride in base.strides))
            return Meta(np.finfo(dtype).dtype, base.shape), halves
        if op == "imag":
            return None
        view = base.dummy() if op in ("let", "real") else self._of_dummy(session, base)
        return None if view is None else (Meta(dtype, view.shape), Strided.of(view))

    def seems_invalid(self, session: Session, base: Meta | None) -> bool:
        """Whether NumPy refuses this change of shape, where that is plain without asking the server."""
        if not base or self.call.reads or self.call.op not in _RESHAPING:
            return False
        try:
            self._of_dummy(session, Strided.dense(base.shape))
        except (ValueError, TypeError):
            return True
        return False

    def _of_dummy(self, session: Session, base: Strided) -> Host | None:
        op, args, kwargs, _ = self.call
        x = base.dummy()
        if op == "getitem":
            # Strides do not depend on an index, so one that the server computes need not be fetched.
            keys = [0 if isinstance(key, Node) else _decoded(session, key) for key in args]
            return x[tuple(keys) if Ellipsis in keys else (*keys, ...)]
        if op == "ravel":
            order = self._order(session)
            return x.reshape(-1, order=order, copy=False) if base.is_dense(order) else None
        if op == "reshape":
            shape, order = self._argument(session, 0, "shape"), self._order(session)
            # The first reshape raises if the sizes differ, so the second only if it needs a copy.
            shape = Strided.dense(base.shape).dummy().reshape(shape, copy=False).shape
            try:
                return x.reshape(shape, order=order, copy=False)
            except ValueError:
                return None
        if op == "broadcast_to":
            lengths = np.ravel(self._argument(session, 0, "shape")).tolist()
            shape = [x.shape[at] if n == -2 else n for at, n in enumerate(lengths, -len(lengths))]
            return np.broadcast_to(x, shape)
        if op == "diag" and x.ndim != 2:
            return None
        given = [_decoded(session, arg) for arg in args]
        given.insert(self.position, x)
        function = attrgetter(f"lib.stride_tricks.{op}" if op == "sliding_window_view" else op)(np)
        if op != "einsum":
            return function(*given, **{name: _decoded(session, arg) for name, arg in kwargs.items()})  # type: ignore[no-any-return]
        try:
            return np.asarray(function(*given))
        except TypeError:
            # It has to sum, which it cannot do with elements of no bytes.
            return None

    def _order(self, session: Session) -> Any:
        place = {"reshape": 1, "ravel": 0}.get(self.call.op)
        return "C" if place is None else self._argument(session, place, "order") or "C"

    def _argument(self, session: Session, place: int, name: str) -> Any:
        _, args, kwargs, _ = self.call
        return _decoded(session, args[place] if place < len(args) else kwargs.get(name))


def before_writes_elsewhere(base: Node, keys: Sequence[Any]) -> Node:
    """An earlier value of `base` that is the same at `keys`.

    So a loop that updates an array block by block does not send all earlier updates with each request.
    """
    while (written := base.written_keys) and isinstance(source := base.source, Call):
        if not _are_disjoint(written, keys):
            break
        base = source.args[0]
    return base


def _are_disjoint(some: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two subscripts surely share no element, judging by their leading integers and slices."""
    for one, other in zip(map(_span, some), map(_span, others), strict=False):
        if not one or not other:
            break
        if one[1] <= other[0] or other[1] <= one[0]:
            return True
    return False


def _span(key: Any) -> tuple[float, float] | None:
    """The positions within which a key lies, if it is a plain integer or slice."""
    if type(key) is int:
        return (key, key + 1) if key >= 0 else (0, math.inf)
    if not (isinstance(key, dict) and "slice" in key):
        return None
    start, stop, _ = bounds = key["slice"]
    is_plain = all(bound is None or (type(bound) is int and bound >= 0) for bound in bounds)
    return (start or 0, math.inf if stop is None else stop) if is_plain else (0, math.inf)


def positions(shape: Shape | Node) -> Node:
    """An array of this shape in which each element is its own position in C order."""
    size = record("prod", record("asarray", shape, "int64")) if isinstance(shape, Node) else math.prod(shape)
    return record("reshape", record("arange", size), shape)


def _inverse(axes: Host) -> list[int]:
    return [int(axis) for axis in np.argsort(axes % max(len(axes), 1))]


def _decoded(session: Session, argument: Any) -> Any:
    """An index, a length or an axis as Python's value. Those that the server computes are fetched."""
    if isinstance(argument, Node):
        return _decoded(session, session.fetch(argument).tolist())
    if isinstance(argument, list):
        return tuple(_decoded(session, item) for item in argument)
    if isinstance(argument, dict):
        return slice(*_decoded(session, argument["slice"])) if "slice" in argument else Ellipsis
    return argument
