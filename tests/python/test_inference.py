"""The inference protocol as written by hand: what its stock clients never send, and its limits."""

import gzip
import json
import os
import queue
import signal
import zlib

import grpc
import numpy as np
import pytest

from harness import Server, rpc
from harness.models import MODELS, publish_models
from harness.waiting import eventually

pb, services = grpc.protos_and_services("inference/inference.proto")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
JSON_LENGTH = "Inference-Header-Content-Length"
FLIP = "/v2/models/lab/flip/infer"


@pytest.fixture(scope="module")
def served():
    with Server("--memory", "128MiB") as server:
        publish_models(server)
        yield server


@pytest.fixture(scope="module")
def stub(served):
    with rpc.connect(served) as stubs:
        yield services.GRPCInferenceServiceStub(stubs.channel)


def tensor(**fields):
    return {"name": "x", "datatype": "FP32", "shape": [2, 3], **fields}


def binary(data, **fields):
    """The arguments of a POST whose one input comes after the JSON."""
    text = json.dumps({"inputs": [tensor(**{"parameters": {"binary_data_size": 24}, **fields})]}).encode()
    return {"content": text + data, "headers": {JSON_LENGTH: str(len(text))}}


def raw(model="lab/flip"):
    return pb.ModelInferRequest(model_name=model, inputs=[tensor()], raw_input_contents=[X.tobytes()])


def assert_refused(reply, status, cause):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json"), reply.text
    assert cause in reply.json()["error"]


@pytest.mark.parametrize("data", [X.tolist(), X.ravel().tolist()], ids=["nested", "flat"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_data_is_nested_or_flat_and_comes_back_flat(served, data, mark):
    reply = served.http.post(FLIP, content=mark + json.dumps({"inputs": [{"data": data, **tensor()}]}))
    output = {"name": "y", "datatype": "FP32", "shape": [2, 3], "data": X[::-1].ravel().tolist()}
    assert reply.json() == {"model_name": "lab/flip", "model_version": "1", "outputs": [output]}
    assert JSON_LENGTH not in reply.headers


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": b""}, "invalid JSON"),
        ({"json": {"instances": [1]}}, 'unknown field "instances"'),
        ({"json": {"inputs": [{"data": [1]}]}}, '"name"'),
        ({"json": {"inputs": [tensor()]}}, 'either "data" or'),
        ({"json": {"inputs": [tensor(data=[1, 2])]}}, "neither (2, 3)"),
        ({"json": {"inputs": [tensor(data=[1], shape=[-1])]}}, "not negative"),
        ({"json": {"inputs": [tensor(data=[1], datatype="float32")]}}, "FP32"),
        ({"json": {"inputs": [tensor(data=[1.5], shape=[1], datatype="INT32")]}}, "not a whole number"),
        ({"json": {"inputs": [tensor(data=[256], shape=[1], datatype="UINT8")]}}, "out of bounds"),
        ({"json": {"inputs": [tensor(data=X.tolist())] * 2}}, "twice"),
        ({"json": {"parameters": {"binary_data_output": "yes"}}}, "true or false"),
        ({"json": {"inputs": [tensor(parameters={"binary_data_size": 24})]}}, JSON_LENGTH),
        (binary(bytes(23)), "cut short"),
        (binary(bytes(25)), "more bytes"),
        (binary(bytes(24), shape=[5]), "takes 20 bytes, not 24"),
        ({"content": b"{}", "headers": {JSON_LENGTH: "9"}}, "only 2 bytes"),
        ({"content": b"{}", "headers": {JSON_LENGTH: "0"}}, "not supported"),
        ({"content": b"{}", "headers": {"Content-Encoding": "br"}}, "gzip and deflate"),
        ({"content": b"{} is not gzip", "headers": {"Content-Encoding": "gzip"}}, "damaged"),
        ({"content": gzip.compress(b"{}")[:-3], "headers": {"Content-Encoding": "gzip"}}, "cut short"),
        ({"content": zlib.compress(b"{}") + b"{}", "headers": {"Content-Encoding": "deflate"}}, "follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(served, request_, cause):
    assert_refused(served.http.post(FLIP, **request_), 400, cause)


def test_routes_and_methods_are_refused_in_the_protocols_form(served):
    assert_refused(served.http.get("/v2/logging"), 404, "not supported")
    assert_refused(served.http.post("/v2/models/lab/flip/generate"), 404, "not supported")
    assert_refused(served.http.get("/v2/models/lab/flip/versions/2"), 404, "lab/flip")
    assert_refused(served.http.get("/v2/models/%ff"), 400, "UTF-8")
    assert_refused(reply := served.http.get(FLIP), 405, "POST")
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize("name", ["a/config", "a/stats", "a/versions/1", "infer"])
def test_a_name_may_read_like_a_route(served, name):
    assert served.http.put(f"/v1/programs/{name}", json=MODELS["lab/flip"][0]).is_success
    path = f"/v2/models/{name.replace('/', '%2F')}"
    assert served.http.get(path).json()["name"] == name
    assert served.http.post(f"{path}/versions/1/infer", **binary(X.tobytes())).json()["model_name"] == name


@pytest.mark.parametrize(
    ("accepted", "used"), [("gzip", "gzip"), ("deflate", "deflate"), ("gzip, deflate", None), ("br", None)]
)
def test_a_response_is_compressed_when_one_coding_is_asked_for(served, accepted, used):
    request = {"inputs": [{"name": "n", "datatype": "INT64", "shape": [], "data": [50_000]}]}
    reply = served.http.post("/v2/models/lab/ramp/infer", json=request, headers={"Accept-Encoding": accepted})
    assert reply.headers.get("content-encoding") == used
    assert reply.json()["outputs"][2]["data"] == (-np.arange(50_000)).tolist()


def test_what_is_inflated_is_held_to_the_memory_budget(served, stub):
    spaces = b" " * (200 << 20)
    reply = served.http.post(FLIP, content=gzip.compress(spaces, 1), headers={"Content-Encoding": "gzip"})
    assert_refused(reply, 413, "memory")
    with rpc.failing() as failure:
        stub.ModelInfer(pb.ModelInferRequest(raw_input_contents=[spaces]), compression=grpc.Compression.Gzip)
    assert failure.reason == "TOO_LARGE"


def test_binary_outputs_may_be_larger_than_memory(served):
    count = 10_000_000
    request = {
        "inputs": [{"name": "n", "datatype": "INT64", "shape": [], "data": [count]}],
        "parameters": {"binary_data_output": True},
    }
    reply = served.http.post("/v2/models/lab/ramp/infer", json=request)
    up, down = np.frombuffer(reply.content, np.int64, offset=int(reply.headers[JSON_LENGTH])).reshape(
        2, count
    )
    assert np.array_equal(up, np.arange(count))
    assert np.array_equal(down, -up)


def test_outputs_that_no_response_could_hold_are_refused_at_once(served, stub):
    n = {"name": "n", "datatype": "INT64", "shape": []}
    reply = served.http.post("/v2/models/lab/ramp/infer", json={"inputs": [{**n, "data": [2**28]}]})
    assert_refused(reply, 413, "ask for binary data")
    with rpc.failing() as failure:
        inputs = [{**n, "contents": {"int64_contents": [2**28]}}]
        stub.ModelInfer(pb.ModelInferRequest(model_name="lab/ramp", inputs=inputs))
    assert "use HTTP" in failure.message


def test_the_timeout_parameter_ends_a_call(served, stub):
    assert served.http.put("/v1/programs/endless", json={"expr": "while True: pass\n1"}).is_success
    reply = served.http.post("/v2/models/endless/infer", json={"parameters": {"timeout": 50_000}})
    assert (reply.status_code, reply.json()["code"]) == (504, "deadline_exceeded")
    with rpc.failing() as failure:
        stub.ModelInfer(
            pb.ModelInferRequest(model_name="endless", parameters={"timeout": {"int64_param": 50_000}})
        )
    assert failure.reason == "DEADLINE_EXCEEDED"


def test_typed_contents_may_be_long(stub):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 900_000, np.int32)
    inputs = [tensor(datatype="INT32", shape=x.shape, contents={"int_contents": x.tolist()})]
    response = stub.ModelInfer(pb.ModelInferRequest(model_name="lab/flip", inputs=inputs))
    assert response.raw_output_contents == [x[::-1].tobytes()]


@pytest.mark.parametrize(
    ("fields", "contents", "cause"),
    [
        ({"contents": {"fp32_contents": [1]}}, [], "6 elements, but the contents have 1"),
        ({"contents": {"fp64_contents": [1] * 6}}, [], "goes in fp32_contents"),
        ({"datatype": "INT8", "contents": {"int_contents": [128] * 6}}, [], "out of bounds"),
        ({"datatype": "FP16"}, [], "raw_input_contents"),
        ({"contents": {"fp32_contents": [1] * 6}}, [bytes(24)], "both"),
        ({}, [bytes(24)] * 2, "have 1 entries, not 2"),
        ({}, [bytes(20)], "cut short"),
        ({"shape": [-1]}, [bytes(4)], "negative"),
    ],
)
def test_bad_contents_are_refused_with_their_cause(stub, fields, contents, cause):
    request = pb.ModelInferRequest(
        model_name="lab/flip", inputs=[tensor(**fields)], raw_input_contents=contents
    )
    with rpc.failing() as failure:
        stub.ModelInfer(request)
    assert failure.status == "INVALID_ARGUMENT"
    assert cause in failure.message


def test_a_confined_token_cannot_tell_whether_another_model_exists(start_server, tmp_path):
    (tmp_path / "tokens").write_text("owner write\ncaller call prefix=lab/\n")
    server = start_server("--token-file", str(tmp_path / "tokens"))
    publish_models(server, "owner")
    token = [("authorization", "Bearer caller")]
    assert_refused(server.http.post(FLIP), 401, "token")

    def answers(name):
        for method, action in [("GET", ""), ("GET", "/ready"), ("GET", "/config"), ("POST", "/infer")]:
            for version in ("", "/versions/1", "/versions/9"):
                reply = server.http.request(method, f"/v2/models/{name}{version}{action}", headers=token)
                assert reply.status_code == 403
                yield reply.text
        yield str(stub.ModelReady(pb.ModelReadyRequest(name=name), metadata=token).ready)
        yield next(stub.ModelStreamInfer(iter([raw(name)]), metadata=token)).error_message
        for call, request in [
            (stub.ModelMetadata, pb.ModelMetadataRequest(name=name)),
            (stub.ModelConfig, pb.ModelConfigRequest(name=name)),
            (stub.ModelInfer, raw(name)),
        ]:
            with rpc.failing() as failure:
                call(request, metadata=token)
            assert failure.status == "PERMISSION_DENIED"
            yield failure.message

    with rpc.connect(server) as stubs:
        stub = services.GRPCInferenceServiceStub(stubs.channel)
        assert [text.replace("secret", "absent") for text in answers("other/secret")] == list(
            answers("other/absent")
        )


def test_a_stream_outlasts_the_timeout_and_ends_when_the_server_stops(start_server):
    server = start_server("--timeout", "2s")
    publish_models(server)
    assert server.http.put("/v1/programs/endless", json={"expr": "while True: pass\n1"}).is_success
    requests = queue.Queue()
    with rpc.connect(server) as stubs:
        responses = services.GRPCInferenceServiceStub(stubs.channel).ModelStreamInfer(
            iter(requests.get, None)
        )
        requests.put(pb.ModelInferRequest(model_name="endless", id="first"))
        late = next(responses)
        assert (late.infer_response.id, bool(late.error_message)) == ("first", True)
        requests.put(raw())
        assert next(responses).infer_response.raw_output_contents == [X[::-1].tobytes()]
        os.kill(server.pid, signal.SIGTERM)
        with rpc.failing() as failure:
            next(responses)
        requests.put(None)
    assert (failure.status, server.exit_status()) == ("UNAVAILABLE", 0)
    assert "giving up" not in server.log


def test_readiness_fails_while_the_server_stops(start_server):
    server = start_server()
    with rpc.connect(server) as stubs:
        stub = services.GRPCInferenceServiceStub(stubs.channel)
        running = stubs.compute.Run(rpc.compute_pb.RunRequest(expr="arange(10**9)"))
        next(running)
        os.kill(server.pid, signal.SIGTERM)
        eventually(lambda: not stub.ServerReady(pb.ServerReadyRequest()).ready)
        assert stub.ServerLive(pb.ServerLiveRequest()).live
        assert_refused(server.http.get("/v2/health/ready"), 503, "shutting down")
        assert server.http.get("/v2/health/live").json() == {"live": True}
        running.cancel()
