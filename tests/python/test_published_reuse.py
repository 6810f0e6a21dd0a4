"""A call that reuses an earlier call's schedule gives the bits of a fresh run, and plans nothing."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pytest

from cases.programs import draw_program
from harness import Refusal, assert_same
from harness.metrics import scrape
from harness.published import Programs, declare
from harness.waiting import eventually

INPUTS = {"x": declare("float32", None, 8), "k": declare("int64")}

PIPELINE = """
frames = lib.stride_tricks.sliding_window_view(x.ravel(), 16)[::8] * hanning(16).astype(float32)
power = abs(fft.rfft(frames)) ** 2
mel = log(power @ linspace(0, 1, 72, dtype=float32).reshape(9, 8) + 1e-6)
maximum(mel.mean(0) @ load("reuse/w") + 1, 0) @ load("reuse/w").T
"""

# No data decides how these are computed.
REUSED = [
    "x",
    "x.T[::-1], x[0], k",
    "x * k + 1",
    "x @ load('reuse/w')",
    "x - x.mean(axis=0), x.std(), cumsum(x)",
    "x * hanning(8) + sin(arange(8.0))[::-1]",
    "exp(arange(5.0)), x.sum()",
    "y = cos(arange(8.0)); y[2] = x[0, 0]; y[4:] += x[0, :4]; y",
    "x[0] = 5; x[:, 1] *= 2; x",
    "x[:, arange(8) ** 2 % 8] + x[:, arange(8) % 3 == 0].sum()",
    "where(x > 0, x, x * k).clip(-1, 1)",
    "sort(x, axis=1), x.argmax(axis=0)",
    "concatenate([x, x[::-1] * 2]).reshape(-1, 4)",
    "for i in range(3):\n    x = tanh(x @ load('reuse/w') + i)\nx",
    "w = zeros(8)\nfor i in range(8):\n    w[i] = i * i\nx * w",
    "y = zeros(8, float32)\nfor i in range(8):\n    y[i] = x[0, 7 - i] * 2\ny",
    "grad((x ** 2).sum(), x)",
    "x if len(x) > 4 else -x",
    "print(x.max()); x.min()",
    PIPELINE,
]

# These look at their inputs.
LOWERED = [
    "x[x > 0]",
    "x if x.sum() > 0 else -x",
    "x[:k]",
    "x[0, k]",
    "roll(x, k)",
    "x[0][argsort(x[0])[:k]]",
    "unique(round(x))",
    "n = 0\nwhile abs(x).max() > 0.1:\n    x = x / 2\n    n += 1\nn",
    "float(x[0, 0]) * 2",
    "hanning(k + 2) * x[0, 0]",
    "fft.fftfreq(4, k)",
    "linalg.inv(x[:2, :2])",
]


@pytest.fixture(scope="module")
def programs(server):
    server.put("reuse/w", np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32))
    return Programs(server)


def planned(server, action):
    """The stages that are planned while `action` runs."""
    before = scrape(server)["program_stages_total"]
    action()
    return scrape(server)["program_stages_total"] - before


def compare(programs, name, expr, **inputs):
    called, fresh = programs.outputs(name, **inputs), programs.server.request({"expr": expr}, **inputs)
    assert list(called) == list(fresh)
    assert_same(tuple(called.values()), tuple(fresh.values()), nan_bits=True)


def draw(seed, rows):
    return {
        "x": np.random.default_rng(seed).normal(size=(rows, 8)).astype(np.float32),
        "k": np.array(seed % 3 + 1),
    }


@pytest.mark.parametrize("expr", REUSED + LOWERED)
def test_a_call_equals_a_fresh_run(programs, expr):
    programs.publish("equal", expr, INPUTS)
    for seed, rows in enumerate([3, 3, 6, 3, 6, 3, 20_000, 20_000]):
        compare(programs, "equal", expr, **draw(seed, rows))
    if expr in REUSED:
        assert planned(programs.server, lambda: programs.outputs("equal", **draw(9, 3))) == 0


@pytest.mark.parametrize(("count", "large"), [(150, False), (4, True)])
def test_random_programs_equal_their_fresh_runs(programs, count, large, seed, effort):
    """The schedule is recorded in a call with other elements than those that are compared."""
    reused = 0
    drawn = (draw_program(f"published/{seed}/{index}", large=large) for index in range(1000 * effort))
    # Large programs take long, so none is spent on a mask or on indices, which rule a recording out.
    suited = (
        each
        for each in drawn
        if not (large and re.search(r"nonzero|where|take|delete|etitem|\[\(", each.expr))
    )
    for program in islice(suited, count * effort):
        programs.publish("drawn", program.expr, {name: {} for name in program.inputs})
        with suppress(Refusal):
            programs.outputs(
                "drawn", **{name: np.zeros_like(x, order="C") for name, x in program.inputs.items()}
            )
        inputs = {name: np.array(x, order="C") for name, x in program.inputs.items()}
        both = planned(programs.server, partial(compare, programs, "drawn", program.expr, **inputs))
        # Slabs and uneven tiles are planned when their turn comes, so a large call still plans some stages.
        reused += 2 * planned(programs.server, partial(programs.outputs, "drawn", **inputs)) < both
        programs.delete("drawn")
    assert reused > count * effort // 8


@pytest.mark.parametrize("expr", ["x * 2 - x.mean()", "concatenate([x, -x]).T", "x"])
def test_a_result_of_many_batches_is_streamed_from_each_calls_own_inputs(start_server, expr):
    programs = Programs(start_server("--memory", "64MiB"))
    programs.publish("long", expr, INPUTS)
    for seed in range(3):
        compare(programs, "long", expr, **draw(seed, 30_000))


def test_a_small_pipeline_runs_on_the_thread_that_received_it(programs):
    """A call that proves too much for that thread is counted twice."""
    rng = np.random.default_rng(0)
    mel, dense = rng.random((257, 40), np.float32), rng.random((3920, 128), np.float32)
    programs.put("reuse/mel", mel)
    programs.put("reuse/dense", dense)
    expr = """
frames = lib.stride_tricks.sliding_window_view(x, 400)[::160] * hanning(400).astype(float32)
spectrum = fft.rfft(frames, 512)
log((spectrum.real**2 + spectrum.imag**2) @ load("reuse/mel")).ravel() @ load("reuse/dense")
"""
    programs.publish("small", expr, {"x": declare("float32", None)})
    for _ in range(2):
        compare(programs, "small", expr, x=rng.random(16_000, np.float32))
    before = scrape(programs.server)["programs_total"]
    programs.call("small", x=rng.random(16_000, np.float32))
    assert scrape(programs.server)["programs_total"] - before == 1


def test_what_no_input_changes_is_computed_once(programs):
    programs.publish("folded", "x.sum() + sin(arange(100_000.0)).sum()", INPUTS)

    def work():
        before = scrape(programs.server)["program_work_total"]
        programs.call("folded", **draw(0, 3))
        return scrape(programs.server)["program_work_total"] - before

    assert work() > 100 * work()


def test_checks_of_data_are_made_in_every_call(programs):
    programs.publish("checks", "fft.fftfreq(4, k), x[0, k]", INPUTS)
    x = draw(0, 3)["x"]
    for k, code in [(0, "invalid_argument"), (8, "out_of_bounds")]:
        for _ in range(2):
            programs.outputs("checks", x=x, k=np.array(1))
        with pytest.raises(Refusal, match=code):
            programs.outputs("checks", x=x, k=np.array(k))


def test_plain_numbers_and_dtypes_tell_calls_apart(programs):
    programs.publish("plain", "x * k", {"x": {}, "k": {}})
    for x in (np.arange(3, dtype=np.int8), np.arange(3, dtype=np.uint8), np.ones((0, 2))):
        for k in (2, 3, 2.0, 0.0, -0.0, True, 2):
            compare(programs, "plain", "x * k", x=x, k=k)


def test_random_numbers_are_not_recorded(programs):
    """A recording computes once what no input changes, so an op that draws numbers has to rule one out."""
    assert [op["name"] for op in programs.server.catalogue() if "rand" in op["name"]] == []


@pytest.mark.parametrize("is_durable", [False, True])
def test_a_call_sees_the_arrays_as_they_are_now(start_server, tmp_path, is_durable):
    server = start_server(*(["--data-dir", str(tmp_path)] if is_durable else []))
    programs, expr, x = Programs(server), "x * exp(load('w')).sum(axis=0)", draw(0, 3)["x"]
    programs.publish("p", expr, {"x": INPUTS["x"]})
    changes = [
        "save('w', ones((2, 8)))",
        "save('w', zeros((2, 8)))",
        "save('w', ones((1, 8)), append=True)",
        "save('w', 3, at=s_[0, :4])",
        "save('w', ones((2, 1), float32))",
    ]
    for change in changes:
        server.run(change)
        for _ in range(3):
            compare(programs, "p", expr, x=x)
        assert planned(server, lambda: programs.call("p", x=x)) == 0
    server.http.delete("/v1/arrays/w").raise_for_status()
    with pytest.raises(Refusal, match="not_found"):
        programs.call("p", x=x)


@pytest.mark.parametrize("expr", ["load('w') @ x[0]", "load('w') * x[0]", "load('w')[::1000].sum() * x"])
def test_a_large_array_on_disk_is_read_in_each_call(start_server, tmp_path, expr):
    server = start_server("--data-dir", str(tmp_path), "--memory", "64MiB")
    server.run("save('w', (arange(5_000_000) % 7).astype(float32).reshape(-1, 8))")
    programs = Programs(server)
    programs.publish("p", expr, INPUTS)
    for seed in range(3):
        compare(programs, "p", expr, **draw(seed, 1))


def test_a_changed_file_in_a_mount_is_read_again(data):
    programs = Programs(data.server)
    programs.publish("mounted", f"x * load('{data.prefix}w.npy')", {"x": declare("int64", 2)})
    for w in ([2], [3, 4]):
        np.save(data.path / "w.npy", w)
        for _ in range(3):
            assert_same(programs.call("mounted", x=[1, 1]), np.array([1, 1]) * w)


def test_calls_at_the_same_time_keep_their_own_inputs(programs):
    programs.publish("shared", "y = arange(8.0) * 2; y[1:] += x[0, 1:] * k; y", INPUTS)

    def call(seed):
        inputs = draw(seed, 2)
        expected = np.arange(8.0) * 2
        expected[1:] += inputs["x"][0, 1:] * inputs["k"]
        assert_same(programs.call("shared", **inputs), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(64)))


def test_recordings_are_bounded_and_let_go_of_a_deleted_array(start_server):
    server = start_server("--memory", "64MiB")
    programs = Programs(server)

    def used():
        return scrape(server)["memory_used_bytes"]

    start = used()
    server.put("w", np.ones(1 << 19))
    programs.publish("p", "x.sum() * (load('w')[:65536] + len(x))", {"x": declare("float64", None)})
    for length in [*range(1, 41)] * 2:
        assert programs.call("p", x=np.ones(length))[0] == length * (length + 1)
    eventually(lambda: used() - start < (4 + 8 + 1) << 20)
    server.http.delete("/v1/arrays/w").raise_for_status()
    eventually(lambda: used() - start < 1 << 20)
