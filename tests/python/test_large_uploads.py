"""Uploads that are larger than `--memory`, to a data directory and to a mount."""

import http.client
import io
import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
import zarr
from pyarrow import flight as pa_flight

from harness import flight, rpc, sockets, wire
from harness.compare import assert_same
from harness.drills import peak_rss
from harness.metrics import scrape
from harness.server import Server
from harness.waiting import eventually

MEMORY = ("--memory", "32MiB")
# 36 MiB, in rows that no run or chunk divides.
X = np.random.default_rng(0).integers(0, 1000, (1181, 71, 113)).astype("float32")


class Place(NamedTuple):
    server: Server
    folder: Path
    prefix: str

    def new_name(self):
        return f"{self.prefix}{uuid.uuid4().hex}"

    def read(self, name):
        if self.prefix:
            return zarr.open_array(self.folder / name.removeprefix(self.prefix), mode="r")[...]
        return self.server.get(name)

    def large_files(self):
        # Unlike `rglob`, `os.walk` passes over a folder that is removed meanwhile.
        folders = os.walk(self.folder if self.prefix else self.folder / "arrays")
        return {
            path for folder, _, names in folders for name in names if is_large(path := Path(folder, name))
        }


def is_large(path):
    try:
        return path.stat().st_size > 100_000
    except FileNotFoundError:
        return False


@pytest.fixture(scope="module", params=["disk", "mount"])
def place(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    flags = ["--data-dir", str(folder)] if request.param == "disk" else ["--mount-edit", f"m={folder}"]
    with Server(*MEMORY, *flags) as server:
        yield Place(server, folder, "" if request.param == "disk" else "m/")


def tensors(x, declared=None):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(x)
    metadata = {"arrayd:shape": json.dumps(declared)} if declared else None
    return pa.table([column], schema=pa.schema([pa.field("x", column.type, metadata=metadata)]))


def stream(table, rows=None, compression=None):
    sink = io.BytesIO()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def flat(x):
    return pa.table({"x": x.ravel()}, metadata={"arrayd:shape": json.dumps(x.shape)})


def with_nulls(x):
    column = pa.array(x.ravel(), mask=x.ravel() < 10)
    return stream(pa.table({"x": column}), 300_001), np.where(x < 10, np.nan, x).ravel()


def columns(x):
    x = x.reshape(len(x) * 71, 113)[:, :3].repeat(38, axis=0)
    return stream(pa.table({"a": x[:, 0], "b": x[:, 1].astype("int16"), "c": x[:, 2]}), 100_003), x


BODIES = {
    "npy": lambda: (wire.encode(X), X),
    "big-endian": lambda: (wire.encode(X.astype(">f4")), X),
    "one long row": lambda: (wire.encode(X.reshape(1, -1)), X.reshape(1, -1)),
    "booleans": lambda: (wire.encode(X.view("uint8") > 64), X.view("uint8") > 64),
    "dates": lambda: (
        wire.encode(X[:600].astype("int64").view("M8[s]")),
        X[:600].astype("int64").view("M8[s]"),
    ),
    "one batch": lambda: (stream(tensors(X)), X),
    "small batches": lambda: (stream(tensors(X), 3), X),
    "zstd": lambda: (stream(tensors(X), 50, "zstd"), X),
    "flat": lambda: (stream(flat(X), 1_000_003), X),
    "nulls": lambda: with_nulls(X),
    "columns": lambda: columns(X),
}


@pytest.mark.parametrize("kind", BODIES)
def test_an_upload_may_be_larger_than_memory(place, kind):
    (body, expected), name = BODIES[kind](), place.new_name()
    assert expected.nbytes > 32 << 20
    reply = place.server.http.put(f"/v1/arrays/{name}", content=body)
    assert reply.json().get("shape") == list(expected.shape), reply.text
    assert_same(place.read(name), expected)


@pytest.mark.parametrize("kind", ["npy", "small batches"])
def test_an_upload_of_unknown_length_keeps_its_labels(place, kind):
    name, pieces = place.new_name(), iter(rpc.pieces(BODIES[kind]()[0], 999_983))
    params = {"dims": "t,y,x", "attrs": '{"a": 1}', "if_version": 0}
    stored = (
        place.server.http.put(f"/v1/arrays/{name}", content=pieces, params=params).raise_for_status().json()
    )
    assert (stored["dims"], stored["attrs"]) == (["t", "y", "x"], {"a": 1})
    assert_same(place.read(name), X)


def test_several_uploads_stream_at_once(place):
    names, body = [place.new_name() for _ in range(4)], wire.encode(X)
    with ThreadPoolExecutor(len(names)) as pool:
        replies = list(
            pool.map(lambda name: place.server.http.put(f"/v1/arrays/{name}", content=body), names)
        )
    assert [reply.json().get("detail") for reply in replies] == [None] * len(names)
    assert_same(place.read(names[-1]), X)


def test_large_appends_by_each_protocol_are_cast_to_the_array(place):
    name, server = place.new_name(), place.server
    server.put(name, X[:5])
    wide, narrow = X[:600].astype("float64") / 7, X.astype("int16")
    headers = {"Arrayd-Dtype": "float64", "Arrayd-Shape": json.dumps(wide.shape)}
    server.http.patch(f"/v1/arrays/{name}?append", content=wide.tobytes(), headers=headers).raise_for_status()

    with rpc.connect(server) as stubs:
        first = rpc.arrays_pb.PutRequest(name=name, append=True, **{**rpc.raw(narrow), "data": b""})
        rest = [rpc.arrays_pb.PutRequest(data=piece) for piece in rpc.pieces(narrow.tobytes(), 999_983)]
        stubs.arrays.Put(iter([first, *rest]))

    with flight.connect(server) as client:
        command = pa_flight.FlightDescriptor.for_command(json.dumps({"name": name, "append": True}))
        writer, _ = client.do_put(command, tensors(X).schema)
        with writer:
            writer.write_table(tensors(X), 100)
    assert_same(place.read(name), np.concatenate([X[:5], wide, narrow, X], dtype="float32"))


def test_flight_streams_one_batch_that_is_larger_than_memory(place):
    name = place.new_name()
    with flight.connect(place.server) as client:
        flight.put(client, name, tensors(X))
    assert_same(place.read(name), X)


def test_an_append_fills_the_chunks_that_an_array_has(start_server, tmp_path):
    zarr.create_array(tmp_path / "a", data=X[:5], chunks=(16, 32, 50))
    server = start_server(*MEMORY, "--mount-edit", f"m={tmp_path}")
    server.http.patch("/v1/arrays/m/a?append", content=stream(tensors(X), 7)).raise_for_status()
    assert_same(zarr.open_array(tmp_path / "a")[...], np.concatenate([X[:5], X]))


def test_an_append_holds_only_its_own_rows_of_tall_chunks(start_server, tmp_path):
    zarr.create_array(tmp_path / "a", data=X[:5], chunks=(4000, 8, 16))
    server = start_server(*MEMORY, "--mount-edit", f"m={tmp_path}")
    server.http.patch("/v1/arrays/m/a?append", content=stream(tensors(X[:200]), 7)).raise_for_status()
    problem = server.http.patch("/v1/arrays/m/a?append", content=stream(tensors(X), 7)).json()
    assert (problem["code"], "to fill" in problem["detail"]) == ("too_large", True)
    assert_same(zarr.open_array(tmp_path / "a")[...], np.concatenate([X[:5], X[:200]]))


@pytest.mark.parametrize("target", ["PUT ?overwrite", "PATCH ?append"])
@pytest.mark.parametrize("fault", ["cut off", "short", "long", "damaged"])
def test_a_failed_upload_changes_nothing_and_leaves_no_file(place, target, fault):
    (method, query), name, server = target.split(), place.new_name(), place.server
    # A Zarr array gets its chunks from these rows, and their files must count as large.
    server.put(name, X[:40])
    before, body, url = place.large_files(), wire.encode(X), f"/v1/arrays/{name}{query}"
    if fault == "cut off":
        with sockets.dial(server, sockets.head(method, url, f"Content-Length: {len(body)}")) as connection:
            connection.sendall(body[:-1])
            eventually(lambda: place.large_files() - before)
    else:
        bodies = {"short": body[:-4], "long": body + b"more", "damaged": stream(tensors(X), 9)[:-5000]}
        assert server.http.request(method, url, content=bodies[fault]).json()["code"] == "invalid_argument"
    eventually(lambda: place.large_files() <= before and scrape(server)["requests_running"] == 0)
    assert_same(place.read(name), X[:40])


def test_flight_refuses_fewer_rows_than_were_declared(place):
    name, before = place.new_name(), place.large_files()
    with (
        flight.connect(place.server) as client,
        pytest.raises(pa.ArrowInvalid, match="1181 of the 2000 rows"),
    ):
        flight.put(client, name, tensors(X, [2000, 71, 113]), rows=100)
    assert place.server.http.get(f"/v1/metadata/{name}").status_code == 404
    eventually(lambda: place.large_files() <= before)


def refusal_of_header(server, method, target, dtype, shape, *headers):
    """The answer to an upload of which only the npy header is sent."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    length = header.tell() + np.dtype(dtype).itemsize * int(np.prod(shape))
    head = sockets.head(method, target, f"Content-Length: {length}", *headers)
    with sockets.dial(server, head + header.getvalue()) as connection:
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        return json.load(answer)


def test_an_append_that_cannot_fit_the_array_is_refused_by_its_header(place):
    name = place.new_name()
    place.server.put(name, X[:1])
    target = f"/v1/arrays/{name}?append"
    assert "same_kind" in refusal_of_header(place.server, "PATCH", target, "<c8", X.shape)["detail"]
    assert (
        "(1181, 71, 114)"
        in refusal_of_header(place.server, "PATCH", target, "<f4", (1181, 71, 114))["detail"]
    )


def test_the_disk_and_the_quota_are_checked_as_soon_as_the_size_is_known(start_server, tmp_path):
    tokens, data = tmp_path / "tokens", tmp_path / "data"
    tokens.write_text(f"{'a' * 32} write\n{'b' * 32} write prefix=b/ quota=20MiB\n")
    server = start_server(*MEMORY, "--data-dir", str(data), "--token-file", str(tokens))
    admin, team = (f"Bearer {letter * 32}" for letter in "ab")
    problem = refusal_of_header(server, "PUT", "/v1/arrays/a", "<f8", (1 << 48,), f"Authorization: {admin}")
    assert (problem["code"], "no room" in problem["detail"]) == ("storage_full", True)
    problem = refusal_of_header(server, "PUT", "/v1/arrays/b/x", "<f4", X.shape, f"Authorization: {team}")
    assert (problem["code"], "quota" in problem["detail"]) == ("storage_full", True)

    # A stream of unknown length is refused once it has passed the quota, although it has not ended.
    body = stream(tensors(X), 10)[:-8]
    head = sockets.head("PUT", "/v1/arrays/b/x", "Transfer-Encoding: chunked", f"Authorization: {team}")
    with sockets.dial(server, head + b"%x\r\n" % len(body) + body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 507"
    eventually(lambda: not Place(server, data, "").large_files())


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (lambda: wire.encode(np.asfortranarray(X)), "Fortran order"),
        (lambda: stream(tensors(X), None, "zstd"), "smaller"),
    ],
)
def test_what_must_be_held_is_refused_by_name(place, body, said):
    problem = place.server.http.put(f"/v1/arrays/{place.new_name()}", content=body()).json()
    assert problem["code"] == "too_large"
    assert said in problem["detail"]


def test_the_process_does_not_grow_with_an_upload(start_server, tmp_path):
    server, rows = start_server(*MEMORY, "--data-dir", str(tmp_path)), X[:100]
    before, headers = peak_rss(server), {"Arrayd-Dtype": "float32", "Arrayd-Shape": "[5000, 71, 113]"}
    server.http.put("/v1/arrays/a", content=iter([rows.tobytes()] * 50), headers=headers).raise_for_status()
    assert peak_rss(server) - before < 32 << 20
    assert_same(server.run("load('a')[-100:]"), rows)


def test_a_streamed_array_survives_a_crash(start_server, tmp_path):
    server = start_server(*MEMORY, "--data-dir", str(tmp_path))
    server.http.put("/v1/arrays/a", content=stream(tensors(X), 3)).raise_for_status()
    server.kill()
    server.exit_status()
    assert_same(start_server("--data-dir", str(tmp_path)).get("a"), X)


def test_a_deletion_waits_for_an_upload_to_its_array_only_until_the_timeout(start_server, tmp_path):
    mount = ("--mount-edit", f"m={tmp_path}")
    uploader, deleter = start_server(*MEMORY, *mount), start_server("--timeout", "1s", *mount)
    uploader.put("m/a", X[:1])
    body, chunks = wire.encode(X), len(list(tmp_path.rglob("*")))
    connection = http.client.HTTPConnection(uploader.address)
    connection.request("PATCH", "/v1/arrays/m/a?append", body[: 20 << 20], {"Content-Length": str(len(body))})
    eventually(lambda: sum(len(names) for _, _, names in os.walk(tmp_path)) > chunks + 2)

    for path in ("/v1/arrays/m/a", "/v1/arrays?prefix=m/"):
        assert deleter.http.delete(path).json()["code"] == "deadline_exceeded"
    connection.send(body[20 << 20 :])
    assert connection.getresponse().status == 200
    connection.close()
    assert zarr.open_array(tmp_path / "a", mode="r").shape == (len(X) + 1, *X.shape[1:])
