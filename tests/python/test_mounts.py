"""Mounted names: listing, metadata, permissions, and that none leads out of its mount."""

import http.client
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import zarr

from harness import assert_same, rpc, stores, wire
from harness.metrics import scrape
from harness.mounts import Folder, chunks_read, names, refused
from harness.rpc import arrays_pb
from harness.stores import sample

X = sample((6, 8), np.int32)
SECRET = np.full((6, 8), 424242, np.int32)
UNREACHED = ("invalid_argument", "not_found", "permission_denied", "unavailable")


@pytest.fixture
def outside(tmp_path):
    """A folder beyond every mount."""
    np.save(tmp_path / "secret.npy", SECRET)
    stores.write(tmp_path / "secret.zarr", SECRET, (3, 8))
    return tmp_path


def send(server, method, target, body=None):
    """The status of a request whose path goes as it is written. httpx would resolve its dots."""
    with closing(http.client.HTTPConnection(server.address)) as connection:
        connection.request(method, target, body)
        return connection.getresponse().status


def test_metadata_has_dims_inner_chunks_and_attributes_over_both_protocols(data):
    attrs = {"units": "°C", "nested": {"list": [1, None]}}
    stores.write(data / "a.zarr", X, (2, 4), shards=(6, 4), dimension_names=["y", "x"], attributes=attrs)
    name = f"{data.prefix}a.zarr"
    expected = {"name": name, "dtype": "int32", "shape": [6, 8], "dims": ["y", "x"], "chunks": [2, 4]}
    assert data.describe("a.zarr").items() >= {**expected, "attrs": attrs, "ttl": None}.items()
    with rpc.connect(data.server) as stubs:
        described = stubs.arrays.Describe(arrays_pb.DescribeRequest(name=name))
    assert {field: getattr(described, field) for field in expected} == expected
    assert json.loads(described.attrs) == attrs


def test_a_slice_is_fetched_over_both_protocols(data):
    stores.write(data / "a.zarr", X, (4, 3))
    name, text, expected = f"{data.prefix}a.zarr", "1:5,::2", X[1:5, ::2].tobytes()
    reply = data.server.http.get(f"/v1/arrays/{name}", params={"slice": text, "format": "raw"})
    assert reply.content == expected
    with rpc.connect(data.server) as stubs:
        fetched = stubs.arrays.Get(arrays_pb.GetRequest(name=name, slice=text, encoding="RAW"))
        assert rpc.outputs(fetched) == {name: expected}


def test_a_plan_reads_no_chunk(data):
    stores.write(data / "a.zarr", X, (4, 3))
    before = chunks_read(data.server)
    plan = data.server.plan("load(name).sum(axis=0)", name=f"{data.prefix}a.zarr")
    assert plan["complete"]
    assert "read" in [stage["primitive"] for stage in plan["plan"]]
    assert chunks_read(data.server) == before


def test_an_unchanged_chunk_is_decoded_once(data):
    stores.write(data / "a.zarr", X, (3, 4))
    before = scrape(data.server)
    for _ in range(2):
        assert_same(data.load("a.zarr"), X)
    after = scrape(data.server)
    assert after["chunks_read_total"] - before["chunks_read_total"] == 4
    assert after["chunks_reused_total"] - before["chunks_reused_total"] >= 4


def test_a_stored_copy_outlives_its_source(data):
    np.save(data / "a.npy", X)
    data.load("a.npy", "save('mounts/copy', x)")
    (data / "a.npy").unlink()
    assert_same(data.server.get("mounts/copy"), X)


def test_the_gpu_computes_on_a_mounted_array(start_gpu, tmp_path):
    x = sample((70, 90), np.int16).astype(np.int32)
    stores.write(tmp_path / "a.zarr", x, (32, 25))
    result = start_gpu("--mount", f"m={tmp_path}").run("(load('m/a.zarr')[3:] * 2).max(axis=0)")
    assert_same(result, (x[3:] * 2).max(axis=0))


def test_a_mount_may_be_a_zarr_group_itself(start_server, tmp_path):
    zarr.create_group(tmp_path).create_array("t", data=X)
    server = start_server("--mount", f"m={tmp_path}")
    assert names(server) == ["m/t"]
    assert_same(server.get("m/t"), X)


def test_a_listing_merges_stored_and_mounted_names_in_order_of_bytes(start_server, tmp_path):
    for file in ("a.npy", "a/b.npy", "a-b/λ %41#.npy", "a0.npy", "Z.npy"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        np.save(tmp_path / file, X)
    np.savez(tmp_path / "b.npz", z=X, y=X)
    for zarr_format in (2, 3):
        group = zarr.create_group(tmp_path / f"v{zarr_format}.zarr", zarr_format=zarr_format)
        for name in ("t", "deep/er/u", "deep.t"):
            group.create_array(name, data=X, chunks=(3, 4))
    (tmp_path / "notes.txt").write_text("no array")
    (tmp_path / "empty").mkdir()
    inside = ["a.npy", "a/b.npy", "a-b/λ %41#.npy", "a0.npy", "Z.npy", "b.npz/y", "b.npz/z"]
    inside += [f"v{number}.zarr/{name}" for number in (2, 3) for name in ("t", "deep/er/u", "deep.t")]
    stored = ["a", "m.x", "m0", "z/z"]
    server = start_server("--mount", f"m={tmp_path}", "--mount", f"m-2={tmp_path}")
    for name in stored:
        server.put(name, X)
    expected = sorted([*stored, *(f"{m}/{name}" for m in ("m", "m-2") for name in inside)], key=str.encode)

    for page_size in (1, 4, 1000):
        assert names(server, page_size=page_size) == expected
    for prefix in ("m", "m/", "m/a", "m/a/", "m/b.npz/z", "m/v2.zarr/de", "m/v3.zarr/t/", "m/none/", "z"):
        assert names(server, prefix, 3) == [name for name in expected if name.startswith(prefix)]
    with rpc.connect(server) as stubs:
        assert [array.name for array in stubs.arrays.List(arrays_pb.ListRequest()).arrays] == expected
    for name in expected:
        assert_same(server.run("load(name)", name=name), X)


@pytest.mark.parametrize("name", ["none.npy", "none/x", "g.zarr/none", "g.zarr/t/c", "b.npz/y", "a.npy/x"])
def test_a_name_with_no_array_is_not_found(data, name):
    zarr.create_group(data / "g.zarr").create_array("t", data=X)
    np.save(data / "a.npy", X)
    np.savez(data / "b.npz", x=X)
    with refused("not_found"):
        data.load(name)
    with refused("not_found"):
        data.describe(name)


@pytest.mark.parametrize("name", ["a.npy", "new.zarr"])
def test_a_read_only_mount_cannot_be_written(data, name):
    np.save(data / "a.npy", X)
    before = data.files()
    with refused("permission_denied"):
        data.save(name, X)
    with refused("permission_denied"):
        data.server.put(data.prefix + name, X)
    with rpc.connect(data.server) as stubs, rpc.failing() as failure:
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name=data.prefix + name, **rpc.raw(X))]))
    assert failure.reason == "PERMISSION_DENIED"
    assert data.files() == before


@pytest.mark.parametrize("mount", ["data", "out"])
def test_nothing_mounted_can_be_deleted(request, mount):
    folder = request.getfixturevalue(mount)
    stores.write(folder / "a.zarr", X, (3, 4))
    before, client = folder.files(), folder.server.http
    assert client.delete(f"/v1/arrays/{folder.prefix}a.zarr").json()["code"] == "permission_denied"
    assert client.delete("/v1/arrays", params={"prefix": folder.prefix}).json()["code"] == "permission_denied"
    assert folder.files() == before


@pytest.mark.parametrize("up", ["../", "%2e%2e/", "%2E.%2f", "%252e%252e/", "..%5c", "..\\", "./../", "/"])
def test_dots_lead_nowhere(start_server, outside, up):
    (outside / "inside").mkdir()
    server = start_server("--mount-rw", f"m={outside / 'inside'}")
    before = sorted(outside.iterdir())
    for name in (f"m/{up}secret.npy", f"m/{up}secret.zarr", f"m/{outside}/secret.npy"):
        with refused(*UNREACHED):
            server.run("load(name)", name=name)
        for route in ("arrays", "metadata"):
            assert send(server, "GET", f"/v1/{route}/{name}") in (400, 403, 404)
    assert "secret" not in server.http.get(f"/v1/arrays?prefix=m/{up}").text
    # Dots that stay encoded are only text, so these may succeed, but within the mount.
    send(server, "PUT", f"/v1/arrays/m/{up}put.zarr", wire.encode(X))
    server.http.post("/v1/run", json={"expr": "save(name, ones(3))", "inputs": {"name": f"m/{up}saved.zarr"}})
    assert sorted(outside.iterdir()) == before


@pytest.mark.parametrize(
    ("link", "target", "name"),
    [
        ("link.npy", "secret.npy", "link.npy"),
        ("link.zarr", "secret.zarr", "link.zarr"),
        ("link", ".", "link/secret.npy"),
        ("link", ".", "link/secret.zarr"),
    ],
)
def test_an_outward_symlink_is_neither_read_nor_listed(data, outside, link, target, name):
    np.save(data / "plain.npy", X)
    (data / link).symlink_to(outside / target)
    with refused(*UNREACHED):
        data.load(name)
    with refused(*UNREACHED):
        data.describe(name)
    assert data.names() == ["plain.npy"]
    assert "secret" not in data.server.http.get("/v1/arrays", params={"prefix": f"{data.prefix}{link}/"}).text


@pytest.mark.parametrize("part", ["c/1/0", "c/1", "c", "zarr.json"])
def test_a_part_of_an_array_that_links_outward_is_not_read(data, outside, part):
    stores.write(data / "a.zarr", X, (3, 8))
    assert_same(data.load("a.zarr"), X)
    (data / "a.zarr" / part).rename(data / "moved")
    (data / "a.zarr" / part).symlink_to(outside / "secret.zarr" / part)
    with refused(*UNREACHED):
        data.load("a.zarr")


def test_a_sibling_whose_name_starts_like_the_mounts_is_outside(start_server, outside):
    for folder in ("mount", "mount-2"):
        (outside / folder).mkdir()
    shutil.copy(outside / "secret.npy", outside / "mount-2")
    (outside / "mount/link.npy").symlink_to("../mount-2/secret.npy")
    with refused(*UNREACHED):
        start_server("--mount", f"m={outside / 'mount'}").get("m/link.npy")


def test_a_loop_of_symlinks_does_not_trap_a_listing(data):
    np.save(data / "a.npy", X)
    (data / "loop").symlink_to(data.path)
    (data / "self.npy").symlink_to("self.npy")
    listed = data.names()
    assert "a.npy" in listed
    assert len(listed) <= 2


@pytest.mark.parametrize(
    ("target", "name"), [(".", "link/new.zarr"), (".", "link/deep/new.zarr/t"), ("absent", "link")]
)
def test_nothing_is_written_through_an_outward_symlink(out, outside, target, name):
    (out / "link").symlink_to(outside / target)
    beyond = Folder(out.server, outside, "")
    before = beyond.files(), sorted(outside.iterdir())
    with refused(*UNREACHED, "conflict"):
        out.save(name, X)
    assert (beyond.files(), sorted(outside.iterdir())) == before
