"""Many files as one array."""

import os
from pathlib import Path

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from harness import Refusal, assert_same
from harness.mounts import chunks_read, refused

LAT, LON = np.linspace(-60, 60, 7), np.arange(9) * 40.0


def piece(rng, start, days, **coords):
    time = np.datetime64(start, "ns") + np.arange(days) * np.timedelta64(1, "D")
    values = rng.normal(280, 20, (days, len(LAT), len(LON))).astype("f4")
    values[rng.random(values.shape) < 0.05] = np.nan
    variables = {"t": (("time", "lat", "lon"), values, {"units": "K"}), "land": ("lat", LAT > 0)}
    return xr.Dataset(variables, {"time": time, "lat": LAT, "lon": LON, **coords})


def join(data, name, expr="x", options='concat="time"', **inputs):
    return data.server.run(f"x = load(name, {options}); {expr}", name=data.prefix + name, **inputs)


def describe(data, name, **query):
    reply = data.server.http.get(f"/v1/metadata/{data.prefix}{name}", params=query)
    if not reply.is_success:
        raise Refusal(reply)
    return reply.json()


def test_files_of_any_length_chunks_packing_and_format_equal_xarrays_join(data, seed, effort):
    rng = np.random.default_rng(seed)
    for case in range(12 * effort):
        start, opened, is_packed_alike = np.datetime64("1999-12-01"), [], case % 3 == 0
        # The names are not in the order of the times.
        for name in rng.permutation(rng.integers(1, 6)):
            days = int(rng.integers(1, 70))
            dataset, path = piece(rng, start, days), data / f"{case}_{name}.x"
            start += days
            packed = {"dtype": "i2", "_FillValue": -32767, "add_offset": 280.0}
            scale = (
                0.01 if is_packed_alike else np.dtype(rng.choice(["f4", "f8"])).type(rng.uniform(0.01, 0.1))
            )
            encoding = {**packed, "scale_factor": scale} if is_packed_alike or rng.random() < 0.6 else {}
            chunks = tuple(int(rng.integers(1, size + 1)) for size in dataset.t.shape)
            match rng.choice(["classic", "deflated", "unlimited", "zarr"]):
                case "classic":
                    dataset.to_netcdf(
                        path, format="NETCDF3_64BIT", encoding={"t": encoding}, unlimited_dims=["time"]
                    )
                case "deflated":
                    dataset.to_netcdf(path, encoding={"t": {**encoding, "zlib": True, "chunksizes": chunks}})
                case "unlimited":
                    encoding["chunksizes"] = (2000, 7, 9)
                    dataset.to_netcdf(path, encoding={"t": encoding}, unlimited_dims=["time"])
                case "zarr":
                    encoding = {
                        name: float(x) if name == "scale_factor" else x for name, x in encoding.items()
                    }
                    dataset.to_zarr(path, encoding={"t": {**encoding, "chunks": chunks}}, consolidated=False)
            options = {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
            opened.append(xr.load_dataset(path, **options))
        expected = xr.concat(opened, "time", data_vars="minimal")
        for name in ("t", "time", "lat", "land"):
            assert_same(join(data, f"{case}_*.x/{name}"), expected[name].values)
        t = expected.t.values
        assert_same(join(data, f"{case}_*.x/t", "x[::-3, 2:5, 1::2]"), t[::-3, 2:5, 1::2])
        assert_same(
            join(data, f"{case}_*.x/t", "isnan(x).sum(axis=(0, 2))", "concat=0"), np.isnan(t).sum((0, 2))
        )
        version = describe(data, f"{case}_*.x/t", concat="time")["version"]
        assert_same(join(data, f"{case}_*.x/t", options=f'concat="time", version={version}'), t)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_files_without_coordinates_go_by_their_numbers(data, axis):
    rng, parts = np.random.default_rng(0), []
    for number, dtype in zip([1, 2, 9, 10, 100], ["i2", ">i2", "u1", "i4", "i2"], strict=True):
        shape = [60, 100, 50]
        shape[axis] = int(rng.integers(0 if number == 9 else 1, 200))
        parts.append(rng.integers(0, 200, shape).astype(dtype))
        np.save(data / f"f{number}.npy", np.asfortranarray(parts[-1]) if number == 2 else parts[-1])
    (data / "._f3.npy").write_bytes(b"AppleDouble")
    assert_same(join(data, "*.npy", options=f"concat={axis}"), np.concatenate(parts, axis))


def test_stacking_reaches_through_folders_and_into_files(data):
    frames = np.arange(12 * 6).reshape(12, 2, 3)
    with h5py.File(data / "scan.h5", "w") as file:
        for number, frame in enumerate(frames):
            file[f"entry/frame_{number}/data"] = frame
            (data / f"run{number}").mkdir()
            np.save(data / f"run{number}/frame", frame)
    (data / "run_notes").mkdir()
    assert_same(join(data, "scan.h5/entry/frame_*/data", options="stack=True"), frames)
    assert_same(join(data, "run*/frame.npy", "x[3:, 1]", "stack=True"), frames[3:, 1])
    assert describe(data, "run*/frame.npy", stack="true")["shape"] == [12, 2, 3]


def test_a_star_is_a_pattern_only_when_files_are_joined(data):
    np.save(data / "a1.npy", [1])
    with refused("not_found", match="only beside concat or stack"):
        data.load("a*.npy")
    np.save(data / "a*.npy", [2])
    assert data.load("a*.npy").tolist() == [2]
    with refused("not_found", match="no file matches"):
        join(data, "b*.npy", options="stack=True")
    with refused("invalid_argument", match="not both"):
        join(data, "a*.npy", options="stack=True, concat=0")
    with refused("invalid_argument", match="not under one"):
        data.server.run('load("stored*", stack=True)')


MISFITS = {
    "shapes": lambda dataset: dataset.isel(lat=slice(1, None)),
    "dimensions": lambda dataset: dataset.transpose("time", "lon", "lat"),
    'coordinates of "lat" differ': lambda dataset: dataset.isel(lat=slice(None, None, -1)),
    "overlap": lambda dataset: dataset.assign_coords(time=dataset.time - np.timedelta64(1, "D")),
    "same way": lambda dataset: dataset.isel(time=slice(None, None, -1)),
    '"K" and "degC"': lambda dataset: dataset.assign(t=dataset.t.assign_attrs(units="degC")),
    "order is unknown": lambda dataset: dataset.drop_vars("time"),
    "calendars": lambda dataset: dataset.convert_calendar("noleap"),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_files_that_do_not_fit_are_refused_by_name(data, cause):
    rng = np.random.default_rng(0)
    piece(rng, "2000-01-01", 3).to_netcdf(data / "a.nc")
    MISFITS[cause](piece(rng, "2000-01-04", 3)).to_netcdf(data / "b.nc")
    with refused("invalid_argument", match=rf"[ab]\.nc/t.* and .*[ab]\.nc/t.*{cause}"):
        join(data, "*.nc/t")


def test_a_file_that_lacks_the_array_or_is_damaged_is_named(data):
    rng = np.random.default_rng(0)
    piece(rng, "2000-01-01", 3).to_netcdf(data / "a.nc")
    second = piece(rng, "2000-01-04", 3)
    second.assign(land=~second.land).drop_vars("t").to_netcdf(data / "b.nc")
    with refused("not_found", match=r"b\.nc/t"):
        join(data, "*.nc/t")
    with refused("invalid_argument", match=r"b\.nc/land.*values differ"):
        join(data, "*.nc/land")
    with refused("invalid_argument", match='no dimension "tim"'):
        join(data, "a*.nc/t", options='concat="tim"')
    (data / "b.nc").write_text("<html>Not found</html>")
    with refused("invalid_argument", match=r"b\.nc.*no known format"):
        join(data, "*.nc/t")


def test_nothing_that_matches_is_left_out_in_silence(data, tmp_path):
    for number in range(3):
        with h5py.File(data / f"s{number}.h5", "w") as file:
            file.update({"entry/scan_0": [number], "entry/scan_1": [number + 10]})
        xr.Dataset({"v": ("n", [number])}).to_zarr(data / f"{number}.zarr", consolidated=False)
        (data / f"year{number}").mkdir()
        np.save(data / f"year{number}/t.npy", [number])
    (data / "years.txt").write_text("Notes")
    assert join(data, "year*/t.npy", options="concat=0").tolist() == [0, 1, 2]
    assert join(data, "year*/*.npy", options="concat=0").tolist() == [0, 1, 2]
    assert join(data, "s*.h5/entry/scan_*", options="concat=0").tolist() == [0, 10, 1, 11, 2, 12]

    (data / "s1.h5").write_bytes((data / "s1.h5").read_bytes()[:700])
    with refused("invalid_argument", match="s1.h5"):
        join(data, "s*.h5/entry/scan_*", options="concat=0")
    (data / "3.zarr").mkdir()
    with refused("not_found", match="3.zarr"):
        join(data, "*.zarr/v", options="concat=0")
    (data / "year3").symlink_to(tmp_path)
    with refused("permission_denied", match="year3"):
        join(data, "year*/t.npy", options="concat=0")
    np.save(data / os.fsdecode(b"year0/f\xe9vrier.npy"), [5])
    with refused("invalid_argument", match="vrier.*not UTF-8"):
        join(data, "year0/*.npy", options="concat=0")
    page = data.server.http.get("/v1/arrays", params={"prefix": data.prefix + "year"}).json()
    unreadable = [file["name"].removeprefix(data.prefix) for file in page["unreadable"]]
    assert unreadable == ["year0/f\ufffdvrier.npy", "year3", "years.txt"]


def test_signs_and_decimals_in_names_count_unless_they_are_ambiguous(data):
    angles = [-10, -5, -0.5, -0.25, 0, 0.2, 0.5, 5, 10]
    for angle in angles:
        np.save(data / f"tilt_{angle}.npy", float(angle))
    for day in (9, 10):
        np.save(data / f"day-{day}.npy", day)
        np.save(data / f"month.2001.{day}.npy", day)
    assert join(data, "tilt_*.npy", options="stack=True").tolist() == angles
    assert join(data, "day-*.npy", options="stack=True").tolist() == [9, 10]
    with refused("invalid_argument", match="2001.10.*2001.9.*decimals"):
        join(data, "month.*.npy", options="stack=True")


def test_files_that_differ_only_in_how_they_are_written_are_joined(data):
    for name, days, units in [("a", [0, 1], "degree_C"), ("b", [80_000, 80_001], "Celsius")]:
        variables = {
            "t": ("Time", days, {"units": units}),
            "u": ("Time", days, {"units": "m/s" if name == "a" else "m s**-1"}),
        }
        variables |= {"ground": ("y", [3, 4]), "date": ("Time", days, {"units": "days since 1450-01-01"})}
        variables |= {"hour": ("Time", [0, 1], {"units": f"hours since 2001-01-0{len(units) - 5}"})}
        xr.Dataset(variables | ({"later": ("Time", days)} if name == "b" else {})).to_netcdf(
            data / f"{name}.nc"
        )
    for name in ("t", "u", "date"):
        assert join(data, f"*.nc/{name}", options='concat="Time"').tolist() == [0, 1, 80_000, 80_001]
    assert join(data, "*.nc/ground", options='concat="Time"').tolist() == [3, 4]
    assert [member["name"] for member in describe(data, "*.nc", concat="Time")["unreadable"]] == [
        data.prefix + "*.nc/later"
    ]
    with refused("invalid_argument", match="only be joined when decoded"):
        join(data, "*.nc/hour", options='concat="Time", decode=False')


@pytest.mark.parametrize("units", [("mW m-2", "MW m-2"), ("1.0 K", "10 K")])
def test_units_that_differ_in_case_or_by_a_point_do_not_fit(data, units):
    for name, unit in zip("ab", units, strict=True):
        xr.Dataset({"v": ("n", [1.0], {"units": unit})}).to_netcdf(data / f"{name}.nc")
    with refused("invalid_argument", match="their units are"):
        join(data, "*.nc/v", options='concat="n"')


def test_a_falling_coordinate_keeps_falling(data):
    for name, levels in [("a", [500, 400]), ("b", [1000, 850, 700]), ("c", [300])]:
        xr.Dataset({"z": ("level", np.negative(levels))}, {"level": levels}).to_netcdf(data / f"{name}.nc")
    assert join(data, "*.nc/z", options='concat="level"').tolist() == [-1000, -850, -700, -500, -400, -300]


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian", "standard"])
def test_times_that_stay_numbers_share_one_unit(data, calendar):
    units = ["days since 1999-03-01", "hours since 2001-01-01 06:00", "days since 2004-12-30"]
    for name, unit in zip("cab", units, strict=True):
        with netCDF4.Dataset(data / f"{name}.nc", "w") as file:
            file.createDimension("time", 4)
            file.createDimension("two", 2)
            file.createVariable("time", "i4", ["time"])[:] = [0, 6, 12, 48]
            file["time"].setncatts({"units": unit, "calendar": calendar, "bounds": "edges"})
            file.createVariable("edges", "f8", ["time", "two"])[:] = np.add.outer([0, 6, 12, 48], [-3, 3])
    options = 'concat="time", decode_times=False' if calendar == "standard" else 'concat="time"'
    for name, numbers in [
        ("time", np.array([0, 6, 12, 48])),
        ("edges", np.add.outer([0, 6, 12, 48], [-3, 3])),
    ]:
        dates = np.concatenate([cftime.num2date(numbers, unit, calendar) for unit in units])
        assert_same(
            join(data, f"*.nc/{name}", options=options), cftime.date2num(dates, units[0], calendar) * 1.0
        )
    assert describe(data, "*.nc/time", concat="time")["attrs"]["units"] == units[0]


def test_a_joined_group_describes_its_arrays_and_coordinates(data):
    rng = np.random.default_rng(0)
    for year, scale in [(2001, 0.5), (2000, 0.25)]:
        dataset = piece(rng, f"{year}-01-01", 5, height=2.0).assign_attrs(title="Temperatures")
        encoding = {"t": {"dtype": "i2", "_FillValue": -1, "scale_factor": scale}}
        dataset.to_netcdf(data / f"t_{year}.nc", encoding=encoding)
    group = describe(data, "t_*.nc", concat="time")
    assert (group["dims"], group["attrs"]) == ({"time": 10, "lat": 7, "lon": 9}, {"title": "Temperatures"})
    assert group["coords"] == {
        name: f"{data.prefix}t_*.nc/{name}" for name in ("time", "lat", "lon", "height")
    }
    t = next(array for array in group["arrays"] if array["name"].endswith("/t"))
    assert t == describe(data, "t_*.nc/t", concat="time")
    assert (t["shape"], t["attrs"]) == ([10, 7, 9], {"units": "K", "coordinates": "height"})

    piece(rng, "2002-01-01", 5, height=2.0).to_netcdf(data / "t_2002.nc")
    with refused("conflict"):
        join(data, "t_*.nc/t", options=f'concat="time", version={t["version"]}')
    assert join(data, "t_*.nc/t").shape == (15, 7, 9)


def bytes_read(server):
    return int(Path(f"/proc/{server.pid}/io").read_text().split()[1])


def test_a_second_request_reads_only_the_chunks_that_it_needs(start_server, tmp_path):
    values = np.arange(300 * 3 * 4.0).reshape(300 * 3, 4)
    for number in range(300):
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "w") as file:
            file.createDimension("time", 3)
            file.createDimension("x", 4)
            file.createVariable("time", "f8", ["time"])[:] = [0, 1, 2]
            file["time"].units = f"hours since {np.datetime64('2000-01-01') + number}"
            file.createVariable("x", "f8", ["x"])[:] = range(4)
            file.createVariable("v", "f8", ["time", "x"])[:] = values[3 * number : 3 * number + 3]
    server = start_server("--mount", f"m={tmp_path}")
    program = 'load("m/*.nc/v", concat="time")[451:455]'
    assert_same(server.run(program), values[451:455])
    before, chunks = bytes_read(server), chunks_read(server)
    assert_same(server.run(program), values[451:455])
    assert bytes_read(server) - before < 2000
    assert chunks_read(server) - chunks == 2

    with netCDF4.Dataset(tmp_path / "new", "w") as file:
        file.createDimension("time", 1)
        file.createDimension("x", 4)
        file.createVariable("time", "f8", ["time"])[:] = 0
        file["time"].units = "days since 2000-01-01"
        file.createVariable("v", "f8", ["time", "x"])[:] = 0
    os.replace(tmp_path / "new", tmp_path / "0.nc")
    assert_same(server.run(program), values[453:457])


def test_on_s3_a_second_request_is_a_listing_and_its_chunks(mount, proxy, tmp_path):
    rng = np.random.default_rng(0)
    pieces = [piece(rng, f"{year}-01-01", 20) for year in range(2000, 2020)]
    for number, dataset in enumerate(pieces):
        dataset.to_netcdf(tmp_path / f"t{number}.nc", encoding={"t": {"zlib": True}})
    server, expected = mount().server, xr.concat(pieces, "time", data_vars="minimal").t.values
    assert_same(server.run('load("s3/t*.nc/t", concat="time")[:20]'), expected[:20])
    assert len(proxy.requests) < 2 * len(pieces)
    proxy.requests.clear()
    assert_same(server.run('load("s3/t*.nc/t", concat="time")[210:215]'), expected[210:215])
    assert len(proxy.requests) <= 6
