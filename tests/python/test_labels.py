"""Dimensions, coordinates and attributes: of arrays and groups, mounted and stored."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr

from harness import assert_same, rpc
from harness.arrayctl import Arrayctl
from harness.mounts import describe, refused


def dataset():
    coords = {"y": [10, 20], "x": [0.5, 1.5, 2.5], "area": (("y", "x"), np.ones((2, 3))), "run": ("r", [1])}
    variables = {"v": (("y", "x"), np.zeros((2, 3)), {"units": "m", "range": [1, 2]}), "w": ("x", [1, 2, 3])}
    return xr.Dataset(variables, coords, {"title": "<b>A title</b>", "number": 0.1})


def assert_describes(server, name, expected):
    group = describe(server, name)
    assert group["dims"] == dict(expected.sizes)
    assert {key: value for key, value in group["attrs"].items() if key != "coordinates"} == expected.attrs
    assert group["coords"] == {coord: f"{name}/{coord}" for coord in expected.coords}
    assert {array["name"] for array in group["arrays"]} == {
        f"{name}/{member}" for member in expected.variables
    }
    for member, variable in expected.data_vars.items():
        array = describe(server, f"{name}/{member}")
        assert array in group["arrays"]
        assert (array["dims"], array["shape"]) == (list(variable.dims), list(variable.shape))
        assert array["coords"] == {coord: f"{name}/{coord}" for coord in variable.coords}
        assert array["attrs"].items() >= variable.attrs.items()


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4", 2, 3])
def test_a_file_or_a_store_is_described_as_xarray_sees_it(data, kind):
    if isinstance(kind, int):
        dataset().to_zarr(data / "a", zarr_format=kind, consolidated=False)
    else:
        dataset().to_netcdf(data / "a", format=kind)
    assert_describes(data.server, data.prefix + "a", dataset())


def test_a_variable_in_a_group_finds_coordinates_above_it(data):
    xr.DataTree.from_dict(
        {"/": dataset().drop_vars("w"), "/g/h": xr.Dataset({"u": ("x", [7, 8, 9])})}
    ).to_netcdf(data / "a.nc")
    assert data.describe("a.nc")["groups"] == [data.prefix + "a.nc/g"]
    assert data.describe("a.nc/g/h/u")["coords"] == {"x": data.prefix + "a.nc/x"}
    with refused("invalid_argument", match="a group in a NetCDF-4 file, not an array.*a.nc/g/h/u"):
        data.load("a.nc/g")


def save_dataset(server, name):
    server.run(
        """
for member, x, dims, attrs in [("y", [10, 20], ["y"], None), ("x", [0.5, 1.5, 2.5], ["x"], None),
        ("area", ones((2, 3)), ["y", "x"], None), ("run", [1], ["r"], None), ("w", [1, 2, 3], ["x"], None),
        ("v", zeros((2, 3)), ["y", "x"], of_v)]:
    save(name + "/" + member, x, dims=dims, attrs=attrs, group_attrs=of_group)
""",
        name=name,
        of_v=json.dumps({**dataset().v.attrs, "coordinates": "area"}),
        of_group=json.dumps({**dataset().attrs, "coordinates": "run"}),
    )


def test_stored_labels_last_through_a_restart(start_server, tmp_path):
    server = start_server("--data-dir", str(tmp_path))
    save_dataset(server, "team/set")
    server.put("team/set/deeper/plain", np.arange(3))
    assert_describes(server, "team/set", dataset())
    server.kill()
    server.exit_status()
    server = start_server("--data-dir", str(tmp_path))
    assert_describes(server, "team/set", dataset())
    assert describe(server, "team/set")["groups"] == ["team/set/deeper"]
    with refused("not_found"):
        describe(server, "team/set/deeper")
    server.put("team/set/v", np.arange(3))
    assert "attrs" not in describe(server, "team/set/v")


def test_a_group_saved_to_a_mount_opens_in_xarray_with_its_attributes(out):
    save_dataset(out.server, out.prefix + "a.zarr")
    xr.testing.assert_identical(xr.load_dataset(out / "a.zarr", engine="zarr", consolidated=False), dataset())
    assert_describes(out.server, out.prefix + "a.zarr", dataset())
    with refused("conflict", match="other attributes"):
        out.save("a.zarr/more", np.arange(3), "group_attrs=text", text='{"title": "Another"}')
    with refused("invalid_argument", match="integer"):
        out.server.run(
            "save(name, [1], group_attrs=text); arange(2) ** -1",
            name=out.prefix + "b.zarr/x",
            text='{"a": 1}',
        )
    assert [path.name for path in out.path.iterdir()] == ["a.zarr"]


def test_an_upload_takes_labels_which_never_change_its_values(server):
    attrs = {"scale_factor": 2, "_FillValue": 1}
    query = {"dims": "a,b", "attrs": json.dumps(attrs)}
    tensor = {"dtype": "int8", "shape": [1, 2], "data": [[1, 2]]}
    stored = server.http.put("/v1/arrays/labelled", params=query, json=tensor).json()
    assert (stored["dims"], stored["attrs"]) == (["a", "b"], attrs)
    assert_same(server.get("labelled"), np.array([[1, 2]], "i1"))
    for options, cause in [
        ('dims=["a"]', "1 names"),
        ('attrs="[1]"', "JSON object"),
        ("chunks=1", "under a mount"),
    ]:
        with refused("invalid_argument", match=cause):
            server.run(f'save("labelled", eye(2), {options})')
    with refused("too_large", match="1 MiB"):
        server.run('save("labelled", 1, attrs=text)', text=json.dumps({"a": "x" * (1 << 20)}))


FILES = {
    "a.grib": (b"GRIB" + bytes(100), "GRIB"),
    "b.nc": (b"\x0e\x03\x13\x01" + bytes(100), "HDF4"),
    "c.nc": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "d.h5": (b"", "empty"),
    "e.txt": (b"Notes", "no known format"),
    "f.nc": (b"CDF\x01\0\0", "cut short"),
}


def test_what_cannot_be_read_says_why_in_a_load_and_in_every_page_of_a_listing(data):
    for name, (contents, _) in FILES.items():
        (data / name).write_bytes(contents)
    with h5py.File(data / "d.npy", "w") as file:
        file.update({"names": [b"a", b"b"], "numbers": [1, 2], "more/numbers": [3]})
    causes = {name: cause for name, (_, cause) in FILES.items()} | {"d.npy/names": "string"}
    for name, cause in causes.items():
        with refused("invalid_argument", "unsupported_dtype", match=cause):
            data.load(name if "/" in name else f"{name}/v")

    arrays, unreadable, query = [], [], {"prefix": data.prefix, "page_size": 1, "page_token": ""}
    while query["page_token"] is not None:
        page = data.server.http.get("/v1/arrays", params=query).json()
        arrays += [array["name"].removeprefix(data.prefix) for array in page["arrays"]]
        unreadable += [
            (file["name"].removeprefix(data.prefix), file["detail"]) for file in page.get("unreadable", [])
        ]
        query["page_token"] = page["next_page_token"]
    assert arrays == ["d.npy/more/numbers", "d.npy/numbers"]
    assert [name for name, _ in unreadable] == sorted(causes)
    assert all(causes[name] in detail for name, detail in unreadable)
    assert [member["name"] for member in data.describe("d.npy")["unreadable"]] == [
        data.prefix + "d.npy/names"
    ]


def test_grpc_and_arrayctl_give_the_same_labels(data, tmp_path):
    dataset().to_netcdf(data / "a1.nc")
    dataset().assign_coords(y=[30, 40]).to_netcdf(data / "a2.nc")
    (data / "notes.txt").write_text("Notes")
    name, arrayctl = data.prefix + "a*.nc", Arrayctl(data.server, tmp_path)
    with rpc.connect(data.server) as stubs:
        group = stubs.arrays.DescribeGroup(rpc.arrays_pb.DescribeRequest(name=name, concat="y"))
        array = stubs.arrays.Describe(rpc.arrays_pb.DescribeRequest(name=f"{name}/v", concat="0"))
        listed = stubs.arrays.List(rpc.arrays_pb.ListRequest(prefix=data.prefix))
    assert dict(group.dims) == {"y": 4, "x": 3, "r": 1}
    assert array in group.arrays
    assert dict(array.coords) == {coord: f"{name}/{coord}" for coord in ("y", "x", "area")}
    assert [file.name for file in listed.unreadable] == [data.prefix + "notes.txt"]

    assert "notes.txt" in arrayctl.run("ls", data.prefix)[1]
    shown = arrayctl("info", name, "--concat", "y").splitlines()
    assert shown[0] == f"{name}  dims (r: 1, x: 3, y: 4)"
    assert ["title", '"<b>A', 'title</b>"'] in [line.split() for line in shown]
    assert ["units", '"m"'] in [
        line.split() for line in arrayctl("info", f"{data.prefix}a1.nc/v").splitlines()
    ]
    np.save(tmp_path / "x.npy", np.eye(2))
    arrayctl("put", "put/labelled", "x.npy", "--dims", "a,b", "--attrs", '{"k": 1}')
    assert describe(data.server, "put/labelled").items() >= {"dims": ["a", "b"], "attrs": {"k": 1}}.items()
