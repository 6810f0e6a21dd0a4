"""What climate work asks of yearly NetCDF-4 files that together exceed memory, however they are chunked."""

import math
import shutil

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray

from harness import Server, assert_same, stores
from harness.grouped import FUNCTIONS, group_reduce
from harness.usage import measure

DAYS = pd.date_range("2001-01-01", "2012-12-31")
PLANE = (40, 80)
MEMORY = 24 << 20
# The chunks of each layout, and the dtype in its files.
LAYOUTS = {
    "days": ((1, *PLANE), "f4"),
    "months": ((31, *PLANE), "i2"),
    "columns": ((365, 10, 20), "f4"),
    "halves": ((183, 20, 40), "i2"),
}
_RNG = np.random.default_rng(0)
INPUTS = {
    "doy": DAYS.day_of_year.to_numpy() - 1,
    "month": DAYS.month.to_numpy() - 1,
    "pair": np.arange(len(DAYS)) // 2,
    "ilat": _RNG.integers(0, PLANE[0], 100),
    "ilon": _RNG.integers(0, PLANE[1], 100),
}

ANOMALIES = "(x - group_reduce(x, month, 'nanmean')[month])"
ROLLING = "move_mean(pad(x, ((0, 15), (0, 0), (0, 0)), constant_values=nan), 31, 20, 0)[15:]"
# Each with the times that it may read a chunk.
PROGRAMS = {
    "climatology": ("group_reduce(x, doy, 'nanmean')", 2),
    "spread": ("group_reduce(x, month, 'nanmax') - group_reduce(x, month, 'nanmin')", 1),
    "anomalies": (ANOMALIES, 2),
    "largest anomaly": (f"nanmax({ANOMALIES}, axis=(1, 2))", 2),
    "rolling": (ROLLING, 1),
    "largest rolling": (f"nanmax({ROLLING}, axis=0)", 1.1),
    "stations": ("x[:, ilat, ilon]", 1),
    "resampled": ("group_reduce(x, pair, 'nanmean')", 1.1),
}


@pytest.fixture(scope="module")
def x():
    """Eighths, which `int16` packs exactly and whose sums are exact in any order, with some gaps."""
    eighths = np.random.default_rng(1).integers(-60, 60, (len(DAYS), *PLANE), np.int8)
    return np.where(eighths == 0, np.nan, eighths / np.float32(8) + 280)


@pytest.fixture(scope="module")
def expected(x):
    names = {**vars(np), **FUNCTIONS, **INPUTS, "group_reduce": group_reduce, "x": x}
    known = {}
    return lambda expr: known[expr] if expr in known else known.setdefault(expr, eval(expr, names))


def write(folder, x, chunks, dtype):
    """Writes a file for each year, and returns the number of their chunks."""
    count = 0
    for year in DAYS.year.unique():
        days = DAYS.year == year
        with netCDF4.Dataset(folder / f"t_{year}.nc", "w") as file:
            for name, length in zip(("time", "lat", "lon"), x[days].shape, strict=True):
                file.createDimension(name, length)
            time = file.createVariable("time", "i4", ("time",))
            time.units = "days since 2001-01-01"
            time[:] = np.flatnonzero(days)
            t = file.createVariable(
                "t", dtype, ("time", "lat", "lon"), "zlib", complevel=1, chunksizes=chunks, fill_value=-32768
            )
            if dtype == "i2":
                t.scale_factor, t.add_offset = np.float32(0.125), np.float32(280)
            t[:] = np.ma.masked_array(np.nan_to_num(x[days], nan=280), np.isnan(x[days]))
            count += math.prod(math.ceil(n / chunk) for n, chunk in zip(t.shape, chunks, strict=True))
    return count


@pytest.fixture(scope="module", params=LAYOUTS)
def archive(request, x, tmp_path_factory):
    """`run(expr, passes)`, which checks a program's reads and memory, and the folder of its mount."""
    folder = tmp_path_factory.mktemp("archive")
    count = write(folder, x, *LAYOUTS[request.param])
    with Server("--mount-rw", f"m={folder}", "--memory", str(MEMORY), "--threads", "2") as server:

        def run(expr, passes):
            program = f"x = load('m/t_*.nc/t', concat='time'); {expr}"
            inputs = {name: value for name, value in INPUTS.items() if name in expr}
            usage = measure(server, lambda: server.run(program, **inputs))
            assert usage.chunks <= passes * count
            assert usage.peak_bytes <= 1.1 * usage.estimated_bytes
            assert usage.stages <= 40 * count + 100_000
            return usage.result

        # Opening the files reads their coordinates.
        server.run("load('m/t_*.nc/t', concat='time')[0, 0, 0]")
        yield run, folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_streams_through_the_files(archive, expected, name):
    run, _ = archive
    expr, passes = PROGRAMS[name]
    assert_same(run(expr, passes), expected(expr))


@pytest.mark.parametrize("name", ["anomalies", "rolling"])
def test_a_result_larger_than_memory_is_saved(archive, expected, name):
    run, folder = archive
    expr, _ = PROGRAMS[name]
    run(f"save('m/{name}.zarr', {expr}, chunks=(100, 20, 40))", 2)
    assert_same(stores.read(folder / f"{name}.zarr"), expected(expr))


def test_the_programs_are_those_of_xarray(x, expected):
    t = xarray.DataArray(x[:, :2].astype(np.float64), {"time": DAYS}, ("time", "lat", "lon"))
    theirs = {
        "climatology": t.groupby("time.dayofyear").mean(),
        "anomalies": t.groupby("time.month") - t.groupby("time.month").mean(),
        "rolling": t.rolling(time=31, center=True, min_periods=20).mean(),
        "resampled": t.resample(time="2D").mean(),
    }
    for name, result in theirs.items():
        np.testing.assert_allclose(expected(PROGRAMS[name][0])[:, :2], result, rtol=0, atol=2**-15)
