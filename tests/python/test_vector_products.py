"""Products with a vector, at the lengths and strides where their loops change.

Small integers keep every sum exact.
"""

import numpy as np
import pytest

from harness import assert_same

PRODUCTS = (
    "a @ v, u @ a, a.T @ u, v @ a.T, a[1:, 1:] @ v[1:], a[:, 0] @ u, u[::2] @ a[::2], a[:, ::2] @ v[::2], "
    "a[0] @ v[::-1], a[:1] @ v[:, None], a.ravel() @ a.ravel(), a.ravel()[::2] @ a.ravel()[::-2]"
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 70), (31, 33), (67, 32), (701, 903), (9001, 35), (5, 270_001)])
def test_they_equal_numpys(server, shape, dtype, seed):
    rng = np.random.default_rng(seed)
    sizes = {"a": shape, "u": shape[0], "v": shape[1]}
    inputs = {name: rng.integers(-2, 3, size).astype(dtype) for name, size in sizes.items()}
    expected = eval(PRODUCTS, dict(inputs))
    assert_same(server.run(PRODUCTS, **inputs), expected)
    assert_same(server.run(f"for _ in range(1): y = {PRODUCTS}\ny", **inputs), expected)
