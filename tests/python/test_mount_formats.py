"""What zarr-python, xarray and NumPy wrote loads with the values that they read."""

import shutil

import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)

from harness import BFLOAT16, DTYPES, assert_same, stores, wire
from harness.mounts import chunks_read, refused
from harness.oracle import tally
from harness.reference import evaluate
from harness.stores import native, sample

SHAPE, CHUNKS = (11, 14, 9), (4, 5, 3)
V2 = {"zarr_format": 2}
METADATA = {2: ".zarray", 3: "zarr.json"}
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != BFLOAT16]
PROGRAMS = [
    "x",
    "x[3:10, 4:11, 2:8]",
    "x[::-3, 1::6, -1]",
    "x[10, 13, 8]",
    "x[4:4]",
    "x.transpose(1, 2, 0)[2:]",
    "x.reshape(-1)[100:700:7]",
    "take(x, [13, 0, 0, 6], axis=1)",
    "take(x, [1385, 2, 700])",
    "x[[0, 10], :, [8, 1]]",
    "x[x > 0]",
    "x.max(axis=(0, 2))",
    "sort(x, axis=0)",
]

LAYOUTS = {
    "v3": {},
    "v3-plain": {"compressors": None},
    "v3-gzip": {"compressors": GzipCodec()},
    "v3-zstd-checksum": {"compressors": ZstdCodec(checksum=True)},
    "v3-blosc": {"compressors": BloscCodec()},
    "v3-blosc-bitshuffle": {"compressors": BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "v3-crc32c": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "v3-big-endian": {"serializer": BytesCodec(endian="big")},
    "v3-transposed": {"filters": TransposeCodec(order=(1, 2, 0))},
    "v3-dotted-keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "v3-v2-keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "v3-sharded": {"shards": (8, 10, 6)},
    "v3-sharded-transposed": {"shards": (8, 5, 9), "filters": TransposeCodec(order=(2, 0, 1))},
    "v3-index-first": {
        "serializer": ShardingCodec(chunk_shape=(2, 5, 1), index_location="start"),
        "compressors": None,
    },
    "v2": V2,
    "v2-plain": {**V2, "compressors": None},
    "v2-zlib": {**V2, "compressors": numcodecs.Zlib()},
    "v2-gzip": {**V2, "compressors": numcodecs.GZip()},
    "v2-zstd": {**V2, "compressors": numcodecs.Zstd()},
    "v2-blosc-zlib": {**V2, "compressors": numcodecs.Blosc("zlib", shuffle=numcodecs.Blosc.NOSHUFFLE)},
    "v2-blosclz": {**V2, "compressors": numcodecs.Blosc("blosclz", shuffle=numcodecs.Blosc.AUTOSHUFFLE)},
    "v2-fortran": {**V2, "order": "F"},
    "v2-nested-keys": {**V2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}

each_format = pytest.mark.parametrize("zarr_format", [2, 3])


def assert_programs_agree(data, name, x):
    with tally() as case:
        for expr in PROGRAMS:
            with case():
                assert_same(data.load(name, expr), evaluate(expr, {"x": x}))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_zarrs_values(data, layout):
    # Small values, so that blosc compresses them rather than copying them.
    stores.write(data / "a.zarr", sample(SHAPE, np.int8).astype(np.int64), CHUNKS, **LAYOUTS[layout])
    assert_programs_agree(data, "a.zarr", stores.read(data / "a.zarr"))


@pytest.mark.parametrize(("zarr_format", "order"), [(2, "<"), (2, ">"), (3, "<"), (3, ">")])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_every_dtype_loads_in_either_byte_order(data, dtype, zarr_format, order):
    x = sample((5, 7), np.dtype(dtype).newbyteorder(order))
    endian = {"serializer": BytesCodec(endian="big")} if (zarr_format, order) == (3, ">") else {}
    stores.write(data / "a.zarr", x, (3, 4), zarr_format=zarr_format, **endian)
    assert_same(data.load("a.zarr"), native(x))
    assert data.describe("a.zarr")["dtype"] == dtype


@each_format
@pytest.mark.parametrize(
    ("shape", "chunks"), [((), ()), ((0, 3), (2, 2)), ((5,), (100,)), ((2, 3, 1, 2, 3), (1, 2, 1, 2, 2))]
)
def test_odd_shapes_load(data, zarr_format, shape, chunks):
    x = sample(shape)
    stores.write(data / "a.zarr", x, chunks, zarr_format=zarr_format)
    assert_same(data.load("a.zarr"), x)


@pytest.mark.parametrize("options", [V2, {}, {"shards": (4, 6)}], ids=["v2", "v3", "sharded"])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("int16", -7),
        ("uint64", 2**64 - 1),
        ("bool", True),
        ("float16", 0.5),
        ("float32", np.nan),
        ("float64", -np.inf),
        ("complex64", 1 - 2j),
        ("int32", None),
    ],
)
def test_missing_chunks_hold_the_fill_value_which_masks_nothing(data, options, dtype, fill):
    path = data / "a.zarr"
    array = zarr.create_array(path, shape=(9, 10), chunks=(2, 3), dtype=dtype, fill_value=fill, **options)
    array[1:3, 2:5] = sample((2, 3), dtype)
    assert_same(data.load("a.zarr"), stores.read(path))


@each_format
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("int16", "0"),
        ("int16", " -7"),
        ("int16", 3.0),
        ("uint64", "18446744073709551615"),
        ("float32", "0"),
        ("float32", "-0"),
        ("float32", "nan"),
        ("float64", "-inf"),
        ("float64", "-9999.9"),
        ("float16", "1e3"),
    ],
)
def test_a_fill_value_in_another_spelling_is_read_as_zarr_python_reads_it(data, zarr_format, dtype, fill):
    path = data / "a.zarr"
    zarr.create_array(path, shape=(4,), chunks=(2,), dtype=dtype, zarr_format=zarr_format)[:2] = 5
    stores.amend(path / METADATA[zarr_format], fill_value=fill)
    assert data.load("a.zarr").tobytes() == stores.read(path).tobytes()


@pytest.mark.parametrize(("dtype", "fill"), [("float64", "0x3fc00000"), ("float32", "0x3e00")])
def test_a_fill_value_may_be_the_bits_of_another_float(data, dtype, fill):
    zarr.create_array(data / "a.zarr", shape=(4,), dtype=dtype)
    stores.amend(data / "a.zarr/zarr.json", fill_value=fill)
    assert_same(data.load("a.zarr"), stores.read(data / "a.zarr"))


@pytest.mark.parametrize("fill", [1.5, "1.5", "nan", "40000", ""])
def test_a_fill_value_that_the_dtype_cannot_hold_is_refused(data, fill):
    zarr.create_array(data / "a.zarr", shape=(4,), dtype="int16")
    stores.amend(data / "a.zarr/zarr.json", fill_value=fill)
    with refused("invalid_argument", match="fill_value"):
        data.load("a.zarr")


@pytest.mark.parametrize("null", [False, True], ids=["absent", "null"])
def test_nested_v2_keys_need_no_separator_in_the_metadata(data, null):
    x = sample(SHAPE, np.int32)
    # zarr-python leaves this chunk out.
    x[:4, :5, :3] = 0
    stores.write_nested_without_separator(data / "a.zarr", x, CHUNKS)
    if null:
        stores.amend(data / "a.zarr/.zarray", dimension_separator=None)
    assert_programs_agree(data, "a.zarr", x)


@each_format
def test_strings_are_refused_and_spoil_nothing_beside_them(data, zarr_format):
    group = zarr.create_group(data / "g.zarr", zarr_format=zarr_format)
    group.create_array("labels", shape=(2,), dtype=str)[:] = ["a", "b"]
    group.create_array("values", data=np.arange(3))
    with refused("invalid_argument", "unsupported_dtype"):
        data.load("g.zarr/labels")
    assert_same(data.load("g.zarr/values"), np.arange(3))
    assert "g.zarr/values" in data.names()


ENCODINGS = {
    "plain": {},
    "float-fill": {"dtype": "float32", "_FillValue": -9999.0},
    "float-missing": {"dtype": "float32", "missing_value": 1e20, "_FillValue": None},
    "int8-fill": {"dtype": "int8", "_FillValue": -128},
    "int32-fill": {"dtype": "int32", "_FillValue": -1},
    "int16-missing": {"dtype": "int16", "missing_value": -999},
    "packed": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 60.15, "_FillValue": -32767},
    "packed-uint8": {"dtype": "uint8", "scale_factor": 0.5, "add_offset": 1.0, "_FillValue": 255},
    "packed-int32": {"dtype": "int32", "scale_factor": 1e-5, "add_offset": 3.0, "_FillValue": 0},
    "scale-only": {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -1},
    "offset-only": {"dtype": "int16", "add_offset": 0.25, "_FillValue": -1},
    "scaled-float": {"dtype": "float32", "scale_factor": 0.3, "add_offset": 2.0},
    "unsigned": {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.5, "_FillValue": -1},
}


@each_format
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_what_xarray_wrote_gives_xarrays_values(data, zarr_format, encoding):
    x = np.random.default_rng(0).uniform(5, 120, (7, 9))
    x[1, ::2] = x[4:, 4:8] = np.nan
    xarray.Dataset({"t": (("y", "x"), x)}).to_zarr(
        data / "d.zarr",
        zarr_format=zarr_format,
        consolidated=False,
        encoding={"t": {"chunks": (4, 4), **ENCODINGS[encoding]}},
    )
    expected = stores.dataset(data / "d.zarr")["t"].values
    assert_same(data.load("d.zarr/t"), expected)
    assert_same(data.load("d.zarr/t", "x[1:, ::-2]"), expected[1:, ::-2])
    assert_same(data.load("d.zarr/t", "nanmean(x)"), np.nanmean(expected), ulps=8)
    assert_same(data.load("d.zarr/t", "load(name, decode=False)"), stores.read(data / "d.zarr/t"))
    assert data.describe("d.zarr/t")["dtype"] == expected.dtype.name


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@each_format
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"scale_factor": 0.5},
        {"_Unsigned": "true"},
        {"missing_value": [-3, 4]},
        {"missing_value": 2, "_FillValue": -1},
    ],
    ids=lambda attrs: "+".join(attrs) or "none",
)
def test_attributes_on_integers_decode_as_in_xarray(data, zarr_format, attrs):
    dataset = xarray.Dataset({"n": ("i", np.arange(-5, 6, dtype=np.int16), attrs)})
    dataset.to_zarr(data / "d.zarr", zarr_format=zarr_format, consolidated=False)
    assert_same(data.load("d.zarr/n"), stores.dataset(data / "d.zarr")["n"].values)


@pytest.mark.parametrize("dims", [None, ["i"]])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("float32", "-9999.0"),
        ("float32", "-9999.9"),
        ("float32", 1e20),
        ("float64", "1e20"),
        ("int16", "-9999"),
    ],
)
def test_a_fill_attribute_in_decimal_masks_that_number(data, dims, dtype, fill):
    stored = np.array([1, float(fill), 3]).astype(dtype)
    stores.write(data / "a.zarr", stored, (2,), attributes={"_FillValue": fill}, dimension_names=dims)
    assert_same(data.load("a.zarr"), np.array([1, np.nan, 3], np.result_type(dtype, np.float32)))


@each_format
@pytest.mark.parametrize(
    ("dtype", "name", "value"),
    [
        ("float32", "_FillValue", "none"),
        ("float32", "_FillValue", [1, 2]),
        ("float32", "_FillValue", "ADwcxg=="),
        ("int16", "_FillValue", 1.5),
        ("float32", "missing_value", "1"),
        ("float32", "missing_value", [1, {}]),
        ("int16", "scale_factor", "0.5"),
        ("int16", "add_offset", [1, 2]),
        ("int16", "_Unsigned", True),
        ("bool", "missing_value", 0),
    ],
)
def test_a_packing_attribute_that_is_not_understood_allows_only_the_stored_numbers(
    data, zarr_format, dtype, name, value
):
    stored = np.arange(4).astype(dtype)
    stores.write(data / "a.zarr", stored, (2,), attributes={name: value}, zarr_format=zarr_format)
    with refused("invalid_argument", match=f"decode=False.*{name}"):
        data.load("a.zarr")
    assert data.describe("a.zarr")["attrs"] == {name: value}
    assert_same(data.server.run("load(name, decode=False)", name=f"{data.prefix}a.zarr"), stored)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@each_format
def test_a_dataset_in_a_group_has_its_coordinates_flags_and_times(data, zarr_format):
    times = np.arange("2020-01-01", "2020-01-06", dtype="datetime64[D]").astype("datetime64[ns]")
    variables = {
        "t2m": (("time", "lat"), sample((5, 3)), {"units": "K", "levels": [1, 2]}),
        "land": ("lat", [True, False, True]),
        "lead": ("time", times - times[0]),
        "height": ((), 2.0),
    }
    dataset = xarray.Dataset(variables, {"time": times, "lat": [-10.0, 0.0, 10.0]})
    path = data / "d.zarr"
    dataset.to_zarr(path, group="run/1", zarr_format=zarr_format, encoding={"t2m": {"chunks": (2, 3)}})
    expected = stores.dataset(path, group="run/1").variables
    assert data.names() == sorted(f"d.zarr/run/1/{name}" for name in expected)
    for name, variable in expected.items():
        undecoded = data.server.run(
            "load(name, decode_times=False)", name=f"{data.prefix}d.zarr/run/1/{name}"
        )
        assert_same(undecoded, variable.values)
    described = data.describe("d.zarr/run/1/t2m")
    assert (described["dims"], described["chunks"]) == (["time", "lat"], [2, 3])
    assert described["attrs"].items() >= {"units": "K", "levels": [1, 2]}.items()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<i2", ">f8"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpys_files_give_numpys_values(data, save, dtype, order):
    x = np.asarray(sample(SHAPE, dtype), order=order)
    if save is np.save:
        save(data / "a.npy", x)
    else:
        save(data / "a.npz", before=np.arange(3), x=x, after=np.arange(4))
    assert_programs_agree(data, "a.npy" if save is np.save else "a.npz/x", native(x))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_npy_files_of_every_dtype_and_version_load(data, dtype):
    for version, shape in enumerate([(), (0, 2), (3, 4)], 1):
        x = sample(shape, dtype)
        with (data / f"{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, x, (version, 0))
        assert_same(data.load(f"{version}.npy"), x)


@pytest.mark.parametrize("x", [np.array([{}]), np.array(["a"]), np.zeros(2, "i4,f4")], ids=["O", "U", "V"])
def test_pickles_strings_and_records_are_refused(data, x):
    np.save(data / "a.npy", x)
    np.savez(data / "b.npz", x=x)
    for name in ("a.npy", "b.npz/x"):
        with refused("invalid_argument", "unsupported_dtype"):
            data.load(name)


@pytest.mark.parametrize("options", [V2, {}, {"shards": (40, 40)}], ids=["v2", "v3", "sharded"])
@pytest.mark.parametrize(
    ("expr", "touched"),
    [
        ("x[12, 34]", 1),
        ("x[15:25, 18:22]", 4),
        ("(x * 2 + 1)[31]", 8),
        ("x.T[5, ::40]", 2),
        ("take(x, [71, 3, 4, 70], axis=0)", 16),
        ("take(x, [0, 6399, 1])", 2),
        ("x[[0, 79, 1], [0, 79, 1]]", 2),
        ("x.max(axis=0)[:10]", 8),
        ("x.shape[0] + arange(2)", 0),
    ],
)
def test_a_selection_decodes_only_its_chunks(data, options, expr, touched):
    x = sample((80, 80))
    stores.write(data / "a.zarr", x, (10, 10), **options)
    before = chunks_read(data.server)
    assert_same(data.load("a.zarr", expr), evaluate(expr, {"x": x}))
    assert chunks_read(data.server) - before == touched


@pytest.mark.parametrize("options", [{"compressors": None}, {"shards": (4, 4)}], ids=["plain", "sharded"])
def test_a_change_between_requests_is_noticed(data, options):
    x, path = sample((8, 8)), data / "a.zarr"
    array = stores.write(path, x, (2, 2), **options)
    assert_same(data.load("a.zarr"), x)
    array[:2, :2] = 1
    assert_same(data.load("a.zarr"), stores.read(path))
    (path / "c/1/1").unlink()
    assert_same(data.load("a.zarr"), stores.read(path))
    array[4:, 4:] = 2
    assert_same(data.load("a.zarr"), stores.read(path))
    array.resize((9, 6))
    assert_same(data.load("a.zarr"), stores.read(path))
    shutil.rmtree(path)
    with refused("not_found"):
        data.load("a.zarr")


def test_an_npy_file_rewritten_in_place_is_noticed(data):
    versions = set()
    for seed in range(3):
        x = sample((50, 50), seed=seed)
        (data / "a.npy").write_bytes(wire.encode(x))
        assert_same(data.load("a.npy"), x)
        versions.add(data.describe("a.npy")["version"])
    assert len(versions) == 3
