"""Tiles that share a compiled program, writes, and what a plan says of its schedule."""

import itertools

import numpy as np
import pytest

from harness import assert_same, reference, stores
from harness.mounts import fetch
from harness.usage import measure


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_tiles_within_the_rows_of_a_reshape_read_their_own_elements(check, rows):
    # With round lengths, the first and last tiles can have offsets a multiple of their distance apart.
    for columns in range(60_000, 240_000, 10_000):
        v = np.arange(columns, dtype=np.float64)
        check("(m + v).ravel() * 2", m=np.zeros((rows, columns)), v=v)


@pytest.mark.parametrize(
    "expr",
    [
        "x = a * 2; x[200000] = -100; x + x[::-1]",
        "x = concatenate([a[:200000], zeros(10), a[200010:]]) * 2; x + x[::-1]",
        "x = a * 2; concatenate([x[:150000], -x[150000:250000], x[250000:]]) + 1",
        "x = a.reshape(400, -1) + 0; x[100:300:7] = 5; x * 2",
        "x = a.reshape(400, -1) + 0; x[:, 3] = a[:400]; x[::-1] * x",
        "(a.reshape(4, -1).T * 2).ravel()[::-1] + a",
    ],
)
def test_tiles_between_two_that_are_alike_may_differ(server, expr):
    a = np.arange(400_000.0)
    server.run(f"{expr.rpartition(';')[0] or '0'}; save('tiled', {expr.rpartition(';')[2]})", a=a)
    assert_same(server.get("tiled"), reference.evaluate(expr, {"a": a}))


def test_a_stepped_slice_of_a_stepped_write(check):
    x = np.arange(60.0).reshape(3, 20)
    for written, read in itertools.product(
        ["1::3", "::-2", "18:2:-5", "4:9"], ["::2", "::-3", "5:19:4", "7"]
    ):
        check(f"y = x + 0; y[1:, {written}] = -x[:2, {written}]; y[:, {read}]", x=x)


def test_a_plan_gives_the_memory_and_the_reads_of_a_run(start_server, tmp_path):
    x = np.arange(8 * 10**6).reshape(-1, 2000) % 251
    stores.write(tmp_path / "x", x, (100, 500))
    server = start_server("--mount", f"m={tmp_path}", "--memory", "64MiB", "--threads", "2")
    for expr, chunks in [("x.sum(axis=0)", 160), ("x[:100, :600].max()", 2), ("x - x.max(axis=0)", 320)]:
        program = f"x = load('m/x'); {expr}"
        schedule = server.plan(program)["schedule"]
        usage = measure(server, lambda program=program: fetch(server, program))
        assert_same(usage.result, np.asarray(reference.evaluate(expr, {"x": x})))
        assert schedule["read_chunks"] == pytest.approx(chunks, rel=0.05)
        assert schedule["read_bytes"] == pytest.approx(chunks * 100 * 500 * 8, rel=0.05)
        assert usage.chunks <= chunks
        assert usage.peak_bytes <= usage.estimated_bytes == pytest.approx(schedule["peak_bytes"], abs=2**20)


def test_a_plan_says_why_a_run_would_be_refused(server):
    plan = server.plan("sort(-arange(10**13))")
    assert plan["outputs"][0]["shape"] == [10**13]
    assert (plan["schedule"]["peak_bytes"], "--memory" in plan["schedule"]["refusal"]) == (None, True)


def test_a_slab_that_needs_more_than_its_samples_does_not_end_the_reply(start_server, tmp_path):
    m = np.arange(6 * 10**6).reshape(3000, 2000)
    stores.write(tmp_path / "m", m, (250, 300))
    server = start_server("--mount", f"z={tmp_path}", "--memory", "32MiB", "--threads", "3")
    assert_same(fetch(server, "m = load('z/m'); m[:2000] + m[:2000].T"), m[:2000] + m[:2000].T)
