"""Clients that are idle, stalled or too many harm no one else."""

import resource
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest

from harness import rpc, wire
from harness.drills import MIB, peak_rss
from harness.metrics import scrape
from harness.rpc import compute_pb
from harness.sockets import (
    DATA,
    END_STREAM,
    GOAWAY,
    HEADERS,
    RST_STREAM,
    SETTINGS,
    Http2,
    dial,
    head,
    read_to_close,
)
from harness.waiting import eventually

RUN = "/arrayd.v1.Compute/Run"
LARGE = "/v1/run?expr=arange(10**9)&format=raw"

# Only shedding can then close a connection before a test gives up waiting.
PATIENT = {"ARRAYD_STALL": "1h"}


@pytest.fixture
def held():
    """`held(connection)` keeps it open until the test ends."""
    with ExitStack() as stack:
        yield lambda connection: stack.enter_context(closing(connection))


def program(expr):
    return compute_pb.RunRequest(expr=expr, encoding="RAW").SerializeToString()


def newcomer(server, target):
    """The reply over a new connection."""
    with dial(server, head("GET", target, "Connection: close")) as connection:
        return read_to_close(connection)


def is_served(server):
    return b'"data":45' in newcomer(server, "/v1/run?expr=sum(arange(10))")


def passes_probes(server):
    return all(newcomer(server, path).startswith(b"HTTP/1.1 200") for path in ("/healthz", "/readyz"))


def limit_files(server, files):
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (files, files))


def await_cap(server):
    eventually(lambda: scrape(server)["connections_limit"] < 64)
    server.http.get("/healthz", headers={"connection": "close"})


def await_memory(server):
    gauges = ("requests_running", "memory_used_bytes")
    eventually(lambda: not any(map(scrape(server).get, gauges)))


def test_the_soft_limit_on_files_is_raised(start_server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        server = start_server()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE) == (hard, hard)


IDLERS = {
    "silent": dial,
    "half a head": lambda server: dial(server, b"GET /v1/ops HTTP/1.1\r\nHo"),
    "kept alive": lambda server: dial(server, head("GET", "/healthz")),
    "silent http2": lambda server: Http2(server).socket,
}


@pytest.mark.parametrize("idler", IDLERS.values(), ids=IDLERS)
def test_the_longest_idle_connections_make_way_for_newcomers(start_server, held, idler):
    server = start_server(env=PATIENT)
    limit_files(server, 64)
    await_cap(server)
    idlers = [held(idler(server)) for _ in range(150)]
    assert passes_probes(server)
    assert is_served(server)
    read_to_close(idlers[0])
    assert "cannot accept" not in server.log


def test_running_out_of_descriptors_below_the_cap_starves_no_one(start_server, held):
    server = start_server(env=PATIENT)
    limit_files(server, len(list(Path(f"/proc/{server.pid}/fd").iterdir())) + 2)
    for _ in range(10):
        held(dial(server))
    assert passes_probes(server)
    eventually(lambda: "cannot accept" in server.log)
    eventually(lambda: is_served(server))


def test_idle_connections_are_closed_in_the_end(start_server, held):
    server = start_server(env={"ARRAYD_STALL": "250ms"})
    http2 = held(Http2(server))
    for connection in [held(idler(server)) for idler in IDLERS.values()]:
        read_to_close(connection)
    assert http2.until(GOAWAY, 0)


@pytest.mark.parametrize(
    "sent", [head("GET", LARGE), head("PUT", "/v1/arrays/a", "Content-Length: 99") + b"["], ids=["get", "put"]
)
def test_stalled_transfers_make_way_at_the_cap(start_server, held, sent):
    server = start_server("--memory", "256MiB", "--timeout", "1h", env=PATIENT)
    limit_files(server, 40)
    await_cap(server)
    for _ in range(50):
        held(dial(server, sent))
    assert passes_probes(server)
    eventually(lambda: is_served(server))


def test_with_every_place_at_work_probes_pass_and_others_are_told_to_retry(start_server, held):
    server = start_server("--threads", "1")
    limit_files(server, 32)
    await_cap(server)
    workers = [held(dial(server, head("GET", "/v1/run?expr=sum(hanning(10**14))"))) for _ in range(20)]
    eventually(lambda: b'"code":"unavailable"' in newcomer(server, "/v1/arrays"))
    assert passes_probes(server)
    for worker in workers:
        worker.close()
    eventually(lambda: is_served(server))


@pytest.fixture
def impatient(start_server):
    return start_server("--memory", "256MiB", "--timeout", "1h", env={"ARRAYD_STALL": "1s"})


def test_a_reader_that_takes_nothing_is_dropped(impatient, held):
    reader, unread = held(dial(impatient, head("GET", LARGE))), held(Http2(impatient, window=2**30))
    assert reader.recv(12) == b"HTTP/1.1 200"
    unread.until(HEADERS, unread.call(RUN, program("arange(10**9)")))
    await_memory(impatient)
    assert len(read_to_close(reader)) < 64 * MIB
    eventually(lambda: impatient.log.count('code="dropped"') == 2)


def test_a_stalled_stream_is_reset_and_its_neighbour_goes_on(impatient, held):
    connection = held(Http2(impatient, window=1000))
    slow = connection.get("/v1/run?expr=arange(10**5)&format=raw")
    # The last one fits a single message, so the server has nothing more to compute for it.
    calls = [connection.call(RUN, program(f"arange({count})")) for count in (10**9, 10**5)]
    stalled, received = {connection.get(LARGE), *calls}, b""
    for frame in connection.frames():
        if frame.kind == RST_STREAM:
            stalled.remove(frame.stream)
        elif (frame.kind, frame.stream) == (DATA, slow):
            received += frame.payload
            if frame.flags & END_STREAM:
                break
            time.sleep(0.05 if stalled else 0)
            connection.allow(slow, 1000 if stalled else MIB)
    assert (stalled, received) == (set(), np.arange(10**5).tobytes())
    await_memory(impatient)


def test_a_small_reply_that_is_never_taken_ends_its_connection(impatient, held):
    connection = held(Http2(impatient, window=1))
    connection.until(DATA, connection.get("/v1/run?expr=1"))
    assert list(connection.frames()) == []
    await_memory(impatient)


def test_the_deadline_resets_an_unread_stream_alone(start_server, held):
    connection = held(Http2(start_server(env=PATIENT), window=0))
    unread = connection.get(f"{LARGE}&timeout=1")
    connection.until(RST_STREAM, unread)
    assert connection.until(HEADERS, connection.get("/healthz"))


def test_a_slow_reader_is_not_dropped(start_server):
    server, received = start_server(env={"ARRAYD_STALL": "2s"}), b""
    with dial(server, head("GET", "/v1/run?expr=arange(2*10**6)&format=raw", "Connection: close")) as reader:
        # At this rate, no batch of the reply is used up within the limit.
        for _ in range(35):
            received += reader.recv(32 << 10)
            time.sleep(0.1)
        received += read_to_close(reader)
    assert received.endswith(np.arange(2 * 10**6).tobytes())


def test_calls_beyond_the_cap_on_streams_wait_their_turn(server, held):
    settings = held(Http2(server)).until(SETTINGS, 0).payload
    assert (3).to_bytes(2) + (100).to_bytes(4) in rpc.pieces(settings, 6)
    with rpc.connect(server) as stubs:
        stubs.compute.ListOps(compute_pb.ListOpsRequest(name="sum"))
        calls = [stubs.compute.Run(compute_pb.RunRequest(expr=str(n), encoding="RAW")) for n in range(250)]
        assert [rpc.outputs(call)["result"] for call in calls] == [np.int64(n).tobytes() for n in range(250)]


def test_hundreds_of_connections_stay_within_the_memory(start_server, held):
    server = start_server("--memory", "256MiB", env=PATIENT)
    connections = []
    for _ in range(150):
        reader, unfinished = held(Http2(server, window=1)), held(Http2(server))
        reader.call(RUN, program("arange(10**9)"))
        endless = held(dial(server, b"GET / HTTP/1.1\r\nLong: "))
        # A head, and the largest frame that any connection takes, each without its end.
        for connection, rest in [
            (endless, b"a" * (390 << 10)),
            (unfinished.socket, MIB.to_bytes(3) + bytes([0x20, 0, 0, 0, 0, 0]) + bytes(MIB - 1)),
        ]:
            with suppress(ConnectionError):
                connection.sendall(rest)
        connections.append(reader)
    assert passes_probes(server)
    for reader in connections:
        reader.until(HEADERS, 1)
    assert peak_rss(server) < (256 + 64) * MIB
    for reader in connections:
        reader.close()
    await_memory(server)
    assert is_served(server)


def test_connections_keep_little_of_what_an_upload_made_them_buffer(start_server, held):
    server, body = start_server("--memory", "256MiB", env=PATIENT), wire.encode(np.ones(MIB // 2, np.uint8))
    server.run("x[0]", x=np.ones(MIB, np.uint8))
    before = peak_rss(server)
    for _ in range(600):
        connection = held(
            dial(server, head("POST", "/v1/run?expr=x[0]", f"Content-Length: {len(body)}") + body)
        )
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert peak_rss(server) - before < 48 * MIB
