"""Runs a Python function on the server, and brings back what it returns and what it changes."""

import functools
import json
import linecache
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any
from urllib.parse import quote

import numpy as np

from arrayd import _text, _transport
from arrayd._array import Array, Recorder
from arrayd._errors import Error
from arrayd._graph import Meta, Node
from arrayd._layout import Layout
from arrayd._leases import Lease
from arrayd._sources import WRAPPED, Sources
from arrayd._strides import Strided
from arrayd._tensors import DTYPES, TIMES, Host, dtype_of
from arrayd._transport import Body, Reply

# What a value is, in the description that the server gives.
_NONE, _KNOWN, _ARRAY, _NUMBER, _STR, _TUPLE, _LIST, _DICT, _DTYPE = range(9)
# A dtype is described by its place here.
_DTYPES = (*DTYPES, *TIMES)

# The server describes what the function prints, changes and returns, in that order, as a list of integers.
# Each array is saved, or else sent along if it is small, is needed here, or has no `_prefix` to go under.
_DESCRIBE = f"""
_codes, _sent, _saved, _dtypes = [], [], [], [{", ".join(f"_np.{name}" for name in DTYPES)}]
def _number_of(dtype):
    if dtype not in _dtypes:
        _dtypes.extend([_np.dtype(name) for name in {list(TIMES)}])
    return _dtypes.index(dtype)
def _send(x, may_stay):
    is_saved = may_stay and _prefix != "" and x.size * x.dtype.itemsize > 4096
    _codes.extend([int(is_saved), _number_of(x.dtype), x.ndim, *x.shape])
    if is_saved:
        save(_prefix + str(len(_saved)), x, ttl=_ttl)
        _saved.append(None)
    else:
        _sent.append(x.astype(_np.float32) if x.dtype == _np.bfloat16 else x)
def _describe(value, is_printed=False):
    if not is_printed and isinstance(value, (_np.ndarray, list, dict)):
        for at, known in enumerate(_known):
            if known is value:
                return _codes.extend([{_KNOWN}, at])
    if isinstance(value, (_np.ndarray, _np.generic)):
        is_scalar, sharers = isinstance(value, _np.generic), []
        if not (is_scalar or is_printed):
            sharers = [at for at, known in enumerate(_known) if _np.may_share_memory(known, value)]
            _known.append(value)
        _codes.extend([{_ARRAY}, int(is_scalar), len(sharers), *sharers])
        _send(value.copy() if is_printed else value, not is_printed)
    elif isinstance(value, (int, float, complex)):
        _codes.append({_NUMBER})
        _sent.append(value)
    elif isinstance(value, str):
        _codes.extend([{_STR}, len(value), *[ord(character) for character in value]])
    elif value is None:
        _codes.append({_NONE})
    elif isinstance(value, _np.dtype):
        _codes.extend([{_DTYPE}, _number_of(value)])
    elif isinstance(value, (tuple, list, dict)):
        kind = {_DICT} if isinstance(value, dict) else {_TUPLE} if isinstance(value, tuple) else {_LIST}
        _codes.extend([kind, len(value)])
        for item in value.items() if kind == {_DICT} else value:
            _describe(item, is_printed)
    else:
        raise TypeError("only arrays, numbers, strings and containers of them can come back")
def _print(*values, sep=None, end=None, flush=False):
    _codes.append(1)
    _describe((values, sep, end), True)
def _state(value):
    if isinstance(value, (list, dict)):
        return [*value, *value.values()] if isinstance(value, dict) else value[:]
    return write_count(value), value.shape
def _describe_changes():
    _codes.append(0)
    for at, before in enumerate(_before):
        value, now = _known[at], _state(_known[at])
        if isinstance(before, tuple):
            if now[1] != before[1]:
                raise ValueError("the shape of an argument cannot be assigned; use reshape")
            _codes.append(int(now[0] != before[0]))
            if _codes[-1]:
                _send(value, at in _remote)
        else:
            _codes.append(int(len(now) != len(before) or any(a is not b for a, b in zip(now, before))))
            if _codes[-1]:
                _describe(value.copy())
"""

# Whether these make a view or a copy depends on how their operand lies in memory.
_DEPENDS_ON_LAYOUT = re.compile(r"\b(ravel|reshape|ascontiguousarray|asfortranarray)\b")


def wrap(xp: Recorder, f: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(f, FunctionType):
        raise TypeError(f"only a function that is written in Python can be sent, not {f!r}")

    @functools.wraps(f)
    def remote(*args: Any, **kwargs: Any) -> Any:
        sources = Sources()
        arguments = [*map(sources.expression, args), f"**{sources.expression(kwargs)}"]
        call = f"{sources.expression(f)}({', '.join(arguments)})"
        try:
            return _run(xp, sources, call)
        except Error as failure:
            is_refused = failure.code in ("permission_denied", "storage_full") and not failure.foreign_status
            if not (is_refused and xp._session.leases):
                raise
        # A token that may not write gets its results sent, as does everyone while the store is full.
        return _run(xp, sources, call, may_save=False)

    WRAPPED[remote] = WRAPPED.get(f, f)
    return remote


def _run(xp: Recorder, sources: Sources, call: str, may_save: bool = True) -> Any:
    session = xp._session
    plain, tensors, held = dict[str, Any](sources.strings), dict[str, Host](), list[object]()
    loads = [_text.bind_array(session, name, x, plain, tensors, held) for name, x in sources.arrays.items()]
    needs_layouts, unsure = any(map(_DEPENDS_ON_LAYOUT.search, [call, *sources.lines])), list[Any]()
    for name, x in sources.arrays.items():
        if isinstance(x, Array) and x._is_scalar():
            loads.append(f"{name} = {name}[()]")
        elif needs_layouts:
            strided = x._cell.layout.strided(session) if isinstance(x, Array) else Strided.of(x)
            # Laying out an unpinned array would take its shape at the time of the request.
            if not strided or (isinstance(x, Array) and x._is_unpinned and not strided.is_dense()):
                unsure.append(x)
            elif not strided.is_dense():
                loads.append(f"_room = {_laid_out(strided, name)}; _room[...] = {name}; {name} = _room")

    leases = session.leases if may_save else None
    prefix, lease = leases.take_prefix() if leases else ("", None)
    plain |= {"_prefix": prefix, "_ttl": leases.ttl if leases else 0}
    known = {**sources.arrays, **sources.containers}
    ending = [
        f"_known = [{', '.join(known)}]",
        f"_remote = {[at for at, x in enumerate(known.values()) if isinstance(x, Array)]}",
        "_before = [_state(value) for value in _known]",
        f"_result = {call}",
        "_describe_changes(); _describe(_result)",
        "*_sent, _np.asarray(_codes, int)",
    ]
    # The loads share the first line, so that the others keep their numbers.
    first = "; ".join([sources.lines[0], *filter(None, loads)])
    text = "\n".join([first, *sources.lines[1:], _DESCRIBE, *ending])
    body = Body.request(json.dumps({"expr": text, "inputs": plain, **session.settings}), tensors)
    try:
        retry = _text.retry_of("\n".join([*sources.lines, call]))
        arrays, versions = session.transport.call("POST", "/v1/run?format=npy", body, _read, retry=retry)
    except BaseException as failure:
        if leases and (
            not isinstance(failure, Error) or failure.code in ("unavailable", "deadline_exceeded")
        ):
            leases.give_up_prefix(prefix)
        if isinstance(failure, Error):
            raise _blamed(failure, sources) from None
        raise
    finally:
        if leases:
            leases.start_maintenance()

    saved = list[Lease]()

    def next_saved() -> Lease:
        assert lease
        saved.append(lease(f"{prefix}{len(saved)}"))
        return saved[-1]

    description = _Description(xp, [*known.values()], arrays, next_saved)
    # The function's own saves come first, and a reply lists no versions if there are many.
    for each in reversed(saved):
        path = f"/v1/metadata/{quote(each.name, safe='')}"
        each.version = versions.pop() if versions else session.transport.json("GET", path)["version"]
    for values, sep, end in description.printed:
        print(*values, sep=sep, end=end)
    _refuse_unsafe([x for x, _ in description.changes], [*known.values()], unsure)
    for target, new in description.changes:
        if isinstance(target, Array):
            target._change(lambda _, new=new: new)  # type: ignore[misc]
        elif isinstance(target, np.ndarray):
            target[...] = new.source
        else:
            target.clear()
            target.update(new) if isinstance(target, dict) else target.extend(new)
    return description.result


def _laid_out(strided: Strided, name: str) -> str:
    """An expression for an array of the dtype of `name`, with the same order of axes, directions and gaps."""
    axes = [axis for axis in strided.memory_order() if strided.shape[axis] > 1]
    # An extra last axis stands for the gap between elements. Any other gap lengthens the axis within it.
    lengths, keys, extent = [1], ["0"], 1
    for axis in reversed(axes):
        length, stride = strided.shape[axis], strided.strides[axis]
        lengths[0] += abs(stride) != extent
        lengths.insert(0, length)
        keys.insert(0, f":{length}" if stride >= 0 else f"{length - 1}::-1")
        extent = abs(stride) * length
    order = [axes.index(axis) for axis in sorted(axes)]
    room = f"_np.zeros({lengths}, {name}.dtype)[{', '.join(keys)}]"
    return f"{room}.transpose({order}).reshape({strided.shape})"


def _refuse_unsafe(changed: list[Any], given: list[Any], unsure: list[Any]) -> None:
    """Raises unless the changes are those that NumPy would have made. The layouts of `unsure` are unknown."""
    for x in changed:
        if isinstance(x, np.ndarray) and not x.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if any(x is other for other in unsure):
            raise ValueError(
                "the function changes an argument, and arrayd cannot tell whether NumPy would reshape that "
                "to a view or a copy; pass a copy() of it"
            )
        if any(other is not x and _may_overlap(x, other) for other in given):
            raise ValueError(
                "the function changes an argument that may overlap another, and the server has only "
                "copies of them; pass the whole array, and slice it within the function"
            )


def _may_overlap(a: Any, b: Any) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        # A scalar may still be linked to the array that it was read from.
        return a._cell.may_overlap(b._cell) and not b._is_scalar()
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _read(reply: Reply) -> tuple[list[Host], list[int]]:
    versions = [int(version) for version in reply.getheader("Arrayd-Saved", "").split(",") if version]
    return _transport.arrays(reply), versions


def _blamed(failure: Error, sources: Sources) -> Error:
    """`failure`, with the user's lines in place of those of the text that was sent."""
    message, place = _text.split_place(failure)
    message = re.sub(r'^step ".*?" \((.*?)\): ', r"\1: ", message).removeprefix("TypeError: ")
    for number in reversed(re.findall(r"line (\d+)", place)):
        if origin := sources.origins.get(int(number)):
            message += (
                f'\n  File "{origin.file}", line {origin.number}\n    {linecache.getline(*origin).strip()}'
            )
    return failure.reworded(message)


class _Description:
    """The server's description, turned back into values. Its codes are the last of `arrays`."""

    def __init__(
        self, xp: Recorder, given: list[Any], arrays: list[Host], next_saved: Callable[[], Lease]
    ) -> None:
        self._xp, self._given, self._known, self._next_saved = xp, given, [*given], next_saved
        self._next, self._next_sent = iter(arrays[-1].tolist()).__next__, iter(arrays).__next__
        self.printed = list[Any]()
        while self._next():
            self.printed.append(self._value(is_printed=True))
        self.changes: list[tuple[Any, Any]] = [
            (x, self._value() if isinstance(x, list | dict) else self._node()) for x in given if self._next()
        ]
        self.result = self._value()

    def _take(self, count: int) -> list[int]:
        return [self._next() for _ in range(count)]

    def _node(self) -> Node:
        is_saved, dtype, rank = self._take(3)
        meta = Meta(dtype_of(_DTYPES[dtype]), tuple(self._take(rank)))
        source = self._next_saved() if is_saved else self._next_sent().astype(meta.dtype, copy=False)
        return Node(source, meta)

    def _array(self, is_printed: bool) -> Any:
        is_scalar, sharers, node = self._next(), self._take(self._next()), self._node()
        if is_printed:
            assert isinstance(node.source, np.ndarray)
            return node.source[()] if is_scalar else node.source
        x = self._xp._owner(node, Layout(node, None, may_be_scalar=bool(is_scalar)))
        # It comes back as a copy, so a write to it could not reach the arrays that it was a view of.
        for sharer in [x] * bool(sharers) + [self._known[at] for at in sharers if at >= len(self._given)]:
            sharer._cell.make_read_only()
        if not is_scalar:
            self._known.append(x)
        return x

    def _value(self, is_printed: bool = False) -> Any:
        kind = self._next()
        if kind == _KNOWN:
            return self._known[self._next()]
        if kind == _ARRAY:
            return self._array(is_printed)
        if kind in (_TUPLE, _LIST, _DICT):
            items = [self._value(is_printed) for _ in range(self._next())]
            return tuple(items) if kind == _TUPLE else dict(items) if kind == _DICT else items
        if kind == _STR:
            return "".join(map(chr, self._take(self._next())))
        if kind == _NUMBER:
            return self._next_sent().item()
        return None if kind == _NONE else dtype_of(_DTYPES[self._next()])
