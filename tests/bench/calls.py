"""Times small calls: within the server beside NumPy, over the wire beside a health check, and in a crowd."""

import json
import os
import selectors
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from bench import measure, report
from bench.connection import Connection, head, post
from bench.rows import Array
from bench.timing import interleaved_ms, median_ms
from harness import Server

_X = np.arange(4, dtype=np.float32).reshape(2, 2)
_CALLS: dict[str, list[Any]] = {"expand_dims": [0], "tril": [], "diff": [], "broadcast_to": [[3, 2, 2]]}


def section(seconds: float) -> str:
    """The tables and sentences, and what they were measured on."""
    sentences = _crowding(seconds) + _planning(seconds)
    return "\n".join([_one_call(seconds), _clients(seconds), sentences + measure.hardware()])


def _request(op: str) -> dict[str, Any]:
    step = {"id": "y", "op": op, "args": [{"ref": "x"}, *_CALLS[op]]}
    return {"steps": [step], "inputs": {"x": measure.as_json(_X)}}


def _numpy(op: str) -> Callable[[], Array]:
    return partial(getattr(np, op), _X, *(tuple(arg) if isinstance(arg, list) else arg for arg in _CALLS[op]))


@contextmanager
def one_core() -> Iterator[None]:
    """Keeps this process, and those that it starts, to one core: waking an idle one would blur the times."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _one_call(seconds: float) -> str:
    lines = [["A 2×2 call, in µs", "Decoded to result", "NumPy", "Ratio", "By REST", "Health check", "Ratio"]]
    with one_core():
        inside = measure.engine([_request(op) for op in _CALLS], seconds)
        with Server() as server, Connection(server.address) as connection:
            for op, (ms, result) in zip(_CALLS, inside, strict=True):
                request, expected = post("/v1/run", _request(op)), _numpy(op)()
                (output,) = json.loads(bytes(connection.call(request)[1]))["outputs"]
                if (result, output["data"]) != (expected.tobytes(), expected.tolist()):
                    raise AssertionError(f"{op} differs from NumPy's")
                calls = [partial(connection.call, each) for each in (request, head("GET", "/healthz"))]
                pairs = [(ms, median_ms(_numpy(op), seconds)), interleaved_ms(calls, seconds)]
                cells = [
                    [report.figure(1000 * a), report.figure(1000 * b), f"{a / b:.2f}×"] for a, b in pairs
                ]
                lines.append([f"`{op}`", *cells[0], *cells[1]])
    return report.markdown(lines)


def _clients(seconds: float) -> str:
    few = measure.CORES
    lines = [["Calls a second, in all", f"{few} clients", f"{10 * few} clients", "Ratio"]]
    with Server() as server:
        server.put("m", np.ones((4096, 4096), np.float32))
        for title, request in {
            "a 2×2 `tril`": _request("tril"),
            "`tril` of 100,000 elements, summed": {"expr": "tril(load('m')[:316, :316]).sum()"},
            "`tril(m)`, saved": {"expr": "save('out', tril(load('m')))"},
        }.items():
            rates = [_rate(server, post("/v1/run", request), count, 2 * seconds) for count in (few, 10 * few)]
            lines.append([title, *(f"{rate:,.0f}" for rate in rates), f"{rates[1] / rates[0]:.2f}×"])
    return report.markdown(lines)


def _rate(server: Server, request: bytes, clients: int, seconds: float) -> float:
    """Replies a second, when each client sends its next request on getting one. A first lap warms up."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(clients):
            connection = stack.enter_context(Connection(server.address))
            selector.register(connection.socket, selectors.EVENT_READ, connection)
            connection.socket.sendall(request)
        for lap in (seconds / 2, seconds):
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < lap:
                for key, _ in selector.select():
                    key.data.reply()
                    key.data.socket.sendall(request)
                    count += 1
        return count / elapsed


def _crowding(seconds: float) -> str:
    """How long a small call takes, alone and beside a request that keeps every core busy."""
    request, figures = post("/v1/run", _request("tril")), []
    with Server() as server, Connection(server.address) as connection:
        for beside in (b"", post("/v1/run", {"expr": "sin(arange(10**14) % 1000).sum()"})):
            with Connection(server.address) as other:
                other.socket.sendall(beside)
                times = []
                for _ in range(round(2000 * seconds)):
                    # A pause lets the workers take the cores back, as they do between real calls.
                    time.sleep(0.001)
                    start = time.perf_counter()
                    connection.call(request)
                    times.append(1000 * (time.perf_counter() - start))
            figures.append(
                "{:.2f} ms at the median and {:.2f} ms at p99".format(*np.percentile(times, [50, 99]))
            )
    return (
        f"Sent a millisecond apart to an idle server, a small call takes {figures[0]}. "
        f"Beside a request that saturates the cores, it takes {figures[1]}.\n"
    )


def _planning(seconds: float) -> str:
    """How the time for a chain of steps on a tiny array grows with its length."""
    figures = []
    with Server() as server:
        for count in (1_000, 10_000, 100_000):
            expr = "x = arange(4.0)\n" + "x=x+1\nx=x*x\n" * (count // 2 - 1)
            milliseconds = median_ms(partial(server.run, expr), seconds)
            figures.append(f"{1000 * milliseconds / count:.1f} µs at {count:,}")
    return f"Parsing, planning and running a chain of steps takes, for each step, {', '.join(figures)}.\n"
