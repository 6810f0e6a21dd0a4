"""Lists, describes, watches, saves and drops the arrays that a server has under names."""

import json
import math
import operator
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayd import _arguments
from arrayd._array import Array
from arrayd._errors import Error, error
from arrayd._graph import Node
from arrayd._session import Session
from arrayd._tensors import Host
from arrayd._transport import Body, Retry, Transport, path_of

# A warning names this many of the things that cannot be read.
_MOST_NAMED = 20
# One request waits this many seconds for a change, which is less than proxies allow by default.
_POLL_SECONDS = 30


class Opening(NamedTuple):
    """The options of `load` that decide which array a name stands for."""

    decode: bool = True
    decode_times: bool = True
    concat: str | int | None = None
    stack: bool = False

    def options(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        concat = (
            self.concat
            if self.concat is None or isinstance(self.concat, str)
            else operator.index(self.concat)
        )
        given = Opening(bool(self.decode), bool(self.decode_times), concat, bool(self.stack))
        return {name: value for name, value in given._asdict().items() if value != self._field_defaults[name]}


class Save(NamedTuple):
    """The arguments of one call of the op `save`."""

    name: str
    x: Any
    options: dict[str, Any]


def describe(transport: Transport, name: str, opening: Opening) -> dict[str, Any]:
    options = {key: str(on).lower() if isinstance(on, bool) else on for key, on in opening.options().items()}
    return dict(transport.json("GET", path_of("/v1/metadata", name, options)))


def wait(transport: Transport, name: str, after_version: int, timeout: float | None) -> dict[str, Any]:
    """The array's metadata, once it has another version than `after_version`."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout}")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        seconds = round(min(max(deadline - time.monotonic(), 0.001), _POLL_SECONDS), 3)
        query = {"after_version": operator.index(after_version), "timeout": seconds}
        try:
            found = transport.json("GET", path_of("/v1/metadata", name, query), waits=seconds)
            if found["version"] != after_version:
                return dict(found)
        except Error as failure:
            if after_version or failure.code != "not_found" or failure.foreign_status:
                raise
        if time.monotonic() >= deadline:
            raise error("deadline_exceeded", f"array {name!r} did not change within {timeout:g} s")


def watch(
    transport: Transport, name: str, after_version: int, timeout: float | None
) -> Iterator[dict[str, Any]]:
    while True:
        found = wait(transport, name, after_version, timeout)
        after_version = found["version"]
        yield found


def names(transport: Transport, prefix: str) -> list[str]:
    found, causes, query = list[str](), list[str](), {"prefix": prefix}
    while True:
        page = transport.json("GET", path_of("/v1/arrays", None, query))
        found += [array["name"] for array in page["arrays"]]
        causes += [f"the mount {it['mount']!r}: {it['detail']}" for it in page.get("unavailable_mounts", ())]
        causes += unreadable(page)
        if page["next_page_token"] is None:
            warn_of_unreadable(causes, stacklevel=4)
            return found
        query["page_token"] = page["next_page_token"]


def unreadable(document: Mapping[str, Any]) -> list[str]:
    """What a listing or a group leaves out, each with its cause."""
    return [f"{it['name']!r}: {it['detail']}" for it in document.get("unreadable", ())]


def warn_of_unreadable(causes: Sequence[str], stacklevel: int) -> None:
    lines = list(dict.fromkeys(causes))
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"and {len(lines) - _MOST_NAMED:,} more"]
    if lines:
        warnings.warn(
            "\n  ".join(["arrayd cannot read these, and leaves them out:", *lines]), stacklevel=stacklevel
        )


def delete(transport: Transport, name: str, if_version: int | None) -> None:
    query = {} if if_version is None else {"if_version": operator.index(if_version)}
    transport.json("DELETE", path_of("/v1/arrays", name, query), retry=Retry.IF_REFUSED)


def save(session: Session, saves: Sequence[Save]) -> None:
    """Stores all the arrays or none.

    Arrays of another connection with the same server and token, such as that of xarray's engine, are saved
    through that one, so that they are not downloaded.
    """
    theirs = next((x._xp._session for _, x, _ in saves if isinstance(x, Array)), session)
    if theirs.transport.has_same_access(session.transport):
        session = theirs
    calls, attached = [], set[Node]()
    for name, x, options in saves:
        texts: dict[str, Any] = {
            key: _text(options[key]) for key in ("attrs", "group_attrs") if key in options
        }
        options = {**options, **texts}
        if options.get("at") is not None:
            # A list in JSON would be one key, of indices.
            options["at"] = Node(_arguments.call(session, "tuple", [_keys(options["at"])], {})[0])
            options["at"].is_tuple = True
        if isinstance(x, np.ndarray) and _arguments.is_partial(options):
            attached.add(x := Node.of(x))
        calls.append(_arguments.call(session, "save", [name, x], options)[0])
    appends = any(options.get("append") for _, _, options in saves)
    session.save(calls, Retry.IF_UNSENT if appends else Retry.IF_REFUSED, attached)


def upload(transport: Transport, name: str, x: Host, options: Mapping[str, Any]) -> bool:
    """Stores a local array as the body of one request, if a URL can hold `options`. Says whether it did."""
    query: dict[str, Any] = {}
    for option, value in options.items():
        if option in ("append", "overwrite") and isinstance(value, bool):
            query |= {option: "true"} if value else {}
        elif option in ("at", "ttl", "if_version") and value is None:
            continue
        elif option in ("ttl", "if_version") and type(value) in (int, float):
            query[option] = value
        elif option == "at" and (text := _slice_text(_keys(value))):
            query["slice"] = text
        else:
            return False
    if len(query.keys() & {"append", "slice", "overwrite"}) > 1:
        return False
    transport.json(
        "PATCH" if query.keys() & {"append", "slice"} else "PUT",
        path_of("/v1/arrays", name, query),
        Body.tensor(x),
        retry=Retry.IF_UNSENT if "append" in query else Retry.IF_REFUSED,
    )
    return True


def _keys(at: Any) -> tuple[Any, ...]:
    return at if isinstance(at, tuple) else (at,)


def _slice_text(keys: Sequence[Any]) -> str | None:
    """The keys as between Python's brackets, if they hold no arrays."""
    texts = []
    for key in keys:
        bounds = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
        if key is None or key is Ellipsis:
            texts.append("None" if key is None else "...")
        elif all(bound is None or type(bound) is int or isinstance(bound, np.integer) for bound in bounds):
            texts.append(":".join("" if bound is None else str(bound) for bound in bounds))
        else:
            return None
    return ",".join(texts) or "..."


def _text(attrs: Any) -> Any:
    return json.dumps(as_json(attrs, "attrs")) if isinstance(attrs, Mapping) else attrs


def as_json(value: Any, label: str, *, is_exact: bool = False) -> Any:
    """An attribute as JSON's values. NaN and the infinities are spelled as in Zarr, unless it `is_exact`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_json(item, f"{label}[{key!r}]", is_exact=is_exact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, label, is_exact=is_exact) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        if not is_exact:
            return json.dumps(value)
    elif value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{label} cannot be kept, since JSON has nothing for {value!r:.80}")
