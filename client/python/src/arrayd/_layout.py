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

# A chain of recipes is worked out past this length, so that a loop needs bounded memory.
_DEEPEST_RECIPE = 256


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
    """The memory layout of one array. Without a recipe, the array is contiguous in `order`."""

    __slots__ = (
        "__weakref__",
        "_depth",
        "_is_awaited",
        "_is_view",
        "_order",
        "_recipe",
        "_strided",
        "is_in_c_order",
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
        self.is_in_c_order = order == "C"
        self._order = order
        self._recipe: Recipe | None = None
        self._strided: Strided | None = None
        # None until it has been worked out, and for good if it cannot be.
        self._is_view: bool | None = None
        # The length of the chain of recipes behind it.
        self._depth = 0
        # Whether a recipe needs its shape.
        self._is_awaited = False

    @staticmethod
    def of_host(x: Host, node: Node) -> "Layout":
        layout = Layout(node, x.ndim)
        if not x.flags.c_contiguous:
            layout._strided, layout.is_in_c_order = Strided.of(x), False
        return layout

    def follow(self, session: Session, recipe: Recipe, is_in_c_order: bool) -> None:
        """Makes the layout follow from `recipe`, in place of the order that it was created with."""
        self._recipe, self.is_in_c_order, self._order = recipe, is_in_c_order, ""
        for layout in (self, *recipe.operands):
            if node := layout.node:
                layout._is_awaited = True
                node.observe(layout)
        pending = [operand for operand in recipe.operands if operand._recipe]
        self._depth = 1 + max([operand._depth for operand in pending]) if pending else 1
        if self._depth > _DEEPEST_RECIPE:
            _work_out(session, pending)
            self._depth = 1

    def copied(self, session: Session, node: Node, order: str) -> "Layout":
        """The layout of a copy in the order C, F or K. With K the axes have the order that they have here."""
        layout = Layout(node, self.rank, self.may_be_scalar, "F" if order == "F" else "C")
        if order == "K" and not self.is_in_c_order:
            layout.follow(session, Recipe("copy", [self], {}, [self]), is_in_c_order=False)
        return layout

    def rewritten(self, node: Node) -> None:
        """Notes the array's new value after a write. It has the dtype and the shape of the old one."""
        old = self.node
        node.learn(self.meta or (old.meta if old else None))
        self.learn(node.meta)
        if self.node:
            self.node = node
            if self._is_awaited:
                node.observe(self)

    def on_computed(self, session: Session, node: Node) -> None:
        self.learn(node.meta)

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
        """The shape and strides, or None if NumPy's layout of an array behind this one is unknown."""
        _work_out(session, [self])
        return self._strided

    def is_view(self, session: Session) -> bool | None:
        """Whether NumPy made it a view of its first operand. None if that cannot be told."""
        _work_out(session, [self])
        return self._is_view

    def learn(self, meta: Meta | None) -> None:
        if meta:
            self.meta, self.rank, self.node = meta, len(meta.shape), None

    def _finish(self, session: Session) -> None:
        """Computes the strides from the recipe. The operands' layouts must be finished already."""
        recipe = self._recipe
        if recipe:
            self._is_view = self._finish_view(session, recipe, recipe.view) if recipe.view else False
        if self.meta and not self._strided and (self._order or self._is_view is False):
            shape = self.meta.shape
            if self._order:
                self._strided = Strided.dense(shape, range(len(shape))[:: 1 if self._order == "C" else -1])
            elif recipe:
                self._strided = _computed(recipe, shape)
        self._recipe = None

    def _finish_view(self, session: Session, recipe: Recipe, view: View) -> bool | None:
        base = recipe.args[view.position]
        keys = [key for key in recipe.args[1:] if isinstance(key, Layout)] if recipe.op == "getitem" else []
        if not all(operand.meta for operand in (base, *keys)):
            return None
        if not all(key._is_index(session) for key in keys):
            return False
        try:
            found = view.layout(session, base.meta.dtype, base._strided or Strided.scattered(base.meta.shape))
        except Exception as failure:
            if isinstance(failure, Error) and not failure.step:
                raise
            # NumPy refuses the call, or an argument of it cannot be computed.
            return None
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
    # Another thread may meanwhile give a layout a newer node, of the same shape.
    nodes = {layout: node for layout in ordered if (node := layout.node)}
    metas = session.describe(list(nodes.values()))
    for layout, node in nodes.items():
        layout.learn(metas.get(node))
    for layout in ordered:
        layout._finish(session)
