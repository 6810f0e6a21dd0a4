"""Sorting, selecting and counting at sizes that are cut into tiles and buckets."""

import numpy as np
import pytest

from cases import values
from harness import Refusal, assert_same

LONG = 300_007


def line(pattern, dtype):
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    if pattern in ("wild", "small"):
        return values.array(rng, dtype, (LONG,), pattern)
    if pattern == "clustered":
        # Far outliers leave the others to be told apart by their last bits.
        return np.append(1 + rng.integers(0, 5000, LONG - 2) * 2.0**-52, [-1e30, 1e30]).astype(dtype)
    return {"constant": np.ones(LONG), "falling": np.arange(LONG)[::-1]}[pattern].astype(dtype)


LINES = [
    *(
        ("wild", dtype)
        for dtype in ("int8", "float16", "uint32", "float32", "int64", "float64", "complex128")
    ),
    *(("small", "int64"), ("clustered", "float64"), ("constant", "float32"), ("falling", "int32")),
]


@pytest.mark.parametrize(("pattern", "dtype"), LINES)
def test_a_long_line_is_sorted_stably(check, pattern, dtype):
    check("sort(x), argsort(x), top_k(x, 100).indices", nan_bits=True, x=line(pattern, dtype))


@pytest.mark.parametrize(("pattern", "dtype"), LINES)
def test_a_long_line_is_partitioned(server, pattern, dtype):
    x, kth = line(pattern, dtype), [0, 1234, LONG // 2, LONG // 2 + 1, LONG - 1]
    parted, indices = server.run(f"partition(x, {kth}), argpartition(x, {kth})", x=x)
    order = np.argsort(x, stable=True)
    for part in np.split(np.arange(LONG), sorted({*kth, *(k + 1 for k in kth)})):
        assert_same(np.sort(indices[part]), np.sort(order[part]))
        np.testing.assert_array_equal(np.sort(parted[part]), x[order[part]])


def test_a_partition_does_not_depend_on_the_threads(start_server):
    expr, x = "partition(x, 1000), argpartition(x, 200000)", line("wild", "float32")
    one, many = (start_server("--threads", threads).run(expr, x=x) for threads in ("1", "5"))
    assert_same(many, one, nan_bits=True)


@pytest.mark.parametrize(
    "expr",
    [
        "sort(x, 0), argsort(x.reshape(-1, 3)), top_k(x, 5).values",
        "median(x), median(x, 0), percentile(x, [2, 98]), quantile(x, 0.3, axis=1)",
        "y = where(x > 1, nan, x); nanmedian(y), nanquantile(y, 0.9, axis=0)",
        "unique((x * 1000).astype(int32), True, True, True)",
        "unique(x.reshape(-1, 9) > 0, True, True, True, 0)",
        "searchsorted(sort(x[0]), x), isin(x, x[::7, 3]), interp(x, sort(x[0]), x[1])",
        "histogram(x, 100)",
        "histogram((x * 20).astype(int8), 7)",
        "histogram2d(x.reshape(-1), x.T.reshape(-1), (20, 31))",
        "k = abs(x * 50).astype(int16).reshape(-1); bincount(k), bincount(k, k)",
    ],
)
def test_many_tiles_agree_with_numpy(check, expr):
    check(expr, x=np.random.default_rng(2).standard_normal((603, 701), np.float32))


def test_an_estimator_of_bins_is_refused_by_name(server):
    with pytest.raises(Refusal, match=r"invalid_argument.*estimators.*auto"):
        server.run("histogram([1, 2], 'auto')")
