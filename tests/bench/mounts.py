"""Times a NaN-aware mean over compressed Zarr stores, in arrayd and in xarray with Dask."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numcodecs
import numpy as np

from bench import report
from bench.measure import CORES, hardware
from bench.stores import CHUNK_STEPS, FORMATS, GRID, MEANS, Mean, Store
from bench.timing import Timer, in_turn_ms, timer
from harness import ROOT
from harness.drills import MIB, peak_rss

# How many of the store's chunks Dask takes as one of its own.
_MERGES = (1, 4, 16)


@dataclass(frozen=True)
class _Figures:
    """The time of one of xarray's calls, and its process's peak memory in bytes."""

    ms: float
    peak: int


def section(scale: float) -> str:
    """The table, and what it was measured on."""
    stores = {zarr_format: Store(zarr_format, scale) for zarr_format in FORMATS}
    lines = [["`nanmean`, in ms", "arrayd", "Floor", "xarray", "Speed-up", "arrayd's peak", "xarray's peak"]]
    lines += [[mean.title, *_cells(stores[mean.zarr_format], mean)] for mean in MEANS]
    sizes = [
        f"{sum(file.stat().st_size for file in store.chunk_files()) / MIB:,.0f} MiB as {FORMATS[zarr_format]}"
        for zarr_format, store in stores.items()
    ]
    decoded = stores[3].steps * GRID[0] * GRID[1] * 4 / MIB
    peers = ", ".join(f"{name} {version(name)}" for name in ("xarray", "dask", "zarr"))
    return (
        f"{report.markdown(lines)}\n"
        f"The array is {decoded:,.0f} MiB decoded, {' and '.join(sizes)}. The peer is {peers}.\n{hardware()}"
    )


def _cells(store: Store, mean: Mean) -> list[str]:
    """One row's figures. arrayd, the floor and the fastest setting of xarray take turns."""
    print(f"Measuring {mean.name}", file=sys.stderr)
    with ExitStack() as running:
        server = running.enter_context(store.serve())
        floor = running.enter_context(_floor(store, mean.zarr_format))
        peers = [running.enter_context(_xarray(store, mean.axis, merge)) for merge in _MERGES]
        for warm_up in peers:
            warm_up()
        peer = min(peers, key=lambda peer: peer().ms)
        timers: list[Timer] = [partial(store.time_mean, server, mean.axis), floor, lambda: peer().ms]
        arrayd_ms, floor_ms, xarray_ms = in_turn_ms(timers, seconds=0)
        peaks = [f"{peak / MIB:,.0f} MiB" for peak in (peak_rss(server), peer().peak)]
    return [*map(report.figure, (arrayd_ms, floor_ms, xarray_ms)), f"{xarray_ms / arrayd_ms:.2f}×", *peaks]


@contextmanager
def _floor(store: Store, zarr_format: int) -> Iterator[Timer]:
    """Times decompression alone, from memory into warm buffers, on every core."""
    codec = numcodecs.Zstd() if zarr_format == 3 else numcodecs.Blosc()
    chunks = [file.read_bytes() for file in store.chunk_files()]
    buffers = np.ones((CORES, CHUNK_STEPS, *GRID), np.float32)

    def decode(core: int) -> None:
        for chunk in chunks[core::CORES]:
            codec.decode(chunk, buffers[core])

    with ThreadPoolExecutor(CORES) as pool:
        yield timer(lambda: list(pool.map(decode, range(CORES))))


@contextmanager
def _xarray(store: Store, axis: int | None, merge: int) -> Iterator[Callable[[], _Figures]]:
    """Starts xarray in a process of its own. Each call takes the mean once, and checks it."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.npy")
        task = {
            "store": str(store.path),
            "dim": None if axis is None else "time",
            "steps": merge * CHUNK_STEPS,
            "threads": CORES,
            "answer": str(answer),
        }
        command = [sys.executable, "-m", "bench.xarray_peer", json.dumps(task)]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:

            def run() -> _Figures:
                assert peer.stdin
                assert peer.stdout
                print(file=peer.stdin, flush=True)
                figures = _Figures(**json.loads(peer.stdout.readline()))
                store.verify("xarray", np.load(answer), axis)
                return figures

            yield run
