"""The moving windows: their accuracy, their work, and the same bits however they are scheduled.

cases/moving.py compares small tensors of every dtype with bottleneck, and test_climate.py has many files.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from harness import Server, assert_same, stores
from harness.grouped import FUNCTIONS, STATISTICS
from harness.mounts import refused
from harness.usage import measure

# Each with the axis, the window, and chunks.
SHAPES = [
    ((900_000,), 0, 5, (70_000,)),
    ((900_000,), 0, 40_000, (70_000,)),
    ((400, 40, 90), 0, 31, (1, 40, 90)),
    ((400, 40, 90), 0, 150, (100, 16, 30)),
    ((700, 1500), 1, 64, (100, 400)),
    ((3, 300, 1500), 1, 17, (2, 50, 1500)),
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A server with little memory and three threads, and the folder of its mount."""
    folder = tmp_path_factory.mktemp("moving")
    with Server("--mount", f"m={folder}", "--memory", "16MiB", "--threads", "3") as server:
        yield server, folder


@pytest.mark.parametrize(("shape", "axis", "window", "chunks"), SHAPES)
def test_chunks_slices_and_threads_change_no_bit(server, small, seed, shape, axis, window, chunks, subtests):
    tight, folder = small
    rng = np.random.default_rng([seed, window])
    x = rng.normal(10, 1, shape).astype(np.float32)
    x[rng.random(shape) < 0.05] = np.nan
    stores.write(folder / str(window), x, chunks)
    for statistic in rng.choice(STATISTICS, 2, replace=False):
        with subtests.test(statistic=statistic):
            call = f"move_{statistic}(x, {window}, {window * 4 // 5}, {axis})"
            whole = server.run(call, x=x)
            assert_same(whole, eval(call, {**FUNCTIONS, "x": x}), ulps=1)
            assert_same(tight.run(f"x = load('m/{window}'); {call}"), whole)
            assert_same(server.run(f"x = x * 1; {call}[::-1].T[2::3]", x=x), whole[::-1].T[2::3])


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("columns", [1, 20])
def test_a_window_forgets_what_has_left_it(server, statistic, columns):
    x = np.random.default_rng(0).integers(0, 100, (300, columns)) + 2.0**30
    x[[20, 90, 93, 200]] = np.array([1e150, np.inf, -np.inf, -1e100])[:, None]
    with np.errstate(invalid="ignore"):
        exact = getattr(np, statistic)(sliding_window_view(x.astype(np.longdouble), 7, axis=0), axis=-1)
    assert_same(server.run(f"move_{statistic}(x, 7, axis=0)[6:]", x=x), exact.astype(np.float64), ulps=16)


@pytest.mark.parametrize("shape", [(2_000_000,), (2000, 1000)])
def test_the_work_does_not_grow_with_the_window(start_server, shape):
    server = start_server()
    expr = "move_max(sqrt(arange(2_000_000.0)).reshape(shape), window, axis=0)"
    short, long = (
        measure(server, lambda window=window: server.run(expr, shape=shape, window=window))
        for window in (3, shape[0] // 10)
    )
    assert long.work < 2 * short.work


def test_a_slice_reads_only_its_halo(small):
    tight, folder = small
    x = np.arange(200_000.0).reshape(200, 1000)
    stores.write(folder / "rows", x, (1, 1000))
    usage = measure(tight, lambda: tight.run("move_sum(load('m/rows'), 10, axis=0)[100:105]"))
    assert_same(usage.result, FUNCTIONS["move_sum"](x, 10, axis=0)[100:105])
    assert usage.chunks == 14


def test_a_gradient_is_refused(server):
    with refused("invalid_argument", match="no gradient rule for a moving window"):
        server.run("x = ones(3); grad(sum(move_mean(x, 2, 1)), x)")
