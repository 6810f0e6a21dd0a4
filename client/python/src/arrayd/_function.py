"""Runs a Python function on the server, and brings back what it returns and what it changes."""

import functools
import json
import linecache
import re
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from arrayd import _text, _transport
from arrayd._array import Array, Recorder
from arrayd._errors import Error
from arrayd._graph import Meta, Node
from arrayd._layout import Layout
from arrayd._sources import Sources
from arrayd._tensors import DTYPES, Host, dtype_of
from arrayd._transport import Body, Reply

# What a value is, in the description that the server gives.
_NONE, _KNOWN, _ARRAY, _NUMBER, _STR, _TUPLE, _LIST, _DICT, _DTYPE = range(9)

# The server runs this after the function. It describes values as a list of integers. Each array is saved, or
# else sent along if it is small or there is no `_prefix` to save it under.
_DESCRIBE = f"""
_codes, _sent, _saved, _dtypes = [], [], [], [{", ".join(f"_np.{name}" for name in DTYPES)}]
def _send(x):
    is_saved = _prefix != "" and x.size * x.dtype.itemsize > 4096
    _codes.extend([int(is_saved), _dtypes.index(x.dtype), x.ndim, *x.shape])
    if is_saved:
        save(_prefix + str(len(_saved)), x, ttl=_ttl)
        _saved.append(None)
    else:
        _sent.append(x.astype(_np.float32) if x.dtype == _np.bfloat16 else x)
def _describe(value):
    for at, known in enumerate(_known):
        if known is value:
            return _codes.extend([{_KNOWN}, at])
    if isinstance(value, (_np.ndarray, _np.generic)):
        sharers = [at for at, known in enumerate(_known) if _np.may_share_memory(known, value)]
        _codes.extend([{_ARRAY}, int(isinstance(value, _np.generic)), len(sharers), *sharers])
        _send(value)
        _known.append(value)
    elif isinstance(value, (int, float, complex)):
        _codes.append({_NUMBER})
        _sent.append(value)
    elif isinstance(value, str):
        _codes.extend([{_STR}, len(value), *[ord(character) for character in value]])
    elif value is None:
        _codes.append({_NONE})
    elif isinstance(value, _np.dtype):
        _codes.extend([{_DTYPE}, _dtypes.index(value)])
    else:
        items = value.items() if isinstance(value, dict) else list(value)
        kind = {_DICT} if isinstance(value, dict) else {_TUPLE} if isinstance(value, tuple) else {_LIST}
        _codes.extend([kind, len(items)])
        for item in items:
            _describe(item)
def _contents(container):
    return [*container, *container.values()] if isinstance(container, dict) else container[:]
def _describe_changes():
    for at, before in enumerate(_before):
        value = _known[at]
        if isinstance(before, int):
            _codes.append(int(write_count(value) > before))
            if _codes[-1]:
                _send(value)
        else:
            now = _contents(value)
            _codes.append(int(len(now) != len(before) or any(a is not b for a, b in zip(now, before))))
            if _codes[-1]:
                _describe(value.copy())
"""


def wrap(xp: Recorder, f: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(getattr(f, "_arrayd_function", f), FunctionType):
        raise TypeError(f"only a function that is written in Python can be sent, not {f!r}")

    @functools.wraps(f)
    def remote(*args: Any, **kwargs: Any) -> Any:
        sources = Sources()
        arguments = [*map(sources.expression, args), f"**{sources.expression(kwargs)}"]
        call = f"{sources.expression(f)}({', '.join(arguments)})"
        try:
            return _run(xp, sources, call)
        except Error as failure:
            if failure.code != "permission_denied" or failure.foreign_status or not xp._session.leases:
                raise
            # A token that may not write gets its results sent.
            return _run(xp, sources, call, may_save=False)

    vars(remote)["_arrayd_function"] = getattr(f, "_arrayd_function", f)
    return remote


def _run(xp: Recorder, sources: Sources, call: str, may_save: bool = True) -> Any:
    session = xp._session
    leases = session.leases if may_save else None
    prefix, lease = leases.take_prefix() if leases else ("", None)
    plain = {**sources.strings, "_prefix": prefix, "_ttl": leases.ttl if leases else 0}
    tensors, held = dict[str, Host](), list[object]()
    loads = [_text.bind_array(session, name, x, plain, tensors, held) for name, x in sources.arrays.items()]

    before = [*("0" for _ in sources.arrays), *(f"_contents({name})" for name in sources.containers)]
    ending = [
        f"_known = [{', '.join([*sources.arrays, *sources.containers])}]",
        f"_before = [{', '.join(before)}]",
        f"_result = {call}",
        "_describe_changes(); _describe(_result)",
        "*_sent, _np.asarray(_codes, int)",
    ]
    # The loads share the first line, so that the others keep their numbers.
    first = "; ".join([sources.lines[0], *filter(None, loads)])
    text = "\n".join([first, *sources.lines[1:], _DESCRIBE, *ending])
    body = Body.request(json.dumps({"expr": text, "inputs": plain, **session.settings}), tensors)
    try:
        arrays, versions = session.transport.call("POST", "/v1/run?format=npy", body, _read, repeatable=False)
    except Error as failure:
        raise _blamed(failure, sources) from None
    finally:
        if leases:
            leases.start_maintenance()

    def saved(number: int, meta: Meta) -> Node:
        assert lease
        return Node(lease(f"{prefix}{number}"), meta)

    known = [*sources.arrays.values(), *sources.containers.values()]
    return _Description(xp, known, arrays.pop(), saved).apply(arrays, versions)


def _read(reply: Reply) -> tuple[list[Host], list[int]]:
    versions = [int(version) for version in reply.getheader("Arrayd-Saved", "").split(",") if version]
    return _transport.arrays(reply), versions


def _blamed(failure: Error, sources: Sources) -> Error:
    """`failure`, with the user's lines in place of those of the text that was sent."""
    message, place = _text.split_place(failure)
    message = re.sub(r'^step ".*?" \((.*?)\): ', r"\1: ", message)
    for number in reversed(re.findall(r"line (\d+)", place)):
        if origin := sources.origins.get(int(number)):
            message += (
                f'\n  File "{origin.file}", line {origin.number}\n    {linecache.getline(*origin).strip()}'
            )
    return failure.reworded(message)


class _Description:
    """Turns the server's description back into values."""

    def __init__(
        self, xp: Recorder, known: list[Any], codes: Host, saved: Callable[[int, Meta], Node]
    ) -> None:
        self._xp, self._given, self._codes, self._new_saved = xp, known, codes.tolist(), saved

    def apply(self, arrays: list[Host], versions: list[int]) -> Any:
        """Prints what the function printed, makes its changes, and gives its result.

        `arrays` and `versions` end with those of the description, after any that are the function's own.
        """
        # The first reading only counts those.
        self._read(None)
        printed = len(arrays) - self._sent_count
        changes, result = self._read(iter(arrays[printed:]))
        for node, version in zip(self._saved, versions[len(versions) - len(self._saved) :], strict=True):
            node.source.version = version  # type: ignore[union-attr]
        self._refuse_overlaps([x for x, _ in changes])
        for x in arrays[:printed]:
            print(x)
        for target, new in changes:
            if isinstance(target, Array):
                target._change(lambda _, new=new: new)  # type: ignore[misc]
            elif isinstance(target, np.ndarray):
                target[...] = self._xp._session.fetch(new)
            else:
                target.clear()
                target.update(new) if isinstance(target, dict) else target.extend(new)
        return result

    def _read(self, sent: Iterator[Host] | None) -> tuple[list[tuple[Any, Any]], Any]:
        self._next, self._sent, self._known = iter(self._codes).__next__, sent, [*self._given]
        self._sent_count, self._saved = 0, list[Node]()
        changes = [
            (x, self._value() if isinstance(x, list | dict) else self._node())
            for x in self._given
            if self._next()
        ]
        return changes, self._value()

    def _take(self, count: int) -> list[int]:
        return [self._next() for _ in range(count)]

    def _array(self) -> Host:
        self._sent_count += 1
        return next(self._sent) if self._sent else np.zeros(())

    def _node(self) -> Node:
        is_saved, dtype, rank = self._take(3)
        meta = Meta(dtype_of(DTYPES[dtype]), tuple(self._take(rank)))
        if not is_saved:
            return Node(self._array().astype(meta.dtype, copy=False), meta)
        self._saved.append(self._new_saved(len(self._saved), meta) if self._sent else Node(np.zeros(())))
        return self._saved[-1]

    def _value(self) -> Any:
        kind = self._next()
        if kind == _KNOWN:
            return self._known[self._next()]
        if kind == _ARRAY:
            is_scalar, sharers, node = self._next(), self._take(self._next()), self._node()
            x = self._xp._owner(node, Layout(node, None, may_be_scalar=bool(is_scalar)))
            # It comes back as a copy, so a write to it could not reach the arrays that it was a view of.
            for sharer in [x] * bool(sharers) + [self._known[at] for at in sharers if at >= len(self._given)]:
                sharer._cell.make_read_only()
            self._known.append(x)
            return x
        if kind in (_TUPLE, _LIST, _DICT):
            items = [self._value() for _ in range(self._next())]
            return tuple(items) if kind == _TUPLE else dict(items) if kind == _DICT else items
        if kind == _STR:
            return "".join(map(chr, self._take(self._next())))
        return (
            self._array().item()
            if kind == _NUMBER
            else None
            if kind == _NONE
            else dtype_of(DTYPES[self._next()])
        )

    def _refuse_overlaps(self, changed: list[Any]) -> None:
        for x in changed:
            for other in self._given:
                is_remote = (
                    isinstance(x, Array) and isinstance(other, Array) and x._cell.may_overlap(other._cell)
                )
                is_local = (
                    isinstance(x, np.ndarray) and isinstance(other, np.ndarray) and np.shares_memory(x, other)
                )
                if other is not x and (is_remote or is_local):
                    raise ValueError(
                        "the function changes an argument that may overlap another, and the server has only "
                        "copies of them; pass the whole array, and slice it within the function"
                    )
