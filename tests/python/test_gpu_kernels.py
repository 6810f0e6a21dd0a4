"""Each kind of GPU kernel against NumPy, at sizes that take its fast paths, in one bank and in several."""

import numpy as np
import pytest

from cases import values
from harness import Oracle, Server
from harness.oracle import tally

# Of the matrix `x`. `rows`, `columns` and `places` are random indices along its axes and into its elements.
MOVEMENT = {
    "slice": ["x[::2, ::2]", "x[::-1, ::-1]", "x[1:, 3:-2]", "x.ravel()[1:]"],
    "broadcast": ["broadcast_to(x[1], x.shape)", "broadcast_to(x[:, 1:2], x.shape)"],
    "transpose": ["x.T", "transpose(x[:, :120].reshape(-1, 3, 40), (2, 0, 1))"],
    "concat": ["concat([x, x[:, :5], x[::-1]], 1)", "concat([x[:3], x])"],
    "triangle": ["tril(x)", "triu(x, 7)"],
    "take": [
        "take(x, rows, 0)",
        "take(x, columns, 1)",
        "take(x, places)",
        "take(x, 2 * places, mode='clip')",
    ],
    "delete": ["delete(x, rows[:9], 0)", "delete(x, columns[:9], 1)", "delete(x, places[::10])"],
    "scatter": ["y = x.ravel(); y[places] = y[::-1][: len(places)]; y", "x[rows[::2]] = x[0]; x"],
    "sort": ["sort(x, None)", "sort(x)", "sort(x, 0)"],
    "argsort": ["argsort(x, None)", "argsort(x, descending=True)"],
    "search": ["searchsorted(sort(x, None), x[::3], 'right')"],
}
# On values so small that their sums are exact in any order.
ARITHMETIC = {
    "map": ["where(x > x[::-1], x + x[0], x[:, :1])", "x + x"],
    "diff": ["diff(x)", "diff(x, 3, 0)"],
    "nonzero": ["argwhere(x)", "flatnonzero(x.T == 1)", "x[x > 0]"],
    "reduce": ["sum(x)", "sum(x, 0)", "sum(x, 1)", "np.max(x, 0)", "argmin(x, 1)", "np.any(x == 3, 1)"],
    "scan": ["cumsum(x)", "cumsum(x, 0)", "cumsum(x, 1)"],
    "scatter-add": ["bincount(places % 5003, x.real.ravel()[: len(places)])", "bincount(places % 3)"],
    "matmul": ["x[:67] @ x.T + False", "x @ x[0] + False"],
}
PROGRAMS = MOVEMENT | ARITHMETIC
DTYPES = ["uint8", "float16", "float32", "int64", "complex128"]

# Fast paths start at 16,384 elements, and some need rows of a multiple of four.
SHAPES = [(131, 257), (132, 260)]
BINDING = 65536


@pytest.fixture(scope="module")
def banked_check(gpu):
    with Server(env={"ARRAYD_GPU_SIMULATE": f"binding={BINDING}"}, device="gpu") as server:
        yield Oracle(server)


def compare(check, kernel, dtype, shapes):
    rng, moves = np.random.default_rng(0), kernel in MOVEMENT
    with tally() as case:
        for shape in shapes:
            x = values.array(rng, np.dtype(dtype), shape, "wild" if moves else "small")
            indices = {
                "rows": rng.integers(-len(x), len(x), len(x) + 2),
                "columns": rng.integers(0, shape[1], shape[1]),
                "places": rng.integers(-x.size, x.size, x.size // 2 + 1),
            }
            for expr in PROGRAMS[kernel]:
                with case():
                    check(expr, nan_bits=moves, x=x, **{k: v for k, v in indices.items() if k in expr})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", PROGRAMS)
def test_a_kernel_agrees_with_numpy(gpu_check, kernel, dtype):
    compare(gpu_check, kernel, dtype, SHAPES)


# Two or three banks. A kernel can bind about 30 in all, and int8 has sums and indices eight times its size.
@pytest.mark.parametrize(("dtype", "rows"), [("int8", 280), ("float32", 160), ("float64", 80)])
@pytest.mark.parametrize("kernel", PROGRAMS)
def test_a_kernel_agrees_with_numpy_across_banks(banked_check, kernel, dtype, rows):
    compare(banked_check, kernel, dtype, [(rows + 1, 257), (rows, 260)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("window", ["bartlett(", "blackman(", "hamming(", "hanning(", "kaiser(beta=14, M="])
def test_a_long_window_agrees_with_numpy_and_is_symmetric(gpu_check, banked_check, gpu, window, dtype):
    for length in (40_001, 40_004):
        call = f"{window}{length}, dtype={dtype})"
        for check in (gpu_check, banked_check):
            # As in cases/windows.py, errors are measured in last places of 1.
            check(f"{call} + 2", ulps=16 if "kaiser" in window else 1)
        made = gpu.run(call)
        assert made.tobytes() == made[::-1].tobytes()
