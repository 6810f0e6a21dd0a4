"""Saves and long replies from a GPU that is lost, or short of memory, while they are under way."""

from contextlib import ExitStack

import numpy as np
import pytest

from harness import Oracle, Refusal, assert_same, reference
from harness.waiting import eventually

# Its running sum rounds apart on the two devices, and so does whatever is decided by that.
ROUNDED = "x = arange(2**21, dtype=float32) * 0.1; chosen = cumsum(x) % 3 < 1"


def raw(expr, device):
    return {"expr": expr, "device": device, "format": "raw"}


@pytest.mark.parametrize("value", ["chosen", "x[chosen]"])
def test_a_rounded_save_keeps_its_bits_when_the_device_is_lost(gpu, start_gpu, value):
    expected = gpu.run(f"{ROUNDED}; {value}")
    outlived = 0
    for submission in range(1, 6):
        server = start_gpu(simulate=f"lose-at={submission}")
        try:
            server.run(f'{ROUNDED}; save("kept", {value})')
        except Refusal:
            continue
        assert_same(server.get("kept"), expected)
        # The log is written a moment later, and in order.
        eventually(lambda server=server: "/v1/arrays/{name}" in server.log)
        outlived += "the GPU was lost" in server.log
    # A value whose shape came from rounded data is on the host before it is acknowledged.
    assert bool(outlived) == (value == "chosen")


def test_auto_finishes_a_reply_on_the_cpu(start_gpu):
    server = start_gpu("--threads", "1", simulate="hardware,lose-at=4")
    expr = "(arange(2**23, dtype=int32) % 1000) ** 3 // 7"
    reply = server.http.get("/v1/run", params=raw(expr, "auto"))
    assert reply.headers["arrayd-device"] == "gpu"
    eventually(lambda: "the GPU was lost" in server.log)
    assert_same(np.frombuffer(reply.content, np.int32), reference.evaluate(expr, {}))


def test_an_output_that_cannot_fit_is_refused_before_the_first_byte(start_gpu):
    server = start_gpu("--gpu-memory", "32MiB", "--threads", "1", simulate="hardware")
    expr = "a = arange(2**21) ** 3 // 7; b = sort(arange(2**22) * 7919 % 1000003); a, b[::100000]"
    with pytest.raises(Refusal) as refusal:
        server.run(expr)
    assert (refusal.value.code, refusal.value.step) == ("unsupported_on_device", "b")
    device, result = server.place(expr)
    assert device == "cpu"
    assert_same(result, reference.evaluate(expr, {}))


def test_stalled_readers_do_not_keep_the_gpu_from_others(start_gpu):
    server, expr = start_gpu("--gpu-memory", "64MiB"), "arange(2**24, dtype=int32) * 3"
    with ExitStack() as stack:
        streams = [server.http.stream("GET", "/v1/run", params=raw(expr, "gpu")) for _ in range(10)]
        replies = [stack.enter_context(stream) for stream in streams]
        assert [reply.status_code for reply in replies] == [200] * 10
        Oracle(server)("sort(arange(2**20) * 3 % 1001)[::1000]")
        assert_same(np.frombuffer(replies[0].read(), np.int32), reference.evaluate(expr, {}))


@pytest.mark.parametrize("expr", ["w[w[:, 0] > 0].sum(0)", "delete(w, arange(0, 2000, 7)[::-1] ^ 1, 0)"])
def test_rows_are_chosen_from_an_array_that_is_sent_in_tiles(start_gpu, expr):
    w = np.random.default_rng(0).integers(-1000, 1000, (2100, 2100), np.int32)
    Oracle(start_gpu("--gpu-memory", "16MiB", "--timeout", "60"))(expr, w=w)


def test_a_long_function_of_constants_compiles(gpu_check):
    gpu_check("i0(array(2.0))", ulps=8)
