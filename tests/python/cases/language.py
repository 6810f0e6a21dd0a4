"""Short programs that use each part of the language."""

import numpy as np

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

import math
a, d = [1, 2], {"k": 1}
n = len(d.keys())
a.clear(), d.clear()
n, len(a), len(d), math.trunc(-2.5), math.isinf(-math.inf), math.isfinite(math.nan), math.isclose(1, 1.1)

rows, columns = np.ascontiguousarray(x.T), np.asfortranarray(x)
rows.ravel()[0], columns.T.ravel()[1] = 50, 60
v.partition(2)
rows, columns, x, v[2], isinstance(v[0], np.integer), isinstance(v[0], np.floating), isinstance(v, np.number)

y = (np.arange(60_000) % 7).astype(np.float32).reshape(5000, 4, 3)
y.sum(), y.sum(0), y.mean((1, 2)), (y + 1).sum((0, 1)), np.where(y > 5, np.nan, y).max(1), y[:0].sum(0)

y = np.arange(20_000.0)
y[:16_384].sum(), y[:16_385].sum(), y[:16_384].max()

items = iter(range(3))
next(items), len(list(items)), next(items, 7), callable(len), hasattr(x, "shape"), hasattr([1], "shape")

a = np.fromfunction(lambda i, j: i * 10 + j, (2, 3), dtype=int)
a, np.vectorize(lambda p, q: p if p > q else -q)(a, 11), np.fromiter((i * i for i in range(4)), float)

same, items = x.conj(), [1]
same += 1
items += v
x, items

def print(*items): return len(items)
print(f"a{1.5:.2f}b")

y = x * -0.0 * x
y.sum(), y.sum(1), x.mean((0, 1)), (x * 2).mean(0, keepdims=True), v.max(-1), x[:, 1:].min(axis=0), v.sum()

z = np.array([0, 3 + 4j, 3e300 - 4e300j, complex(np.nan, np.inf), complex(np.nan, 0), complex(0, np.nan)])
abs(z[:2]), abs(z[3:]), abs(z[2:3]) < np.inf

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

for i in range(2): v[v > 0] += 0.5
v

y = np.broadcast_to(3, (4,))
y[0] = 1
y

y = np.broadcast_to(v[:0], (2, 0))
y[...] = 1
y

y = np.diag(v)
y[0, 1] = 7
y, v

m = v > 0
for i in range(1):
    m[m] = False
    m[1] = True
    w = v[m]
    m[m] = False
    chosen = v[m]
w, chosen

m = x > -4
for i in range(2):
    total, most, kept = x[m].sum(), np.max(x[m] * 2), [x[m], x[m] + 1]
    x[m] = x[m].astype(np.int16) * 2.5
    v[v != 1] *= v[v != 1]
total, most, kept[0], kept[1], x, v, len(x[m]), np.sort(-x[m]), x[m] @ x[m]

m = x > 0
for i in range(2): x[m] = x[~m] + 1 if i else x[x > 1]
x

for i in range(3): n = 1 / (2 - i)
n

if v > 0: v += 1
v

a, b = v
a

for i in range(3): x[i] = v
x
'''.strip().split("\n\n")
