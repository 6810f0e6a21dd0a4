"""Results larger than memory, and what a deadline or a departed client does to the work."""

import contextlib
import socket
import subprocess
import time
from urllib.parse import quote

import grpc
import httpx
import numpy as np
import psutil
import pytest

from harness import Refusal, rpc, tool, wire
from harness.rpc import arrays_pb, compute_pb
from harness.waiting import eventually

RunRequest = compute_pb.RunRequest
MIB = 2**20
ENDLESS = "save('done', sum(hanning(10**14)))"
M = 400_000_001


def rest_pieces(server, expr):
    with server.http.stream("GET", "/v1/run", params={"expr": expr, "format": "raw"}) as reply:
        assert int(reply.headers["content-length"]) == 8 * M
        yield from reply.iter_raw()


def grpc_pieces(server, expr):
    with rpc.connect(server) as stubs:
        for response in stubs.compute.Run(RunRequest(expr=expr, encoding="RAW")):
            yield from (chunk.data for chunk in response.chunks)


def cpu_seconds(server):
    return sum(psutil.Process(server.pid).cpu_times()[:2])


def await_work(server):
    start = cpu_seconds(server)
    eventually(lambda: cpu_seconds(server) > start + 0.2)


def await_rest(server):
    def is_resting():
        start = cpu_seconds(server)
        time.sleep(0.5)
        return cpu_seconds(server) == start

    eventually(is_resting)


@contextlib.contextmanager
def unread_http(server, target, method="GET"):
    """A request whose reply nobody reads, until the connection closes with the context."""
    with socket.create_connection(server.address.split(":")) as connection:
        connection.sendall(f"{method} {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        yield connection


@pytest.mark.parametrize("pieces", [rest_pieces, grpc_pieces])
def test_a_result_twelve_times_the_memory_streams(start_server, pieces):
    server = start_server("--memory", "256MiB")
    process, length, peak, samples = psutil.Process(server.pid), 0, 0, {}
    for piece in pieces(server, f"hanning({M})"):
        if len(piece) >= 16:
            samples[(length + 7) // 8] = np.frombuffer(piece, count=1, offset=-length % 8)[0]
        length += len(piece)
        peak = max(peak, process.memory_info().rss)
    assert length == 8 * M
    assert peak < 320 * MIB
    expected = 0.5 - 0.5 * np.cos(2 * np.pi * np.array(list(samples)) / (M - 1))
    np.testing.assert_allclose(list(samples.values()), expected, atol=1e-15)


def test_the_first_bytes_of_an_endless_result_arrive(start_server):
    server, expr = start_server("--max-result", "1PiB"), "arange(10**14)"
    with server.http.stream("GET", "/v1/run", params={"expr": expr, "format": "raw"}) as reply:
        assert next(reply.iter_bytes(80)) == np.arange(10).tobytes()
    assert next(grpc_pieces(server, expr))[:80] == np.arange(10).tobytes()


def test_a_reader_that_pauses_pauses_only_its_own_work(start_server):
    server = start_server("--max-result", "1PiB", "--threads", "1")
    with unread_http(server, "/v1/run?expr=hanning(10**14)&format=raw") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        await_rest(server)
        assert server.run("sum(arange(10**6))") == np.arange(10**6).sum()


def test_an_http_disconnect_stops_the_work(start_server):
    server = start_server()
    with unread_http(server, f"/v1/run?expr={quote(ENDLESS)}", "POST"):
        await_work(server)
    await_rest(server)
    assert server.http.get("/v1/metadata/done").status_code == 404


def test_a_cancelled_call_stops_the_work(start_server):
    server = start_server()
    with rpc.connect(server) as stubs:
        call = stubs.compute.Run(RunRequest(expr=ENDLESS))
        await_work(server)
        call.cancel()
        await_rest(server)
    assert server.http.get("/v1/metadata/done").status_code == 404


@pytest.mark.parametrize(("flag", "asked"), [("300ms", 10**6), ("1h", 0.3)])
def test_the_shorter_timeout_stops_the_work(start_server, flag, asked):
    server = start_server("--timeout", flag)
    with pytest.raises(Refusal, match=r"deadline_exceeded.*300ms") as refused:
        server.request({"expr": ENDLESS, "timeout": asked})
    assert refused.value.status == 504
    with rpc.connect(server) as stubs, rpc.failing() as failure:
        list(stubs.compute.Run(RunRequest(expr=ENDLESS, timeout=asked)))
    assert (failure.status, failure.reason) == ("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED")
    await_rest(server)


def test_the_server_itself_enforces_a_grpc_deadline(server):
    # grpcio would give up by its own clock, so curl makes the call.
    message = RunRequest(expr=ENDLESS).SerializeToString()
    headers = ["-H", "content-type: application/grpc", "-H", "grpc-timeout: 300m"]
    command = [
        tool("curl"),
        "-si",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        *headers,
        "--data-binary",
        "@-",
    ]
    body = len(message).to_bytes(5) + message
    reply = subprocess.run([*command, f"{server.url}/arrayd.v1.Compute/Run"], input=body, capture_output=True)
    assert b"grpc-status: 4\r\n" in reply.stdout


def test_a_failure_after_the_first_byte_aborts_the_transport(start_server):
    server = start_server("--max-result", "1PiB", "--timeout", "2s")
    with server.http.stream("GET", "/v1/run?expr=hanning(10**14)&format=npy") as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx.TransportError):
            sum(map(len, reply.iter_raw()))
    with rpc.connect(server) as stubs:
        responses = stubs.compute.Run(RunRequest(expr="hanning(10**14)"))
        assert next(responses).chunks[0].header.shape == [10**14]
        with rpc.failing() as failure:
            assert not any(response.HasField("summary") for response in responses)
    assert failure.reason == "DEADLINE_EXCEEDED"


@contextlib.contextmanager
def stalled_http(server):
    with unread_http(server, "/v1/arrays/large?format=raw") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        yield


@contextlib.contextmanager
def stalled_grpc(server):
    with rpc.connect(server) as stubs:
        responses = stubs.arrays.Get(arrays_pb.GetRequest(name="large"))
        next(responses)
        yield
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            sum(1 for _ in responses)


@pytest.mark.parametrize("stalled", [stalled_http, stalled_grpc])
def test_a_stalled_reader_holds_no_memory_past_the_deadline(start_server, stalled):
    server = start_server("--memory", "256MiB", "--max-stored", "256MiB", "--timeout", "5s")

    def fill_memory():
        return server.http.post(
            "/v1/run", json={"expr": "save('large', ones(150 * 2**20, uint8))"}
        ).is_success

    eventually(fill_memory)
    with stalled(server):
        server.http.delete("/v1/arrays/large").raise_for_status()
        eventually(fill_memory)


def test_a_stalled_upload_ends_at_the_deadline(start_server):
    server = start_server("--timeout", "300ms")
    with socket.create_connection(server.address.split(":")) as connection:
        head = b"PUT /v1/arrays/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
        connection.sendall(head + wire.encode(np.ones(2000))[:500])
        assert connection.recv(12) == b"HTTP/1.1 504"


@pytest.mark.parametrize("form", ["body", "part", "grpc"])
def test_an_upload_is_held_only_once(start_server, form):
    server, x = start_server("--memory", "64MiB"), np.ones(48 * MIB, np.uint8)
    expr = "x[-3:] + len(x) % 7"
    if form == "grpc":
        rest = (
            compute_pb.ExchangeRequest(input="x", data=piece) for piece in rpc.pieces(wire.encode(x), MIB)
        )
        with rpc.connect(server) as stubs:
            first = compute_pb.ExchangeRequest(request={"expr": expr, "encoding": "RAW"})
            answer = rpc.outputs(stubs.compute.Exchange(iter([first, *rest])))["result"]
    else:
        upload = {"content": wire.encode(x)} if form == "body" else {"files": {"x": wire.encode(x)}}
        answer = server.http.post("/v1/run", params={"expr": expr, "format": "raw"}, **upload).content
    assert answer == (x[-3:] + len(x) % 7).tobytes()
