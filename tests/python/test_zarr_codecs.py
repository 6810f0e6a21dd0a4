"""Zarr's filters, compressors, checksums and shards give zarr-python's values."""

import itertools
import json
import lzma
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import pytest

from harness import Refusal, Server, assert_same, stores
from harness.dtypes import Array
from harness.mounts import Folder, refused
from harness.stores import sample
from test_damage import flipped, overwritten, with_an_odd_value

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::RuntimeWarning")

Codec = dict[str, Any]

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f2", "f4", "f8"]
DELTA, X86 = {"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_X86}
BYTE_CODECS: list[Codec] = [
    {"id": "lz4"},
    {"id": "bz2", "level": 9},
    {"id": "zlib"},
    {"id": "lzma", "preset": 0},
    {"id": "lzma", "check": lzma.CHECK_SHA256, "filters": [DELTA, {"id": lzma.FILTER_LZMA2, "preset": 0}]},
    {"id": "lzma", "format": lzma.FORMAT_ALONE, "preset": 0},
    {
        "id": "lzma",
        "format": lzma.FORMAT_RAW,
        "filters": [X86, DELTA, {"id": lzma.FILTER_LZMA2, "preset": 0}],
    },
    {
        "id": "lzma",
        "format": lzma.FORMAT_RAW,
        "filters": [{"id": lzma.FILTER_LZMA1, "preset": 0, "lc": 1, "lp": 2}],
    },
    {"id": "fletcher32"},
    *({"id": name} for name in ("adler32", "crc32", "crc32c")),
    *({"id": name, "location": at} for name in ("adler32", "crc32", "crc32c") for at in ("start", "end")),
]
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}
GZIP = {"name": "gzip", "configuration": {"level": 1}}
CRC = {"name": "crc32c"}


def in_v3(codec: Codec) -> Codec:
    return {
        "name": f"numcodecs.{codec['id']}",
        "configuration": {k: v for k, v in codec.items() if k != "id"},
    }


def in_v2(codecs: list[Codec]) -> list[Any] | None:
    return [numcodecs.get_codec(codec) for codec in codecs] or None


def transpose(*order: int) -> Codec:
    return {"name": "transpose", "configuration": {"order": order}}


def shard(chunks: tuple[int, ...], *codecs: Codec, **settings: Any) -> Codec:
    settings = {"chunk_shape": chunks, "codecs": codecs, "index_codecs": [BYTES, CRC], **settings}
    return {"name": "sharding_indexed", "configuration": settings}


def write(
    path: Path, x: Array, version: int, filters: list[Codec], later: list[Codec], rng: random.Random
) -> None:
    """In v2 all but the last codec are filters, and the chunks have either order."""
    chunks = tuple(rng.randint(1 + length // 3, length) for length in x.shape)
    if version == 2:
        options = {"filters": in_v2(filters + later[:-1]), "compressors": in_v2(later[-1:])}
        stores.write(path, x, chunks, zarr_format=2, order=rng.choice("CF"), **options)
    else:
        shards = rng.choice([None, tuple(2 * length for length in chunks)])
        stores.write(
            path, x, chunks, shards=shards, filters=map(in_v3, filters), compressors=map(in_v3, later)
        )


def shape_of(rng: random.Random) -> tuple[int, ...]:
    return rng.choice([(rng.randint(1, 3000),), (rng.randint(1, 50), 30), (3, rng.randint(1, 9), 5)])


def assert_identical(data: Folder, name: str) -> None:
    found, expected = data.load(name), stores.read(data / name)
    np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_codecs_of_bytes_follow_each_other_in_any_order(data: Folder, version: int, seed: int) -> None:
    rng = random.Random(f"{version} {seed}")
    for number, codec in enumerate(BYTE_CODECS):
        dtype = np.dtype(rng.choice("<>") + rng.choice([*INTEGERS, *FLOATS, "c8", "?"]))
        shuffles = [{"id": "shuffle", "elementsize": dtype.itemsize}] * rng.randint(0, 1)
        others = rng.sample(BYTE_CODECS, rng.randint(0, 2))
        others.insert(rng.randint(0, len(others)), codec)
        x = sample(shape_of(rng), dtype, number)
        write(data / f"{number}.zarr", x, version, [], shuffles + others, rng)
        assert_same(data.load(f"{number}.zarr"), stores.native(x))


def deltas(dtype: str, astype: str) -> list[Codec]:
    return [{"id": "delta", "dtype": dtype, "astype": astype}]


def scaled(dtype: str, astype: str) -> list[Codec]:
    scale, offset = (7, 3) if np.dtype(dtype).kind != "f" else (3.3, 0.1)
    return [{"id": "fixedscaleoffset", "scale": scale, "offset": offset, "dtype": dtype, "astype": astype}]


def cast(dtype: str, astype: str) -> list[Codec]:
    return [{"id": "astype", "decode_dtype": dtype, "encode_dtype": astype}]


def quantized(dtype: str, astype: str) -> list[Codec]:
    return [{"id": "quantize", "digits": 1, "dtype": dtype, "astype": astype}]


def scaled_deltas(dtype: str, astype: str) -> list[Codec]:
    return scaled(dtype, astype) + deltas(astype, astype)


NUMBERS = list(itertools.product(INTEGERS + FLOATS, repeat=2))
FILTERS = {
    deltas: [*NUMBERS, ("c8", "c8"), ("c16", "c8")],
    scaled: NUMBERS,
    cast: [*NUMBERS, ("?", "u1"), ("i2", "?"), ("c16", "c8")],
    quantized: list(itertools.product(FLOATS, repeat=2)),
    scaled_deltas: list(itertools.product(FLOATS, INTEGERS)),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("make", FILTERS, ids=lambda make: make.__name__)
def test_filters_of_numbers_round_as_numcodecs_does(
    data: Folder, make: Callable[[str, str], list[Codec]], version: int, seed: int, effort: int
) -> None:
    rng = random.Random(f"{make.__name__} {version} {seed}")
    pairs = FILTERS[make]
    if version == 3:
        # zarr-python cannot then read quantized floats of another type, or single bytes stored wider.
        pairs = [(a, b) for a, b in pairs if a == b or (make is not quantized and np.dtype(a).itemsize > 1)]
    for pair in rng.sample(pairs, min(len(pairs), 20 * effort)):
        dtype, astype = ((rng.choice("<>") if version == 2 else "<") + code for code in pair)
        values = np.random.default_rng(rng.getrandbits(32)).uniform(3, 20, shape_of(rng))
        # A total that leaves the range of an integer is undefined where NumPy computes it in floats.
        is_undefined = make is deltas and np.result_type(*pair).kind == "f" and not set(pair) <= set(FLOATS)
        values = np.sort(values, axis=None) if is_undefined else values
        x = (values * (1 + 2j) if pair[0][0] == "c" else values).astype(dtype)
        name = "-".join(pair)
        if is_undefined:
            filters = make(dtype, astype)
            codecs = in_v2(filters) if version == 2 else [in_v3(each) for each in filters]
            stores.write(data / name, x, x.shape, zarr_format=version, filters=codecs)
        else:
            write(
                data / name,
                x,
                version,
                make(dtype, astype),
                rng.sample(BYTE_CODECS[:1], rng.randint(0, 1)),
                rng,
            )
        assert_identical(data, name)


@pytest.mark.parametrize("version", [2, 3])
def test_deltas_wrap_around_and_bits_are_packed_and_rounded(data: Folder, version: int, seed: int) -> None:
    rng = random.Random(f"{version} {seed}")
    cases = [(code, deltas(code, code)) for code in INTEGERS]
    cases += [(code, [{"id": "bitround", "keepbits": 3}]) for code in FLOATS]
    cases += [("f4", [{"id": "bitround", "keepbits": 5}, *deltas("i4", "i4")])]
    cases += [("?", [{"id": "packbits"}])] * 4
    for number, (code, filters) in enumerate(cases):
        write(data / str(number), sample(shape_of(rng), code, number), version, filters, [], rng)
        assert_identical(data, str(number))


SHARDS = {
    "transposed": [transpose(1, 2, 0), shard((2, 3, 1), BYTES)],
    "transposed twice": [transpose(2, 0, 1), shard((2, 3, 2), transpose(1, 0, 2), BIG, GZIP)],
    "checked": [shard((3, 2, 6), BYTES), CRC],
    "compressed": [shard((1, 1, 2), BIG, GZIP, index_location="start"), GZIP, CRC],
    "transposed and compressed": [transpose(2, 0, 1), shard((2, 3, 2), transpose(0, 2, 1), BYTES), GZIP],
    "nested": [shard((3, 6, 6), shard((1, 2, 3), transpose(2, 1, 0), BIG, GZIP))],
    "nested and compressed": [shard((3, 6, 2), transpose(1, 0, 2), shard((3, 3, 1), BYTES), GZIP)],
    "filtered": [in_v3(cast("f4", "f8")[0]), shard((2, 3, 6), BYTES)],
    "filtered inside": [shard((2, 3, 6), in_v3(cast("f4", "f2")[0]), transpose(2, 0, 1), BYTES)],
}


def write_codecs(path: Path, x: Array, codecs: list[Codec]) -> None:
    """It leaves out some shards, and some chunks of others."""
    at = next(at for at, codec in enumerate(codecs) if codec["name"] == "sharding_indexed")
    x = x.copy()
    x[:9, :8] = 7
    stores.write(
        path,
        x,
        (6, 6, 6),
        fill_value=7,
        filters=codecs[:at],
        serializer=codecs[at],
        compressors=codecs[at + 1 :],
    )


@pytest.mark.parametrize("kind", SHARDS)
def test_codecs_around_a_shard(data: Folder, kind: str) -> None:
    write_codecs(data / "a.zarr", sample((13, 11, 8)), SHARDS[kind])
    assert_identical(data, "a.zarr")
    assert_same(data.load("a.zarr", "x[10, 3:9, ::5]"), stores.read(data / "a.zarr")[10, 3:9, ::5])


@pytest.mark.parametrize("name", ["adler32", "crc32", "crc32c", "fletcher32"])
def test_a_wrong_checksum_is_refused(data: Folder, name: str) -> None:
    stores.write(data / "a.zarr", sample((8,)), (8,), zarr_format=2, compressors={"id": name})
    content = bytearray((data / "a.zarr/0").read_bytes())
    content[10] ^= 1
    (data / "a.zarr/0").write_bytes(content)
    with refused("unavailable", match=f"{name} checksum"):
        data.load("a.zarr")


@pytest.mark.parametrize(
    ("says", "codecs"),
    [
        ("numcodecs.pcodec", [in_v3({"id": "pcodec"})]),
        ("jenkins_lookup3", [BYTES, in_v3({"id": "jenkins_lookup3"})]),
        ("byte order", [in_v3(deltas("<i4", "<i4")[0]), BIG]),
        ("of float32 on an array of int32", [in_v3(deltas("f4", "f4")[0]), BYTES]),
        ('dtype "U1"', [in_v3(cast("i4", "U1")[0]), BYTES]),
        ("flattens", [in_v3(deltas("i4", "i4")[0]), transpose(1, 0), BYTES]),
        ("raw lzma", [BYTES, in_v3({"id": "lzma", "format": 3, "filters": [DELTA]})]),
        ("location", [BYTES, in_v3({"id": "crc32", "location": "middle"})]),
    ],
)
def test_what_cannot_be_decoded_is_refused_by_name(data: Folder, says: str, codecs: list[Codec]) -> None:
    stores.write(data / "a.zarr", sample((4, 4), np.int32), (4, 4))
    stores.amend(data / "a.zarr/zarr.json", codecs=codecs)
    with refused("invalid_argument", match=says):
        data.load("a.zarr")


@pytest.mark.parametrize(
    "codec",
    [{"id": "lzma"}, {"id": "lzma", "format": lzma.FORMAT_ALONE}, {"id": "bz2"}, {"id": "lz4"}],
    ids=["xz", "lzma", "bz2", "lz4"],
)
def test_memory_follows_the_chunk_and_not_its_stream(
    start_server: Callable[..., Server], tmp_path: Path, codec: Codec
) -> None:
    x = np.arange(1000, dtype=np.uint8)
    array = stores.write(tmp_path / "a.zarr", x, x.shape, zarr_format=2, compressors=codec)
    server, chunk = start_server("--memory", "32MiB", "--mount", f"m={tmp_path}"), tmp_path / "a.zarr/0"
    if codec.get("format") == lzma.FORMAT_ALONE:
        # A dictionary of 3 GiB.
        chunk.write_bytes(chunk.read_bytes()[:4] + b"\xc0" + chunk.read_bytes()[5:])
    assert_same(server.get("m/a.zarr"), x)
    chunk.write_bytes(array.compressors[0].encode(bytes(1 << 20)))
    with refused("unavailable", match="past its declared size"):
        server.get("m/a.zarr")


def test_damaged_stores_are_answered_or_refused(
    start_server: Callable[..., Server], tmp_path: Path, seed: int, effort: int
) -> None:
    rng, x = random.Random(seed), np.round(sample((6, 6, 6)) * 9)
    originals = tmp_path / "originals"
    filters = [deltas("f4", "i2"), scaled_deltas("f4", "i4"), [*cast("f4", "?"), {"id": "packbits"}]]
    for number, codecs in enumerate([[codec] for codec in BYTE_CODECS[:10]] + filters):
        stores.write(
            originals / str(number), x, x.shape, zarr_format=2, filters=in_v2(codecs), compressors=None
        )
    for kind, codecs in SHARDS.items():
        at = next(at for at, codec in enumerate(codecs) if codec["name"] == "sharding_indexed")
        options = {"filters": codecs[:at], "serializer": codecs[at], "compressors": codecs[at + 1 :]}
        stores.write(originals / kind, x, x.shape, **options)

    names = [str(number) for number in range(600 * effort)]
    for name in names:
        original = rng.choice(sorted(originals.iterdir()))
        is_v2 = (original / ".zarray").exists()
        keys = (".zarray", "0.0.0") if is_v2 else ("zarr.json", "c/0/0/0")
        metadata, chunk = ((original / key).read_bytes() for key in keys)
        if rng.random() < 0.3:
            fields, field = json.loads(metadata), "filters" if is_v2 else "codecs"
            fields[field] = json.loads(with_an_odd_value(json.dumps(fields[field]), rng))
            metadata = json.dumps(fields).encode()
        else:
            chunk = rng.choice(
                [flipped(chunk, rng), overwritten(chunk, rng), chunk[: rng.randrange(len(chunk))]]
            )
        for key, content in zip(keys, (metadata, chunk), strict=True):
            (tmp_path / name / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / key).write_bytes(content)

    server = start_server("--memory", "32MiB", "--mount", f"m={tmp_path}")
    outcomes: Counter[str] = Counter()
    for name in names:
        try:
            assert server.get(f"m/{name}").shape == x.shape
            outcomes["read"] += 1
        except Refusal as refusal:
            outcomes[refusal.code] += 1
    assert set(outcomes) - {"too_large"} == {"read", "invalid_argument", "unavailable"}, outcomes
