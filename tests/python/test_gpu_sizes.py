"""Tensors beyond the GPU's limits: the size of a binding, the length of a grid, and its memory."""

import numpy as np
import pytest

from harness import Refusal, Server, assert_same, reference

# WebGPU's least binding limit, which is also lavapipe's, and the elements that a grid of one axis covers.
BINDING = 128 * 2**20
GRID = 65_535 * 1024


@pytest.fixture(scope="module")
def large(gpu):
    """A server, and what it has stored."""
    rng = np.random.default_rng(0)
    stored = {
        "x": rng.integers(-(2**31), 2**31, (5801, 5803), np.int32),
        "b": rng.integers(0, 256, 2**26 + 4099, np.uint8),
    }
    stored["at"] = np.append(rng.integers(0, stored["x"].size, 100_001), [0, BINDING // 4, -1])
    assert (stored["x"].nbytes > BINDING, stored["b"].size > GRID) == (True, True)
    with Server(device="gpu") as server:
        for name, array in stored.items():
            server.put(name, array)
        yield server, stored


@pytest.mark.parametrize(
    "expr",
    [
        "x * 3 + x[::-1, ::-1]",
        "x.T",
        "tril(x, 9)",
        "diff(x, axis=0)",
        "take(x, at)",
        "take(x, at[:5801] % 5801, 0)",
        "delete(x, at)",
        "setitem(x.ravel(), x.ravel()[: len(at)], at)",
        "cumsum(x, dtype=int32)",
        "sum(x, 0)",
        "argwhere(x > 2**30 - 2**25)",
        "bartlett(2**24 + 4099)",
        "b + b[::-1]",
        "flatnonzero(b == 7)",
        "sum(b)",
    ],
)
def test_a_tensor_beyond_a_binding_or_a_grid(large, expr):
    server, stored = large
    loads = "".join(f'{name} = load("{name}"); ' for name in stored)
    # A result that is saved is computed whole, where one that is sent comes in small batches.
    server.run(f'{loads}save("out", {expr})')
    assert_same(server.get("out"), reference.evaluate(expr, stored))


@pytest.fixture(scope="module")
def cramped(gpu):
    """A server with 32 MiB on the GPU, and what it has stored: six arrays of 8 MiB and one of 48."""
    rng = np.random.default_rng(0)
    stored = {f"part{i}": rng.integers(0, 1000, 2**21 + 3, np.int32) for i in range(6)}
    stored["whole"] = rng.integers(0, 1000, (3001, 4201), np.int32)
    env = {"ARRAYD_GPU_SIMULATE": "hardware"}
    with Server("--gpu-memory", "32MiB", "--threads", "1", env=env, device="gpu") as server:
        for name, array in stored.items():
            server.put(name, array)
        yield server, stored


def test_cached_arrays_give_way_to_others_and_come_back(cramped):
    server, stored = cramped
    for i in [*range(6), 0, 5, 1]:
        assert server.run(f'sum(load("part{i}"))') == stored[f"part{i}"].sum()


def test_saves_beyond_the_memory_are_all_kept(cramped):
    server, stored = cramped
    for i in range(6):
        server.run(f'save("next{i}", load("part{i}") + 1)')
    for i in range(6):
        assert_same(server.get(f"next{i}"), stored[f"part{i}"] + 1)


@pytest.mark.parametrize(
    "expr",
    [
        'load("whole") * 2 + 1',
        'load("whole").T',
        'sum(load("whole"), 0)',
        'diff(load("whole"), axis=0)[::7]',
        'cumsum(load("whole"), 1, int32)',
        'flatnonzero(load("whole") == 7)',
        'load("part0") + load("part1") + load("part2") + load("part3") + load("part4") + load("part5")',
    ],
)
def test_work_beyond_the_memory_is_done_in_tiles(cramped, expr):
    server, stored = cramped
    expected = reference.evaluate(expr, {}, stored)
    assert_same(server.run(expr), expected)
    server.run(f'save("out", {expr})')
    assert_same(server.get("out"), expected)


def test_work_that_cannot_be_tiled_is_refused_or_left_to_the_cpu(cramped):
    server, stored = cramped
    expr = 'sort(load("whole"), None)[::1001]'
    with pytest.raises(Refusal, match=r"unsupported_on_device.*memory"):
        server.run(expr)
    device, result = server.place(expr)
    assert device == "cpu"
    assert_same(result, reference.evaluate(expr, {}, stored))
    assert server.run('sum(load("part0"))') == stored["part0"].sum()


def test_a_replaced_array_is_not_answered_from_the_cache(gpu):
    for value in (1, 2):
        gpu.put("replaced", np.full(2**19, value, np.int32))
        assert gpu.run('sum(load("replaced"))') == value * 2**19
    gpu.run('save("replaced", load("replaced") + 1)')
    assert gpu.run('sum(load("replaced"))') == 3 * 2**19
    gpu.request({"expr": 'save("replaced", load("replaced") + 1)', "device": "cpu"})
    assert gpu.run('sum(load("replaced"))') == 4 * 2**19
