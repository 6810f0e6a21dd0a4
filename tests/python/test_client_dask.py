"""A real Dask cluster, with a server beside each worker, reduces a store that neither server could hold."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster

import arrayd.dask
from harness import assert_same, stores
from harness.client import client_environment
from harness.mounts import chunks_read
from harness.server import Server
from harness.waiting import eventually

# 128 MiB, for servers with 48 MiB.
SHAPE, CHUNKS, BLOCKS = (256, 256, 256), (2, 256, 256), (8, 256, 256)


@pytest.fixture(scope="module")
def x():
    """Eighths, so that sums are exact in any order."""
    x = np.random.default_rng(0).integers(-99, 99, SHAPE, np.int8) / 8
    x[::3, 5, ::7] = np.nan
    return x


@pytest.fixture(scope="module")
def cluster(x, tmp_path_factory):
    """A Dask client, and each server with its worker."""
    folder = tmp_path_factory.mktemp("shared")
    stores.write(folder / "a.zarr", x, CHUNKS, compressors=None)
    with ExitStack() as running:
        options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
        scheduler = running.enter_context(LocalCluster(**options))
        pairs = []
        for _ in range(2):
            server = running.enter_context(Server("--mount", f"m={folder}", "--memory", "48MiB"))
            env = client_environment(server)
            flags = "--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"
            command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, *flags]
            worker = running.enter_context(subprocess.Popen(command, env=env, cwd=folder))
            running.callback(worker.kill)
            pairs.append((server, worker))
        client = running.enter_context(Client(scheduler, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, pairs


def load(pairs, **options):
    return arrayd.dask.load("m/a.zarr", url=pairs[0][0].url, **options)


@pytest.mark.parametrize(
    "expr",
    [
        "np.nansum(x * 2 + 1)",
        "np.nanmean(x, axis=0)",
        "np.nanmax(abs(x[3:, ::2]), axis=(0, 2))",
        "x[:, 9:].mean(axis=(1, 2))",
        "x[:, 9:].std()",
        "x[:, 9:].argmax(axis=0)",
        "(x > 3).sum(axis=1)",
        "x[5:20, :3, :2] * 2",
        "x[:24, 0].T @ x[:24, 1]",
    ],
)
def test_a_dask_array_gives_numpys_value(cluster, x, expr):
    client, pairs = cluster
    actual = client.compute(eval(expr, {"np": np, "x": load(pairs, chunks=BLOCKS)})).result()
    assert_same(np.asarray(actual), np.asarray(eval(expr, {"np": np, "x": x})), ulps=4 * ("std" in expr))


def test_each_task_is_one_program_and_only_partial_results_travel(cluster, x):
    client, pairs = cluster

    def watch():
        import http.client

        read, http.client.received = http.client.HTTPResponse.readinto, []
        http.client.HTTPResponse.readinto = lambda *args: (http.client.received.append(n := read(*args)), n)[
            1
        ]

    client.run(watch)
    total = client.compute(np.nansum(np.sqrt(load(pairs, chunks=BLOCKS) ** 2) + 1)).result()
    received = client.run(lambda: __import__("http.client").client.received).values()
    assert total == np.nansum(abs(x) + 1)
    assert [size for sizes in received for size in sizes] == [8] * (SHAPE[0] // BLOCKS[0])


def test_by_default_blocks_are_whole_chunks(cluster):
    assert all(length % CHUNKS[0] == 0 for length in load(cluster[1], chunks="9MiB").chunks[0])


def test_without_a_cluster_tasks_call_the_given_server_and_notice_a_change(server):
    server.put("dask/a", np.arange(6))
    pinned, blocks = (arrayd.dask.load("dask/a", chunks=2, url=server.url, pin=pin) for pin in (True, False))
    assert pinned.sum().compute() == 15
    server.put("dask/a", np.arange(6) * 2)
    with pytest.raises(arrayd.Error, match="version"):
        pinned.sum().compute()
    assert blocks.sum().compute() == 30
    server.put("dask/a", np.arange(8))
    with pytest.raises(arrayd.Error, match=r"shape \(8,\)"):
        blocks.sum().compute()


def test_a_reduction_outlives_a_worker_and_its_server(cluster, x):
    client, pairs = cluster
    server, worker = pairs[1]
    before = chunks_read(server)
    total = client.compute(np.nansum(load(pairs, chunks=(1, 128, 256)) * 3, axis=(1, 2)))
    eventually(lambda: chunks_read(server) > before + 4)
    server.kill()
    worker.kill()
    assert not total.done()
    assert_same(total.result(), np.nansum(x * 3, axis=(1, 2)))
