"""The options that come from JAX give JAX's answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import DTYPES, assert_same


@pytest.fixture(autouse=True)
def wide_dtypes():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fill_value", [None, 1])
def test_take_fills_as_jax_does(server, dtype, fill_value):
    x = np.arange(12).reshape(3, 4).astype(dtype)
    indices = np.array([[-13, -12, -5, -4, -3], [-1, 0, 3, 4, 12]])
    for axis in (None, -1):
        expected = jnp.take(x, indices, axis, mode="fill", fill_value=fill_value)
        assert_same(
            server.run(f"take(x, i, {axis}, mode='fill', fill_value={fill_value})", x=x, i=indices), expected
        )


@pytest.mark.parametrize("size", [0, 2, 4, 9])
@pytest.mark.parametrize("fill_value", [0, -1, (7, 8)])
def test_nonzero_pads_and_truncates_as_jax_does(server, size, fill_value):
    x = np.array([[0, 1.5, 0], [np.nan, -2, 3]])
    expected = jnp.nonzero(x, size=size, fill_value=fill_value)
    assert_same(server.run(f"nonzero(x, size={size}, fill_value={fill_value})", x=x), expected)
