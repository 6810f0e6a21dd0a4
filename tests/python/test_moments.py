"""Means and variances that round, against long doubles, with NumPy's own error as the yardstick."""

import numpy as np
import pytest

from harness import Refusal

LAYOUTS = [((1_000_003,), None), ((1201, 503), 0), ((1201, 503), 1), ((101, 5, 701), (0, 2))]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["mean", "var", "std", "nanmean", "nanvar"])
def test_a_moment_is_as_accurate_as_numpys(server, shape, axis, dtype, name):
    rng = np.random.default_rng(0)
    x = (100 + rng.standard_normal(shape)).astype(dtype)
    if name.startswith("nan"):
        x[rng.random(shape) < 0.1] = np.nan
    truth = getattr(np, name)(x.astype(np.longdouble), axis)

    def worst_error(moments):
        return np.max(np.abs(moments - truth) / truth)

    # By luck NumPy's error on one input can be nothing, which is not its bound. Both sides add up to 128
    # rows in turn, and the roundings of that wander by about sqrt(128 / 3) / 2 eps.
    bound = max(worst_error(getattr(np, name)(x, axis)), 4 * np.finfo(dtype).eps)
    assert worst_error(server.run(f"{name}(x, axis={axis})", x=x)) <= bound


def test_16_bit_statistics_do_not_overflow_or_stall_on_the_way(server):
    x = np.tile(np.array([98, 102], np.float16), 20_000)
    assert server.run("(var(x), nanmean(x), cumsum(ones_like(x))[-1])", x=x) == (4, 100, 40_000)


def test_a_nan_that_is_left_out_stays_out_of_the_gradient(server):
    x = np.array([1, np.nan, 3, 8])
    slopes = server.run("grad(nanvar(x) + nanmean(x) + nanmax(x), x)", x=x)
    np.testing.assert_allclose(slopes, np.array([-5, 0, -1, 12]) / 3, rtol=1e-15)


def test_block_reduce_takes_only_a_reduction(server):
    with pytest.raises(Refusal, match="must name a reduction"):
        server.run("block_reduce(arange(4), 2, 'flip')")
