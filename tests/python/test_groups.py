"""`group_reduce`: its accuracy, its refusals, and the same bits however it is scheduled.

cases/groups.py compares small tensors of every dtype with flox, and test_climate.py has many files.
"""

import numpy as np
import pytest

from harness import Server, assert_same, stores
from harness.grouped import FUNCS, group_reduce
from harness.mounts import refused
from harness.usage import measure

# Each with the axis of the groups, and chunks.
SHAPES = [
    ((300_000,), 0, (30_000,)),
    ((700, 30, 50), 0, (9, 30, 50)),
    ((700, 30, 50), 0, (200, 7, 20)),
    ((900, 1100), 1, (100, 130)),
    ((3, 500, 700), 1, (2, 60, 700)),
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A server with little memory and three threads, and the folder of its mount."""
    folder = tmp_path_factory.mktemp("groups")
    with Server("--mount", f"m={folder}", "--memory", "16MiB", "--threads", "3") as server:
        yield server, folder


def draw_labels(rng, length):
    """Labels in no order, in a cycle, and sorted. Each leaves out some rows, and some groups are empty."""
    scattered = rng.integers(-1, 40, length)
    cycle = np.arange(length) // 3 % 50 - 1
    return [
        np.where(scattered == 7, -5, scattered),
        cycle,
        np.sort(rng.integers(-3, min(length // 4, 2000), length)),
    ]


@pytest.mark.parametrize(("shape", "axis", "chunks"), SHAPES)
def test_chunks_and_threads_change_no_bit(server, small, seed, shape, axis, chunks, subtests):
    tight, folder = small
    rng = np.random.default_rng([seed, *chunks])
    x = rng.normal(1, 1, shape).astype(np.float32)
    x[rng.random(shape) < 0.001] = np.nan
    name = "_".join(map(str, chunks))
    stores.write(folder / name, x, chunks)
    for labels in draw_labels(rng, shape[axis]):
        np.save(folder / f"{name}_{labels.max()}.npy", labels)
        for func in rng.choice([func for func in FUNCS if "median" not in func], 3, replace=False):
            with subtests.test(func=func, groups=labels.max()):
                call = f"group_reduce(x, labels, {str(func)!r}, {axis})"
                whole = server.run(call, x=x, labels=labels)
                assert_same(whole, group_reduce(x, labels, func, axis), ulps=1)
                loads = f"x = load('m/{name}'); labels = load('m/{name}_{labels.max()}.npy')"
                assert_same(tight.run(f"{loads}; {call}"), whole)
                assert_same(server.run(f"x = x * 1; {call}[::-2]", x=x, labels=labels), whole[::-2])


@pytest.mark.parametrize("func", ["median", "nanmedian"])
def test_medians_of_groups_of_any_sizes(server, small, seed, func):
    tight, folder = small
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 40, 50)).astype(np.float32)
    x[rng.random(x.shape) < 0.01] = np.nan
    stores.write(folder / func, x, (300, 10, 10))
    for labels in (rng.geometric(0.05, len(x)) - 2, np.arange(len(x)) // 7):
        expected = group_reduce(x[:, 0, :5], labels, func)
        streamed = tight.run(f"group_reduce(load('m/{func}'), labels, func)", labels=labels, func=func)
        assert_same(streamed[:, 0, :5], expected)
        assert_same(server.run("group_reduce(x, labels, func)", x=x, labels=labels, func=func), streamed)


def test_float32_is_summed_in_float64(server):
    x = np.random.default_rng(0).normal(280, 10, (11_000, 20)).astype(np.float32)
    exact = np.stack([x[start::2].sum(axis=0, dtype=np.longdouble) for start in (0, 1)])
    assert_same(server.run("group_reduce(x, arange(len(x)) % 2, 'sum')", x=x), exact.astype(np.float32))


def test_a_large_mean_costs_a_variance_nothing(server):
    noise = np.random.default_rng(0).integers(-1000, 1000, (6000, 3)) / 1024
    exact = np.stack([noise[start::2].var(axis=0, ddof=1, dtype=np.longdouble) for start in (0, 1)])
    actual = server.run("group_reduce(x, arange(len(x)) % 2, 'var', ddof=1)", x=noise + 2**40)
    assert_same(actual, exact.astype(np.float64), ulps=64)


def test_values_and_labels_larger_than_memory(small):
    tight, _ = small
    sums = tight.run("n = arange(5_000_000); group_reduce(n, n % 3 - 1, 'sum')")
    assert_same(sums, np.array([sum(range(start, 5_000_000, 3)) for start in (1, 2)]))


def test_the_work_does_not_grow_with_the_groups(start_server):
    server = start_server()
    expr = (
        "x = sqrt(arange(2_000_000.0)).reshape(4000, 500); group_reduce(x, arange(4000) * 7 % size, 'mean')"
    )
    few, many = (measure(server, lambda size=size: server.run(expr, size=size)) for size in (2, 1000))
    assert many.work < 2 * few.work


def test_a_slice_of_the_groups_reads_only_their_chunks(small):
    tight, folder = small
    x = np.arange(240_000.0).reshape(240, 1000)
    stores.write(folder / "rows", x, (1, 1000))
    usage = measure(tight, lambda: tight.run("group_reduce(load('m/rows'), arange(240) % 12, 'max')[3]"))
    assert_same(usage.result, x[231])
    assert usage.chunks == 20


@pytest.mark.parametrize(
    ("expr", "code", "message"),
    [
        ("group_reduce([1, 2], [0, 1], 'meen')", "invalid_argument", 'unknown func "meen".*mean'),
        ("group_reduce([1, 2], [0], 'sum')", "invalid_argument", "a label for each of the 2 positions"),
        ("group_reduce([1, 2], [[0, 1]], 'sum')", "invalid_argument", "labels must have one axis"),
        ("group_reduce([1, 2], [0.0, 1], 'sum')", "unsupported_dtype", "labels must be of integers"),
        ("group_reduce([1, 2], [0, 1], 'sum', size=-1)", "invalid_argument", "size: a length cannot be neg"),
        ("group_reduce([1, 2], [0, 1], 'sum', ddof=1)", "invalid_argument", "takes no ddof"),
        ("group_reduce([1], array([2**64 - 1], uint64), 'sum')", "too_large", "past the limit"),
        ("group_reduce([1], [2**62], 'sum')", "too_large", ""),
        ("group_reduce([1], [2**50], 'median')", "too_large", ""),
        ("x = ones(2); grad(sum(group_reduce(x, [0, 0], 'sum')), x)", "invalid_argument", "group_reduce"),
    ],
)
def test_a_refusal_names_its_cause(server, expr, code, message):
    with refused(code, match=message or None):
        server.run(expr)


@pytest.mark.parametrize("chunks", [(5, 7, 9, 2), (20, 1, 30, 3), (1, 25, 1, 1)])
def test_points_are_taken_from_their_own_chunks(small, seed, chunks):
    tight, folder = small
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, 25, 30, 3))
    name = "points_" + "_".join(map(str, chunks))
    stores.write(folder / name, x, chunks)
    rows, columns = rng.integers(-25, 25, 12), rng.integers(-30, 30, 12)
    rows[3], columns[3] = rows[0], columns[0]
    expr = f"load('m/{name}')[:, rows, columns]"
    usage = measure(tight, lambda: tight.run(expr, rows=rows, columns=columns))
    assert_same(usage.result, x[:, rows, columns])
    places = set(zip(rows % 25 // chunks[1], columns % 30 // chunks[2], strict=True))
    assert usage.chunks == len(places) * -(-20 // chunks[0]) * -(-3 // chunks[3])
