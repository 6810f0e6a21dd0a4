"""Appends and region writes by REST, gRPC and Flight, with NumPy's result as the expected one."""

import io
import json
import threading
import uuid

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from pyarrow import flight as pa_flight

from harness import flight, rpc, wire
from harness.compare import assert_same
from harness.server import Server

CSV = {"Content-Type": "text/csv"}
OLD = np.arange(12, dtype="uint16").reshape(4, 3)
NEW = np.array([[7, 8, 9], [60000, 0, 1]], "uint16")


@pytest.fixture(scope="module", params=["memory", "disk"])
def keeper(request, tmp_path_factory):
    flags = ["--data-dir", str(tmp_path_factory.mktemp("data"))] if request.param == "disk" else []
    with Server(*flags) as started:
        yield started


@pytest.fixture
def name():
    return f"patched/{uuid.uuid4().hex}"


def table_of(x):
    return pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)})


def arrow(x, new=pa.ipc.new_stream):
    sink, table = io.BytesIO(), table_of(x)
    with new(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def tiff(x):
    sink = io.BytesIO()
    tifffile.imwrite(sink, x, photometric="minisblack")
    return sink.getvalue()


BODIES = {
    "npy": (wire.encode(NEW), {}),
    "fortran": (wire.encode(np.asfortranarray(NEW)), {}),
    "big-endian": (wire.encode(NEW.astype(">u2")), {}),
    "wider": (wire.encode(NEW.astype("uint64")), {}),
    "raw": (NEW.tobytes(), {"Arrayd-Dtype": "uint16", "Arrayd-Shape": "[2, 3]"}),
    "arrow": (arrow(NEW), {}),
    "feather": (arrow(NEW, pa.ipc.new_file), {}),
    "tiff": (tiff(NEW), {}),
    "json": (json.dumps(NEW.tolist()), {}),
    "json object": (json.dumps({"shape": [2, 3], "data": NEW.ravel().tolist()}), {}),
    "csv": ("a,b,c\r\n7,8,9\r\n60000,0,1\r\n", CSV),
    "bare csv": ("7,8,9\n60000,0,1\n", {}),
}


@pytest.mark.parametrize(("body", "headers"), BODIES.values(), ids=BODIES)
def test_every_format_appends_and_writes_a_region(keeper, name, body, headers):
    keeper.put(name, OLD)
    reply = keeper.http.patch(f"/v1/arrays/{name}?append", content=body, headers=headers).raise_for_status()
    assert (reply.json()["shape"], reply.json()["dtype"]) == ([6, 3], "uint16")
    assert reply.headers["etag"] == f'"{reply.json()["version"]}"'
    keeper.http.patch(f"/v1/arrays/{name}?slice=3::-2", content=body, headers=headers).raise_for_status()
    expected = np.concatenate([OLD, NEW])
    expected[3::-2] = NEW
    assert_same(keeper.get(name), expected)


@pytest.mark.parametrize("keys", ["3,:2", "-1", "...", "...,0", "1:1", "::-1,::2", "0,0", "None,2"])
def test_a_number_is_broadcast_to_the_slice(keeper, name, keys):
    keeper.put(name, OLD)
    keeper.http.patch(f"/v1/arrays/{name}", params={"slice": keys}, content="99").raise_for_status()
    expected = OLD.copy()
    expected[eval(f"np.s_[{keys}]")] = 99
    assert_same(keeper.get(name), expected)


@pytest.mark.parametrize(
    ("dtype", "body", "headers", "values"),
    [
        ("float32", "[0.1]", {}, [0.1]),
        ("float32", "[null, 3, true]", {}, [np.nan, 3, 1]),
        ("float32", "[null]", {}, [np.nan]),
        ("float32", '["Infinity"]', {}, [np.inf]),
        ("float64", "[100000000000000000000000]", {}, [1e23]),
        ("float16", "0.1\n65504\n", CSV, [0.1, 65504]),
        ("uint64", "[1, 18446744073709551615]", {}, [1, 2**64 - 1]),
        ("int8", "[-128, 127, true]", {}, [-128, 127, 1]),
        ("uint8", "[]", {}, []),
        ("bool", "[]", {}, []),
        ("bool", "[true, false]", {}, [True, False]),
        ("complex64", '[0.1, {"complex": [1, 2]}]', {}, [0.1, 1 + 2j]),
        ("complex64", "[0.1, 2]", {}, [0.1, 2]),
        ("complex64", '{"dtype": "complex128", "data": [[1, 2]]}', {}, [1 + 2j]),
        ("M8[s]", '["2024-02-29T12:00", null]', {}, ["2024-02-29T12:00", "NaT"]),
        ("M8[s]", "2024-02-29\n2024-03-01\n", CSV, ["2024-02-29", "2024-03-01"]),
        ("m8[ms]", "[1500]", {}, [1500]),
    ],
)
def test_numbers_in_text_take_the_dtype_of_the_array(keeper, name, dtype, body, headers, values):
    keeper.put(name, np.zeros(1, dtype))
    keeper.http.patch(f"/v1/arrays/{name}?append", content=body, headers=headers).raise_for_status()
    assert_same(keeper.get(name), np.concatenate([np.zeros(1, dtype), np.array(values, dtype)]))


def test_one_column_of_csv_appends_to_an_array_of_one_column(keeper, name):
    keeper.put(name, np.zeros((1, 1), "int16"))
    keeper.http.patch(f"/v1/arrays/{name}?append", content="4\n5\n", headers=CSV).raise_for_status()
    assert_same(keeper.get(name), np.array([[0], [4], [5]], "int16"))


@pytest.mark.parametrize("query", ["append", "slice=:1"])
@pytest.mark.parametrize(
    ("dtype", "body", "headers", "code", "said"),
    [
        ("uint16", "[65536]", {}, "invalid_argument", "65536 is out of bounds for uint16"),
        ("uint16", "[-1]", {}, "invalid_argument", "-1 is out of bounds for uint16"),
        ("uint16", "-1\n", CSV, "invalid_argument", "-1 is out of bounds for uint16"),
        ("float32", "[1e39]", {}, "invalid_argument", "out of bounds for float32"),
        ("float16", "70000\n", CSV, "invalid_argument", "out of bounds for float16"),
        ("int64", "[null]", {}, "invalid_argument", "null"),
        ("uint16", "[1.0]", {}, "unsupported_dtype", "same_kind"),
        ("uint16", "1.5\n", CSV, "unsupported_dtype", "same_kind"),
        ("bool", "[1]", {}, "unsupported_dtype", "same_kind"),
        ("float64", '[{"complex": [1, 2]}]', {}, "unsupported_dtype", "same_kind"),
        ("float64", "2024-02-29\n", CSV, "unsupported_dtype", "same_kind"),
        ("uint16", '{"dtype": "int64", "data": [1]}', {}, "unsupported_dtype", "same_kind"),
        ("int32", wire.encode(np.ones(1)), {}, "unsupported_dtype", "same_kind"),
        ("int32", "[[1, 2], [3, 4]]", {}, "invalid_argument", "shape"),
    ],
)
def test_values_that_the_array_cannot_hold_are_refused(keeper, name, query, dtype, body, headers, code, said):
    keeper.put(name, np.zeros(2, dtype))
    problem = keeper.http.patch(f"/v1/arrays/{name}?{query}", content=body, headers=headers).json()
    assert problem["code"] == code
    assert said in problem["detail"]
    assert_same(keeper.get(name), np.zeros(2, dtype))


@pytest.mark.parametrize(
    ("method", "query", "code", "said"),
    [
        ("PATCH", "", "invalid_argument", "append or slice"),
        ("PATCH", "append=false", "invalid_argument", "append or slice"),
        ("PATCH", "append&slice=0", "invalid_argument", "only one"),
        ("PATCH", "slice=", "invalid_argument", "empty"),
        ("PATCH", "slice=[0,1]", "invalid_argument", "integers and slices"),
        ("PATCH", "slice=4", "out_of_bounds", "index 4"),
        ("PATCH", "append&overwrite", "invalid_argument", "overwrite"),
        ("PUT", "append", "invalid_argument", "PATCH"),
        ("PUT", "slice=0", "invalid_argument", "PATCH"),
    ],
)
def test_a_change_that_is_unclear_is_refused(keeper, name, method, query, code, said):
    keeper.put(name, OLD)
    problem = keeper.http.request(method, f"/v1/arrays/{name}?{query}", content="[[1, 2, 3]]").json()
    assert problem["code"] == code
    assert said in problem["detail"]
    assert_same(keeper.get(name), OLD)


def test_an_append_creates_the_array_and_a_region_does_not(keeper, name):
    assert keeper.http.patch(f"/v1/arrays/{name}?slice=0", content="1").status_code == 404
    reply = keeper.http.patch(f"/v1/arrays/{name}?append&dims=time,x", content="[[1, 2]]").raise_for_status()
    assert reply.json()["dims"] == ["time", "x"]
    assert keeper.http.patch(f"/v1/arrays/{name}?append", content="[[3, 4]]").json()["dims"] == ["time", "x"]
    assert_same(keeper.get(name), np.array([[1, 2], [3, 4]]))
    keeper.http.put(f"/v1/arrays/{name}?overwrite", content="[1.5]").raise_for_status()
    assert_same(keeper.get(name), np.array([1.5]))


@pytest.mark.parametrize("query", ["append", "slice=0"])
def test_conditions_hold_for_a_change(keeper, name, query):
    url = f"/v1/arrays/{name}?{query}"
    stale = keeper.http.put(f"/v1/arrays/{name}", content="[0]").json()["version"]
    current = keeper.http.patch(f"{url}&if_version={stale}", content="[1]").json()["version"]
    before = keeper.get(name)
    assert keeper.http.patch(f"{url}&if_version={stale}", content="[2]").status_code == 409
    for headers, status in [({"If-Match": f'"{stale}"'}, 409), ({"If-None-Match": "*"}, 412)]:
        assert keeper.http.patch(url, content="[2]", headers=headers).status_code == status
    assert_same(keeper.get(name), before)
    for tags in [f'"{stale}", "{current}"', "*"]:
        assert keeper.http.patch(url, content="[2]", headers={"If-Match": tags}).status_code == 200


def test_grpc_appends_and_writes_a_region(keeper, name):
    keeper.put(name, OLD)
    with rpc.connect(keeper) as stubs:

        def put(**fields):
            return stubs.arrays.Put(iter([rpc.arrays_pb.PutRequest(name=name, **fields)]))

        first = put(append=True, **rpc.raw(NEW))
        assert list(first.shape) == [6, 3]
        put(slice="0, 1:", data=b"[5, 6]", if_version=first.version)
        put(append=True, encoding="CSV", data=b"1,2,3\n")
        for fields, reason in [
            ({"append": True, "if_version": first.version}, "CONFLICT"),
            ({"append": True, "overwrite": True}, "INVALID_ARGUMENT"),
            ({"slice": ""}, "INVALID_ARGUMENT"),
        ]:
            with rpc.failing() as failure:
                put(**fields, **rpc.raw(NEW))
            assert failure.reason == reason
    expected = np.concatenate([OLD, NEW, [[1, 2, 3]]]).astype("uint16")
    expected[0, 1:] = [5, 6]
    assert_same(keeper.get(name), expected)


def test_flight_takes_the_options_in_a_command(keeper, name):
    with flight.connect(keeper) as client:

        def put(x, **options):
            command = pa_flight.FlightDescriptor.for_command(json.dumps({"name": name, **options}))
            writer, results = client.do_put(command, table_of(x).schema)
            with writer:
                writer.write_table(table_of(x))
                writer.done_writing()
                result = results.read()
            return json.loads(result.to_pybytes())

        made = put(OLD, if_version=0, dims=["t", "x"], attrs={"units": "K"})
        assert (made["dims"], made["attrs"]) == (["t", "x"], {"units": "K"})
        assert put(NEW, append=True, if_version=made["version"])["shape"] == [6, 3]
        put(NEW, slice=":2")
        with pytest.raises(pa.ArrowException, match="expected version"):
            put(NEW, append=True, if_version=made["version"])
        with pytest.raises(pa.ArrowInvalid, match="apend"):
            put(NEW, apend=True)
    assert_same(keeper.get(name), np.concatenate([NEW, OLD[2:], NEW]))


@pytest.mark.parametrize("place", ["memory", "disk", "mount"])
def test_a_viewer_sees_whole_frames_with_their_own_versions(start_server, tmp_path, place):
    flags = {"memory": [], "disk": ["--data-dir", str(tmp_path)], "mount": ["--mount-edit", f"m={tmp_path}"]}
    server, frames, url = start_server(*flags[place]), 60, "/v1/arrays/m/frames"
    frame_of = {}

    def append(number):
        frame = wire.encode(np.full((1, 128, 128), number, "uint16"))
        frame_of[server.http.patch(f"{url}?append", content=frame).raise_for_status().headers["etag"]] = (
            number
        )

    append(0)
    writer = threading.Thread(target=lambda: [append(number) for number in range(1, frames)])
    writer.start()
    seen = []
    with flight.connect(server) as client:
        while writer.is_alive():
            headers = {"If-None-Match": seen[-1][0]} if seen else {}
            reply = server.http.get(f"{url}?slice=-1&format=npy", headers=headers)
            assert reply.status_code in (200, 304), reply.text
            if reply.status_code == 200:
                (number,) = np.unique(np.load(io.BytesIO(reply.content)))
                seen.append((reply.headers["etag"], number))
            server.http.get(f"{url}?slice=-1&format=png").raise_for_status()
            whole = flight.tensor(client.do_get(flight.ticket("load('m/frames')")))
            assert (whole == np.arange(len(whole))[:, None, None]).all()
    assert len(frame_of) == frames
    assert len(seen) > 1
    # A mount's version may be one that is made for a single read.
    if place != "mount":
        assert [frame_of[tag] for tag, _ in seen] == [number for _, number in seen]
