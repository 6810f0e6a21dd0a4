"""Runs xarray's analyses of an archive in a process of its own: `python -m bench.archive_peer TASK`.

`TASK` is JSON with the arguments of `main`. For each name of an analysis that it reads, it opens the files,
runs that, and prints `{"ms": time, "peak": bytes}`. The peak includes its child processes.
"""

import json
import re
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xarray

_SPACE = ["lat", "lon"]
_STATIONS = {
    dim: xarray.DataArray(places, dims="station")
    for dim, places in zip(
        _SPACE, np.random.default_rng(0).uniform([-60, 0], [60, 357], (20, 2)).T, strict=True
    )
}

# The two results that are as large as the archive are reduced over space.
ANALYSES: dict[str, Callable[[Any], Any]] = {
    "Day-of-year climatology": lambda sst: sst.groupby("time.dayofyear").mean(),
    "Monthly anomalies": lambda sst: (sst.groupby("time.month") - sst.groupby("time.month").mean()).mean(
        _SPACE
    ),
    "Centred 31-day mean": lambda sst: sst.rolling(time=31, center=True).mean().mean(_SPACE),
    "20 station series": lambda sst: sst.sel(_STATIONS, method="nearest"),
}


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak(pid: int) -> int:
    """The most resident memory that a process has had since its peak was reset."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024


def _opener(files: str, days: int, workers: str, cores: int, running: ExitStack) -> Callable[[], Any]:
    if files.startswith("arrayd://"):
        from arrayd.xarray import Engine

        return lambda: xarray.open_dataset(files, engine=Engine, concat="time")
    import dask
    import distributed

    xarray.set_options(use_flox=True, use_numbagg=True, use_bottleneck=True)  # type: ignore[no-untyped-call]
    if workers == "threads":
        dask.config.set(scheduler="threads", num_workers=cores)
    else:
        # The NetCDF library reads in one thread of a process at a time.
        options = {"n_workers": cores, "threads_per_worker": 1, "dashboard_address": None, "silence_logs": 50}
        running.enter_context(distributed.Client(host="127.0.0.1", **options))  # type: ignore[no-untyped-call]
    return lambda: xarray.open_mfdataset(files, engine="netcdf4", chunks={"time": days})


def main(files: str, days: int, workers: str, cores: int, answer: str) -> None:
    warnings.simplefilter("ignore")
    with ExitStack() as running:
        opener = _opener(files, days, workers, cores, running)
        # This has Numba compile its functions.
        for analysis in ANALYSES.values():
            analysis(opener().sst[:731]).compute()
        print(flush=True)
        pids = [process.pid for process in (psutil.Process(), *psutil.Process().children(recursive=True))]
        for line in sys.stdin:
            with opener() as dataset:
                for pid in pids:
                    reset_peak(pid)
                start = time.perf_counter()
                result = ANALYSES[line.strip()](dataset.sst).compute()
                ms = 1000 * (time.perf_counter() - start)
            np.save(answer, result.values)
            print(json.dumps({"ms": ms, "peak": sum(map(peak, pids))}), flush=True)
            del dataset, result


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
