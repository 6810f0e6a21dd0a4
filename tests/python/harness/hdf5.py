"""Writes HDF5 and NetCDF files with their own libraries, and compares what a server reads from them."""

import ctypes
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from harness.compare import assert_same
from harness.dtypes import Array
from harness.mounts import Folder

# Importing netCDF4 points h5py to filters that are built for another copy of the HDF5 library.
hdf5plugin.register(force=True)

LIBVERS = ["earliest", "latest"]
NUMBERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def native(values: Any) -> Array:
    """The values in this machine's byte order, without h5py's notes on their dtype."""
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("=").str)


def sample(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Array:
    """Values that use every byte of their dtype, in runs, so that they can be compressed."""
    dtype = np.dtype(dtype)
    count = int(np.prod(shape))
    if dtype.kind in "fc":
        pool = (
            rng.normal(size=count) * 100 + (1j * rng.normal(size=count) if dtype.kind == "c" else 0)
        ).astype(dtype)
    elif dtype.kind == "b":
        pool = rng.random(count) < 0.5
    else:
        pool = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.repeat(pool, rng.integers(1, 9, count))[:count].reshape(shape)


def some_shape(rng: np.random.Generator, longest: int = 12) -> tuple[int, ...]:
    return tuple(int(n) for n in rng.integers(1, longest + 1, rng.integers(1, 5)))


def some_chunks(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(rng.integers(1, n + 1)) for n in shape)


def stored(folder: Folder, rest: str) -> Any:
    """An array's numbers as they are in its file."""
    return folder.server.run("load(name, decode=False)", name=folder.prefix + rest)


def assert_as_h5py(folder: Folder, file: str) -> int:
    """Compares every dataset in a file, and returns how many there are."""
    with h5py.File(folder / file) as opened:
        paths: list[str] = []
        opened.visit(paths.append)
        datasets = [path for path in paths if isinstance(opened[path], h5py.Dataset)]
        for path in datasets:
            try:
                assert_same(folder.load(f"{file}/{path}"), native(opened[path][()]))
            except AssertionError as error:
                error.add_note(f"in {path}")
                raise
    return len(datasets)


def set_property(properties: Any, function: str, *values: int) -> None:
    """Calls a function of h5py's own HDF5 library that h5py does not wrap."""
    call = getattr(ctypes.CDLL(h5py.h5p.__file__), function)
    assert call(ctypes.c_int64(properties.id), *map(ctypes.c_uint, values)) >= 0
