"""Mounts of a real S3 server, through a proxy that counts requests and makes them fail."""

import re
import time

import httpx
import numcodecs
import numpy as np
import pytest
import xarray
import zarr

from harness import Refusal, assert_same, stores, wire
from harness.drills import MIB
from harness.mounts import describe, names, refused, streaming
from harness.proxy import OTHER_REGION, Fault
from harness.reference import evaluate
from harness.s3 import KEYS, PRIVATE, PUBLIC
from harness.stores import sample
from harness.waiting import eventually

X = sample((80, 80), np.int32)
SUM = "load('s3/a.zarr').sum()"


@pytest.fixture
def grid(tmp_path, mount):
    """A mount with `X` as `a.zarr`, in 64 chunks."""
    stores.write(tmp_path / "a.zarr", X, (10, 10))
    return mount()


def test_every_format_loads_from_a_bucket(mount, tmp_path):
    x = X[:9, :11]
    group = zarr.create_group(tmp_path / "g.zarr")
    group.create_array("deep/sharded", data=x, chunks=(2, 3), shards=(4, 6))
    group.create_array("sparse", shape=(9,), chunks=(2,), dtype="int8", fill_value=7)[3] = 1
    packing = {"dtype": "int16", "scale_factor": 0.1, "add_offset": 5.0, "_FillValue": -1}
    xarray.Dataset({"t": ("i", [6.5, np.nan, 9.1])}).to_zarr(
        tmp_path / "v2.zarr", zarr_format=2, encoding={"t": packing}
    )
    np.save(tmp_path / "λ a+%41#.npy", np.asfortranarray(x))
    np.savez(tmp_path / "stored.npz", x=x)
    np.savez_compressed(tmp_path / "zipped.npz", x=x)
    expected = {
        "s3/g.zarr/deep/sharded": x,
        "s3/g.zarr/sparse": stores.read(tmp_path / "g.zarr/sparse"),
        "s3/stored.npz/x": x,
        "s3/v2.zarr/t": stores.dataset(tmp_path / "v2.zarr")["t"].values,
        "s3/zipped.npz/x": x,
        "s3/λ a+%41#.npy": x,
    }
    server = mount().server
    assert names(server) == list(expected)
    for name, values in expected.items():
        assert_same(server.run("load(name)", name=name), values)
    assert describe(server, "s3/g.zarr/deep/sharded")["chunks"] == [2, 3]
    with refused("not_found"):
        server.get("s3/g.zarr/none")


def test_more_than_a_thousand_keys_are_listed_and_read(s3, mount, tmp_path):
    tiles, choice = sample((5, 4), np.int32), np.arange(1100) % 5
    stores.tiled(tmp_path / "a.zarr", tiles, choice)
    mounted, files = mount(), [f"many/{number:04}.npy" for number in range(1100)]
    for file in files:
        s3.put(f"{mounted.path}/{file}", wire.encode(tiles[0]))
    assert names(mounted.server) == [f"s3/{name}" for name in ["a.zarr", *files]]
    assert names(mounted.server, "s3/many/109", 4) == [f"s3/{name}" for name in files[1090:]]
    assert_same(mounted.server.get("s3/a.zarr"), tiles[choice].ravel())


def test_without_keys_requests_are_unsigned(proxy, mount, tmp_path):
    np.save(tmp_path / "a.npy", X)
    assert_same(mount(bucket=PUBLIC, keys={}).server.get("s3/a.npy"), X)
    assert not any(request.signed for request in proxy.requests)


@pytest.mark.parametrize(
    "keys", [{}, {**KEYS, "AWS_SECRET_ACCESS_KEY": "dummy-wrong"}], ids=["none", "wrong"]
)
def test_keys_that_s3_refuses_are_permission_denied_and_are_not_shown(mount, tmp_path, keys):
    np.save(tmp_path / "a.npy", X)
    server = mount(keys=keys).server
    with pytest.raises(Refusal, match=r"^permission_denied.*403.*AWS_ACCESS_KEY_ID") as refusal:
        server.get("s3/a.npy")
    with refused("permission_denied"):
        names(server, "s3/")
    assert "dummy-wrong" not in refusal.value.detail + server.log


def test_no_name_leaves_the_prefix(s3, proxy, mount):
    mounted = mount()
    for key in ("secret.npy", "in-2/secret.npy"):
        s3.put(mounted.path.removesuffix("in") + key, wire.encode(X))
    for name in ("../secret.npy", "%2e%2e/secret.npy", "..%2fsecret.npy", "..\\secret.npy", "-2/secret.npy"):
        with refused("invalid_argument", "not_found", "unavailable"):
            mounted.server.run("load(name)", name=f"s3/{name}")
    assert names(mounted.server) == []
    paths = {request.path.rstrip("/") for request in proxy.requests} - {f"/{PRIVATE}"}
    assert all(f"{path}/".startswith(f"/{mounted.path}/") for path in paths)


@pytest.mark.parametrize(
    ("expr", "touched"),
    [
        ("x[15:25, 31:33]", ["1/3", "2/3"]),
        ("take(x, [79, 0, 1], axis=1)[44]", ["4/0", "4/7"]),
        ("x.sum(), x.max(axis=0), x.min(axis=1)", [f"{i}/{j}" for i in range(8) for j in range(8)]),
    ],
    ids=["slice", "take", "reductions"],
)
def test_each_chunk_that_is_needed_is_fetched_once(proxy, grid, expr, touched):
    assert_same(grid.server.run(f"x = load('s3/a.zarr'); {expr}"), evaluate(expr, {"x": X}))
    assert sorted(request.path.rpartition("/c/")[2] for request in proxy.chunk_gets()) == touched


def test_plans_metadata_and_listings_fetch_no_chunk(proxy, grid):
    grid.server.plan(SUM)
    describe(grid.server, "s3/a.zarr")
    names(grid.server)
    assert proxy.chunk_gets() == []


@pytest.mark.parametrize("name", ["a.zarr", "a.npy", "a.npz/x"])
def test_a_slice_of_a_large_object_fetches_ranges(proxy, mount, tmp_path, name):
    x = sample((4096, 2048), np.int32)
    if name == "a.zarr":
        stores.write(tmp_path / name, x, (64, 2048), shards=x.shape, compressors=None)
    elif name == "a.npy":
        np.save(tmp_path / name, x)
    else:
        np.savez(tmp_path / "a.npz", x=x)
    assert_same(mount().server.run(f"load('s3/{name}')[3000:3002]"), x[3000:3002])
    assert any(request.range for request in proxy.requests)
    assert sum(request.sent for request in proxy.requests) < x.nbytes / 4


def test_a_cached_chunk_is_fetched_again_only_once_it_has_changed(s3, proxy, grid):
    changed = X.copy()
    changed[:10, :10] = 5
    assert grid.server.run(SUM) == X.sum()
    s3.put(f"{grid.path}/a.zarr/c/0/0", numcodecs.Zstd().encode(changed[:10, :10].tobytes()))
    proxy.requests.clear()
    assert grid.server.run(SUM) == changed.sum()
    assert len([request for request in proxy.chunk_gets() if request.sent]) == 1
    s3.delete(f"{grid.path}/a.zarr/c/0/0")
    assert grid.server.run(SUM) == changed.sum() - 500


@pytest.mark.parametrize(
    ("fault", "timeout", "code"),
    [
        (Fault.HANG_UP, 60, "unavailable"),
        (Fault.ERROR, 60, "unavailable"),
        (Fault.CUT_BODY, 60, "unavailable"),
        (Fault.MOVED, 60, "unavailable"),
        (Fault.FORBID, 60, "permission_denied"),
        (Fault.SLOW_DOWN, 1, "deadline_exceeded"),
    ],
)
def test_an_outage_fails_requests_until_it_ends(proxy, grid, fault, timeout, code):
    proxy.fail_from_chunk(20, fault)
    with refused(code):
        grid.server.request({"expr": SUM, "timeout": timeout})
    proxy.mend()
    assert grid.server.run(SUM) == X.sum()


@pytest.mark.parametrize("fault", [Fault.SLOW_DOWN, Fault.STALL, Fault.STALL_IN_BODY, Fault.CUT_BODY])
def test_one_failed_request_is_tried_again(proxy, grid, fault):
    proxy.at_chunk(20, lambda: fault)
    assert grid.server.run(SUM) == X.sum()


@pytest.mark.parametrize(
    ("fault", "seconds", "method"),
    [
        (Fault.SLOW_DOWN, 5, "GET"),
        (Fault.SLOW_DOWN, 5, "PUT"),
        (Fault.ERROR, 1.5, "GET"),
        (Fault.HANG_UP, 1.5, "GET"),
    ],
)
def test_a_short_outage_is_waited_for(proxy, mount, tmp_path, fault, seconds, method):
    stores.write(tmp_path / "a.zarr", X, (40, 40))
    server, times = mount(flag="--mount-rw").server, []

    def rule(request):
        if request.method == method and request.is_chunk:
            times.append(time.monotonic())
            return fault if times[-1] < times[0] + seconds else None

    proxy.rule = rule
    server.run("save('s3/b.zarr', load('s3/a.zarr'))")
    assert times[-1] >= times[0] + seconds
    assert_same(server.get("s3/b.zarr"), X)


@pytest.mark.parametrize("fault", [Fault.LATE, Fault.LATE_IN_BODY])
def test_a_chunk_that_always_comes_late_is_waited_for(proxy, grid, fault):
    proxy.fail_from_chunk(1, fault)
    assert grid.server.run("load('s3/a.zarr')[3, 4]") == X[3, 4]


@pytest.mark.parametrize("fault", [Fault.MOVED, Fault.SIGNED_FOR_ANOTHER_REGION])
def test_the_region_that_s3_names_is_used_from_then_on(proxy, mount, tmp_path, fault):
    stores.write(tmp_path / "a.zarr", X, (40, 40))
    scope = f"/{OTHER_REGION}/s3/aws4_request"
    proxy.rule = lambda request: None if scope in request.authorization else fault
    server = mount(flag="--mount-rw").server
    assert server.run(SUM) == X.sum()
    proxy.requests.clear()
    server.put("s3/b.zarr", X)
    assert names(server) == ["s3/a.zarr", "s3/b.zarr"]
    assert all(scope in request.authorization for request in proxy.requests)


@pytest.mark.parametrize(
    "is_weak",
    [lambda request: True, lambda request: request.method == "HEAD", lambda request: request.range is None],
    ids=["all", "head", "whole"],
)
def test_a_weak_etag_equals_the_strong_one(proxy, mount, tmp_path, is_weak):
    stores.write(tmp_path / "a.zarr", X, (20, 20))
    stores.write(tmp_path / "sharded.zarr", X, (20, 20), shards=(40, 40))
    np.save(tmp_path / "a.npy", X)

    def weaken(request, reply):
        if "etag" in reply.headers and is_weak(request):
            reply.headers["etag"] = "W/" + reply.headers["etag"]

    proxy.edit = weaken
    server = mount().server
    # The second round finds the chunks in the cache.
    for name in ["a.zarr", "sharded.zarr", "a.npy"] * 2:
        assert_same(server.get(f"s3/{name}"), X)


def drop_token(page):
    return re.sub(rb"<NextContinuationToken>.*?</NextContinuationToken>", b"", page)


def drop_keys(page, keys):
    return re.sub(rb"<Contents><Key>[^<]*/(%s)</Key>.*?</Contents>" % keys, b"", page)


def edit_listings(proxy, change):
    """Returns a list that grows with each page that `change` alters."""
    altered = []

    def edit(request, reply):
        if request.is_listing and (page := change(reply.body)) != reply.body:
            reply.body = page
            altered.append(request)

    proxy.edit = edit
    return altered


def test_a_listing_that_is_cut_short_or_lags_hides_no_chunk(proxy, mount, tmp_path):
    stores.tiled(tmp_path / "a.zarr", np.ones((1, 1), np.int32), np.zeros(1500, int))
    server = mount().server
    version = describe(server, "s3/a.zarr")["version"]
    pinned = f"load('s3/a.zarr', version={version}).sum()"
    for change in (drop_token, lambda page: drop_token(page).replace(b"Truncated>true", b"Truncated>false")):
        altered = edit_listings(proxy, change)
        assert server.run(pinned) == 1500
        assert altered

    altered = edit_listings(proxy, lambda page: drop_keys(page, b"c/7|c/1400"))
    assert server.run(SUM) == 1500
    assert altered
    # A version that was made without a chunk could not tell when that changes.
    with refused("unavailable", match="listing lags"):
        server.run("load('s3/a.zarr', version=v)[7]", v=describe(server, "s3/a.zarr")["version"])


def test_a_listing_that_is_cut_short_hides_no_array(proxy, mount, tmp_path):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", X)
    server, pages = mount().server, []

    def cut_first(page):
        pages.append(page)
        return page if len(pages) > 1 else cut(page)

    def cut(page):
        return drop_keys(page, b"b.npy|c.npy").replace(b"Truncated>false", b"Truncated>true")

    altered = edit_listings(proxy, cut_first)
    assert names(server, "s3/") == ["s3/a.npy", "s3/b.npy", "s3/c.npy"]
    assert altered
    edit_listings(proxy, cut)
    with refused("unavailable", match="cut a listing short"):
        names(server, "s3/")


def test_nested_v2_keys_need_no_separator_in_the_metadata(mount, tmp_path):
    stores.write_nested_without_separator(tmp_path / "a.zarr", X, (40, 20))
    server = mount().server
    assert_same(server.get("s3/a.zarr"), X)
    assert_same(server.run("load('s3/a.zarr')[39:41, 0]"), X[39:41, 0])


@pytest.mark.parametrize("change", ["rewritten", "removed", "created"])
@pytest.mark.parametrize("length", [8, 10**7])
def test_a_request_for_two_chunks_does_not_mix_old_and_new(s3, proxy, mount, tmp_path, change, length):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(length,), chunks=(1,), dtype="uint8", compressors=None
    )
    array[:2] = 0 if change == "created" else 1
    mounted = mount()

    def change_both():
        first = proxy.chunk_gets()[0]
        eventually(lambda: first.sent)
        for key in (f"{mounted.path}/a.zarr/c/{index}" for index in range(2)):
            s3.delete(key) if change == "removed" else s3.put(key, b"\x02")

    proxy.at_chunk(2, change_both)
    with refused("unavailable", match="changed or removed"):
        mounted.server.run("load('s3/a.zarr')[:2]")
    assert not any(request.is_listing for request in proxy.requests)


@pytest.mark.parametrize("fault", [Fault.STALL, Fault.STALL_IN_BODY])
def test_a_stall_ends_at_the_deadline(proxy, grid, fault):
    proxy.fail_from_chunk(20, fault)
    with refused("deadline_exceeded"):
        grid.server.request({"expr": SUM, "timeout": 1})
    proxy.mend()
    assert grid.server.run(SUM) == X.sum()


def test_a_stall_in_the_metadata_ends_at_the_deadline(proxy, grid):
    proxy.rule = lambda _: Fault.STALL
    with refused("deadline_exceeded"):
        grid.server.request({"expr": SUM, "timeout": 0.3})


def test_a_bucket_that_is_down_is_not_taken_for_empty(proxy, grid):
    proxy.close()
    with refused("unavailable"):
        grid.server.request({"expr": SUM, "timeout": 60})
    with refused("unavailable"):
        names(grid.server, "s3/")
    grid.server.put("stored", X)
    assert names(grid.server, "st") == ["stored"]


@pytest.mark.parametrize(
    "change", ["store-removed", "chunks-removed", "chunks-truncated", "chunks-rewritten"]
)
def test_a_store_that_changes_under_a_sum_is_unavailable(s3, proxy, grid, change):
    store = f"{grid.path}/a.zarr"
    keys = [key for key in s3.keys_under(store) if change == "store-removed" or key.startswith("c/")]
    ones = numcodecs.Zstd().encode(np.ones((10, 10), np.int32))

    def act():
        for key in keys:
            if change.endswith("removed"):
                s3.delete(f"{store}/{key}")
            else:
                s3.put(f"{store}/{key}", ones if change == "chunks-rewritten" else ones[:-3])

    proxy.at_chunk(40, act)
    with refused("unavailable"):
        grid.server.run(SUM)


def test_an_npy_object_replaced_between_its_header_and_its_data_is_unavailable(s3, proxy, mount, tmp_path):
    x = np.ones(24 * MIB, np.uint8)
    np.save(tmp_path / "a.npy", x)
    mounted, replaced = mount(), []

    def rule(_):
        if not replaced and any(request.sent for request in proxy.requests if request.path.endswith(".npy")):
            s3.put(f"{mounted.path}/a.npy", wire.encode(x.view(np.int8) * -1))
            replaced.append(True)

    proxy.rule = rule
    with refused("unavailable"):
        mounted.server.run("load('s3/a.npy').sum()")


def test_an_outage_after_the_first_byte_aborts_the_reply(proxy, mount, tmp_path):
    stores.tiled(tmp_path / "a.zarr", np.ones((1, MIB), np.uint8), np.zeros(160, int))
    with streaming(mount("--memory", "64MiB").server, "load('s3/a.zarr')") as pieces:
        next(pieces)
        proxy.fail_from_chunk(1, Fault.FORBID)
        with pytest.raises(httpx.TransportError):
            sum(map(len, pieces))


def test_a_save_writes_its_metadata_last_and_xarray_opens_it(s3, proxy, mount, tmp_path):
    mounted, save = mount(flag="--mount-rw"), "save('s3/d.zarr/t', x, chunks=(30, 50), dims=['y', 'x'])"
    mounted.server.run(save, x=X)
    puts = [request.path for request in proxy.requests if request.method == "PUT" and "/t/" in request.path]
    assert puts[-1].endswith("/d.zarr/t/zarr.json")
    with refused("conflict"):
        mounted.server.run(save, x=X + 1)
    s3.download(mounted.path, tmp_path)
    assert_same(stores.dataset(tmp_path / "d.zarr")["t"].values, X)


def test_a_save_that_s3_fails_leaves_no_array(s3, proxy, mount):
    mounted, save = mount(flag="--mount-rw"), "save('s3/a.zarr', x, chunks=(20, 20))"
    proxy.fail_from_chunk(5, Fault.FORBID, "PUT")
    with refused("permission_denied"):
        mounted.server.run(save, x=X)
    assert "a.zarr/zarr.json" not in s3.keys_under(mounted.path)
    proxy.mend()
    mounted.server.run(save, x=X)
    assert_same(mounted.server.get("s3/a.zarr"), X)
