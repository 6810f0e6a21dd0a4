"""The gRPC front end, from stock grpcio with pyarrow and from grpcurl."""

import base64
import functools
import json
import re
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from harness import ROOT, assert_same, released, rpc, tool, wire
from harness.rpc import arrays_pb, compute_pb

RunRequest, ExchangeRequest = compute_pb.RunRequest, compute_pb.ExchangeRequest
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) ** 2


@pytest.fixture(scope="module")
def stubs(server):
    with rpc.connect(server) as connected:
        yield connected


def run(stubs, **fields):
    return wire.decode(b"".join(rpc.outputs(stubs.compute.Run(RunRequest(**fields))).values()))


def arrow_stream(array):
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(array)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def as_list(value):
    if isinstance(value, list):
        return {"list": {"items": [as_list(item) for item in value]}}
    return {"uint" if value == 2**63 else type(value).__name__: value}


def test_a_small_result_is_one_message_that_pyarrow_reads(stubs):
    request = RunRequest(expr="tril(x)", inputs={"x": {"tensor": {"data": arrow_stream(X)}}})
    (response,) = stubs.compute.Run(request)
    (chunk,) = response.chunks
    assert (chunk.header.name, chunk.header.dtype, chunk.header.shape) == ("result", "float32", [2, 3, 4])
    column = pa.ipc.open_stream(chunk.data).read_all()["result"]
    assert_same(column.combine_chunks().to_numpy_ndarray(), np.tril(X))
    assert response.summary.device == "cpu"
    assert 0 < response.summary.timings.ready <= response.summary.timings.total


def test_steps_take_every_kind_of_argument(stubs):
    backwards = {"slice": {"start": {"none": True}, "step": {"int": -2}}}
    steps = [
        {"id": "a", "op": "getitem", "args": [{"ref": "x"}, {"ellipsis": True}, {"none": True}, backwards]},
        {"id": "b", "op": "multiply", "args": [{"ref": "a"}, {"complex": {"imag": 2}}]},
        {
            "id": "c",
            "op": "full",
            "args": [as_list([2]), {"uint": 2**64 - 1}],
            "kwargs": {"dtype": {"string": "uint64"}},
        },
        {"id": "d", "op": "where", "args": [{"bool": True}, {"float": 2}, {"tensor": rpc.raw(X)}]},
    ]
    outputs = run(stubs, steps=steps, inputs={"x": {"tensor": rpc.raw(X)}}, outputs=["b", "c", "d"])
    expected = X[..., None, ::-2] * 2j, np.full([2], 2**64 - 1, "uint64"), np.where(True, 2.0, X)
    assert_same(tuple(outputs.values()), expected)


@pytest.mark.parametrize(
    "value", [[], [[], []], [True], [[1, True], [3, 4]], [1, 0.5], [2**63], [1, 2**63], [1j, 2]]
)
def test_a_list_as_an_input_is_a_tensor(stubs, value):
    message = {"list": {"items": [{"complex": {"imag": 1}}, {"int": 2}]}} if 1j in value else as_list(value)
    assert_same(run(stubs, expr="x", inputs={"x": message})["result"], np.array(value))


def test_lists_nest_forty_deep_and_no_deeper(stubs):
    def refusal(depth):
        request = RunRequest(steps=[{"id": "y", "op": "hanning"}])
        innermost = functools.reduce(
            lambda arg, _: arg.list.items.add(), range(depth), request.steps[0].kwargs["M"]
        )
        innermost.int = 1
        with rpc.failing() as failure:
            list(stubs.compute.Run(request))
        return failure

    assert "nested past" not in refusal(40).message
    for depth in (41, 60):
        assert (refusal(depth).reason, "limit of 40" in refusal(depth).message) == ("TOO_LARGE", True)


def test_an_exchange_takes_inputs_cut_anywhere(stubs):
    x = np.random.default_rng(0).random((1500, 1000))
    weights = np.arange(1000, dtype=np.int16)
    first, *rest = rpc.pieces(weights.tobytes(), 333)
    messages = [
        ExchangeRequest(request={"expr": "x * w + k", "inputs": {"k": {"int": 1}}}),
        *(ExchangeRequest(input="x", data=piece) for piece in rpc.pieces(arrow_stream(x), 1_000_003)),
        ExchangeRequest(input="w", **{**rpc.raw(weights), "data": first}),
        *(ExchangeRequest(data=piece) for piece in rest),
    ]
    responses = list(stubs.compute.Exchange(iter(messages)))
    assert [response.HasField("summary") for response in responses] == [False] * (len(responses) - 1) + [True]
    assert_same(wire.decode(rpc.outputs(responses)["result"])["result"], x * weights + 1)


@pytest.mark.parametrize("encoding", ["arrow", "raw"])
@pytest.mark.parametrize("rows", [0, 3, 700])
def test_every_front_end_gives_the_same_bytes(server, stubs, encoding, rows):
    x, expr = np.random.default_rng(1).random((rows, 1001)), "diff(x)[::-1] * hanning(1000)"
    fields, query = {"expr": expr, "encoding": encoding.upper()}, {"format": encoding}
    exchange = [ExchangeRequest(request=fields, input="x", data=wire.encode(x))]
    server.put("grpc/same", x)
    stored = f"x = load('grpc/same'); {expr}"
    answers = [
        rpc.outputs(stubs.compute.Run(RunRequest(**fields, inputs={"x": {"tensor": rpc.raw(x)}})))["result"],
        rpc.outputs(stubs.compute.Exchange(iter(exchange)))["result"],
        server.http.post("/v1/run", params={**query, "expr": expr}, content=wire.encode(x)).content,
        server.http.post("/v1/run", params=query, data={"expr": expr}, files={"x": wire.encode(x)}).content,
        server.http.get("/v1/run", params={**query, "expr": stored}).content,
    ]
    assert len(set(answers)) == 1
    values = np.frombuffer(answers[0]) if encoding == "raw" else wire.decode(answers[0])["result"].ravel()
    np.testing.assert_allclose(values, (np.diff(x)[::-1] * np.hanning(1000)).ravel(), atol=1e-15)


def test_outputs_may_be_empty_or_none(stubs):
    request = RunRequest(expr="a = zeros(0); b = arange(2); c = a", outputs="abc", encoding="RAW")
    assert rpc.outputs(stubs.compute.Run(request)) == {"a": b"", "b": np.arange(2).tobytes(), "c": b""}
    (response,) = stubs.compute.Run(RunRequest(expr="arange(2)", no_outputs=True))
    assert (len(response.chunks), response.summary.device) == (0, "cpu")


def test_long_summaries_lists_and_plans_fit_a_stock_client(start_server):
    names = [f"{'n' * 1000}/{i:05}" for i in range(4500)]
    saves = [
        {"id": f"s{i}", "op": "save", "args": [{"string": name}, {"ref": "x"}]}
        for i, name in enumerate(names)
    ]
    inputs = {"x": {"tensor": rpc.raw(X)}}
    with rpc.connect(start_server()) as stubs:
        responses = stubs.compute.Run(RunRequest(steps=saves, inputs=inputs))
        assert [array.name for response in responses for array in response.summary.saved] == names

        pages = [stubs.arrays.List(arrays_pb.ListRequest(page_size=10**6))]
        while token := pages[-1].next_page_token:
            pages.append(stubs.arrays.List(arrays_pb.ListRequest(page_size=10**6, page_token=token)))
        assert [array.name for page in pages for array in page.arrays] == names

        copies = [{"id": name.replace("/", "_"), "op": "copy", "args": [{"ref": "x"}]} for name in names]
        everything = RunRequest(steps=copies, inputs=inputs, outputs=[step["id"] for step in copies])
        assert len(rpc.outputs(stubs.compute.Run(everything))) == len(names)
        with rpc.failing() as failure:
            stubs.compute.Plan(everything)
        assert failure.reason == "TOO_LARGE"


def test_a_plan_matches_that_of_rest(server, stubs):
    inputs = {"x": {"tensor": rpc.raw(X)}}
    plan = stubs.compute.Plan(RunRequest(expr="sum(diff(x))", inputs=inputs))
    (output,) = plan.outputs
    assert (plan.complete, output.dtype, output.HasField("shape"), output.shape.lengths) == (
        True,
        "float32",
        True,
        [],
    )
    assert [(stage.id, stage.primitive, stage.inputs) for stage in plan.plan] == [
        (stage["id"], stage["primitive"], stage["inputs"])
        for stage in server.plan("sum(diff(x))", x=X)["plan"]
    ]
    plan = stubs.compute.Plan(RunRequest(expr="y = x[x > 0]", inputs=inputs))
    assert (plan.complete, plan.step, plan.outputs[0].HasField("shape")) == (False, "y", False)


def test_the_catalogue_matches_that_of_rest(server, stubs):
    ops = stubs.compute.ListOps(compute_pb.ListOpsRequest()).ops
    assert [(op.name, op.example, len(op.params)) for op in ops] == [
        (op["name"], op["example"], len(op["params"])) for op in server.catalogue()
    ]
    assert [op.name for op in stubs.compute.ListOps(compute_pb.ListOpsRequest(name="power")).ops] == ["pow"]


def test_an_error_carries_its_code_step_and_place(stubs):
    with rpc.failing() as failure:
        run(stubs, expr="x = arange(10)\né = take(x, 12)")
    assert (failure.status, failure.reason) == ("OUT_OF_RANGE", "OUT_OF_BOUNDS")
    assert failure.metadata == {"step": "é", "line": "2", "column": "5"}
    assert failure.message.startswith('step "é" (take): index 12 is out of bounds')


def with_input(**argument):
    return {"expr": "x", "inputs": {"x": argument}}


@pytest.mark.parametrize(
    ("fields", "reason", "says"),
    [
        ({}, "INVALID_ARGUMENT", "either"),
        ({"expr": "1", "steps": [{}]}, "INVALID_ARGUMENT", "both"),
        ({"expr": "1", "encoding": 9}, "INVALID_ARGUMENT", "encoding 9"),
        ({"expr": "1", "timeout": -1}, "INVALID_ARGUMENT", "timeout"),
        ({"expr": "1", "device": "gpu"}, "UNSUPPORTED_ON_DEVICE", "GPU"),
        ({"expr": "load('grpc/absent')"}, "NOT_FOUND", "grpc/absent"),
        ({"steps": [{}] * 100_001}, "TOO_LARGE", "100000"),
        (with_input(), "INVALID_ARGUMENT", "no value"),
        (with_input(ref="x"), "INVALID_ARGUMENT", "an input must be"),
        (with_input(**as_list([[1], [2, 3]])), "INVALID_ARGUMENT", "shape (2, 1)"),
        (with_input(tensor={**rpc.raw(X), "shape": [-1]}), "INVALID_ARGUMENT", "negative"),
        (with_input(tensor={**rpc.raw(X), "shape": [25]}), "INVALID_ARGUMENT", 'input "x"'),
        (with_input(tensor={**rpc.raw(X), "shape": [2**62, 4]}), "TOO_LARGE", "2**63"),
        (with_input(tensor={**rpc.raw(X), "dtype": "object"}), "UNSUPPORTED_DTYPE", "object"),
        (
            with_input(tensor={**rpc.raw(X), "encoding": "ARROW"}),
            "INVALID_ARGUMENT",
            "only with the encoding RAW",
        ),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(stubs, fields, reason, says):
    with rpc.failing() as failure:
        run(stubs, **fields)
    assert failure.reason == reason
    assert says in failure.message


START = {"request": {"expr": "x"}}


@pytest.mark.parametrize(
    ("messages", "says"),
    [
        ([], "first message"),
        ([START, START], "only the first"),
        ([START, {"data": b"1"}], "before any"),
        ([START, {"input": "x", "data": arrow_stream(X)[:-30]}], 'input "x"'),
        ([START, *({"input": name, **rpc.raw(X)} for name in "xyx")], "twice"),
    ],
)
def test_a_muddled_exchange_is_refused(stubs, messages, says):
    with rpc.failing() as failure:
        list(stubs.compute.Exchange(ExchangeRequest(**message) for message in messages))
    assert failure.reason == "INVALID_ARGUMENT"
    assert says in failure.message


@pytest.mark.parametrize(("size", "reason"), [(3, "INVALID_ARGUMENT"), (2**28 + 1, "TOO_LARGE")])
def test_a_damaged_or_oversized_message_is_refused(stubs, size, reason):
    with rpc.failing() as failure:
        list(stubs.channel.unary_stream("/arrayd.v1.Compute/Run")(b"\xff" * size))
    assert failure.reason == reason


def test_health_and_reflection_answer_stock_clients(stubs):
    services = ["arrayd.v1.Compute", "arrayd.v1.Arrays", "arrow.flight.protocol.FlightService"]
    for service in ["", *services]:
        reply = health_pb2_grpc.HealthStub(stubs.channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert set(ProtoReflectionDescriptorDatabase(stubs.channel).get_services()) >= {
        *services,
        "grpc.health.v1.Health",
    }


def test_grpcurl_needs_nothing_but_reflection(server):
    def grpcurl(method, request):
        command = [tool("grpcurl"), "-plaintext", "-d", json.dumps(request), server.address, method]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert grpcurl("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
    stored = grpcurl(
        "arrayd.v1.Arrays/Put", {"name": "grpc/curl", "data": base64.b64encode(wire.encode(X)).decode()}
    )
    assert stored["shape"] == ["2", "3", "4"]
    reply = grpcurl("arrayd.v1.Compute/Run", {"expr": "diff(load('grpc/curl'))", "encoding": "RAW"})
    assert base64.b64decode(reply["chunks"][0]["data"]) == np.diff(X).tobytes()


@pytest.mark.parametrize("root", [ROOT, released.root()], ids=["current", "released"])
def test_the_python_example_in_the_docs_runs(server, root):
    (example,) = re.findall(r"```python\n(.*?)```", (root / "docs/grpc.md").read_text(), re.DOTALL)
    names = {}
    exec(example.replace("localhost:7117", server.address), names)
    assert_same(names["result"], np.tril(names["x"]))
