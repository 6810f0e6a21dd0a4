"""Far more work than fits gets right answers or 503, and those who stall starve no one."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import grpc
import httpx
import numpy as np
import pytest

from harness import Refusal, assert_same, rpc, wire
from harness.drills import MIB, SMALL, assert_recovered, peak_rss
from harness.rpc import compute_pb
from harness.waiting import eventually

# 48 MiB, of which the work below needs one to three times as much.
ROWS = 6 * MIB
X = np.arange(ROWS) * 7919 % ROWS
SHUFFLED = f"arange({ROWS}) * 7919 % {ROWS}"
ASCENDING = np.arange(ROWS).tobytes()
UPLOAD = wire.encode(X)


def streamed(server):
    reply = server.http.post("/v1/run?format=raw", json={"expr": f"sort({SHUFFLED})"})
    return reply.status_code, reply.content == ASCENDING


def reduced(server):
    reply = server.http.post("/v1/run", json={"expr": f"cumsum({SHUFFLED})[-1]"})
    return reply.status_code, reply.is_success and reply.json()["outputs"][0]["data"] == X.sum()


def uploaded(server):
    reply = server.http.post("/v1/run?format=raw&expr=sort(x)", content=UPLOAD)
    return reply.status_code, reply.content == ASCENDING


def by_grpc(server):
    with rpc.connect(server) as stubs:
        request = compute_pb.RunRequest(expr=f"sort({SHUFFLED})", encoding="RAW")
        responses = stubs.compute.Run(request)
        try:
            first = next(responses)
        except Exception:
            return {"UNAVAILABLE": 503}[responses.code().name], False
        return 200, rpc.outputs([first, *responses])["result"] == ASCENDING


def test_ten_times_more_work_than_fits_gets_right_answers_or_503(start_server):
    server = start_server(*SMALL)
    with ThreadPoolExecutor(32) as pool:
        calls = [pool.submit(work, server) for work in [streamed, reduced, uploaded, by_grpc] * 8]
        while not all(call.done() for call in calls):
            assert server.http.get("/readyz").status_code == 200
            assert server.run("arange(3) * 2").tolist() == [0, 2, 4]
    outcomes = [call.result() for call in calls]
    assert set(outcomes) <= {(200, True), (503, False)}
    assert (200, True) in outcomes
    assert_recovered(server)


def test_work_that_fits_in_turn_waits_rather_than_fails(start_server):
    server, expr = start_server(*SMALL), "x = zeros(150 * 2**20, uint8); x[[1, 2, 4]] = 1; x.sum()"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(server.run, [expr] * 4)) == [3] * 4


def test_uploaded_programs_go_before_new_uploads(start_server):
    server, body = start_server(*SMALL), wire.encode(np.ones(MIB))
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda _: server.http.post("/v1/run?expr=x.sum()", content=body), range(64)))
    # Half of them fit at once. An upload that this client is slow to send may still be refused.
    sums = [reply.json()["outputs"][0]["data"] for reply in replies if reply.status_code != 503]
    assert set(sums) == {MIB}
    assert len(sums) > 48


def test_a_reply_under_way_keeps_its_memory(start_server):
    server = start_server("--memory", "32MiB", "--max-stored", "32MiB", "--threads", "2")
    params = {"expr": f"arange({ROWS}) + 0", "format": "raw"}
    with server.http.stream("GET", "/v1/run", params=params) as reply, ThreadPoolExecutor() as pool:
        # Fill all that the paused reply leaves free.
        for index, size in enumerate([16 * MIB, 8 * MIB, 4 * MIB, 2 * MIB, MIB, MIB // 2, MIB // 4]):
            server.http.put(f"/v1/arrays/filler/{index}?ttl=2", content=wire.encode(np.zeros(size, np.uint8)))
        assert pool.submit(reply.read).result() == ASCENDING


def test_a_lone_request_with_too_many_inputs_is_too_large(start_server):
    server, names = start_server("--memory", "128MiB"), [f"x{index}" for index in range(300_000)]
    for value in (1, [1, 2]):
        reply = server.http.post("/v1/run", json={"expr": "x0", "inputs": dict.fromkeys(names, value)})
        assert reply.json()["code"] == "too_large"
    part = '--cut\r\nContent-Disposition: form-data; name="{}"\r\n\r\n1\r\n'
    body = "".join(map(part.format, names)) + "--cut--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    assert server.http.post("/v1/run?expr=x0", content=body, headers=headers).json()["code"] == "too_large"


def exchange(server, **inputs):
    """The status of a gRPC exchange that uploads each input in pieces of 1 MiB."""
    messages = [compute_pb.ExchangeRequest(request=compute_pb.RunRequest(expr="a.sum()"))]
    for name, array in inputs.items():
        body = wire.encode(array)
        for start in range(0, len(body), MIB):
            messages.append(compute_pb.ExchangeRequest(input=name, data=body[start : start + MIB]))
    with rpc.connect(server) as stubs:
        responses = stubs.compute.Exchange(iter(messages))
        with suppress(grpc.RpcError):
            list(responses)
        return responses.code().name


@pytest.mark.parametrize("stored", [0, 24])
def test_a_lone_request_is_never_told_to_come_back(start_server, stored):
    server = start_server("--memory", "64MiB")
    server.put("stored", np.zeros(stored * MIB, np.uint8))
    # Each fits, but not both.
    a = b = np.ones((64 - stored) * MIB * 3 // 5, np.uint8)
    assert server.run("a.sum()", a=a) == a.size
    assert exchange(server, a=a) == "OK"
    assert exchange(server, a=a, b=b) == "RESOURCE_EXHAUSTED"
    for expr, inputs in [
        ("a.sum()", {"a": a, "b": b}),
        ("sort(a)[0]", {"a": a}),
        (f"sort(arange({(68 - stored) * MIB // 8}) % 1000)[0]", {}),
    ]:
        with pytest.raises(Refusal, match="too_large"):
            server.run(expr, **inputs)
    whole = wire.encode(np.ones((65 - stored) * MIB, np.uint8))
    for content in (whole, iter([whole])):
        assert server.http.post("/v1/run?expr=x.sum()", content=content).json()["code"] == "too_large"


def test_mixed_work_stays_within_a_small_memory(start_server, tmp_path):
    server = start_server("--memory", "128MiB", "--threads", "2", "--data-dir", str(tmp_path))
    server.run("save('whole', arange(2e6)); save('chunked', arange(6e6)); 0")
    programs = [
        "sort(arange(3 * 10**6) * 7919 % 1000003)[-1]",
        "arange(300000)",
        "load('whole').sum() + load('chunked').max()",
        "a = sin(arange(360000.0)).reshape(600, 600); linalg.solve(a @ a.T + eye(600), a).sum()",
        "abs(fft.fft(arange(400009.0))).max()",
        "x = arange(100.0)\n" + "x = x * 0.5 + 1\n" * 4000 + "x",
    ]
    calls = [("/v1/run", json.dumps({"expr": expr})) for expr in programs]
    calls += [
        ("/v1/run?expr=x.sum()", body) for body in (wire.encode(X[: 2 * MIB]), str(list(range(200_000))))
    ]
    with ThreadPoolExecutor(24) as pool:
        statuses = list(
            pool.map(lambda call: server.http.post(call[0], content=call[1]).status_code, calls * 8)
        )
    assert {200} <= set(statuses) <= {200, 503}
    assert peak_rss(server) < (128 + 64) * MIB


def stall_upload(server, stack, size):
    """Announces an upload, and sends little more than its header."""
    host, port = server.address.split(":")
    connection = stack.enter_context(socket.create_connection((host, int(port)), timeout=120))
    head = "POST /v1/run?expr=x.sum() HTTP/1.1\r\nHost: localhost\r\nArrayd-Dtype: uint8\r\n"
    connection.sendall(
        f"{head}Arrayd-Shape: [{size}]\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(999)
    )
    return connection


def test_stalled_uploaders_give_way(start_server):
    server = start_server(*SMALL, env={"ARRAYD_STALL": "1000"})
    with ExitStack() as stack:
        stalled = [stall_upload(server, stack, 120 * MIB) for _ in range(4)]
        assert server.run("x.sum()", x=X) == X.sum()
        assert_same(server.run(f"sort({SHUFFLED})[:3]"), np.arange(3))
        assert stalled[0].recv(12) == b"HTTP/1.1 503"
    assert_recovered(server)


def test_a_trickling_uploader_gives_way(start_server):
    server = start_server(*SMALL)
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        connection = stall_upload(server, stack, 255 * MIB)
        eventually(lambda: re.search(r"memory_used_bytes \d{9}", server.http.get("/metrics").text))
        other = pool.submit(reduced, server)
        while not wait([other], 0.1).done:
            connection.sendall(bytes(100))
        assert other.result() == (200, True)


def test_a_crowd_of_json_readers_stays_within_the_memory(start_server):
    server, expected = start_server(*SMALL), json.dumps(list(range(10**6)), separators=(",", ":")).encode()

    def read(_):
        reply = server.http.post("/v1/run", json={"expr": "arange(10**6)"})
        return reply.status_code, expected in reply.content

    with ThreadPoolExecutor(100) as pool:
        outcomes = set(pool.map(read, range(100)))
    assert {(200, True)} <= outcomes <= {(200, True), (503, False)}
    assert_recovered(server)


def test_outputs_that_fit_one_at_a_time_are_all_sent(start_server, tmp_path):
    server = start_server("--memory", "64MiB", "--data-dir", str(tmp_path))
    for index in range(3):
        server.run(f"save('big/{index}', full(25 * 2**20, {index}, uint8))")
    # The first two are cached, and have to make way for the third.
    outputs = server.run("load('big/1'), load('big/2'), load('big/0')")
    assert [(x.size, x.min(), x.max()) for x in outputs] == [(25 * MIB, i, i) for i in (1, 2, 0)]


def test_a_stalled_upload_is_dropped_even_on_an_idle_server(start_server):
    server = start_server(*SMALL, env={"ARRAYD_STALL": "0.3"})
    with ExitStack() as stack:
        assert b"the upload stalled" in stall_upload(server, stack, 200 * MIB).makefile("rb").read()
        assert_recovered(server)


def test_stalled_json_readers_stay_within_the_memory(start_server):
    server = start_server(*SMALL, env={"ARRAYD_STALL": "3"})
    host, port = server.address.split(":")
    with ExitStack() as stack:
        readers = [stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(150)]
        for reader in readers:
            reader.sendall(b"GET /v1/run?expr=arange(10**7) HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert {reader.recv(12) for reader in readers} <= {b"HTTP/1.1 200", b"HTTP/1.1 503"}
    assert_recovered(server)


def test_stalled_readers_starve_no_one(start_server):
    server, params = start_server(*SMALL), {"expr": "arange(10**9) * 2", "format": "raw"}
    with ExitStack() as stack:
        for _ in range(40):
            assert stack.enter_context(server.http.stream("GET", "/v1/run", params=params)).status_code == 200
        assert reduced(server) == (200, True)
    assert_recovered(server)


def test_a_queued_request_ends_at_its_deadline_or_with_its_client(start_server):
    server, needy = start_server(*SMALL), "x = zeros(200 * 2**20, uint8); x[[1, 2, 4]] = 1; x"
    with server.http.stream("GET", "/v1/run", params={"expr": needy, "format": "raw"}):
        with pytest.raises(Refusal, match="deadline_exceeded"):
            server.request({"expr": f"{needy}.sum()", "timeout": 0.3})
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/v1/run", json={"expr": f"{needy}; save('late', x.sum())"}, timeout=0.3)
    assert_recovered(server)
    assert server.http.get("/v1/metadata/late").status_code == 404
