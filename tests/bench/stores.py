"""The Zarr stores that the benchmark averages. Each is written once, and kept in `target/bench`."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from bench.measure import CORES
from bench.rows import Array
from harness import ROOT, Server
from harness.mounts import chunks_read

# Hourly fields on a half-degree grid, a few hours to a chunk.
_STEPS = 1032
GRID = (361, 720)
CHUNK_STEPS = 4

FORMATS = {3: "v3, zstd", 2: "v2, blosc"}
# Dask adds in float32.
_RTOL = 1e-5


@dataclass(frozen=True)
class Mean:
    """A row of the Zarr table: `nanmean` of one store along `axis`."""

    name: str
    title: str
    zarr_format: int
    axis: int | None


MEANS = [
    Mean(f"zarr-v{zarr_format}-{name}", f"{title}: {along}", zarr_format, axis)
    for zarr_format, title in FORMATS.items()
    for name, along, axis in [("all", "all axes", None), ("time", "along time", 0)]
]


class Store:
    """A store with one variable, `t`, of `scale` times the usual number of steps."""

    def __init__(self, zarr_format: int, scale: float) -> None:
        self.steps = max(round(_STEPS * scale / CHUNK_STEPS), 1) * CHUNK_STEPS
        folder = ROOT / f"target/bench/zarr-v{zarr_format}-{self.steps}"
        self.path = folder / "weather.zarr"
        # The totals are written last, so a store without them is unfinished.
        totals = folder / "totals.npy"
        if not totals.exists():
            print(f"Writing {self.path}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            np.save(totals, _write(self.path, self.steps, zarr_format))
            # Writing back would otherwise compete with the runs.
            os.sync()
        self._sums, self._counts = np.load(totals)

    def chunk_files(self) -> list[Path]:
        return [file for file in (self.path / "t").rglob("[0-9]*") if file.is_file()]

    def verify(self, who: str, answer: Array, axis: int | None) -> None:
        """Checks an answer against the mean in float64."""
        with np.errstate(invalid="ignore"):
            expected = self._sums.sum() / self._counts.sum() if axis is None else self._sums / self._counts
        np.testing.assert_allclose(answer, expected, rtol=_RTOL, err_msg=who)

    def serve(self, program: Path | None = None) -> Server:
        """A server that mounts the store, with too little memory to cache its chunks."""
        flags = ["--mount", f"m={self.path.parent}", "--threads", str(CORES), "--memory", "256MiB"]
        return Server(*flags, program=program)

    def time_mean(self, server: Server, axis: int | None) -> float:
        """The milliseconds that one request for the mean takes. Its answer is checked."""
        chunks_before = chunks_read(server)
        start = time.perf_counter()
        answer = server.run(f"nanmean(load('m/{self.path.name}/t'), axis={axis})")
        ms = 1000 * (time.perf_counter() - start)
        if chunks_read(server) == chunks_before:
            print("The store is small enough to be cached, which flatters arrayd.", file=sys.stderr)
        self.verify("arrayd", answer, axis)
        return ms


def _fields(steps: int) -> Iterator[Array]:
    """Sea temperatures in kelvin: a climate, a daily cycle and noise, with NaN for land and for gaps."""
    rng = np.random.default_rng(0)
    lat, lon = np.ix_(np.linspace(-np.pi / 2, np.pi / 2, GRID[0]), np.linspace(0, 2 * np.pi, GRID[1]))
    land = np.sin(3 * lon) * np.cos(2 * lat) + 0.5 * np.sin(7 * lat + 2 * lon) > 0.45
    climate = np.where(land, np.nan, 272 + 29 * np.cos(lat) ** 2).astype(np.float32)
    for step in range(steps):
        field = climate + np.sin(lon + step * np.pi / 12).astype(np.float32)
        field += rng.standard_normal(GRID, np.float32) / 2
        field[rng.random(GRID, np.float32) < 0.01] = np.nan
        yield field


def _write(path: Path, steps: int, zarr_format: Any) -> Array:
    """Writes with xarray's default codec. Gives each point's sum and count over time, in float64."""
    values = np.empty((steps, *GRID), np.float32)
    totals = np.zeros((2, *GRID))
    for step, field in enumerate(_fields(steps)):
        values[step] = field
        totals[0] += np.nan_to_num(field)
        totals[1] += ~np.isnan(field)
    encoding = {"t": {"chunks": (CHUNK_STEPS, *GRID)}}
    dataset = xarray.Dataset({"t": (("time", "lat", "lon"), values)})
    dataset.to_zarr(path, zarr_format=zarr_format, consolidated=False, encoding=encoding)
    return totals
