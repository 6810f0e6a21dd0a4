"""Cases for products. Their sums are exact in any order; test_linalg.py has the ones that round."""

from cases.draw import Draw, Generators, Operand
from cases.values import Shape
from harness.dtypes import INTEGERS

GENERATORS = Generators()


def _length(d: Draw) -> int:
    return d.one_of(0, 9, 17) if d.chance(0.15) else d.between(1, 5)


def _lengths(d: Draw, low: int, high: int) -> Shape:
    return tuple(_length(d) for _ in range(d.between(low, high)))


def _like(d: Draw, length: int) -> int:
    return length + d.chance(0.03)


def _pair(d: Draw, a: Shape, b: Shape) -> tuple[Operand, Operand]:
    if d.dtype in INTEGERS and d.chance(0.5):
        return d.tensor(a), d.tensor(b)
    return d.tensor(a, of="small"), d.tensor(b, d.any_dtype() if d.chance(0.3) else None, of="small")


def _unsigned_zeros(text: str) -> str:
    """The sign of a zero sum depends on the BLAS."""
    return f"{text} + False"


@GENERATORS.add
def matmul(d: Draw) -> str:
    batch, k = _lengths(d, 0, 2), _length(d)
    left = (k,) if d.chance(0.2) else (*d.broadcastable(batch), _length(d), k)
    right = (_like(d, k),) if d.chance(0.2) else (*d.broadcastable(batch), _like(d, k), _length(d))
    a, b = _pair(d, () if d.chance(0.02) else left, right)
    return _unsigned_zeros(f"({a} @ {b})" if d.chance(0.3) else d.call("matmul|linalg.matmul", a, b))


@GENERATORS.add
def dot(d: Draw) -> str:
    name, k = d.one_of("dot", "inner"), _length(d)
    right = (*_lengths(d, 0, 1), _like(d, k), *_lengths(d, 0, name == "dot"))
    a, b = _pair(d, () if d.chance(0.1) else (*_lengths(d, 0, 2), k), () if d.chance(0.1) else right)
    return _unsigned_zeros(d.call(name, a, b))


@GENERATORS.add
def flattened(d: Draw) -> str:
    shape = _lengths(d, 0, 2)
    return _unsigned_zeros(d.call("vdot|outer|linalg.outer", *_pair(d, shape, shape[::-1])))


@GENERATORS.add
def vecdot(d: Draw) -> str:
    shape = _lengths(d, 1, 3)
    a, b = _pair(d, shape, d.broadcastable(shape))
    return _unsigned_zeros(d.call("vecdot|linalg.vecdot", a, b, star=True, axis=d.maybe(d.between(-2, 0))))


@GENERATORS.add
def tensordot(d: Draw) -> str:
    left = _lengths(d, 0, 3)
    count = d.between(0, len(left))
    ours = d.axes(len(left), count) if d.chance(0.6) else list(range(-count, 0))
    right = (*(_like(d, left[axis]) for axis in ours), *_lengths(d, 0, 1))
    axes = count if ours == list(range(-count, 0)) else (ours, list(range(count)))
    return _unsigned_zeros(d.call("tensordot|linalg.tensordot", *_pair(d, left, right), star=True, axes=axes))


@GENERATORS.add
def cross(d: Draw) -> str:
    batch, first, second = (_length(d),), d.one_of(2, 3, 3, 3, 4), d.one_of(2, 3, 3, 3)
    if d.chance(0.5):
        call = d.call("cross|linalg.cross", *_pair(d, (first, *batch), (second, 1)), star=True, axis=0)
    else:
        a, b = _pair(d, (first, *batch), (*d.broadcastable(batch), second))
        call = d.call("cross", a, b, axisa=0, axisb=-1, axisc=d.maybe(d.axis(2)))
    return _unsigned_zeros(call)


@GENERATORS.add
def diagonal(d: Draw) -> str:
    x, offset = d.tensor(d.shape(1, 4), of="small"), d.maybe(d.integer(d.between(-4, 4)))
    name = d.one_of("diagonal", "trace")
    dtype = d.maybe("complex64") if name == "trace" else None
    if d.chance(0.3):
        return d.call(f"linalg.{name}", x, star=True, offset=offset, dtype=dtype)
    return d.call(name, x, offset=offset, axis1=d.maybe(d.axis(x.ndim)), axis2=d.axis(x.ndim), dtype=dtype)


@GENERATORS.add
def einsum(d: Draw) -> str:
    sizes, batch = {letter: d.one_of(1, 2, 2, 3, 3, 4) for letter in "ijkA"}, _lengths(d, 0, 1)
    # NumPy rounds each step of a sum of 16-bit floats.
    narrow = "float16" in d.dtype
    terms, operands = [], []
    for _ in range(d.between(1, 2 if narrow else 4)):
        letters = [d.one_of(*sizes) for _ in range(d.between(0, 2 if narrow else 3))]
        unnamed = d.broadcastable(batch) if d.chance(0.3) else ()
        terms.append("..." * bool(unnamed) + "".join(letters))
        shape = (*unnamed, *(1 if d.chance(0.05) else sizes[letter] for letter in letters))
        operands.append(d.tensor(shape, of="wild" if d.dtype in INTEGERS else "small"))
    used = sorted(set("".join(terms)) - {"."})
    output = "->" + "..." * d.chance(0.8) + "".join(d.sample(used, d.between(0, len(used))))
    return _unsigned_zeros(d.call("einsum", repr(", ".join(terms) + output * d.chance(0.7)), *operands))


@GENERATORS.add
def sliding(d: Draw) -> str:
    a, v = _pair(d, (_length(d),), (_length(d),))
    mode = d.one_of(None, "'full'", "'same'", "'valid'")
    return _unsigned_zeros(d.call("convolve|correlate", a, v, mode=mode))


@GENERATORS.add
def covariance(d: Draw) -> str:
    count, rowvar = d.between(6, 12), d.chance(0.5)
    x, y = (d.tensor((d.between(1, 3), count)[:: 1 if rowvar else -1], of="small") for _ in range(2))
    weights = d.bind(d.rng.integers(1, 4, count)), d.bind(d.rng.uniform(0.5, 2, count))
    options: dict[str, object] = {"bias": d.maybe(True), "ddof": d.maybe(d.between(0, 2))}
    options |= {"fweights": d.maybe(weights[0]), "aweights": d.maybe(weights[1])}
    if d.chance(0.3):
        return d.normwise(d.call("corrcoef", x, y=d.maybe(y), rowvar=rowvar), 1, 8)
    return d.normwise(d.call("cov", x, y=d.maybe(y), rowvar=rowvar, **options), 32, 8)


CORNERS = """
matmul([[nan, 1], [inf, 0]], [[0, 1], [1, 1]])
(ones((9, 300), bool) @ ones((300, 9), bool))
matmul(ones((2, 3, 3)), ones((3, 3, 3)))
dot(ones(3, float32), 2.0)
tensordot(ones((2, 2)), ones((2, 2)), 3)
tensordot(ones((2, 2)), ones((2, 2)), ([0, 0], [0, 1]))
tensordot(arange(4).reshape(2, 2), arange(4).reshape(2, 2), (0, 1))
linalg.matrix_transpose(arange(12).reshape(2, 2, 3))
linalg.matrix_transpose(arange(3))
cross([inf, 1], [1, 2, 3])
diagonal(ones((3, 4)), 2**30)
einsum(arange(6).reshape(2, 3), [0, 1], arange(3), [1], [0])
einsum(arange(8).reshape(2, 2, 2), [..., 1, 0])
einsum("ij,jk,kl", ones((2, 3), int8), ones((3, 4), int8), ones((4, 2), int8), optimize="greedy", dtype=int32)
einsum("i->", ones(2), dtype=int32)
einsum("ij->ji", ones((2, 3), int8), dtype=float32), einsum("ii->i", eye(2), dtype=int8)
einsum("ij->j", ones((2, 3), int8), dtype=float32), einsum("ii", eye(2, dtype=int8), dtype=float32)
einsum("i->ii", ones(2))
einsum("i->j", ones(2))
einsum("i,j", ones(2))
einsum("i1", ones((2, 2)))
einsum("é", ones(2))
einsum("...i...", ones((2, 2)))
einsum("i,i", ones(2), ones(3))
convolve([1, 2, 3, 4], [1, inf, 2])
convolve([1, nan, 3, 4, 5], [1, 2], "same")
convolve(2, [1, 2])
convolve(ones((2, 2)), [1])
correlate([1, 2], [1], "middle")
cov([1, 2, 3], [1, 5, 9], dtype=float32)
cov([1.0])
cov(zeros((0, 3)))
cov(zeros((2, 0)))
cov(ones((2, 2, 2)))
cov([1, 2], ddof=0.5)
cov([1, 2], fweights=[1.5, 1])
cov([1, 2], aweights=[-1, 1])
cov([1, 2], aweights=[0, 0])
corrcoef([[1, 1, 1], [1, 2, 3]], dtype=float32)
"""
