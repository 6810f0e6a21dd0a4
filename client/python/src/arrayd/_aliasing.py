"""NumPy's aliasing, over values that never change.

Each array has a cell. A cell either owns a value, or is a view of another cell. A write to a view is undone
link by link into a new value for the owner, and every view then reads its part again from that.

A link is recorded wherever NumPy might make a view, since finding out can take a request. Before a write,
the links that it concerns are decided, and a cell that turns out to be a copy becomes an owner.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from weakref import WeakSet

from arrayd import _views
from arrayd._errors import Error
from arrayd._graph import Call, Node
from arrayd._layout import Layout
from arrayd._session import Session
from arrayd._views import View

# A chain of views of views is shortened beyond this length, as in a loop over `x = x[1:]`.
_LONGEST_CHAIN = 32
# But only for an owner of up to this many elements, since a write then needs all of it in memory.
_MOST_POSITIONS = 1 << 22
# Whether these can be written to depends on their base. The `imag` of a real array is read-only zeros, and
# the `diag` of a vector is a new matrix.
_SOMETIMES_READ_ONLY = ("imag", "diag")

_LOCKS: dict[int, AbstractContextManager[bool]] = {}


def _lock() -> AbstractContextManager[bool]:
    """The lock on all cells, which is never held during a request.

    Each process has its own, since a fork may copy a lock that is held.
    """
    return _LOCKS.get(os.getpid()) or _LOCKS.setdefault(os.getpid(), threading.RLock())


class Hold:
    """Marks a value as one that the program may use again, which the server is then offered to keep."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
        node.holders += 1

    def __del__(self) -> None:
        self.node.holders -= 1


class Cell:
    __slots__ = (
        "__weakref__",
        "_all_views",
        "_base",
        "_depth",
        "_hold",
        "_is_decided",
        "_is_in_use",
        "_is_read_only",
        "_read_views",
        "_value",
        "_view",
        "layout",
    )

    def __init__(self, node: Node, layout: Layout) -> None:
        self.layout = layout
        # An owner's value.
        self._value: Node | None = node
        # Its value, while an array stands for it and no write has outdated that.
        self._hold: Hold | None = Hold(node)
        self._is_in_use = self._is_decided = True
        self._is_read_only = False
        self._base: Cell | None = None
        self._view: View | None = None
        self._depth = 0
        # Its views, and those of them that have been made or read since the last write.
        self._all_views: WeakSet[Cell] | None = None
        self._read_views: WeakSet[Cell] | None = None

    def link(self, base: "Cell", view: View, read_from: Node) -> None:
        """Makes this new cell a view of `base`, whose value was `read_from` at the call."""
        with _lock():
            self._attach(base, view)
            self._value, self._is_decided = None, False
            self._is_read_only = view.call.op in _views.READ_ONLY
            if base.read() is not read_from:
                self._hold = None
            else:
                self.read().observe(self)
            self._mark_read()
            if self._depth % _LONGEST_CHAIN == 0:
                self._drop_unreachable_bases()

    def on_computed(self, session: Session, node: Node) -> None:
        """Lets go of its base, if the computed value shows that this is a copy and not a view."""
        self.layout.learn(node.meta)
        if self._base and not isinstance(node.source, Call):
            if not self._is_decided and (is_view := self._is_view(session)) is not None:
                self._record_decision(is_view)
            with _lock():
                self._drop_unreachable_bases()

    def make_read_only(self) -> None:
        self._is_read_only = True

    def release(self) -> None:
        """Called when its array is gone. That can be on any thread at any point, so it takes no lock."""
        self._is_in_use, self._hold = False, None

    def read(self) -> Node:
        hold = self._hold
        if hold:
            return hold.node
        with _lock():
            node = self._values()[0]
            self._hold = Hold(node)
            self._mark_read()
            return node

    @property
    def is_linked(self) -> bool:
        """Whether it is, or may be, a view."""
        return self._base is not None

    def may_overlap(self, other: "Cell") -> bool:
        return [*self._chain()][-1] is [*other._chain()][-1]

    def is_view_of(self, base: "Cell", view: Callable[[], View]) -> bool:
        """Whether it is known to be that view of `base`."""
        return self._base is base and self._is_decided and self._view == view()

    def write(self, session: Session, change: Callable[[Node], Node], check: Callable[[Node], None]) -> None:
        """Gives it the value `change(old)`, if `check` passes. It starts again if another thread writes."""
        while True:
            with _lock():
                self._drop_unreachable_bases()
            owner = self._decide_links(session)
            self._shorten_chain(session)
            with _lock():
                chain, values = list(self._chain()), self._values()
                views = [cell._view for cell in chain if cell._view]
            own = Hold(new := change(values[0]))
            for view, base in zip(views, values[1:], strict=True):
                new = view.write(session, base, new)
            hold = Hold(new)
            check(new)
            session.shorten(own.node)
            with _lock():
                outdated = list(owner._outdated_by_a_write())
                if owner._value is values[-1] and all(cell._is_decided for cell in outdated):
                    new.learn(values[-1].meta)
                    owner.layout.rewritten(new)
                    owner._value, owner._hold, owner._read_views = new, hold, None
                    for cell in outdated:
                        cell._outdate()
                    own.node.learn(values[0].meta)
                    self._hold = own
                    self._mark_read()
                    return

    def _chain(self) -> Iterator["Cell"]:
        """This cell, its base, and so on to the owner."""
        cell: Cell | None = self
        while cell:
            yield cell
            cell = cell._base

    def _values(self) -> list[Node]:
        """The values of the cells of its chain."""
        values: list[Node] = []
        for cell in reversed(list(self._chain())):
            hold, view = cell._hold, cell._view
            node = hold.node if hold else view.read(values[-1]) if view else cell._value
            assert node
            node.learn(cell.layout.meta)
            values.append(node)
        return values[::-1]

    def _outdated_by_a_write(self) -> Iterator["Cell"]:
        """The views that a write to this cell outdates, each after its base.

        If a view becomes an owner during the iteration, the views of it are left out.
        """
        stack = list(self._read_views or ())
        while stack:
            yield (cell := stack.pop())
            with _lock():
                stack += cell._read_views or () if cell._base else ()

    def _mark_read(self) -> None:
        cell = self
        while (base := cell._base) and cell not in (base._read_views or ()):
            if base._read_views is None:
                base._read_views = WeakSet()
            base._read_views.add(cell)
            cell = base

    def _outdate(self) -> None:
        hold = self._hold
        self.layout.learn(hold.node.meta if hold else None)
        self._hold = self._read_views = None

    def _attach(self, base: "Cell", view: View) -> None:
        if base._all_views is None:
            base._all_views = WeakSet()
        base._all_views.add(self)
        self._base, self._view, self._depth = base, view, base._depth + 1

    def _detach(self) -> None:
        if base := self._base:
            for cells in (base._all_views, base._read_views):
                if cells:
                    cells.discard(self)

    def _become_owner(self) -> None:
        self._value = self._values()[0]
        self._detach()
        self._base, self._view, self._depth, self._is_decided = None, None, 0, True

    def _drop_unreachable_bases(self) -> None:
        """Lets go of the bases that no other array can see. A write need not reach those."""
        chain = list(self._chain())
        while len(chain) > 1 and not (chain[-1]._is_in_use or chain[-1]._is_read_only):
            if len(chain[-1]._all_views or ()) > 1 or chain[-2]._op in _SOMETIMES_READ_ONLY:
                break
            chain.pop()
        if chain[-1]._base:
            chain[-1]._become_owner()

    @property
    def _op(self) -> str | None:
        return self._view.call.op if self._view else None

    def _decide_links(self, session: Session) -> "Cell":
        """Decides the links that a write to this cell concerns, and gives its owner."""
        for owner in self._chain():
            owner._decide(session)
            if owner._is_read_only:
                raise ValueError("assignment destination is read-only")
        with _lock():
            views = owner._outdated_by_a_write()
            cell = next(views, None)
        while cell:
            cell._decide(session)
            cell = next(views, None)
        return owner

    def _decide(self, session: Session) -> None:
        if self._is_decided:
            return
        is_view, op = self._is_view(session), self._op
        if is_view is None:
            with _lock():
                node = self._values()[0]
            if session.describe([node]):
                raise ValueError(
                    f"this write concerns the result of a {op}, and arrayd cannot tell whether NumPy "
                    f"would have made that a view or a copy; call copy() before or after the {op}"
                )
        # An array that cannot be computed becomes an owner, which raises when it is used.
        self._record_decision(bool(is_view))

    def _is_view(self, session: Session) -> bool | None:
        """Whether NumPy would have made this a view of its base, or None if that cannot be told."""
        base, view = self._base, self._view
        if not base or not view:
            return False
        try:
            if self.layout.is_scalar(session) or base.layout.is_scalar(session):
                return False
            is_certain = view.call.op not in _views.MAY_COPY and not view.call.reads
            return is_certain or self.layout.is_view(session)
        except Error as failure:
            if not failure.step:
                raise
            return None

    def _record_decision(self, is_view: bool) -> None:
        with _lock():
            op = self._op
            if not (is_view or self._is_decided):
                self._become_owner()
                if op in _SOMETIMES_READ_ONLY:
                    self._is_read_only = op == "imag" and self.layout.meta is not None
            self._is_decided = True

    def _shorten_chain(self, session: Session) -> None:
        """Links a distant view straight to the owner, by the positions of its elements there."""
        while len(chain := list(self._chain())) > _LONGEST_CHAIN + 1:
            cell, *between, owner = chain[-_LONGEST_CHAIN - 1 :]
            views = [link._view for link in (*reversed(between), cell) if link._view]
            if (whole := owner._values()[0]).is_unpinned:
                return
            shape = session.meta(whole).shape
            # The real or imaginary part of an element has no position of its own in the owner.
            if math.prod(shape) > _MOST_POSITIONS or any(view.call.op in ("real", "imag") for view in views):
                return
            positions = _views.positions(shape)
            for view in views:
                positions = view.read(positions)
            session.shorten(positions)
            with _lock():
                cell._detach()
                cell._attach(owner, View.at(positions))
                cell._mark_read()
