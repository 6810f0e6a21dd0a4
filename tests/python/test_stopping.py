"""Long routines stop with their request, give back what they hold, and leave room for other requests."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import numpy as np
import psutil
import pytest

from harness import Refusal, assert_same
from harness.metrics import scrape
from harness.waiting import eventually


def noise(*shape):
    """An expression for an array of full rank, which NumPy can evaluate too."""
    return f"sin(arange({np.prod(shape)} * 1.0) ** 2).reshape({shape})"


def by_numpy(expr):
    return eval(expr, {**vars(np), "fft": np.fft, "linalg": np.linalg})


# It would take a core about a minute.
ENDLESS = f"linalg.eigvals({noise(4000, 4000)})"

# Each is just long enough to run in a child process. No result depends on a choice of signs or order.
IN_A_CHILD = {
    "solve": f"linalg.solve({noise(2500, 2500)} + 99 * eye(2500), ones(2500))",
    "inv": f"linalg.inv({noise(1200, 1200)} * 1j + 99 * eye(1200))[::99]",
    "slogdet": f"linalg.slogdet({noise(2500, 2500)}).logabsdet",
    "cholesky": f"linalg.cholesky({noise(2600, 2600)} + 999 * eye(2600))[-1]",
    "qr": f"abs(linalg.qr({noise(1300, 1200)}).Q[0])",
    "svd": f"abs(linalg.svd({noise(750, 700)}).Vh[0])",
    "svdvals of a strided batch": f"linalg.svdvals({noise(900, 2, 900)}.transpose(1, 2, 0))",
    "eigh": f"abs(linalg.eigh({noise(900, 900)}).eigenvectors[:, 0])",
    "eig": f"sort(abs(linalg.eig({noise(450, 450)}).eigenvectors[0]))",
    "fft": f"fft.fft({noise(9 * 2**20)})[::9999]",
    "ifft of a prime length": f"fft.ifft({noise(1700021)})[::9999]",
    "rfft of a batch": f"fft.rfft({noise(2, 1700021)}[:, ::-1])[:, ::9999]",
    "irfft": f"fft.irfft({noise(5 * 2**20 + 1)})[::9999]",
}

# Each would take a core ten seconds or more, in the server's own process.
IN_BLOCKS = {
    "float product": "x = (arange(5000.0) * 1j)[:, None] + arange(5000); (x @ x).sum()",
    "integer product": "x = arange(4000**2).reshape(4000, -1); (x @ x).sum()",
    "small products": "x = arange(4.0).reshape(2, 2) * arange(10**12)[:, None, None]; (x @ x).sum()",
    "small factorisations": f"linalg.eigvals({noise(8000, 60, 60)}).sum()",
    "short transforms": "abs(fft.fft(arange(10**12)[:, None] + arange(97))).sum()",
    "short sorts": "argsort(sin(arange(10**12)[:, None] * arange(9.0))).sum()",
}


@contextlib.contextmanager
def running(server, expr):
    """A request whose client disconnects when the context ends."""
    with socket.create_connection(server.address.split(":")) as connection:
        connection.sendall(f"POST /v1/run?expr={quote(expr)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        yield


def children(server):
    return psutil.Process(server.pid).children()


def await_children(server, count):
    """Returns once that many children are at work on their routines."""
    eventually(lambda: sum(child.cpu_times().user > 0.03 for child in children(server)) == count)
    return children(server)


def cpu_seconds(server):
    """The work of the server and of its children that have ended, without their page faults."""
    times = psutil.Process(server.pid).cpu_times()
    return times.user + times.children_user


def memory_used(server):
    return scrape(server)["memory_used_bytes"]


def await_release(server):
    eventually(lambda: memory_used(server) == 0 and not children(server))


def assert_others_run(server):
    for expr in [
        f"linalg.solve({noise(600, 600)} + 99 * eye(600), ones(600))",
        f"fft.fft({noise(2**21)})[::999]",
        f"sort({noise(2**22)})[::999]",
        f"({noise(900, 900)} @ {noise(900, 900)})[::99]",
        f"sort(abs(linalg.eigvals({noise(500, 500)})))",
    ]:
        np.testing.assert_allclose(server.run(expr), by_numpy(expr), rtol=1e-9, atol=1e-9)


def private_bytes(process):
    """The resident memory that no file backs."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields.get("RssAnon", "0 kB").split()[0]) * 1024


@pytest.mark.parametrize("expr", IN_A_CHILD.values(), ids=IN_A_CHILD)
def test_a_child_gives_numpys_result_within_the_memory_that_is_charged(start_server, expr):
    server = start_server("--threads", "1")
    excesses = []

    def has_ended():
        for child in children(server):
            # A child that is there before and after the scrape was charged for during it.
            used = memory_used(server)
            with contextlib.suppress(OSError, psutil.Error):
                if child.cmdline()[1:] == ["--run-routine"]:
                    excesses.append(private_bytes(child) - used)
        return result.done()

    with ThreadPoolExecutor() as pool:
        result = pool.submit(server.run, expr)
        eventually(has_ended)
    np.testing.assert_allclose(result.result(), by_numpy(expr), rtol=1e-9, atol=1e-9)
    assert psutil.Process(server.pid).cpu_times().children_user > 0
    assert all(excess <= 0 for excess in excesses)
    await_release(server)


def test_a_childs_error_reaches_the_client(server):
    with pytest.raises(Refusal, match=r"linalg_failed.*singular: column 1 has no pivot"):
        server.run("linalg.solve(ones((2500, 2500)), ones(2500))")


@pytest.mark.parametrize("expr", [ENDLESS, f"fft.fft({noise(8000009)})[0]"], ids=["eigvals", "fft"])
def test_a_disconnect_kills_a_child_that_would_never_end(start_server, expr):
    server = start_server("--threads", "1", "--memory", "4GiB")
    with running(server, expr):
        (child,) = await_children(server, 1)
        child.suspend()
    await_release(server)


@pytest.mark.parametrize("expr", IN_BLOCKS.values(), ids=IN_BLOCKS)
def test_work_in_blocks_takes_turns_and_ends_at_a_disconnect(start_server, monkeypatch, expr):
    # Poisoning a large buffer is one long pass that cannot stop, which no other server makes.
    monkeypatch.delenv("ARRAYD_POISON")
    server = start_server("--threads", "1", "--memory", "4GiB")
    with running(server, expr):
        eventually(lambda: cpu_seconds(server) > 1)
        assert_same(server.run("sort(-arange(10**6))"), np.sort(-np.arange(10**6)))
        assert memory_used(server) > 0
        before = cpu_seconds(server)
    await_release(server)
    assert cpu_seconds(server) < before + 1


def test_what_timed_out_holds_nothing_and_others_run(start_server):
    server = start_server("--threads", "2")

    def time_out(_):
        with pytest.raises(Refusal, match="deadline_exceeded"):
            server.request({"expr": f"linalg.eigvals({noise(2500, 2500)})", "timeout": 1})

    before = cpu_seconds(server)
    with ThreadPoolExecutor() as pool:
        list(pool.map(time_out, range(2)))
    await_release(server)
    # Each had a second, and another in which to stop. To the end, each takes over five.
    assert cpu_seconds(server) < before + 4
    assert_others_run(server)


def test_long_routines_share_the_threads_with_each_other_and_with_new_requests(start_server):
    server = start_server("--threads", "1", "--memory", "4GiB")
    with running(server, ENDLESS), running(server, ENDLESS):
        long = await_children(server, 2)
        for child in long:
            eventually(lambda child=child: child.status() == psutil.STATUS_STOPPED)
        assert_others_run(server)
        assert set(children(server)) == set(long)
    await_release(server)


def test_children_die_with_the_server_even_while_suspended(start_server):
    server = start_server("--threads", "1", "--memory", "4GiB")

    def is_dead(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with running(server, ENDLESS), running(server, ENDLESS):
        orphans = await_children(server, 2)
        for orphan in orphans:
            orphan.suspend()
        server.kill()
        eventually(lambda: all(map(is_dead, orphans)))


def test_a_child_that_is_killed_fails_only_its_request(start_server):
    server = start_server("--memory", "4GiB")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(server.run, ENDLESS)
        await_children(server, 1)[0].kill()
        with pytest.raises(Refusal, match=r"unavailable.*was killed"):
            result.result()
    await_release(server)
    assert_same(server.run("sort(-arange(10**6))"), np.sort(-np.arange(10**6)))
