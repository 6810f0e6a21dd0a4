"""How NumPy would hold an array in memory.

The server has no use for this. It decides whether `reshape` and `ravel` give a view or a copy, which
matters only once one side is written to. So a layout is a recipe, and is worked out when it is needed.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayd import _replay
from arrayd._errors import Error
from arrayd._graph import Meta, Node
from arrayd._session import Session
from arrayd._strides import Strided
from arrayd._tensors import Host
from arrayd._views import View

# A recipe holds on to the arrays that it was made from, so it is worked out past this many links,
# or once it has outlasted more than this many of the session's programs.
_MOST_LINKS = 256
_MOST_RUNS = 1


class Recipe(NamedTuple):
    """The call that made an array, with a `Layout` in place of each array among its arguments."""

    op: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operands: Sequence["Layout"]
    # Its place in the tuple that the call gave.
    item: int | None = None
    # How it is read from the first operand, if NumPy may have made it a view of that.
    view: View | None = None


class Layout:
    """One array's. Without a recipe, the array is contiguous in `order`."""

    __slots__ = (
        "_first_run",
        "_is_view",
        "_links",
        "_order",
        "_recipe",
        "_strided",
        "is_ordered",
        "may_be_scalar",
        "meta",
        "node",
        "rank",
    )

    def __init__(
        self, node: Node, rank: int | None, may_be_scalar: "bool | Layout" = False, order: str = "C"
    ) -> None:
        self.meta = node.meta
        # A value of the array, which the server can be asked about until `meta` is known.
        self.node = None if self.meta else node
        self.rank = len(self.meta.shape) if self.meta else rank
        # Whether NumPy gives a scalar and not an array, if it has no axes. Where that depends on whether
        # an operand is a scalar, this is the operand's layout.
        self.may_be_scalar = may_be_scalar
        # Whether its strides surely fall from the first axis to the last, as in a slice of a C array.
        self.is_ordered = order == "C"
        self._order = order
        self._recipe: Recipe | None = None
        self._strided: Strided | None = None
        self._is_view: bool | None = False
        self._links = self._first_run = 0

    @staticmethod
    def of_host(x: Host, node: Node) -> "Layout":
        layout = Layout(node, x.ndim)
        if not x.flags.c_contiguous:
            layout._strided, layout.is_ordered = Strided.of(x), False
        return layout

    def follow(self, session: Session, recipe: Recipe, is_ordered: bool) -> None:
        """Takes a recipe in place of the order that it was made with."""
        self._recipe, self.is_ordered, self._order = recipe, is_ordered, ""
        pending = [operand for operand in recipe.operands if operand._recipe]
        self._links = 1 + max((operand._links for operand in pending), default=0)
        self._first_run = min((operand._first_run for operand in pending), default=session.runs)
        if self._links > _MOST_LINKS or session.runs - self._first_run > _MOST_RUNS:
            _work_out(session, pending)
            self._links, self._first_run = 1, session.runs

    def copied(self, session: Session, node: Node, order: str) -> "Layout":
        """That of a copy in the order C, F or K, which is the order of this one's axes."""
        layout = Layout(node, self.rank, self.may_be_scalar, "F" if order == "F" else "C")
        if order == "K" and not self.is_ordered:
            layout.follow(session, Recipe("copy", [self], {}, [self]), is_ordered=False)
        return layout

    def rewritten(self, node: Node) -> None:
        """Hears of the array's new value, which has the dtype and the shape of the old."""
        old = self.node
        node.meta = node.meta or self.meta or (old.meta if old else None)
        self.learn(node.meta)
        if self.node:
            self.node = node

    def ndim(self, session: Session) -> int:
        if self.rank is None:
            node = self.node
            if node:
                self.learn(session.meta(node))
            else:
                _work_out(session, [self])
        return self.rank or 0

    def is_scalar(self, session: Session) -> bool:
        rule: bool | Layout = self
        while isinstance(rule, Layout):
            rule = rule.may_be_scalar and not rule.ndim(session) and rule.may_be_scalar
        return rule

    def strided(self, session: Session) -> Strided | None:
        """None if it is not known how NumPy would lay out an array behind this one."""
        _work_out(session, [self])
        return self._strided

    def is_view(self, session: Session) -> bool | None:
        """Whether NumPy made it a view of its first operand. None if that depends on an unknown layout."""
        _work_out(session, [self])
        return self._is_view

    def learn(self, meta: Meta | None) -> None:
        if meta:
            self.meta, self.rank, self.node = meta, len(meta.shape), None

    def _finish(self, session: Session) -> None:
        """Works it out, once its operands have been."""
        recipe, node = self._recipe, self.node
        self.learn(node.meta if node else None)
        if recipe and recipe.view:
            self._is_view = self._finish_view(session, recipe, recipe.view)
        if self.meta and not self._strided and self._is_view is False:
            shape = self.meta.shape
            if self._order:
                self._strided = Strided.dense(shape, range(len(shape))[:: 1 if self._order == "C" else -1])
            elif recipe:
                self._strided = _computed(recipe, shape)
        self._recipe = None

    def _finish_view(self, session: Session, recipe: Recipe, view: View) -> bool | None:
        base = recipe.args[view.position]
        keys = [key for key in recipe.args[1:] if isinstance(key, Layout)] if recipe.op == "getitem" else []
        if not base.meta or not all(key._is_index(session) for key in keys):
            return False
        try:
            found = view.layout(session, base.meta.dtype, base._strided or Strided.scattered(base.meta.shape))
        except Exception as failure:
            if isinstance(failure, Error) and not failure.step:
                raise
            # The call is invalid, and the server says why when the array is used.
            return False
        if not found:
            return False if base._strided or recipe.op not in ("reshape", "ravel") else None
        self.learn(found[0])
        self._strided = base._strided and found[1]
        return True

    def _is_index(self, session: Session) -> bool:
        """Whether NumPy takes it as it does a plain integer. An array, even without axes, makes a copy."""
        return bool(self.meta and self.meta.dtype.kind in "iu" and self.is_scalar(session))


def _computed(recipe: Recipe, shape: tuple[int, ...]) -> Strided | None:
    """The layout of a new array."""
    dense = Strided.dense(shape)
    if recipe.op in ("reshape", "ravel"):
        is_fortran = "F" in [arg for arg in (*recipe.args, *recipe.kwargs.values()) if isinstance(arg, str)]
        return Strided.dense(shape, range(len(shape))[::-1]) if is_fortran else dense
    small = None
    if all(operand.meta and operand._strided for operand in recipe.operands):
        kwargs = {name: _described(arg) for name, arg in recipe.kwargs.items()}
        small = _replay.small_result(recipe.op, _described(recipe.args), kwargs, recipe.item)
    if (
        small
        and 0 not in small.shape
        and len(small.shape) == len(shape)
        and set(dense.long_axes()) <= set(small.long_axes())
    ):
        # An axis that is long only among the stand-ins must not leave a gap.
        if small.long_axes() == dense.long_axes():
            return small.resized(shape)
        return Strided.dense(shape, small.memory_order())
    return dense if len(dense.long_axes()) <= 1 or 0 in shape else None


def _described(value: Any) -> Any:
    if isinstance(value, Layout):
        assert value.meta
        assert value._strided
        return _replay.Operand(np.dtype(value.meta.dtype), value._strided)
    return [_described(item) for item in value] if isinstance(value, list) else value


def _work_out(session: Session, layouts: Sequence[Layout]) -> None:
    """Finishes these layouts and those behind them, and asks the server once for all the shapes."""
    ordered, stack = dict[Layout, None](), list(layouts)
    while stack:
        recipe = stack[-1]._recipe
        if recipe and (missing := [operand for operand in recipe.operands if operand not in ordered]):
            stack += missing
        else:
            ordered[stack.pop()] = None
    session.describe([node for layout in ordered if (node := layout.node)])
    for layout in ordered:
        layout._finish(session)
