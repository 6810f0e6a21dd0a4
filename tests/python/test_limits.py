"""The server as a program: its flags, the limits that they set, and how it starts and stops."""

import os
import re
import signal
import socket
import subprocess

import numpy as np
import pytest

from harness import Refusal, binary, rpc, wire
from harness.rpc import compute_pb
from harness.server import NO_ADAPTER
from harness.waiting import eventually


def start_and_fail(*flags):
    command = [binary("arrayd"), *flags]
    ended = subprocess.run(command, env=os.environ | NO_ADAPTER, capture_output=True, text=True, timeout=120)
    assert ended.returncode in (1, 2)
    return ended.stderr


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (["--memory", "lots"], "256MiB"),
        (["--threads", "0"], "--threads"),
        (["--timeout", "0"], "longer than zero"),
        (["--device", "cup"], 'did you mean "cpu"'),
        (["--listen", "127.0.0.1:0", "--device", "gpu"], "GPU"),
    ],
)
def test_a_bad_flag_stops_the_start(flags, says):
    assert says in start_and_fail(*flags)


def test_a_port_in_use_stops_the_start(server):
    assert f"cannot listen on {server.address}" in start_and_fail("--listen", server.address)


def test_a_variable_stands_in_for_a_flag_that_is_not_given(start_server):
    env = {
        "ARRAYD_THREADS": "3",
        "ARRAYD_MEMORY": "1GiB",
        "ARRAYD_MAX_STORED": "5MiB",
        "ARRAYD_ALLOW_ANONYMOUS": "1",
    }
    assert "3 threads, 100 MiB of memory, up to 5 MiB" in start_server("--memory", "100MiB", env=env).log


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_running_request_finish_and_exits_cleanly(sign):
    command = [binary("arrayd"), "--listen", "127.0.0.1:0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(line for line in process.stderr if "listening" in line).rsplit(":", 1)[1]
            with socket.create_connection(("127.0.0.1", int(port))) as connection:
                replies = connection.makefile("rb")
                connection.sendall(b"POST /v1/run?expr=x HTTP/1.1\r\nHost: localhost\r\n")
                connection.sendall(b"Content-Length: 3\r\nExpect: 100-continue\r\n\r\n")
                assert b"100 Continue" in replies.readline()
                process.send_signal(sign)
                assert "stopping" in process.stderr.readline()
                connection.sendall(b"[7]")
                assert b'"data":[7]' in replies.read()
            assert process.wait(120) == 0
        finally:
            process.kill()


def test_a_result_past_the_limit_is_refused(start_server):
    server = start_server("--max-result", "1KiB")
    assert server.run("zeros(128)").nbytes == 1024
    with pytest.raises(Refusal, match=r"too_large.*--max-result"):
        server.run("zeros(129)")


def test_an_upload_that_could_never_fit_is_too_large(start_server):
    server, x = start_server("--memory", "16MiB"), np.zeros(2**22)
    with pytest.raises(Refusal, match=r"too_large.*--memory"):
        server.run("x[0]", x=x)
    with rpc.connect(server) as stubs, rpc.failing() as failure:
        list(stubs.compute.Run(compute_pb.RunRequest(expr="x[0]", inputs={"x": {"tensor": rpc.raw(x)}})))
    assert (failure.status, failure.reason) == ("RESOURCE_EXHAUSTED", "TOO_LARGE")
    assert server.run("x[0]", x=x[: 2**20]) == 0


def test_an_upload_that_does_not_fit_now_is_told_to_retry(start_server):
    server = start_server("--memory", "32MiB")
    body, results = wire.encode(np.zeros(20 * 2**20, np.uint8)), []

    def upload():
        """Without a length, it does not wait for room."""
        return server.http.post("/v1/run?expr=x[0]", content=iter([body]))

    def pause_for_another():
        yield body[: 2**20]
        eventually(lambda: re.search(r"memory_used_bytes 2\d{7}", server.http.get("/metrics").text))
        results.append(upload())
        yield body[2**20 :]

    # The first holds its memory while the second comes, and may then be dropped for being slow.
    assert server.http.post("/v1/run?expr=x[0]", content=pause_for_another()).status_code in (200, 503)
    [reply] = results
    assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")
    assert reply.headers["retry-after"] == "1"
    eventually(lambda: upload().status_code == 200)


def test_an_upload_that_does_not_fit_beside_the_stored_arrays_is_too_large(start_server):
    server, x = start_server("--memory", "32MiB"), np.zeros(20 * 2**20, np.uint8)
    server.put("held", np.zeros(15 * 2**20, np.uint8))
    with pytest.raises(Refusal, match=r"too_large.*stored arrays and the server itself take 15"):
        server.run("x[0]", x=x)
    server.http.delete("/v1/arrays/held")
    assert server.run("x[0]", x=x) == 0


@pytest.mark.parametrize("declared", [True, False])
def test_json_past_its_limit_is_refused(server, declared):
    headers = {"Content-Length": str(257 * 2**20)} if declared else {}
    reply = server.http.post("/v1/run", content=(b" " * 2**20 for _ in range(257)), headers=headers)
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")
    assert "256 MiB" in reply.json()["detail"]


def test_json_that_turns_out_too_long_is_refused_rather_than_cut(start_server):
    reply = start_server("--memory", "1GiB").http.post("/v1/run", json={"expr": "full(13 * 10**6, -2**63)"})
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")
