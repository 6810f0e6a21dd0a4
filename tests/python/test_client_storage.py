"""The Python client lists, describes, joins and drops arrays, and computes with dates."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray

import arrayd
from harness import assert_same

T = np.array(["2007-12-31", "NaT", "2008-03-01T12"], "M8[s]")


@pytest.fixture(scope="module")
def xp(mounting):
    return arrayd.connect(mounting[0].url)


def test_arrays_are_listed_described_and_dropped(xp):
    names = [f"listed/{n:04} &?#é" for n in range(1001)]
    xp.eval(f"for name in {names[1:]}: save(name, 1)")
    xp.save(names[0], np.zeros((2, 3)), dims=("y", "x"), attrs={"range": np.int8([1, 2]), "gap": np.nan})
    assert xp.ls("listed/") == names
    assert xp.ls("listed/0000 &") == names[:1]
    found = xp.info(names[0])
    assert (found["dims"], found["attrs"]) == (["y", "x"], {"range": [1, 2], "gap": "NaN"})
    with pytest.raises(ValueError, match="is a group"):
        xp.load("listed")
    with pytest.raises(arrayd.Error, match="version"):
        xp.delete_array(names[0], if_version=found["version"] + 1)
    xp.delete_array(names[0])
    with pytest.raises(KeyError):
        xp.info(names[0])


def test_load_joins_files_and_decodes_as_it_is_told(xp, data):
    for year in (2001, 2002):
        attrs = {"units": f"days since {year}-01-01", "scale_factor": 2.0}
        xarray.Dataset({"t": ("x", np.int16([0, 1]), attrs)}).to_netcdf(data / f"{year}.nc")
    dates = np.array([["2001-01-01", "2001-01-03"], ["2002-01-01", "2002-01-03"]], "M8[ns]")
    for options, expected in [
        ({"concat": "x"}, dates.ravel()),
        ({"concat": np.int64(0), "decode_times": False}, np.array([0.0, 2, 365, 367])),
        ({"stack": True}, dates),
    ]:
        x = xp.load(f"{data.prefix}*.nc/t", **options)
        assert (x.dtype, x.shape) == (expected.dtype, expected.shape)
        assert_same(np.asarray(xp.eval("x[::-1]", x=x)), expected[::-1])
    assert_same(np.asarray(xp.load(f"{data.prefix}*1.nc/t", stack=True, decode=False)), np.int16([[0, 1]]))
    with pytest.raises(ValueError, match="only be joined when decoded"):
        xp.load(f"{data.prefix}*.nc/t", stack=True, decode=False)
    xarray.Dataset({"t": ("x", np.int16([0, 1]), attrs)}).to_netcdf(data / "2003.nc")
    with pytest.raises(arrayd.Error, match="version"):
        np.asarray(x + 1)


@pytest.mark.parametrize(
    "expr",
    [
        "t[t >= np.datetime64('2008-01')]",
        "t - np.datetime64('2008'), np.timedelta64(3, 'D') + t",
        "np.diff(t[::2]) / np.timedelta64(1, 'h')",
        "np.where(np.isnat(t), np.datetime64('2000'), t).astype('M8[M]')",
        "np.tile(t, 1000)[::999]",
    ],
)
def test_dates_are_numpys(xp, expr):
    expected, actual = (eval(f"({expr},)", {"np": np, "t": t}) for t in (T, xp.asarray(T)))
    assert_same(tuple(map(np.asarray, actual)), expected)


def test_the_times_of_python_and_pandas_are_operands(xp):
    t, new_year = xp.asarray(T), np.datetime64("2008-01-01")
    for start in (pd.Timestamp("2008"), datetime.date(2008, 1, 1), datetime.datetime(2008, 1, 1)):
        assert_same(np.asarray(start <= t), new_year <= T)
    for hour in (pd.Timedelta(hours=1), datetime.timedelta(hours=1)):
        assert (t + hour)[0] == T[0] + np.timedelta64(1, "h")
    t[0] = pd.Timestamp("2008")
    assert t[0].item() == datetime.datetime(2008, 1, 1)
    with pytest.raises(TypeError, match="time zone"):
        t - pd.Timestamp("2008", tz="Asia/Tokyo")


def test_a_function_takes_and_gives_dates(xp):
    def months(t, unit):
        return t.astype(unit), t[2] - t[0], t.dtype

    unit = np.dtype("M8[M]")
    (*actual, dtype), (*expected, _) = xp.function(months)(xp.asarray(T), unit), months(T, unit)
    assert_same(tuple(map(np.asarray, actual)), tuple(map(np.asarray, expected)))
    assert dtype == T.dtype
