"""Gradients against JAX, and against finite differences of NumPy where JAX cannot run the program."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import Refusal, assert_same, reference

jax.config.update("jax_enable_x64", True)

# Each is a function of x, a 4x5 matrix between 0.1 and 0.9. `z` is a complex matrix made from it.
WITH_JAX = """
x + x[0] - 2 / x * x[:, :1]
-x ** 3 + x ** 0.5 + 2 ** x + x ** x[::-1] + x ** -1 + x ** 0
x % 0.13 + 5 % x + x // 0.2 + floor(9 * x) + ceil(x) + trunc(x) + round(x) + sign(x)
exp(x) + expm1(x) + log(x) + log2(x) + log10(x) + log1p(x) + sqrt(x) + logaddexp(x, x[1])
sin(x) + cos(x) + tan(x) + asin(x) + 2 * acos(x) + atan(x) + atan2(x, x[::-1] - 0.5) + hypot(x, x[2])
sinh(x) + cosh(x) + tanh(x) + asinh(x) + acosh(1 + x) + atanh(x) + sinc(x) + deg2rad(x) + square(x)
abs(x - 0.5) + abs(x - x[0, 0]) + copysign(x - 0.4, x[::-1] - 0.5) + reciprocal(x)
minimum(x, x[0]) + 3 * maximum(x, x[:, :1]) + clip(x, 0.3, 0.7) + where(x > 0.5, x * x, -x)
x[1:3, ::-2]
x[::-1, ::-1].T[None, 1]
broadcast_to(x[:, None, 2:3], (2, 4, 3, 6))
x.T.reshape(2, 5, 2)[:, ::2, ::-1]
x.reshape(2, 10).T[::3]
take(x, array([4, 0, 4, -1]), axis=1)
take(x, array([[19, 3], [3, 3]]))
take(x, array([-9, 1, 7]), axis=1, mode="clip") + take(x, array([-9, 1, 7]), axis=1, mode="wrap")
x[array([0, 3, 0]), array([1, 1, 1])]
take_along_axis(x, array([[0, 0], [1, 4], [2, 2], [3, 0]]), axis=1)
delete(x, array([0, 3]), axis=1)
delete(x, slice(1, None, 3))
x[x > 0.5] ** 2
x * len(flatnonzero(x > 0.5)) + argmax(x) + argsort(x) + argwhere(x > 0.5).sum()
tril(x, 1) + 2 * triu(x)
diff(x, 2, axis=0, prepend=x[:1] ** 2)
concatenate([x, x[:2] * 2, x])
stack([roll(x, 2), flip(x)]) + tile(x[:2], (2, 1))
pad(x, 3, mode="reflect") + pad(x, 3, mode="edge") + pad(x, 3) + pad(x, 3, mode="wrap")
repeat(x, array([2, 0, 1, 3]), axis=0)
sum(x * x, axis=0) + mean(x) + var(x, axis=0, ddof=1) + std(x) + prod(x, axis=0)
prod(where(x > 0.6, 0, x) + 0 * x, axis=1) + prod(x - x[:, :1], axis=1)
x.max(axis=0) + x.min() + ptp(x, axis=0) + concatenate([x, x[:2]]).max(axis=0)
average(x, axis=0, weights=x[::-1]) + nanmean(where(x > 0.7, nan, x)) + nanmax(where(x > 0.7, nan, x))
cumsum(x, axis=0) * cumprod(x, axis=1)
cumprod(x - x[0, 2] * (arange(5) % 2 == 0), axis=1) + cumprod(x - x[:, 1:2], axis=1)
sort(x, axis=0) + sort(x)
median(x, axis=0) + quantile(x, 0.3)
interp(x, linspace(0, 1, 5), x[0])
x @ x.T @ x + outer(x[:, 0], x[1]) + x[0] @ x[1]
einsum("ij,kj,k->i", x, x, x[:, 0]) + trace(x) + diag(x)
convolve(x[0], x[1, :3]) * correlate(x[2], x[3, :3], "full")
cov(x) + corrcoef(x)
linalg.solve(x[:, :4] + 2 * eye(4), x) + linalg.norm(x) + linalg.inv(x[:, 1:] + 2 * eye(4)) @ x
gradient(x, axis=1) + linspace(x[0], x[1], 4)
abs(fft.rfft(x)) + fft.rfft(x, 4).imag + angle(fft.rfft(x))
fft.irfft(z)[:, :7] + fft.irfft(z, 7)
(fft.fft(z, axis=0) * fft.ifft(z).conj()).real
abs(exp(z) / z + sqrt(z) * log(z) + z ** 3 + sin(z)) + z.imag * z.real
x.astype(float32).astype(float64) * 0 + x.astype(complex128).real * x.astype(int32)
""".strip().splitlines()

WITH_DIFFERENCES = """
y = x * 2; y[1:3, ::2] = x[0, :3] ** 2; y
y = x * 2; y[::-3] *= x[1]; y
y = x * 2; y[[0, 2, 0]] = x[1:] ** 2; y
y = x * 2; y[[0, 2, 0], [1, 1, 1]] = x[0, :3] ** 2; y
y = x * 2; y[x > 0.5] = x[x > 0.5] ** 2; y[x < 0.2] = x[0, 0]; y
delete(x.ravel(), flatnonzero(diff(x.ravel()) > 0))
lib.stride_tricks.sliding_window_view(x, (2, 3))[::-1, ::2] ** 2
tril(x[0])
partition(x.ravel(), 7)[:7].sum() + partition(x, 2)[:, 2]
bincount([0, 2, 0, 2, 1], weights=x[0])
""".strip().splitlines()


def drawn(program):
    rng = np.random.default_rng(zlib.crc32(program.encode()))
    return rng, rng.uniform(0.1, 0.9, (4, 5))


@pytest.mark.parametrize("expr", WITH_JAX)
def test_a_vjp_agrees_with_jax(server, expr):
    rng, x = drawn(expr)
    y, pull_back = jax.vjp(lambda x: eval(expr, {**vars(jnp), "x": x, "z": x + 1j * x[::-1] ** 2}), x)
    cotangent = rng.standard_normal(y.shape)
    actual = server.run(f"z = x + 1j * x[::-1] ** 2; y = {expr}; vjp(y, x, c)", x=x, c=cotangent)
    assert_allclose(actual, pull_back(cotangent)[0], rtol=1e-10, atol=1e-12, equal_nan=False, strict=True)


@pytest.mark.parametrize("program", WITH_DIFFERENCES)
def test_a_vjp_agrees_with_finite_differences(server, program):
    rng, x = drawn(program)
    cotangent = rng.standard_normal(np.shape(reference.evaluate(program, {"x": x})))

    def loss(x):
        return np.sum(reference.evaluate(program, {"x": x}) * cotangent)

    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = np.reshape([(loss(x + nudge) - loss(x - nudge)) / 2e-6 for nudge in nudges], x.shape)
    *before, last = program.split("; ")
    actual = server.run("; ".join([*before, f"vjp({last}, x, c)"]), x=x, c=cotangent)
    assert_allclose(actual, expected, rtol=0, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("x = array([1.0, 2.0, 3.0]); grad(sum(x * x), x)", [2.0, 4, 6]),
        ("x = array([1.0, 2.0, 3.0]); vjp(take(x, [2, 0, 2]), x, [1.0, 10.0, 100.0])", [10.0, 0, 101]),
        ("x = ones(2); grad(sum(x + ones(2) + 1.0), x=x)", [1.0, 1]),
        ("m = arange(6.0).reshape(2, 3); x = m[1]; grad(sum(x[1:] ** 2) + sum(m), x)", [0.0, 8, 10]),
        ("a = arange(2.0); x = a * 2; grad(sum(x + a * 2), x)", [1.0, 1]),
        ("x = arange(2.0); y = sum(x * x); alias = x; grad(y, alias)", [0.0, 2]),
        ("a, b = arange(4.0).reshape(2, 2); grad(sum(a * b), b)", [0.0, 1]),
        ("a, b = arange(2.0), ones(2); stack(grad(sum(a * b * b), (a, b)))", [[1.0, 1], [0, 2]]),
        ("p = (ones(2) * 2, ones(2) * 3); stack(grad(sum(p[0] * p[1]), p))", [[3.0, 3], [2, 2]]),
        ("a, b = 2.0, 3.0; stack(grad(a * b, (a, b)))", [3.0, 2]),
        ("x = array([1.0, nan]); grad(x.max(), x)", [np.nan, np.nan]),
        ("x = array(2.0**600); grad(asinh(x), x)", 2.0**-600),
        ("x = 3.0; grad(grad(x ** 4, x), x)", 108.0),
        ("x = ones(2); w = ones(2); grad(sum(w), x)", [0.0, 0]),
        ("x = arange(3.0); grad(sum(nonzero(x)[0] * 1.0), x)", [0.0, 0, 0]),
        ("x = ones(2); y = sum(x[: int(x[0])]); shown = float(y); grad(y, x)", [1.0, 0]),
        ("x = zeros((0, 2)); grad(sum(x), x)", np.zeros((0, 2))),
        ("x = full(40000, 1.0); grad(x.max(), x)[:2]", [1 / 40000] * 2),
    ],
)
def test_a_gradient_follows_the_name_and_nothing_else(server, program, expected):
    assert_same(server.run(program), np.array(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_gradient_has_the_dtype_of_its_variable(server, dtype):
    x = np.arange(4).astype(dtype)
    assert_same(server.run("grad(sum(x * x[::-1] + x), x)", x=x), (2 * np.arange(4)[::-1] + 1).astype(dtype))


def test_a_large_gradient_is_right_across_tiles(server):
    rng = np.random.default_rng(0)
    x, rows = rng.standard_normal((1201, 503)), rng.integers(0, 1201, 3000)
    expr = "sum(tanh(diff(take(x, rows, axis=0), axis=1) - x.mean()) ** 2)"
    expected = jax.grad(lambda x: eval(expr, {**vars(jnp), "x": x, "rows": rows}))(x)
    assert_allclose(server.run(f"grad({expr}, x)", x=x, rows=rows), expected, rtol=1e-9, atol=1e-11)


def derivative(order):
    """The program for a derivative of each element of `y` with respect to its own element of `x`."""
    return "; y = grad(sum(y), x)" * order


UNDERFLOWING = [
    np.array([1e-200, 1e-200, 1e200]),
    np.array([2, 1e-200, 1e-200, 1e200, 3]),
    np.array([1e-170, 1e-170, 7, 1e170, 0, 5, 2]),
    np.array([1e-30, 1e-30, 1e30, 2], np.float32),
    np.array([1e-200j, 1e-200, 1e200 + 1e200j]),
    np.array([3.0, 0, 2, 0, 5, 7]),
    np.array([0.0]),
]


@pytest.mark.parametrize("x", UNDERFLOWING, ids=str)
def test_a_product_that_underflows_on_its_way_keeps_its_gradient(server, x):
    # A long double holds every product of these factors.
    wide = x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)
    exact = [np.delete(wide, at).prod() for at in range(len(x))]
    actual = server.run("vjp(prod(x), x, 1)", x=x)
    info = np.finfo(x.dtype)
    assert_allclose(actual, np.array(exact).astype(x.dtype), rtol=8 * info.eps, atol=info.tiny, strict=True)


@pytest.mark.parametrize("x", UNDERFLOWING, ids=str)
def test_the_gradient_of_a_running_product_that_underflows_is_jaxs(server, x):
    y, pull_back = jax.vjp(jnp.cumprod, x)
    actual, info = server.run("vjp(cumprod(x), x, ones_like(x))", x=x), np.finfo(x.dtype)
    assert_allclose(actual, pull_back(np.ones_like(y))[0], rtol=8 * info.eps, atol=info.tiny, strict=True)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3], [2, 3, 0, 1]])
def test_the_gradient_of_a_product_holds_whichever_partial_products_leave_the_range(server, order):
    x = np.array([2.0**-700, 2.0**-600, 2.0**600, 2.0**700])[order]
    assert_same(server.run("grad(prod(x), x)", x=x), 1 / x)


@pytest.mark.parametrize(("shape", "axis"), [((100_003,), 0), ((7, 1001, 30), 1), ((30_000, 11), 1)])
@pytest.mark.parametrize("function", ["cumprod", "prod"])
def test_the_gradient_of_products_is_right_across_tiles(server, function, shape, axis):
    x = np.random.default_rng(0).uniform(0.99, 1.01, shape)
    y = getattr(np, function)(x, axis)
    from_end = (
        np.flip(np.flip(y, axis).cumsum(axis), axis) if function == "cumprod" else np.expand_dims(y, axis)
    )
    assert_allclose(server.run(f"grad(sum({function}(x, {axis})), x)", x=x), from_end / x, rtol=1e-11)


@pytest.mark.parametrize("function", ["cumprod", "prod"])
def test_second_derivatives_of_products_with_zeros_are_jaxs(server, function):
    x, direction = np.array([3.0, 0, 0.5, 0, 5, 7, -2]), np.arange(1.0, 8)
    slope = jax.grad(lambda x: getattr(jnp, function)(x).sum())
    expected = jax.jit(jax.grad(lambda x: slope(x) @ direction))(x)
    actual = server.run(f"grad(grad(sum({function}(x)), x) @ d, x)", x=x, d=direction)
    assert_allclose(actual, expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", range(7))
def test_sinc_has_every_derivative_at_and_near_zero(server, order, dtype):
    x = np.array([0, 1e-30, -1e-9, 1e-4, 0.01, -0.3, 0.63, 0.64, 1, 2.5], dtype)
    # sinc(x) is the integral of cos(pi * s * x) as s goes from 0 to 1, and so are its derivatives.
    nodes, weights = np.polynomial.legendre.leggauss(24)
    rates = np.pi * (nodes + 1) / 2
    expected = ((1j * rates) ** order * np.exp(1j * rates * x[:, None])).real @ weights / 2
    actual = server.run("y = sinc(x)" + derivative(order) + "; grad(sum(y), x); y", x=x)
    assert_allclose(actual, expected, rtol=0, atol=16 * np.finfo(dtype).eps * np.pi**order)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_derivatives_of_sinc_at_zero_are_jaxs(server, order):
    function = jnp.sinc
    for _ in range(order):
        function = jax.grad(function)
    assert_allclose(server.run("x = 0.0; y = sinc(x)" + derivative(order)), function(0.0), rtol=1e-15)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("grad(sum(i0(x)), x)", "invalid_argument.*no gradient rule for i0"),
        ("grad(sum(linalg.svdvals(x)), x)", "invalid_argument.*no gradient rule for .*svd"),
        ("grad(sum(x) * float(x[0, 0]), x)", "invalid_argument.*plain number"),
        ("grad(sum(kaiser(5, x[0, 0])), x)", "invalid_argument.*plain number"),
        ("y = sum(x); x = x + 1; grad(y, x)", "invalid_argument.*after y"),
        ("grad(sum(x), x[0])", "invalid_argument.*must be a name"),
        ("grad(x, x)", r"invalid_argument.*single number.*\(2, 2\)"),
        ("vjp(x, x, [1.0])", "invalid_argument.*cotangent"),
        ("n = arange(3); grad(sum(n * 1.0), n)", "unsupported_dtype.*int64"),
    ],
)
def test_a_gradient_that_cannot_be_given_is_refused(server, program, message):
    with pytest.raises(Refusal, match=message):
        server.run(program, x=np.eye(2) + 1)
