"""A lost device, a deadline and a crowd: none gives a wrong answer, loses a save or takes the server down."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from harness import Refusal, assert_same, reference

# Its shapes depend on data, so it goes to the device several times.
STAGED = "y = x[x % 3 > 0]; z = delete(y, flatnonzero(y % 5 == 0)); z[len(z) // 2 :][:9] + sum(z)"
X = np.arange(50_001, dtype=np.int32)
# Large enough for its save to stay on the device for a while.
COUNTERS = np.zeros(2**19, np.int32)


def unless_lost(server, expr, **inputs):
    """The result, or None if the server says that its device was lost."""
    try:
        return server.run(expr, **inputs)
    except Refusal as refusal:
        if (refusal.status, refusal.code) != (503, "unavailable"):
            raise
    return None


@pytest.mark.parametrize("submission", [1, 2, 3, 4, 6])
def test_a_lost_device_fails_one_request_and_is_reopened(start_gpu, submission):
    server = start_gpu(simulate=f"lose-at={submission}")
    server.put("x", X)
    results = [unless_lost(server, f'x = load("x"); {STAGED}') for _ in range(submission + 1)]
    answers = [result for result in results if result is not None]
    assert (len(answers), results[-1] is None) == (submission, False)
    for answer in answers:
        assert_same(answer, reference.evaluate(STAGED, {"x": X}))
    assert server.http.get("/readyz").status_code == 200


@pytest.mark.parametrize("submission", [1, 2, 3])
def test_auto_answers_from_the_cpu_when_the_device_is_lost(start_gpu, submission):
    server = start_gpu("--threads", "1", simulate=f"hardware,lose-at={submission}")
    expr = "y = flatnonzero(sin(arange(2**22, dtype=float32)) > 0); y[::1001]"
    outcomes = [server.place(expr) for _ in range(submission + 1)]
    assert sorted(device for device, _ in outcomes) == ["cpu", *["gpu"] * submission]
    for _, result in outcomes:
        assert_same(result, reference.evaluate(expr, {}))


@pytest.mark.parametrize("submission", [1, 2, 3])
def test_an_acknowledged_save_outlives_the_device(start_gpu, submission):
    server = start_gpu(simulate=f"lose-at={submission}")
    server.put("x", X)
    while unless_lost(server, 'save("kept", broadcast_to(load("x"), (9, 50001)) + 1)') is None:
        assert server.http.get("/v1/metadata/kept").status_code == 404
    # Running the request again must not read this.
    server.put("x", -X)
    for _ in range(submission):
        unless_lost(server, "arange(5) * 2")
    expected = np.broadcast_to(X, (9, 50001)) + 1
    assert_same(server.get("kept"), expected)
    assert_same(server.run('load("kept")[:, ::7] + 0'), expected[:, ::7])


@pytest.mark.parametrize("period", [3, 7])
def test_each_acknowledged_update_counts_once_however_often_the_device_is_lost(start_gpu, period):
    server = start_gpu(simulate=f"lose-every={period}")
    server.put("counters", COUNTERS)
    outcomes = [unless_lost(server, 'save("counters", load("counters") + 1)') for _ in range(15)]
    acknowledged = outcomes.count(())
    assert 0 < acknowledged < 15
    assert_same(server.get("counters"), COUNTERS + acknowledged)


@pytest.mark.parametrize("submission", range(1, 9))
def test_a_submission_that_is_dropped_silently_never_gives_stale_bytes(start_gpu, submission):
    server = start_gpu(simulate=f"drop-at={submission}")
    # Each request gets the pooled buffers of the one before it.
    results = [unless_lost(server, "x * 3", x=X + turn) for turn in range(6)]
    assert sum(result is None for result in results) == 1
    for turn, result in enumerate(results):
        if result is not None:
            assert_same(result, (X + turn) * 3)
    assert "dropped some work" in server.log


@pytest.mark.parametrize("submission", [1, 2])
def test_auto_answers_from_the_cpu_when_a_submission_is_dropped(start_gpu, submission):
    server = start_gpu("--threads", "1", simulate=f"hardware,drop-at={submission}")
    expr = "count_nonzero(sin(arange(2**22, dtype=float32)) > 0)"
    outcomes = [server.place(expr) for _ in range(2)]
    assert outcomes == [(device, reference.evaluate(expr, {})) for device in ("cpu", "gpu")]


@pytest.mark.parametrize("submission", [1, 2, 3])
def test_a_save_whose_submission_is_dropped_has_its_value(start_gpu, submission):
    server = start_gpu(simulate=f"drop-at={submission}")
    while unless_lost(server, 'save("kept", arange(2**19, dtype=int32) * 3)') is None:
        assert server.http.get("/v1/metadata/kept").status_code == 404
    assert_same(server.get("kept"), np.arange(2**19, dtype=np.int32) * 3)


# The two devices round the first differently, and differ on the second, which NumPy leaves open.
ROUNDED = "y = tan(arange(2**18, dtype=float32)); "
OVERFLOWED = "y = (arange(2**18, dtype=float32) * 1e30).astype(uint32); "


@pytest.mark.parametrize(
    "programs",
    [
        [ROUNDED + 'save("y", y)', 'load("y")[:4096] * 1'],
        [ROUNDED + 'save("y", y)', 'save("z", load("y")[:4096] * 1); load("z")'],
        [ROUNDED + 'save("y", y); y[:4096]'],
        [OVERFLOWED + 'save("y", y)', 'load("y")[:4096] * 1'],
    ],
)
def test_a_version_has_one_value_when_the_gpu_stays_lost(start_gpu, programs):
    # The loss comes one submission later each time, until the programs have seen the value before it.
    for submission in range(2, 12):
        losing = start_gpu(simulate=f"lose-from={submission}")
        *_, seen = (unless_lost(losing, program) for program in programs)
        if seen is not None:
            assert_same(losing.get("y")[:4096], seen)
            return
    pytest.fail("the programs never ran")


def test_a_loss_after_the_first_byte_aborts_the_reply(start_gpu):
    server = start_gpu(simulate="lose-at=12")
    params = {"expr": "arange(2**29, dtype=int32) * 3", "device": "gpu", "format": "raw"}
    with server.http.stream("GET", "/v1/run", params=params) as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx.TransportError):
            sum(map(len, reply.iter_raw()))
    assert server.run("arange(3) * 3").tolist() == [0, 3, 6]


def test_a_deadline_ends_endless_work(start_gpu):
    server = start_gpu()
    with pytest.raises(Refusal, match="deadline_exceeded"):
        server.request({"expr": "sin(arange(10**14)).sum()", "timeout": 1})
    assert server.run("arange(3) * 3").tolist() == [0, 3, 6]


def test_concurrent_requests_keep_their_own_answers(gpu):
    gpu.put("crowd/shared", X)

    def work(client):
        for turn in range(6):
            x = X[: 20_000 + 1001 * turn] + np.int32(7 * client)
            assert_same(gpu.run(STAGED, x=x), reference.evaluate(STAGED, {"x": x}))
            gpu.run(
                f'save("crowd/{client}", broadcast_to(load("crowd/shared"), (6, 50001)) * k)', k=client + turn
            )
            assert gpu.run(f'sum(load("crowd/{client}"))') == 6 * X.sum() * (client + turn)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
