"""arrayctl on arrays that change: appends, region writes, overwrites and watching."""

import re
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

from harness import assert_same
from harness.arrayctl import Arrayctl


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def arrayctl(server, tmp_path):
    return Arrayctl(server, tmp_path)


def test_rows_are_appended_and_a_region_is_written(arrayctl, server, tmp_path):
    frames = np.arange(24, dtype="float32").reshape(4, 6)
    for part in (frames[:1], frames[1:].astype("float64")):
        np.save(tmp_path / "part.npy", part)
        line = arrayctl("put", "x", "part.npy", "--append")
    assert line.startswith("x  float32  (4, 6)  version ")
    arrayctl("put", "x", "-", "--slice", "-1, ::2", stdin=b"[7, 8, 9]")
    frames[-1, ::2] = [7, 8, 9]
    assert_same(server.get("x"), frames)

    assert "conflict" in arrayctl.refusal("put", "x", "part.npy", "--append", "--if-version", "1")
    assert "cannot be used with" in arrayctl.refusal("put", "x", "-", "--append", "--slice", "0", status=2)
    assert_same(server.get("x"), frames)


def test_a_zarr_array_is_overwritten_only_on_request(start_server, tmp_path):
    zarr.create_array(tmp_path / "m/x", data=np.ones(3))
    arrayctl = Arrayctl(start_server("--mount-edit", f"m={tmp_path / 'm'}"), tmp_path)
    np.save(tmp_path / "x.npy", np.arange(5))
    assert "conflict" in arrayctl.refusal("put", "m/x", "x.npy")
    arrayctl("put", "m/x", "x.npy", "--overwrite")
    assert_same(zarr.open_array(tmp_path / "m/x")[:], np.arange(5))


def test_an_append_whose_answer_is_lost_is_not_sent_again(server, tmp_path):
    server.put("x", np.zeros(0))
    np.save(tmp_path / "row.npy", np.ones(1))
    host, port = server.address.split(":")

    def forward(source, sink, is_lost):
        with source, sink:
            while (data := source.recv(1 << 16)) and not is_lost(data):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def relay():
        # It passes on every connection, and hangs up in place of the array's metadata.
        for client, _ in iter(listener.accept, None):
            if is_done.is_set():
                return client.close()
            upstream = socket.create_connection((host, int(port)))
            ways = (
                (client.dup(), upstream.dup(), lambda _: False),
                (upstream, client, lambda d: b"float64" in d),
            )
            for way in ways:
                threading.Thread(target=forward, args=way, daemon=True).start()

    is_done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=relay)).start()
        arrayctl = Arrayctl(SimpleNamespace(url=f"127.0.0.1:{listener.getsockname()[1]}"), tmp_path)
        try:
            assert "unavailable" in arrayctl.refusal("put", "x", "row.npy", "--append")
        finally:
            is_done.set()
            socket.create_connection(listener.getsockname()).close()
            thread.join()
    assert_same(server.get("x"), np.ones(1))


def test_a_file_larger_than_memory_is_streamed(start_server, tmp_path):
    server = start_server("--memory", "64MiB", "--data-dir", tmp_path / "data")
    rows, block = 256, np.arange(1 << 17)
    flags = ["--dtype", "int64", "--shape", f"{rows},{block.size}"]
    with Arrayctl(server, tmp_path).start("put", "x", "-", *flags) as process:
        process.stdin.writelines(block + row for row in range(rows))
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        assert process.communicate()[0].startswith(b"x  int64")
    assert int(peak[1]) << 10 < rows * block.nbytes / 4
    assert_same(server.run("load('x').sum(axis=1)"), block.sum() + block.size * np.arange(rows))


def test_watch_prints_each_change_until_the_array_is_dropped(arrayctl, server):
    with arrayctl.start("watch", "x") as watcher:
        for rows in (1, 2, 3):
            server.run("save('x', [0.5], append=True)")
            line = watcher.stdout.readline().decode()
            assert line.startswith(f"x  float64  ({rows},)  version ")
        assert arrayctl("watch", "x", "--count", "1") == line
        waiting = ["watch", "x", "--after-version", line.split()[-1], "--timeout", "0.1"]
        assert "deadline_exceeded" in arrayctl.refusal(*waiting)
        server.http.delete("/v1/arrays/x").raise_for_status()
        assert (watcher.communicate()[1].split()[1], watcher.returncode) == (b"not_found:", 1)
