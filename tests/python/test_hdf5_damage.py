"""Damaged HDF5 and NetCDF files are read or refused, within the budget and without an internal error."""

import random
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest

from harness import Server, assert_same
from harness.mounts import Folder, refused

MUTANTS = 100
X = (np.arange(240).reshape(12, 20) // 7).astype("i2")


def write_structures(path: Path, libver: str) -> list[str]:
    with h5py.File(path, "w", libver=libver) as file:
        limits = {"fixed": (12, 20), "extensible": (None, 20), "tree": (None, None)}
        for name, maxshape in limits.items():
            file.create_dataset(f"g/{name}", data=X, chunks=(2, 5), maxshape=maxshape, fillvalue=3)
        file["g/scale"] = np.arange(12, dtype="c8")
        file["g/scale"].make_scale("row")
        file["g/fixed"].dims[0].attach_scale(file["g/scale"])
        file["g/tree"].attrs.update({f"a{n}": ["text", n > 4, [1.5, 2]][n % 3] for n in range(10)})
        file.update({f"g/link{n}": h5py.SoftLink("/g/tree") for n in range(6)})
    return ["g/fixed", "g/extensible", "g/link3", "g/scale"]


def write_filters(path: Path) -> list[str]:
    filters: list[Any] = [
        {"compression": "lzf", "shuffle": True},
        {"compression": "szip"},
        {"scaleoffset": 0},
    ]
    filters += [hdf5plugin.LZ4(nbytes=200), hdf5plugin.Bitshuffle(nelems=64), hdf5plugin.BZip2()]
    with h5py.File(path, "w", meta_block_size=0) as file:
        for number, options in enumerate(filters):
            file.create_dataset(f"x{number}", data=X, chunks=X.shape, **options)
        odd = h5py.h5t.IEEE_F32BE.copy()
        odd.set_ebias(100)
        h5py.Dataset(h5py.h5d.create(file.id, b"odd", odd, h5py.h5s.create_simple((3,))))[:] = 1
        return list(file)


def write_netcdf(path: Path, form: Any) -> list[str]:
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("x", "f4", ["x"])[:] = [1, 2, 3]
        file.createVariable("t", "i4", ["t"], chunksizes=[3])[:2] = [1, 2]
        file.createVariable("v", "i2", ["t", "x"], zlib=True)[:] = X[:4, :3]
        file["v"].setncatts({"scale_factor": 0.5, "units": "K"})
    return ["x", "t", "v"]


WRITERS: dict[str, Callable[[Path], list[str]]] = {
    "earliest": partial(write_structures, libver="earliest"),
    "latest": partial(write_structures, libver="latest"),
    "filters": write_filters,
    "classic": partial(write_netcdf, form="NETCDF3_CLASSIC"),
    "cdf5": partial(write_netcdf, form="NETCDF3_64BIT_DATA"),
    "netcdf4": partial(write_netcdf, form="NETCDF4"),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Folder]:
    root = tmp_path_factory.mktemp("damaged")
    with Server("--memory", "64MiB", "--max-result", "1MiB", "--mount", f"m={root}") as server:
        yield Folder(server, root, "m/")


def damaged(original: bytes, used: list[int], rng: random.Random) -> bytes:
    """A file that is cut, has flipped bits, or has an extreme value in a field."""
    if rng.random() < 0.05:
        return original[: rng.randrange(len(original))]
    mutant = bytearray(original)
    for at in rng.sample(used, rng.choice([1, 1, 2, 4])):
        width = min(rng.choice([1, 2, 4, 8]), len(mutant) - at)
        if rng.random() < 0.7:
            mutant[at] ^= 1 << rng.randrange(8)
        else:
            mutant[at : at + width] = rng.choice(
                [bytes(width), b"\xff" * width, b"\xfe" + b"\xff" * (width - 1)]
            )
    return bytes(mutant)


@pytest.mark.parametrize("kind", WRITERS)
def test_damaged_files_are_read_or_refused(small: Folder, kind: str, seed: int, effort: int) -> None:
    paths = WRITERS[kind](small / kind)
    original = (small / kind).read_bytes()
    # Most of a small file is room to grow, which nothing reads.
    used = [at for at in range(len(original)) if any(original[max(at - 7, 0) : at + 4])]
    rng = random.Random(f"{kind} {seed}")
    names = [f"{kind}_{number}" for number in range(MUTANTS * effort)]
    for name in names:
        (small / name).write_bytes(damaged(original, used, rng))
    statuses: Counter[int] = Counter()
    for name in [kind, *names]:
        for path in paths:
            reply = small.server.http.post("/v1/run?format=raw", json={"expr": f"load('m/{name}/{path}')"})
            assert reply.status_code in ((200,) if name == kind else (200, 400, 404, 413, 503)), (
                name,
                reply.text,
            )
            statuses[reply.status_code] += 1
        assert small.server.http.get("/v1/arrays", params={"prefix": f"m/{name}/"}).status_code < 500, name
    assert min(statuses[200], statuses[400]) > len(names) / 10, statuses


def test_structures_that_lead_back_to_themselves(small: Folder) -> None:
    with h5py.File(small / "sound.h5", "w") as file:
        x = file.create_dataset("x", data=np.arange(200), chunks=(1,))
        file["after"] = 1
        x.attrs["spills"] = np.arange(100)
        header = h5py.h5o.get_info(x.id).addr
    original = (small / "sound.h5").read_bytes()

    tree = bytearray(original)
    root = original.index(b"TREE\x01\x01")
    struct.pack_into("<Q", tree, root + 24 + 24, root)
    (small / "tree.h5").write_bytes(tree)

    continued = bytearray(original)
    message = original.index(b"\x10\x00\x10\x00", header)
    struct.pack_into("<QQ", continued, message + 8, message, 24)
    (small / "continued.h5").write_bytes(continued)

    for name in ["tree.h5", "continued.h5"]:
        with refused("invalid_argument", match="two paths lead to the block"):
            small.load(f"{name}/x")
    assert_same(small.load("sound.h5/x"), np.arange(200))


@pytest.mark.parametrize("signature", ["OHDR", "FHDB", "BTLF", "FADB", "EAIB"])
def test_the_checksums_of_metadata_are_checked(small: Folder, signature: str) -> None:
    paths = WRITERS["latest"](small / signature)
    content = bytearray((small / signature).read_bytes())
    for block in re.finditer(signature.encode(), bytes(content)):
        content[block.start() + 8] ^= 1
    (small / signature).write_bytes(content)
    with refused("invalid_argument", match="checksum of the block"):
        small.server.run(", ".join(f"load('m/{signature}/{path}')" for path in paths))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_is_cut_short_says_so(small: Folder, kind: str) -> None:
    path = WRITERS[kind](small / f"cut_{kind}")[-1]
    (small / f"cut_{kind}").write_bytes((small / f"cut_{kind}").read_bytes()[:-9])
    with refused("invalid_argument", match="cut short"):
        small.load(f"cut_{kind}/{path}")
