"""Stock tritonclient gets NumPy's answers, by HTTP and by gRPC."""

import asyncio
import queue
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
DTYPES = [np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")]

same = partial(assert_array_equal, strict=True)


def tensor(library, name, array, **options):
    made = library.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, **options)


def extremes(dtype):
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, 1], [7, np.iinfo(dtype).max]], dtype)
    return np.array([[0, 0.1, np.nan], [-np.inf, -0.0, 6e4]]).astype(dtype)


class Client:
    """Either client, with the token on each call, and with descriptions as dicts."""

    def __init__(self, library, address, headers):
        self.library, self.headers, self.is_grpc = library, headers, library is tritonclient.grpc
        self.stock = library.InferenceServerClient(address)

    def __getattr__(self, name):
        options = {"as_json": True} if self.is_grpc and name.startswith("get_") else {}
        # The HTTP client writes its own headers into the dict that it is given.
        return lambda *args, **more: getattr(self.stock, name)(
            *args, headers=dict(self.headers), **options, **more
        )

    def call(self, model, inputs, **options):
        return self.infer(model, [tensor(self.library, *each) for each in inputs.items()], **options)

    def response(self, result):
        return result.get_response(as_json=True) if self.is_grpc else result.get_response()


@pytest.fixture
def http(address, headers):
    client = Client(tritonclient.http, address, headers)
    with client.stock:
        yield client


@pytest.fixture
def grpc(address, headers):
    client = Client(tritonclient.grpc, address, headers)
    with client.stock:
        yield client


@pytest.fixture(params=["http", "grpc"])
def client(request):
    return request.getfixturevalue(request.param)


def test_health_needs_no_token_and_the_rest_does(client):
    assert client.stock.is_server_live() is True
    assert client.stock.is_server_ready() is True
    with pytest.raises(InferenceServerException, match="token") as refusal:
        client.stock.get_model_metadata("lab/scale")
    assert refusal.value.status() in ("401", "StatusCode.UNAUTHENTICATED")


def test_a_model_is_ready_if_the_caller_can_call_it(client):
    asked = [("lab/scale", ""), ("lab/scale", "1"), ("lab/scale", "3"), ("lab/no", ""), ("other/secret", "")]
    assert [client.is_model_ready(*each) for each in asked] == [True, True, False, False, False]


def test_metadata(client):
    server = client.get_server_metadata()
    assert server["name"] == "arrayd"
    assert "binary_tensor_data" in server["extensions"]
    model = client.get_model_metadata("lab/scale")
    assert (model["name"], model["versions"]) == ("lab/scale", ["1", "2"])
    found = {
        each["name"]: (each["datatype"], [int(length) for length in each.get("shape", [])])
        for each in model["inputs"] + model["outputs"]
    }
    assert found == {
        "x": ("FP32", [-1, 3]),
        "gain": ("FP32", []),
        "scaled": ("FP32", [-1, 3]),
        "top": ("INT64", [-1]),
        "total": ("INT64", []),
    }


def test_config(client):
    config = client.get_model_config("lab/scale", "1")
    config = config["config"] if client.is_grpc else config
    assert (config["name"], config["backend"], config.get("max_batch_size", 0)) == ("lab/scale", "arrayd", 0)
    x, gain = (next(each for each in config["input"] if each["name"] == name) for name in ("x", "gain"))
    assert (x["data_type"], [int(length) for length in x["dims"]]) == ("TYPE_FP32", [-1, 3])
    assert (x.get("optional", False), gain["optional"]) == (False, True)
    top = config["output"][1]
    assert (top["name"], top["data_type"], [int(length) for length in top["dims"]]) == (
        "top",
        "TYPE_INT64",
        [-1],
    )


def test_the_index_has_only_the_callers_models(client):
    index = client.get_model_repository_index()
    index = index["models"] if client.is_grpc else index
    versions = [("flip", "1"), ("ramp", "1"), ("scale", "1"), ("scale", "2"), ("spectrum", "1")]
    assert index == [
        {"name": f"lab/{name}", "version": version, "state": "READY"} for name, version in versions
    ]


@pytest.mark.parametrize(("version", "ran", "offset"), [("", "2", 10), ("1", "1", 1), ("2", "2", 10)])
def test_versions(client, version, ran, offset):
    result = client.call("lab/scale", {"x": X}, model_version=version, request_id='a "b" é', priority=3)
    same(result.as_numpy("scaled"), X * 2 + offset)
    same(result.as_numpy("top"), X.argmax(axis=1))
    same(result.as_numpy("total"), np.asarray((X > 0).sum()))
    response = client.response(result)
    assert (response["model_name"], response["model_version"], response["id"]) == (
        "lab/scale",
        ran,
        'a "b" é',
    )


@pytest.mark.parametrize("shape", [(), (1,)])
def test_requested_outputs_come_in_their_order(client, shape):
    outputs = [client.library.InferRequestedOutput(name) for name in ("top", "scaled")]
    result = client.call("lab/scale", {"gain": np.full(shape, 4, np.float32), "x": X}, outputs=outputs)
    assert [output["name"] for output in client.response(result)["outputs"]] == ["top", "scaled"]
    same(result.as_numpy("scaled"), X * 4 + 10)


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_every_datatype_travels_bit_for_bit(client, dtype):
    x = extremes(dtype)
    y = client.call("lab/flip", {"x": x}).as_numpy("y")
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x[::-1].tobytes())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_datatype_travels_as_json(http, dtype):
    x, wanted = extremes(dtype), tritonclient.http.InferRequestedOutput("y", binary_data=False)
    result = http.infer("lab/flip", [tensor(http.library, "x", x, binary_data=False)], outputs=[wanted])
    assert len(result.get_output("y")["data"]) == x.size
    same(result.as_numpy("y"), x[::-1])


@pytest.mark.parametrize("count", [0, 3, 700_000])
@pytest.mark.parametrize("forms", ["bbj", "jbb", "bjb"])
def test_binary_and_json_outputs_mix(http, count, forms):
    expected = {"up": np.arange(count), "none": np.arange(0), "down": -np.arange(count)}
    wanted = map(tritonclient.http.InferRequestedOutput, expected, [form == "b" for form in forms])
    result = http.call("lab/ramp", {"n": np.array(count)}, outputs=list(wanted))
    for (name, array), form in zip(expected.items(), forms, strict=True):
        assert ("data" in result.get_output(name)) == (form == "j")
        same(result.as_numpy(name), array)


@pytest.mark.parametrize("rows", [0, 1, 500_000])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_compression_and_sizes(client, coding, rows):
    x = np.random.default_rng(rows).integers(99, size=(rows, 3)).astype(np.float32)
    names = [""] if client.is_grpc else ["request_", "response_"]
    result = client.call("lab/flip", {"x": x}, **{f"{name}compression_algorithm": coding for name in names})
    same(result.as_numpy("y"), x[::-1])


def test_an_empty_output_keeps_its_place(client):
    result = client.call("lab/ramp", {"n": np.array(1_000_000)})
    same(result.as_numpy("none"), np.arange(0))
    same(result.as_numpy("down"), -np.arange(1_000_000))


def test_refusals_name_their_cause(client):
    asked, shared = client.library.InferRequestedOutput, client.library.InferInput("x", [5, 3], "FP32")
    shared.set_shared_memory("region", 60)
    scale = partial(client.call, "lab/scale")
    for attempt, cause in [
        (lambda: client.call("lab/no", {"x": X}), "lab/no"),
        (lambda: scale({"x": X}, model_version="7"), "7"),
        (lambda: scale({"x": X}, model_version="newest"), "is a number"),
        (lambda: scale({}), '"x"'),
        (lambda: scale({"x": X.T.copy()}), r"\(3, 5\)"),
        (lambda: scale({"x": X, "bias": X}), "bias"),
        (lambda: scale({"x": np.array([b"text"], object)}), "BYTES is not supported"),
        (lambda: scale({"x": X}, outputs=[asked("x")]), '"x"'),
        (lambda: scale({"x": X}, outputs=[asked("top"), asked("top")]), "twice"),
        (lambda: scale({"x": X}, outputs=[asked("scaled", class_count=2)]), "classification is not"),
        (lambda: scale({"x": X}, sequence_id=5), "sequences are not"),
        (lambda: scale({"x": X}, parameters={"gain": 3}), "not as a parameter"),
        (lambda: client.call("lab/spectrum", {"x": X}), "complex64"),
        (lambda: client.infer("lab/scale", [shared]), "shared memory is not"),
        (lambda: client.load_model("lab/scale"), "not supported"),
        (lambda: client.unload_model("lab/scale"), "not supported"),
        (lambda: client.get_inference_statistics("lab/scale"), "not supported"),
        (lambda: client.get_inference_statistics(), "not supported"),
        (lambda: client.get_system_shared_memory_status(), "not supported"),
        (lambda: client.get_trace_settings(), "not supported"),
    ]:
        with pytest.raises(InferenceServerException, match=cause) as refusal:
            attempt()
        assert "exception occurred in the client" not in refusal.value.message()
    same(scale({"x": X}, parameters={"tag": "ours"}, timeout=10**8).as_numpy("scaled"), X * 2 + 10)


def test_http_calls_run_side_by_side(address, headers):
    with tritonclient.http.InferenceServerClient(address, concurrency=4) as client:
        inputs = [[tensor(tritonclient.http, "x", X + step)] for step in range(12)]
        pending = [client.async_infer("lab/flip", each, headers=headers) for each in inputs]
        for step, call in enumerate(pending):
            same(call.get_result().as_numpy("y"), (X + step)[::-1])


def test_grpc_calls_run_side_by_side(grpc):
    results = queue.Queue()
    for step in range(12):
        inputs = [tensor(grpc.library, "x", X + step)]
        grpc.async_infer(
            "lab/flip", inputs, lambda result, error: results.put(error or result), request_id=str(step)
        )
    found = {int(each.get_response().id): each.as_numpy("y") for each in (results.get() for _ in range(12))}
    for step in range(12):
        same(found[step], (X + step)[::-1])


@pytest.mark.parametrize("coding", [None, "gzip"])
def test_a_stream_answers_in_order_and_outlives_a_refusal(grpc, coding):
    results = queue.Queue()
    grpc.start_stream(lambda result, error: results.put(error or result), compression_algorithm=coding)
    inputs = [X, np.arange(3e6), X[:0]]
    for step, x in enumerate(inputs):
        for model in ("lab/flip", "lab/no"):
            grpc.stock.async_stream_infer(model, [tensor(grpc.library, "x", x)], request_id=str(step))
    for step, x in enumerate(inputs):
        result, refusal = results.get(), results.get()
        assert result.get_response().id == str(step)
        assert result.get_response().parameters["triton_final_response"].bool_param
        same(result.as_numpy("y"), x[::-1])
        assert "lab/no" in refusal.message()
    grpc.stock.stop_stream()
    assert results.empty()


@pytest.mark.parametrize("library", [tritonclient.http.aio, tritonclient.grpc.aio], ids=["http", "grpc"])
def test_asyncio(library, address, headers):
    async def calls():
        async with library.InferenceServerClient(address) as client:
            inputs = [tensor(library, "x", X)]
            return await asyncio.gather(
                *(client.infer("lab/flip", inputs, headers=headers) for _ in range(4))
            )

    for result in asyncio.run(calls()):
        same(result.as_numpy("y"), X[::-1])


def test_an_asyncio_stream(address, headers):
    async def requests():
        for step in range(3):
            yield {"model_name": "lab/flip", "inputs": [tensor(tritonclient.grpc, "x", X + step)]}

    async def calls():
        async with tritonclient.grpc.aio.InferenceServerClient(address) as client:
            return [
                result.as_numpy("y") async for result, _ in client.stream_infer(requests(), headers=headers)
            ]

    same(np.stack(asyncio.run(calls())), np.stack([(X + step)[::-1] for step in range(3)]))
