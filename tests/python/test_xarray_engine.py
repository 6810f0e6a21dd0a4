"""The engine opens what xarray's own engines open, and `save` keeps a Dataset."""

import subprocess
from functools import partial

import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import arrayd
from arrayd.xarray import Engine
from harness import tool
from harness.client import measure
from harness.labelled import address, assert_alike, open_remote

DAYS = pd.date_range("2001-01-01", periods=6, unit="ns")


def sample(start=0, calendar="standard"):
    """Numbers and attributes as a file has them."""
    rng, days = np.random.default_rng(start), start + np.arange(6.0)
    packing = {"scale_factor": np.float32(0.1), "add_offset": np.float32(3), "_FillValue": np.int16(-9)}
    notes = {"valid_range": np.float32([0.1, 9.7]), "coordinates": "x2 level", "word": "NaN", "gap": np.nan}
    time = {"units": "days since 2001-01-01", "calendar": calendar}
    variables = {
        "time": ("time", days + 0.5, {**time, "bounds": "edges"}),
        "x": ("x", np.int32([5, 7, 9]), {"axis": "X"}),
        "edges": (("time", "side"), np.stack([days, days + 1], 1)),
        "sst": (("time", "x"), rng.integers(-9, -5, (6, 3), np.int16), {**packing, **notes}),
        "flag": (("time", "x"), rng.integers(0, 2, (6, 3), np.int8), {"dtype": "bool"}),
        "seen": ("time", days[::-1] * 2, time),
        "wait": ("time", np.arange(6), {"units": "hours", "dtype": "timedelta64[s]"}),
        "lag": ("time", np.arange(6.0), {"units": "days"}),
        "x2": ("x", [25.0, 49, 81]),
        "level": ((), 850.0),
    }
    return xr.Dataset(variables, attrs={"title": "Sample", "levels": np.float32([0.1, 0.2])})


def assert_opens_alike(actual, expected):
    for name, variable in expected.variables.items():
        for key in ("units", "calendar", "coordinates", "scale_factor", "add_offset", "_FillValue"):
            np.testing.assert_equal(
                actual[name].encoding.get(key), variable.encoding.get(key), f"{name} {key}"
            )
    assert_alike(actual, expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decode_times": False},
        {"mask_and_scale": False},
        {"decode_cf": False},
        {"decode_coords": "all"},
        {"decode_timedelta": True},
        {"decode_timedelta": False},
        {"use_cftime": True},
        {"decode_times": xr.coders.CFDatetimeCoder(time_unit="s")},
        {"decode_times": {"seen": False}, "mask_and_scale": {"sst": False}},
        {"drop_variables": ["flag", "x2"]},
        {"create_default_indexes": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_file_opens_as_with_netcdf4(data, calendar, options):
    sample(calendar=calendar).to_netcdf(data / "a.nc", encoding={"sst": {"chunksizes": (2, 3), "zlib": True}})
    actual = open_remote(data.server, f"{data.prefix}a.nc", **options)
    expected = xr.load_dataset(data / "a.nc", **options)
    assert isinstance(actual.sst.variable._data, arrayd.Array)
    for key in ("dtype", "chunksizes", "preferred_chunks", "original_shape"):
        assert actual.sst.encoding[key] == expected.sst.encoding[key]
    assert {key: type(it) for key, it in actual.sst.attrs.items()} == {
        key: type(it) for key, it in expected.sst.attrs.items()
    }
    assert_opens_alike(actual, expected)


def test_what_was_opened_is_written_with_its_packing(data, tmp_path):
    sample().to_netcdf(data / "a.nc")
    open_remote(data.server, f"{data.prefix}a.nc").to_netcdf(tmp_path / "copy.nc")
    xr.load_dataset(data / "a.nc").to_netcdf(tmp_path / "local.nc")
    assert_opens_alike(*(xr.load_dataset(tmp_path / name) for name in ("copy.nc", "local.nc")))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_store_opens_as_with_zarr(data, zarr_format):
    xr.decode_cf(sample().drop_vars("flag")).drop_attrs().to_zarr(
        data / "a.zarr", zarr_format=zarr_format, consolidated=False
    )
    expected = xr.open_zarr(data / "a.zarr", consolidated=False, chunks=None)
    assert_alike(open_remote(data.server, f"{data.prefix}a.zarr"), expected)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_files_are_joined_each_with_its_own_packing_and_units(data, monkeypatch, tmp_path, calendar):
    for name, start in [("b", 0), ("a", 6)]:
        part = sample(start, calendar).drop_vars("seen")
        part.sst.attrs["add_offset"] = np.float32(start)
        part.time.attrs["units"] = f"days since 2001-01-{1 + start:02}"
        part = part.assign_coords(time=part.time.copy(data=part.time.data - start)).assign(
            edges=part.edges.variable - start
        )
        part.to_netcdf(data / f"{name}.nc")
    expected = xr.concat([xr.load_dataset(data / f"{name}.nc") for name in "ba"], "time")
    traffic = measure(monkeypatch)
    actual = open_remote(data.server, f"{data.prefix}*.nc", concat="time")
    assert traffic.requests <= 4
    assert_alike(actual, expected)
    actual.to_netcdf(tmp_path / "copy.nc")
    assert_alike(xr.load_dataset(tmp_path / "copy.nc").sst, expected.sst)
    one = xr.open_dataarray(address(data.server, f"{data.prefix}*.nc/sst"), engine="arrayd", concat="time")
    assert_alike(one, expected.sst)


def test_files_are_stacked(data):
    parts = [xr.Dataset({"t": ("x", np.arange(3.0) * n)}, {"x": [4, 5, 6], "seed": n}) for n in range(3)]
    for n, part in enumerate(parts):
        part.to_netcdf(data / f"run{n}.nc")
        tifffile.imwrite(data / f"frame{n}.tif", np.full((2, 2), n, np.uint8))
    expected = xr.concat(parts, "run", coords="all")
    assert_alike(open_remote(data.server, f"{data.prefix}run*.nc", stack="run"), expected)
    assert_alike(open_remote(data.server, f"{data.prefix}run*.nc/t", stack="run"), expected)
    frames = xr.open_dataarray(address(data.server, f"{data.prefix}frame*.tif"), engine="arrayd", stack=True)
    assert (frames.dims[0], frames.sum(frames.dims[1:]).values.tolist()) == ("file", [0, 4, 8])


def test_stacked_files_share_their_times_only_if_those_are_equal(data):
    time = xr.date_range("2001-01-01", periods=3, unit="ns")
    parts = [
        xr.Dataset({"t": (("time", "x"), np.roll(np.eye(3), n, 1) * [1, 2, 3])}, {"time": time})
        for n in range(3)
    ]
    for n, part in enumerate(parts):
        part.to_netcdf(data / f"member{n}.nc")
        part.isel(time=n).to_netcdf(data / f"step{9 - n}.nc")
    members, expected = (
        open_remote(data.server, f"{data.prefix}member*.nc", stack="member"),
        xr.concat(parts, "member"),
    )
    assert_alike(members, expected)
    assert_alike(xr.Dataset(members.t.argmax(["time", "x"])), xr.Dataset(expected.t.argmax(["time", "x"])))
    steps = xr.concat([part.isel(time=n) for n, part in enumerate(parts)], "time", data_vars="all")
    assert_alike(open_remote(data.server, f"{data.prefix}step*.nc", concat="time"), steps)
    stacked = open_remote(data.server, f"{data.prefix}step*.nc/t", stack="step")
    np.testing.assert_array_equal(stacked.time, time[::-1])


def test_groups_open_alone_and_as_a_tree(data):
    groups = {"/": sample()[["x2"]], "/a": sample()[["sst"]], "/a/b": sample()[["lag"]]}
    xr.DataTree.from_dict(groups).to_netcdf(data / "tree.nc")
    name = f"{data.prefix}tree.nc"
    assert_alike(open_remote(data.server, name, group="/a/b"), xr.load_dataset(data / "tree.nc", group="a/b"))
    tree = xr.open_datatree(address(data.server, name), engine="arrayd")
    assert isinstance(tree["a/sst"].variable._data, arrayd.Array)
    tree.load()
    assert isinstance(tree["a/sst"].data, np.ndarray)
    xr.testing.assert_identical(tree, xr.load_datatree(data / "tree.nc"))


def test_what_cannot_be_read_is_named(data):
    with netCDF4.Dataset(data / "a.nc", "w") as file:
        file.createDimension("x", 1)
        file.createVariable("station", str, "x")[0] = "Oslo"
        file.createVariable("t", "f4", "x")[0] = 3
    with pytest.warns(UserWarning, match="a.nc/station") as caught:
        assert list(open_remote(data.server, f"{data.prefix}a.nc")) == ["t"]
    with pytest.warns(UserWarning, match="a.nc/station") as caught:
        assert arrayd.connect(data.server.url).ls(data.prefix) == [f"{data.prefix}a.nc/t"]
    assert caught[0].filename == __file__


def test_data_sets_mix_and_are_pinned(data):
    sample().to_netcdf(data / "a.nc")
    name, xp = f"{data.prefix}a.nc", arrayd.connect(data.server.url)
    first, second = (open_remote(data.server, name) for _ in range(2))
    assert float(abs(first.sst - second.sst).max()) == 0
    assert xr.open_dataset(name, engine="arrayd", connection=xp).sst.data.device is xp.zeros(1).device
    stale = open_remote(data.server, name)
    sample(3).to_netcdf(data / "a.nc")
    with pytest.raises(arrayd.Error, match="version"):
        stale.lag.compute()


def test_the_engine_takes_a_token_and_tls(start_server, tmp_path):
    key, certificate, tokens = (str(tmp_path / name) for name in ("key", "certificate", "tokens"))
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    new += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [tool("openssl"), *new.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    (tmp_path / "tokens").write_text("dummy read\n")
    sample().to_netcdf(tmp_path / "a.nc")
    server = start_server(
        "--tls-cert", certificate, "--tls-key", key, "--token-file", tokens, "--mount", f"m={tmp_path}"
    )
    opened = partial(
        xr.open_dataset, f"arrayds://{server.address}/m/a.nc", engine="arrayd", ca_file=certificate
    )
    assert_alike(opened(token="dummy").sst.max("time"), xr.load_dataset(tmp_path / "a.nc").sst.max("time"))
    with pytest.raises(PermissionError):
        opened()


def test_an_address_is_known_by_its_scheme():
    addresses = ["arrayd://h/m/a.nc", "arrayds://h/a", "https://h/a.nc", "a.nc", b"CDF"]
    assert [Engine().guess_can_open(it) for it in addresses] == [True, True, False, False, False]
    with pytest.raises(ValueError, match="arrayd://HOST"):
        xr.open_dataset("a.nc", engine="arrayd")


def labelled(time=DAYS):
    values = np.arange(18, dtype=np.float32).reshape(6, 3)
    values[0, 0] = np.nan
    variables = {
        "t": (("time", "x"), values, {"units": "K", "range": np.float32([0.1, 2]), "n": np.int8(3)}),
        "wet": (("x", "time"), values.T > 4),
        "wait": ("x", np.array([1, "NaT", 3], "m8[s]")),
        "big": ("y", np.arange(2000)),
    }
    coords = {"time": ("time", time, {"axis": "T"}), "x2": ("x", [1, 4, 9]), "level": 850.0, "z2": ("z", [1])}
    return xr.Dataset(variables, coords, {"title": 'Ünï "quoted"'})


@pytest.mark.parametrize(
    "obj",
    [
        labelled(),
        labelled(xr.date_range("2001", periods=6, calendar="360_day")),
        labelled().t,
        labelled().t.rename(None),
        labelled().x2,
    ],
    ids=["Dataset", "cftime", "DataArray", "unnamed", "coordinate"],
)
def test_what_is_saved_is_read_back(out, obj):
    xp, opener = (
        arrayd.connect(out.server.url),
        xr.open_dataset if isinstance(obj, xr.Dataset) else xr.open_dataarray,
    )
    for name in (f"stored/{out.prefix}a", f"{out.prefix}a.zarr"):
        xp.save(name, obj)
        assert_alike(opener(address(out.server, name), engine="arrayd"), obj)
    assert_alike(opener(out / "a.zarr", engine="zarr", consolidated=False), obj)


def test_a_result_is_saved_without_a_download(data, out, monkeypatch):
    sample().drop_vars("edges").to_netcdf(data / "a.nc")
    results = [
        ds[["sst", "seen"]].drop_attrs().shift(time=1)
        for ds in (open_remote(data.server, f"{data.prefix}a.nc"), xr.load_dataset(data / "a.nc"))
    ]
    traffic = measure(monkeypatch)
    arrayd.connect(out.server.url).save(f"{out.prefix}a.zarr", results[0], chunks={"time": 2})
    assert traffic.downloaded < 200
    saved = xr.open_zarr(out / "a.zarr", consolidated=False)
    assert saved.sst.encoding["chunks"] == (2, 3)
    assert_alike(saved, results[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ds: ds.assign_coords(x=list("abc")), "'x' cannot be kept"),
        (lambda ds: ds.assign(note=("x", np.array([None, 1, "a"]))), "'note' cannot be kept"),
        (lambda ds: ds.stack(s=("x", "y")), "'s' cannot be kept"),
        (lambda ds: ds.assign_attrs(made=DAYS[0]), r"attrs\['made'\] cannot be kept"),
        (lambda ds: ds.assign(t=ds.t.assign_attrs(least=np.nan)), r"t.attrs\['least'\] cannot be kept"),
        (lambda ds: ds.rename(t="a/b"), "'a/b' cannot be kept"),
        (lambda ds: ds.rename(x2="x squared"), "'x squared' cannot be kept"),
        (lambda ds: ds.assign(z=ds.t.assign_attrs(scale_factor=2)).drop_vars("z2"), "scale_factor"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_nothing_is_saved(out, spoil, message):
    with pytest.raises((TypeError, ValueError), match=message):
        arrayd.connect(out.server.url).save(f"{out.prefix}a.zarr", spoil(labelled()))
    assert out.names() == []


def test_a_stored_data_set_is_replaced_only_whole(server):
    xp = arrayd.connect(server.url)
    xp.save("labelled/a", labelled())
    packed = labelled().assign(t=labelled().t.assign_attrs(scale_factor=2.0))
    xp.save("labelled/a", packed)
    assert_alike(open_remote(server, "labelled/a"), packed)
    with pytest.raises(arrayd.Error, match="'labelled/a/big' exists"):
        xp.save("labelled/a", labelled().drop_vars("big"))
