"""The bounds on float sums that the GPU takes in an order of its own, against sums in extended precision."""

import numpy as np
import pytest

from harness.dtypes import float_info

FLOATS = ["float32", "float64"]
LAYOUTS = [((1_000_003,), 0), ((601, 503), 0), ((601, 503), 1), ((100_001, 3), 0), ((3, 100_001), 1)]


def terms(shape, dtype):
    """Positive, so that a sum is its own magnitude: random ones, and tenths, whose errors do not cancel."""
    return [np.random.default_rng(0).random(shape).astype(dtype), np.full(shape, 0.1, dtype)]


def exactly(linear, x):
    """A linear function of `x`, taken of 18 bits at a time, so that only the last additions round."""
    rest, parts = x.astype(float), []
    for bits in (18, 36, 54):
        part = np.ldexp(np.floor(np.ldexp(rest, bits)), -bits)
        parts.append(linear(part))
        rest -= part
    return linear(rest) + parts[2] + parts[1] + parts[0]


def errors(actual, truth):
    """In units of the dtype's epsilon, relative to the truth."""
    assert actual.shape == truth.shape
    return np.abs(actual.astype(float) - truth) / truth / float(float_info(actual.dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_the_error_of_a_sum_grows_with_the_logarithm_of_its_length(gpu, shape, axis, dtype):
    # A rounding is half an epsilon. Along the last axis, a term meets at most two for each doubling of the
    # length. Along any other, blocks of 128 are added in turn, and then their sums in the same way.
    doublings = np.log2(shape[axis])
    bound = doublings if axis == len(shape) - 1 else 64 * np.ceil(doublings / 7)
    for x in terms(shape, dtype):
        truth = exactly(lambda part: part.sum(axis), x)
        assert errors(gpu.run(f"sum(x, {axis})", x=x), truth).max() <= bound


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_a_running_sum_of_k_terms_is_within_k_roundings(gpu, shape, axis, dtype):
    counts = np.ones(shape).cumsum(axis)
    for x in terms(shape, dtype):
        truth = exactly(lambda part: part.cumsum(axis), x)
        assert (errors(gpu.run(f"cumsum(x, {axis})", x=x), truth) <= counts / 2).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bins", [3, 5003])
def test_k_terms_added_at_one_index_are_within_k_roundings(gpu, bins, dtype):
    at = np.random.default_rng(1).permutation(60_001) % bins
    for x in terms(at.shape, dtype):
        truth = exactly(lambda part: np.bincount(at, part), x)
        added = gpu.run(f"z = zeros({bins}, {dtype}); vjp(take(z, at), z, x)", at=at, x=x)
        assert (errors(added, truth) <= np.bincount(at) / 2).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("k", [5, 67, 1001])
def test_a_sum_of_k_products_is_within_k_epsilons(gpu, k, dtype):
    a = np.random.default_rng(0).random((131, k)).astype(dtype)
    # Short mantissas keep the products exact in `exactly`.
    b = np.random.default_rng(1).integers(1, 2**20, (k, 133)).astype(dtype)
    truth = exactly(lambda part: part @ b.astype(float), a)
    assert errors(gpu.run("a @ b", a=a, b=b), truth).max() <= k


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["sum", "cumsum"])
def test_a_16_bit_sum_rounds_only_at_the_end(gpu, op, dtype):
    # These are exact in float32, and a sum in 16 bits would stall long before the end.
    x = (np.random.default_rng(0).integers(1, 8, (20_001, 3)) / 8).astype(dtype)
    expected = getattr(np, op)(x.astype(np.float32), 0).astype(dtype)
    assert gpu.run(f"{op}(x, 0)", x=x).tobytes() == expected.tobytes()


def test_a_float32_sum_counts_past_its_mantissa(gpu):
    assert gpu.run("sum(ones(2**25 + 2**20, float32))") == 2**25 + 2**20
