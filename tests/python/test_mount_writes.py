"""Saves to a mount make Zarr arrays that zarr-python and xarray open."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr

from harness import BFLOAT16, DTYPES, Refusal, assert_same, rpc, stores
from harness.drills import MIB, peak_rss
from harness.mounts import names, refused
from harness.rpc import arrays_pb
from harness.stores import sample

X = sample((7, 10))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_zarr_reads_every_dtype(out, dtype):
    x = sample((7, 10), dtype)
    out.save("a.zarr", x, "chunks=(3, 4)")
    array = zarr.open_array(out / "a.zarr", mode="r")
    assert (array.metadata.zarr_format, array.chunks) == (3, (3, 4))
    assert_same(array[...], x)
    assert_same(out.load("a.zarr"), x)


@pytest.mark.parametrize(
    "x",
    [
        np.array(2.5),
        np.zeros((0, 3)),
        np.zeros(9),
        np.full(9, -0.0),
        np.full(9, np.nan),
        sample((3, 700, 500)),
    ],
    ids=["0-d", "empty", "zeros", "negative-zeros", "nans", "large"],
)
def test_chunks_are_chosen_where_none_are_given(out, x):
    out.save("a.zarr", x)
    assert_same(stores.read(out / "a.zarr"), x)
    assert_same(out.load("a.zarr"), x)


def test_xarray_opens_a_group_of_saved_arrays(out):
    attrs, counts = {"units": "°C", "levels": [1, 2.5]}, np.arange(7)
    out.save("d.zarr/run/t", X, 'chunks=(4, 4), dims=["y", "x"], attrs=attrs', attrs=json.dumps(attrs))
    out.save("d.zarr/run/n", counts, 'dims=["y"]')
    dataset = stores.dataset(out / "d.zarr", group="run")
    assert (dataset["t"].dims, dataset["t"].attrs) == (("y", "x"), attrs)
    assert_same((dataset["t"].values, dataset["n"].values), (X, counts))
    assert list(zarr.open_group(out / "d.zarr", mode="r").group_keys()) == ["run"]
    assert out.describe("d.zarr/run/t").items() >= {"dims": ["y", "x"], "chunks": [4, 4]}.items()
    assert out.names() == ["d.zarr/run/n", "d.zarr/run/t"]


def test_a_save_into_a_group_keeps_the_groups_attributes(out):
    zarr.create_group(out / "d.zarr", attributes={"title": "kept"})
    out.save("d.zarr/t", X)
    group = zarr.open_group(out / "d.zarr", mode="r")
    assert dict(group.attrs) == {"title": "kept"}
    assert_same(group["t"][...], X)


@pytest.mark.parametrize(
    ("name", "x", "dims"),
    [
        ("new", X.T, ["y", "x"]),
        ("new", np.ones(3), ["station"]),
        ("new", np.ones(3), ["height"]),
        ("y", np.array(1.0), []),
    ],
    ids=["transposed", "known-from-strings", "named-like-a-scalar", "a-scalar-named-like-it"],
)
@pytest.mark.filterwarnings("ignore:The data type")
def test_a_save_that_disagrees_with_its_groups_dimensions_is_refused(out, name, x, dims):
    variables = {"t": (("y", "x"), X, {"limit": np.nan}), "height": 2.0}
    xarray.Dataset(variables, {"station": ["a", "b"]}).to_zarr(out / "d.zarr", consolidated=False)
    before = out.files()
    with refused("conflict", match="xarray could not open"):
        out.save(f"d.zarr/{name}", x, f"dims={dims}")
    assert out.files() == before
    out.save("d.zarr/agrees", np.ones((2, 7, 4)), "dims=['station', 'y', 'z']")
    out.save(f"d.zarr/inner/{name}", x, f"dims={dims}")
    assert stores.dataset(out / "d.zarr").sizes == {"y": 7, "x": 10, "station": 2, "z": 4}


@pytest.mark.parametrize(
    "expr",
    ["save(a, ones(2), dims=['x']); save(b, ones(3), dims=['x'])", "save(a, ones((2, 3)), dims=['x', 'x'])"],
)
def test_the_saves_of_one_request_must_agree_on_dimensions(out, expr):
    with refused("invalid_argument", match='"x" would be a dimension of length [23], but'):
        out.server.run(expr, a=f"{out.prefix}d.zarr/a", b=f"{out.prefix}d.zarr/b")
    assert out.files() == {}


@pytest.mark.parametrize(
    ("dtype", "attrs", "is_scaled"),
    [
        ("int16", {"scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -1}, True),
        ("int16", {"add_offset": 10.0}, True),
        ("int16", {"scale_factor": 10}, True),
        ("float32", {"scale_factor": 0.5}, True),
        ("float64", {"scale_factor": 0.5, "add_offset": 1.0}, True),
        ("int16", {"scale_factor": 1.0, "add_offset": 0.0}, False),
        ("int16", {"_FillValue": -1, "missing_value": 3}, False),
        ("int8", {"_Unsigned": "true", "_FillValue": -1}, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_saved_with_the_attrs_that_it_had_keeps_its_values(
    out, dtype, attrs, is_scaled, zarr_format
):
    stored, attrs = np.array([-1, 0, 3, -7], dtype), dict(attrs)
    if zarr_format == 2:
        # As xarray writes it, with the mask as the array's own fill value.
        options = {"fill_value": attrs.pop("_FillValue", None), "zarr_format": 2}
        attrs["_ARRAY_DIMENSIONS"] = ["x"]
    else:
        options = {"dimension_names": ["x"]}
    zarr.create_array(out / "d.zarr", name="t", data=stored, attributes=attrs, **options)
    expected = stores.dataset(out / "d.zarr")["t"].values
    given = {"attrs": json.dumps(out.describe("d.zarr/t")["attrs"]), "t": f"{out.prefix}d.zarr/t"}

    def save(name, value, options=""):
        out.server.run(
            f"save(name, {value}, attrs=attrs, {options})", name=out.prefix + name, x=stored, **given
        )
        assert_same(out.load(name), expected)

    if is_scaled:
        for decoded in [
            "load(t)",
            "load(t).astype(float32)",
            "nan_to_num(load(t) / 2).astype(int32)",
            "concat([load(t)[:2], load(t, decode=False)[2:]])",
        ]:
            with refused("invalid_argument", match="a second time"):
                save("decoded", decoded)
    else:
        save("decoded", "load(t)")
    save("undecoded", "load(t, decode=False)[::-1][[3, 2, 1, 0]]")
    save("uploaded", "x", "packed=True" if stored.dtype.kind == "f" else "")


@pytest.mark.parametrize(
    ("dtype", "mask", "masked"),
    [
        ("int32", "2", [2]),
        ("int32", [2], [2]),
        ("uint8", 2.0, [2]),
        ("int32", "AAAAAAAAAEA=", [2]),
        ("int32", "AAAAAAAA+H8=", []),
        ("float32", 2, [2]),
        ("complex64", 2, [2]),
    ],
)
def test_xarray_reads_a_mask_however_it_was_spelled(out, dtype, mask, masked):
    x = np.arange(4).astype(dtype)
    out.save("g.zarr/a", x, "dims=['x'], attrs=attrs", attrs=json.dumps({"_FillValue": mask}))
    for values in (stores.dataset(out / "g.zarr")["a"].values, out.load("g.zarr/a")):
        assert np.flatnonzero(np.isnan(values)).tolist() == masked


def test_a_listing_leaves_out_no_array_for_the_memory_that_others_take(start_server, tmp_path):
    attrs = {"w": [{"k": 0}] * 5000}
    for number in range(100):
        zarr.create_array(tmp_path / f"{number:02}", shape=(1,), dtype="uint8", attributes=attrs)
    server = start_server("--mount", f"m={tmp_path}", "--memory", "128MiB")
    assert names(server) == [f"m/{number:02}" for number in range(100)]


@pytest.mark.parametrize(("item", "count"), [("0", 300), ("[0]", 30), ('{"":0}', 30)])
def test_attrs_stay_within_the_memory_limit(start_server, tmp_path, item, count):
    def attrs(size):
        return '{"a":[' + ",".join([item] * (size // (len(item) + 1))) + "]}"

    flags = "--mount-rw", f"out={tmp_path}", "--memory", "128MiB", "--threads", "2"
    server = start_server(*flags)
    for size in (14_000_000, 3_000_000):
        with refused("too_large", match="attrs.*--memory"):
            server.run("save('out/large', 1, attrs=t)", t=attrs(size))
    assert peak_rss(server) < 128 * MIB
    # A new server, since the allocator takes a while to give back what the large texts took.
    server = start_server(*flags)
    expr = "; ".join(f"save('out/{number}', 1, attrs=t)" for number in range(count))
    reply = server.http.post("/v1/run", json={"expr": expr, "inputs": {"t": attrs(60_000)}})
    assert len(reply.raise_for_status().json()["saved"]) == count
    assert dict(zarr.open_array(tmp_path / "29", mode="r").attrs) == json.loads(attrs(60_000))
    assert peak_rss(server) < 128 * MIB


def test_a_put_writes_zarr_over_both_protocols(out):
    out.server.put(f"{out.prefix}rest.zarr", X)
    with rpc.connect(out.server) as stubs:
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name=f"{out.prefix}grpc.zarr", **rpc.raw(X))]))
    assert_same((stores.read(out / "rest.zarr"), stores.read(out / "grpc.zarr")), (X, X))


@pytest.mark.parametrize("name", ["d.zarr/t", "d.zarr", "old.zarr", "a.npy"])
def test_an_existing_name_is_a_conflict(out, name):
    out.save("d.zarr/t", X)
    stores.write(out / "old.zarr", X, (4, 4), zarr_format=2)
    np.save(out / "a.npy", X)
    before = out.files()
    with refused("conflict"):
        out.save(name, X + 1)
    with refused("conflict"):
        out.server.put(out.prefix + name, X + 1)
    assert out.files() == before


def test_nothing_is_saved_inside_an_array(out):
    out.save("a.zarr", X)
    before = out.files()
    with refused("conflict", "invalid_argument"):
        out.save("a.zarr/c/9", X)
    assert out.files() == before


def test_one_of_several_saves_to_a_name_wins_whole(out):
    def wins(value):
        try:
            out.server.run("save(name, full((300, 300), v), chunks=(30, 50))", name=f"{out.prefix}a", v=value)
        except Refusal as refusal:
            if refusal.code != "conflict":
                raise
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        (winner,) = np.flatnonzero(list(pool.map(wins, range(1, 5)))) + 1
    assert_same(stores.read(out / "a"), np.full((300, 300), winner))


@pytest.mark.parametrize(
    ("expr", "code"),
    [
        ("save(name, x); take(x, x.argmax() + 1000)", "out_of_bounds"),
        ("save(name, x); save('mounts/absent', x, if_version=5)", "conflict"),
        ("save(name, x); save(taken, x)", "conflict"),
        ("save(name, load(damaged), chunks=(1, 10))", "unavailable"),
    ],
)
def test_a_failed_request_leaves_no_array_and_the_name_free(out, expr, code):
    stores.write(out / "damaged.zarr", X, (1, 10))
    (out / "damaged.zarr/c/6/0").write_bytes(b"cut")
    name, damaged = f"{out.prefix}a.zarr", f"{out.prefix}damaged.zarr"
    with refused(code):
        out.server.run(expr, x=X, name=name, taken=damaged, damaged=damaged)
    assert out.names() == ["damaged.zarr"]
    assert not (out / "a.zarr/zarr.json").exists()
    # Chunks that the failure left behind would show through those that this save can leave out.
    out.save("a.zarr", np.zeros_like(X), "chunks=(1, 10)")
    assert_same(stores.read(out / "a.zarr"), np.zeros_like(X))


@pytest.mark.parametrize(
    "options",
    [
        "ttl=60",
        "chunks=(3,)",
        "chunks=(0, 4)",
        "chunks=(-2, 4)",
        "dims=['y']",
        "dims=[1, 2]",
        "attrs='{'",
        "attrs='[1]'",
    ],
)
def test_bad_options_are_refused_before_anything_is_written(out, options):
    with refused("unsupported_dtype" if options == "dims=[1, 2]" else "invalid_argument"):
        out.save("d.zarr/t", X, options)
    assert out.files() == {}


@pytest.mark.parametrize("options", ["chunks=(3, 4)", "packed=True"])
def test_zarrs_options_need_a_mount(out, options):
    with refused("invalid_argument"):
        out.server.run(f"save('mounts/stored', x, {options})", x=X)


def test_a_read_token_writes_nothing(start_server, tmp_path):
    (tmp_path / "out").mkdir()
    token = "reader-" + "0" * 32
    (tmp_path / "tokens").write_text(f"{token} read\n")
    server = start_server("--mount-rw", f"out={tmp_path / 'out'}", "--token-file", str(tmp_path / "tokens"))
    server.http.headers["authorization"] = f"Bearer {token}"
    with refused("permission_denied"):
        server.run("save('out/a.zarr', ones(3))")
    assert list((tmp_path / "out").iterdir()) == []
