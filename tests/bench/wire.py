"""Times `tril` of 64 MiB, up and back, beside a bare socket and beside NumPy behind two servers."""

import io
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import flight

from bench import report
from bench.connection import Connection, head
from bench.measure import hardware
from bench.rows import SIDE, Array
from bench.timing import interleaved_ms
from harness import Server, binary

_CPU_RUNS = 10


@contextmanager
def _peer(name: str) -> Iterator[tuple[str, int]]:
    """The address and the process of a server."""
    with subprocess.Popen(
        [sys.executable, "-m", "bench.wire_peers", name], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout
            yield f"127.0.0.1:{int(process.stdout.readline())}", process.pid
        finally:
            process.kill()


def _by_rest(connection: Connection, m: Array) -> Callable[[], Any]:
    """An npy body each way. The reply is received into a warm buffer."""
    file = io.BytesIO()
    np.save(file, m)
    body, into = file.getbuffer(), np.ones(2 * m.nbytes, np.uint8).data
    start = head("POST", "/v1/ops/tril?format=npy", len(body))
    return lambda: connection.call(start, body, into=into)[1]


def _by_flight(client: Any, m: Array) -> Callable[[], Any]:
    """Batches of 1 MiB each way. The reply is gathered as a table."""
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(m)})
    command = flight.FlightDescriptor.for_command(json.dumps({"expr": "tril(x)"}))

    def exchange() -> Any:
        writer, reader = client.do_exchange(command)
        with writer:
            writer.begin(table.schema)
            writer.write_table(table, max_chunksize=(1 << 20) // m[0].nbytes)
            writer.done_writing()
            return reader.read_all()

    return exchange


def _as_array(reply: Any) -> Any:
    is_table = isinstance(reply, pa.Table)
    return reply.column(0).combine_chunks().to_numpy_ndarray() if is_table else np.load(io.BytesIO(reply))


def _cpu_ms(pid: int, call: Callable[[], object]) -> float:
    """The processor time that a call costs the server."""
    before = sum(psutil.Process(pid).cpu_times()[:2])
    for _ in range(_CPU_RUNS):
        call()
    return float(1000 * (sum(psutil.Process(pid).cpu_times()[:2]) - before) / _CPU_RUNS)


def section(seconds: float) -> str:
    """The table, and what it was measured on."""
    m = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    with ExitStack() as stack:
        enter = stack.enter_context
        server = enter(Server())
        servers = {name: enter(_peer(name)) for name in ("socket", "fastapi", "flight")}
        servers["arrayd"] = server.address, server.pid

        def rest(name: str) -> tuple[int, Callable[[], Any]]:
            return servers[name][1], _by_rest(enter(Connection(servers[name][0])), m)

        def arrow(name: str) -> tuple[int, Callable[[], Any]]:
            return servers[name][1], _by_flight(enter(flight.connect(f"grpc://{servers[name][0]}")), m)

        ways = {
            "a bare socket, which computes nothing": rest("socket"),
            "arrayd by REST": rest("arrayd"),
            "NumPy behind FastAPI": rest("fastapi"),
            "arrayd by Flight, from pyarrow": arrow("arrayd"),
            "NumPy behind pyarrow's Flight server": arrow("flight"),
        }
        for index, (_, call) in enumerate(ways.values()):
            np.testing.assert_array_equal(_as_array(call()), np.tril(m) if index else m)
        times = interleaved_ms([call for _, call in ways.values()], 2 * seconds)
        costs = [f"{_cpu_ms(*way):.0f}" for way in ways.values()]
        rust = [str(binary("arrayd-bench")), "grpc", str(2 * seconds), server.address]
        rows = list(zip(ways, times, costs, strict=True))
        rows.insert(3, ("arrayd by gRPC, from the Rust client", float(subprocess.check_output(rust)), ""))
    lines = [["`tril` of 64 MiB, up and back", "ms", "Against the socket", "Server's CPU, ms"]]
    lines += [[title, report.figure(ms), f"{ms / times[0]:.2f}×", cost] for title, ms, cost in rows]
    return (
        f"{report.markdown(lines)}\nWith the same client, arrayd is **{times[2] / times[1]:.1f}×** as fast "
        f"as FastAPI, and **{times[4] / times[3]:.1f}×** as fast as pyarrow's server.\n{hardware()}"
    )
