"""`save` with `append_dim` grows a group as `xarray.concat` does."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import arrayd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def days(start, count):
    values = np.arange(start * 3.0, (start + count) * 3).reshape(count, 3)
    return xr.Dataset(
        {"t": (("time", "x"), values, {"units": "K"}), "depth": ("x", [1.0, np.nan, 3]), "level": 850},
        {"time": pd.date_range("2001-01-01", periods=start + count, unit="ns")[start:], "x": [5, 7, 9]},
        {"title": "Sample"},
    )


@pytest.fixture
def xp(start_server, tmp_path):
    return arrayd.connect(start_server("--mount-edit", f"m={tmp_path}").url)


@pytest.mark.parametrize("group", ["run", "m/run.zarr"])
def test_a_group_is_made_and_then_grows(xp, tmp_path, group):
    xp.save(group, days(0, 2), append_dim="time")
    xp.save(group, days(2, 1), append_dim="time")
    xp.save(group, days(3, 4)["t"].drop_vars("x"), append_dim="time")
    expected = days(0, 7)
    for name, variable in expected.variables.items():
        np.testing.assert_array_equal(np.asarray(xp.load(f"{group}/{name}")), variable.values, strict=True)
    assert (xp.info(group)["attrs"], xp.info(f"{group}/t")["attrs"]) == ({"title": "Sample"}, {"units": "K"})
    if group.startswith("m/"):
        xr.testing.assert_identical(xr.open_zarr(tmp_path / "run.zarr", consolidated=False).load(), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_packed_store_that_xarray_wrote_grows(xp, tmp_path, version):
    encoding = {"t": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    days(0, 2).to_zarr(tmp_path / "run.zarr", encoding=encoding, zarr_format=version)
    xp.save("m/run.zarr", days(2, 3), append_dim="time")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "run.zarr").load(), days(0, 5))

    undecoded = xr.open_zarr(tmp_path / "run.zarr", decode_cf=False).load()
    with pytest.raises(arrayd.Error, match="as it is loaded"):
        xp.save("m/run.zarr", undecoded, append_dim="time")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda day: day.drop_vars("time"), "must grow too"),
        (lambda day: day.assign(u=day.t), "is not in the group"),
        (lambda day: day.assign_coords(x=[9, 7, 5]), "other values"),
        (lambda day: day.assign(t=day.t.assign_attrs(units="degC")), "the units 'K'"),
        (lambda day: day.assign(t=(("time", "y"), day.t.values)), "stored with the dimensions"),
        (lambda day: day.transpose("x", "time"), "only along the first"),
        (lambda day: day.isel(time=0), "no variable has"),
    ],
)
def test_what_does_not_belong_with_the_group_is_refused(xp, spoil, message):
    xp.save("run", days(0, 2))
    before = xp.info("run")
    with pytest.raises((arrayd.Error, ValueError), match=message):
        xp.save("run", spoil(days(2, 1)), append_dim="time")
    assert xp.info("run") == before


def test_append_without_a_dimension_names_the_option(xp):
    with pytest.raises(TypeError, match="append_dim, not with append"):
        xp.save("run", days(0, 1), append=True)
