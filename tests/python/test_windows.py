"""The windows' accuracy, against mpmath, and their symmetry."""

import mpmath
import numpy as np
import pytest

from harness import Refusal, assert_same
from harness.dtypes import FLOATS, float_info

EPSILON = np.finfo(np.float64).eps
BETA = 14

# Each as a function of the position from -1 to 1.
EXACT = {
    "bartlett({})": lambda t: 1 - abs(t),
    "blackman({})": lambda t: (42 + 50 * mpmath.cospi(t) + 8 * mpmath.cospi(2 * t)) / 100,
    "hamming({})": lambda t: (54 + 46 * mpmath.cospi(t)) / 100,
    "hanning({})": lambda t: (1 + mpmath.cospi(t)) / 2,
    f"kaiser({{}}, {BETA})": lambda t: kaiser(t, BETA),
}


def kaiser(t, beta):
    return mpmath.besseli(0, beta * mpmath.sqrt(1 - t * t)) / mpmath.besseli(0, beta)


def exact(function, length, indices):
    with mpmath.workdps(40):
        return np.array([float(function(mpmath.mpf(2 * i - length + 1) / (length - 1))) for i in indices])


def with_options(window, length, options):
    return f"{window.format(length)[:-1]}, {options})"


@pytest.mark.parametrize("window", EXACT)
@pytest.mark.parametrize("length", [2, 3, 8, 51, 1000, 1025])
def test_a_window_is_as_accurate_as_numpys(server, window, length):
    truth = exact(EXACT[window], length, range(length))
    numpys = np.abs(eval(f"np.{window.format(length)}") - truth).max()
    assert np.abs(server.run(window.format(length)) - truth).max() <= max(numpys, EPSILON)


@pytest.mark.parametrize("window", ["blackman({})", "hamming({})", "hanning({})"])
@pytest.mark.parametrize("length", [16_385, 16_386, 40_961])
def test_a_long_cosine_window_keeps_numpys_accuracy_ends_and_peak(server, window, length):
    values, numpys = server.run(window.format(length)), eval(f"np.{window.format(length)}")
    truth = exact(EXACT[window], length, range(0, length, 7))
    assert np.abs(values[::7] - truth).max() <= max(np.abs(numpys[::7] - truth).max(), EPSILON)
    assert values[0] == values.min() == numpys[0]
    assert values.max() == numpys.max() if length % 2 else values.max() < 1
    for part in ("[3::5]", "[::300]", "[-9000::2]", "[8100:8300]"):
        assert_same(server.run(window.format(length) + part), eval(f"values{part}"))


@pytest.mark.parametrize("window", EXACT)
@pytest.mark.parametrize("length", [10**9, 2**40 + 1])
def test_a_huge_window_is_accurate_throughout(server, window, length):
    step = length // 97
    truth = exact(EXACT[window], length, range(5, length, step))
    # Kaiser's exponential multiplies the rounding of its argument by beta.
    bound = EPSILON * (BETA if "kaiser" in window else 1)
    assert np.abs(server.run(f"{window.format(length)}[5::{step}]") - truth).max() <= bound


@pytest.mark.parametrize("window", EXACT)
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_window_is_exactly_symmetric(server, window, dtype):
    for length in (2, 7, 64, 1001, 700_001, 1_200_000):
        values = server.run(with_options(window, length, f"dtype={dtype}"))
        assert values.shape == (length,)
        assert_same(values, values[::-1])


@pytest.mark.parametrize("window", EXACT)
@pytest.mark.parametrize("length", [2, 7, 8, 1000, 600_001])
def test_a_periodic_window_is_one_longer_without_its_end(server, window, length):
    periodic = server.run(with_options(window, length, "periodic=True"))
    assert_same(periodic, server.run(window.format(length + 1))[:-1])


@pytest.mark.parametrize("window", EXACT)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_narrow_window_is_within_half_a_last_place_of_one(server, window, dtype):
    values = server.run(with_options(window, 501, f"dtype={dtype}"))
    assert values.dtype == dtype
    error = np.abs(values.astype(float) - exact(EXACT[window], 501, range(501))).max()
    assert error <= float(float_info(values.dtype).eps) / 2


@pytest.mark.parametrize("beta", [0.001, 3, 8, 30, 100, 700, 710, 5000, 1e6])
def test_kaiser_stays_finite_and_accurate_for_any_beta(server, beta):
    truth = exact(lambda t: kaiser(t, beta), 201, range(201))
    values = server.run(f"kaiser(201, {beta})")
    assert values[100] == 1
    np.testing.assert_allclose(values, truth, rtol=(8 + 4 * beta) * EPSILON, atol=1e-300, equal_nan=False)


@pytest.mark.parametrize(("beta", "length"), [(0.5, 5001), (3, 40_001), (14, 600_001), (14, 2**31 + 1)])
def test_a_long_kaiser_window_is_as_accurate_wherever_it_is_cut(server, beta, length):
    window, step = f"kaiser({length}, {beta})", length // 150
    truth = exact(lambda t: kaiser(t, beta), length, range(0, length, step))
    np.testing.assert_allclose(server.run(f"{window}[::{step}]"), truth, rtol=(8 + 2 * beta) * EPSILON)
    assert server.run(f"{window}[{length // 2}]") == 1
    assert_same(server.run(f"{window}[100:5000:7]"), server.run(f"{window}[:5000]")[100::7])


@pytest.mark.parametrize("length", [3, 1000, 1_000_003, 2**22])
def test_bartlett_has_numpys_bits(server, length):
    assert_same(server.run(f"bartlett({length})"), np.bartlett(length))


@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_a_window_of_whole_numbers_is_refused(server, dtype):
    with pytest.raises(Refusal, match=f"unsupported_dtype.*{dtype}"):
        server.run(f"hanning(5, dtype={dtype})")
