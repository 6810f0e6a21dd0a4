"""What an operator relies on: metrics, the log, an orderly stop, and clients that try again."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status

from harness import Refusal, Server, binary, rpc, wire
from harness.arrayctl import Arrayctl
from harness.metrics import scrape
from harness.rpc import arrays_pb, compute_pb
from harness.sockets import Http2, dial, head
from harness.waiting import eventually

RunRequest = compute_pb.RunRequest
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def counted(protocol, method, route, code):
    return f'requests_total{{protocol="{protocol}",method="{method}",route="{route}",code="{code}"}}'


def test_metrics_count_what_happened(start_server):
    server, x = start_server("--memory", "256MiB"), np.arange(10**6)
    server.put("x", x)
    server.get("x")
    server.http.get("/v1/arrays/absent")
    with rpc.connect(server) as stubs:
        list(stubs.compute.Run(RunRequest(expr="load('x') + 1")))
        with rpc.failing():
            list(stubs.compute.Run(RunRequest(expr="ones(2)[5]")))
    eventually(lambda: scrape(server)["requests_running"] == 0)

    metrics = scrape(server)
    expected = {
        counted("rest", "PUT", "/v1/arrays/{name}", "ok"): 1,
        counted("rest", "GET", "/v1/arrays/{name}", "ok"): 1,
        counted("rest", "GET", "/v1/arrays/{name}", "not_found"): 1,
        counted("grpc", "POST", "/arrayd.v1.Compute/Run", "ok"): 1,
        counted("grpc", "POST", "/arrayd.v1.Compute/Run", "out_of_bounds"): 1,
        'request_duration_seconds_count{method="GET",route="/v1/arrays/{name}"}': 2,
        'device_requests_total{device="cpu"}': 2,
        "memory_limit_bytes": 256 * 2**20,
        "stored_arrays": 1,
        "gpu_available": 0,
    }
    assert {name: metrics.get(name) for name in expected} == expected
    for name, copies in {"received_bytes_total": 1, "sent_bytes_total": 2, "stored_bytes": 1}.items():
        assert metrics[name] == pytest.approx(copies * x.nbytes, rel=0.01)
    assert metrics["memory_used_bytes"] >= x.nbytes
    assert metrics["connections"] >= 1


def test_clients_cannot_make_up_labels(server):
    for n in range(3):
        server.http.request(f"MADEUP{n}", f"/madeup/{n}")
        server.http.get(f"/v1/ops/madeup{n}")
        server.http.post(f"/madeup.Service/{n}", headers={"content-type": "application/grpc"})
    metrics = scrape(server)
    assert metrics[counted("rest", "other", "other", "not_found")] >= 3
    assert "madeup" not in "".join(metrics).lower()


@pytest.fixture(scope="module")
def logging():
    with Server("--log-format", "json") as server:
        yield server


def line_of(server, request_id):
    eventually(lambda: request_id in server.log and server.log.endswith("\n"))
    lines = map(json.loads, server.log.splitlines())
    (line,) = (line for line in lines if line.get("request_id") == request_id)
    return line


def test_each_request_has_one_line_without_its_contents(logging):
    probe = logging.http.get("/healthz")
    reply = logging.http.post(
        "/v1/run?expr=private%2Bx", content=b"[1]", headers={"authorization": "private"}
    )
    line = line_of(logging, reply.headers["x-request-id"])
    expected = {
        "method": "POST",
        "route": "/v1/run",
        "status": 400,
        "code": "invalid_argument",
        "bytes_in": 3,
    }
    assert line.items() >= (expected | {"bytes_out": len(reply.content), "level": "INFO"}).items()

    with rpc.connect(logging) as stubs:
        metadata = [("x-request-id", "call-1"), ("traceparent", f"00-{TRACE}-{PARENT}-01")]
        call = stubs.compute.Run(RunRequest(expr="private = 1"), metadata=metadata)
        list(call)
        assert ("x-request-id", "call-1") in call.initial_metadata()
    expected = {"protocol": "grpc", "code": "ok", "device": "cpu", "trace_id": TRACE}
    assert line_of(logging, "call-1").items() >= expected.items()
    assert "private" not in logging.log
    assert probe.headers["x-request-id"] not in logging.log


def test_the_log_tells_how_a_reply_broke_off(logging):
    target = "/v1/run?expr=hanning(10**9)&format=raw"
    with dial(logging, head("GET", target, "X-Request-Id: left")) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert line_of(logging, "left")["code"] == "cancelled"
    with rpc.connect(logging) as stubs, rpc.failing():
        request = RunRequest(expr="hanning(8 * 10**9)", timeout=0.5)
        sum(1 for _ in stubs.compute.Run(request, metadata=[("x-request-id", "late")]))
    assert line_of(logging, "late")["code"] == "deadline_exceeded"


@pytest.mark.parametrize(
    ("request_id", "parent"),
    [
        ("a" * 65, f"00-{'0' * 32}-{PARENT}-01"),
        ('a" code="ok', f"00-{TRACE.upper()}-{PARENT}-01"),
        (b"\xff", f"ff-{TRACE}-{PARENT}-01"),
        ("", f"00-{TRACE}-{PARENT}-01-more"),
    ],
)
def test_ids_that_are_not_plain_are_ignored(logging, request_id, parent):
    reply = logging.http.get("/v1/arrays", headers={"x-request-id": request_id, "traceparent": parent})
    assert re.fullmatch("[0-9a-f]{16}", reply.headers["x-request-id"])
    assert "trace_id" not in line_of(logging, reply.headers["x-request-id"])


def test_a_log_that_nobody_reads_holds_up_nothing():
    command = [binary("arrayd"), "--listen", "127.0.0.1:0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "listening" in line).split()[-1]
            server = SimpleNamespace(address=url.removeprefix("http://"))
            ids = [f"X-Request-Id: {'a' * 64}", f"Traceparent: 00-{TRACE}-{PARENT}-01"]
            with dial(server) as connection, connection.makefile("rb") as replies:
                for _ in range(50):
                    connection.sendall(head("HEAD", "/v1/arrays", *ids) * 100)
                    for _ in range(100):
                        while replies.readline().strip():
                            pass
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as server.http:
                assert scrape(server)["log_lines_dropped_total"] > 0
            process.terminate()
            assert process.wait(120) == 0
        finally:
            process.kill()


def begin_upload(server):
    connection = dial(server, head("PUT", "/v1/arrays/a", "Content-Length: 3", "Expect: 100-continue"))
    assert b"100 Continue" in connection.recv(100)
    return connection


def test_sigterm_fails_readiness_refuses_new_work_and_lets_the_rest_finish(start_server):
    server, count = start_server(), 4 * 10**6
    with rpc.connect(server) as stubs, begin_upload(server) as upload:
        health = health_pb2_grpc.HealthStub(stubs.channel)
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        download = stubs.compute.Run(RunRequest(expr=f"arange({count})", encoding="RAW"))
        first = next(download)

        os.kill(server.pid, signal.SIGTERM)
        eventually(lambda: "stopping" in server.log)
        statuses = {next(watch).status}
        for service in ("", "arrayd.v1.Compute", "arrayd.v1.Arrays"):
            statuses.add(health.Check(health_pb2.HealthCheckRequest(service=service)).status)
        assert statuses == {health_pb2.HealthCheckResponse.NOT_SERVING}
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert scrape(server)["requests_running"] >= 1
        with pytest.raises(Refusal, match=r"unavailable.*shutting down"):
            server.run("x", x=np.zeros(count))
        with rpc.failing() as failure:
            stubs.arrays.List(arrays_pb.ListRequest())
        assert failure.reason == "UNAVAILABLE"

        upload.sendall(b"[7]")
        assert upload.recv(12) == b"HTTP/1.1 200"
        assert rpc.outputs([first, *download])["result"] == np.arange(count).tobytes()
        assert server.exit_status() == 0
    assert "giving up" not in server.log


def test_connections_without_work_do_not_delay_the_stop(start_server):
    # Nothing but the stop could end these connections before the wait for it fails.
    server = start_server(env={"ARRAYD_STALL": "1h"})
    with dial(server), dial(server, b"GET /v1/ops HT"), Http2(server).socket:
        assert server.run("1") == 1
        os.kill(server.pid, signal.SIGTERM)
        assert server.exit_status() == 0
    # The client can have its reply a moment before the request is counted as ended, so the count is not
    # checked.
    assert "stopping" in server.log
    assert "giving up" not in server.log


def test_a_second_signal_gives_up_on_running_requests(start_server):
    server = start_server()
    with begin_upload(server):
        os.kill(server.pid, signal.SIGTERM)
        eventually(lambda: "stopping" in server.log)
        os.kill(server.pid, signal.SIGINT)
        assert server.exit_status() == 0
    assert "giving up" in server.log


def own_refusal(context):
    status = status_pb2.Status(code=grpc.StatusCode.UNAVAILABLE.value[0], message="no room")
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="UNAVAILABLE", domain="arrayd"))
    context.abort_with_status(rpc_status.to_status(status))


def proxy_failure(context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "upstream reset")


def failure_after_saving(context):
    context.send_initial_metadata([])
    own_refusal(context)


@pytest.fixture
def flaky(tmp_path):
    """A stand-in server that meets its calls with `failures` in turn, and keeps what each one `sent`."""
    state = SimpleNamespace(failures=[], sent=[])

    def handler(reply):
        def answer(messages, context):
            state.sent.append(list(messages))
            if state.failures:
                state.failures.pop(0)(context)
            yield reply.SerializeToString()

        return grpc.stream_stream_rpc_method_handler(answer)

    done, stored = compute_pb.RunResponse(summary={"device": "cpu"}), rpc.tensor_pb.Metadata(dtype="int64")
    stand_in = grpc.server(ThreadPoolExecutor(1))
    stand_in.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(f"arrayd.v1.{service}", {name: handler(reply)})
            for service, name, reply in [
                ("Compute", "Run", done),
                ("Compute", "Exchange", done),
                ("Arrays", "Put", stored),
                ("Arrays", "List", arrays_pb.ListResponse()),
            ]
        ]
    )
    port = stand_in.add_insecure_port("127.0.0.1:0")
    state.arrayctl = Arrayctl(SimpleNamespace(url=f"http://127.0.0.1:{port}"), tmp_path)
    (tmp_path / "x.npy").write_bytes(wire.encode(np.arange(9)))
    stand_in.start()
    yield state
    stand_in.stop(None).wait()


@pytest.mark.parametrize("command", ["ls", "eval save('a',1)", "eval x x=x.npy", "put a x.npy"])
def test_the_servers_own_refusal_is_retried_with_the_same_bytes(flaky, command):
    flaky.failures += [own_refusal] * 2
    flaky.arrayctl(*command.split())
    assert flaky.sent == [flaky.sent[0]] * 3


@pytest.mark.parametrize(
    ("failure", "command", "tries"),
    [
        (proxy_failure, "eval save('a',1)", 1),
        (proxy_failure, "put a x.npy", 1),
        (failure_after_saving, "eval save('a',1)", 1),
        (own_refusal, "put a -", 1),
        (own_refusal, "eval 1 --timeout 0.01", 1),
        (own_refusal, "ls", 6),
    ],
)
def test_retries_are_few_and_only_where_they_are_safe(flaky, failure, command, tries):
    flaky.failures += [failure] * 9
    assert "unavailable" in flaky.arrayctl.refusal(*command.split())
    assert len(flaky.sent) == tries
