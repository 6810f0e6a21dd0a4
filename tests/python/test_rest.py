"""The REST front end: the ways to send a request, the formats of a result, and refusals."""

import io
import json
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from harness import assert_same, tool, wire

X = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2
ARROW = "application/vnd.apache.arrow.stream"


def result(reply):
    assert reply.status_code == 200, reply.text
    (output,) = reply.json()["outputs"]
    return np.array(output["data"], output["dtype"]).reshape(output["shape"])


def problem(reply, status, code):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), (
        reply.text
    )
    assert reply.json()["code"] == code
    return reply.json()["detail"]


def curl(server, path, *flags):
    command = [tool("curl"), "-sS", "--noproxy", "*", "-g", *map(str, flags), server.url + path]
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_a_small_result_is_json_with_its_length_and_device(server):
    reply = server.http.post("/v1/run", json={"expr": "np.tril(np.arange(4).reshape(2, 2))"})
    output = {"name": "result", "dtype": "int64", "shape": [2, 2], "data": [[0, 0], [2, 3]]}
    assert reply.json() == {"outputs": [output], "saved": []}
    assert int(reply.headers["content-length"]) == len(reply.content)
    assert (reply.headers["content-type"], reply.headers["arrayd-device"]) == ("application/json", "cpu")


INLINE = {"expr": "diff(x)", "inputs": {"x": {"dtype": "float32", "data": X.tolist()}}}
RAW_HEADERS = {"Arrayd-Dtype": "float32", "Arrayd-Shape": "[3, 4]"}
WAYS_TO_ASK = {
    "json": ("POST", {"json": INLINE}),
    "link": ("GET", {"params": {"request": json.dumps(INLINE)}}),
    "npy body": ("PUT", {"params": {"expr": "diff(x)"}, "content": wire.encode(X)}),
    "json body": ("POST", {"params": {"expr": "diff(x)"}, "json": INLINE["inputs"]["x"]}),
    "raw body": ("POST", {"params": {"expr": "diff(x)"}, "content": X.tobytes(), "headers": RAW_HEADERS}),
    "mislabelled body": (
        "POST",
        {
            "params": {"expr": "diff(x)"},
            "content": wire.encode(X),
            "headers": {"Content-Type": "multipart/form-data"},
        },
    ),
    "expr part": ("POST", {"data": {"expr": "diff(x, n)", "n": "1"}, "files": {"x": wire.encode(X)}}),
    "request part last": ("POST", {"files": {"x": wire.encode(X), "request": b'{"expr": "diff(x)"}'}}),
    "raw part": (
        "POST",
        {"params": {"expr": "diff(x)"}, "files": {"x": ("x", X.tobytes(), None, RAW_HEADERS)}},
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_every_way_of_asking_gives_the_same_answer(server, way):
    method, request = WAYS_TO_ASK[way]
    assert_same(result(server.http.request(method, "/v1/run", **request)), np.diff(X))


@pytest.mark.parametrize("way", ["json", "npy body", "expr part"])
def test_a_body_may_arrive_a_byte_at_a_time(server, way):
    method, request = WAYS_TO_ASK[way]
    whole = server.http.build_request(method, "/v1/run", **request)
    body, headers = whole.read(), {"Content-Type": whole.headers.get("Content-Type", "")}
    reply = server.http.request(method, whole.url, headers=headers, content=(bytes([byte]) for byte in body))
    assert_same(result(reply), np.diff(X))


def test_a_form_field_is_a_number_a_tensor_or_a_string(server):
    form = {"expr": "x.astype(kind) * k", "x": "[1, 2]", "k": "3", "kind": "int8"}
    reply = server.http.post("/v1/run", files={name: (None, text) for name, text in form.items()})
    assert_same(result(reply), np.array([1, 2]).astype("int8") * 3)


def test_several_outputs_follow_one_another_in_every_format(server):
    request = {
        "expr": "a = arange(3); b = zeros((0, 2)); c = hanning(20001) > 0.5",
        "outputs": ["b", "c", "a"],
    }
    expected = {"b": np.zeros((0, 2)), "c": np.hanning(20001) > 0.5, "a": np.arange(3)}

    def fetch(format):
        return server.http.post("/v1/run", params={"format": format}, json=request)

    assert_same(tuple(wire.decode(fetch("arrow").content).values()), tuple(expected.values()))
    files = io.BytesIO(fetch("npy").content)
    assert_same(tuple(np.load(files) for _ in expected), tuple(expected.values()))
    assert [(o["name"], o["data"]) for o in fetch("json").json()["outputs"]] == [
        (name, array.tolist()) for name, array in expected.items()
    ]


def test_the_query_can_choose_the_outputs(server):
    reply = server.http.get("/v1/run", params={"expr": "a = arange(2); b = a + 1; c = b", "outputs": "b,a"})
    assert [(o["name"], o["data"]) for o in reply.json()["outputs"]] == [("b", [1, 2]), ("a", [0, 1])]


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("*/*", "application/json"),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        (ARROW, ARROW),
        (f"application/json;q=0.5, {ARROW};q=0, application/x-npy", "application/x-npy"),
        ("application/octet-stream", "application/octet-stream"),
    ],
)
def test_accept_chooses_the_format(server, accept, chosen):
    reply = server.http.get("/v1/run?expr=arange(3)", headers={"Accept": accept})
    assert reply.headers["content-type"] == chosen


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 500)])
def test_raw_has_its_dtype_and_shape_in_headers(server, shape):
    reply = server.http.get("/v1/run", params={"expr": f"full({shape}, 7, int16)", "format": "raw"})
    assert (reply.headers["arrayd-dtype"], json.loads(reply.headers["arrayd-shape"])) == (
        "int16",
        list(shape),
    )
    assert reply.content == np.full(shape, 7, np.int16).tobytes()
    assert int(reply.headers["content-length"]) == len(reply.content)


def test_flat_asks_arrow_for_a_plain_column(server):
    reply = server.http.get("/v1/run?expr=arange(6).reshape(2,3)&format=arrow&flat")
    assert pa.ipc.open_stream(reply.content).read_all().column(0).to_pylist() == list(range(6))


@pytest.mark.parametrize(
    ("op", "request_", "expected"),
    [
        ("tril", {"json": {"x": [[1, 2], [3, 4]], "k": -1}}, np.tril([[1, 2], [3, 4]], -1)),
        ("hanning", {"params": {"M": "3", "dtype": "float32"}}, np.hanning(3).astype("float32")),
        ("diff", {"params": {"n": "2", "axis": "0"}, "content": wire.encode(X)}, np.diff(X, 2, 0)),
        (
            "take",
            {"params": {"indices": "(1, 13)", "mode": "wrap", "axis": "None"}, "content": wire.encode(X)},
            np.take(X, (1, 13), mode="wrap"),
        ),
        ("nonzero", {"params": {"as_tuple": "false"}, "content": wire.encode(X)}, np.argwhere(X)),
        (
            "delete",
            {"data": {"obj": '{"slice": [null, null, 2]}', "axis": "1"}, "files": {"x": wire.encode(X)}},
            np.delete(X, np.s_[::2], 1),
        ),
        ("getitem", {"json": {"keys": [1, None], "x": [[1, 2], [3, 4]]}}, np.array([[3, 4]])),
    ],
)
def test_one_op_takes_its_arguments_by_name(server, op, request_, expected):
    assert_same(result(server.http.post(f"/v1/ops/{op}", **request_)), expected)


def test_the_catalogue_describes_each_op(server):
    take = server.http.get("/v1/ops/take").json()
    assert take in server.catalogue()
    assert list(take) == ["name", "aliases", "family", "summary", "params", "example", "yields", "fields"]
    params = {param["name"]: param for param in take["params"]}
    assert (params["indices"]["default"], params["axis"]["default"]) == (None, "None")
    assert params["mode"]["keyword_only"]
    assert server.http.get("/v1/ops/concatenate").json()["name"] == "concat"
    assert '"take"' in problem(server.http.get("/v1/ops/tkae"), 404, "not_found")


def test_a_plan_gives_shapes_until_data_decides(server):
    plan = server.plan("diff(x)[1:]", x=X)
    assert (plan["complete"], plan["step"], plan["device"]) == (True, None, "cpu")
    assert plan["outputs"] == [{"name": "result", "dtype": "float32", "shape": [2, 3]}]
    assert list(plan["plan"][-1]) == ["id", "primitive", "detail", "inputs", "dtype", "shape"]
    plan = server.plan("y = flatnonzero(x); y + 1", x=X)
    assert (plan["complete"], plan["step"], plan["outputs"][0]["shape"]) == (False, "y", None)


def test_an_error_names_its_step_and_place(server):
    reply = server.http.post("/v1/run", json={"expr": "x = arange(10)\ny = take(x, 12)"})
    assert problem(reply, 400, "out_of_bounds").startswith('step "y" (take): index 12 is out of bounds')
    assert [reply.json()[key] for key in ("status", "step", "line", "column")] == [400, "y", 2, 5]


FORM = {"Content-Type": "multipart/form-data; boundary=B"}
PART = b'--B\r\nContent-Disposition: form-data; name="expr"\r\n\r\narange(3)'


@pytest.mark.parametrize(
    ("method", "path", "request_", "status", "code", "says"),
    [
        ("GET", "/v1/rnu", {}, 404, "not_found", 'did you mean "/v1/run"'),
        ("POST", "/arrayd.v1.Compute/Run", {}, 404, "not_found", "no route"),
        ("DELETE", "/v1/run", {}, 405, "invalid_argument", "DELETE is not allowed"),
        ("GET", "/v1/run", {}, 400, "invalid_argument", "no program"),
        ("GET", "/v1/run?expr=1&fromat=npy", {}, 400, "invalid_argument", 'did you mean "format"'),
        ("GET", "/v1/run?expr=1&expr=2", {}, 400, "invalid_argument", "twice"),
        ("GET", "/v1/run?expr=%ff", {}, 400, "invalid_argument", "UTF-8"),
        ("GET", "/v1/run?expr=1&format=xlsx", {}, 400, "invalid_argument", "unknown format"),
        ("GET", "/v1/run?expr=1&timeout=nan", {}, 400, "invalid_argument", "positive number"),
        ("GET", "/v1/run?expr=1&device=gpu", {}, 422, "unsupported_on_device", "GPU"),
        ("GET", '/v1/run?expr=save("link",1)', {}, 400, "invalid_argument", "save"),
        ("GET", "/v1/arrays/%ff", {}, 400, "invalid_argument", "UTF-8"),
        ("GET", "/v1/run?expr=x", {}, 400, "invalid_argument", "no body, which would be the input x"),
        ("POST", "/v1/run?expr=1-x.sum()", {}, 400, "invalid_argument", "input x (line 1, column 3)"),
        ("POST", "/v1/plan?expr=sum(x)", {}, 400, "invalid_argument", "no body"),
        ("POST", "/v1/run?expr=x=1;xs", {}, 400, "invalid_argument", 'unknown name "xs"'),
        ("POST", "/v1/run", {"content": wire.encode(X)}, 400, "invalid_argument", "?expr="),
        ("POST", "/v1/run?expr=x", {"content": wire.encode(X)[:-1]}, 400, "invalid_argument", 'input "x"'),
        (
            "POST",
            "/v1/run",
            {"content": b"{}", "headers": {"Content-Encoding": "gzip"}},
            400,
            "invalid_argument",
            "gzip",
        ),
        (
            "POST",
            "/v1/run?expr=x",
            {"headers": {"Arrayd-Dtype": "int8"}},
            400,
            "invalid_argument",
            "Arrayd-Shape",
        ),
        ("POST", "/v1/run", {"content": PART, "headers": FORM}, 400, "invalid_argument", "multipart"),
        (
            "POST",
            "/v1/run",
            {"content": b"-" * 10**7, "headers": FORM},
            400,
            "invalid_argument",
            "no part begins",
        ),
        ("POST", "/v1/run?expr=1", {"files": {"expr": b"2"}}, 400, "invalid_argument", "more than one"),
        ("POST", "/v1/run?expr=x", {"files": [("x", b"1"), ("x", b"2")]}, 400, "invalid_argument", "twice"),
        ("POST", "/v1/run?expr=x", {"files": {"x": b"a,b\n1,2"}}, 400, "invalid_argument", 'input "x"'),
        ("POST", f"/v1/ops/hanning?M={10**50}", {}, 400, "invalid_argument", 'argument "M"'),
        ("POST", "/v1/ops/hannign", {}, 400, "invalid_argument", '"hanning"'),
        ("POST", "/v1/ops/hanning?M=3&peroidic=1", {}, 400, "invalid_argument", '"periodic"'),
        ("POST", "/v1/ops/zeros?shape=[1,", {}, 400, "invalid_argument", 'argument "shape"'),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, method, path, request_, status, code, says):
    assert says in problem(server.http.request(method, path, **request_), status, code)


def test_a_wrong_method_is_told_the_right_ones(server):
    assert set(server.http.get("/v1/plan").headers["allow"].split(",")) == {"POST", "PUT"}


@pytest.mark.parametrize(
    ("format", "expr", "status"),
    [("raw", "nonzero(ones((2, 2)))", 400), ("npy", "ones(2, bfloat16)", 400), ("json", "zeros(10**9)", 413)],
)
def test_a_result_that_its_format_cannot_carry_saves_nothing(server, format, expr, status):
    reply = server.http.post(
        f"/v1/run?format={format}", json={"expr": f"save('rest/refused', ones(1)); {expr}"}
    )
    assert reply.status_code == status
    assert server.http.get("/v1/metadata/rest/refused").status_code == 404


@pytest.mark.parametrize("path", ["/v1/run", "/v1/arrays/a//b", "/v1/nowhere"])
def test_a_refusal_reaches_a_client_that_is_still_uploading(server, path):
    assert server.http.put(path, content=wire.encode(np.zeros(2**23))).status_code in (400, 404)


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_pass(server, path):
    assert server.http.get(path).status_code == 200


@pytest.mark.parametrize("protocol", ["--http1.1", "--http2-prior-knowledge"])
def test_plain_curl_works(server, tmp_path, protocol):
    x, file = np.random.default_rng(0).random((700, 700)), tmp_path / "x.npy"
    np.save(file, x)
    answers = [
        curl(server, "/v1/run?expr=diff(x)&format=npy", protocol, "-T", file),
        curl(server, "/v1/ops/diff?format=npy", protocol, "--data-binary", f"@{file}"),
        curl(
            server, "/v1/run?format=npy", protocol, "--form-string", "expr=y = x; diff(y)", "-F", f"x=@{file}"
        ),
    ]
    for answer in answers:
        assert_same(np.load(io.BytesIO(answer)), np.diff(x))
    assert json.loads(curl(server, "/v1/run", protocol, "-d", '{"expr": "1 + 2"}'))["outputs"][0]["data"] == 3
    assert json.loads(curl(server, "/v1/arrays/%ff", protocol, "-T", file))["code"] == "invalid_argument"


def test_an_output_past_max_elements_is_described_and_not_computed(server):
    reply = server.http.post("/v1/run?max_elements=3", json={"expr": "arange(3), ones((10**7, 10**7))"})
    assert result(reply).tolist() == [0, 1, 2]
    assert reply.json()["omitted"] == [{"name": "result.1", "dtype": "float64", "shape": [10**7, 10**7]}]
    refused = server.http.post("/v1/run?max_elements=3&format=npy", json={"expr": "1"})
    assert "max_elements" in problem(refused, 400, "invalid_argument")
