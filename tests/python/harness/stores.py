"""Writes Zarr stores with zarr-python, and reads them as zarr-python and xarray do."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import xarray
import zarr

from harness.dtypes import Array


def sample(shape: tuple[int, ...], dtype: Any = np.float32, seed: int = 0) -> Array:
    """Random values, over the whole range of an integer type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype.newbyteorder("="), endpoint=True)
    elif dtype.kind == "b":
        values = rng.random(shape) < 0.5
    elif dtype.kind == "c":
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    else:
        values = rng.normal(size=shape)
    return np.asarray(values).astype(dtype)


def native(array: Any) -> Array:
    """The values in this machine's byte order, as arrayd gives them."""
    array = np.asarray(array)
    return np.asarray(array, array.dtype.newbyteorder("="))


def write(path: Path, values: Array, chunks: tuple[int, ...], **options: Any) -> Any:
    """A new array, made by `zarr.create_array` with these options."""
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=chunks, **options)
    array[...] = values
    return array


def write_nested_without_separator(path: Path, values: Array, chunks: tuple[int, ...]) -> None:
    """A v2 array whose keys are like `0/1`, and whose metadata does not say so, as older writers left it."""
    write(path, values, chunks, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    fields = json.loads((path / ".zarray").read_text())
    del fields["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(fields))


def read(path: Path) -> Array:
    """zarr-python's values."""
    return native(zarr.open_array(path, mode="r")[...])


def dataset(path: Path, **options: Any) -> Any:
    """xarray's view of a group, with times left as numbers."""
    return xarray.open_zarr(
        path, chunks=None, consolidated=False, decode_times=False, decode_timedelta=False, **options
    )


def amend(file: Path, **fields: Any) -> None:
    """Changes fields of a metadata file."""
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def tiled(path: Path, tiles: Array, choice: Array, **options: Any) -> None:
    """An array whose chunk at each index of `choice` is `tiles[choice[index]]`.

    Equal chunks are hard links to one file, so a huge array takes little time or disk.
    """
    chunks = tiles.shape[1:]
    shape = tuple(int(length) for length in np.multiply(choice.shape, chunks))
    array = zarr.create_array(path, shape=shape, dtype=tiles.dtype, chunks=chunks, **options)
    files: dict[int, Path] = {}
    for index, chosen in np.ndenumerate(choice):
        file = path / array.metadata.encode_chunk_key(index)
        if chosen in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            os.link(files[chosen], file)
        else:
            array.blocks[index] = tiles[chosen]
            files[chosen] = file


def run_folder(factory: pytest.TempPathFactory, name: str) -> Path:
    """A folder that is the same for all of a run's workers."""
    base = factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    return folder


def build_once(path: Path, build: Callable[[Path], object]) -> None:
    """Has `build` make a file or a folder, unless another worker has made it or is making it."""
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_name(f"draft-{path.name}")
            shutil.rmtree(draft, ignore_errors=True)
            build(draft)
            draft.rename(path)
