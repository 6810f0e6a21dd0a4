"""Crashes, races, cut uploads and full disks cost no array that the server has acknowledged."""

import contextlib
import http.client
import json
import random
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import Refusal, Server, assert_same, wire
from harness.storage import array_files, fill, versions
from harness.waiting import eventually

MIB = 2**20


class Writer:
    """Saves its three arrays together, each time filled with the next number."""

    SIZES = (1, 1000, 140_000)

    def __init__(self, prefix):
        self.names = [f"{prefix}/{size}" for size in self.SIZES]
        self.acknowledged = 0
        self.versions = []

    def write_until_killed(self, address, has_written):
        connection = http.client.HTTPConnection(address)
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                sizes = zip(self.names, self.SIZES, strict=True)
                expr = "; ".join(f"save('{name}', full({n}, {self.acknowledged + 1}))" for name, n in sizes)
                connection.request("POST", "/v1/run", json.dumps({"expr": expr}))
                reply = json.load(connection.getresponse())
                self.versions += [array["version"] for array in reply["saved"]]
                self.acknowledged += 1
                has_written.set()

    def check(self, server):
        if self.acknowledged == 0 and self.names[0] not in versions(server):
            return
        arrays = [server.get(name) for name in self.names]
        # The request that was under way may have committed, but then wholly.
        value = int(arrays[0][0])
        assert value in (self.acknowledged, self.acknowledged + 1)
        for array, size in zip(arrays, self.SIZES, strict=True):
            assert_same(array, np.full(size, value))
        self.acknowledged = value


def test_kill_9_during_saves_loses_nothing_tears_nothing_and_leaves_no_litter(tmp_path, seed):
    writers, pauses, littered = [Writer(prefix) for prefix in "abc"], random.Random(seed), 0
    with ThreadPoolExecutor(len(writers)) as pool:
        for _ in range(100):
            with Server("--data-dir", str(tmp_path), "--memory", "256MiB", "--threads", "2") as server:
                assert len(array_files(tmp_path)) == len(versions(server))
                assert {path.name for path in tmp_path.iterdir()} <= {
                    "arrays",
                    "catalogue.redb",
                    "lock",
                    "logs",
                    "spare",
                }
                for writer in writers:
                    writer.check(server)
                has_written = threading.Event()
                writing = [pool.submit(w.write_until_killed, server.address, has_written) for w in writers]
                assert has_written.wait(120)
                time.sleep(pauses.uniform(0, 0.02))
            for task in writing:
                task.result()
            littered += len(array_files(tmp_path)) > 3 * len(writers)
    assert littered > 0, "no kill came in the midst of a save"
    used = [version for writer in writers for version in writer.versions]
    assert len(set(used)) == len(used)
    with Server("--data-dir", str(tmp_path)) as server:
        for writer in writers:
            writer.check(server)


def test_racing_writers_lose_no_update(tmp_path):
    # Some writers move the counter into memory, so that both kinds of commit race for one name.
    def count(ttl):
        for _ in range(15):
            while True:
                reply = server.http.get("/v1/arrays/counter")
                value = reply.json()["outputs"][0]["data"] + 1
                condition = {"If-Match": reply.headers["ETag"]}
                reply = server.http.put("/v1/arrays/counter", params=ttl, json=value, headers=condition)
                if reply.status_code != 409:
                    break
            assert reply.is_success

    with Server("--data-dir", str(tmp_path)) as server, ThreadPoolExecutor(6) as pool:
        server.run("save('counter', 0)")
        list(pool.map(count, [{}, {}, {"ttl": 600}] * 2))
        server.run("save('counter', load('counter'))")
        eventually(lambda: len(array_files(tmp_path)) == 1)
    with Server("--data-dir", str(tmp_path)) as server:
        assert server.get("counter") == 6 * 15


def test_a_cut_upload_keeps_the_old_value(tmp_path):
    body = wire.encode(np.ones(MIB))
    with Server("--data-dir", str(tmp_path)) as server:
        server.run("save('a', arange(5))")
        before = versions(server), array_files(tmp_path)
        host, port = server.address.split(":")
        for sent in (len(body) // 2, len(body) - 1):
            with socket.create_connection((host, int(port)), timeout=120) as connection:
                head = f"PUT /v1/arrays/a HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
                connection.sendall(head.encode() + body[:sent])
                connection.shutdown(socket.SHUT_WR)
                assert b" 200 " not in connection.recv(100)
    with Server("--data-dir", str(tmp_path)) as server:
        assert (versions(server), array_files(tmp_path)) == before
        assert_same(server.get("a"), np.arange(5))


def assert_full(server, data_dir, expr):
    """`expr` is refused, and changes nothing."""
    before = versions(server), array_files(data_dir)
    with pytest.raises(Refusal, match="storage_full"):
        server.run(expr)
    eventually(lambda: (versions(server), array_files(data_dir)) == before)


@pytest.mark.parametrize(
    ("limit", "size"), [(2 * MIB, MIB), (4096, 1)], ids=["an array's file", "the catalogue"]
)
def test_a_limit_on_file_size_keeps_the_old_values(tmp_path, limit, size):
    def set_limit(soft):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (soft, resource.RLIM_INFINITY))

    with Server("--data-dir", str(tmp_path)) as server:
        server.run("save('a', 1); save('b', 1); save('t', 1, ttl=600)")
        before = versions(server)
        set_limit(limit)
        for _ in range(2):
            with pytest.raises(Refusal, match="storage_full"):
                server.run(f"save('t', 2, ttl=600); save('a', 2); save('b', ones({size}))")
        assert versions(server) == before
        server.run("save('u', load('a') + load('b') + load('t'), ttl=600)")
        set_limit(resource.RLIM_INFINITY)
        server.run("save('b', load('u'))")
        eventually(lambda: len(array_files(tmp_path)) == 2)
    with Server("--data-dir", str(tmp_path)) as server:
        assert (server.get("a"), server.get("b")) == (1, 3)


def test_a_full_disk_keeps_the_old_value_and_still_lets_arrays_be_deleted(small_disk):
    with Server("--data-dir", str(small_disk)) as server:
        server.run("save('large', arange(2**19)); save('small', 1)")
        assert_full(server, small_disk, "save('small', 2); save('large', ones(2**19))")
        fill(small_disk)
        assert_full(server, small_disk, "save('small', 2)")
    with Server("--data-dir", str(small_disk)) as server:
        assert_same(server.get("large"), np.arange(2**19))
        assert server.http.delete("/v1/arrays/large").status_code == 204
        server.run("save('small', load('small') + 2); save('other', ones(2**18))")
    with Server("--data-dir", str(small_disk)) as server:
        assert list(versions(server)) == ["other", "small"]
        assert server.get("small") == 3


def test_a_disk_full_of_small_arrays_can_be_emptied(small_disk):
    def save_many(batch):
        server.run("; ".join(f"save('many/{batch}/{index:0300}', 1)" for index in range(40)))

    with Server("--data-dir", str(small_disk)) as server:
        with pytest.raises(Refusal, match="storage_full"):
            list(map(save_many, range(100)))
        fill(small_disk)
        assert server.http.delete("/v1/arrays?prefix=many/").json()["deleted"] > 1000
        save_many(0)
        eventually(lambda: len(array_files(small_disk)) == 40)
