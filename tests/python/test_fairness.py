"""One token's flood leaves room for another. The order within each queue is tested in Rust."""

import resource
import sys
from contextlib import ExitStack, closing

import pytest

from harness.sockets import HEADERS, Http2, dial, head
from harness.tokens import bearer, outcome, run, send
from harness.waiting import eventually

ENDLESS = "/v1/run?expr=while+True:pass"


@pytest.fixture
def start(start_server, tmp_path):
    (tmp_path / "tokens").write_text("flood write\nother write\n")
    flags = ["--token-file", str(tmp_path / "tokens"), "--timeout", "10m", "--threads", "1"]
    return lambda memory: start_server(*flags, "--memory", memory, env={"ARRAYD_STALL": "10m"})


def gauge(server, name):
    return int(send(server, "other", "GET", "/metrics").text.split(f"\narrayd_{name} ")[1].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_long_requests_take_only_a_share_of_the_connections(start):
    server = start("256MiB")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (128, 128))
    eventually(lambda: gauge(server, "connections_limit") == 96)
    with ExitStack() as opened:
        for _ in range(63):
            opened.enter_context(dial(server, head("GET", ENDLESS, "Authorization: Bearer flood")))
        eventually(lambda: gauge(server, "requests_running") == 63)
        refused = run(server, "flood", "1")
        assert outcome(refused) == "unavailable"
        assert "share" in refused.json()["detail"]
        assert outcome(run(server, "other", "1")) == "ok"
    eventually(lambda: outcome(run(server, "flood", "1")) == "ok")


def test_streams_take_only_a_share_of_the_memory(start):
    server = start("32MiB")
    with closing(Http2(server)) as connection:
        streams = [connection.begin_upload("/v1/arrays/a", bearer("flood")) for _ in range(97)]
        assert next(frame for frame in connection.frames() if frame.kind == HEADERS).stream in streams
        eventually(lambda: gauge(server, "requests_running") == 96)
        assert outcome(run(server, "flood", "1")) == "unavailable"
        assert run(server, "other", "sort(-arange(10**6))[:1]").json()["outputs"][0]["data"] == [1 - 10**6]


def test_more_endless_programs_than_threads_do_not_stop_another_token(start):
    server = start("2GiB")
    with ExitStack() as opened:
        for _ in range(6):
            connection = opened.enter_context(closing(Http2(server)))
            for _ in range(100):
                connection.get(ENDLESS, bearer("flood"))
        eventually(lambda: gauge(server, "requests_running") == 600)
        assert run(server, "other", "sort(-arange(10**5))[:1]").json()["outputs"][0]["data"] == [1 - 10**5]
        assert gauge(server, "requests_running") >= 600
