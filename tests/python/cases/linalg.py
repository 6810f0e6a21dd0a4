"""Cases for norms, factorisations and solvers. test_linalg.py checks the vectors whose signs are free."""

import numpy as np

from cases.draw import Draw, Generators, Operand
from cases.values import Shape
from harness.dtypes import COMPLEX, FLOATS, SIGNED

GENERATORS = Generators()


def _batch(d: Draw) -> Shape:
    return tuple(d.one_of(0, 1, 2, 2, 3, 3) for _ in range(d.one_of(0, 0, 1, 2)))


def _matrices(d: Draw, rows: int, columns: int, batch: Shape | None = None) -> Operand:
    """Matrices with a dominant diagonal, so that their condition numbers are below 10."""
    shape = (*(_batch(d) if batch is None else batch), rows, columns)
    if d.dtype == "bool":
        return d.view(np.broadcast_to(np.eye(rows, columns, dtype=bool), shape))
    x = d.rng.integers(-1 if d.dtype in (*SIGNED, *FLOATS, *COMPLEX) else 0, 2, shape) * (
        1 - np.eye(rows, columns)
    )
    if d.dtype in COMPLEX:
        x = x * np.exp(1j * d.rng.uniform(0, 7, shape))
    return d.view((x + np.eye(rows, columns) * d.rng.integers(8, 14, shape)).astype(d.dtype))


def _side(d: Draw) -> int:
    return d.one_of(0, 1, 2, 2, 3, 3, 4, 5, 6)


def _square(d: Draw) -> Operand:
    n = _side(d)
    return _matrices(d, n, n + (d.chance(0.05) and "float16" not in d.dtype))


@GENERATORS.add
def norm(d: Draw) -> str:
    x, keep = d.tensor(d.shape(0, 3), of="small"), d.maybe(d.chance(0.7))
    order = d.one_of(None, None, 0, 1, -1, 2, -2, 3, 0.5, "inf", "-inf", "'fro'", "'nuc'")
    # A root magnifies the error of a sum, and the least singular value is only as exact as the largest.
    d.ulps = 32
    if "float16" in d.dtype and x.size > 64:
        x = d.tensor((3, 4), of="small")
    if x.ndim >= 2 and d.chance(0.3):
        call = d.call("linalg.matrix_norm", x, star=True, keepdims=keep, ord=order)
    elif d.chance(0.4):
        axis = d.maybe(tuple(d.axes(x.ndim, d.between(min(1, x.ndim), x.ndim))) or None)
        call = d.call("linalg.vector_norm", x, star=True, axis=axis, keepdims=keep, ord=order)
    else:
        axis = d.maybe(tuple(d.axes(x.ndim, min(x.ndim, d.between(1, 2)))) or None)
        call = d.call("linalg.norm", x, ord=order, axis=axis, keepdims=keep)
    return d.normwise(call, 8, 32) if order == -2 else call


@GENERATORS.add
def solve(d: Draw) -> str:
    a = _square(d)
    n = a.shape[-1] + d.chance(0.03)
    shape = (n,) if d.chance(0.3) else (*d.broadcastable(a.shape[:-2]), n, _side(d))
    return d.normwise(d.call("linalg.solve", a, d.tensor(shape, of="small")), 2, 16)


@GENERATORS.add
def inverse(d: Draw) -> str:
    return d.normwise(d.one_of(f"linalg.inv({_square(d)})", f"linalg.matrix_power({_square(d)}, -2)"), 1, 16)


@GENERATORS.add
def matrix_power(d: Draw) -> str:
    n, most = _side(d), 2 if "float16" in d.dtype else 5
    x = d.tensor((*_batch(d), n, n), of="small")
    return f"linalg.matrix_power({x}, {d.integer(d.between(0, most))}) + False"


@GENERATORS.add
def determinant(d: Draw) -> str:
    x = f"{_square(d)}[..., ::{d.one_of(1, -1)}, :]"
    # NumPy takes the exponential of a sum of logarithms, of up to 16.
    d.ulps = 64
    return d.one_of(f"linalg.det({x})", f"r = linalg.slogdet({x}); r.sign + 2, r.logabsdet + 2")


@GENERATORS.add
def hermitian(d: Draw) -> str:
    x, triangle = _square(d), d.one_of(None, "'L'", "'U'")
    calls = (
        d.call("linalg.cholesky", x, star=True, upper=d.maybe(d.chance(0.7))),
        d.call("linalg.eigvalsh", x, UPLO=triangle),
        d.call("linalg.eigh", x, UPLO=triangle) + ".eigenvalues",
        d.call("linalg.svd", x, compute_uv=False, hermitian=True),
        d.call("linalg.pinv", x, hermitian=True) if x.size else f"linalg.svdvals({x})",
    )
    return d.normwise(d.one_of(*calls), 16, 16)


@GENERATORS.add
def rectangular(d: Draw) -> str:
    x, mode = _matrices(d, _side(d), _side(d)), d.one_of(None, "'reduced'", "'complete'")
    svd = d.call("linalg.svd", x, full_matrices=d.maybe(d.chance(0.3)))
    # NumPy has no epsilon for integers.
    rtol = "None" if d.dtype in FLOATS + COMPLEX else "1e-3"
    tolerance: dict[str, str] = d.one_of({}, {"rcond": "1e-3"}, {"rtol": rtol})
    d.ulps = 16
    return d.one_of(
        f"linalg.svdvals({x}) + 32",
        f"u, s, vh = {svd}; s + 32, 0 * abs(u), 0 * abs(vh)",
        f"q, r = {d.call('linalg.qr', x, mode=mode)}; abs(r) + 32, 0 * abs(q)",
        f"abs(linalg.qr({x}, 'r')) + 32",
        d.call("linalg.pinv", x, star=True, **tolerance) + " + 2",
    )


@GENERATORS.add
def matrix_rank(d: Draw) -> str:
    x = d.tensor((*_batch(d), *(d.between(1, 5) for _ in range(d.one_of(1, 2, 2, 2)))), of="small")
    options: dict[str, float] = d.one_of({}, {"tol": 1.2345}, {"rtol": 0.4321}, {"tol": 1, "rtol": 1})
    return d.call("linalg.matrix_rank", x, star=True, **options)


@GENERATORS.add
def lstsq(d: Draw) -> str:
    m, n = d.between(1, 6), d.between(1, 6)
    a, b = _matrices(d, m, n, ()), d.tensor(d.one_of((m,), (m, d.between(1, 3))), of="small")
    d.ulps = 16
    call = d.call("linalg.lstsq", a, b, rcond=d.maybe(d.one_of(-1, 1e-6)))
    return f"x, residuals, rank, s = {call}; x + 8, residuals + 128, rank, s + 32"


CORNERS = """
linalg.inv([[1, 2], [2, 4]])
linalg.inv(zeros((3, 3)))
linalg.inv([1, 2])
linalg.inv([[nan]])
linalg.solve([[1, 0], [0, 1]], 1)
linalg.solve(ones((2, 1, 1)), ones((3, 1, 1)))
linalg.solve(ones((1, 1), float32), ones(1, int8))
linalg.det([[1, 2], [2, 4]])
linalg.det([[0, 1], [0, 2]])
linalg.det([[2, 1], [1, nan]])
linalg.slogdet(zeros((2, 2), complex64))
linalg.cholesky([[1, 2], [2, 1]])
linalg.cholesky([[4, nan], [2, 10]])
linalg.eigvalsh([[4, nan], [0, 2]])
linalg.eigh([[1]], "X")
linalg.eig([[nan, 1], [1, 1]])
linalg.eigvals([[inf, 1], [1, 1]])
linalg.eig(zeros((3, 3), float32))
linalg.eig(zeros((0, 0)))
linalg.eig([[3j]])
linalg.eigvals(ones((2, 3)))
linalg.svd([[nan, 1], [1, 1]])
linalg.svd(zeros((2, 0)))
linalg.qr(zeros((2, 0)), "complete")
linalg.qr([[1]], "thin")
linalg.pinv(zeros((2, 3)))
linalg.pinv([[1]], 0.1, rtol=0.1)
linalg.matrix_rank([[1, 5], [1, 1]], hermitian=True)
linalg.matrix_rank(0)
linalg.matrix_rank(zeros((0, 3)))
linalg.matrix_power([[1, 1], [1, 0]], 2**62 - 1)
linalg.matrix_power([[1]], 0.5)
linalg.lstsq(zeros((3, 2)), [1, 2, 3])
linalg.lstsq(zeros((0, 2)), zeros(0))
linalg.lstsq(ones((3, 2)), [1, 2])
linalg.norm([nan, 1], inf)
linalg.norm(ones((2, 2)), 1, (0, 0))
linalg.norm([1, 2], "max")
"""
