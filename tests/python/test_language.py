"""Statements, functions and containers against Python itself, and the limits that a program runs within."""

import ast
import keyword
import random
import re
import textwrap

import httpx
import numpy as np
import pytest

from cases.language import INPUTS, PROGRAMS
from harness import Refusal, assert_same
from harness.reference import error_code


def python(program):
    *statements, last = ast.parse(program).body
    names = {"np": np} | {name: array.copy() for name, array in INPUTS.items()}
    with np.errstate(all="ignore"):
        exec(compile(ast.Module(statements, []), "<expr>", "exec"), names)
        return eval(compile(ast.Expression(last.value), "<expr>", "eval"), names)


def in_a_loop(program):
    """The same program where the server computes at once, instead of building a graph."""
    *statements, last = program.splitlines()
    body = textwrap.indent("\n".join([*statements, f"answer = {last}"]), "    ")
    return f"for once in range(1):\n{body}\nanswer"


@pytest.mark.parametrize("place", [str, in_a_loop], ids=["alone", "in a loop"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.splitlines()[0][:40])
def test_a_program_means_what_it_does_in_python(server, program, place):
    program = place(program)
    try:
        expected = python(program)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        code = error_code(error)
    else:
        assert_same(server.run(program, **INPUTS), expected)
        return
    assert refusal(server, program).code == code


def refusal(server, program, **fields):
    with pytest.raises(Refusal) as raised:
        server.request({"expr": program, **fields}, **INPUTS)
    return raised.value


def test_bare_reductions_are_numpys_unless_numpy_is_imported(server):
    x = INPUTS["x"]
    actual = server.run("sum(x), sum(x, 1), min(x), max(x), any(x), all(x)", x=x)
    assert_same(actual, (x.sum(), x.sum(1), x.min(), x.max(), x.any(), x.all()))


ENDLESS = [
    "while True: pass",
    "for i in range(10**18): x += 1",
    "def f(n): return n and f(n - 1) + f(n - 1)\nf(200)",
    "[0 for i in range(10**18) if i < 0]",
    "import numpy\nsum(range(10**18))",
]


@pytest.mark.parametrize("program", ENDLESS)
def test_an_endless_program_ends_at_its_deadline(server, program):
    assert refusal(server, program, timeout=0.2).code == "deadline_exceeded"
    assert_same(server.run("1 + 1"), 2)


GROWING = [
    ("def f(n): return f(n + 1)\nf(0)", "too_large", "1000"),
    ("def f(n): return sorted([n], key=f)\nf(0)", "too_large", "1000"),
    ("a = [0]\nwhile True: a += a", "too_large", "items"),
    ("while True: save('endless', v)", "too_large", "100000 saves"),
    ("a = (0,)\nwhile True: a = a * 2", "too_large", "items"),
    ("s = 'a'\nwhile True: s += s", "too_large", "string"),
    ("s = 'a'\nwhile True: s = f'{s}{s}'", "too_large", "string"),
    ("n = 1\nwhile True: n *= 2", "too_large", "128"),
]


@pytest.mark.parametrize(("program", "code", "words"), GROWING)
def test_endless_growth_ends_at_its_limit(server, program, code, words):
    refused = refusal(server, program)
    assert (refused.code, words in refused.detail) == (code, True), refused
    assert_same(server.run("1 + 1"), 2)


def test_recursion_may_come_close_to_its_limit(server):
    assert_same(server.run("def f(n): return n and n + f(n - 1)\nf(990)"), sum(range(991)))


@pytest.mark.parametrize(
    "program",
    [
        "n = 0\nfor i in range(10**6): v[i % 6] += 1; n += i\nv, n",
        "for i in range(10**6): v = v + 1\nv",
        "def f(n): return [n, {0: (n, 1)}]\nn = 0\nwhile n < 10**6: n += f(n)[1][0][1]\nn",
    ],
)
def test_a_million_turns_need_little_memory(start_server, program):
    assert_same(start_server("--memory", "32MiB").run(program, **INPUTS), python(program))


@pytest.mark.parametrize(
    "program",
    [
        "a = []\nwhile True: a.append(np.arange(10000) + len(a))",
        "a = []\nwhile True: a.append([0] * 10000)",
        "a = None\nwhile True: a = [a]",
        "while True: x = np.concatenate([x, x])",
    ],
)
def test_what_a_loop_keeps_counts_against_the_memory(start_server, program):
    small = start_server("--memory", "32MiB")
    assert refusal(small, program).code == "too_large"
    assert_same(small.run("np.arange(10**6).sum()"), np.arange(10**6).sum())


def test_an_error_gives_its_line_and_the_calls_that_led_there(server):
    functions = "def inner(i):\n    return v[i]\ndef outer(i):\n    return inner(2 * i)\n"
    refused = refusal(server, functions + "for i in range(9):\n    outer(i)")
    assert refused.code == "out_of_bounds"
    assert refused.detail.endswith("(line 2, column 13; called from line 4, line 6)")


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("n = 2\nassert n > 2, f'only {n}'", "only 2"),
        ("if v[0] > 0:\n    raise ValueError('positive')", "positive"),
        ("d = {'a': 1}\nd['missing']", "missing"),
        ("def f(a): return a\nf(1, other=2)", "other"),
        ("def f():\n    count += 1\ncount = 0\nf()", "count"),
        ("n = 1\nbreak", "break"),
        ("n = 1\nn = [].pop()", "out of"),
    ],
)
def test_a_mistake_is_named_with_its_line(server, program, words):
    detail = refusal(server, program).detail
    assert "line 2" in detail
    assert words in detail


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("import os", "os"),
        ("import math, sys as s", "sys"),
        ("from pathlib import Path", "pathlib"),
        ("def f():\n    import time\nf()", "time"),
        ("__import__('math')", "__import__"),
        ("open", "open"),
        ("eval('1')", "eval"),
        ("v.__class__", "__class__"),
    ],
)
def test_a_program_reaches_nothing_but_arrays_and_ops(server, program, name):
    refused = refusal(server, program)
    assert 400 <= refused.status < 500
    assert name in refused.detail


def test_print_adds_its_arrays_and_numbers_as_they_were_then(server):
    program = (
        "print('start', v)\nfor i in range(2):\n    v += 1\n    print(i, v, sep=',')\nprint()\nv *= 2\nv"
    )
    outputs, v = server.request({"expr": program}, **INPUTS), INPUTS["v"]
    assert list(outputs) == [*(f"print.{n}" for n in range(5)), "result"]
    assert_same(tuple(outputs.values()), (v, 0, v + 1, 1, v + 2, (v + 2) * 2))


@pytest.mark.parametrize(
    ("program", "derivative"),
    [
        ("y = x\nfor i in range(3): y = y * x\ngrad(y.sum(), x)", lambda x: 4 * x**3),
        ("def p(a, n): return a * p(a, n - 1) if n else 1\ngrad(p(x, 3).sum(), x)", lambda x: 3 * x**2),
        (
            "y = 0\nfor row in x:\n    for e in row: y += e * e if e > 0 else -e\ngrad(y, x)",
            lambda x: np.where(x > 0, 2 * x, -1),
        ),
        (
            "y = np.zeros((3, 4))\nfor i in range(3): y[i] = i * x[i] ** 2\ngrad(y.sum(), x)",
            lambda x: 2 * x * np.arange(3)[:, None],
        ),
        ("y = x.copy()\nwhile y.max() < 40: y *= 2\ngrad(y.sum(), x)", lambda x: np.full_like(x, 8)),
        ("grad(np.stack([x**n for n in (1, 2)]).sum(), x)", lambda x: 1 + 2 * x),
        (
            "def loss(w): return (w * w).sum()\nfor i in range(3): x = x - grad(loss(x), x) / 4\nx",
            lambda x: x / 8,
        ),
        ("for i in range(3): x -= grad((x * x).sum(), x) / 4\nx", lambda x: x / 8),
    ],
)
def test_grad_goes_through_loops_and_functions(server, program, derivative):
    # Adding zero drops the sign of a zero, which a derivative does not define.
    assert_same(server.run(program, **INPUTS) + 0.0, derivative(INPUTS["x"]) + 0.0)


def assert_same_text(server, expressions):
    program = ", ".join(f"[0, *[ord(c) for c in {text}]]" for text in expressions) + ","
    found = ["".join(map(chr, codes[1:])) for codes in server.run(program, **INPUTS)]
    expected = [eval(text, {"np": np, **INPUTS}) for text in expressions]
    assert list(zip(expressions, found, strict=True)) == list(zip(expressions, expected, strict=True))


def test_values_have_pythons_text(server):
    values = """1e16; 1e-5; -0.0; 2j; 1.5 - 2j; True; None; (1,); [1, (2.5, "it's")]; {"a": [], 2: "\\n"}
        x.shape; x.dtype; v[0]; x[0, 0]; np.float32(0.1); [v[0], v[0] > 0]; x.sum()"""
    forms = ["str({})", "repr({})", "format({})", "'%s' % ({},)", "'<{{}}>'.format({})"]
    assert_same_text(server, [form.format(value) for value in re.split(r"[;\n] +", values) for form in forms])
    templates = [
        "'%d %5.2f|%-3s|%r %03d%%' % (3.7, 2.5, 'a', 'b', 4)",
        "'{1} {{{k:>4}}} {0:.1%}'.format(1, 2, k=3)",
    ]
    assert_same_text(server, [*templates, "', '.join(str(i) for i in range(3))"])
    assert "cannot be made a string" in refusal(server, "len(str(x))").detail


def test_drawn_formats_give_pythons_text(server, seed):
    draw, expressions = random.Random(seed), []
    for _ in range(2000):
        value = draw.choice(
            [0, -7, 1234567, 0.5, -0.0, 1e16, 99.9996, draw.gauss() * 10 ** draw.randint(-7, 9)]
        )
        style = draw.choice(
            ["", "f", ".0f", ".3e", "g", ".3g", ".1%", "d" if isinstance(value, int) else ".4"]
        )
        sizes = [["", "<", "*^", ">"], ["", "+", " "], ["", "9", "012", "14,"]]
        padding = "".join(map(draw.choice, sizes))
        expressions.append(f"format({value!r}, {padding + style!r})")
    assert_same_text(server, expressions)


def test_a_program_with_swapped_tokens_runs_or_is_refused(start_server, seed, effort):
    server, draw = start_server("--memory", "64MiB", "--max-result", "1MiB"), random.Random(seed)
    programs = [re.findall(r"\s+|[\w.]+|[-+*/<>=!]+|.", program) for program in PROGRAMS]
    odd = [
        "0",
        "-1",
        "2**62",
        "-(2**63)",
        "2**126",
        "1e308",
        "np.nan",
        "None",
        "()",
        "[]",
        "x",
        "x[:0]",
        "v[0]",
        "''",
    ]
    outcomes = []
    for _ in range(2000 * effort):
        tokens = list(draw.choice(programs))
        words = [at for at, token in enumerate(tokens) if token[0].isalnum() and not keyword.iskeyword(token)]
        for at in draw.choices(words, k=draw.randint(1, 2)):
            tokens[at] = draw.choice(odd) if draw.random() < 0.6 else tokens[draw.choice(words)]
        program = draw.choice([str, in_a_loop])("".join(tokens))
        try:
            server.request({"expr": program, "timeout": 0.25}, **INPUTS)
            outcomes.append("ran")
        except httpx.RemoteProtocolError:
            # The deadline came once the reply had begun.
            outcomes.append("refused")
        except Refusal as refused:
            outcomes.append(f"{program}\n{refused}" if refused.code == "internal" else "refused")
    assert set(outcomes) == {"ran", "refused"}
