"""NetCDF variables have the numbers, dimensions and attributes that netCDF4-python gives them."""

from collections.abc import Iterator
from typing import Any

import h5netcdf.legacyapi
import h5py
import netCDF4
import numpy as np
import pytest

from harness import assert_same
from harness.hdf5 import NUMBERS, native, sample, some_chunks, stored
from harness.mounts import Folder, refused

CLASSIC = ["i1", "i2", "i4", "f4", "f8"]
FORMATS: dict[Any, list[str]] = {
    "NETCDF3_CLASSIC": CLASSIC,
    "NETCDF3_64BIT_OFFSET": CLASSIC,
    "NETCDF3_64BIT_DATA": NUMBERS,
    "NETCDF4_CLASSIC": CLASSIC,
    "NETCDF4": NUMBERS,
}
each_format = pytest.mark.parametrize("form", FORMATS)


def variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, child in group.groups.items():
        yield from variables(child, f"{prefix}{name}/")


def assert_as_netcdf4(folder: Folder, file: str) -> int:
    """Compares the listing and every variable of a file, and returns how many there are."""
    with netCDF4.Dataset(folder / file) as opened:
        opened.set_auto_maskandscale(False)
        found = dict(variables(opened, f"{file}/"))
        assert sorted(folder.names(f"{file}/")) == sorted(found)
        for name, variable in found.items():
            # netCDF-C misplaces the fill values unless it is asked for one row at a time.
            rows = (
                [variable[at] for at in np.ndindex(variable.shape[:-1])]
                if is_ragged(variable)
                else variable[...]
            )
            assert_same(stored(folder, name), native(rows).reshape(variable.shape))
            assert (folder.describe(name).get("dims") or []) == list(variable.dimensions), name
    return len(found)


def is_ragged(variable: Any) -> bool:
    return any(dimension.isunlimited() for dimension in variable.get_dims()[1:])


@each_format
def test_dtypes_and_dimensions(data: Folder, form: Any, seed: int) -> None:
    rng = np.random.default_rng(seed)
    lens = {name: int(rng.integers(1, 8)) for name in ["time", "a", "b", "c"]}
    with netCDF4.Dataset(data / "a.nc", "w", format=form) as file:
        for name, n in lens.items():
            file.createDimension(name, None if name == "time" else n)
        file.createVariable("a", "f4", ["a"])[:] = np.arange(lens["a"])
        for code in FORMATS[form]:
            for start in [[], ["time"]]:
                dims = start + [str(name) for name in rng.choice(["a", "b", "c"], rng.integers(4))]
                x = sample(rng, tuple(lens[name] for name in dims), code)
                file.createVariable(f"{code}_{len(start)}", code, dims)[...] = x
            file.createVariable(f"{code}_unwritten", code, ["time", "b"])
    assert assert_as_netcdf4(data, "a.nc") == 1 + 3 * len(FORMATS[form])


@pytest.mark.parametrize("compression", [None, "zlib", "zstd", "bzip2", "szip", "blosc_lz4"])
def test_chunks_filters_and_byte_orders(data: Folder, compression: Any, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with netCDF4.Dataset(data / "a.nc", "w") as file:
        for name, n in [("t", None), ("y", 9), ("x", 300)]:
            file.createDimension(name, n)
        for code in NUMBERS:
            order = rng.integers(2)
            options: Any = {
                "endian": ["little", "big"][order],
                "chunksizes": (*some_chunks(rng, (5, 9)), 290),
                "shuffle": rng.random() < 0.5,
                "fletcher32": compression in (None, "zlib") and rng.random() < 0.5,
            }
            variable = file.createVariable(code, "<>"[order] + code, ["t", "y", "x"], compression, **options)
            variable[:5] = np.repeat(sample(rng, (5, 9, 3), code), 100, axis=2)
    assert assert_as_netcdf4(data, "a.nc") == len(NUMBERS)


@pytest.mark.parametrize("form", list(FORMATS)[:3])
@pytest.mark.parametrize("codes", [["i1"], ["i2"], ["i2", "i1"], ["f8", "i1", "i2"]])
def test_records_and_their_padding(data: Folder, form: Any, codes: list[str]) -> None:
    x = np.arange(15).reshape(5, 3)
    with netCDF4.Dataset(data / "a.nc", "w", format=form) as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        for code in codes:
            file.createVariable(code, code, ["t", "x"])[:] = x
    assert assert_as_netcdf4(data, "a.nc") == len(codes)

    # A writer that cannot seek sets every bit of the number of records.
    content, width = (data / "a.nc").read_bytes(), 8 if form.endswith("DATA") else 4
    (data / "streamed.nc").write_bytes(content[:4] + b"\xff" * width + content[4 + width :])
    for code in codes:
        assert_same(data.load(f"streamed.nc/{code}"), x.astype(code))


def test_a_variable_too_large_for_its_size_field(data: Folder) -> None:
    with netCDF4.Dataset(data / "a.nc", "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.set_fill_off()
        file.createDimension("n", 40_000)
        file.createVariable("x", "i4", ["n", "n"])[-1, -3:] = [1, 2, 3]
    assert_same(data.load("a.nc/x", "x[-1, -3:]"), np.array([1, 2, 3], "i4"))
    (data / "a.nc").unlink()


@each_format
def test_no_records(data: Folder, form: Any) -> None:
    with netCDF4.Dataset(data / "a.nc", "w", format=form) as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("v", "f4", ["t", "x"])
    assert assert_as_netcdf4(data, "a.nc") == 1


def test_variables_shorter_than_their_dimensions(data: Folder) -> None:
    with netCDF4.Dataset(data / "a.nc", "w") as file:
        for name in "tu":
            file.createDimension(name, None)
        file.createVariable("t", "f8", ["t"])[:2] = [1, 2]
        file.createGroup("g").createVariable("longest", "i1", ["u", "t"])[:9, :11] = 1
        for name, fill in [("default", None), ("own", -5), ("unfilled", False)]:
            options: Any = {"fill_value": fill, "chunksizes": (2, 3), "endian": "big", "zlib": True}
            file.createVariable(name, ">i2", ["t", "u"], **options)[:5, :4] = np.arange(20).reshape(5, 4)
            file.createVariable(f"{name}_unwritten", ">i2", ["t", "u"], **options)
    assert assert_as_netcdf4(data, "a.nc") == 8
    assert data.describe("a.nc/t")["shape"] == [11]


def test_groups_and_names_shared_with_dimensions(data: Folder) -> None:
    with netCDF4.Dataset(data / "a.nc", "w") as file:
        for name, n in [("x", 2), ("y", 3), ("z", 4), ("bare", 5)]:
            file.createDimension(name, n)
        file.createVariable("x", "i4", ["x", "y"])[:] = np.arange(6).reshape(2, 3)
        file.createVariable("y", "i4", ["z"])[:] = np.arange(4)
        file.createVariable("z", "i4", [])[...] = 7
        inner = file.createGroup("a/b")
        inner.createDimension("x", 6)
        inner.createVariable("v", "f4", ["x", "bare", "y"])[:] = 1
        kind = file.createEnumType("u1", "sky", {"clear": 0, "cloudy": 1})
        file.createVariable("cover", kind, ["x"], fill_value=0)[:] = np.array([1, 0], "u1")
    assert assert_as_netcdf4(data, "a.nc") == 5
    with refused("not_found"):
        data.load("a.nc/bare")


def test_datasets_without_dimensions_get_phony_ones(data: Folder) -> None:
    with netCDF4.Dataset(data / "a.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("v", "i4", ["x"])[:] = 1
    with h5py.File(data / "a.nc", "a") as plain:
        for path, shape in [
            ("square", (3, 3)),
            ("b", (4, 3)),
            ("g/c", (3, 5)),
            ("g/h/d", (5, 5)),
            ("f/e", (2,)),
        ]:
            plain[path] = np.ones(shape)
        plain.create_dataset("growing", data=np.ones(3), maxshape=(None,))
    assert assert_as_netcdf4(data, "a.nc") == 7


@pytest.mark.parametrize("writer", ["h5netcdf", "unmarked h5netcdf", "old", "oldest"])
def test_files_of_other_writers_are_decoded(data: Folder, writer: str) -> None:
    create: Any = netCDF4.Dataset if writer.startswith("old") else h5netcdf.legacyapi.Dataset
    with create(data / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("t", "f8", ["t"])[:3] = [1, 2, 3]
        packed = file.createVariable("v", "i2", ["t"])
        packed[:3] = [2, 4, 6]
        packed.scale_factor = 0.5
    if writer != "h5netcdf":
        with h5py.File(data / "a.nc", "a") as plain:
            del plain.attrs["_NCProperties"]
            for name in ["_Netcdf4Dimid", "_Netcdf4Coordinates"] if writer == "oldest" else []:
                for dataset in plain.values():
                    dataset.attrs.pop(name, None)
    assert assert_as_netcdf4(data, "a.nc") == 2
    assert_same(data.load("a.nc/v"), np.array([1.0, 2.0, 3.0]))


@each_format
def test_attributes(data: Folder, form: Any) -> None:
    attrs: dict[str, Any] = {"long_name": "température", "empty": "", "range": [1.5, 2.5]}
    attrs |= {f"one_{code}": np.dtype(code).type(100) for code in FORMATS[form]}
    if form == "NETCDF4":
        attrs["texts"] = ["a", "bc"]
    with netCDF4.Dataset(data / "a.nc", "w", format=form) as file:
        file.createDimension("x", 2)
        for name in "xv":
            file.createVariable(name, "f4", ["x"]).setncatts(attrs)
        file.setncatts(attrs)
    for name in ["a.nc", "a.nc/x", "a.nc/v"]:
        assert data.describe(name)["attrs"] == attrs


@each_format
def test_text_is_refused_by_name(data: Folder, form: Any) -> None:
    causes = {"characters": "text"}
    with netCDF4.Dataset(data / "a.nc", "w", format=form) as file:
        file.createDimension("t", None)
        file.createVariable("characters", "S1", ["t"])[:2] = np.array([b"a", b"b"])
        file.createVariable("v", "i2", ["t"])[:2] = [1, 2]
        if form == "NETCDF4":
            file.createVariable("strings", str, ["t"])
            file.createVariable("pairs", file.createCompoundType(np.dtype("f4,f4"), "pair"), ["t"])
            file.createVariable("lists", file.createVLType("i4", "list"), ["t"])
            causes |= {"strings": "text", "pairs": "records", "lists": "variable length"}
    for name, cause in causes.items():
        with refused("invalid_argument", match=f"a.nc/{name}.*{cause}"):
            data.load(f"a.nc/{name}")
    assert_same(data.load("a.nc/v"), np.array([1, 2], "i2"))
