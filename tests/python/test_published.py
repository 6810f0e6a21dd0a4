"""Publishing, describing, calling and dropping programs, by REST and by gRPC."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from harness import Refusal, assert_same, rpc, wire
from harness.published import Programs, declare

programs_pb, programs_services = grpc.protos_and_services("arrayd/v1/programs.proto")

SCALE = {"gain": declare("float32", default=2), "x": declare("float32", None, 2)}
X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def programs(server):
    return Programs(server)


@pytest.fixture
def stub(server):
    with rpc.connect(server) as stubs:
        yield programs_services.ProgramsStub(stubs.channel)


def refusal(action, *args, **kwargs):
    with pytest.raises(Refusal) as refused:
        action(*args, **kwargs)
    return refused.value


def test_a_program_is_described_as_it_was_published(programs):
    expr = "y = x * gain; n = (y > 3).sum(axis=0); big = y[y > 3]"
    published = programs.publish("about/scale", expr, SCALE, outputs=["y", "n"], summary="Scales.")
    assert published == programs.describe("about/scale")
    assert list(published["inputs"]) == ["gain", "x"]
    assert {key: published[key] for key in published if key != "outputs"} == {
        "name": "about/scale",
        "version": 1,
        "versions": [1],
        "summary": "Scales.",
        "inputs": SCALE,
        "expr": expr,
    }
    assert [(y["name"], y["dtype"]) for y in published["outputs"]] == [("y", "float32"), ("n", "int64")]
    (listed,) = programs.send("GET", "/v1/programs?prefix=about/").json()["programs"]
    assert (listed["inputs"], "expr" in listed) == (SCALE, False)


@pytest.mark.parametrize(
    ("expr", "dtype", "shape"),
    [
        ("x.sum(axis=0)", "float32", [2]),
        ("x > 0", "bool", [None, 2]),
        ("x[:100]", "float32", [None, 2]),
        ("x[x > 0]", "float32", [None]),
        ("x.reshape(-1, 320).argmax(axis=0)", "int64", [320]),
        ("load('not/yet') @ x", None, None),
    ],
)
def test_outputs_are_described_as_far_as_they_are_known(programs, expr, dtype, shape):
    outputs = programs.publish("shapes", expr, {"x": declare("float32", None, 2)})["outputs"]
    assert outputs == [{"name": "result", "dtype": dtype, "shape": shape}]


def test_every_kind_of_body_gives_the_inputs(programs):
    programs.publish("bodies", "x * gain", SCALE)
    path = "/v1/programs/bodies"

    def result(query="", **body):
        reply = programs.server.http.post(f"{path}?format=npy{query}", **body)
        return np.load(io.BytesIO(reply.raise_for_status().content))

    assert_same(result(json={"x": X.tolist()}), X * 2)
    assert_same(
        result(json={"x": {"dtype": "int8", "shape": [3, 2], "data": list(range(6))}, "gain": 3}), X * 3
    )
    assert_same(result("&gain=0.5", content=wire.encode(np.asfortranarray(X))), X / 2)
    assert_same(result(files={"x": wire.encode(X)}, data={"gain": "4"}), X * 4)
    assert_same(result("&x=[[0,1],[2,3],[4,5]]"), X * 2)
    assert_same(
        result(content=X.tobytes(), headers={"Arrayd-Dtype": "float32", "Arrayd-Shape": "[3,2]"}), X * 2
    )
    assert_same(result(content="0,1\n2,3\n4,5\n", headers={"Content-Type": "text/csv"}), X * 2)
    assert (
        "given twice"
        in refusal(programs.send, "POST", path + "?gain=1", json={"x": [[1, 2]], "gain": 1}).detail
    )


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, 'the input "x" is missing'),
        ({"x": [[1, 2]], "gian": 1}, 'unknown input "gian"; did you mean'),
        ({"x": [1, 2]}, 'input "x": expected the shape (any, 2), found (2,)'),
        ({"x": [[1, 2, 3]]}, "found (1, 3)"),
        ({"x": [[1, 2]], "gain": [1, 2]}, 'input "gain": expected the shape ()'),
        ({"x": [[1, 2]], "gain": "loud"}, "expected float32, found a string"),
        ({"x": [[1, 2]], "gain": None}, 'input "gain"'),
    ],
)
def test_inputs_are_checked(programs, inputs, words):
    programs.publish("checked", "x * gain", SCALE)
    refused = refusal(programs.call, "checked", **inputs)
    assert (refused.code, words in refused.detail) == ("invalid_argument", True), refused.detail


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("float32", [0.1, 3, 16777217]),
        ("float16", np.array([0.1, np.inf, np.nan])),
        ("float32", np.linspace(0, 1, 100_001)),
        ("int16", [1.0, -3.0]),
        ("int64", [2**53 + 1, 1.0]),
        ("uint64", [1, 2**63 + 1]),
        ("uint8", np.array([0, 255])),
        ("bool", [0, 1]),
        ("int8", [True, False]),
        ("complex64", [1, 2]),
        ("datetime64[s]", ["2020-01-02", "2021", "NaT"]),
        ("datetime64[s]", np.array(["2020-01-02T03:04:05.000"], "M8[ms]")),
        ("timedelta64[s]", np.array([2, 3], "m8[m]")),
    ],
)
def test_inputs_are_converted_as_numpy_converts_them(programs, dtype, given):
    programs.publish("converted", "x", {"x": declare(dtype, None)})
    assert_same(programs.call("converted", x=given), np.array(given, dtype))


@pytest.mark.parametrize(
    ("dtype", "given", "words"),
    [
        ("int32", [1, 2.5], "at [1]: 2.5 is not a whole number"),
        ("int32", np.array([np.nan]), "not a whole number"),
        ("uint8", [256], "out of bounds"),
        ("uint8", np.array([-1]), "out of bounds"),
        ("int64", np.array([2.0**60]), "too large to stand for one integer"),
        ("float32", [1e300], "out of bounds"),
        ("float16", [70000], "out of bounds"),
        ("float64", np.array([1j]), "imaginary part"),
        ("bool", [2], "neither 0 nor 1"),
        ("datetime64[D]", ["2020-01-02T12:00"], "cannot hold 2020-01-02T12:00 exactly"),
        ("timedelta64[s]", np.array([1500], "m8[ms]"), "cannot hold 1500 milliseconds"),
        ("timedelta64[s]", [1.5], "whole"),
        ("float64", np.array(["2020"], "M8[D]"), "expected float64, found datetime64[D]"),
    ],
)
def test_a_conversion_that_would_change_a_value_is_refused(programs, dtype, given, words):
    programs.publish("lossy", "x", {"x": declare(dtype, None)})
    refused = refusal(programs.call, "lossy", x=given)
    assert refused.status == 400
    assert 'input "x"' in refused.detail
    assert words in refused.detail


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (declare("float32", default=0.1), np.float32(0.1)),
        (declare("float64", 2, default=["NaN", "-Infinity"]), np.array([np.nan, -np.inf])),
        (declare("uint64", default=2**64 - 1), np.uint64(2**64 - 1)),
        (
            declare("int8", None, 2, default={"dtype": "int8", "shape": [0, 2], "data": []}),
            np.zeros((0, 2), "i1"),
        ),
        (declare("complex64", default={"complex": [1, 2]}), np.complex64(1 + 2j)),
        (declare("datetime64[s]", default="2020-01-02"), np.datetime64("2020-01-02", "s")),
        (declare("timedelta64[s]", 1, default=[5]), np.array([5], "m8[s]")),
        ({"default": 2.0}, np.float64(2)),
        ({"default": True}, np.True_),
        ({"default": [[1, 2]]}, np.array([[1, 2]])),
    ],
)
def test_a_default_keeps_its_value_through_its_description(programs, declared, expected):
    described = programs.publish("default", "x", {"x": declared})["inputs"]
    assert_same(programs.call("default"), np.asarray(expected))
    assert programs.publish("default", "x", described)["inputs"] == described
    assert_same(programs.call("default"), np.asarray(expected))


def test_an_input_without_axes_is_a_scalar(programs):
    programs.publish(
        "scalar", "n = k; n += 1; assert k < 5, f'{k} is too many'; n * k", {"k": declare("int8")}
    )
    assert_same(programs.call("scalar", k=3), np.array(12, np.int8))
    assert_same(programs.call("scalar", k=[3]), np.array(12, np.int8))
    assert "7 is too many" in refusal(programs.call, "scalar", k=7).detail


def test_an_input_without_a_dtype_stays_as_it_is_sent(programs):
    programs.publish(
        "loose", "pad(x * k, 1, mode=mode)", {"x": {}, "k": {"default": 2}, "mode": {"default": "edge"}}
    )
    assert_same(programs.call("loose", x=X), np.pad(X * 2, 1, mode="edge"))
    assert_same(programs.call("loose", x=X, k=0.5, mode="wrap"), np.pad(X * 0.5, 1, mode="wrap"))


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ({"expr": "x +"}, "line 1"),
        ({"expr": "x * gain"}, 'unknown name "gain"'),
        ({"expr": "total = total + x"}, 'unknown name "total"'),
        ({"expr": "def f(a):\n    return a * k\nf(x)"}, "line 2"),
        ({"expr": "if x.sum() > 9:\n    y = frobnicate(x)"}, 'unknown op "frobnicate"'),
        ({"expr": "import numpy as xp\nxp.linalg.invert(x)"}, 'unknown op "linalg.invert"'),
        ({"expr": "from numpy import nothing"}, "nothing"),
        ({"expr": "y = x", "outputs": ["z"]}, 'no input or variable is called "z"'),
        ({"expr": "y = x", "outputs": ["y", "y"]}, "declared twice"),
        ({"expr": "1", "inputs": {"a b": {}}}, "cannot be the name of a variable"),
        ({"expr": "x", "inputs": {"x": {"shape": [-1]}}}, "null for any"),
        ({"expr": "x", "inputs": {"x": {"dtype": "flaot32"}}}, "flaot32"),
        ({"expr": "x", "inputs": {"x": {"type": "int8"}}}, 'unknown field "type"'),
        ({"expr": "x", "inputs": {"x": declare("int8", default=0.5)}}, "default: 0.5 is not a whole number"),
        ({"expr": "x", "inputs": {"x": declare("int8", 2, default=[1])}}, "default: expected the shape (2,)"),
        ({"expr": "x", "version": 3}, 'unknown field "version"'),
        ({"inputs": {}}, 'needs the field "expr"'),
        ({"expr": "x", "summary": "a" * 5000}, "past the limit"),
        ({"expr": "1", "inputs": {f"x{i}": {} for i in range(257)}}, "past the limit of 256 inputs"),
        ({"expr": "x", "inputs": {"x": {"default": [0] * 40_000}}}, "the defaults are past the limit"),
        ({"expr": "x" + " " * (3 << 20)}, "past the limit"),
    ],
)
def test_a_bad_program_is_refused_when_it_is_published(programs, definition, words):
    refused = refusal(programs.send, "PUT", "/v1/programs/bad", json={"inputs": {"x": {}}} | definition)
    assert refused.status in (400, 413)
    assert words in refused.detail
    assert "bad" not in programs.names()


def test_names_that_are_assigned_later_or_elsewhere_are_not_taken_for_undeclared(programs):
    expr = """
def total():
    global count
    count = 1
    return offset + count
offset = 10
for i in range(3):
    if i:
        x = x + previous
    previous = x
max = max(x)
total() + count + max
"""
    programs.publish("later", expr, {"x": declare("int64", 2)})
    assert programs.call("later", x=[1, 2]) == 20


def test_a_number_is_never_used_twice(programs):
    assert [programs.publish("numbered", str(n))["version"] for n in (10, 20, 30)] == [1, 2, 3]
    assert [programs.call("numbered", version) for version in (None, 1, 2)] == [30, 10, 20]
    programs.delete("numbered", version=3)
    assert programs.call("numbered") == 20
    assert programs.publish("numbered", "40")["versions"] == [1, 2, 4]
    for version in (0, 3, 5):
        assert refusal(programs.call, "numbered", version).code == "not_found"
        assert refusal(programs.delete, "numbered", version=version).code == "not_found"
    programs.delete("numbered")
    assert refusal(programs.describe, "numbered").code == "not_found"
    assert "numbered" not in programs.names()
    assert programs.publish("numbered", "50")["versions"] == [5]


def test_publishers_at_the_same_time_get_their_own_numbers(programs):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda n: programs.publish("raced", str(n))["version"], range(24)))
    assert sorted(versions) == list(range(1, 25))
    assert [programs.call("raced", version) for version in versions] == list(range(24))


def test_programs_take_only_a_share_of_the_memory(start_server):
    programs = Programs(start_server("--memory", "64MiB"))
    expr = "1 # " + "a" * 50_000
    assert [programs.publish("large", expr)["version"] for _ in range(3)] == [1, 2, 3]
    assert refusal(programs.publish, "large", expr).code == "storage_full"
    programs.delete("large", version=1)
    assert programs.publish("large", expr)["version"] == 4


def test_each_program_has_its_own_path_in_the_openapi_document(programs):
    programs.publish("docs/a b", "x * gain", SCALE, summary="Scales.")
    paths = programs.send("GET", "/openapi.json").json()["paths"]
    call = paths["/v1/programs/docs/a%20b"]["post"]
    schema = call["requestBody"]["content"]["application/json"]["schema"]
    rows = schema["properties"]["x"]["anyOf"][0]
    assert (schema["required"], schema["properties"]["gain"]["default"]) == (["x"], 2)
    assert rows == {
        "type": "array",
        "items": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2},
    }
    assert "Scales." in call["description"]
    assert all(parameter["in"] != "path" for parameter in call["parameters"])
    programs.delete("docs/a b")
    assert "docs/a" not in json.dumps(programs.send("GET", "/openapi.json").json())


def test_grpc_publishes_calls_and_drops(programs, stub):
    inputs = [
        {"name": "gain", "dtype": "float32", "shape": {}, "default": {"int": 2}},
        {"name": "x", "dtype": "float32", "shape": {"lengths": [-1, 2]}},
    ]
    published = stub.Publish(programs_pb.PublishRequest(name="rpc/scale", expr="x * gain", inputs=inputs))
    assert published == stub.Describe(programs_pb.DescribeProgramRequest(name="rpc/scale"))
    assert (published.version, published.expr, published.inputs[0].default.float) == (1, "x * gain", 2)
    assert (published.outputs[0].dtype, published.outputs[0].shape.lengths) == ("float32", [-1, 2])
    assert programs.describe("rpc/scale")["inputs"] == SCALE
    assert [each.name for each in stub.List(programs_pb.ListProgramsRequest(prefix="rpc/")).programs] == [
        "rpc/scale"
    ]

    call = programs_pb.CallRequest(
        name="rpc/scale", inputs={"x": {"tensor": rpc.raw(X.astype(int))}}, encoding="RAW"
    )
    assert rpc.outputs(stub.Call(call)) == {"result": (X * 2).tobytes()}
    first = {"request": {"name": "rpc/scale", "inputs": {"gain": {"float": 3}}, "encoding": "RAW"}}
    pieces = [first, *({"input": "x", "data": piece} for piece in rpc.pieces(wire.encode(X), 50))]
    exchanged = stub.Exchange(programs_pb.CallExchangeRequest(**piece) for piece in pieces)
    assert rpc.outputs(exchanged) == {"result": (X * 3).tobytes()}
    with rpc.failing() as failure:
        list(stub.Call(programs_pb.CallRequest(name="rpc/scale")))
    assert (failure.reason, failure.message) == ("INVALID_ARGUMENT", 'the input "x" is missing')

    stub.Delete(programs_pb.DeleteProgramRequest(name="rpc/scale", version=1))
    with rpc.failing() as failure:
        list(stub.Call(call))
    assert failure.reason == "NOT_FOUND"


def test_a_long_listing_comes_in_pages(start_server):
    programs = Programs(start_server())
    inputs = {"x": declare("float64", None, default=[1 / 3] * 30_000)}
    names = [f"p{n:02}" for n in range(10)]
    for name in names:
        programs.publish(name, "x", inputs)
    first = programs.send("GET", "/v1/programs").json()
    second = programs.send("GET", "/v1/programs", params={"after": first["next"]}).json()
    assert ([each["name"] for each in first["programs"] + second["programs"]], "next" in second) == (
        names,
        False,
    )
    with rpc.connect(programs.server) as stubs:
        stub = programs_services.ProgramsStub(stubs.channel)
        first = stub.List(programs_pb.ListProgramsRequest())
        second = stub.List(programs_pb.ListProgramsRequest(after=first.next))
    assert ([each.name for each in [*first.programs, *second.programs]], second.HasField("next")) == (
        names,
        False,
    )


@pytest.mark.parametrize("flag", [declare("bool"), declare("bool", default=True), declare("int64")])
def test_a_description_leaves_open_what_an_input_decides(server, flag):
    inputs = {"x": declare("float32", None), "flag": flag}
    (output,) = Programs(server).publish("either", "x.sum() if flag else x > 0", inputs)["outputs"]
    assert (output["dtype"], output["shape"]) == (None, None)
