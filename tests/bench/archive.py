"""Times xarray's own calls on 30 yearly NetCDF-4 files, through arrayd's engine and with Dask."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray

from bench import report
from bench.archive_peer import ANALYSES, peak, reset_peak
from bench.measure import CORES, hardware
from bench.rows import Array
from harness import ROOT, Server
from harness.drills import MIB

_YEARS = range(1991, 2021)
_GRID = (72, 144)
_CHUNK_DAYS = 73
_MEMORY = 192 * MIB
# Dask's workers, and the days in one of its chunks. No chunk is longer than a file.
_SETTINGS = [("threads", _CHUNK_DAYS), ("threads", 366), ("processes", 366)]
_RUNS = 3
# In kelvin. Dask, flox and bottleneck add in float32.
_ATOL = 1e-3


class _Run(NamedTuple):
    ms: float
    peak: int
    answer: Array


def section(scale: float) -> str:
    """The table, and what it was measured on."""
    grid = (_GRID[0], max(round(_GRID[1] * scale), 4))
    folder = _archive(grid)
    lines = [
        [
            "In ms",
            "arrayd",
            "Dask",
            "Speed-up",
            "Dask's setting",
            "Server's peak",
            "Client's peak",
            "Dask's peak",
        ]
    ]
    speed_ups = []
    with ExitStack() as running:
        flags = ["--mount", f"m={folder}", "--threads", str(CORES), "--memory", str(_MEMORY)]
        server = running.enter_context(Server(*flags))
        tasks = [(f"arrayd://{server.address}/m/sst_*.nc", "", 0)]
        tasks += [(f"{folder}/sst_*.nc", *setting) for setting in _SETTINGS]
        # They warm up side by side, which takes longer than any analysis.
        with ThreadPoolExecutor(len(tasks)) as pool:
            client, *others = pool.map(lambda task: running.enter_context(_xarray(*task)), tasks)
        peers = dict(zip(_SETTINGS, others, strict=True))

        def uncached(name: str) -> _Run:
            # The server then takes its cached chunks for stale, and so inflates as many as Dask does.
            for file in folder.glob("*.nc"):
                file.touch()
            return client(name)

        for name in ANALYSES:
            print(f"Measuring: {name}", file=sys.stderr)
            trials = {setting: peer(name) for setting, peer in peers.items()}
            best = min(trials, key=lambda setting: trials[setting].ms)
            reset_peak(server.pid)
            ours, theirs = [uncached(name)], [trials[best]]
            while len(ours) < _RUNS:
                theirs.append(peers[best](name))
                ours.append(uncached(name))
            for one, other in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(one.answer, other.answer, rtol=0, atol=_ATOL, err_msg=name)
            times = [statistics.median(run.ms for run in runs) for runs in (ours, theirs)]
            peaks = [peak(server.pid), *(max(run.peak for run in runs) for runs in (ours, theirs))]
            speed_ups.append(times[1] / times[0])
            figures = [*map(report.figure, times), f"{speed_ups[-1]:.2f}×", f"{best[0]}, {best[1]} days"]
            lines.append([name, *figures, *(f"{it / MIB:,.0f} MiB" for it in peaks)])
    lines.append(["Geometric mean", "", "", f"{statistics.geometric_mean(speed_ups):.2f}×", "", "", "", ""])
    stored = sum(file.stat().st_size for file in folder.glob("*.nc"))
    decoded = sum(len(_days(year)) for year in _YEARS) * grid[0] * grid[1] * 4
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("xarray", "dask", "flox", "numbagg", "bottleneck")
    )
    return (
        f"{report.markdown(lines)}\n"
        f"The array is {decoded / MIB:,.0f} MiB decoded and {stored / MIB:,.0f} MiB in "
        f"its files, and `--memory` is {_MEMORY // MIB} MiB. The peer is {libraries}.\n{hardware()}"
    )


def _days(year: int) -> Array:
    return np.arange(f"{year}", f"{year + 1}", dtype="datetime64[D]").astype("datetime64[ns]")


def _archive(grid: tuple[int, int]) -> Path:
    """The folder of the files: daily sea temperatures with seasons, a trend and noise, and NaN for land."""
    folder = ROOT / f"target/bench/archive-{grid[0]}x{grid[1]}"
    folder.mkdir(parents=True, exist_ok=True)
    coords = {"lat": np.linspace(-88.75, 88.75, grid[0]), "lon": np.linspace(0, 360, grid[1], endpoint=False)}
    lat, lon = np.ix_(*map(np.deg2rad, coords.values()))
    is_land = np.sin(3 * lon) * np.cos(2 * lat) + 0.5 * np.sin(7 * lat + 2 * lon) > 0.45
    climate = np.where(is_land, np.nan, 29 * np.cos(lat) ** 2 - 1)
    for year in _YEARS:
        if (file := folder / f"sst_{year}.nc").exists():
            continue
        print(f"Writing {file}", file=sys.stderr)
        days = _days(year)
        season = np.sin(np.linspace(0, 2 * np.pi, len(days)))[:, None, None] * 4 * np.sin(lat)
        noise = np.random.default_rng(year).standard_normal((len(days), *grid), np.float32)
        values = (climate + season + noise / 2 + (year - _YEARS[0]) / 50).astype(np.float32)
        encoding: Any = {
            "sst": {"zlib": True, "shuffle": True, "complevel": 1, "chunksizes": (_CHUNK_DAYS, *grid)}
        }
        draft = folder / "unfinished"
        xarray.DataArray(values, {"time": days, **coords}, name="sst").to_netcdf(draft, encoding=encoding)
        draft.rename(file)
    # Writing back would otherwise compete with the runs.
    os.sync()
    return folder


@contextmanager
def _xarray(files: str, workers: str, days: int) -> Iterator[Callable[[str], _Run]]:
    """Starts xarray in a process of its own, and waits until it is warm. Each call runs one analysis."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.npy")
        task = {"files": files, "days": days, "workers": workers, "cores": CORES, "answer": str(answer)}
        command = [sys.executable, "-m", "bench.archive_peer", json.dumps(task)]
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(str(ROOT / it) for it in ("tests", "client/python/src")),
        }
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:
            assert peer.stdout
            replies = iter(peer.stdout)
            next(replies)

            def run(name: str) -> _Run:
                print(name, file=peer.stdin, flush=True)
                return _Run(**json.loads(next(replies)), answer=np.load(answer))

            yield run
