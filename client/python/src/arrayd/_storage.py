"""Lists, describes, saves and drops the arrays that a server has under names."""

import json
import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import numpy as np

from arrayd import _arguments
from arrayd._array import Array
from arrayd._session import Session
from arrayd._transport import Transport

# A warning names this many of the things that cannot be read.
_MOST_NAMED = 20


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
    return dict(transport.json("GET", _path(f"/v1/metadata/{quote(name, safe='')}", options)))


def names(transport: Transport, prefix: str) -> list[str]:
    found, causes, query = list[str](), list[str](), {"prefix": prefix}
    while True:
        page = transport.json("GET", _path("/v1/arrays", query))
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
    transport.json("DELETE", _path(f"/v1/arrays/{quote(name, safe='')}", query), repeatable=False)


def save(session: Session, saves: Sequence[Save]) -> None:
    """Stores all the arrays or none.

    Arrays of another connection with the same server and token, such as that of xarray's engine, are saved
    through that one, so that they are not downloaded.
    """
    theirs = next((x._xp._session for _, x, _ in saves if isinstance(x, Array)), session)
    if theirs.transport.has_same_access(session.transport):
        session = theirs
    calls = []
    for name, x, options in saves:
        texts: dict[str, Any] = {
            key: _text(options[key]) for key in ("attrs", "group_attrs") if key in options
        }
        calls.append(_arguments.call(session, "save", [name, x], {**options, **texts})[0])
    session.save(calls)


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


def _path(path: str, query: Mapping[str, Any]) -> str:
    return f"{path}?{urlencode(query, quote_via=quote)}" if query else path
