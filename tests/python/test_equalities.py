"""However the server goes about a program, the bits are the same. Float sums and windows are included."""

import re

import numpy as np
import pytest

from cases.draw import Draw
from cases.programs import draw_program
from harness import Refusal, Server, assert_same, wire

pytestmark = pytest.mark.parametrize(("large", "count"), [(False, 200), (True, 30)], ids=["small", "large"])

# Reductions whose trees a careless split between threads or chunks would change.
SUMS = [
    "sum(x)",
    "sum(x * hanning(len(x), dtype=float32))",
    "sum(x[::-3])",
    "sum(x.reshape(-1, 3), axis=0)",
    "sum(x.reshape(-1, 3), axis=1)",
    "sum(x.reshape(3, -1), axis=1)",
    "sum(x.reshape(1001, -1), axis=0)",
    "sum(x.reshape(1001, -1).T, axis=1)",
    "sum(x.reshape(77, 39, -1), axis=(0, 2))",
    "sum(x[x > 0])",
]


@pytest.fixture
def answered(server, large, count, seed, effort, request):
    """Programs, each with the shared server's answer."""

    def programs():
        for index in range(count * effort):
            program = draw_program(f"{request.node.name}/{seed}/{index}", large=large, exact=False)
            try:
                yield program, server.run(program.expr, **program.inputs)
            except Refusal as refusal:
                # NumPy gave the program its shapes, and a count of rounded values may differ from NumPy's.
                rounds = re.search(r"sum|group_|move_|bartlett|blackman|hamming|hanning|kaiser", program.expr)
                if not rounds or refusal.code not in ("invalid_argument", "out_of_bounds"):
                    raise

    yield programs()
    server.http.delete("/v1/arrays", params={"prefix": "equal/"})


def assert_equal(program, actual, expected):
    try:
        assert_same(actual, expected)
    except AssertionError as error:
        shapes = {name: f"{np.asarray(x).dtype}{np.shape(x)}" for name, x in program.inputs.items()}
        pytest.fail(f"{program.expr}\n  with {shapes}\n  {error}", pytrace=False)


def fetch(server: Server, name: str):
    (array,) = wire.decode(server.http.get(f"/v1/arrays/{name}?format=arrow").content).values()
    return array


def test_fused_equals_each_step_saved_and_loaded(server, answered):
    for program, fused in answered:
        for name, text in program.statements:
            loaded = re.sub(r"\bt\d+\b", r'load("equal/\g<0>")', text)
            inputs = {name: program.inputs[name] for name in re.findall(r"\bx\d+\b", text)}
            server.run(f'save("equal/{name}", {loaded})', **inputs)
        assert_equal(program, fused, fetch(server, f"equal/{program.result}"))


def test_pushed_down_equals_sliced_afterwards(server, answered):
    for program, whole in answered:
        d = Draw(program.expr, "")
        for _ in range(2):
            key = tuple(
                d.between(-n, n - 1) if n and d.chance(0.2) else slice(d.bound(n), None, d.step())
                for n in whole.shape
            )
            sliced = server.run(f"{program.expr}; {program.result}[{key}]", **program.inputs)
            assert_equal(program, sliced, whole[key])


def test_streamed_equals_saved_whole(server, answered):
    for program, streamed in answered:
        server.run(f'{program.expr}; save("equal/whole", {program.result})', **program.inputs)
        assert_equal(program, streamed, fetch(server, "equal/whole"))


def test_several_outputs_equal_each_alone(server, answered):
    for program, alone in answered:
        names = [name for name, _ in program.statements]
        together = server.request({"expr": program.expr, "outputs": names[::-2]}, **program.inputs)
        assert_equal(program, together[names[-1]], alone)


@pytest.mark.parametrize(
    "flags",
    [("--threads", "1"), ("--threads", "7"), ("--memory", "256MiB")],
    ids=["one-thread", "seven-threads", "little-memory"],
)
def test_resources_change_no_bit(server, start_server, answered, large, flags):
    other = start_server(*flags)
    for program, expected in answered:
        assert_equal(program, other.run(program.expr, **program.inputs), expected)
    x = np.random.default_rng(0).standard_normal(3003 * (1000 if large else 7), np.float32)
    for expr in SUMS:
        assert_same(other.run(expr, x=x), server.run(expr, x=x))
