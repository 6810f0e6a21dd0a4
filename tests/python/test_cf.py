"""NetCDF's packed numbers and CF's times, against xarray."""

import warnings

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from harness import assert_same
from harness.mounts import refused


def write(path, values, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", len(values))
        variable = file.createVariable("v", values.dtype, ["n"], fill_value=attrs.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values


def by_xarray(path, name="v", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with xr.open_dataset(path, **options) as dataset:
            return dataset[name].values


def load(data, name, options=""):
    return data.server.run(f"load(name, {options})", name=data.prefix + name)


def test_packing_is_undone_in_xarrays_dtypes(data, seed, effort):
    rng = np.random.default_rng(seed)
    for case in range(150 * effort):
        dtype = np.dtype(rng.choice(["i1", "u1", "i2", "u2", "i4", "i8", "f4", "f8"]))
        values = rng.integers(-120 if dtype.kind != "u" else 0, 120, 40).astype(dtype)
        attrs = {}
        for name, number in [("scale_factor", 0.013), ("add_offset", 273.15)]:
            if rng.random() < 0.6:
                attrs[name] = np.dtype(rng.choice(["f4", "f8"])).type(number)
        if rng.random() < 0.5:
            attrs["_FillValue"] = dtype.type(np.nan) if dtype.kind == "f" and case % 2 else values[3]
        if rng.random() < 0.3:
            attrs["missing_value"] = values[5 : rng.integers(6, 9)]
        elif dtype.kind == "i" and rng.random() < 0.3:
            attrs["_Unsigned"] = "true"
        write(data / f"{case}.nc", values, **attrs)
        expected = by_xarray(data / f"{case}.nc")
        np.testing.assert_array_equal(data.load(f"{case}.nc/v"), expected, f"{dtype} {attrs}", strict=True)
        assert data.describe(f"{case}.nc/v")["dtype"] == expected.dtype.name
        assert_same(load(data, f"{case}.nc/v", "decode=False"), values)


ORIGINS = [
    "1970-01-01",
    "1800-1-1 00:00:0.0",
    "1900-01-01 00:00:00.0",
    "2001-02-03T04:05:06Z",
    "2001-02-03 04:05:06.25",
    "2001-02-03 04:05 UTC",
    "1992-10-8 15:15:42.5 -6:00",
    "2010-05-06T07:08:09+05:30",
    "2000/03/04",
    "20000304",
    "1950-06",
]


@pytest.mark.parametrize("origin", ORIGINS)
def test_times_equal_xarrays(data, seed, origin):
    rng = np.random.default_rng(seed)
    units = ["days", "hours", "Minutes", "second", "milliseconds", "microseconds", "nanoseconds"]
    for number, unit in enumerate(units):
        for dtype in ("i4", "i8", "f4", "f8"):
            values = rng.uniform(-3000, 30_000, 20).astype(dtype)
            values[4] = -999
            calendar = (
                {"calendar": ["standard", "Gregorian", "proleptic_gregorian"][number % 3]} if number else {}
            )
            name = f"{unit}{dtype}.nc"
            write(data / name, values, units=f"{unit} since {origin}", _FillValue=values[4], **calendar)
            np.testing.assert_array_equal(data.load(f"{name}/v"), by_xarray(data / name), name, strict=True)
            assert_same(
                load(data, f"{name}/v", "decode_times=False"), by_xarray(data / name, decode_times=False)
            )


@pytest.mark.parametrize(
    ("units", "calendar", "first"),
    [
        ("hours since 1-1-1 00:00:0.0", "standard", 17_067_072),
        ("days since 0001-01-01", "proleptic_gregorian", 730_000),
        ("days since 1500-03-01", "standard", 180_000),
        ("days since 1700-01-01", "standard", 115_000),
        ("d since 2000-01-01", "standard", 0),
        ("hrs since 2000-01-01", "standard", 0),
        ("s since 1970-01-01", "standard", 1e9),
    ],
)
def test_times_that_xarray_leaves_to_cftime_are_rounded_alike(data, seed, units, calendar, first):
    values = first + np.arange(200) / 24
    values[100:] += np.random.default_rng(seed).random(100)
    write(data / "a.nc", values, units=units, calendar=calendar)
    assert_same(data.load("a.nc/v"), by_xarray(data / "a.nc"))


def test_dates_beyond_nanoseconds_are_microseconds(data):
    values = np.array([0.5, 100_000.25, 200_000])
    write(data / "a.nc", values, units="days since 1850-01-01")
    dates = cftime.num2date(values, "days since 1850-01-01")
    assert_same(data.load("a.nc/v"), np.array([date.isoformat() for date in dates], "M8[us]"))

    write(data / "b.nc", np.array([0, 1e9, 1]), units="days since 1850-01-01")
    with refused("invalid_argument", match="1000000000 does not fit datetime64.*decode_times=False"):
        data.load("b.nc/v")


@pytest.mark.parametrize(
    "attrs",
    [
        {"units": "days since 2000-01-01", "calendar": "noleap"},
        {"units": "days since 2000-01-01", "calendar": "360_day"},
        {"units": "days since 2000-01-01", "calendar": "julian"},
        {"units": "days since 1000-01-01"},
        {"units": "months since 2000-01-01"},
        {"units": "days since 1/2/2000"},
        {"units": "days since the flood"},
        {"units": "days"},
    ],
)
def test_times_that_datetime64_cannot_hold_stay_numbers(data, attrs):
    write(data / "a.nc", np.arange(5.0), **attrs)
    assert_same(data.load("a.nc/v"), np.arange(5.0))
    assert data.describe("a.nc/v")["attrs"] == attrs


@pytest.mark.parametrize("writer", ["to_netcdf", "zarr2", "zarr3"])
def test_what_xarray_writes_comes_back(data, writer):
    times = np.array(["2001-01-01T06", "2001-02-01", "2001-03-01"], "M8[ns]")
    dataset = xr.Dataset(
        {
            "seen": ("time", np.array(["1999-12-31T23:59:59.123456789", "NaT", "2020"], "M8[ns]")),
            "lag": ("time", np.array([90, "NaT", -3], "m8[s]")),
            "time_bnds": (("time", "two"), times[:, None] + np.array([-1, 1], "m8[D]")),
            "flag": ("time", [True, False, True]),
        },
        {"time": ("time", times, {"bounds": "time_bnds"})},
    )
    dataset.time.encoding["units"] = "hours since 2000-01-01"
    if writer == "to_netcdf":
        dataset.to_netcdf(data / "a")
    else:
        dataset.to_zarr(data / "a", zarr_format=int(writer[-1]), consolidated=False)
    listed = data.server.http.get("/v1/arrays", params={"prefix": data.prefix}).json()["arrays"]
    for name, variable in dataset.variables.items():
        assert_same(data.load(f"a/{name}"), variable.values)
        assert [array["dtype"] for array in listed if array["name"].endswith(f"/{name}")] == [
            variable.dtype.name
        ]
    assert data.load("a/time", 'x[x >= datetime64("2001-02")]').tolist() == times[1:].tolist()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ns]", "m8[us]", "m8[h]"])
def test_zarrs_own_times_are_read_and_written(data, out, zarr_format, dtype):
    values = np.array([5, "NaT", -7, 1000], "m8").astype("i8").view(dtype)
    zarr.create_array(data / "a", data=values, chunks=(3,), zarr_format=zarr_format)
    assert_same(data.load("a"), values)
    assert_same(load(data, "a", "decode_times=False"), values.view("i8"))
    out.save("b", values, "chunks=3")
    assert_same(zarr.open_array(out / "b")[:], values)
    assert_same(out.load("b"), values)
    with refused("invalid_argument", match="units"):
        out.save("c", values, "attrs=attrs", attrs='{"units": "days since 2000-01-01"}')
