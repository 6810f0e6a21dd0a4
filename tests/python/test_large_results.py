"""A saved result of 8 MiB or more is written by other code than a small one, and has NumPy's bits too."""

import numpy as np
import pytest

from harness import Server, assert_same

DTYPES = ["uint8", "int16", "float32", "float64", "complex128"]

# `m` has long rows that begin anywhere in a cache line, and `v` has its elements.
MOVES = [
    "m[::-1, ::-1]",
    "m[:, 1::2]",
    "m[:, ::3]",
    "v[3::4]",
    "v[::-5]",
    "broadcast_to(m[:, :1], m.shape)",
    "m[:, 1:].reshape(len(m), -1, 3)[::2, ::2]",
    "m[:, 1:].reshape(len(m), -1, 3)[::-1, ::-1]",
    "m.T",
    "v[: len(v) // 3 * 3].reshape(-1, 3).T",
    "v[: len(v) // 4 * 4].reshape(-1, 4).T",
    "take(v[: len(v) // 64 * 64].reshape(-1, 64), picks % (len(v) // 64), axis=0)",
    "delete(v, picks)",
    "where(m[:, 1:] == m[:, :-1], m[:, :1], m[::-1, 1:])",
    "m + m[0]",
    "diff(m)",
    "diff(m, 2)",
    "diff(v, 3)",
    "diff(m, 3, axis=0)",
    "diff(m, 5)",
    "diff(m[:, :300], 2, axis=0)",
    "cumsum(m, axis=1, dtype=m.dtype)",
]


@pytest.fixture(scope="module", params=[1, 3])
def threaded(request):
    with Server("--threads", str(request.param)) as server:
        yield server


def check_saved(server, expr, **inputs):
    loads = "".join(f'{name} = load("{name}"); ' for name in inputs)
    server.run(f'{loads}save("out", {expr}); 0')
    assert_same(server.run('load("out")'), eval(expr, vars(np) | inputs))


def store(server, **inputs):
    for name, array in inputs.items():
        server.put(name, array)
    return inputs


@pytest.mark.parametrize("dtype", DTYPES)
def test_moves_and_differences(threaded, dtype):
    rng, itemsize = np.random.default_rng(0), np.dtype(dtype).itemsize
    m = (rng.random((41_000_000 // itemsize // 3331, 3331)) * 250).astype(dtype)
    inputs = store(threaded, m=m, v=m.ravel(), picks=rng.integers(-m.size, m.size, 300_001))
    for expr in MOVES:
        check_saved(threaded, expr, **inputs)


@pytest.mark.parametrize("share", [0.02, 0.15, 0.9])
@pytest.mark.parametrize("shape", [(-1,), (-1, 4999), (-1, 7), (-1, 3, 1001), (-1, 2, 3, 640)])
def test_indices_of_a_mask(threaded, shape, share):
    count = round(1.2e6 / share / len(shape)) // np.prod(shape[1:], dtype=int) * np.prod(shape[1:], dtype=int)
    inputs = store(threaded, mask=np.random.default_rng(1).random(count, np.float32).reshape(shape) < share)
    for expr in ["argwhere(mask)", "nonzero(mask)[0]", "nonzero(mask)[-1]"]:
        check_saved(threaded, expr, **inputs)


def test_a_far_angle_among_near_ones(threaded):
    x = np.zeros(3_000_001, np.float32)
    x[1::70_001] = 1e20
    store(threaded, x=x)
    threaded.run('save("out", sin(load("x"))); 0')
    assert_same(threaded.run('load("out")'), np.sin(x.astype(float)).astype(np.float32), ulps=1)


@pytest.mark.parametrize(
    "expr",
    [
        "(c - b) - (b - a)",
        "(b - a) - (c - b)",
        "(c - b) - (a - b)",
        "(c - b) - (b - a) + (c - b)",
        "((a - a) - (a - a)) - ((a - a) - (a - b))",
        "((c * 2 - b) - (b - a * a)) * ((a - b) - (b - c))",
    ],
)
def test_only_true_differences_are_taken_as_one_step(check, expr):
    a, b, c = np.random.default_rng(2).standard_normal((3, 5001), np.float32)
    check(expr, a=a, b=b, c=c)
