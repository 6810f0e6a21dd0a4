"""Writes docs/gpu-support.md by asking the built server: `.venv/bin/python tests/python/gpu_support.py`.

Each op's example is tried with tensors of every dtype, on an adapter with `float64` and on one without.
"""

import ast
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from harness import DTYPES, ROOT, Refusal, Server, reference
from harness.dtypes import COMPLEX, FLOATS, INTEGERS, SIGNED, UNSIGNED

PAGE = ROOT / "docs/gpu-support.md"

_INTRODUCTION = """\
# GPU support

Which ops run on [the GPU](gpu.md), by the dtype of their inputs. A request for `device: "gpu"` that the table
rules out is refused with `unsupported_on_device`, and under `auto` it runs on the CPU.

WebGPU makes `float64` arithmetic optional, and the last column lists the dtypes for which an op needs the
adapter to have it. Each op is tried as in [its example](ops.md), and an option may need more: a matrix norm
that takes singular values is a factorisation. A dtype that an op refuses on the CPU is refused here too.
An operator counts as its op. `load`, `save`, and the ops on dtypes and Python values need nothing.

This page is written by `tests/python/gpu_support.py`, which asks a server.

| Ops | Run on the GPU | Need `float64` for |
|---|---|---|
"""

_NO_WORK = ("Dtypes", "Dates and durations", "Stored arrays", "Python values", "Python operators")
# The parameters that take the op's data, as opposed to indices, counts and options.
_DATA = {"x", "x1", "x2", "y", "z", "a", "a1", "a2", "b", "m", "v", "xp", "fp", "values", "bins"}
_DATA |= {"arrays", "operands"}
# For ops whose examples hold no plain call on data of one dtype.
_CALLS = {
    "asarray": "asarray(x)",
    "astype": "astype(x, float32), astype(mask, x.dtype)",
    "getitem": "x[[2, 0]], x[mask], x[::-2]",
    "setitem": "setitem(x, x[:2], [2, 0]), setitem(x, 1, mask)",
    "where": "where(mask, x, x[::-1])",
    "average": "average(x, weights=x)",
    "diff": "diff(x)",
    "grad": "grad(sum(x * x), x)",
    "vjp": "vjp(x[::-1] * x, x, x)",
}
_CLASSES = {
    "integers": INTEGERS,
    "signed": SIGNED,
    "unsigned": UNSIGNED,
    "floats": FLOATS,
    "complex": COMPLEX,
}

# For each dtype that an op accepts, which adapters run it.
Support: TypeAlias = dict[str, Literal["any", "float64", "none"]]


def render() -> str:
    """The page. The adapter must have `float64`."""
    lacking = {"ARRAYD_GPU_SIMULATE": "no-float64"}
    with Server(device="gpu") as full, Server(env=lacking, device="gpu") as narrow:
        ops = [op for op in full.catalogue() if op["family"] not in _NO_WORK]
        supports = {op["name"]: _support(full, narrow, op) for op in ops}
    rows = []
    for support, names in _grouped(supports):
        runs = [dtype for dtype in support if support[dtype] != "none"]
        wide = [dtype for dtype in support if support[dtype] == "float64"]
        listed = ", ".join(f"`{name}`" for name in supports if name in names)
        rows.append(f"| {listed} | {_named(runs, support)} | {_named(wide, runs)} |\n")
    return _INTRODUCTION + "".join(rows)


def _support(full: Server, narrow: Server, op: Any) -> Support:
    support: Support = {}
    for dtype in DTYPES:
        expr, inputs = _example(op, dtype)
        try:
            if _runs(narrow, expr, inputs):
                support[dtype] = "any"
            else:
                support[dtype] = "float64" if _runs(full, expr, inputs) else "none"
        except Refusal as refusal:
            if refusal.status != 400:
                raise
    if not support:
        raise RuntimeError(f"the example of {op['name']} takes no dtype")
    return support


def _runs(server: Server, expr: str, inputs: Mapping[str, Any]) -> bool:
    """A plan compiles nothing, so a program is run only if its plan stops at data."""
    try:
        if not server.plan(expr, **inputs)["complete"]:
            server.run(expr, **inputs)
    except Refusal as refusal:
        if refusal.code != "unsupported_on_device":
            raise
        return False
    return True


def _example(op: Any, dtype: str) -> tuple[str, dict[str, Any]]:
    """The op's call alone, with its data as inputs of this dtype, or else with this dtype as its option."""
    if op["name"] in _CALLS:
        return _CALLS[op["name"]], {"x": np.arange(1, 5).astype(dtype), "mask": np.arange(4) > 1}
    spellings = [op["name"], *op["aliases"]]
    calls = (node for node in ast.walk(ast.parse(op["example"])) if isinstance(node, ast.Call))
    call = next(node for node in calls if ast.unparse(node.func).removeprefix("np.") in spellings)
    inputs: dict[str, Any] = {}

    def bound(node: ast.expr) -> ast.expr:
        value = np.asarray(reference.evaluate(ast.unparse(node), {}))
        if value.dtype.kind == "U":
            return node
        inputs[name := f"x{len(inputs)}"] = np.nan_to_num(np.abs(value), nan=1, posinf=1).astype(dtype)
        return ast.Name(name)

    params = op["params"]
    for position, node in enumerate(call.args):
        param = next((each for each in params[:position] if each["variadic"]), None) or params[position]
        if param["name"] == "arrays" and not param["variadic"] and isinstance(node, ast.List):
            node.elts = list(map(bound, node.elts))
        elif param["name"] in _DATA:
            call.args[position] = bound(node)
    if not inputs and any(param["name"] == "dtype" and param["default"] for param in params):
        call.keywords = [each for each in call.keywords if each.arg != "dtype"]
        call.keywords.append(ast.keyword("dtype", ast.Name(dtype)))
    return ast.unparse(call), inputs


def _grouped(supports: Mapping[str, Support]) -> list[tuple[Support, set[str]]]:
    """Ops that agree on every dtype that they share, the largest group first."""
    groups: list[tuple[Support, set[str]]] = []
    for name, support in sorted(supports.items(), key=lambda item: -len(item[1])):
        for shared, names in groups:
            if all(shared.get(dtype) == needs for dtype, needs in support.items()):
                names.add(name)
                break
        else:
            groups.append((support, {name}))
    return sorted(groups, key=lambda group: -len(group[1]))


def _named(dtypes: list[str], among: Iterable[str]) -> str:
    """Some of the dtypes `among`, in few words."""
    if not dtypes or set(dtypes) == set(among):
        return "all" if dtypes else "none"
    words = {dtype: f"`{dtype}`" for dtype in dtypes}
    for word, members in reversed(_CLASSES.items()):
        if set(members) <= set(dtypes):
            words |= dict.fromkeys(members, word)
    return ", ".join(dict.fromkeys(words.values()))


if __name__ == "__main__":
    PAGE.write_text(render())
