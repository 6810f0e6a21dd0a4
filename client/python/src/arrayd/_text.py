"""Runs a program that is given as text, with remote arrays among its inputs."""

import json
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from arrayd import _arguments, _transport
from arrayd._array import Array
from arrayd._errors import Error
from arrayd._graph import Call, Node
from arrayd._leases import Lease
from arrayd._session import Session
from arrayd._tensors import Host
from arrayd._transport import Body, Reply


def run(session: Session, expr: str, inputs: Mapping[str, Any]) -> Host | tuple[Host, ...] | None:
    plain, tensors, loads, held = dict[str, Any](), dict[str, Host](), list[str](), list[object]()
    for name, value in inputs.items():
        if not name.isidentifier():
            raise ValueError(f"{name!r} cannot be the name of an input")
        if type(value) in (bool, int, float, complex, str):
            (plain[name],) = _arguments.call(session, "let", [value], {})[0].args
        elif (load := bind_array(session, name, value, plain, tensors, held)) is not None:
            loads.append(load)

    text = f"{'; '.join(loads)}\n{textwrap.dedent(expr)}" if loads else expr
    body = Body.request(json.dumps({"expr": text, "inputs": plain, **session.settings}), tensors)
    try:
        return session.transport.call("POST", "/v1/run?format=npy", body, _read, repeatable=False)
    except Error as failure:
        message, lines = split_place(failure)
        place = re.sub(r"(?<=line )\d+", lambda at: str(int(at[0]) - bool(loads)), lines)
        raise failure.reworded(message + place) from None


def split_place(failure: Error) -> tuple[str, str]:
    """A message, and the end of it that says where in the program's text the error arose."""
    place = re.search(r" \(line \d+, column \d+(; called from [^()]*)?\)$", str(failure))
    return (str(failure)[: place.start()], place[0]) if place else (str(failure), "")


def bind_array(
    session: Session,
    name: str,
    value: Any,
    plain: dict[str, Any],
    tensors: dict[str, Host],
    held: list[object],
) -> str | None:
    """Makes an array the input `name`, or else gives the statement that loads it.

    `held` must live until the request has ended, so that no lease does before.
    """
    if not isinstance(value, Array):
        tensors[name] = _arguments.operand(value)
        return None
    node = whole = _arguments.node_of(session, value)
    # The server keeps no slice, so the program takes that itself.
    subscripts = ""
    while (keys := _basic_keys(whole.source)) is not None:
        whole, subscripts = whole.source.args[0], f"[{keys}]{subscripts}"  # type: ignore[union-attr]
    if not _loading(whole):
        whole, subscripts = node, ""
        session.compute(node)
    held.append(whole.source)
    if not (source := _loading(whole)):
        tensors[name] = session.fetch(node)
        return None
    # The array's name is an input too, so that it is never read as a program.
    plain[f"_name_of_{name}"] = source.args[0]
    options = "".join(f", {option}={setting!r}" for option, setting in source.kwargs.items())
    loaded = f"load(_name_of_{name}{options})"
    return f"{name} = array({loaded}{subscripts})" if subscripts else f"{name} = {loaded}"


def _loading(node: Node) -> Call | None:
    """The call that loads `node`, if the server has it under a name."""
    if isinstance(source := node.source, Lease):
        return Call("load", [source.name], {"version": source.version}, [])
    return source if isinstance(source, Call) and source.op == "load" else None


def _basic_keys(source: object) -> str | None:
    """The text of the keys, if `source` is a subscript with integers, slices and `None`."""
    if not (isinstance(source, Call) and source.op == "getitem" and len(source.reads) == 1):
        return None
    texts = []
    for key in source.args[1:]:
        bounds = key.get("slice") if isinstance(key, dict) else [key]
        if key == {"ellipsis": True}:
            texts.append("...")
        elif bounds and all(bound is None or type(bound) is int for bound in bounds):
            texts.append(":".join(map(str, bounds)))
        else:
            return None
    return ", ".join(texts) or None


def _read(reply: Reply) -> Host | tuple[Host, ...] | None:
    arrays = _transport.arrays(reply)
    return arrays[0] if reply.getheader("Arrayd-Output") == "result" else tuple(arrays) or None
