"""A client's temporary arrays are its own: no other caller lists, reads or changes them."""

import json
import secrets

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight as arrow_flight

from harness import Server, assert_same, flight, rpc, wire
from harness.mounts import describe, names, refused
from harness.rpc import arrays_pb, compute_pb

X = np.arange(5.0)
OWNER, OTHER, READER = (f"{who}-{'0' * 32}" for who in ("owner", "other", "reader"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("temporary")
    (root / "tokens").write_text(f"{OWNER} write\n{OTHER} write\n{READER} read\n")
    with Server("--token-file", str(root / "tokens"), "--data-dir", str(root / "data")) as started:
        yield started


def acting(server, token):
    server.http.headers["authorization"] = f"Bearer {token}"
    return server


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def fill_folder(server):
    """Stores `X` as array 0 of a new folder and its running sum as array 1, in the client's two ways."""
    folder = f"clients/{secrets.token_hex(12)}/"
    server.http.put(f"/v1/arrays/{folder}0?ttl=600", content=wire.encode(X)).raise_for_status()
    keep = "y = cumsum(load(x)); keep([name], [y], [y.sum()], ttl=600)"
    assert server.run(keep, x=f"{folder}0", name=f"{folder}1").all()
    return folder


@pytest.fixture
def folder(shared):
    """The owner's folder, which must be unchanged when the test ends."""
    folder = fill_folder(acting(shared, OWNER))
    before = [describe(shared, folder + number) for number in "01"]
    yield folder
    assert acting(shared, OWNER).http.get("/v1/arrays", params={"prefix": folder}).json()["arrays"] == before
    assert_same((shared.get(f"{folder}0"), shared.get(f"{folder}1")), (X, X.cumsum()))


@pytest.mark.parametrize("token", [OTHER, READER])
@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("GET", "/v1/arrays/NAME"),
        ("GET", "/v1/arrays/NAME?version=1"),
        ("GET", "/v1/metadata/NAME"),
        ("GET", "/v1/run?expr=load('NAME')"),
        ("POST", "/v1/plan?expr=load('NAME')"),
        ("POST", "/v1/ops/load"),
        ("DELETE", "/v1/arrays/NAME"),
        ("PUT", "/v1/arrays/NAME"),
        ("PUT", "/v1/arrays/NAME?ttl=9&if_version=0"),
        ("POST", "/v1/run?expr=save('NAME', 1)"),
        ("POST", "/v1/plan?expr=save('NAME', 1, if_version=1)"),
    ],
)
def test_another_token_cannot_tell_a_temporary_array_from_none(shared, folder, token, method, url):
    def answer(name):
        body = {"name": name} if "ops" in url else [1] if method == "PUT" else None
        reply = acting(shared, token).http.request(method, url.replace("NAME", name), json=body)
        return reply.status_code, reply.text.replace(name, "NAME")

    assert answer(f"{folder}0") == answer(f"{folder}1") == answer(f"{folder}7")
    assert answer(f"{folder}0")[0] in (403, 404)


def test_another_token_reaches_nothing_by_prefix(shared, folder):
    other = acting(shared, OTHER)
    for prefix in ["c", "clients/", folder[:-1], folder, f"{folder}0"]:
        assert not [name for name in names(other, prefix) if name.startswith(folder)]
    assert other.http.patch("/v1/arrays", params={"prefix": folder}).json() == {"renewed": 0}
    assert other.http.delete("/v1/arrays", params={"prefix": folder}).json() == {"deleted": 0}
    with refused("permission_denied"):
        other.run("y = cumsum(ones(9)); keep([name], [y], [y.sum()], ttl=9)", name=f"{folder}1")


def test_grpc_knows_the_owner(shared, folder):
    name = f"{folder}0"
    load = compute_pb.RunRequest(expr=f"load('{name}')")
    with rpc.connect(shared) as stubs:
        arrays, compute = stubs.arrays, stubs.compute
        reads = [
            lambda **who: list(arrays.Get(arrays_pb.GetRequest(name=name), **who)),
            lambda **who: arrays.Describe(arrays_pb.DescribeRequest(name=name), **who),
            lambda **who: list(compute.Run(load, **who)),
            lambda **who: list(compute.Exchange(iter([compute_pb.ExchangeRequest(request=load)]), **who)),
            lambda **who: compute.Plan(load, **who),
        ]
        for read in reads:
            assert read(metadata=bearer(OWNER))
            with rpc.failing() as failure:
                read(metadata=bearer(OTHER))
            assert failure.reason == "NOT_FOUND"
        for token, count in [(OWNER, 2), (OTHER, 0)]:
            who = bearer(token)
            assert len(arrays.List(arrays_pb.ListRequest(prefix=folder), metadata=who).arrays) == count
            assert arrays.Renew(arrays_pb.RenewRequest(prefix=folder), metadata=who).renewed == count
        assert arrays.Delete(arrays_pb.DeleteRequest(prefix=folder), metadata=bearer(OTHER)).deleted == 0
        with rpc.failing() as failure:
            arrays.Delete(arrays_pb.DeleteRequest(name=name), metadata=bearer(OTHER))
        assert failure.reason == "NOT_FOUND"
        put = arrays_pb.PutRequest(name=f"{folder}2", ttl=9, **rpc.raw(X))
        arrays.Put(iter([put]), metadata=bearer(OWNER))
        with rpc.failing() as failure:
            arrays.Put(iter([put]), metadata=bearer(OTHER))
        assert failure.reason == "PERMISSION_DENIED"
        assert arrays.Delete(arrays_pb.DeleteRequest(name=put.name), metadata=bearer(OWNER)).deleted == 1


def test_flight_knows_the_owner(shared, folder):
    name = f"{folder}0"
    owner, other = (
        arrow_flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token}".encode())])
        for token in (OWNER, OTHER)
    )
    with flight.connect(shared) as client:
        for read in [
            lambda who: client.do_get(flight.ticket(f"load('{name}')"), who).read_all(),
            lambda who: client.get_flight_info(flight.path(name), who),
            lambda who: client.get_schema(flight.command(f"load('{name}')"), who),
        ]:
            assert read(owner) is not None
            with pytest.raises(KeyError, match="no array named"):
                read(other)
        assert [len(list(client.list_flights(folder.encode(), who))) for who in (owner, other)] == [2, 0]
        with pytest.raises(KeyError, match="no array named"):
            list(client.do_action(("delete", name.encode()), other))
        with pytest.raises(arrow_flight.FlightUnauthorizedError):
            flight.put(client, name, pa.table({"x": X}), options=other)


def test_without_tokens_only_the_whole_folder_reaches_them(start_server):
    server = start_server()
    folder = fill_folder(server)
    server.run("save('a', 1); save('z', 1)")
    assert names(server, page_size=1) == ["a", "z"]
    for prefix in ["cl", "clients/", folder[:-2]]:
        query = {"prefix": prefix, "page_size": 1}
        assert server.http.get("/v1/arrays", params=query).json() == {"arrays": [], "next_page_token": None}
        assert server.http.patch("/v1/arrays", params={"prefix": prefix}).json() == {"renewed": 0}
        assert server.http.delete("/v1/arrays", params={"prefix": prefix}).json() == {"deleted": 0}
    assert server.http.get("/v1/arrays", params={"page_token": folder}).json()["arrays"][0]["name"] == "z"
    assert server.http.patch("/v1/arrays").json() == {"renewed": 0}
    assert names(server, folder) == [f"{folder}0", f"{folder}1"]
    assert server.http.patch("/v1/arrays", params={"prefix": folder}).json() == {"renewed": 2}
    assert server.http.delete(f"/v1/arrays/{folder}0").status_code == 204
    assert server.http.delete("/v1/arrays", params={"prefix": folder}).json() == {"deleted": 1}


@pytest.mark.parametrize(
    ("name", "ttl"),
    [("acme/revenue", None), ("acme/1", 600), (f"{'a' * 24}/revenue", 600), (f"{'b' * 24}/1", None)],
)
def test_other_arrays_under_clients_are_ordinary(shared, name, ttl):
    name = f"clients/{name}"
    acting(shared, OWNER).run(f"save({json.dumps(name)}, x, ttl={ttl})", x=X)
    other = acting(shared, OTHER)
    assert name in names(other)
    other.run("save(name, load(name) + 1)", name=name)
    assert_same(acting(shared, OWNER).get(name), X + 1)
