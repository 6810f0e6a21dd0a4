"""Runs xarray with Dask, in a process of its own: `python -m bench.xarray_peer TASK`.

`TASK` is JSON with the arguments of `main`. For each line that it reads, it takes the mean, and prints
`{"ms": time, "peak": bytes}`.
"""

import json
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import xarray


def main(store: str, dim: str | None, steps: int, threads: int, answer: str) -> None:
    # Land has no values to average.
    warnings.simplefilter("ignore", RuntimeWarning)
    variable = xarray.open_zarr(store, chunks={"time": steps}, consolidated=False)["t"]
    for _ in sys.stdin:
        start = time.perf_counter()
        mean = variable.mean(dim, skipna=True).compute(scheduler="threads", num_workers=threads)
        ms = 1000 * (time.perf_counter() - start)
        np.save(answer, mean.values)
        # Not getrusage, whose peak starts from that of the parent process.
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        print(json.dumps({"ms": ms, "peak": int(peak) * 1024}), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
