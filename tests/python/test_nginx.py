"""The configuration in docs/proxy.md works in nginx, and fails as the page says without each directive."""

import json
import os
import queue
import subprocess
from contextlib import ExitStack
from itertools import count

import grpc
import httpx
import numpy as np
import pytest
from pyarrow import flight

from harness import assert_same, binary, rpc, wire
from harness.models import publish_models
from harness.nginx import SHORT_DEFAULT_SECONDS, nginx
from harness.waiting import eventually

pb, services = grpc.protos_and_services("inference/inference.proto")

LARGE = np.arange(400_000.0)
SPOOLED = "buffered to a temporary file"


@pytest.fixture
def behind(start_server, tmp_path):
    (tmp_path / "tokens").write_text("secret write\n")
    server = start_server("--token-file", str(tmp_path / "tokens"))
    server.http.headers["authorization"] = "Bearer secret"
    return server


@pytest.fixture
def front(behind, tmp_path):
    """`front(without=DIRECTIVE, impatient=False)` starts a proxy."""
    numbers = count()
    with ExitStack() as started:
        yield lambda **options: started.enter_context(
            nginx(behind, tmp_path / f"n{next(numbers)}", **options)
        )


def put_by_grpc(proxy):
    first = rpc.arrays_pb.PutRequest(name="a", **{**rpc.raw(LARGE), "data": b""})
    rest = [rpc.arrays_pb.PutRequest(data=piece) for piece in rpc.pieces(LARGE.tobytes(), 1 << 18)]
    return rpc.Stubs(proxy.channel).arrays.Put(iter([first, *rest]))


def test_large_bodies_pass(behind, front):
    proxy, limited = front(), front(without="client_max_body_size")
    assert proxy.http.put("/v1/arrays/b", content=wire.encode(LARGE)).is_success
    put_by_grpc(proxy)
    for name in "ab":
        assert_same(behind.get(name), LARGE)
    assert limited.http.put("/v1/arrays/b", content=wire.encode(LARGE)).status_code == 413
    with pytest.raises(grpc.RpcError):
        put_by_grpc(limited)


def test_long_urls_pass(front):
    query = {"expr": f"sum({list(range(2000))})"}
    assert front().http.get("/v1/run", params=query).json()["outputs"][0]["data"] == sum(range(2000))
    assert front(without="large_client_header_buffers").http.get("/v1/run", params=query).status_code == 414


@pytest.mark.parametrize("without", ["", "proxy_request_buffering", "proxy_http_version"])
def test_an_upload_of_unknown_length_streams_through(behind, front, without):
    proxy = front(without=without)
    assert proxy.http.put("/v1/arrays/a", content=iter(rpc.pieces(wire.encode(LARGE), 1 << 16))).is_success
    assert_same(behind.get("a"), LARGE)
    assert (SPOOLED in proxy.log) == bool(without)


def test_a_slow_reader_holds_back_the_reply(front):
    proxy, buffering = front(), front(without="proxy_buffering")
    url = "/v1/run?format=raw&expr=arange(2**23)"
    with proxy.http.stream("GET", url) as reply, buffering.http.stream("GET", url):
        eventually(lambda: SPOOLED in buffering.log)
        assert reply.read() == np.arange(2**23).tobytes()
    assert SPOOLED not in proxy.log


def test_a_reply_that_fails_midway_does_not_look_complete(behind, front):
    url = "/v1/run?format=csv&expr=arange(10**9)"
    with (
        front().http.stream("GET", url) as reply,
        front(without="proxy_http_version").http.stream("GET", url) as old,
    ):
        assert reply.is_success
        behind.kill()
        with pytest.raises(httpx.TransportError):
            reply.read()
        assert old.read().startswith(b"0\n1\n")


def test_a_long_poll_outlasts_the_default_timeout(behind, front):
    behind.put("a", np.arange(3))
    version = behind.http.get("/v1/metadata/a").json()["version"]
    url = f"/v1/metadata/a?after_version={version}&timeout={3 * SHORT_DEFAULT_SECONDS}"
    assert front(impatient=True).http.get(url).json()["version"] == version
    assert front(impatient=True, without="proxy_read_timeout").http.get(url).status_code == 504


def test_a_watch_outlasts_the_default_timeout(behind, front):
    behind.put("a", np.arange(3))
    proxies = front(impatient=True), front(impatient=True, without="grpc_read_timeout")
    kept, cut = (
        rpc.Stubs(each.channel).arrays.Watch(rpc.arrays_pb.WatchRequest(name="a")) for each in proxies
    )
    assert next(kept).shape == next(cut).shape == [3]
    with pytest.raises(grpc.RpcError):
        next(cut)
    behind.put("a", np.arange(4))
    assert next(kept).shape == [4]
    kept.cancel()


def test_an_idle_stream_of_inferences_outlasts_the_default_timeout(behind, front):
    publish_models(behind)
    x = {"name": "x", "datatype": "UINT8", "shape": [2]}
    request = pb.ModelInferRequest(model_name="lab/flip", inputs=[x], raw_input_contents=[b"ab"])
    streams = []
    for proxy in front(impatient=True), front(impatient=True, without="client_body_timeout"):
        requests = queue.Queue()
        requests.put(request)
        responses = services.GRPCInferenceServiceStub(proxy.channel).ModelStreamInfer(
            iter(requests.get, None)
        )
        assert next(responses).infer_response.raw_output_contents == [b"ba"]
        streams.append((requests, responses))
    (requests, kept), (unheard, cut) = streams
    with pytest.raises(grpc.RpcError):
        next(cut)
    for last in (request, None):
        requests.put(last)
    unheard.put(None)
    assert [response.infer_response.raw_output_contents for response in kept] == [[b"ba"]]


def test_a_long_error_keeps_its_message(front):
    request = rpc.compute_pb.RunRequest(expr=f"assert False, '{'é' * 5000}'")
    with rpc.failing() as failure:
        list(rpc.Stubs(front().channel).compute.Run(request))
    assert "éé" in failure.message


def test_the_servers_own_pages_may_call_it(front):
    proxy = front()
    assert proxy.http.get("/v1/arrays", headers={"origin": f"https://{proxy.address}"}).is_success
    assert proxy.http.get("/v1/arrays", headers={"origin": "https://elsewhere.example"}).status_code == 403
    renaming = front(without="proxy_set_header Host")
    assert (
        renaming.http.get("/v1/arrays", headers={"origin": f"https://{renaming.address}"}).status_code == 403
    )


def test_every_client_works_through_one_address(behind, front):
    proxy = front()
    publish_models(behind)
    behind.put("a", LARGE)
    certificate = proxy.folder / "cert.pem"
    assert proxy.http.get("/v2/models/lab%2Fflip/ready").json()["ready"] is True

    command = [binary("arrayctl"), "--server", f"https://{proxy.address}", "--ca-file", certificate]
    env = {"PATH": os.environ["PATH"], "ARRAYD_TOKEN": "secret"}
    assert (
        subprocess.check_output([*command, "eval", "load('a')[-2:]"], env=env, text=True) == f"{LARGE[-2:]}\n"
    )

    options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer secret")])
    with flight.connect(
        f"grpc+tls://{proxy.address}",
        tls_root_certs=certificate.read_bytes(),
        generic_options=[("grpc.enable_http_proxy", 0)],
    ) as client:
        table = client.do_get(flight.Ticket(json.dumps({"expr": "load('a') * 2"})), options).read_all()
    assert_same(table["result"].to_numpy(), LARGE * 2)
