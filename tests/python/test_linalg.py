"""Products, factorisations and transforms at sizes that are cut into tiles, and on hard matrices."""

import numpy as np
import pytest

from harness import Refusal

EPS = np.finfo(float).eps


def normal(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if "complex" in dtype else x).astype(dtype)


def whole(shape, dtype):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def adjoint(x):
    return x.conj().mT


def assert_near(actual, expected, error):
    """No element errs by more than `error` times the largest."""
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= error * np.abs(expected).max()


@pytest.mark.parametrize(
    ("expr", "a", "b", "dtype"),
    [
        ("a @ b", (701, 333), (333, 517), "float32"),
        ("a.T @ b.T", (333, 301), (517, 333), "complex128"),
        ("a[1:, 3:] @ b.T", (1030, 603), (261, 600), "float64"),
        ("a.T @ b", (901, 401), (901, 389), "float32"),
        ("a[::-1, ::2] @ b[:, 1:]", (301, 666), (333, 217), "float64"),
        ("a @ b", (30001, 20), (20, 9), "float32"),
        ("a @ b.T", (3, 64), (20001, 64), "float32"),
        ("a.T @ b", (200001, 3), (200001, 2), "float64"),
        ("a @ b", (2001,), (2001, 301), "complex64"),
        ("a @ b", (1001, 501), (501,), "float64"),
        ("a @ b", (500001,), (500001,), "float32"),
        ("a @ b", (20001, 3, 3), (20001, 3, 3), "float64"),
        ("a @ b", (3, 1, 40, 300), (2, 300, 200), "float64"),
        ("a @ b", (90, 300), (300, 201), "int64"),
        ("((a + 1) @ b)[5:90:3, ::-2]", (301, 333), (333, 517), "float32"),
        ("einsum('bij,bkj,bii->kb', a, b, a)", (7, 150, 150), (7, 99, 150), "float64"),
        ("convolve(a, b)", (100001,), (101,), "float32"),
        ("correlate(a, b, 'same')", (3001,), (4000,), "float64"),
        ("correlate(a, b)", (100100,), (100001,), "float32"),
    ],
)
def test_large_products_of_whole_numbers_are_exact(check, expr, a, b, dtype):
    check(f"({expr}) + False", a=whole(a, dtype), b=whole(b, dtype))


@pytest.mark.parametrize(
    "expr", ["a @ a.T", "a.T @ a", "a[3:, 5:] @ a[3:, 5:].T", "a[1:] @ a[:-1].T", "a @ a"]
)
@pytest.mark.parametrize(("side", "dtype"), [(300, "float64"), (517, "float32"), (1100, "float64")])
def test_a_product_with_its_own_transpose_is_exact(check, expr, side, dtype):
    check(f"({expr}) + False", a=whole((side, side), dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_product_errs_within_the_bound_of_any_order_of_sums(server, dtype):
    a, b = normal((70, 300), dtype), normal((300, 50), dtype, seed=1)
    exact = a.astype(np.clongdouble) @ b.astype(np.clongdouble)
    assert (abs(server.run("a @ b", a=a, b=b) - exact) <= 300 * np.finfo(dtype).eps * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("columns", [128, 257, 700])
def test_a_system_is_solved_for_many_right_hand_sides(server, dtype, columns):
    a, b = normal((150, 150), dtype) + 40 * np.eye(150), normal((150, columns), dtype, seed=1)
    np.testing.assert_allclose(server.run("linalg.solve(a, b)", a=a, b=b), np.linalg.solve(a, b), atol=1e-14)


def test_a_convolution_does_not_hold_its_windows(start_server):
    small = start_server("--memory", "64MiB")
    total = small.run("convolve(arange(20000.0) % 2, ones(5000)).sum()")
    assert total == 10000 * 5000


@pytest.mark.parametrize(
    ("expr", "shape", "dtype"),
    [
        ("fft.rfft(x)", (301, 1024), "float32"),
        ("fft.rfft(x, axis=0)[3:, ::-2]", (1001, 130), "float64"),
        ("fft.fft(x)", (100003,), "complex128"),
        ("fft.irfft(x, 131072)", (70000,), "complex64"),
        ("fft.fft2(x)", (300, 257), "complex128"),
        ("fft.irfftn(fft.rfftn(x))", (31, 40, 66), "float64"),
    ],
)
def test_large_transforms_agree_with_numpy(server, expr, shape, dtype):
    x = normal(shape, dtype)
    expected = eval(expr, {"fft": np.fft, "x": x.astype(np.result_type(x, np.float64))})
    assert_near(server.run(expr, x=x), expected, 16 * np.finfo(dtype).eps)


SQUARE = {
    "real": normal((70, 70)),
    "complex": normal((70, 70), "complex128"),
    "past the size for divide and conquer": normal((140, 140)),
    "stack": normal((2, 3, 4, 4)),
    "low rank": normal((40, 3)) @ normal((3, 40), seed=1),
    "ones": np.ones((5, 5)),
    "identity": np.eye(4),
    "nilpotent": np.eye(4, k=1),
    "defective": np.eye(3) + np.eye(3, k=1),
    "rotation": np.array([[0.0, -1], [1, 0]]),
    "cycle": np.roll(np.eye(6), 1, 0),
    "zero column": normal((5, 5)) * [1, 0, 1, 1, 1],
    "huge": normal((6, 6)) * 1e300,
    "tiny": normal((6, 6), "complex128") * 1e-300,
}
ANY = SQUARE | {
    "tall": normal((90, 7), "complex128"),
    "wide": normal((7, 90)),
    "tall of low rank": normal((60, 2)) @ normal((2, 9)),
    "zeros": np.zeros((3, 2)),
}


def rounding(x):
    """A backward stable method errs by a small multiple of the side times epsilon."""
    return 16 * max(x.shape[-2:]) * EPS


def assert_orthonormal(q, error):
    assert np.abs(adjoint(q) @ q - np.eye(q.shape[-1])).max() <= error


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("name", ANY)
def test_qr_multiplies_back(server, name, mode):
    x = ANY[name]
    q, r = server.run("linalg.qr(x, mode)", x=x, mode=mode)
    assert_near(q @ r, x, rounding(x))
    assert_orthonormal(q, rounding(x))
    assert not np.tril(r, -1).any()
    assert not np.linalg.diagonal(r).imag.any()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("name", ANY)
def test_svd_multiplies_back(server, name, full):
    x = ANY[name]
    u, s, vh = server.run("linalg.svd(x, full)", x=x, full=full)
    k = s.shape[-1]
    assert_near(u[..., :k] * s[..., None, :] @ vh[..., :k, :], x, rounding(x))
    assert_near(s, np.linalg.svdvals(x), rounding(x))
    assert_orthonormal(u, rounding(x))
    assert_orthonormal(adjoint(vh), rounding(x))


@pytest.mark.parametrize("name", SQUARE)
def test_eigh_multiplies_back(server, name):
    x = SQUARE[name] + adjoint(SQUARE[name])
    w, v = server.run("linalg.eigh(x)", x=x)
    assert_near(v * w[..., None, :] @ adjoint(v), x, rounding(x))
    assert_near(w, np.linalg.eigvalsh(x), rounding(x))
    assert_orthonormal(v, rounding(x))


@pytest.mark.parametrize("name", SQUARE)
def test_eig_gives_unit_eigenvectors(server, name):
    x = SQUARE[name]
    w, v, alone = server.run("r = linalg.eig(x); r.eigenvalues, r.eigenvectors, linalg.eigvals(x)", x=x)
    assert np.abs(x @ v - v * w[..., None, :]).max() <= rounding(x) * np.abs(x).max()
    assert np.abs(np.linalg.norm(v, axis=-2) - 1).max() <= rounding(x)
    # These eigenvalues are well conditioned, or else exact. Their order is free.
    expected = np.linalg.eigvals(x)
    for values in (w, alone):
        gaps = np.abs(values[..., None] - expected[..., None, :])
        assert max(gaps.min(-1).max(), gaps.min(-2).max()) <= 100 * rounding(x) * np.abs(x).max()


def graded(x, ratio):
    scales = ratio ** np.arange(len(x))
    return x * scales / scales[:, None]


UNBALANCED = {
    "graded": graded(normal((6, 6)), 1e10),
    "graded and complex": graded(normal((40, 40), "complex128"), 8.0),
    "beyond one scale": np.array([[1, 1e200], [1e-200, 1]]),
    "companion": np.polynomial.polynomial.polycompanion(np.poly(10.0 ** np.arange(-4, 5))[::-1]),
    "lower triangular": np.tril(np.ones((5, 5))),
    "partly triangular": np.array([[2, 0, 0, 0], [1, 1, 1e9, 0], [3, 1e-9, 1, 0], [1, 1, 1, 5]]),
}


@pytest.mark.parametrize("name", UNBALANCED)
def test_eig_balances_a_matrix_as_numpy_does(server, name):
    x = UNBALANCED[name]
    w, v, alone = server.run("r = linalg.eig(x); r.eigenvalues, r.eigenvectors, linalg.eigvals(x)", x=x)
    expected = np.linalg.eigvals(x)
    for values in (w, alone):
        gaps = np.abs(values[:, None] - expected)
        assert max(gaps.min(0).max(), gaps.min(1).max()) <= 100 * rounding(x) * np.abs(expected).max()
    assert np.abs(x @ v - v * w).max() <= rounding(x) * np.abs(x).max()
    assert np.abs(np.linalg.norm(v, axis=0) - 1).max() <= rounding(x)


@pytest.mark.parametrize(("x", "dtype"), [([[2, 1], [1, 3]], "float32"), ([[0, -1], [1, 0]], "complex64")])
def test_eigenvalues_are_complex_only_if_they_must_be(server, x, dtype):
    assert {part.dtype.name for part in server.run("linalg.eig(x)", x=np.array(x, np.float32))} == {dtype}


@pytest.mark.parametrize("shape", [(250, 250), (5001, 3, 3)])
def test_solve_errs_as_the_condition_number_allows(server, shape):
    a, b = normal(shape), normal((*shape[:-1], 2), seed=1)
    error = rounding(a) * np.linalg.cond(a).max()
    assert_near(server.run("linalg.solve(a, b)", a=a, b=b), np.linalg.solve(a, b), error)


def test_a_determinant_may_leave_the_range_of_floats_on_its_way(server):
    assert server.run("linalg.det(x)", x=np.diag([1e200, -1e200, 1e-200, 1e-200])) == pytest.approx(-1, 1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "expr", ["cholesky(x)", "qr(x).R", "svdvals(x)", "eigvalsh(x)", "eigvals(x)", "pinv(x)", "det(x)"]
)
def test_a_value_that_is_not_finite_shows_or_is_refused(server, expr, bad):
    x = normal((20, 20))
    x[7, 3] = bad
    try:
        outcome = np.isfinite(server.run(f"linalg.{expr}", x=x)).all()
    except Refusal as refusal:
        outcome = refusal.code
    assert outcome in (False, "linalg_failed")


def test_a_failure_names_its_step_even_if_nothing_reads_it(server):
    with pytest.raises(Refusal, match=r"linalg_failed.*linalg\.inv.*singular"):
        server.run("y = linalg.inv(ones((2, 2))); 1")


def test_a_long_product_stops_at_its_deadline(start_server):
    hasty = start_server("--timeout", "1")
    with pytest.raises(Refusal, match="deadline_exceeded"):
        hasty.run(
            "x = arange(9e6, dtype=float32).reshape(3000, 3000); linalg.matrix_power(x * 1j, 2**100)[0, 0]"
        )
