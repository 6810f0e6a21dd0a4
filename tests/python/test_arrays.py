"""Stored arrays, over both protocols: names, versions, ttls, listing and the size limit."""

import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import psutil
import pytest

from harness import DTYPES, Refusal, assert_same, rpc, wire
from harness.rpc import arrays_pb
from harness.waiting import eventually

X = np.arange(60, dtype=np.int32).reshape(3, 4, 5)


@pytest.fixture(scope="module")
def stubs(server):
    with rpc.connect(server) as connected:
        yield connected


def put(server, name, array=X, **request):
    return server.http.put(f"/v1/arrays/{name}", content=wire.encode(array), **request)


def get(server, name, **params):
    reply = server.http.get(f"/v1/arrays/{name}", params={"format": "arrow", **params})
    assert reply.status_code == 200, reply.text
    (array,) = wire.decode(reply.content).values()
    return array


def exists(server, name):
    return server.http.get(f"/v1/metadata/{name}").status_code == 200


def test_put_answers_with_metadata_and_the_version_as_etag(server):
    reply = put(server, "arrays/plain")
    version = reply.json()["version"]
    described = {"name": "arrays/plain", "dtype": "int32", "shape": [3, 4, 5], "durable": False, "ttl": None}
    assert (
        reply.json()
        == {**described, "version": version}
        == server.http.get("/v1/metadata/arrays/plain").json()
    )
    assert (
        reply.headers["etag"] == f'"{version}"' == server.http.get("/v1/arrays/arrays/plain").headers["etag"]
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "array", [X, np.asfortranarray(X), X[:0], np.array(7)], ids=["C", "F", "empty", "0-d"]
)
def test_what_is_put_over_one_protocol_comes_back_over_the_other(server, stubs, array, dtype):
    array = array.astype(dtype)
    server.put("arrays/rest", array)
    fetched = stubs.arrays.Get(arrays_pb.GetRequest(name="arrays/rest", encoding="RAW"))
    assert rpc.outputs(fetched) == {"arrays/rest": array.tobytes()}
    stubs.arrays.Put(iter([arrays_pb.PutRequest(name="arrays/grpc", **rpc.raw(array))]))
    assert_same(get(server, "arrays/grpc"), array)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("0:2,::2", np.s_[0:2, ::2]),
        ("-1,...,None", np.s_[-1, ..., None]),
        ("1,2,3", (1, 2, 3)),
        ("[2,0]", [2, 0]),
    ],
)
def test_a_slice_is_written_as_in_python(server, stubs, text, key):
    version = put(server, "arrays/sliced").json()["version"]
    assert_same(get(server, "arrays/sliced", slice=text), X[key])
    (response,) = stubs.arrays.Get(arrays_pb.GetRequest(name="arrays/sliced", slice=text, encoding="RAW"))
    assert (response.chunks[0].data, response.chunks[0].header.version) == (X[key].tobytes(), version)


@pytest.mark.parametrize(
    ("text", "code"), [("3", "out_of_bounds"), ("0]; save('a', 1); x[0", "invalid_argument")]
)
def test_a_slice_is_never_a_program(server, text, code):
    put(server, "arrays/sliced")
    assert server.http.get("/v1/arrays/arrays/sliced", params={"slice": text}).json()["code"] == code


@pytest.mark.parametrize("name", ["arrays/λ β+%41?#", "arrays/\"); save('x', 1) #", "arrays/y.0", "n" * 1024])
def test_a_name_is_only_text(server, name):
    assert put(server, quote(name)).json()["name"] == name
    assert server.http.get(f"/v1/arrays/{quote(name)}").json()["outputs"][0]["name"] == name
    assert_same(server.run("load(name)", name=name), X)


@pytest.mark.parametrize("name", ["a//b", "a/", "a/%2e%2e/b", "%2e", "a%0Ab", "n" * 1025])
def test_a_bad_name_is_refused(server, name):
    assert put(server, name).json()["code"] == "invalid_argument"


def test_a_write_can_depend_on_the_version(server, stubs):
    name = "arrays/versioned"
    old = put(server, name, headers={"If-Match": "0"}).headers["etag"]
    for condition in [
        {"headers": {"If-Match": '"0"'}},
        {"headers": {"If-None-Match": "*"}},
        {"params": {"if_version": 1}},
    ]:
        assert put(server, name, -X, **condition).json()["code"] == "conflict"
    new = put(server, name, X + 1, headers={"If-Match": old}).json()["version"]
    for method in ("PUT", "GET", "DELETE"):
        assert server.http.request(method, f"/v1/arrays/{name}", headers={"If-Match": old}).status_code == 409
    with rpc.failing() as failure:
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name=name, if_version=0, **rpc.raw(X))]))
    assert (failure.status, failure.reason) == ("ABORTED", "CONFLICT")
    assert_same(get(server, name, version=new), X + 1)
    assert server.http.delete(f"/v1/arrays/{name}", params={"if_version": new}).status_code == 204
    assert server.http.delete(f"/v1/arrays/{name}").json()["code"] == "not_found"


def test_racing_writers_lose_no_update(server):
    put(server, "arrays/counter", np.array(0))

    def increment(_):
        for _ in range(1000):
            read = server.http.get("/v1/arrays/arrays/counter?format=npy")
            count, condition = np.load(io.BytesIO(read.content)), {"If-Match": read.headers["etag"]}
            if put(server, "arrays/counter", np.array(count + 1), headers=condition).status_code == 200:
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(60)))
    assert get(server, "arrays/counter") == 60


def test_versions_do_not_repeat_on_a_later_server(start_server):
    earlier = start_server()
    versions = [put(earlier, "a").json()["version"] for _ in range(3)]
    versions.append(put(start_server(), "a").json()["version"])
    assert versions == sorted(set(versions))
    assert versions[-1] < 2**53


def test_the_saves_of_a_request_commit_together_or_not_at_all(server):
    reply = server.http.post(
        "/v1/run", json={"expr": "save('arrays/a', ones(2)); save('arrays/b', ones(3), ttl=60)"}
    )
    assert reply.json()["outputs"] == []
    assert [(array["name"], array["ttl"]) for array in reply.json()["saved"]] == [
        ("arrays/a", None),
        ("arrays/b", 60),
    ]
    with pytest.raises(Refusal, match="conflict"):
        server.run("save('arrays/a', zeros(2)); save('arrays/b', zeros(3), if_version=0)")
    assert_same(get(server, "arrays/a"), np.ones(2))


def test_only_an_array_with_a_ttl_is_dropped(server, stubs):
    put(server, "arrays/ttl/kept")
    put(server, "arrays/ttl/long", params={"ttl": 1e300})
    assert put(server, "arrays/ttl/rest", params={"ttl": 0.25}).json()["ttl"] == 0.25
    assert (
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name="arrays/ttl/grpc", ttl=0.25, **rpc.raw(X))])).ttl
        == 0.25
    )
    eventually(lambda: not exists(server, "arrays/ttl/rest") and not exists(server, "arrays/ttl/grpc"))
    assert exists(server, "arrays/ttl/kept")
    assert server.http.patch("/v1/arrays?prefix=arrays/ttl/").json() == {"renewed": 1}
    assert stubs.arrays.Renew(arrays_pb.RenewRequest(prefix="arrays/ttl/")).renewed == 1


def test_a_prefix_is_listed_in_pages_and_dropped(server, stubs):
    names = [f"arrays/paged/{i}&" for i in range(5)]
    for name in [*reversed(names), "arrays/pagee"]:
        put(server, name)
    params = {"prefix": "arrays/paged/", "page_size": 2}
    pages = [server.http.get("/v1/arrays", params=params).json()]
    while token := pages[-1]["next_page_token"]:
        pages.append(server.http.get("/v1/arrays", params={**params, "page_token": token}).json())
    assert [[array["name"] for array in page["arrays"]] for page in pages] == [
        names[:2],
        names[2:4],
        names[4:],
    ]

    assert server.http.delete("/v1/arrays?prefix=").json()["code"] == "invalid_argument"
    assert stubs.arrays.Delete(arrays_pb.DeleteRequest(name=names[0])).deleted == 1
    assert stubs.arrays.Delete(arrays_pb.DeleteRequest(prefix="arrays/paged/1")).deleted == 1
    assert server.http.delete("/v1/arrays?prefix=arrays/paged/").json() == {"deleted": 3}
    assert stubs.arrays.Describe(arrays_pb.DescribeRequest(name="arrays/pagee")).shape == [3, 4, 5]


def test_a_full_store_keeps_the_old_value(start_server):
    server = start_server("--max-stored", "1MiB")
    old, large = np.ones(100_000), np.zeros(200_000)
    for _ in range(2):
        server.put("a", old)
    refusals = [
        put(server, "a", large),
        put(server, "b", old),
        server.http.post("/v1/run?expr=save('b',x)", content=wire.encode(old)),
    ]
    assert [(reply.status_code, reply.json()["code"]) for reply in refusals] == [(507, "storage_full")] * 3
    with rpc.connect(server) as stubs, rpc.failing() as failure:
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name="a", **rpc.raw(large))]))
    assert (failure.status, failure.reason) == ("RESOURCE_EXHAUSTED", "STORAGE_FULL")
    assert_same(get(server, "a"), old)


def test_an_http_upload_without_its_end_stores_nothing(server):
    body = wire.encode(X)
    with socket.create_connection(server.address.split(":")) as connection:
        connection.sendall(
            b"PUT /v1/arrays/arrays/cut HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        connection.sendall(b"%x\r\n%s\r\n" % (len(body), body))
        connection.shutdown(socket.SHUT_WR)
        assert b" 200 " not in connection.makefile("rb").read()
    assert not exists(server, "arrays/cut")


def test_a_cancelled_grpc_upload_stores_nothing_even_if_it_was_whole(start_server):
    server, array, cancelled = start_server(), np.ones(2**23), threading.Event()
    process = psutil.Process(server.pid)
    idle = process.memory_info().rss

    def messages():
        yield arrays_pb.PutRequest(name="a", encoding="RAW", dtype="float64", shape=array.shape)
        yield from (arrays_pb.PutRequest(data=piece) for piece in rpc.pieces(array.tobytes(), 2**20))
        # More than fits in the windows on the way, so that the server has read every element by the end.
        yield from (arrays_pb.PutRequest(dtype="-" * 2**20) for _ in range(32))
        sent.set()
        cancelled.wait()

    sent = threading.Event()
    with rpc.connect(server) as stubs:
        call = stubs.arrays.Put.future(messages())
        eventually(sent.is_set)
        held = process.memory_info().rss
        assert held > idle + array.nbytes // 2
        call.cancel()
        cancelled.set()
        eventually(lambda: exists(server, "a") or process.memory_info().rss < held - array.nbytes // 2)
    assert not exists(server, "a")
