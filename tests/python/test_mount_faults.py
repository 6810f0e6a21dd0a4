"""Files that are damaged, hostile, or changed under a read give an error, and never a wrong answer."""

import io
import os
import shutil
import struct
import zipfile

import httpx
import numcodecs
import numpy as np
import pyarrow as pa
import pytest
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec

from harness import Server, assert_same, stores, wire
from harness.drills import MIB, peak_rss
from harness.mounts import Folder, refused, streaming
from harness.stores import sample

X = sample((8, 64), np.int8).astype(np.int32)
BAD_FILE = ("invalid_argument", "unavailable", "too_large")
BOMB_BYTES = 192 * MIB


@pytest.fixture
def tight(tmp_path):
    """A folder that a server with little memory has mounted."""
    with Server("--mount", f"m={tmp_path}", "--memory", "64MiB", "--threads", "2") as server:
        yield Folder(server, tmp_path, "m/")
        assert peak_rss(server) < 128 * MIB
        assert server.run("arange(4).sum()") == 6


def halve(file):
    os.truncate(file, file.stat().st_size // 2)


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("damage", [halve, lambda file: os.truncate(file, 0)], ids=["halved", "emptied"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": None},
        {"compressors": GzipCodec()},
        {"compressors": BloscCodec()},
        {"shards": (4, 64)},
    ],
    ids=["zstd", "plain", "gzip", "blosc", "sharded"],
)
def test_a_truncated_chunk_fails_only_what_needs_it(data, options, damage):
    stores.write(data / "a.zarr", X, (2, 64), **options)
    damage(data / "a.zarr/c/1/0")
    with refused("unavailable"):
        data.load("a.zarr", "x.sum()")
    assert_same(data.load("a.zarr", "x[:2]"), X[:2])


@pytest.mark.parametrize(
    ("options", "position"),
    [({"compressors": Crc32cCodec()}, 5), ({"shards": (4, 64)}, -12)],
    ids=["chunk", "index"],
)
def test_a_checksum_is_checked(data, options, position):
    stores.write(data / "a.zarr", X, (2, 64), **options)
    flip(data / "a.zarr/c/1/0", position)
    with refused("unavailable"):
        data.load("a.zarr", "x.sum()")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_checksum_of_a_small_npz_member_is_checked(data, save):
    save(data / "a.npz", x=X)
    flip(data / "a.npz", 400)
    with refused("unavailable", "invalid_argument"):
        data.load("a.npz/x")


@pytest.mark.parametrize("length", [4, 2 * 64 * 4 + 4])
def test_a_chunk_that_decodes_to_another_length_is_refused(data, length):
    stores.write(data / "a.zarr", X, (2, 64))
    (data / "a.zarr/c/1/0").write_bytes(numcodecs.Zstd().encode(bytes(length)))
    with refused(*BAD_FILE):
        data.load("a.zarr", "x.sum()")


@pytest.mark.parametrize("entry", [(0, 2**62), (2**64 - 8, 16), (10**6, 512)])
def test_a_shard_index_that_points_outside_is_refused(tight, entry):
    stores.write(tight / "a.zarr", X, (2, 64), shards=(4, 64))
    shard = tight / "a.zarr/c/0/0"
    index = numcodecs.CRC32C(location="end").encode(struct.pack("<4Q", *entry, *entry))
    shard.write_bytes(shard.read_bytes()[: -len(index)] + bytes(index))
    with refused(*BAD_FILE):
        tight.load("a.zarr", "x.sum()")


@pytest.mark.parametrize(
    "fields",
    [
        {"chunks": [0, 64]},
        {"chunks": [2]},
        {"chunks": [2**31, 2**31]},
        {"chunks": [2**15, 2**15]},
        {"shape": [2**62, 2**62]},
        {"shape": [-1, 64]},
        {"shape": [1] * 33, "chunks": [1] * 33},
        {"fill_value": "many"},
        {"zarr_format": 9},
    ],
    ids=str,
)
def test_senseless_metadata_is_refused(tight, fields):
    stores.write(tight / "a.zarr", X, (2, 64), zarr_format=2)
    stores.amend(tight / "a.zarr/.zarray", **fields)
    with refused(*BAD_FILE):
        tight.load("a.zarr", "x.sum()")


@pytest.mark.parametrize("name", ["a.npy", "b.npz/x", "c.zarr"])
def test_a_truncated_file_is_refused_and_the_rest_is_listed(data, name):
    np.save(data / "a.npy", X)
    np.savez(data / "b.npz", x=X)
    stores.write(data / "c.zarr", X, (2, 64))
    np.save(data / "whole.npy", X)
    for file in ("a.npy", "b.npz", "c.zarr/zarr.json"):
        halve(data / file)
    with refused("invalid_argument", "unavailable"):
        data.load(name, "x.sum()")
    assert "whole.npy" in data.names()


def test_a_pipe_is_not_waited_for(data):
    os.mkfifo(data / "a.npy")
    with refused("invalid_argument", "not_found", "unavailable", "permission_denied"):
        data.server.request({"expr": "load(name)", "timeout": 30}, name=f"{data.prefix}a.npy")
    assert data.names() == []


def streamed_zstd(content):
    """A frame that does not say how much it holds."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("codec", "encode"),
    [
        (numcodecs.GZip(1), None),
        (numcodecs.Zlib(1), None),
        (numcodecs.Zstd(1), None),
        (numcodecs.Zstd(1), streamed_zstd),
        (numcodecs.Blosc(), None),
    ],
    ids=["gzip", "zlib", "zstd", "zstd-unsized", "blosc"],
)
def test_a_chunk_that_inflates_past_its_size_is_refused(tight, codec, encode):
    stores.write(tight / "a.zarr", np.ones(2 * MIB, np.uint8), (2 * MIB,), zarr_format=2, compressors=codec)
    bomb = (encode or codec.encode)(bytes(BOMB_BYTES))
    # Its own length does not give it away.
    assert len(bomb) < 2 * MIB
    (tight / "a.zarr/0").write_bytes(bomb)
    with refused(*BAD_FILE):
        tight.load("a.zarr", "x.sum()")


def test_an_npz_member_that_inflates_past_its_size_is_refused(tight):
    member, sink = wire.encode(np.ones(2 * MIB, np.uint8)), io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", member + bytes(BOMB_BYTES))
    true, declared = struct.pack("<I", len(member) + BOMB_BYTES), struct.pack("<I", len(member))
    assert sink.getvalue().count(true) == 2
    (tight / "admits.npz").write_bytes(sink.getvalue())
    (tight / "denies.npz").write_bytes(sink.getvalue().replace(true, declared))
    for name in ("admits.npz/x", "denies.npz/x"):
        with refused(*BAD_FILE):
            tight.load(name, "x.sum()")


def assert_whole_or_aborted(folder, name, length, change):
    """Changes the files early in a reply of ones that is too long for the server to have read ahead."""
    with streaming(folder.server, f"load('{folder.prefix}{name}')") as pieces:
        received = len(next(pieces))
        change()
        try:
            for piece in pieces:
                assert (np.frombuffer(piece, np.uint8) == 1).all()
                received += len(piece)
        except httpx.TransportError:
            assert received < length
        else:
            assert received == length


def rewrite(chunk):
    chunk.unlink()
    chunk.write_bytes(numcodecs.Zstd().encode(np.full(MIB, 2, np.uint8)))


def truncate(chunk):
    # The other chunks are links to the same file.
    content = chunk.read_bytes()
    chunk.unlink()
    chunk.write_bytes(content[:-1])


ZARR_CHANGES = {
    "store-removed": shutil.rmtree,
    "store-moved": lambda path: path.rename(path.with_name("moved")),
    "chunk-removed": lambda path: (path / "c/150").unlink(),
    "chunk-truncated": lambda path: truncate(path / "c/150"),
    "chunks-rewritten": lambda path: [rewrite(path / f"c/{index}") for index in (0, 150)],
}


@pytest.mark.parametrize("change", ZARR_CHANGES)
def test_a_store_that_changes_under_a_reply_never_mixes_into_it(tight, change):
    stores.tiled(tight / "a.zarr", np.ones((1, MIB), np.uint8), np.zeros(160, int))
    assert_whole_or_aborted(tight, "a.zarr", 160 * MIB, lambda: ZARR_CHANGES[change](tight / "a.zarr"))


def test_a_folder_of_older_chunks_that_is_moved_in_never_mixes_into_a_reply(tight):
    for name, value in (("a.zarr", 1), ("b.zarr", 2)):
        stores.tiled(tight / name, np.full((1, MIB), value, np.uint8), np.zeros(160, int))

    def swap():
        (tight / "a.zarr/c").rename(tight / "old")
        (tight / "b.zarr/c").rename(tight / "a.zarr/c")

    assert_whole_or_aborted(tight, "a.zarr", 160 * MIB, swap)


def overwrite_the_end(file):
    with file.open("r+b") as opened:
        opened.seek(-MIB, os.SEEK_END)
        opened.write(bytes(MIB))


def replace(file):
    np.lib.format.open_memmap(file.with_name("new"), "w+", np.uint8, (160 * MIB,))
    file.with_name("new").rename(file)


@pytest.mark.parametrize("change", [os.unlink, halve, overwrite_the_end, replace])
def test_an_npy_file_that_changes_under_a_reply_never_mixes_into_it(tight, change):
    file = tight / "a.npy"
    np.save(file, np.ones(160 * MIB, np.uint8))
    assert_whole_or_aborted(tight, "a.npy", 160 * MIB, lambda: change(file))
    file.unlink(missing_ok=True)


def test_a_write_through_a_memory_map_is_seen(data):
    mapped = np.lib.format.open_memmap(data / "a.npy", "w+", "f8", (4,))
    for value in (1, 2):
        mapped[:] = value
        assert_same(data.load("a.npy"), np.full(4, float(value)))
