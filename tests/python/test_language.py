"""Statements, functions and containers against Python itself, and the limits that a program runs within."""

import ast
import textwrap

import numpy as np
import pytest

from harness import Refusal, assert_same
from harness.reference import error_code

INPUTS = {
    "x": np.arange(12.0).reshape(3, 4) - 5,
    "v": np.array([3, -1, 4, 1, -5, 9], np.int16),
}

# A blank line ends a program. Its last line is its result.
PROGRAMS = r'''
total = 0
for i in range(10):
    if i % 2: continue
    elif i > 6: break
    else: pass
    total += i
total, i

found = []
for n in range(2, 12):
    for d in range(2, n):
        if n % d == 0: break
    else: found.append(n)
while n > 8: n -= 1
else: n = -n
np.array(found), n

n, steps = 27, 0
while n != 1:
    n = n // 2 if n % 2 == 0 else 3 * n + 1
    steps += 1
steps

while np.abs(x).max() > 0.1: x /= 2
x

def scale(a, by=2, /, shift=0, *more, sign=1, **named):
    """A docstring."""
    return sign * (a * by + shift) + len(more) + named.get("extra", 0)
scale(v), scale(v, 3, shift=1), scale(*[v, 1, 2, 3, 4], sign=-1), scale(v, extra=5)

options = {"axis": 0}
np.sum(x, **options), len({**options, "keepdims": True})

def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def nothing(): return
fib(12), nothing() is None

def counter():
    count = 0
    def step(by=1):
        nonlocal count
        count += by
        return count
    return step
one, other = counter(), counter()
one(), one(5), other()

calls = 0
def note(seen=[]):
    global calls
    calls += 1
    seen.append(calls)
    return len(seen)
note(), note(), calls

late, early = [lambda: i for i in range(3)], [lambda i=i: i for i in range(3)]
np.array([f() for f in late + early]), (lambda f, *a: f(*a))(np.add, v, 1)

def change(a, b):
    a += 1
    b = b + 1
    return a[1:]
change(v, x)[0] = 50
v, x

def norm(a: np.ndarray, p: int = 2) -> float:
    total: float = (a**p).sum()
    return total
assert norm(x) > 0, "never"
norm(x)

0 or 2.5, 3 and 0, [] or 4, None or v, not v[0], not [], not "", v[0] and v[1], 1 or 1 // 0, 0 and 1 // 0

some = 2 in [1, 2], 3 not in (1, 2), 4 in v, 7 in x
*some, "a" in {"a": 1}, "bc" in "abc", 6 in range(0, 9, 3), (1, 2) in [(1, 2)]

w = v
w += 1
w is v, v[:] is v, v.copy() is not v, np.asarray(v) is v, v is None, [] is []

seen = []
def see(n):
    seen.append(n)
    return n
1 < see(2) <= 2 != 3, 3 < see(1) < see(9), v[1] < 0 < v[0], np.array(seen)

some = (1, 2) < (1, 3), [1, 2] == [1, 2], [1] == (1,)
*some, "a" < "b", {1: 2} == {1: 2}, x.shape == (3, 4), v.dtype == np.int16

i = 7
pairs = [(i, j) for i in range(4) if i for j in range(i) if j != 1]
np.array(pairs), np.array([[a * b for a in row] for row, b in zip(x, v)]), i

squares = {n: n * n for n in range(5) if n != 2}
squares[9] = 1; squares[3] += 1; del squares[0]
np.array(list(squares.items())), squares.get(2, -1), squares.pop(4), squares.setdefault(7, 8), len(squares)

d = {1: 1, 1.0: 2, True: 3, (1, "a"): 4, None: 5}
d[v[3]] += 10
e = d.copy()
e.update(y=7)
np.array(list(e.values())), d[1, "a"], dict(a=1)["a"], dict(zip("ab", v))["b"]

first, *middle, last = v
first, np.array([*middle, *range(2)]), last, np.zeros((*x.shape, 2))

a = [3, 1]; b = a
a.append(2); a.extend((5, 4)); a.insert(0, 9); a += [1]; a.remove(1); a.reverse(); del a[1]
c = a + [0]
a.sort(key=lambda n: -n)
a.pop(), a.pop(0), np.array(b), np.array(c), c.index(2), c.count(9)

rows = [[0] * 2] * 2
rows[0][0] = 1
queue = [1]
for n in queue:
    if n < 20: queue.append(2 * n)
np.array(rows), np.array(queue)

history = []
for i in range(3):
    x += 1
    history += [x, x.copy(), x[0, 0], x * 1]
tuple(history)

some = np.array(list(range(9, 0, -4))), len(range(1, 9, 3))
*some, range(9)[-2], np.array(range(v[0])), np.array(range(9)[2::3])

np.array([i * a + b for i, (a, b) in enumerate(zip(reversed(v), range(4)), start=1)]), np.array(list(zip(*x)))

pairs = zip(v, v[1:])
np.array(list(pairs)), len(list(pairs))

items = iter([1, 2, 3])
next(items), np.array(list(items)), next(items, -1)

for row in x: row -= row[0]
for i, item in enumerate(v): v[(i + 1) % 6] += item
x, v

first = np.array(sorted(v, key=abs, reverse=True))
first, np.array(list(map(abs, filter(lambda n: n < 2, v)))), divmod(-7, 2)[0]

import numpy
round(2.675, 2), round(numpy.float64(2.675), 2)

round(2.5), round(-3.5), round(1250, -2), int("12"), float("1.5"), bool(v[0]), int(-2.7)

some = isinstance(v, np.ndarray), isinstance(v[0], np.ndarray)
*some, isinstance(x[0, 0], float), isinstance(1, (str, int)), np.isscalar(v[0])

import numpy
pow(3, 200, 7), pow(2, 10)

n = 3
f"{n}-{2.5:.2f}|{n:03d}|{1e-7}|{v[0]}" == "3-2.50|003|1e-07|3", len("ab" * n + str(10)), "abc"[::-1] == "cba"

f"{'a':>3}|{7:<2}|" == "  a|7 |"

import math
some = math.sqrt(2), math.floor(-2.5), math.ceil(v[0] / 2), math.pi
*some, math.gcd(12, 18), math.factorial(20), math.comb(9, 4), math.isqrt(99)

from math import inf, isnan, log2 as lg, prod, hypot, exp, copysign, fabs
isnan(inf - inf), lg(8), prod(x.shape), hypot(3, 4), exp(0), copysign(2, -0.0), fabs(-1)

import numpy as xp, numpy.linalg as la
from numpy import zeros, maximum as larger, fft
from numpy.linalg import norm
xp.abs(v), zeros(2), larger(v, 0), la.norm([3, 4]), norm([3, 4]), fft.fftfreq(4)

import scipy, scipy.special as special
from scipy import linalg
v + 1

import numpy
some = sum(x), sum(v), sum([v, v], 1), sum(n * n for n in range(4))
*some, sum([]), max(v), min([2, 1.5]), any(v > 8), all([])

import numpy
max(range(6), key=lambda i: v[i]), min([], default=3), max((1, 2), (1, 3))[1], all(n > 0 for n in v)

import numpy
max(x)

y = np.zeros((3, 4), np.float32)
same = np.add(x, 1, out=y) is y
np.multiply(y, 2, y)
np.negative(x[0], out=x[1])
np.sqrt(x, out=x, where=x > 0)
np.subtract(v[1:], v[:-1], out=v[1:])
same, x, y, v

first = np.multiply(v, 10000, dtype=np.int64)
first, np.add(v, 0.1, dtype="f4"), np.divide(1, x, out=np.zeros_like(x), where=x != 0)

y, z = np.zeros(4), np.zeros((3, 3))
np.sum(x, 0, out=y); np.matmul(x, x.T, out=z); np.clip(v, 0, 3, out=v); np.cumsum(x, 1, out=x)
y, z, v, x

np.add(v, 0.5, out=v)

np.add(x, 1, out=np.zeros(4))

some = np.add.reduce(v), np.maximum.reduce(x, 1)
*some, np.subtract.reduce(x), np.bitwise_or.reduce(v), np.logical_and.reduce(x > -5, None)

np.add.accumulate(v), np.minimum.accumulate(v), np.subtract.accumulate(x, axis=1), np.multiply.accumulate(x)

some = np.multiply.outer(v, x), np.less.outer(v, v)
*some, np.add.reduceat(v, [0, 4, 1, 5]), np.maximum.reduceat(x, [0, 2], axis=1)

np.add.at(v, [0, 0, 2], 5); np.maximum.at(x, ([0, 0], [1, 1]), [7, 3]); np.negative.at(v, [1, 1, 3])
v, x

w = v[:2]
v[1:].sort(); x[::-1].sort(axis=0); x[:, 0].fill(7); x.put([1, 6], [8, 9]); np.fill_diagonal(x, 0)
v, w, x, v.sort() is None

np.copyto(x, v[:4], where=x > 0)
x, np.array(v.tolist()), v.item(2), x[0, 0].item()

np.r_[v, 0, 1:4], np.r_[0:1:5j], np.c_[v, v], np.c_[x, [1, 2, 3]], v[np.s_[1::2]]

np.mgrid[0:2, 1:7:2], np.mgrid[0:1:3j], *np.ogrid[:2, :3], x[np.ix_([0, 2], [True, False, True, False])]

for i, j in np.ndindex(x.shape): x[i, j] += i * j
for index, item in np.ndenumerate(x): x[index] = -item
x, np.array(list(np.ndindex(2, 3)))

a, b = 1, 1
for _ in range(150): a, b = b, a + b
a % 1000003, a > 2**64, a / 2**100

n = np.int8(100)
for _ in range(3): n += 100
n, n * 0.5, n / np.float32(2), v[0] + True, -v[0] // 2, v[1] % 3

for i in range(7): v[i] = 0
v

for i in range(3): v[i] = 20000 * i
v

for i in range(2): v += 0.5
v

for i in range(3): n = 1 / (2 - i)
n

if v > 0: v += 1
v

a, b = v
a

for i in range(3): x[i] = v
x
'''.strip().split("\n\n")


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
