"""Times a NaN-aware mean over compressed Zarr stores, in arrayd and in xarray with Dask."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import xarray

from bench import report
from bench.measure import CORES, hardware
from bench.rows import Array
from harness import ROOT, Server
from harness.drills import MIB, peak_rss
from harness.mounts import chunks_read

# Hourly fields on a half-degree grid, a few hours to a chunk.
_STEPS, _GRID, _CHUNK_STEPS = 1032, (361, 720), 4
_RUNS = 5
# How many of the store's chunks Dask takes as one of its own.
_MERGES = (1, 4, 16)
_FORMATS = {"v3, zstd": 3, "v2, blosc": 2}
_AXES = {"all axes": None, "along time": 0}
# Dask adds in float32.
_RTOL = 1e-5


@dataclass(frozen=True)
class Figures:
    """One program's time, its process's peak memory in bytes, and its answer."""

    ms: float
    peak: int
    answer: Array


def section(scale: float) -> str:
    """The table, and what it was measured on."""
    steps = max(round(_STEPS * scale / _CHUNK_STEPS), 1) * _CHUNK_STEPS
    lines = [["`nanmean`, in ms", "arrayd", "Floor", "xarray", "Speed-up", "arrayd's peak", "xarray's peak"]]
    sizes = []
    for title, zarr_format in _FORMATS.items():
        print(f"Measuring a mount: {title}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder, "weather.zarr")
            sums, counts = _write(store, steps, zarr_format)
            files = [file for file in (store / "t").rglob("[0-9]*") if file.is_file()]
            sizes.append(f"{sum(file.stat().st_size for file in files) / MIB:,.0f} MiB as {title}")
            floor = _floor(files, numcodecs.Zstd() if zarr_format == 3 else numcodecs.Blosc())
            for along, axis in _AXES.items():
                with np.errstate(invalid="ignore"):
                    expected = sums.sum() / counts.sum() if axis is None else sums / counts
                ours, floor_ms, theirs = _race(store, axis, floor)
                for who, figures in (("arrayd", ours), ("xarray", theirs)):
                    np.testing.assert_allclose(figures.answer, expected, rtol=_RTOL, err_msg=who)
                times = map(report.figure, (ours.ms, floor_ms, theirs.ms))
                peaks = (f"{figures.peak / MIB:,.0f} MiB" for figures in (ours, theirs))
                lines.append([f"{title}: {along}", *times, f"{theirs.ms / ours.ms:.2f}×", *peaks])
    decoded = steps * _GRID[0] * _GRID[1] * 4 / MIB
    peers = ", ".join(f"{name} {version(name)}" for name in ("xarray", "dask", "zarr"))
    return (
        f"{report.markdown(lines)}\n"
        f"The array is {decoded:,.0f} MiB decoded, {' and '.join(sizes)}. The peer is {peers}.\n{hardware()}"
    )


def _fields(steps: int) -> Iterator[Array]:
    """Sea temperatures in kelvin: a climate, a daily cycle and noise, with NaN for land and for gaps."""
    rng = np.random.default_rng(0)
    lat, lon = np.ix_(np.linspace(-np.pi / 2, np.pi / 2, _GRID[0]), np.linspace(0, 2 * np.pi, _GRID[1]))
    land = np.sin(3 * lon) * np.cos(2 * lat) + 0.5 * np.sin(7 * lat + 2 * lon) > 0.45
    climate = np.where(land, np.nan, 272 + 29 * np.cos(lat) ** 2).astype(np.float32)
    for step in range(steps):
        field = climate + np.sin(lon + step * np.pi / 12).astype(np.float32)
        field += rng.standard_normal(_GRID, np.float32) / 2
        field[rng.random(_GRID, np.float32) < 0.01] = np.nan
        yield field


def _write(store: Path, steps: int, zarr_format: Any) -> tuple[Array, Array]:
    """Writes with xarray's default codec. Gives each point's sum and count over time, in float64."""
    values = np.empty((steps, *_GRID), np.float32)
    sums, counts = np.zeros((2, *_GRID))
    for step, field in enumerate(_fields(steps)):
        values[step] = field
        sums += np.nan_to_num(field)
        counts += ~np.isnan(field)
    encoding = {"t": {"chunks": (_CHUNK_STEPS, *_GRID)}}
    dataset = xarray.Dataset({"t": (("time", "lat", "lon"), values)})
    dataset.to_zarr(store, zarr_format=zarr_format, consolidated=False, encoding=encoding)
    # Writing back would otherwise compete with the runs.
    os.sync()
    return sums, counts


def _race(store: Path, axis: int | None, floor: Callable[[], float]) -> tuple[Figures, float, Figures]:
    """arrayd, the floor and xarray. They take turns, since a machine's speed drifts from minute to minute."""
    with ExitStack() as running:
        ours = running.enter_context(_arrayd(store, axis))
        peers = [running.enter_context(_xarray(store, axis, merge)) for merge in _MERGES]
        for warm_up in (ours, *peers):
            warm_up()
        theirs = min(peers, key=lambda peer: peer().ms)
        mine, floors, other = zip(*[(ours(), floor(), theirs()) for _ in range(_RUNS)], strict=True)
    return _median(mine), statistics.median(floors), _median(other)


def _median(runs: Sequence[Figures]) -> Figures:
    return replace(runs[-1], ms=statistics.median(run.ms for run in runs))


def _floor(files: list[Path], codec: Any) -> Callable[[], float]:
    """Times decompression alone, from memory into warm buffers, on every core."""
    chunks = [file.read_bytes() for file in files]
    buffers = np.ones((CORES, _CHUNK_STEPS, *_GRID), np.float32)

    def decode(core: int) -> None:
        for chunk in chunks[core::CORES]:
            codec.decode(chunk, buffers[core])

    def run() -> float:
        with ThreadPoolExecutor(CORES) as pool:
            start = time.perf_counter()
            list(pool.map(decode, range(CORES)))
            return 1000 * (time.perf_counter() - start)

    return run


@contextmanager
def _arrayd(store: Path, axis: int | None) -> Iterator[Callable[[], Figures]]:
    with Server("--mount", f"m={store.parent}", "--threads", str(CORES), "--memory", "256MiB") as server:

        def run() -> Figures:
            before, start = chunks_read(server), time.perf_counter()
            answer = server.run(f"nanmean(load('m/{store.name}/t'), axis={axis})")
            ms = 1000 * (time.perf_counter() - start)
            if chunks_read(server) == before:
                print("The store is small enough to be cached, which flatters arrayd.", file=sys.stderr)
            return Figures(ms, peak_rss(server), answer)

        yield run


@contextmanager
def _xarray(store: Path, axis: int | None, merge: int) -> Iterator[Callable[[], Figures]]:
    answer = store.with_name("answer.npy")
    task = {
        "store": str(store),
        "dim": None if axis is None else "time",
        "steps": merge * _CHUNK_STEPS,
        "threads": CORES,
        "answer": str(answer),
    }
    command = [sys.executable, "-m", "bench.xarray_peer", json.dumps(task)]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def run() -> Figures:
            assert peer.stdin
            assert peer.stdout
            print(file=peer.stdin, flush=True)
            return Figures(**json.loads(peer.stdout.readline()), answer=np.load(answer))

        yield run
