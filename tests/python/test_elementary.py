"""Elementary functions against exact values, and at the special values of C99 and the Array API."""

import itertools
from math import inf, nan

import mpmath
import numpy as np
import pytest

from harness import assert_same
from harness.dtypes import BFLOAT16, float_info

COUNT = 1500

# The bound in ULP, and the interval in which most of the work happens.
REAL = {
    "exp": (1, -746, 709.78),
    "log": (1, 0.5, 2),
    "sin": (1, -(2**21), 2**21),
    "cos": (1, -(2**21), 2**21),
    "tanh": (1.5, -20, 20),
    "expm1": (1, -40, 40),
    "log1p": (1, -1, 3),
    "log2": (1, 0.5, 2),
    "log10": (2, 0.5, 2),
    "tan": (1, -100, 100),
    "asin": (1, -1, 1),
    "acos": (1, -1, 1),
    "atan": (1, -10, 10),
    "sinh": (2, -710, 710),
    "cosh": (2, -710, 710),
    "asinh": (2, -10, 10),
    "acosh": (2, 1, 3),
    "atanh": (2, -1, 1),
    "i0": (8, -60, 60),
}
COMPLEX = ["sqrt", "sign", *(name for name in REAL if name != "i0")]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, inf, -inf, nan]


def exact(name, x):
    others = {"log2": lambda x: mpmath.log(x, 2), "i0": lambda x: mpmath.besseli(0, x)}
    return (others.get(name) or getattr(mpmath, name))(mpmath.mpmathify(x))


def error_in_ulp(got, wanted):
    if np.isinf(float(wanted)):
        return 0 if got == float(wanted) else inf
    return float(abs(got - wanted) / float(np.spacing(abs(float(wanted))))) if np.isfinite(got) else inf


@pytest.mark.parametrize("name", REAL)
def test_float64_is_within_its_bound(server, name, seed):
    rng, (bound, low, high) = np.random.default_rng(seed), REAL[name]
    x = [rng.uniform(low, high, COUNT), rng.uniform(-2, 2, COUNT), [5e-324, -5e-324, low, high]]
    x.append(rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-1074, 10, COUNT))
    if name in ("sin", "cos", "log"):
        # Beside multiples of π/2, nearly every digit of the angle cancels.
        x += [rng.integers(1, 667_000, COUNT) * (np.pi / 2), 2 ** rng.uniform(0, 1023, 100)]
    x = np.concatenate(x)
    with mpmath.workprec(120):
        for value, got in zip(x.tolist(), server.run(f"{name}(x)", x=x).tolist(), strict=True):
            wanted = exact(name, value)
            assert np.isnan(got) if wanted.imag else error_in_ulp(got, wanted.real) <= bound, value


@pytest.mark.parametrize("name", COMPLEX)
def test_complex128_is_within_6_ulp_of_its_larger_part(server, name, seed):
    rng = np.random.default_rng(seed)
    sizes = [1e-310, 1e-200, 1e-9, 0.3, 1, 1 + 2**-30, 5, 710.2, 1e10]
    if not name.startswith(("exp", "sin", "cos", "tan")):
        sizes += [1e200, 1.7e308]
    grid = [complex(a * rng.choice([-1, 1]), b * rng.choice([-1, 1])) for a in sizes for b in sizes]
    z = np.concatenate([grid, rng.normal(size=200).view(complex), np.exp(1j * rng.uniform(-3, 3, 30))])
    # mpmath's formulas cancel, so they need as many bits as the exponents span.
    with mpmath.workprec(4400):
        for value, got in zip(z.tolist(), server.run(f"{name}(z)", z=z).tolist(), strict=True):
            wanted = complex(exact(name, value))
            try:
                assert_same(np.complex128(got), np.complex128(wanted), ulps=6)
            except AssertionError as error:
                pytest.fail(f"at {value}: {error}")


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", [name for name in COMPLEX if name not in ("expm1", "sign")])
def test_branch_cuts_zeros_and_infinities_are_c99s(server, name, dtype):
    z = np.array([complex(*parts) for parts in itertools.product(SPECIAL, SPECIAL)], dtype)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(z)
    got = server.run(f"{name}(z)", z=z)
    for value, ours, theirs in zip(z, got, wanted, strict=True):
        for one, other in (ours.real, theirs.real), (ours.imag, theirs.imag):
            assert np.isclose(one, other, rtol=1e-6, atol=0, equal_nan=True), (value, ours, theirs)
            assert np.isnan(other) or np.signbit(one) == np.signbit(other), (value, ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["pow", "floor_divide", "remainder", "atan2", "hypot", "logaddexp"])
def test_special_values_of_two_real_arguments(check, name, dtype):
    a, b = np.array(list(itertools.product([*SPECIAL, 3.0, -3.0], repeat=2)), dtype).T.copy()
    # A tolerance would hide the sign of a zero, which copysign shows.
    check(f"y = {name}(a, b); y, copysign(1, where(isnan(y), 1, y))", ulps=4, a=a, b=b)


@pytest.mark.parametrize(
    ("name", "z", "wanted"),
    [
        ("expm1", complex(inf, 0), complex(inf, 0)),
        ("expm1", complex(nan, 0), complex(nan, 0)),
        ("expm1", complex(-inf, 1), complex(-1, 0)),
        ("expm1", complex(-inf, inf), complex(-1, 0)),
        ("expm1", complex(inf, inf), complex(inf, nan)),
        ("expm1", complex(0, inf), complex(nan, nan)),
        ("sign", complex(inf, nan), complex(nan, nan)),
    ],
)
def test_the_standard_decides_where_numpy_departs_from_it(server, name, z, wanted):
    assert_same(server.run(f"{name}(z)", z=np.array(z)), np.array(wanted))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_huge_angle_does_not_change_its_neighbours(server, dtype):
    x = np.random.default_rng(0).uniform(-1e6, 1e6, 5000).astype(dtype)
    mixed = np.stack([x, x * 1e20], axis=1)
    for alone, beside in zip(*(server.run("sin(x), cos(x)", x=v) for v in (x, mixed)), strict=True):
        assert_same(beside[:, 0], alone)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16])
def test_nextafter_steps_through_every_16_bit_float(server, dtype):
    infinity = int(np.array(inf, dtype).view(np.uint16))
    rising = np.arange(infinity + 1, dtype=np.uint16).view(dtype)
    for x, end in (rising, inf), (-rising, -inf):
        assert_same(server.run("nextafter(x, end)", x=x[:-1], end=end), x[1:])
        assert_same(server.run("nextafter(x, -end)", x=x[1:], end=end), x[:-1])


@pytest.mark.parametrize("expr", ["round(x, 1)", "clip(x, 0, 1)", "sinc(x)", "i0(x)", "angle(x, True)"])
def test_bfloat16_keeps_its_dtype_through_composed_functions(server, expr):
    x = np.array([-0.25, 0, 0.5, 1.5])
    wanted = eval(expr, vars(np) | {"x": x}).astype(BFLOAT16)
    assert_same(server.run(expr, x=x.astype(BFLOAT16)), wanted, ulps=2)


def test_log10_of_a_power_of_ten_is_exact(server):
    # NumPy's own is not, where it uses AVX-512.
    assert_same(server.run("log10((10 ** arange(11)).astype(float32))"), np.arange(11, dtype=np.float32))


def test_nan_to_num_knows_the_range_of_bfloat16(server):
    greatest = float(float_info(BFLOAT16).max)
    got = server.run("nan_to_num(x)", x=np.array([nan, inf, -inf], BFLOAT16))
    assert_same(got, np.array([0, greatest, -greatest], BFLOAT16))
