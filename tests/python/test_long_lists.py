"""A long JSON list of numbers is packed as it is read, and must still be the list that a short one is."""

import ast
import json

import numpy as np
import pytest

from harness import Refusal, assert_same, wire
from harness.reference import error_code

LONG = 5000
PATTERNS = {
    "integers": [300, -7, 2],
    "floats": [0.5, 300.25, -2.0],
    "flags": [True, False],
    "mixed": [1, 2.5, True, 300],
    "flags and integers": [True, 3],
    "beyond float64": [2**60 + 1, 0.5, -(2**62) - 1],
    "beyond int64": [2**64 - 1, 2**63 + 1],
    "of both signs": [2**63 + 1, 5],
    "not finite": [1, float("nan"), float("inf")],
    "complex": [1, 2 + 3j, 0.5],
    "rows": [[1, 2], [0.5, 300], [True, False]],
}

# Each program as a list of steps, and as Python. `L` is the list, and `_` is the step before.
L, _ = {"ref": "list"}, {"ref": "_"}
PROGRAMS = {
    "np.asarray(L)": [("asarray", L)],
    **{
        f"np.asarray(L, {dtype!r})": [("asarray", L, dtype)]
        for dtype in ("bool", "uint8", "int16", "int64", "uint64", "float32", "complex64")
    },
    "L + L": [("operator", "+", L, L)],
    "[7] + L": [("operator", "+", [7], L)],
    "L * 2": [("operator", "*", L, 2)],
    "(L + L)[-4]": [("operator", "+", L, L), ("getitem", _, -4)],
    "L + 1": [("operator", "+", L, 1)],
    "L * 0.5": [("operator", "*", L, 0.5)],
    "-L": [("operator", "-", L)],
    "L == L[:-1]": [("getitem", L, {"slice": [None, -1, None]}), ("operator", "==", L, _)],
    "L != 2": [("operator", "!=", L, 2)],
    "len(L)": [("len", L)],
    "L[0]": [("getitem", L, 0)],
    "L[2]": [("getitem", L, 2)],
    "L[10**6]": [("getitem", L, 10**6)],
    "L[::-1]": [("getitem", L, {"slice": [None, None, -1]})],
    "L[::12]": [("getitem", L, {"slice": [None, None, 12]})],
    "L[:0]": [("getitem", L, {"slice": [None, 0, None]})],
    "np.multiply(np.float32(2), L[1])": [
        ("getitem", L, 1),
        ("multiply", {"dtype": "float32", "data": 2}, _),
    ],
    "np.asarray([L, L], 'uint8')": [("asarray", [L, L], "uint8")],
    "np.stack([L, L], 1)": [("stack", [L, L], 1)],
    "np.insert(np.zeros(1, 'uint8'), 0, L)": [("insert", {"dtype": "uint8", "data": [0]}, 0, L)],
}


def as_json(value):
    return json.dumps(value, default=lambda number: {"complex": [number.real, number.imag]})


def run(server, items, steps):
    numbered = [{"id": "list", "op": "let", "args": [items]}]
    for op, *args in steps:
        args = [{"ref": numbered[-1]["id"]} if arg is _ else arg for arg in args]
        numbered.append({"id": f"step{len(numbered)}", "op": op, "args": args})
    reply = server.http.post("/v1/run?format=arrow", content=as_json({"steps": numbered}))
    return wire.decode(reply.content)["result"] if reply.is_success else Refusal(reply).code


def in_python(program, items):
    try:
        return np.asarray(eval(program, {"np": np, "L": items}))
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        return error_code(error)


@pytest.mark.parametrize("length", [12, LONG])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_list_of_any_length_is_pythons_list(server, pattern, length):
    items = (PATTERNS[pattern] * length)[:length]
    for program, steps in PROGRAMS.items():
        actual, expected = run(server, items, steps), in_python(program, items)
        try:
            if isinstance(expected, str) or isinstance(actual, str):
                assert str(actual) == str(expected)
            else:
                assert_same(actual, expected)
        except AssertionError as error:
            pytest.fail(f"{program}: {error}")


def test_every_op_takes_a_packed_list_as_it_takes_the_same_list_in_text(start_server):
    """The parser of `expr` never packs, so it gives each op the plain form of the same list."""
    server = start_server("--memory", "256MiB", "--max-result", "1MiB")
    items = ([1, 300, 2.0, True] * LONG)[:4100]
    differences, compared = [], 0
    for op in server.catalogue():
        call = ast.parse(op["example"]).body[-1].value
        if (
            not isinstance(call, ast.Call)
            or op["name"] in ("save", "min", "max")
            or op["name"] != ast.unparse(call.func)
        ):
            continue
        try:
            args = [ast.literal_eval(arg) for arg in call.args]
        except ValueError:
            continue
        for position in range(len(args)):
            given = [*args[:position], items, *args[position + 1 :]]
            expr = f"{op['name']}({', '.join(map(repr, given))})"
            steps = [{"id": "result", "op": op["name"], "args": given}]
            packed, plain = (
                server.http.post("/v1/run?format=arrow", content=as_json(request))
                for request in ({"steps": steps}, {"expr": expr})
            )
            compared += 1
            if packed.status_code != plain.status_code or (
                plain.is_success and packed.content != plain.content
            ):
                differences.append((op["name"], position, packed.status_code, plain.status_code))
    assert (differences, compared > 200) == ([], True)


def test_a_long_list_is_spread_over_a_variadic_parameter(server):
    reply = server.http.post(
        "/v1/ops/broadcast_shapes?format=arrow", json={"shapes": [[3, 1], [1, 2]] * LONG}
    )
    assert [int(length) for length in wire.decode(reply.content).values()] == [3, 2]


def test_long_lists_stay_packed_when_they_are_joined_sliced_and_converted(start_server):
    # As separate items, the list alone would take 64 MiB.
    server, items = start_server("--memory", "64MiB"), [1, 2.5] * 500_000
    steps = [
        ("operator", "+", L, L),
        ("getitem", _, {"slice": [1, None, 2]}),
        ("asarray", _, "uint8"),
        ("sum", _),
    ]
    assert run(server, items, steps) == 2 * len(items)
