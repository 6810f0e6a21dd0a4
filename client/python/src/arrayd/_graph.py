"""Recorded ops, and the programs that they make."""

import json
import linecache
import os
import re
import sys
import sysconfig
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol

import numpy as np

from arrayd._errors import Error
from arrayd._leases import Lease
from arrayd._tensors import Host, name_of
from arrayd._transport import Body

# Up to this many integers go in the program's text, where a plan can read them.
_LITERAL_SIZE = 64

_LIBRARIES = (os.path.dirname(__file__), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


class Call(NamedTuple):
    """An op with its arguments as JSON, in which `reads` stand for references."""

    op: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    reads: Sequence["Node"]


class Meta(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Observer(Protocol):
    def on_computed(self, session: Any, node: "Node") -> None:
        """Called once a program has computed `node`, whose dtype and shape are now known."""


class Node:
    """An immutable value: a recorded call, an array on the server, or an array in this process.

    Once a call has been computed, the result replaces it as the `source`, which frees the nodes behind it. An
    earlier source stays valid for whoever holds it, so threads need no lock.

    The exception is a node that depends on a `load` without a version. It is unpinned: each request computes
    it anew, and neither its value nor its `meta` is ever kept.
    """

    __slots__ = (
        "__weakref__",
        "depth",
        "holders",
        "is_tuple",
        "is_unpinned",
        "items",
        "line",
        "meta",
        "observers",
        "readers",
        "source",
        "token",
        "weight",
        "written_keys",
    )

    def __init__(self, source: Call | Lease | Host, meta: Meta | None = None) -> None:
        self.source, self.meta = source, meta
        # How many arrays have it as their value, and how many uncomputed calls read it.
        self.holders = self.readers = 0
        # The length of the chain of calls behind it, and what it adds to that of a call which reads it.
        self.depth = self.weight = 0
        self.is_tuple = self.is_unpinned = False
        # If it is a tuple, the items that are computed together, since all cost little more than one.
        self.items: Sequence[weakref.ref[Node]] = ()
        # The objects that refer to it only until its shape is known.
        self.observers: Sequence[weakref.ref[Observer]] = ()
        # If it is the result of writing a slice back into its base, the keys of that slice.
        self.written_keys: Sequence[Any] | None = None
        # Tells this value from all others, once Dask has asked.
        self.token: str | None = None
        self.line: tuple[str, int] | None = None
        if isinstance(source, Call):
            self.line = _callers_line()
            behind = weight = 0
            for read in source.reads:
                read.readers += 1
                weight += read.weight
                if read.is_unpinned:
                    self.is_unpinned = True
                behind = read.depth if read.depth > behind else behind
            self.depth = 1 + behind + weight

    @staticmethod
    def of(x: Host) -> "Node":
        """A node for an array that nobody else will change."""
        name_of(x.dtype)
        return Node(x, Meta(x.dtype.newbyteorder("=") if x.dtype.byteorder == ">" else x.dtype, x.shape))

    def learn(self, meta: Meta | None) -> None:
        if not (self.meta or self.is_unpinned):
            self.meta = meta

    def observe(self, observer: Observer) -> None:
        if not self.observers:
            self.observers = [weakref.ref(observer)]
        elif all(known() is not observer for known in self.observers):
            self.observers = [*(known for known in self.observers if known()), weakref.ref(observer)]

    def live_observers(self) -> list[Observer]:
        return [observer for known in self.observers if (observer := known())]

    def set_computed(self, source: Lease | Host) -> None:
        self._stop_reading()
        self.source, self.depth = source, 0

    def __del__(self) -> None:
        self._stop_reading()

    def _stop_reading(self) -> None:
        source = self.source
        for read in source.reads if isinstance(source, Call) else ():
            read.readers -= 1


def _callers_line() -> tuple[str, int] | None:
    """The user's line of code: the innermost frame that is not in a library, or else the outermost."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


class Program:
    """The steps behind some nodes, to which more can be added."""

    def __init__(self, targets: Iterable[Node]) -> None:
        self.steps: list[dict[str, Any]] = []
        self.inputs: dict[str, Host] = {}
        self.ids: dict[Node, str] = {}
        # Held so that no lease ends under the request.
        self.sources: dict[Node, Call | Lease | Host] = {}
        self._reads = Counter[Node]()
        self.include(targets)

    def include(self, targets: Iterable[Node]) -> None:
        stack = list(targets)
        while stack:
            node = stack[-1]
            if node in self.ids:
                stack.pop()
                continue
            source = self.sources.setdefault(node, node.source)
            if isinstance(source, Call) and (missing := [x for x in source.reads if x not in self.ids]):
                stack += reversed(missing)
            else:
                self.ids[node] = self._step_for(source)

    def _step_for(self, source: Call | Lease | Host) -> str:
        if isinstance(source, Call):
            self._reads.update(source.reads)
            return self.add(source.op, *source.args, **source.kwargs)
        if isinstance(source, Lease):
            return self.add("load", source.name, version=source.version)
        if source.size <= _LITERAL_SIZE and source.dtype.kind in "biu":
            data = source.ravel().tolist()
            return self.add("let", {"dtype": name_of(source.dtype), "shape": source.shape, "data": data})
        name = f"x{len(self.inputs)}"
        self.inputs[name] = source
        return name

    def add(self, op: str, /, *args: Any, **kwargs: Any) -> str:
        """Adds a step, and gives its id."""
        name = f"s{len(self.steps)}"
        self.steps.append({"id": name, "op": op, "args": args, "kwargs": kwargs})
        return name

    def wanted_later(self) -> list[Node]:
        """The tensors that it computes and that something else may need, each after those that it reads."""
        return [
            node
            for node in self.ids
            if isinstance(self.sources[node], Call)
            and not (node.is_tuple or node.is_unpinned)
            and (node.holders > 0 or node.readers > self._reads[node])
        ]

    def body(self, outputs: Sequence[str], settings: dict[str, Any]) -> Body:
        request = {"steps": self.steps, "outputs": outputs, **settings}
        return Body.request(json.dumps(request, default=lambda node: {"ref": self.ids[node]}), self.inputs)

    def blame(self, failure: Error) -> Error:
        """`failure`, with the user's line in place of the step's id."""
        node = next((node for node, name in self.ids.items() if name == failure.step), None)
        message = re.sub(r'^step "s\d+" \((.*?)\): ', r"\1: ", str(failure))
        if node and isinstance(self.sources[node], Lease) and failure.code in ("not_found", "conflict"):
            message = (
                "the server no longer has this array: it was restarted, or not reached for the whole ttl"
                if failure.code == "not_found"
                else "something else has replaced this array on the server"
            )
        if node and node.line:
            file, number = node.line
            message += f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'
        return failure.reworded(message.rstrip())
