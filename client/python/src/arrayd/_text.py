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
from arrayd._transport import Body, Reply, Retry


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
        return session.transport.call("POST", "/v1/run?format=npy", body, _read, retry=retry_of(text))
    except Error as failure:
        message, lines = split_place(failure)
        place = re.sub(r"(?<=line )\d+", lambda at: str(int(at[0]) - bool(loads)), lines)
        raise failure.reworded(message + place) from None


def retry_of(text: str) -> Retry:
    """When a program may be sent again. It may append if it has that word other than as a list's method."""
    return Retry.IF_UNSENT if re.search(r"(?<!\.)\bappend\b", text) else Retry.IF_REFUSED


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
    node = _arguments.node_of(session, value)
    # The server keeps no slice, so the program takes that itself.
    whole, subscripts = without_subscripts(node)
    if not _loading(whole):
        whole, subscripts = node, ""
        session.compute(node)
    held.append(whole.source)
    if not (source := _loading(whole)):
        tensors[name] = session.fetch(node)
        return None
    # The array's name is an input too, so that it is never read as a program.
    plain[f"_name_of_{name}"] = source.args[0]
    return f"{name} = {load_text(f'_name_of_{name}', source, subscripts)}"


def without_subscripts(node: Node) -> tuple[Node, str]:
    """The node that `node` is a plain slice of, and the text of the subscripts that lead from there to it."""
    subscripts = ""
    while (keys := _basic_keys(node.source)) is not None:
        node, subscripts = node.source.args[0], f"[{keys}]{subscripts}"  # type: ignore[union-attr]
    return node, subscripts


def load_text(name: str, load: Call, subscripts: str) -> str:
    """An expression for a slice of what `load` gives, in which the expression `name` is the array's name."""
    options = "".join(f", {option}={setting!r}" for option, setting in load.kwargs.items())
    return f"array(load({name}{options}){subscripts})" if subscripts else f"load({name}{options})"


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
