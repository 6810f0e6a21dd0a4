"""Writes a program's text, or a Python function, as the JSON that publishes it."""

import inspect
import json
import keyword
import math
import operator
import textwrap
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from arrayd import _arguments, _text
from arrayd._array import Array
from arrayd._graph import Call
from arrayd._session import Session
from arrayd._sources import WRAPPED, Sources
from arrayd._storage import as_json
from arrayd._tensors import Host, name_of

# An array that a function uses is written into its text, up to this many elements.
_MOST_WRITTEN = 10_000


def of(
    session: Session,
    program: str | Callable[..., Any],
    inputs: Mapping[str, Mapping[str, Any]],
    outputs: Sequence[str] | None,
    summary: str | None,
) -> dict[str, Any]:
    if isinstance(program, str):
        expr = textwrap.dedent(program)
    elif isinstance(program, FunctionType):
        f = WRAPPED.get(program, program)
        inputs, arguments = _parameters(f, inputs)
        expr = _text_of(session, f, arguments, outputs)
        summary = inspect.getdoc(f) if summary is None else summary
    else:
        raise TypeError(
            f"only a text or a function that is written in Python can be published, not {program!r}"
        )
    definition = {"expr": expr, "inputs": {name: _declared(name, it) for name, it in inputs.items()}}
    return definition | {"summary": summary or ""} | ({} if outputs is None else {"outputs": list(outputs)})


def _parameters(
    f: Callable[..., Any], declared: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, Mapping[str, Any]], list[tuple[inspect.Parameter, bool]]]:
    """The inputs of `f` in its order, and for each of its parameters whether it is one of them."""
    signature = inspect.signature(f, follow_wrapped=False)
    named = [it for it in signature.parameters.values() if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    if unknown := declared.keys() - {parameter.name for parameter in named}:
        raise TypeError(f"{f.__name__} has no parameter {min(unknown)!r}")
    inputs = dict[str, Mapping[str, Any]]()
    for parameter in named:
        name, default = parameter.name, parameter.default
        if isinstance(default, int | float | complex | np.ndarray | np.generic):
            inputs[name] = {"default": default, **declared.get(name, {})}
        elif default is parameter.empty or name in declared:
            inputs[name] = declared.get(name, {})
    return inputs, [(parameter, parameter.name in inputs) for parameter in named]


def _text_of(
    session: Session,
    f: Callable[..., Any],
    parameters: Sequence[tuple[inspect.Parameter, bool]],
    outputs: Sequence[str] | None,
) -> str:
    """A program that needs nothing but its inputs, and ends by calling `f` with them."""
    sources = Sources()
    function, arguments = sources.expression(f), []
    for parameter, is_input in parameters:
        value = parameter.name if is_input else sources.expression(parameter.default)
        arguments.append(f"{parameter.name}={value}" if parameter.kind is parameter.KEYWORD_ONLY else value)
    call = f"{function}({', '.join(arguments)})"
    if outputs:
        if odd := [name for name in outputs if not name.isidentifier() or keyword.iskeyword(name)]:
            raise ValueError(f"{odd[0]!r} cannot be the name of a function's result")
        call = f"{', '.join(outputs)} = {call}"
    strings = [f"{name} = {text!r}" for name, text in sources.strings.items()]
    arrays = [f"{name} = {_array_text(session, x)}" for name, x in sources.arrays.items()]
    printing = ["def _print(*values, **options): print(*values)"] * any("_print" in x for x in sources.lines)
    return "\n".join([sources.lines[0], *printing, *strings, *arrays, *sources.lines[1:], call])


def _array_text(session: Session, x: Array | Host) -> str:
    """An expression that loads a stored array, or holds the values of any other."""
    if isinstance(x, Array):
        node = _arguments.node_of(session, x)
        whole, subscripts = _text.without_subscripts(node)
        ending = "[()]" if x._is_scalar() else ""
        if isinstance(load := whole.source, Call) and load.op == "load":
            return _text.load_text(repr(load.args[0]), load, subscripts) + ending
        if node.is_unpinned:
            raise ValueError(
                "the function uses an array that was computed from one with pin=False; compute it within "
                "the function, so that each call does"
            )
        _check_size(x.shape)
        return _array_text(session, np.asarray(x)) + ending
    x = _arguments.operand(x)
    _check_size(x.shape)
    # Transposing keeps Fortran order, on which it depends whether a reshape is a view.
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return f"{_array_text(session, x.T)}.T"
    sources, name = Sources(), name_of(x.dtype)
    if x.dtype.kind in "mM":
        return (
            f"_np.array({x.astype(np.int64).ravel().tolist()}, 'int64').astype({name!r}).reshape({x.shape})"
        )
    numbers = ", ".join(map(sources.expression, _numbers(x)))
    return f"_np.array([{numbers}], {name!r}).reshape({x.shape})"


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_WRITTEN:
        raise ValueError(
            f"the function uses an array of shape {shape}, and only {_MOST_WRITTEN:,} elements can be "
            "written into a program; save it under a name, and have the function use what load gives"
        )


def _numbers(x: Host) -> list[Any]:
    return list((x.astype(np.float32) if x.dtype.name == "bfloat16" else x).ravel().tolist())


def _declared(name: str, declared: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(declared, Mapping):
        raise TypeError(
            f"the input {name!r} is declared by a dict with dtype, shape or default, not {declared!r}"
        )
    found = {key: value for key, value in declared.items() if value is not None}
    if "dtype" in found and not isinstance(found["dtype"], str):
        found["dtype"] = name_of(np.dtype(found["dtype"]))
    if "shape" in found:
        found["shape"] = [None if length is None else operator.index(length) for length in found["shape"]]
    if "default" in found:
        found["default"] = _default(found["default"])
    return found


def _default(value: Any) -> Any:
    """A number or a tensor as JSON."""
    if type(value) is float and not math.isfinite(value):
        return {"float": json.dumps(value)}
    if type(value) is complex:
        return {"complex": as_json([value.real, value.imag], "default")}
    if type(value) in (bool, int, float, str, list, tuple):
        return as_json(value, "default")
    x = _arguments.operand(value)
    if x.dtype.kind in "mM":
        data = x.astype(np.int64).ravel().tolist()
    else:
        data = as_json([[z.real, z.imag] if type(z) is complex else z for z in _numbers(x)], "default")
    return {"dtype": name_of(x.dtype), "shape": x.shape, "data": data}
