"""The expr language against Python itself: the same text runs there with NumPy, unchanged."""

import ast
import random

import numpy as np
import pytest

from harness import Refusal, assert_same
from harness.reference import error_code

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7
V = np.array([3, -1, 4, 1, -5, 9], np.int16)


def python(program):
    """The value of the last statement, an expression. Unlike the harness, this rewrites no operator."""
    *statements, last = ast.parse(program).body
    names = {"np": np, "numpy": np, "x": X.copy(), "v": V.copy()}
    with np.errstate(all="ignore"):
        exec(compile(ast.Module(statements, []), "<expr>", "exec"), names)
        return eval(compile(ast.Expression(last.value), "<expr>", "eval"), names)


def agree(server, program):
    """Both give the same values, or both refuse with the same class of error."""
    try:
        expected = python(program)
    except Exception as error:
        expected = error
    try:
        actual = server.run(program, x=X, v=V)
    except Refusal as refusal:
        actual = refusal
    if isinstance(expected, Exception) or isinstance(actual, Refusal):
        report = f"{program}: got {actual!r}, expected {expected!r}"
        assert isinstance(actual, Refusal), report
        assert actual.code == error_code(expected), report
        return
    try:
        assert_same(actual, expected)
    except AssertionError as error:
        raise AssertionError(f"{program}: {error}") from None


PROGRAMS = r"""
1_000, 0xFF, 0o17, 0b101, 1e-3, .5, 5., 1_0.0_1e+0_1, 2j, -2j, 1e400, 0.1 + 0.2, -0.0
-2**2, (-2)**2, 2**-1, 2**3**2, -2**-2, ~2**2, - - 2, +-+2, 2*-3, 2--3
1 + 2 * 3 - 4 / 8, 7 // 2 * 2, 7 % 4 % 2, 1 << 2 + 1, 6 & 3 | 8 ^ 1, 1 | 2 == 3, (1 < 2) < 3
(2**100 + 7) % 1000, -170141183460469231731687303715884105728 // 2**100
np.pi, np.e, numpy.inf, np.nan, np.euler_gamma
x / x.shape[0], x * x.size, x + x.ndim, x - len(x), x * float(v[0]), v + int(x[0, 0, 1])
x.T, x.mT, x.real, x.imag, (x * 1j).imag, x.T.T.shape[0]
x.reshape(4, 6), x.reshape((4, 6)), x.reshape(-1), x.reshape([2, -1]), x.reshape(x.shape[:1] + (-1,))
x.transpose(1, 0, 2), x.transpose((2, 1, 0)), x.transpose(), x.flatten(), x.ravel(), x.copy()
x.sum(), x.sum(0), x.sum(axis=(0, 1), keepdims=True,), x.max(1), x.min(axis=-1), v.take([0, 1]), v.any()
x.astype(int), x.astype(float), x.astype(bool), x.astype(complex), x.astype("i2"), v.astype(x.dtype)
np.float32(0.1), np.int8(-3), np.uint64(2**63), np.bool(2), np.single([1, 2]), np.double(v), np.intp(2.7)
np.int8(300)
x[0], x[-1, 1], x[:, 1:], x[::-1, ::2, 1:-1], x[..., None, 0], x[np.newaxis], x[()], x[...], x[0][1][2]
x[(1, 2)], x[(1, 0),], x[[1, 0]], x[[1, 0], [0, 2]], x[0,], x[(0, 1), (1, 2)], x[x > 3]
key = (1, 0); x[key], x[key,]
key = (slice(None), 1); x[key], x[key + (slice(1, None, 2),)], v[slice(2)]
rows = [1, 0]; x[rows], x[rows, 0]
v[v[3]:v[2]], v[:len(v) // 2], v[::-v[3]]
a = b = v * 2; a + b
a, b = 1, 2.5; a, b = b, a; a, b
a, b = v[:2], v[2:4]; a, b = b, a + b; a, b
a, b = 1, 2; a, b = [b, a]; a, b
(a, (b, c)), [d] = (1, (2, 3)), [4]; a, b, c, d
rows, = np.nonzero(v > 0); rows
first, second = x; first - second
a, b = whole = v[:2]; a, b, whole
v = v + 1; v = v * v; v
e = 3; pi = e + 1; e, pi, np.e
result = 5; result + 1
v[0] = 7; v[-2:] = 0; v[v < 0] = 2.9; v
x[:, 0] = [1, 2, 3, 4]; x[..., ::2] *= 2; x[0, 1, 2] -= 0.5; x
v[0], v[1] = v[1], v[0]; v
a = [1, 2]; a[0] = 2.5; a[v[3] * 0 - 1] += 0.25; np.array(a * 2)
a = [1, 2, 3, 4]; a[1:3] = [0.5]; a[:0] = v[:2]; a[9:] = 7, 8; a[3:1] = [9]; np.array(a)
a = [1, 2, 3, 4, 5]; a[::-2] = [0.5, 1.5, 2.5]; a[1::2] = 8, 9; np.array(a)
a = [1, 2, 3]; a[::2] = [1]; a
a = [1, 2]; a[2] = 0; a
i = 0; i, v[i] = 1, 50; v
v += 2; v *= 3; v //= 2; v <<= 1; v %= 7; v **= 2; v ^= 1; v |= 8; v &= 27; v >>= 1; v -= 1; v
x /= 3; x += np.ones(4); x
v += 0.5; v
n = 5; n += 0.5; n *= 2; x * n
shape = 2,; shape += (3,); np.zeros(shape)
abs(-3) * x, abs(v), np.abs(-3) * x, abs(3 - 4j)
min(3, 2.5), max(1, 2, 3), max(2, 2.0), min(v[0], v[1]), x * max(len(x), 1), v[:min(len(v), 4)]
max(np.nan, 1), max(1, np.nan), min(0.0, -0.0)
np.max(x, 0), max(v), min(v)
np.take(v, [7], mode='wr' "ap"), np.take(v, [7], mode='''\x63li\u0070''')
größe = 2; 数 = größe * v; _ = 数; _
""".strip().splitlines()


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_means_what_it_does_in_python(server, program):
    agree(server, program)


def formula(draw, operands, operators, depth=0):
    """A run of operators with few brackets, so that precedence decides what it means."""
    text = ""
    for position in range(draw.randint(2, 5)):
        operator = draw.choice(operators) if position else ""
        if operator in ("**", "<<") and depth == 0 and "**" not in text and "<<" not in text:
            # One small exponent or shift keeps every integer within 64 bits.
            text += f" {operator} {draw.choice('0123')} {draw.choice('*%' if operator == '**' else '&|')} "
        elif operator:
            text += f" {'*' if operator in ('**', '<<') else operator} "
        text += "".join(draw.choices("-+~" if "&" in operators else "-+", k=draw.choice((0, 0, 0, 1, 2))))
        bracketed = depth == 0 and draw.random() < 0.2
        text += f"({formula(draw, operands, operators, 1)})" if bracketed else draw.choice(operands)
    return text


ARITHMETIC = ("+", "-", "*", "//", "%", "**")
GRAMMARS = {
    "integers": (("1", "2", "3", "5", "0x7"), (*ARITHMETIC, "&", "|", "^", "<<", ">>")),
    "weak numbers": (("2", "3", "True", "0.1", "2.5", "1e-2", "len(v)"), (*ARITHMETIC[:-1], "/")),
    "integer tensors": (("v", "v[::-1]", "v[1]", "1", "2", "3"), (*ARITHMETIC, "&", "|", "^", "<<", ">>")),
    "promotion": (("x", "v[:4]", "np.uint8(3)", "np.float16(2)", "2", "0.1", "x.ndim"), ("+", "-", "*", "/")),
}


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_random_formulas_have_pythons_precedence_and_weak_arithmetic(server, grammar):
    draw = random.Random(grammar)
    for _ in range(400):
        program = formula(draw, *GRAMMARS[grammar])
        if draw.random() < 0.2:
            program += (
                f" {draw.choice(('<', '<=', '==', '!=', '>', '>='))} {formula(draw, *GRAMMARS[grammar])}"
            )
        agree(server, program)


def test_a_cell_pasted_from_a_notebook_runs(server):
    cell = "\ufeff\r\n    # Steps.\r\n    d = np.diff(v,  # why\r\n  n=1)\r\n\r\n    d \\\r\n * 2;\r\n"
    assert_same(server.run(cell, v=V), np.diff(V) * 2)


def test_a_write_reaches_every_alias_and_no_copy(server):
    agree(server, "w = v; part = v[:2]; copy = v.copy(); v[0] = 0; v += 1; part *= 2; w, part, copy, v")


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("y = v + 1", V + 1),
        ("y = v + 1; v", V),
        ("v[1:] = 3", np.full_like(V, 3)),
        ("v *= 2", V * 2),
        ("a, b = v[1], 2", (V[1], 2)),
        ("v + 1; 5", 5),
    ],
)
def test_the_last_statement_is_the_result(server, program, expected):
    assert_same(server.run(program, v=V), expected)


def test_outputs_name_the_last_value_of_each_variable(server):
    program = "y = v; v = v + 1; y = y * 2; t = 1, v; result, z = 7, 8"
    outputs = server.request({"expr": program, "outputs": ["y", "v", "t", "result"]}, v=V)
    assert list(outputs) == ["y", "v", "t.0", "t.1", "result"]
    assert_same(tuple(outputs.values()), (V * 2, V + 1, 1, V + 1, 7))


def test_inputs_shadow_constants_and_text_stays_text(server):
    name = "expr/\"); save('expr/injected', 1) #"
    assert_same(server.run("save(name, pi * half); half", name=name, pi=V, half=2), 2)
    assert_same(server.run("load(name)", name=name), V * 2)


@pytest.mark.parametrize(
    ("program", "code", "step", "says"),
    [
        ("y = 1\nz = y +* 2", "invalid_argument", None, "(line 2, column 8)"),
        ("signal = v; signl", "invalid_argument", None, 'did you mean "signal"? (line 1, column 13)'),
        ("true", "invalid_argument", None, 'did you mean "True"? (line 1, column 1)'),
        ("y = y + 1", "invalid_argument", None, 'unknown name "y"'),
        ("import os", "invalid_argument", None, "(line 1, column 8)"),
        ("y = 1 + np.tkae(v, 0)", "invalid_argument", "y", 'did you mean "take"? (line 1, column 9)'),
        ("y = v\né = 2 * y[9]", "out_of_bounds", "é", "(line 2, column 10)"),
        ("v + v[:2]", "invalid_argument", "result", "(line 1, column 3)"),
        ("v.take(0, axes=0)", "invalid_argument", "result", 'did you mean "axis"? (line 1, column 3)'),
    ],
)
def test_an_error_points_into_the_text(server, program, code, step, says):
    with pytest.raises(Refusal) as refusal:
        server.run(program, v=V)
    assert (refusal.value.code, refusal.value.step) == (code, step)
    assert says in refusal.value.detail


AT_THE_LIMIT = {
    "text": (lambda n: "v #".ljust(n, "-"), 2**20, V),
    "brackets": (lambda n: "-(" * n + "v" + ")" * n, 200, V),
    "calls": (lambda n: "negative(" * n + "v" + ")" * n, 200, V),
}


@pytest.mark.parametrize("limit", AT_THE_LIMIT)
def test_a_program_at_a_limit_runs_and_one_past_it_is_too_large(server, limit):
    program, size, expected = AT_THE_LIMIT[limit]
    assert_same(server.run(program(size), v=V), expected)
    with pytest.raises(Refusal, match=r"too_large: .*limit"):
        server.run(program(size + 1), v=V)


@pytest.mark.parametrize(("before", "after"), [("", "^1"), ("", ".T"), ("v = -v\n", "")])
def test_only_the_text_limits_the_length_of_a_program(server, before, after):
    assert_same(server.run(before * 120_000 + "v" + after * 120_000, v=V), V)


def test_last_is_the_value_of_the_statement_before(server):
    assert_same(server.run("v * 2\n__last__[::2]; __last__ + 1", v=V), V[::2] * 2 + 1)
    assert_same(server.run("v[0] = 7\n__last__[:2]", v=V), np.int16([7, -1]))
    with pytest.raises(Refusal, match=r"invalid_argument: .*__last__"):
        server.run("__last__")
