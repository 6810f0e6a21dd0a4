"""Writes docs/ops.md from the built server's catalogue: `.venv/bin/python tests/python/op_reference.py`."""

from itertools import groupby
from typing import Any

import numpy as np

from harness import ROOT, Server

PAGE = ROOT / "docs/ops.md"

_INTRODUCTION = """\
# Ops

Every op that a program can call, with an example and its result. The server lists the same at `GET /v1/ops`,
and `arrayctl ops NAME` shows one. Ops behave as NumPy's do, apart from [the differences](numpy.md).

This page is written by `tests/python/op_reference.py`: to change it, change the op's entry and run that.
"""


def render(server: Server) -> str:
    """The page. The examples run in order, so the server must have nothing stored."""
    families = [(family, list(ops)) for family, ops in groupby(server.catalogue(), lambda op: op["family"])]
    contents = ["| Family | Ops |", "|---|---|"]
    sections = []
    for family, ops in families:
        links = ", ".join(f"[`{op['name']}`](#{op['name'].replace('.', '')})" for op in ops)
        contents.append(f"| {family.capitalize()} | {links} |")
        sections += [f"## {family.capitalize()}\n", *(_entry(server, op) for op in ops)]
    return "\n".join([_INTRODUCTION, *contents, "", *sections])


def _entry(server: Server, op: Any) -> str:
    others = [f"`{alias}`" for alias in op["aliases"]]
    others += [f"`{alias}=` for `{param['name']}=`" for param in op["params"] for alias in param["aliases"]]
    also = f" Also written {', '.join(others)}." if others else ""
    lines = transcript(server, op["example"])
    return f"### {op['name']}\n\n`{_signature(op)}`\n\n{op['summary']}{also}\n\n```pycon\n{lines}\n```\n"


def transcript(server: Server, program: str) -> str:
    """A program and its results, as Python's prompt would show them."""
    result = server.run(program)
    shown = map(_shown, result if isinstance(result, tuple) else [result])
    return "\n".join([*(f">>> {line}" for line in program.splitlines()), *shown])


def _signature(op: Any) -> str:
    parts: list[str] = []
    for param in op["params"]:
        if param["keyword_only"] and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = "" if param.get("default") is None else f"={param['default']}"
        parts.append(f"{'*' * param['variadic']}{param['name']}{default}")
    return f"{op['name']}({', '.join(parts)})"


def _shown(array: Any) -> str:
    return np.array_repr(array, max_line_width=100, precision=6, suppress_small=True)


if __name__ == "__main__":
    with Server() as started:
        PAGE.write_text(render(started))
