"""Publishes, calls, lists, describes and drops a server's programs."""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from arrayd import _arguments, _definition, _transport
from arrayd._session import Session
from arrayd._tensors import Host
from arrayd._transport import Body, Reply, Retry, path_of

_ROUTE = "/v1/programs"

Results = Host | tuple[Host, ...] | None


class Program:
    """One version of a published program. It is called with its inputs, in their order or by name."""

    def __init__(self, session: Session, description: Mapping[str, Any]) -> None:
        self._session = session
        self.name: str = description["name"]
        self.version: int = description["version"]
        self._inputs: list[str] = list(description["inputs"])
        self.__doc__ = description["summary"]

    def __repr__(self) -> str:
        return f"<arrayd program {self.name}({', '.join(self._inputs)}), version {self.version}>"

    def __call__(self, /, *args: Any, **inputs: Any) -> Results:
        if len(args) > len(self._inputs):
            raise TypeError(f"{self.name} takes {len(self._inputs)} inputs, but {len(args)} were given")
        placed = dict(zip(self._inputs, args, strict=False))
        if repeated := placed.keys() & inputs.keys():
            raise TypeError(f"{self.name} got multiple values for the input {min(repeated)!r}")
        return _call(self._session, self.name, self.version, placed | inputs)


class Programs:
    """The published programs of one server."""

    def __init__(self, session: Session) -> None:
        self._session, self._transport = session, session.transport

    def publish(
        self,
        name: str,
        program: str | Callable[..., Any],
        inputs: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        outputs: Sequence[str] | None = None,
        summary: str | None = None,
    ) -> Program:
        """Publishes a program's text, or a plain function, as the next version of `name`.

        `inputs` gives each input's `dtype`, `shape` and `default`, all optional. None in a shape is any
        length. A function's parameters are its inputs, `outputs` names its results, and its docstring is
        its summary.
        """
        if isinstance(outputs, str):
            raise TypeError(f"outputs is a list of names, such as [{outputs!r}]")
        definition = _definition.of(self._session, program, inputs or {}, outputs, summary)
        body = Body([json.dumps(definition).encode()], {"Content-Type": "application/json"})
        published = self._transport.json("PUT", path_of(_ROUTE, name, {}), body, retry=Retry.IF_UNSENT)
        return Program(self._session, published)

    def call(self, name: str, /, **inputs: Any) -> Results:
        """Calls the newest version, in one request. Gives a NumPy array, a tuple of them, or None."""
        return _call(self._session, name, None, inputs)

    def get(self, name: str, version: int | None = None) -> Program:
        """A version to call, by default the one that is newest now."""
        return Program(self._session, self.info(name, version))

    def info(self, name: str, version: int | None = None) -> dict[str, Any]:
        """The description of a version, by default the newest, as the server's JSON."""
        return dict(self._transport.json("GET", path_of(_ROUTE, name, _query(version))))

    def ls(self, prefix: str = "") -> list[str]:
        """The names of the programs that start with `prefix`, in order."""
        names, query = list[str](), {"prefix": prefix}
        while True:
            page = self._transport.json("GET", path_of(_ROUTE, None, query))
            names += [program["name"] for program in page["programs"]]
            if "next" not in page:
                return names
            query["after"] = page["next"]

    def delete(self, name: str, version: int | None = None) -> None:
        """Drops one version of a program, or by default all of them."""
        self._transport.json("DELETE", path_of(_ROUTE, name, _query(version)), retry=Retry.IF_REFUSED)


def _query(version: int | None) -> dict[str, Any]:
    return {} if version is None else {"version": operator.index(version)}


def _call(session: Session, name: str, version: int | None, inputs: Mapping[str, Any]) -> Results:
    texts, tensors = dict[str, str](), dict[str, Host]()
    for key, value in inputs.items():
        if not key.isidentifier():
            raise ValueError(f"{key!r} cannot be the name of an input")
        if _is_json(value) and not _arguments.is_long_list(value):
            texts[key] = json.dumps(value)
        else:
            tensors[key] = _arguments.operand(value)
    if tensors:
        body = Body.form(texts, tensors)
    else:
        body = Body([json.dumps(inputs).encode()], {"Content-Type": "application/json"})
    path = path_of(_ROUTE, name, {**_query(version), "format": "npy", **session.settings})
    # The caller cannot know whether the program appends.
    return session.transport.call("POST", path, body, _read, retry=Retry.IF_UNSENT)


def _is_json(value: Any) -> bool:
    """Whether it is a plain value, which the server converts by its value and not by a dtype."""
    if type(value) in (list, tuple):
        return all(map(_is_json, value))
    return type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _read(reply: Reply) -> Results:
    arrays = _transport.arrays(reply)
    is_item = re.fullmatch(r"result\.\d+", reply.getheader("Arrayd-Output", ""))
    return arrays[0] if len(arrays) == 1 and not is_item else tuple(arrays) or None
