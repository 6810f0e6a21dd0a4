"""The work of a program grows in step with its length, and its memory does not grow at all."""

import httpx
import numpy as np
import pytest

from harness import Refusal, Server, assert_same, reference, stores
from harness.drills import MIB, SMALL
from harness.long_programs import LongProgram
from harness.metrics import scrape
from harness.mounts import fetch
from harness.usage import measure
from harness.waiting import eventually

# Planning a stage takes as long as this much work.
STAGE = 16 * 1024


@pytest.fixture(scope="module")
def small():
    with Server(*SMALL) as server:
        yield server


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "m").mkdir()
    flags = "--mount", f"m={folder / 'm'}", "--data-dir", str(folder / "data")
    with Server("--memory", "64MiB", "--threads", "2", *flags) as server:
        yield server, folder / "m"


def checked(server, expr, ulps=0, /, **inputs):
    usage = measure(server, lambda: server.run(expr, **inputs))
    assert_same(usage.result, reference.evaluate(expr, inputs), ulps=ulps)
    return usage


def cost(usage):
    return usage.work + STAGE * usage.stages


def assert_linear(short, long):
    """`long` has four times the steps of `short`. Quadratic growth would make it sixteen times the cost."""
    assert cost(long) <= 5 * cost(short)


@pytest.mark.parametrize(
    "line",
    [
        "x[{k}] += 1",
        "x[{k}] = x[{j}] + x[{k}]",
        "t = x[{k}]; x[{k}] = x[{j}]; x[{j}] = t",
        "s = s + x[{j}]; x[{k}] = s % 7",
        "x[{k} : {k} + 2] = x[{j} : {j} + 2] * 2 % 1000",
        "x[[{k}, {j}]] = s",
        "x[int(x[{j}]) % 1000] += 1",
    ],
)
def test_writes_to_one_array_take_linear_work_and_one_buffer(small, line):
    def run(count):
        lines = (line.format(k=i * 7919 % 99_990, j=i * 31 % 99_990) for i in range(count))
        return checked(small, "\n".join(["x = arange(100000.); s = x[3]", *lines, "x, s"]))

    short, long = run(250), run(1000)
    assert_linear(short, long)
    # A copy of the array for each write would be 800 MB.
    assert long.work < 100 * MIB


def test_a_long_program_stops_at_its_deadline_and_holds_nothing(small):
    lines = (f"x[{i * 7919 % 100000}] += x[::7].sum()" for i in range(14_000))
    with pytest.raises(Refusal, match="deadline_exceeded"):
        small.request({"expr": "\n".join(["x = arange(100000.)", *lines, "x"]), "timeout": 0.05})
    eventually(lambda: scrape(small)["memory_used_bytes"] < MIB)


def test_a_chain_of_gathers_holds_only_its_last_links(small):
    def run(count):
        return checked(small, "i = arange(100000) * 7 % 100000; x = i\n" + "x = x[i]\n" * count + "x")

    short, long = run(100), run(400)
    assert_linear(short, long)
    assert long.peak_bytes < 12 * MIB


def test_k_means_takes_linear_work(small):
    points = np.random.default_rng(0).integers(0, 1000, (20_000, 2))
    turn = """
labels = argmin(((p[:, None] - c) ** 2).sum(axis=2), axis=1)
count = maximum(bincount(labels, minlength=8), 1)
c = stack([bincount(labels, p[:, 0], 8), bincount(labels, p[:, 1], 8)], axis=1) // count[:, None]
"""
    short, long = (checked(small, "c = p[:8] * 1.0" + turn * count + "c", p=points) for count in (5, 20))
    assert_linear(short, long)
    assert long.peak_bytes < 2 * short.peak_bytes + 2 * MIB


@pytest.mark.parametrize("ending", ["{names}", "stack([{names}])", "stack([{names}]).sum(axis=1)", "{saves}"])
def test_each_link_of_a_chain_is_computed_once(small, ending):
    def run(count):
        names = [f"x{link}" for link in range(1, count + 1)]
        links = "".join(f"x{link + 1} = (x{link} * x{link} + 1) % 1021\n" for link in range(count))
        saves = "; ".join(f"save('{name}', {name})" for name in names) + f"; x{count}"
        expr = "x0 = arange(100000)\n" + links + ending.format(names=", ".join(names), saves=saves)
        usage = measure(small, lambda: small.run(expr))
        assert_same(usage.result, reference.evaluate(expr, {}, {}))
        small.http.delete("/v1/arrays?prefix=x")
        return usage

    assert_linear(run(25), run(100))


def test_returned_links_are_freed_as_they_are_sent(tiny):
    links = "".join(f"x{link + 1} = (x{link} * x{link} + 1) % 1021\n" for link in range(40))
    usage = checked(tiny[0], "x0 = arange(500000)\n" + links + ", ".join(f"x{link}" for link in range(41)))
    assert usage.peak_bytes < 16 * MIB


@pytest.mark.parametrize(
    "expr",
    [
        "cumsum(arange(12 * 10**6))",
        "cumsum(arange(9 * 10**6) * 0.1)",
        "diff(cumsum(cumsum(arange(9 * 10**6) % 7)))",
        "cumsum(arange(9 * 10**6))[::-1]",
        "cumsum(arange(10**7).reshape(-1, 500) % 9, axis=0)",
        "cumsum(arange(10**7).reshape(2, -1) * 0.1, axis=1)",
        "cumsum(arange(3 * 10**7) % 5).max()",
        "cumsum(arange(3 * 10**7) % 5)[-3:]",
        "cumsum(arange(3 * 10**7) % 5)[::1000]",
    ],
)
def test_a_scan_larger_than_memory_streams(tiny, expr):
    usage = measure(tiny[0], lambda: fetch(tiny[0], expr))
    assert_same(usage.result, np.asarray(reference.evaluate(expr, {})))
    assert usage.peak_bytes <= usage.estimated_bytes


def test_the_work_of_a_streamed_scan_is_linear(tiny):
    short, long = (
        checked(tiny[0], f"cumsum(arange({size}) % 5)[::-1][::100]") for size in (10**7, 4 * 10**7)
    )
    assert_linear(short, long)


# A stepped slice ends short of a chunk's end, so the next part reads that chunk again to bring the totals up.
@pytest.mark.parametrize(
    ("expr", "passes"),
    [("cumsum(x, axis=0)", 1), ("cumsum(x, axis=0).max(axis=0)", 1), ("cumsum(x)[::1000]", 2)],
)
def test_a_scan_of_an_array_in_storage_carries_its_totals(tiny, expr, passes):
    (server, folder), x = tiny, np.arange(12 * 10**6).reshape(-1, 2000) % 251
    stores.build_once(folder / "scanned", lambda path: stores.write(path, x, (50, 2000)))
    usage = measure(server, lambda: fetch(server, f"x = load('m/scanned'); {expr}"))
    assert_same(usage.result, reference.evaluate(expr, {"x": x}))
    assert usage.chunks <= passes * 120


@pytest.mark.parametrize(
    ("expr", "chunks"), [("trace(x)", 40), ("diagonal(x, 150)", 77), ("einsum('ii', x)", 40)]
)
def test_a_diagonal_reads_only_the_chunks_that_it_crosses(tiny, expr, chunks):
    (server, folder), tiles = tiny, np.random.default_rng(0).integers(0, 1000, (5, 100, 100))
    choice = np.arange(1600).reshape(40, 40) % 5
    stores.build_once(folder / "square", lambda path: stores.tiled(path, tiles, choice, zarr_format=2))
    x = tiles[choice].swapaxes(1, 2).reshape(4000, 4000)
    usage = measure(server, lambda: server.run(f"x = load('m/square'); {expr}"))
    assert_same(usage.result, reference.evaluate(expr, {"x": x}))
    assert usage.chunks <= chunks


def test_a_permutation_of_an_array_larger_than_memory_takes_a_few_passes(tiny):
    server, x = tiny[0], "(arange(4096 * 3000) % 1009).reshape(4096, -1)"
    server.run(f"save('rows', {x})")
    once = measure(server, lambda: server.run("load('rows').sum()")).chunks
    usage = measure(server, lambda: fetch(server, "load('rows')[arange(4096) * 1237 % 4096]"))
    assert_same(usage.result, reference.evaluate(f"{x}[arange(4096) * 1237 % 4096]", {}))
    assert usage.chunks <= 6 * once


def test_a_table_that_does_not_fit_is_computed_once(tiny):
    at = np.random.default_rng(0).integers(0, 2 * 10**6, 200_000)
    fits, too_large = (checked(tiny[0], f"(arange({k * 2 * 10**6}) * 3)[at * {k}]", at=at) for k in (1, 8))
    assert cost(too_large) <= 10 * cost(fits)


@pytest.mark.parametrize("size", [3000, 100_000])
def test_four_times_the_steps_of_a_random_program_cost_four_times_the_work(small, seed, effort, size):
    for number in range(12 * effort):
        program = LongProgram.draw(seed + number, size)
        short, long = checked(small, program.text(6)), checked(small, program.text(24))
        assert cost(long) <= 5 * cost(short), program


@pytest.mark.parametrize("expr", ["(a - sort(a[::8])[9])[at]", "(a - a.max())[at]"])
def test_what_is_behind_a_table_that_does_not_fit_is_computed_once(small, expr):
    def run(count):
        at = np.random.default_rng(0).integers(0, 12 * 10**6, count)
        return checked(small, f"a = (arange(24 * 10**6, dtype=int32) * 7) & 1023; {expr}", at=at)

    assert cost(run(200)) <= 1.5 * cost(run(10))


def test_a_chain_of_tables_that_do_not_fit_is_linear_or_refused(small, tiny):
    at = np.random.default_rng(0).integers(0, 10**9, 20)

    def run(count):
        expr = "b = arange(10**9); x = b\n" + "x = b + x[at].sum() % 7\n" * count + "x[0]"
        usage, offset = measure(small, lambda: small.run(expr, at=at)), 0
        for _ in range(count):
            offset = (at + offset).sum() % 7
        assert usage.result == offset
        return usage

    assert_linear(run(50), run(200))
    with pytest.raises(Refusal, match=r"too_large.*--memory"):
        tiny[0].run("b = arange(10**7); x = b\n" + "x = x[b * 7 % 10**7]\n" * 100 + "x[:5]")


def test_a_stream_is_refused_before_it_begins_for_a_line_in_its_middle(tiny):
    lines = "sort(-arange(2 * 10**7).reshape(2, -1)).ravel()"
    with pytest.raises(Refusal, match="too_large"):
        tiny[0].run(f"concatenate([zeros(4 * 10**6, int64), {lines}, zeros(10**8, int64)]).astype(int8)")


def test_a_scan_that_has_far_to_catch_up_stops_with_its_client_and_blocks_nobody(small):
    with pytest.raises(httpx.ReadTimeout):
        small.http.post("/v1/run", json={"expr": "cumsum(arange(10**13))[-1]"}, timeout=0.3)
    eventually(lambda: scrape(small)["requests_running"] == 0 and scrape(small)["memory_used_bytes"] < MIB)


@pytest.mark.parametrize(
    "line", ["x[{k}, 3] += 1", "x[[{k}, 7]] = x[[7, {k}]]", "x = (x + x.max(axis=0)) & 1023"]
)
def test_a_long_program_reads_a_small_array_in_storage_once(tiny, line):
    (server, folder), x = tiny, np.arange(160_000).reshape(400, 400) % 251
    stores.build_once(folder / "grid", lambda path: stores.write(path, x, (100, 100)))

    def run(count):
        expr = "".join(line.format(k=i * 37 % 400) + "\n" for i in range(count)) + "x"
        usage = measure(server, lambda: server.run(f"x = load('m/grid')\n{expr}"))
        assert_same(usage.result, reference.evaluate(expr, {"x": x}))
        return usage

    assert_linear(run(50), run(200))


@pytest.mark.parametrize(
    "expr",
    [
        "take_along_axis(x, argmax(x, 0)[None], 0)",
        # Hundreds of small pieces of one array, all of which are materialised for one task.
        "ravel(x)[arange(324) * 7919 % 730 * 32400]",
    ],
)
def test_a_gather_from_all_over_an_array_in_storage_reads_it_a_few_times(start_server, tmp_path, expr):
    x = np.random.default_rng(0).integers(0, 10**6, (730, 180, 180)).astype(np.float32)
    stores.write(tmp_path / "x", x, (30, 60, 60), compressors=None)
    server = start_server("--mount", f"m={tmp_path}", "--memory", "48MiB", "--threads", "2")
    usage = measure(server, lambda: server.run(f"x = load('m/x'); {expr}"))
    assert_same(usage.result, reference.evaluate(expr, {"x": x}))
    assert usage.chunks <= 3.5 * 225
    assert usage.stages <= 100_000


def test_slabs_grow_to_hold_several_lines_that_each_cross_all_chunks(start_server, tmp_path):
    x = np.arange(300_000 * 32).reshape(-1, 32) % 251
    stores.write(tmp_path / "x", x, (8192, 32), compressors=None)
    server = start_server("--mount", f"m={tmp_path}", "--memory", "32MiB", "--threads", "2")
    assert_same(fetch(server, "cumsum(load('m/x').T, 1)"), np.cumsum(x.T, 1))
