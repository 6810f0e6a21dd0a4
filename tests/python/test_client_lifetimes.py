"""The Python client does nothing twice, leaves nothing behind, and survives threads and forks."""

import contextlib
import gc
import os
import pty
import signal
import subprocess
import sys
import termios
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import arrayd
from harness import assert_same, stores
from harness.client import client_environment, count_left_behind, watch
from harness.drills import MIB
from harness.mounts import chunks_read
from harness.waiting import eventually

X = np.random.default_rng(0).standard_normal(50_000)


@pytest.fixture
def own(start_server):
    return start_server()


@pytest.fixture
def xp(own):
    return arrayd.connect(own.url)


@pytest.fixture
def sent(monkeypatch):
    return watch(monkeypatch)


@pytest.fixture
def reader(start_server, tmp_path):
    (tmp_path / "tokens").write_text("dummy read\n")
    return arrayd.connect(start_server("--token-file", str(tmp_path / "tokens")).url, token="dummy")


def python(server, script, **options):
    """Starts a program that has the server's namespace as `xp`."""
    env = client_environment(server)
    program = f"import os, sys, time, numpy as np, arrayd, arrayd.array_api as xp\n{script}"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    return subprocess.Popen([sys.executable, "-c", program], env=env, text=True, **options)


def times(op, sent):
    return sum(request.ops.count(op) for request in sent if request.path == "/v1/run")


def test_a_chain_of_fifty_ops_is_one_request(xp, sent):
    def chain(x):
        for step in range(10):
            x = np.where(x > step, -x, x * 2 + 1)
        return x

    assert_same(np.asarray(chain(xp.asarray(X[:99]))), chain(X[:99]))
    assert [(request.path, len(request.ops) >= 50) for request in sent] == [("/v1/run", True)]


def test_what_is_still_held_is_sent_and_computed_once(xp, sent):
    x = xp.asarray(X)
    ordered = xp.sort(x)
    shared = xp.cumsum(ordered)
    first, second = shared + 1, shared * 2
    del shared
    chosen = x[x > 0]
    _, values, vectors = xp.linalg.svd(x.reshape(500, 100), full_matrices=False)
    assert [float(ordered[0]), float(ordered[-1]), chosen.shape] == [X.min(), X.max(), X[X > 0].shape]
    totals = np.cumsum(np.sort(X))
    assert_same(
        (np.asarray(first), np.asarray(second), np.asarray(chosen)), (totals + 1, totals * 2, X[X > 0])
    )
    assert (np.asarray(values).shape, np.asarray(vectors).shape) == ((100,), (100, 100))
    assert [times(op, sent) for op in ("sort", "cumsum", "linalg.svd")] == [1, 1, 1]
    assert times("operator", sent) == 3
    assert X.nbytes <= sum(request.size for request in sent) < 1.1 * X.nbytes


def test_a_held_array_is_not_computed_for_the_sake_of_keeping_it(start_server, tmp_path):
    stores.write(tmp_path / "a.zarr", X, (1000,))
    server = start_server("--mount", f"m={tmp_path}")
    doubled = arrayd.connect(server.url).load("m/a.zarr") * 2
    assert (float(doubled[7]), chunks_read(server), count_left_behind(server)) == (X[7] * 2, 1, 0)


def test_what_is_let_go_of_leaves_the_server(xp, own):
    x = xp.asarray(X)
    y = xp.sort(x)
    float(y[0])
    assert count_left_behind(own) == 2
    del x
    eventually(lambda: count_left_behind(own) == 1)
    assert float(y[1]) == np.sort(X)[1]
    del y
    eventually(lambda: not count_left_behind(own))


@pytest.mark.parametrize(("ttl", "end"), [(2, "kill"), (3600, "exit")])
def test_arrays_last_as_long_as_the_process(own, ttl, end):
    script = f"x = arrayd.connect(ttl={ttl}).asarray(np.ones(9999)); print(flush=True); input()\n"
    with python(own, script + "print(int(x.sum()), flush=True); input()") as client:
        client.stdout.readline()
        time.sleep(3 if end == "kill" else 0)
        print(file=client.stdin, flush=True)
        assert (client.stdout.readline(), count_left_behind(own)) == ("9999\n", 1)
        client.kill() if end == "kill" else print(file=client.stdin, flush=True)
    eventually(lambda: not count_left_behind(own))


def test_a_read_token_or_a_full_store_does_without(reader, start_server):
    for xp in (reader, arrayd.connect(start_server("--max-stored", "64KiB").url)):
        x = xp.asarray(np.tile(X, 30))
        chosen = xp.sort(x[x > 3])
        assert chosen.shape == (30 * np.sum(X > 3),)
        assert_same(np.asarray(xp.eval("y[::30]", y=chosen)), np.sort(X[X > 3]))
    with pytest.raises(PermissionError):
        reader.save("a", X)


@pytest.mark.parametrize(("rights", "every"), [("write", 10), ("write", None), ("read", None)])
def test_a_long_loop_runs_in_bounded_memory(xp, own, reader, sent, rights, every):
    x, expected, sizes = (reader if rights == "read" else xp).asarray(X[:2000]), X[:2000], []
    for step in range(10_000):
        x, expected = x * 0.5 + step, expected * 0.5 + step
        if every and step % every == 0:
            assert float(x[0]) == expected[0]
        if step in (8000, 9000, 9999):
            assert count_left_behind(own) < 5
            assert max(len(request.ops) for request in sent) < 300
            sent.clear()
            gc.collect()
            tracemalloc.start()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes) < MIB / 2
    assert_same(np.asarray(x), expected)


def test_threads_share_a_namespace_and_its_arrays(xp):
    shared = xp.sort(xp.asarray(X))

    def work(number):
        y = shared * number + xp.asarray(X[::-1])
        return [float(y.max()), float(y[number])]

    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(work, range(100)))
    expected = [np.sort(X) * number + X[::-1] for number in range(100)]
    assert actual == [[y.max(), y[number]] for number, y in enumerate(expected)]


def test_threads_lose_no_assignment_to_one_array(xp):
    out, rows = xp.zeros((50, 1000)), X.reshape(50, 1000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(out.__setitem__, range(50), rows))
    assert_same(np.asarray(out), rows)


def test_a_save_or_a_question_about_a_shape_keeps_what_it_computes(xp, sent):
    saved, asked = xp.sort(xp.asarray(X)), xp.cumsum(xp.asarray(X))
    xp.save("saved", saved)
    positive = asked[asked > 0]
    assert (float(saved[0]), np.size(positive)) == (X.min(), np.sum(np.cumsum(X) > 0))
    assert_same(
        np.asarray(xp.array_split(positive, 2)[0]), np.array_split(np.cumsum(X)[np.cumsum(X) > 0], 2)[0]
    )
    assert (times("sort", sent), times("cumsum", sent)) == (1, 1)


def test_a_connection_that_is_let_go_of_leaves_nothing(own):
    x = arrayd.connect(own.url, ttl=3600).asarray(X)
    assert count_left_behind(own)
    del x
    eventually(lambda: gc.collect() >= 0 and not count_left_behind(own))


def test_each_side_of_a_fork_keeps_the_arrays_that_it_has(own):
    script = """
xp = arrayd.connect(ttl=2)
x = xp.asarray(np.arange(9999))
child = os.fork()
if child:
    del x
    mine = [int(xp.asarray(np.full(9999, n)).sum()) // 9999 for n in range(20)]
    print(os.waitpid(child, 0)[1], mine == list(range(20)))
else:
    time.sleep(3)
    print(int(x.sum()), flush=True)
"""
    with python(own, script) as client:
        assert client.stdout.read().split() == [str(sum(range(9999))), "0", "True"]
    eventually(lambda: not count_left_behind(own))


def test_ctrl_c_stops_the_server_and_leaves_the_namespace_usable(own):
    script = """
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
try: float(xp.sin(xp.arange(10**14)).sum())
except KeyboardInterrupt: print(int(xp.arange(4).sum()), flush=True); input()
"""
    process = psutil.Process(own.pid)
    with python(own, script) as client:
        eventually(lambda: process.cpu_times().user > 0.5)
        client.send_signal(signal.SIGINT)
        assert client.stdout.readline() == "6\n"
        eventually(lambda: process.cpu_percent(0.3) < 5)
        print(file=client.stdin)


def test_a_long_transfer_shows_progress_on_a_terminal(own):
    # Each piece of the download is held up, so that it lasts on any machine.
    script = """
import http.client
read = http.client.HTTPResponse.readinto
http.client.HTTPResponse.readinto = lambda *args: (time.sleep(0.2), read(*args))[1]
np.asarray(xp.zeros(3 << 20))
"""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with python(own, script, stderr=terminal), open(screen, "rb", 0) as shown, contextlib.suppress(OSError):
        os.close(terminal)
        text = b""
        while piece := shown.read(4096):
            text += piece
    assert b"Downloading" in text


def test_a_server_that_is_gone_is_a_connection_error(own, xp):
    float(xp.arange(3).sum())
    psutil.Process(own.pid).terminate()
    own.exit_status()
    with pytest.raises(ConnectionError, match=own.address):
        float(xp.arange(3).sum())


def test_the_server_keeps_only_by_products_that_fit(start_server):
    server = start_server("--max-stored", "1MiB")
    server.put("stored", X)
    program = """
        x = load("stored"); whole = cumsum(x)[::-1]; part = exp(x); view = x[::2]
        wide = broadcast_to(whole, (2, 50000)); small = x.max(); large = x * 2
        keep(["wide", "part", "view", "small", "large"], [wide, part, view, small, large],
             [whole[5] + wide[1, 3] + part[:9] + view[:9].sum() + small + large.sum()], ttl=60)
    """
    assert server.run(program).tolist() == [False, False, False, True, False]
    assert_same(server.get("small"), np.asarray(X.max()))


@pytest.mark.parametrize("kept", [False, True])
def test_a_temporary_array_is_pinned_to_its_version(xp, own, kept):
    x = xp.sort(xp.arange(9999)) if kept else xp.asarray(X)
    float(x[0])
    own.http.put(f"/v1/arrays/{x._cell.read().source.name}?ttl=60", json=[0]).raise_for_status()
    for use in (lambda: float(x.sum()), lambda: xp.eval("x.sum()", x=x)):
        with pytest.raises(arrayd.Error) as raised:
            use()
        assert raised.value.code == "conflict"
