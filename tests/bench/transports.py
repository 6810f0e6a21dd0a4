"""Times the Python client beside the same calls by gRPC and by Flight."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
from pyarrow import flight

import arrayd
from bench import report
from bench.measure import hardware
from bench.rows import Array
from bench.timing import interleaved_ms
from harness import Server, rpc

_LARGE = 16 << 20


def section(seconds: float) -> str:
    """The table, and what it was measured on."""
    x = np.arange(_LARGE, dtype=np.float32)
    with (
        Server() as server,
        rpc.connect(server) as stubs,
        flight.connect(f"grpc://{server.address}") as flights,
    ):
        xp = arrayd.connect(server.url, ttl=None)
        server.put("x", x)
        stored = xp.load("x")

        def by_rest(count: int) -> Array:
            return np.asarray(stored[:count])

        def by_grpc(count: int) -> Array:
            out, done = np.empty(count, np.float32), 0
            for reply in stubs.compute.Run(
                rpc.compute_pb.RunRequest(expr=f"load('x')[:{count}]", encoding="RAW")
            ):
                for chunk in reply.chunks:
                    data = chunk.data
                    out.view(np.uint8)[done : (done := done + len(data))] = np.frombuffer(data, np.uint8)
            return out

        def by_flight(count: int) -> Array:
            ticket = flight.Ticket(json.dumps({"expr": f"load('x')[:{count}]"}))
            return np.asarray(flights.do_get(ticket).read_all().column(0).to_numpy())

        ways: list[Callable[[int], Array]] = [by_rest, by_grpc, by_flight]
        lines = [["Fetching, in ms", "This client", "grpcio", "pyarrow.flight"]]
        for title, count in {"4 elements": 4, "64 MiB": _LARGE}.items():
            for way in ways:
                np.testing.assert_array_equal(way(count), x[:count])
            times = interleaved_ms([partial(way, count) for way in ways], seconds)
            lines.append([title, *map(report.figure, times)])
    return f"{report.markdown(lines)}\n{hardware()}"
