"""The GPU's scalar functions over the whole range of each dtype: NumPy's bits, or a bound in ULP."""

import itertools
from math import inf, nan

import mpmath
import numpy as np
import pytest

from harness import assert_same
from harness.dtypes import BFLOAT16, COMPLEX, INTEGERS

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS = ["float32", "float64"]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, inf, -inf, nan]

# The bound in ULP, and the interval in which most of the work happens.
REAL = {
    "exp": (1, -750, 710),
    "log": (1, 0.5, 2),
    "sin": (1, -5000, 5000),
    "cos": (1, -(2**21), 2**21),
    "expm1": (2, -70, 70),
    "log1p": (2, -1, 3),
    "log2": (3, 0.5, 2),
    "log10": (1, 0.5, 2),
    "tan": (3, -100, 100),
    "asin": (3, -1, 1),
    "acos": (2, -1, 1),
    "atan": (3, -10, 10),
    "sinh": (3, -711, 711),
    "cosh": (2, -90, 90),
    "tanh": (3, -20, 20),
    "asinh": (3, -10, 10),
    "acosh": (3, 1, 3),
    "atanh": (3, -1, 1),
    "i0": (8, -32, 32),
}
BINARY = {"pow": 1, "atan2": 3, "hypot": 2}
ANALYTIC = ["sqrt", "sign", *(name for name in REAL if name != "i0")]
ANALYTIC_BOUND = 6


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def any_bits(rng, dtype, count):
    return rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def landmarks(dtype):
    info = np.finfo(dtype)
    sizes = [info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny * (1 - info.eps), info.tiny]
    sizes += [info.eps, 0.1, 1 - info.epsneg, 1 + info.eps, 1.5, 2.5, 3, 1 / info.eps - 0.5, info.max]
    return np.array([*SPECIAL, *sizes, *(-size for size in sizes)], dtype)


def floats(rng, dtype, count):
    """Shuffled: any bits, values near the subnormals, moderate ones, and short ones, which tie."""
    info = np.finfo(dtype)
    signs = rng.choice([-1, 1], count)
    small = signs * 2 ** rng.uniform(info.minexp - info.nmant, info.minexp + 70, count)
    moderate = signs * 2 ** rng.uniform(-info.nmant, info.nmant + 3, count)
    short = np.ldexp(rng.integers(-40, 40, count), rng.choice([-2, 0, info.minexp - info.nmant], count))
    return rng.permutation(np.concatenate([any_bits(rng, dtype, count), small, moderate, short], dtype=dtype))


def integers(rng, dtype, count):
    """Values of every length, and the ends of the range."""
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.min + 1, info.max, 0, 1, 2, info.bits - 1, info.bits], dtype)
    drawn = any_bits(rng, dtype, count) >> rng.integers(0, info.bits, count).astype(dtype)
    return np.concatenate([ends, ~ends, drawn])


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def float_pairs(rng, dtype, count):
    """Every pair of landmarks, unrelated values, and near neighbours."""
    a, b = pairs(landmarks(dtype))
    x, y = floats(rng, dtype, count), floats(rng, dtype, count)
    beside = np.nextafter(x, y) * rng.choice([-1, 1], len(x)).astype(dtype)
    return np.concatenate([a, x, x]), np.concatenate([b, y, beside])


def joined(re, im):
    return np.stack([re, im], axis=1).view(np.result_type(re, 1j))[:, 0]


def exact(name, *arguments):
    others = {
        "log2": lambda x: mpmath.log(x, 2),
        "i0": lambda x: mpmath.besseli(0, x),
        "pow": mpmath.power,
    }
    return (others.get(name) or getattr(mpmath, name))(*map(mpmath.mpmathify, arguments))


def assert_accurate(got, name, bound, *arguments):
    """Within `bound` ULP of the exact value. Signs, and results at zeros, infinities and NaN, are NumPy's."""
    numpys = getattr(np, name)(*(argument.astype(float) for argument in arguments))
    # NumPy's i0 overflows before its result does.
    is_special = np.isnan(numpys) | (np.isinf(numpys) & ((name != "i0") | (abs(arguments[0]) > 720)))
    is_special |= (numpys == 0) | np.any([~np.isfinite(x) | (x == 0) for x in arguments], axis=0)
    assert_same(got[is_special], numpys[is_special].astype(got.dtype))
    assert_same(np.signbit(got[~is_special]), np.signbit(numpys[~is_special]))

    got, arguments = got[~is_special], np.stack(arguments, axis=1)[~is_special]
    # NumPy's float64 is as good as exact for float32.
    wanted, rest = numpys[~is_special], 0
    if got.dtype == np.float64:
        with mpmath.workprec(100):
            values = [exact(name, *row).real for row in arguments.tolist()]
            wanted = np.array([float(value) for value in values])
            rest = np.array([float(value - first) for value, first in zip(values, wanted, strict=True)])
    rounded = wanted.astype(got.dtype)
    last_place = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))
    errors = np.where(np.isinf(got) & (got == rounded), 0, abs(got - wanted - rest) / last_place)
    assert errors.max() <= bound, arguments[errors.argmax()].tolist()


def assert_kaiser(got, beta):
    info, middle = np.finfo(got.dtype), len(got) // 2
    with mpmath.workprec(100):
        roots = [mpmath.sqrt(1 - (mpmath.mpf(n) / middle) ** 2) for n in range(-middle, middle + 1)]
        wanted = [float(exact("i0", beta * root) / exact("i0", beta)) for root in roots]
    assert got[middle] == 1
    np.testing.assert_allclose(got, wanted, rtol=(8 + 4 * beta) * info.eps, atol=1e7 * info.tiny)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_have_numpys_bits(gpu, rng, dtype):
    a, b = pairs(integers(rng, dtype, 150))
    names = ["add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "maximum"]
    for name in [*names, "left_shift", "right_shift", "bitwise_xor", "less", "less_equal", "not_equal"]:
        assert_same(gpu.run(f"{name}(a, b)", a=a, b=b), getattr(np, name)(a, b))
    for name in "negative", "absolute", "sign", "invert":
        assert_same(gpu.run(f"{name}(a)", a=a), getattr(np, name)(a))
    b = np.maximum(b, 0)
    assert_same(gpu.run("pow(a, b)", a=a, b=b), a**b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "name",
    [
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "copysign", "nextafter"),
        *("equal", "not_equal", "less", "less_equal", "minimum", "maximum"),
    ],
)
def test_an_exact_function_of_two_floats_has_numpys_bits(gpu, rng, effort, name, dtype):
    a, b = float_pairs(rng, dtype, 50_000 * effort)
    if name in ("minimum", "maximum"):
        # Which zero NumPy picks depends on the processor.
        a, b = a[(a != 0) | (b != 0)], b[(a != 0) | (b != 0)]
    assert_same(gpu.run(f"{name}(a, b)", a=a, b=b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["sqrt", "negative", "absolute", "sign", "floor", "ceil", "trunc", "rint"])
def test_an_exact_function_of_one_float_has_numpys_bits(gpu, rng, effort, name, dtype):
    x = np.concatenate([landmarks(dtype), floats(rng, dtype, 50_000 * effort)])
    assert_same(gpu.run(f"{name}(x)", x=x), getattr(np, name)(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "expr",
    [
        *("a * b + a", "(a + b) - a", "a * b / b", "a * 3 * 0.1 + 1 + 0.1", "a / 3", "sqrt(a) * sqrt(a)"),
        *("a - a", "a / a", "a == a", "a * 0", "a + 0", "a * (a < b)"),
    ],
)
def test_no_algebra_changes_a_fused_formula(gpu_check, rng, expr, dtype):
    a, b = float_pairs(rng, dtype, 1000)
    gpu_check(expr, a=a, b=b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_converts_as_in_numpy(gpu, rng, dtype):
    x = integers(rng, dtype, 5000)
    if x.itemsize == 8:
        # Halfway between two floats of either width, and just either side.
        ties = [2**62 + 2**tie * odd + off for tie in (9, 38) for odd in (1, 3) for off in (-1, 0, 1)]
        x = np.concatenate([x, np.array(ties, dtype), -np.array(ties, dtype)])
    for to in "int8", "uint16", "int64", *FLOATS:
        assert_same(gpu.run(f"astype(x, {to})", x=x), x.astype(to))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_float_truncates_to_any_integer_that_holds_it(gpu, rng, dtype):
    for to in INTEGERS:
        x = np.concatenate([integers(rng, to, 2000), rng.uniform(-0.99, 99, 100), [1e-40]], dtype=dtype)
        x = x[x < np.iinfo(to).max]
        assert_same(gpu.run(f"astype(x, {to})", x=x), x.astype(to))


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("float32", "float16"), ("float64", "float16"), ("float32", BFLOAT16.name), ("float64", "float32")],
)
def test_a_float_widens_exactly_and_narrows_with_one_rounding(gpu, rng, wide, narrow):
    x = floats(rng, narrow, 10_000) if narrow == "float32" else np.arange(2**16, dtype="u2").view(narrow)
    assert_same(gpu.run(f"astype(x, {wide})", x=x), x.astype(wide))
    following = (x.view(f"u{x.itemsize}") + 1).view(narrow)
    ties = x.astype(wide) / 2 + following.astype(wide) / 2
    x = [ties, np.nextafter(ties, inf), np.nextafter(ties, -inf), floats(rng, wide, 5000), landmarks(wide)]
    x = np.concatenate(x)
    assert_same(gpu.run(f"astype(x, {narrow})", x=x), x.astype(narrow))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REAL)
def test_a_real_function_is_within_its_bound(gpu, rng, effort, name, dtype):
    (bound, low, high), count = REAL[name], effort * (40_000 if dtype == "float32" else 400)
    x = [landmarks(dtype), floats(rng, dtype, count // 4), rng.uniform(low, high, count)]
    x.append(rng.uniform(-2, 2, count))
    if name in ("sin", "cos", "tan"):
        # Beside multiples of π/2 nearly every digit cancels, and most of all at these two.
        x += [np.floor(2 ** rng.uniform(0, 24, count)) * (np.pi / 2)]
        x += [[16367173 * 2.0**72, 6381956970095103 * 2.0**797]]
    x = np.concatenate(x, dtype=dtype)
    assert_accurate(gpu.run(f"{name}(x)", x=x), name, bound, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_a_real_function_of_two_arguments_is_within_its_bound(gpu, rng, effort, name, dtype):
    count = effort * (40_000 if dtype == "float32" else 1000)
    a, b = float_pairs(rng, dtype, count // 8)
    x, y = rng.uniform(0, 2, (2, count))
    if name == "pow":
        # The error of the logarithm counts most where the result is about to leave the range.
        y = (y - 1) * 1.1 * np.finfo(dtype).maxexp / np.log2(x)
    a, b = np.concatenate([a, x, -x], dtype=dtype), np.concatenate([b, y, np.rint(y)], dtype=dtype)
    assert_accurate(gpu.run(f"{name}(a, b)", a=a, b=b), name, BINARY[name], a, b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_powers_and_their_logarithms_are_exact(gpu, dtype):
    info = np.finfo(dtype)
    powers = [(a, b, a**b) for a in range(-200, 200) for b in range(53) if abs(a**b) < 2**info.nmant]
    a, b, wanted = np.array(powers, dtype).T.copy()
    assert_same(gpu.run("pow(a, b)", a=a, b=b), wanted)
    assert_same(gpu.run("log10(x)", x=wanted[a == 10]), b[a == 10])
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(gpu.run("log2(x)", x=np.ldexp(1.0, exponents).astype(dtype)), exponents.astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_logaddexp_is_within_4_ulp_of_its_largest_term(gpu, rng, dtype):
    a, b = float_pairs(rng, dtype, 2000)
    got, wanted = gpu.run("logaddexp(a, b)", a=a, b=b), np.logaddexp(a, b)
    finite = np.isfinite(wanted)
    assert_same(got[~finite], wanted[~finite])
    largest = np.maximum(abs(wanted), abs(np.maximum(a, b)))
    assert (abs(got - wanted) <= 4 * np.spacing(np.nextafter(largest, 0)))[finite].all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_complex_arithmetic_follows_numpys_formulas(gpu, rng, dtype):
    a, b = pairs(joined(*pairs(np.array(SPECIAL, dtype))))
    for name in "add", "subtract", "multiply", "divide", "equal", "less", "less_equal", "minimum", "maximum":
        assert_same(gpu.run(f"{name}(a, b)", a=a, b=b), getattr(np, name)(a, b), ulps=2 * (name == "divide"))
    # NumPy may fuse these products, and then overflows elsewhere.
    a, b = (joined(*float_pairs(rng, dtype, 2000)) for _ in "ab")
    product = joined(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    assert_same(gpu.run("multiply(a, b)", a=a, b=b), product)
    assert_same(gpu.run("divide(a, b)", a=a, b=b), a / b, ulps=4)
    a = a[~np.isnan(a)]
    assert_same(gpu.run("absolute(a)", a=a), np.hypot(a.real, a.imag), ulps=2)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_the_error_of_a_complex_power_grows_with_its_logarithm(gpu, rng, dtype):
    a, b = rng.normal(size=(2, 1000)).view(complex).astype(dtype)
    b[:200] = rng.integers(-9, 10, 200)
    a[:10], a[-10:] = 0, 0
    got, wanted = gpu.run("pow(a, b)", a=a, b=b), a.astype(complex) ** b
    assert_same(got[a == 0], wanted[a == 0].astype(dtype))
    bound = 4 * np.finfo(dtype).eps * (1 + abs(b) + abs(b * np.log(a))) * abs(wanted)
    assert (abs(got - wanted) <= bound)[a != 0].all()


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", ANALYTIC)
def test_a_complex_function_is_within_its_bound(gpu, rng, effort, name, dtype):
    info = np.finfo(dtype)
    sizes = [info.tiny / 100, info.tiny**0.7, 1e-9, 0.3, 1, 1 + 2**-20, 5, 40, np.log(info.max) + 0.4, 1e10]
    if not name.startswith(("exp", "sin", "cos", "tan")):
        sizes += [info.max**0.7, info.max]
    grid = joined(*(part * rng.choice([-1, 1], len(part)) for part in pairs(np.array(sizes))))
    drawn = [rng.normal(size=200 * effort).view(complex), np.exp(1j * rng.uniform(-3, 3, 30 * effort))]
    z = np.concatenate([grid, *drawn], dtype=dtype)
    wanted = []
    for value in z.tolist():
        # mpmath's formulas cancel, so they need as many bits as the exponents span.
        with mpmath.workprec(100 + 4 * int(abs(np.frexp([value.real, value.imag])[1]).max())):
            wanted.append(complex(exact(name, value)))
    assert_same(gpu.run(f"{name}(z)", z=z), np.array(wanted, dtype), ulps=ANALYTIC_BOUND)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", ANALYTIC)
def test_branch_cuts_zeros_and_infinities_are_c99s(gpu, name, dtype):
    z = np.array([complex(*parts) for parts in itertools.product(SPECIAL, SPECIAL)], dtype)
    wanted = getattr(np, name)(z)
    # Here the Array API standard departs from NumPy.
    if name == "expm1":
        wanted = np.where(np.isfinite(z), wanted, np.exp(z) - 1)
    elif name == "sign":
        wanted[np.isnan(z)] = complex(nan, nan)
    for value, ours, theirs in zip(z, gpu.run(f"{name}(z)", z=z), wanted, strict=True):
        for one, other in (ours.real, theirs.real), (ours.imag, theirs.imag):
            assert np.isclose(one, other, rtol=2e-6, atol=0, equal_nan=True), (value, ours, theirs)
            assert np.isnan(other) or np.signbit(one) == np.signbit(other), (value, ours, theirs)


@pytest.mark.parametrize("length", [2, 7, 1000, 100_001])
def test_a_window_follows_numpys_formula(gpu, length):
    assert_same(gpu.run(f"bartlett({length})"), np.bartlett(length))
    for name in "hanning", "hamming", "blackman":
        assert abs(gpu.run(f"{name}({length})") - getattr(np, name)(length)).max() <= 2.0**-52


def test_a_window_needs_no_float64(start_gpu):
    narrow = start_gpu(simulate="no-float64")
    for name in "bartlett", "hanning", "hamming", "blackman":
        error = narrow.run(f"{name}(1000, dtype=float32)") - getattr(np, name)(1000)
        assert abs(error).max() <= 4 * 2.0**-23
    for beta in 0, 3, 14, 50:
        assert_kaiser(narrow.run(f"kaiser(201, {beta}, dtype=float32)"), beta)


@pytest.mark.parametrize("beta", [0, 0.001, 3, 14, 16, 17, 100, 710, 5000, 1e6])
def test_kaiser_stays_finite_and_accurate_for_any_beta(gpu, beta):
    assert_kaiser(gpu.run(f"kaiser(201, {beta})"), beta)
