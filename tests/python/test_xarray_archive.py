"""Common analyses of 30 yearly files that do not fit in the server's memory."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from harness import Server
from harness.client import measure
from harness.labelled import PLAIN, assert_alike, open_remote
from harness.mounts import chunks_read

MEMORY = 32 << 20
GRID = {"lat": np.linspace(-60, 60, 24), "lon": np.arange(40) * 9.0}
CHUNK = (61, 24, 40)
STATIONS = {
    "lat": xr.DataArray([51.5, -33.9, 1.3], dims="station"),
    "lon": xr.DataArray([0, 151, 104], dims="station"),
}

ANALYSES = {
    "climatology": lambda sst: sst.groupby("time.dayofyear").mean(),
    "anomalies": lambda sst: sst.groupby("time.month") - sst.groupby("time.month").mean(),
    "rolling": lambda sst: sst.rolling(time=31, center=True).mean(),
    "trend": lambda sst: sst.polyfit("time", 1).polyfit_coefficients,
    "weighted": lambda sst: sst.weighted(sst.time.dt.day.astype(np.float32)).mean("time"),
    "stations": lambda sst: sst.sel(STATIONS, method="nearest"),
}
# How often a chunk may be read. Windows reach into the next chunk, and xarray looks for NaN before a fit.
PASSES = {"anomalies": 2, "rolling": 2, "trend": 3}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The folder, and all its values."""
    folder, rng, years = tmp_path_factory.mktemp("archive"), np.random.default_rng(0), []
    for year in range(1991, 2021):
        time = pd.date_range(f"{year}-01-01", f"{year}-12-31", unit="ns")
        values = rng.standard_normal((len(time), *CHUNK[1:]), np.float32)
        values[:, :2, :5] = values[100, 5] = np.nan
        years.append(xr.DataArray(values, {"time": time, **GRID}, name="sst"))
        encoding = {"sst": {"zlib": True, "complevel": 1, "chunksizes": CHUNK}}
        years[-1].to_netcdf(folder / f"sst_{year}.nc", encoding=encoding)
    assert sum(file.stat().st_size for file in folder.iterdir()) > MEMORY
    return folder, xr.concat(years, "time")


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_takes_few_requests_and_passes(archive, monkeypatch, name):
    folder, local = archive
    with Server("--mount", f"m={folder}", "--memory", str(MEMORY)) as server:
        traffic = measure(monkeypatch)
        sst = open_remote(server, "m/sst_*.nc", concat="time").sst
        of_coordinates = chunks_read(server)
        actual = ANALYSES[name](sst).compute()
        assert traffic.requests < 20
        assert traffic.downloaded < actual.nbytes + 2 * local.time.nbytes
        assert chunks_read(server) - of_coordinates <= 30 * 6 * PASSES.get(name, 1)
    with xr.set_options(**PLAIN):
        # The reference is summed in float64, so that the comparison is within float32's rounding.
        expected = ANALYSES[name](local.astype(np.float64)).astype(float if name == "trend" else np.float32)
    assert_alike(actual, expected, rtol=1e-6, atol=1e-7)
