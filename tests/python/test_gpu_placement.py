"""Where a request runs: what the GPU refuses, what `auto` chooses, and how the choice is reported."""

import subprocess
import sys

import numpy as np
import pytest

from harness import ROOT, Oracle, Refusal, Server, assert_same, binary, rpc
from harness.arrayctl import Arrayctl
from harness.rpc import compute_pb
from harness.server import NO_ADAPTER
from harness.uploads import random_array

SQUARE = np.random.default_rng(0).integers(-3, 4, (1024, 1024)).astype(np.float32)
PRODUCT = '(load("square") @ load("square")).sum(0)'


def refusal(call, *args, **inputs):
    with pytest.raises(Refusal) as refused:
        call(*args, **inputs)
    return refused.value


def test_the_log_names_the_adapter(gpu):
    assert gpu.adapter.software == ("llvmpipe" in gpu.adapter.name or "SwiftShader" in gpu.adapter.name)
    assert gpu.adapter.backend in ("Vulkan", "Metal", "Dx12")


def test_a_server_for_the_cpu_opens_no_adapter(gpu, server):
    assert server.adapter is None
    assert refusal(server.request, {"expr": "arange(3) + 1", "device": "gpu"}).code == "unsupported_on_device"


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan's drivers can be hidden")
def test_a_server_without_an_adapter_serves_from_the_cpu(gpu, start_server):
    server = start_server(env=NO_ADAPTER, device="gpu")
    assert "no GPU: " in server.log
    device, result = server.place("arange(3) + 1")
    assert (device, result.tolist()) == ("cpu", [1, 2, 3])
    refused = refusal(server.run, "arange(3) + 1")
    assert (refused.status, refused.code) == (422, "unsupported_on_device")


def test_the_flag_decides_only_for_requests_that_do_not(start_gpu):
    server = start_gpu("--device", "gpu")
    assert server.place("arange(3) + 1")[0] == "gpu"
    assert server.request({"expr": "arange(3) + 1", "device": "cpu"})["result"].tolist() == [1, 2, 3]


def test_a_plan_grpc_and_arrayctl_all_reach_the_gpu(gpu, tmp_path):
    assert gpu.plan("arange(3) + 1")["device"] == "gpu"
    with rpc.connect(gpu) as stubs:
        request = compute_pb.RunRequest(expr="arange(3) + 1", device="gpu", encoding="RAW")
        responses = list(stubs.compute.Run(request))
        assert rpc.outputs(responses) == {"result": np.arange(1, 4).tobytes()}
        assert responses[-1].summary.device == "gpu"
        with rpc.failing() as failure:
            list(stubs.compute.Run(compute_pb.RunRequest(expr="fft.fft(arange(4))", device="gpu")))
    assert (failure.status, failure.reason) == ("FAILED_PRECONDITION", "UNSUPPORTED_ON_DEVICE")
    assert "fft.fft" in Arrayctl(gpu, tmp_path).refusal("eval", "fft.fft(arange(4))", "--device", "gpu")


@pytest.mark.parametrize("op", ["fft.rfft", "linalg.inv", "linalg.svdvals"])
@pytest.mark.parametrize("route", ["run", "plan"])
def test_a_refusal_names_the_step(gpu, route, op):
    refused = refusal(getattr(gpu, route), f"a = x + 1; b = {op}(a); b * 2", x=np.eye(4))
    assert (refused.status, refused.code, refused.step) == (422, "unsupported_on_device", "b")
    assert refused.detail.startswith(f'step "b" ({op}): ')


def test_a_refused_request_saves_nothing(gpu):
    refusal(gpu.run, 'save("half-done", arange(4.0) + 1); fft.fft(arange(4.0))')
    assert refusal(gpu.get, "half-done").code == "not_found"


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(
    "expr",
    ["take(x, at)", "take(x, at + 0)[:3]", "delete(x, at + 0)", "x[at + 0] = 1; x", "x[None][:, at + 0]"],
)
def test_a_bad_index_gets_the_cpus_error(gpu, server, expr, dtype):
    x, at = np.arange(1000, dtype=np.float32), (np.arange(50_001) % 1000).astype(dtype)
    # Of several bad ones the first is named, and here it is neither the least nor the greatest.
    at[[20_011, 20_012, 40_000]] = 2000, np.iinfo(dtype).max, np.iinfo(dtype).min or 1000
    ours, theirs = (refusal(each.run, expr, x=x, at=at) for each in (gpu, server))
    assert (ours.code, ours.detail) == ("out_of_bounds", theirs.detail)


@pytest.fixture(scope="module")
def narrow(gpu):
    """A server whose adapter has no 64-bit types."""
    with Server(env={"ARRAYD_GPU_SIMULATE": "no-float64"}, device="gpu") as server:
        yield server


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize(
    "expr",
    [
        "x * 3 - x[::-1]",
        "diff(tril(x))",
        "take(x, [2, -1], 1)",
        "delete(x, [0, 2], 1)",
        "argwhere(x > 2)",
        "x[x > 2]",
        "np.max(x, 0)",
        "sum(x, dtype=x.dtype)",
        "cumsum(x, 1, x.dtype)",
        "sort(x)",
        "x @ x.T",
    ],
)
def test_32_bit_work_needs_no_64_bit_types(narrow, expr, dtype):
    Oracle(narrow)(expr, x=(np.arange(15).reshape(3, 5) * 4 % 7).astype(dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
@pytest.mark.parametrize(
    "expr", ["x.T[::-1]", "concat([x, x], 1)", "tril(x)", "take(x, [2, -1, 0], 1)", "delete(x, [0, 3], 1)"]
)
def test_64_bit_data_moves_without_64_bit_types(narrow, expr, dtype):
    Oracle(narrow)(expr, nan_bits=True, x=random_array(dtype, (3, 5)))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("expr", ["y = x * x[::-1]; y[::-1]", "y = sum(x)", "y = diff(x)"])
def test_float64_arithmetic_is_refused_and_never_narrowed(narrow, expr, dtype):
    for call in (narrow.run, narrow.plan):
        refused = refusal(call, expr, x=np.array([2**40 + 1, 3], dtype))
        assert (refused.code, refused.step) == ("unsupported_on_device", "y")
        assert "needs float64" in refused.detail


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_int64_arithmetic_needs_no_64_bit_types(narrow, dtype):
    Oracle(narrow)("cumsum(x * x[::-1] // 7), x @ x", x=np.array([2**40 + 1, 3, 2**33 - 1], dtype))


def test_auto_never_picks_a_software_adapter(start_gpu):
    server = start_gpu("--threads", "1")
    server.put("square", SQUARE)
    server.run('sum(load("square"))')
    assert server.place(PRODUCT)[0] == ("cpu" if server.adapter.software else "gpu")


@pytest.fixture(scope="module")
def card(gpu):
    """A server that takes its adapter for a fast card."""
    with Server("--threads", "1", env={"ARRAYD_GPU_SIMULATE": "hardware"}, device="gpu") as server:
        yield server


def test_auto_picks_the_gpu_for_a_large_product(card):
    card.put("square", SQUARE)
    device, result = card.place(PRODUCT)
    assert device == "gpu"
    assert_same(result, (SQUARE @ SQUARE).sum(0))


def test_auto_counts_an_upload_only_until_the_array_is_cached(card):
    x = np.random.default_rng(0).integers(0, 1000, 2**24, np.int32)
    card.put("line", x)
    expr, expected = 'np.max(load("line"))', x.max()
    assert card.place(expr) == ("cpu", expected)
    card.run(expr)
    assert card.place(expr) == ("gpu", expected)


@pytest.mark.parametrize("expr", ["sin(arange(100.0))", "x + 1", "x[::-1]", "fft.fft(x[:1024] @ x[:1024].T)"])
def test_auto_picks_the_cpu_for_small_work_transfers_and_what_the_gpu_lacks(card, expr):
    assert card.place(expr, x=np.ones((4096, 1024), np.float32))[0] == "cpu"


def test_the_benchmark_checks_any_adapter_but_times_only_hardware(gpu):
    command = [sys.executable, ROOT / "tests/bench/gpu.py", "--bin", binary("arrayd").parent]
    checked = subprocess.run([*command, "--check-only"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "take-rows, small: agrees with NumPy" in checked.stdout
    if gpu.adapter.software:
        assert "software adapter" in subprocess.run(command, capture_output=True, text=True).stderr
