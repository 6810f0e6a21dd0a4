"""One request neither outgrows the budget unseen, nor keeps the pool from others."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from harness import Refusal, assert_same
from harness.drills import MIB, SMALL, peak_rss
from harness.waiting import eventually


@pytest.fixture
def small(start_server):
    return start_server(*SMALL)


def test_a_plan_does_not_double_with_each_step(small):
    program = "x = arange(2**24);" + "n = len(x) // 2; x = x[:n] + x[n:];" * 20 + "x[:3]"
    assert_same(small.run(program), np.arange(2**24).reshape(-1, 16).sum(axis=0)[:3])
    assert peak_rss(small) < 320 * MIB


def test_a_tile_for_every_element_takes_no_memory(small):
    program = "sort((arange(3 * 10**7)[:, None] == arange(10**5) * 7).any(1))[:3]"
    with pytest.raises(Refusal, match="deadline_exceeded"):
        small.request({"expr": program, "timeout": 1})
    assert peak_rss(small) < 320 * MIB


def test_freed_plans_make_room_for_buffers(small):
    assert small.run("len(tuple(arange(95000)))") == 95000
    assert small.run("x = zeros(3 * 10**7); x[[1, 2, 4]] = 1; x.sum()") == 3
    assert peak_rss(small) < 320 * MIB


def test_freed_small_arrays_make_room_for_buffers(small):
    for batch in range(6):
        small.run("; ".join(f"save('small/{batch}/{i}', full(6000, {i}))" for i in range(400)))
    small.http.delete("/v1/arrays?prefix=small/")
    assert small.run("x = zeros(3 * 10**7); x[[1, 2, 4]] = 1; x.sum()") == 3
    assert peak_rss(small) < 320 * MIB


def test_loaded_arrays_count_toward_what_could_never_fit(small):
    small.run("save('line', -arange(15 * 2**20))")
    with pytest.raises(Refusal, match=r"too_large.*--memory"):
        small.run("sort(load('line'))[::1000]")


@pytest.mark.parametrize(
    ("program", "code"),
    [
        ("tuple(arange(200000))", "too_large"),
        ("x = zeros(2 * 10**7); x[[1, 2, 4]] = 1; y = x + 1; y[[1, 2, 5]] = 2; x @ y", "too_large"),
        ("; ".join(f"save('{name}', ones(10**7))" for name in "abcd"), "storage_full"),
    ],
)
def test_what_could_never_fit_is_not_told_to_retry(small, program, code):
    with pytest.raises(Refusal, match=code):
        small.run(program)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("tril(ones((10**4, 10**4), int64)).ravel()[::10001].sum()", 10**4),
        ("x = arange(10**8); x[x % 2 == 0][:: 10**4].sum()", np.arange(0, 10**8, 2 * 10**4).sum()),
        ("x = arange(5 * 10**7); x[x >> 1].sum()", 25 * 10**6 * (25 * 10**6 - 1)),
        ("x = arange(5 * 10**7); x[(x << 3) & (2**25 - 1)][:3]", [0, 8, 16]),
        ("cumsum(arange(10**12))[:4]", [0, 1, 3, 6]),
        ("sort(-arange(4 * 10**7).reshape(400, -1))[:, -1].sum()", -(10**5) * 399 * 200),
        ("x = zeros(10**12, int64); x[::-3] = 1; x[:5]", [1, 0, 0, 1, 0]),
    ],
)
def test_sparse_reads_and_writes_of_arrays_beyond_memory(small, program, expected):
    assert_same(small.run(program), np.array(expected))


def test_a_write_by_index_reuses_the_array_that_it_replaces(small):
    assert small.run("x = zeros(2 * 10**7); x[[1, 2, 4]] = 1; x[[1, 2, 5]] = 2; x[7:9] = 3; x.sum()") == 13


def test_a_long_request_lets_others_through(small):
    process = psutil.Process(small.pid)
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(small.request, {"expr": "ones(2**50).sum()", "timeout": 5})
        eventually(lambda: process.cpu_times().user > 0.3)
        assert_same(small.run("arange(10**6) * 2"), np.arange(10**6) * 2)
        assert not endless.done()
        with pytest.raises(Refusal, match="deadline_exceeded"):
            endless.result()


def test_a_fused_reduction_allocates_nothing_that_grows_with_its_inputs(start_server):
    # The stored arrays leave 8 MiB, a sixteenth of one of them.
    server = start_server("--memory", "264MiB", "--max-stored", "257MiB", "--threads", "2")
    server.run("save('v', full(2**25, 3, float32)); save('w', full(2**25, 4, float32))")
    total = server.run("v, w = load('v'), load('w'); sqrt(v*v + w*w).sum()")
    assert_same(total, np.float32(5 * 2**25))
