"""Rows that are appended under `--mount-edit` are what zarr-python and xarray then read."""

import json
import lzma
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr

from harness import Server, assert_same, stores, wire
from harness.edits import Editing, s3_environment
from harness.mounts import describe, refused, streaming
from harness.stores import sample
from test_large_uploads import stream, tensors
from test_zarr_codecs import BIG, BYTES, CRC, GZIP, in_v2, in_v3, shard, transpose

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

on_disk = pytest.mark.parametrize("place", ["disk"], indirect=True)

COMPRESSORS = [
    *({"id": "blosc", "cname": name, "shuffle": n % 4 - 1} for n, name in enumerate(["lz4", "zstd", "zlib"])),
    {"id": "blosc", "cname": "blosclz", "shuffle": 2, "clevel": 9, "blocksize": 128},
    {"id": "blosc", "cname": "lz4hc", "clevel": 0},
    {"id": "zstd", "level": 19, "checksum": True},
    {"id": "zstd", "level": -5},
    {"id": "gzip", "level": 9},
    {"id": "zlib", "level": 0},
    {"id": "bz2", "level": 2},
    {"id": "lz4"},
    {"id": "lzma"},
    {"id": "fletcher32"},
    {"id": "adler32"},
    {"id": "crc32", "location": "end"},
    {"id": "crc32c"},
]


def grow(place, name, x, cuts):
    """Appends the rows of `x` from each cut to the next, and compares both readers with `x`."""
    for start, end in zip(cuts, [*cuts[1:], len(x)], strict=True):
        place.append(name, stores.native(x[start:end]))
    assert_same(place.run(f"load('@{name}')"), stores.native(x))
    assert_same(place.read(name), stores.native(x))


def write_v3(path, x, chunks, codecs, **options):
    array = zarr.create(x.shape, chunks=chunks, dtype=x.dtype, store=path, codecs=codecs, **options)
    array[...] = x


@pytest.mark.parametrize("version", [2, 3])
def test_rows_fill_the_last_chunks_and_start_new_ones(place, version):
    x = sample((23, 5, 3), np.int32)
    stores.write(place / "a", x[:6], (4, 2, 3), zarr_format=version, attributes={"note": "kept"})
    place.upload()
    grow(place, "a", x, [6, 7, 7, 8, 13, 22])
    assert zarr.open_array(place.copy() / "a", mode="r").attrs["note"] == "kept"


@on_disk
@pytest.mark.parametrize("version", [2, 3])
def test_every_compressor_dtype_order_and_separator(place, version, seed):
    rng = random.Random(f"{version} {seed}")
    for number, codec in enumerate(COMPRESSORS):
        dtype = np.dtype(rng.choice("<>") + rng.choice(["?", "i1", "u2", "i8", "f2", "f4", "c16"]))
        shape = (rng.randint(8, 40), *rng.choice([(), (70,), (3, 5)]))
        x, chunks = sample(shape, dtype, number), tuple(rng.randint(1 + n // 4, n) for n in shape)
        shuffles = [{"id": "shuffle", "elementsize": dtype.itemsize}] * rng.randint(0, 1)
        keys = {"name": rng.choice(["v2", "default"][: version - 1]), "separator": rng.choice("./")}
        if version == 2:
            options = {"filters": in_v2(shuffles), "compressors": in_v2([codec]), "order": rng.choice("CF")}
        else:
            shards = rng.choice([None, tuple(2 * n for n in chunks)])
            options = {"compressors": [*map(in_v3, [*shuffles, codec])], "shards": shards}
        cuts = sorted(rng.sample(range(len(x)), 3))
        options |= {"zarr_format": version, "chunk_key_encoding": keys}
        stores.write(place / str(number), x[: cuts[0]], chunks, **options)
        grow(place, str(number), x, cuts)


BLOSC = {"cname": "zstd", "clevel": 3, "shuffle": "bitshuffle", "typesize": 2, "blocksize": 0}


@pytest.mark.parametrize(
    "codecs",
    [
        [transpose(2, 0, 1), BIG, {"name": "blosc", "configuration": BLOSC}, CRC],
        [shard((2, 2, 3), BYTES, GZIP)],
        [shard((3, 4, 1), transpose(1, 2, 0), BIG, index_location="start", index_codecs=[BIG])],
        [transpose(1, 2, 0), shard((2, 1, 3), BYTES)],
    ],
    ids=["transposed", "sharded", "index first", "transposed shards"],
)
def test_shards_and_transposes(place, codecs):
    x = sample((20, 7, 3), np.int16)
    x[:2] = 0
    write_v3(place / "a", x[:3], (6, 4, 3), codecs)
    place.upload()
    grow(place, "a", x, [3, 4, 5, 14])


@on_disk
@pytest.mark.parametrize(
    ("dtype", "codec"),
    [
        (">i4", {"id": "delta", "dtype": ">i4"}),
        ("<u8", {"id": "delta", "dtype": "<u8"}),
        ("<i8", {"id": "delta", "dtype": "<i8", "astype": "<i2"}),
        ("<f8", {"id": "astype", "decode_dtype": "<f8", "encode_dtype": "<f4"}),
        ("<f4", {"id": "bitround", "keepbits": 10}),
        ("?", {"id": "packbits"}),
    ],
)
def test_filters(place, dtype, codec):
    x = (sample((17, 3), np.uint8) % (2 if dtype == "?" else 255)).astype(dtype)
    stores.write(place / "a", x[:6], (5, 3), zarr_format=2, filters=in_v2([codec]))
    grow(place, "a", x, [6, 8])


@pytest.mark.parametrize(
    ("codec", "cause"),
    [
        ({"id": "delta", "dtype": "<f8"}, "delta"),
        ({"id": "fixedscaleoffset", "scale": 3, "offset": 0, "dtype": "<f8"}, "fixedscaleoffset"),
        ({"id": "astype", "decode_dtype": "<f8", "encode_dtype": "<f4"}, "cannot hold these values"),
        ({"id": "lzma", "format": lzma.FORMAT_ALONE, "preset": 0}, "lzma"),
    ],
)
def test_a_codec_that_would_not_keep_the_values_is_refused(place, codec, cause):
    stores.write(place / "a", np.arange(3.0), (2,), zarr_format=2, filters=in_v2([codec]))
    place.upload()
    before = place.files()
    with refused("invalid_argument", match=cause):
        place.append("a", np.array([1.0, 2.0, 3.0, 0.1]))
    assert place.files() == before


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (8, 2)}])
def test_missing_chunks_and_later_rows_have_the_fill_value(place, options):
    array = zarr.create_array(place / "a", shape=(7, 2), dtype="i2", chunks=(4, 1), fill_value=9, **options)
    array[:, 0] = 1
    # This leaves two rows of ones in a chunk, beyond the array's end.
    array.resize((5, 2))
    place.upload()
    place.append("a", np.int16([[2, 3]]))
    grown = zarr.open_array(place.copy() / "a", mode="r+")
    grown.resize((8, 2))
    assert_same(grown[...], np.int16([[1, 9]] * 5 + [[2, 3], [9, 9], [9, 9]]))


@on_disk
def test_odd_metadata(place):
    x = sample((9, 4))
    stores.write_nested_without_separator(place / "nested", x[:3], (2, 3))
    place.append("nested", x[3:])
    stores.amend(place / "nested/.zarray", dimension_separator="/")
    assert_same(place.read("nested"), x)

    stores.write(place / "empty", x[:0], (1, 4), zarr_format=2)
    stores.amend(place / "empty/.zarray", chunks=[0, 4])
    grow(place, "empty", x, [0, 2])

    attrs = {"nan": float("nan"), "low": -float("inf"), "long": 10**30 + 1, "é\n": "NaN"}
    stores.write(place / "attrs", x[:3], (2, 3))
    stores.amend(place / "attrs/zarr.json", attributes=attrs)
    grow(place, "attrs", x, [3])
    assert repr(json.loads((place / "attrs/zarr.json").read_text())["attributes"]) == repr(attrs)

    times = np.arange(5).astype("M8[h]")
    stores.write(place / "times", times[:3], (2,))
    place.append("times", times[3:].astype("M8[h]"))
    assert_same(place.read("times"), times)


def weather(days):
    """A data set of these days, with values that xarray packs, masks and counts as times."""
    days = np.asarray(days)
    time = np.datetime64("2020-01-01", "ns") + days * np.timedelta64(1, "D")
    t2m = 280 + np.sin(np.outer(days + 1, [1, 2, 3])) * 20
    t2m[days % 3 == 0, 1] = np.nan
    seen = np.where(days % 4 == 1, np.datetime64("NaT"), time + np.timedelta64(90, "m"))
    variables = {
        "t2m": (("time", "x"), t2m),
        "masked": (("time", "x"), t2m.astype(np.float32)),
        "count": ("time", np.where(days % 2, days, np.nan)),
        "wet": ("time", days % 2 == 0),
        "seen": ("time", seen),
        "lasted": ("time", (days * np.timedelta64(2, "h")).astype("m8[ns]")),
        "height": ("x", [1.0, 2.0, 3.0]),
    }
    return xarray.Dataset(variables, {"time": time}, {"title": "weather", "odd": float("nan")})


ENCODING = {
    "t2m": {
        "dtype": "int16",
        "scale_factor": 0.01,
        "add_offset": 280,
        "_FillValue": -32768,
        "chunks": (4, 2),
    },
    "masked": {"_FillValue": -9999.0},
    "count": {"dtype": "uint8", "_FillValue": 255},
    "seen": {"dtype": "float64", "units": "hours since 1990-01-01"},
}


@pytest.mark.parametrize("version", [2, 3])
def test_a_data_set_grows_as_it_does_in_xarray(place, tmp_path, version):
    for path in (place / "d.zarr", tmp_path / "oracle"):
        weather(range(5)).to_zarr(
            path, group="run", zarr_format=version, encoding=ENCODING, consolidated=True
        )
    place.upload()
    for days in ([5], range(6, 14)):
        more = weather(days).drop_vars("height")
        more.to_zarr(tmp_path / "oracle", group="run", append_dim="time")
        saves = "; ".join(f"save('@d.zarr/run/{name}', {name}, append=True)" for name in more.variables)
        place.run(saves, **{name: variable.values for name, variable in more.variables.items()})
    copy = place.copy()
    for options in ({"consolidated": True}, {"consolidated": False}, {"decode_cf": False}):
        found, expected = (
            xarray.open_zarr(path, group="run", chunks=None, **options)
            for path in (copy / "d.zarr", tmp_path / "oracle")
        )
        assert found.sizes["time"] == 14
        xarray.testing.assert_identical(found, expected)


@on_disk
@pytest.mark.parametrize(
    ("encoding", "first", "bad", "cause"),
    [
        ({"dtype": "int8", "scale_factor": 0.5, "_FillValue": -128}, 1.0, 64.0, "outside"),
        ({"dtype": "int8", "scale_factor": 0.5, "_FillValue": -128}, 1.0, -64.0, "outside"),
        ({"dtype": "int8", "scale_factor": 0.5, "_FillValue": None}, 1.0, np.nan, "no _FillValue"),
        ({"dtype": "int8", "_FillValue": -1}, 1.0, 1.5, "cannot hold 1.5"),
        (
            {"units": "days since 2020-01-01"},
            np.datetime64("2020", "ns"),
            np.datetime64("2020-01-02T06"),
            "times",
        ),
    ],
)
def test_a_value_that_the_packing_cannot_hold_is_refused(place, encoding, first, bad, cause):
    xarray.Dataset({"v": ("t", [first])}).to_zarr(place / "d.zarr", encoding={"v": encoding})
    before = place.files()
    with refused("invalid_argument", match=cause):
        place.append("d.zarr/v", np.array([first, bad]))
    assert place.files() == before


@on_disk
def test_packed_numbers_are_appended_as_they_are(place):
    encoding = {"v": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    xarray.Dataset({"v": ("t", [1.0, np.nan])}).to_zarr(place / "d.zarr", encoding=encoding)
    place.append("d.zarr/v", np.int16([7]), "packed=True")
    place.run("save('@d.zarr/v', load('@d.zarr/v', decode=False)[:2], append=True)")
    place.append("d.zarr/v", np.int16([7]))
    assert_same(place.dataset("d.zarr").v.values, np.array([1, np.nan, 3.5, 1, np.nan, 7]))
    with refused("invalid_argument", match="packed=True"):
        place.append("d.zarr/v", np.int16([7]), "attrs='{\"scale_factor\": 0.5}'")


@pytest.mark.parametrize("version", [2, 3])
def test_the_arrays_of_a_dimension_grow_together(place, version):
    xarray.Dataset({"a": ("t", [1]), "b": ("t", [2])}).to_zarr(place / "d.zarr", zarr_format=version)
    place.upload()
    before = place.files()
    with refused("conflict", match="in one request"):
        place.append("d.zarr/a", np.array([3]))
    with refused("invalid_argument", match="which this request saves"):
        place.run("save('@d.zarr/a', [3], append=True); save('@d.zarr/b', [4, 5], append=True)")
    assert place.files() == before
    place.run("save('@d.zarr/a', [3], append=True); save('@d.zarr/b', [4, 5], overwrite=True, dims=['t'])")
    xarray.testing.assert_equal(
        place.dataset("d.zarr"), xarray.Dataset({"a": ("t", [1, 3]), "b": ("t", [4, 5])})
    )


@on_disk
def test_a_group_that_disagrees_already_can_be_mended(place):
    arrays = {name: ("t", [1]) for name in "abc"}
    xarray.Dataset(arrays).to_zarr(place / "d.zarr", consolidated=False)
    zarr.open_array(place / "d.zarr/a").append([2])
    place.append("d.zarr/b", np.array([2]))
    place.append("d.zarr/c", np.array([2]))
    assert place.dataset("d.zarr", consolidated=False).sizes == {"t": 2}


def test_an_append_creates_its_array_and_may_be_repeated_in_a_request(place):
    labels = "dims=['t', 'x'], attrs='{\"units\": \"K\"}'"
    for _ in range(2):
        place.run(f"for i in range(3):\n    save('@d.zarr/a', full((1, 2), i), append=True, {labels})")
    found = place.dataset("d.zarr", consolidated=False).a
    assert_same(found.values, np.tile(np.arange(3).repeat(2), 2).reshape(6, 2))
    assert (found.dims, found.attrs) == (("t", "x"), {"units": "K"})
    assert len([key for key in place.files() if "/c/" in key]) == 1


def test_rows_that_do_not_fit_are_refused(place):
    stores.write(place / "a", np.zeros((3, 2), np.int16), (2, 2), dimension_names=["t", "x"])
    stores.write(place / "scalar", np.array(1), ())
    place.upload()
    before, row = place.files(), np.ones((1, 2), np.int16)
    for name, x, options, cause in [
        ("a", np.ones((1, 3), np.int16), "", "shape"),
        ("a", np.ones((1, 2)), "", "float64"),
        ("a", row, "dims=['x', 't']", "keeps the array's dims"),
        ("a", row, "attrs='{\"a\": 1}'", "keeps the array's attrs"),
        ("a", row, "ttl=5", "ttl"),
        ("scalar", np.array([1]), "", "no axis"),
    ]:
        with refused("invalid_argument", "unsupported_dtype", "conflict", match=cause):
            place.append(name, x, options)
    assert place.files() == before


@pytest.mark.parametrize("rows", [3, 2500], ids=["hashed", "dated"])
def test_if_version(place, rows):
    zarr.create_array(place / "a", shape=(rows,), dtype="i8", chunks=(1,))
    place.upload()
    version = place.version("a")
    reply = place.server.http.patch(
        f"/v1/arrays/{place.prefix}a?append&if_version={version}", content=wire.encode(np.array([1]))
    )
    assert reply.json()["shape"] == [rows + 1]
    for stale in (version, 0):
        with refused("conflict"):
            place.append("a", np.array([2]), f"if_version={stale}")
    with refused("conflict"):
        place.append("new", np.array([2]), f"if_version={version}")
    place.append("a", np.array([3]), f"if_version={reply.json()['version']}")
    assert_same(place.read("a")[rows:], np.array([1, 3]))


def test_concurrent_appends_through_two_servers_lose_nothing(place, s3):
    editing = place.editing
    with Server(
        *Editing.flags(editing.root, editing.bucket), env=s3_environment(f"http://{s3.address}")
    ) as other:

        def send(writer):
            for number in range(4):
                saves = [
                    f"save('{place.prefix}{name}', [{10 * writer + number}], append=True)" for name in "ab"
                ]
                (place.server, other)[writer % 2].run("; ".join(saves[:: 1 if writer < 2 else -1]))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send, range(4)))
        found = place.read("a")
    assert sorted(found) == [10 * writer + number for writer in range(4) for number in range(4)]
    assert_same(place.read("b"), found)


def test_servers_that_mount_different_folders_above_an_array_lose_nothing(place, s3):
    stores.write(place / "a", np.array([-1]), (3,))
    place.upload()
    inner = place.path if place.mount == "disk" else f"s3://{place.editing.bucket}/{place.folder}"
    with Server("--mount-edit", f"m={inner}", env=s3_environment(f"http://{s3.address}")) as other:

        def send(number):
            server, name = (other, "m/a") if number % 2 else (place.server, f"{place.prefix}a")
            server.run(f"save('{name}', [{number}], append=True)")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(send, range(10)))
        assert sorted(place.run("load('@a')")) == list(range(-1, 10))


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"shards": (6, 64)}])
def test_a_polling_reader_sees_only_whole_rows_and_no_error(place, options):
    stores.write(place / "a", np.zeros((1, 64), np.int64), (3, 32), **options)
    place.upload()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [place.append("a", np.full((1, 64), row)) for row in range(1, 16)])
        while not writing.done():
            found = place.run("load('@a')")
            assert_same(found, np.arange(len(found)).repeat(64).reshape(-1, 64))
        writing.result()


@on_disk
def test_a_running_request_keeps_the_rows_that_it_loaded(place):
    x = sample((31, 1 << 18))
    stores.write(place / "a", x[:30], (4, 1 << 18), compressors=None)
    with streaming(place.server, f"load('{place.prefix}a')") as pieces:
        first = next(pieces)
        place.append("a", x[30:])
        assert first + b"".join(pieces) == x[:30].tobytes()


def test_an_append_costs_the_change(mount, proxy, tmp_path):
    for rows in (5, 405):
        stores.write(tmp_path / str(rows), np.ones((rows, 4)), (2, 2))
    server, counts = mount(flag="--mount-edit").server, []
    for rows in (5, 405):
        server.run(f"load('s3/{rows}')[0]")
        proxy.requests.clear()
        server.run(f"save('s3/{rows}', ones((2, 4)), append=True)")
        assert len(proxy.chunk_gets()) == 2
        assert describe(server, f"s3/{rows}")["shape"] == [rows + 2, 4]
        counts.append(sum(request.is_chunk for request in proxy.requests))
    assert counts[0] == counts[1]


def test_an_append_may_be_larger_than_memory(start_server, tmp_path):
    stores.write(tmp_path / "a", np.zeros((3, 1 << 15)), (16, 1 << 14))
    server = start_server("--mount-edit", f"m={tmp_path / 'a'}", "--memory", "64MiB")
    server.run("save('m', broadcast_to(arange(1.0, 401)[:, None], (400, 1 << 15)), append=True)")
    assert_same(zarr.open_array(tmp_path / "a", mode="r")[:, -1], np.r_[0, 0, 0, np.arange(1.0, 401)])


@pytest.mark.parametrize("version", [2, 3])
def test_a_stream_of_unknown_length_is_checked_and_consolidated_at_its_end(place, start_server, s3, version):
    flags = Editing.flags(place.editing.root, place.editing.bucket)
    server = start_server(*flags, "--memory", "32MiB", env=s3_environment(f"http://{s3.address}"))
    x = np.arange(36 << 15, dtype=np.float64).reshape(36, 1 << 15)
    arrays = {"a": (("t", "x"), x[:3]), "b": (("u", "x"), x[:1]), "u": ("u", [0])}
    xarray.Dataset(arrays).to_zarr(
        place / "d.zarr", zarr_format=version, encoding={"a": {"chunks": (8, 1 << 15)}}
    )
    place.upload()

    def send(method, target, rows):
        body = iter([stream(tensors(rows), 5)])
        return server.http.request(method, f"/v1/arrays/{place.prefix}d.zarr/{target}", content=body)

    before = place.files()
    assert send("PATCH", "b?append", x).json()["code"] == "conflict"
    assert place.files() == before
    send("PATCH", "a?append", x[3:]).raise_for_status()
    assert_same(place.dataset("d.zarr", consolidated=True).a.values, x)
    send("PUT", "a?overwrite&dims=t,x", -x[1:]).raise_for_status()
    assert_same(place.dataset("d.zarr", consolidated=True).a.values, -x[1:])
