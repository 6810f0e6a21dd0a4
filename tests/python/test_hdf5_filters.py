"""The filters of HDF5 are undone as h5py and hdf5plugin undo them."""

import itertools
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t, h5z

from harness.hdf5 import LIBVERS, NUMBERS, assert_as_h5py, sample, some_chunks, some_shape
from harness.mounts import Folder, refused

FILTERS: dict[str, Any] = {
    "deflate": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    "all three": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "shuffled lzf": {"compression": "lzf", "shuffle": True},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=96),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle in blocks": hdf5plugin.Bitshuffle(nelems=24, cname="none"),
    "bitshuffle lz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bitshuffle lz4 in blocks": hdf5plugin.Bitshuffle(nelems=8, cname="lz4"),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "zstd": hdf5plugin.Zstd(),
    "blosc": hdf5plugin.Blosc(),
    "bzip2": hdf5plugin.BZip2(),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters(data: Folder, name: str, seed: int) -> None:
    rng = np.random.default_rng([seed, *name.encode()])
    with h5py.File(data / "a.h5", "w", libver=LIBVERS[rng.integers(2)]) as file:
        for code in [*NUMBERS, "f2", "c16"]:
            x = sample(rng, some_shape(rng, 9), rng.choice(["<", ">"]) + code)
            file.create_dataset(code, data=x, chunks=some_chunks(rng, x.shape), **FILTERS[name])
        # Several blocks with a remainder, a chunk that no filter can shrink, and sums that are all ones.
        long = {"runs": sample(rng, (30_011,), "u2"), "noise": rng.integers(0, 256, 5001, "u1")}
        long |= {"zeros": np.zeros(9001, "i4"), "ones": np.full(600_000, -1, "i2")}
        for path, x in long.items():
            file.create_dataset(path, data=x, chunks=x.shape, **FILTERS[name])
    assert assert_as_h5py(data, "a.h5") == 16


@pytest.mark.parametrize("coding", ["nn", "ec"])
def test_szip(data: Folder, coding: str, seed: int) -> None:
    """Each kind of data calls for another of the coder's options."""
    rng = np.random.default_rng(seed)
    shape = (7, 1100)
    kinds = {
        "walk": rng.integers(-9, 10, shape).cumsum(axis=1),
        "small": rng.integers(0, 30, shape),
        "rare": rng.random(shape) < 0.1,
        "zeros": (rng.random(shape) < 0.004) * 100,
        "mixed": np.where(np.arange(1100) < 200, rng.integers(-(2**31), 2**31, shape), -1),
    }
    with h5py.File(data / "a.h5", "w") as file:
        for (kind, x), code in itertools.product(kinds.items(), ["u1", "<i2", ">u2", "i4", ">f4", "f8"]):
            file.create_dataset(
                f"{kind}_{len(file)}",
                data=x.astype(code),
                chunks=(rng.integers(4, 8), rng.choice([9, 100, 1024, 1100])),
                compression="szip",
                compression_opts=(coding, int(rng.choice([2, 8, 10, 16, 32]))),
            )
    assert assert_as_h5py(data, "a.h5") == 30


def test_scale_offset(data: Folder, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with h5py.File(data / "a.h5", "w") as file:
        for code, order, fill in itertools.product(NUMBERS, "<>", [None, 7]):
            dtype = np.dtype(order + code)
            small = rng.uniform(0 if dtype.kind == "u" else -50, 60, 40).astype(dtype)
            x = np.concatenate(
                [small, np.full(20, 7), np.full(20, 9), sample(rng, (30,), dtype)],
                dtype=dtype,
                casting="unsafe",
            )
            for setting in [0, 3] if dtype.kind == "f" else [0, 5, 8 * dtype.itemsize]:
                file.create_dataset(
                    f"x{len(file)}", data=x, chunks=(20,), scaleoffset=setting, fillvalue=fill
                )
    assert assert_as_h5py(data, "a.h5") == 112


@pytest.mark.parametrize("is_packed", [False, True])
def test_integers_with_unused_bits(data: Folder, is_packed: bool, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with h5py.File(data / "a.h5", "w") as file:
        for code, order in itertools.product(NUMBERS[:8], "<>"):
            dtype = np.dtype(order + code)
            bits = 8 * dtype.itemsize
            for precision in [int(rng.integers(bits // 2, bits)), bits]:
                kind = h5t.py_create(dtype).copy()
                kind.set_precision(precision)
                kind.set_offset(int(rng.integers(bits - precision + 1)))
                properties = h5p.create(h5p.DATASET_CREATE)
                properties.set_chunk((13,))
                properties.set_fill_value(np.array(-2 if dtype.kind == "i" else 2))
                if is_packed:
                    properties.set_filter(h5z.FILTER_NBIT)
                x = h5d.create(file.id, b"x%d" % len(file), kind, h5s.create_simple((60,)), properties)
                h5py.Dataset(x)[:30] = sample(rng, (30,), dtype) >> (bits - precision)
    assert assert_as_h5py(data, "a.h5") == 32


def test_a_wrong_checksum_is_found(data: Folder) -> None:
    with h5py.File(data / "a.h5", "w") as file:
        offset = (
            file.create_dataset("x", data=np.arange(99), fletcher32=True).id.get_chunk_info(0).byte_offset
        )
    content = bytearray((data / "a.h5").read_bytes())
    content[offset + 50] ^= 1
    (data / "a.h5").write_bytes(content)
    with refused("unavailable", match="fletcher32 checksum is wrong"):
        data.load("a.h5/x")


def test_other_filters_are_refused_by_name(data: Folder) -> None:
    others = {
        "ZFP": hdf5plugin.Zfp(),
        "Blosc2": hdf5plugin.Blosc2(),
        "Snappy": hdf5plugin.Blosc(cname="snappy"),
    }
    with h5py.File(data / "a.h5", "w") as file:
        for number, options in enumerate(others.values()):
            file.create_dataset(f"x{number}", data=np.zeros(999), **options)
    for number, name in enumerate(others):
        with refused("invalid_argument", match=name):
            data.load(f"a.h5/x{number}")
