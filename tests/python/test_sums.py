"""Float sums that round, against exact sums, with NumPy's own error as the yardstick."""

import math

import numpy as np
import pytest

from harness.dtypes import float_info

LAYOUTS = [
    ((1000,), None),
    ((3_000_001,), None),
    ((1201, 1003), None),
    ((7, 300_001), 1),
    ((300_001, 7), 0),
    ((1201, 1003), 0),
    ((1201, 1003), 1),
    ((301, 5, 701), (0, 2)),
]


def exact_sums(x, axis):
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, math.prod(x.shape[i] for i in axes))
    return np.array([math.fsum(row) for row in rows.astype(float).tolist()])


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("data", ["uniform", "tenths"])
def test_a_sum_is_as_accurate_as_numpys(server, shape, axis, dtype, data):
    x = (np.random.default_rng(0).random(shape) if data == "uniform" else np.full(shape, 0.1)).astype(dtype)
    truth = exact_sums(x, axis)

    def worst_error(sums):
        return np.max(np.abs(np.ravel(sums) - truth) / truth)

    # By luck NumPy's error on one input can be nothing, which is not its bound.
    bound = max(worst_error(np.sum(x, axis)), 2 * np.finfo(dtype).eps)
    assert worst_error(server.run(f"sum(x, axis={axis})", x=x)) <= bound


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_16_bit_sum_rounds_only_at_the_end(server, dtype, axis):
    x = np.random.default_rng(0).random((3001, 2001)).astype(dtype)
    sums = server.run(f"sum(x, axis={axis})", x=x)
    assert sums.dtype == dtype
    np.testing.assert_allclose(
        sums.astype(float), x.astype(float).sum(axis), rtol=float(float_info(x.dtype).eps) / 2
    )


def test_a_complex_sum_is_as_accurate_as_its_parts(server):
    x = np.random.default_rng(0).random(2_000_002, np.float32).view(np.complex64)
    total = server.run("sum(x)", x=x)
    truth = [math.fsum(part.tolist()) for part in (x.real, x.imag)]
    np.testing.assert_allclose([total.real, total.imag], truth, rtol=2 * np.finfo(np.float32).eps)


def test_a_float32_sum_counts_past_its_mantissa(server):
    assert server.run("sum(ones(2**26, float32))") == 2**26
