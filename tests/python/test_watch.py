"""Waiting for an array to change, by long poll and by the stream `Arrays.Watch`."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import zarr

from harness import rpc
from harness.metrics import scrape
from harness.waiting import eventually


def put(server, name, text="[1]"):
    return server.http.put(f"/v1/arrays/{name}", content=text).raise_for_status().json()["version"]


def poll(server, name, after, timeout=200, **options):
    params = {"after_version": after, "timeout": timeout}
    return server.http.get(f"/v1/metadata/{name}", params=params, **options)


def watch(stubs, name, after=0, **options):
    return stubs.arrays.Watch(rpc.arrays_pb.WatchRequest(name=name, after_version=after), **options)


def await_waiters(server, count):
    eventually(lambda: scrape(server)["requests_running"] == count)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


def test_a_poll_ends_with_the_next_change(start_server, pool):
    server = start_server()
    waiting = pool.submit(poll, server, "a", 0)
    await_waiters(server, 1)
    first = put(server, "a")
    assert waiting.result().json()["version"] == first

    waiting = pool.submit(poll, server, "a", first)
    await_waiters(server, 1)
    put(server, "ab")
    grown = server.http.patch("/v1/arrays/a?append", content="[2]")
    assert waiting.result().json() == grown.json()
    assert waiting.result().headers["etag"] == grown.headers["etag"]
    assert poll(server, "a", first).json() == grown.json()

    waiting = pool.submit(poll, server, "a", grown.json()["version"])
    await_waiters(server, 1)
    server.http.delete("/v1/arrays/a")
    assert waiting.result().json()["code"] == "not_found"


def test_a_poll_that_times_out_gives_the_array_as_it_is(start_server):
    server = start_server("--timeout", "1s")
    version = put(server, "a")
    assert poll(server, "a", version, 0.05).json()["version"] == version
    assert poll(server, "a", version, 1e6).json()["version"] == version
    assert poll(server, "a", version, 0.05, headers={"If-None-Match": f'"{version}"'}).status_code == 304
    assert poll(server, "missing", 0, 0.05).json()["code"] == "not_found"
    assert poll(server, "missing", version).json()["code"] == "not_found"


@pytest.mark.parametrize("query", ["after_version=x", "after_version=1&timeout=-1", "after_version=1&stack"])
def test_a_bad_poll_is_refused(server, query):
    assert server.http.get(f"/v1/metadata/a?{query}").json()["code"] == "invalid_argument"


def test_a_poll_sees_another_program_write_to_a_mount(start_server, tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", data=np.arange(3))
    server = start_server("--mount", f"m={tmp_path}")
    version = server.http.get("/v1/metadata/m/a.zarr").json()["version"]
    assert poll(server, "m/a.zarr", version, 1.5).json()["shape"] == [3]
    array.append(np.arange(2))
    assert poll(server, "m/a.zarr", version).json()["shape"] == [5]


def test_a_watch_follows_an_array_from_its_making_to_its_end(start_server):
    server = start_server()
    with rpc.connect(server) as stubs:
        changes = watch(stubs, "a")
        await_waiters(server, 1)
        for rows in range(1, 5):
            version = server.http.patch("/v1/arrays/a?append", content="[1]").json()["version"]
            message = next(changes)
            assert (message.version, list(message.shape)) == (version, [rows])
        assert next(watch(stubs, "a")).version == version
        with pytest.raises(grpc.RpcError) as expired:
            next(watch(stubs, "a", version, timeout=0.2))
        assert expired.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        server.http.delete("/v1/arrays/a")
        with rpc.failing() as failure:
            next(changes)
        assert failure.reason == "NOT_FOUND"


def test_waiters_outlast_the_limits_on_stalls_and_idle_connections(start_server, pool):
    server, brief = start_server("--stall", "200ms"), start_server("--stall", "200ms", "--timeout", "1s")
    with rpc.connect(brief) as stubs:
        changes, waiting = watch(stubs, "a"), pool.submit(poll, server, "a", 0)
        time.sleep(2.5)
        assert put(brief, "a") == next(changes).version
        assert put(server, "a") == waiting.result().json()["version"]


def test_waiters_are_bounded_hold_no_threads_and_free_their_places(start_server):
    server = start_server("--memory", "64MiB")
    version = put(server, "a")
    threads = Path(f"/proc/{server.pid}/task")
    before = len(list(threads.iterdir()))
    with rpc.connect(server) as stubs:
        watches = [watch(stubs, "a", version) for _ in range(64)]
        await_waiters(server, 64)
        assert len(list(threads.iterdir())) <= before + 4
        assert "waiting for changes" in poll(server, "a", version).json()["detail"]
        with rpc.failing() as failure:
            next(watch(stubs, "a", version))
        assert failure.reason == "UNAVAILABLE"
        watches.pop().cancel()
        eventually(lambda: poll(server, "a", 0).status_code == 200)
        latest = put(server, "a")
        assert {next(changes).version for changes in watches} == {latest}


def test_a_shutdown_ends_every_wait(start_server, pool):
    server = start_server()
    version = put(server, "a")
    with rpc.connect(server) as stubs:
        changes, waiting = watch(stubs, "a", version), pool.submit(poll, server, "a", version)
        await_waiters(server, 2)
        os.kill(server.pid, signal.SIGTERM)
        with rpc.failing() as failure:
            next(changes)
        assert (failure.reason, failure.message) == ("UNAVAILABLE", "the server is shutting down")
        assert waiting.result().status_code == 503
    assert server.exit_status() == 0
    assert "giving up" not in server.log
