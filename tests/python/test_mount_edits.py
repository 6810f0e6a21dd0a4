"""`--mount-edit` overwrites and deletes Zarr arrays, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr

from harness import Refusal, assert_same, stores
from harness.mounts import names, refused
from harness.stores import sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("version", [2, 3])
def test_an_overwrite_leaves_nothing_of_the_old_array(place, version):
    stores.write(place / "a", sample((6, 4)), (2, 2), zarr_format=version, attributes={"old": 1})
    place.upload()
    for x, options, chunks in [
        (sample((3, 4), np.int16), "chunks=[2, 2]", 4),
        (sample((5,), np.bool_), "chunks=[2]", 3),
        (np.array(1.5), "", 1),
        (np.array(2.5), "", 1),
        (np.zeros((0, 2)), "", 0),
        (np.arange(4).astype("M8[s]").reshape(2, 2), "", 1),
    ]:
        place.run(f"save('@a', x, overwrite=True, {options})", x=x)
        copy = place.copy()
        array = zarr.open_array(copy / "a", mode="r")
        assert_same(np.asarray(array[...]), x)
        assert (array.metadata.zarr_format, dict(array.attrs)) == (version, {})
        assert sum(file.is_file() for file in copy.rglob("*")) == chunks + (2 if version == 2 else 1)
        assert_same(place.run("load('@a')"), x)


def test_an_array_can_be_overwritten_with_what_is_computed_from_it(place):
    x = sample((8, 3))
    place.run("save('@a', x, overwrite=True, chunks=[2, 3])", x=x)
    for _ in range(2):
        place.run("save('@a', load('@a')[::-1] * 2, overwrite=True, chunks=[2, 3])")
    place.append("a", x)
    assert_same(place.read("a"), np.concatenate([x * 4, x]))
    with refused("conflict", match="overwrite=True"):
        place.run("save('@a', [1])")


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_follows_overwrites_and_deletions(place, version):
    arrays = xarray.Dataset({"a": ("t", [1, 2]), "b": ("t", [3, 4]), "words": ("t", ["x", "y"])})
    tree = xarray.DataTree.from_dict({"one": arrays, "two": arrays, "two/deep": arrays})
    tree.to_zarr(place / "d.zarr", zarr_format=version, consolidated=True)
    place.upload()
    place.run("save('@d.zarr/one/a', [5.0, -1], overwrite=True, dims=['t'], attrs='{\"_FillValue\": -1}')")
    with refused("conflict", match="xarray could not open"):
        place.run("save('@d.zarr/one/a', [1], overwrite=True, dims=['t'])")
    place.delete("d.zarr/one/words")
    assert place.delete_prefix("d.zarr/tw") == {"deleted": 6}
    expected = xarray.DataTree.from_dict({"one": xarray.Dataset({"a": ("t", [5, np.nan]), "b": arrays.b})})
    copy = place.copy()
    for consolidated in (True, False):
        found = xarray.open_datatree(copy / "d.zarr", engine="zarr", consolidated=consolidated)
        xarray.testing.assert_identical(found, expected)
    assert not (copy / "d.zarr/two").exists()
    assert place.delete_prefix("d.zarr/") == {"deleted": 2}
    assert place.files() == {}
    place.run("save('@d.zarr/a', [1])")


def test_a_deletion_removes_its_array_alone(place):
    for name in ("a", "ab", "b"):
        stores.write(place / name, np.arange(4), (2,), attributes={"name": name})
    (place / "about.txt").write_text("notes")
    place.upload()
    before = place.files()
    with refused("conflict"):
        place.delete("a", if_version=place.version("b"))
    assert place.files() == before
    place.delete("a", if_version=place.version("a"))
    assert place.files() == {key: data for key, data in before.items() if not key.startswith("a/")}
    with refused("not_found"):
        place.delete("a")
    assert place.delete_prefix("a") == {"deleted": 1}
    assert place.delete_prefix("b/c") == {"deleted": 0}
    assert place.files() == {key: data for key, data in before.items() if key.startswith(("b/", "about"))}


@pytest.mark.parametrize("rows", [3, 2500], ids=["hashed", "dated"])
def test_an_overwrite_notices_a_chunk_that_another_program_wrote(place, rows):
    array = zarr.create_array(place / "a", shape=(rows,), dtype="i8", chunks=(1,))
    place.upload()
    version = place.version("a")
    array[1] = 5
    if place.mount == "s3":
        place.editing.s3.upload(place / "a/c", f"{place.editing.bucket}/{place.folder}/a/c")
    with refused("conflict"):
        place.run(f"save('@a', [1], overwrite=True, if_version={version})")
    place.run(f"save('@a', [1], overwrite=True, if_version={place.version('a')})")
    assert_same(place.read("a"), np.array([1]))


def test_what_is_no_zarr_array_is_never_changed(place):
    np.save(place / "x.npy", np.arange(3))
    np.savez(place / "x.npz", a=np.arange(3))
    with zarr.storage.ZipStore(place / "x.zip", mode="w") as store:
        zarr.create_array(store, name="a", data=np.arange(3))
    zarr.create_group(place / "group").create_array("a", data=np.arange(3))
    stores.write(place / "folder/public", np.arange(3), (2,))
    (place / "folder/public/thesis.tex").write_text("the only copy")
    place.upload()
    before = place.files()
    for name in ("x.npy", "x.npz/a", "x.npz/new", "x.zip/a", "group", "folder"):
        for mode in ("append", "overwrite"):
            with refused("permission_denied", "conflict", match="(?i)only (a )?Zarr array"):
                place.run(f"save('@{name}', [1], {mode}=True)")
        with refused("permission_denied", match="only Zarr arrays"):
            place.delete(name)
    for change in (
        lambda: place.delete("folder/public"),
        lambda: place.delete_prefix("fo"),
        lambda: place.run("save('@folder/public', [1], overwrite=True)"),
    ):
        with refused("permission_denied", match="thesis.tex"):
            change()
    for prefix in ("", "x", "x.npz/"):
        with refused("permission_denied", match="file"):
            place.delete_prefix(prefix)
    with refused("invalid_argument", match="region"):
        place.run("save('@group/a', 1, at=s_[0])")
    assert place.files() == before


@pytest.mark.parametrize("place", ["disk"], indirect=True)
def test_no_edit_goes_through_a_symbolic_link(place, tmp_path):
    stores.write(place / "real/a", np.arange(3), (2,))
    stores.write(tmp_path / "outside/a", np.arange(3), (2,))
    (place / "inner").symlink_to("real")
    (place / "outer").symlink_to(tmp_path / "outside")
    for link in ("inner", "outer"):
        with refused("permission_denied", match="symbolic link"):
            place.append(f"{link}/a", np.array([1]))
        with refused("permission_denied", match="symbolic link"):
            place.delete(f"{link}/a")
    with refused("permission_denied", match="symbolic link"):
        place.delete_prefix("inner")
    assert place.delete_prefix("outer") == {"deleted": 0}
    for path in (place / "real/a", tmp_path / "outside/a"):
        assert_same(stores.read(path), np.arange(3))


@pytest.mark.parametrize("folder", ["data", "out"])
def test_other_mounts_allow_no_edit(request, folder):
    folder = request.getfixturevalue(folder)
    stores.write(folder / "a", np.arange(3), (2,))
    before = folder.files()
    for name in ("a", "new"):
        for option in ("append=True", "overwrite=True", "at=s_[:1]"):
            with refused("permission_denied", match="--mount-edit"):
                folder.save(name, np.array([1]), option)
    http = folder.server.http
    assert http.delete(f"/v1/arrays/{folder.prefix}a").status_code == 403
    assert http.delete("/v1/arrays", params={"prefix": folder.prefix}).status_code == 403
    assert folder.files() == before


@pytest.mark.parametrize("version", [2, 3])
def test_a_reader_never_gets_a_mix_of_two_arrays(place, version):
    stores.write(place / "a", np.full(8, 100), (1,), zarr_format=version)
    place.upload()
    with ThreadPoolExecutor(1) as pool:
        program = "save('@a', full(8, {}), overwrite=True, chunks=[1])"
        writing = pool.submit(lambda: [place.run(program.format(value)) for value in range(1, 7)])
        while not writing.done():
            try:
                assert set(place.run("load('@a')")) in [{value} for value in (100, *range(1, 7))]
            except Refusal as refusal:
                assert refusal.code == "unavailable"  # noqa: PT017
        writing.result()


def test_a_confined_token_changes_only_its_own_arrays(start_server, tmp_path):
    xarray.Dataset({name: ("t", [1]) for name in ("mine", "secret")}).to_zarr(tmp_path / "m/d.zarr")
    (tmp_path / "tokens").write_text("0123456789abcdef0123 write prefix=m/d.zarr/mine\n")
    server = start_server("--mount-edit", f"m={tmp_path / 'm'}", "--token-file", str(tmp_path / "tokens"))
    server.http.headers["authorization"] = "Bearer 0123456789abcdef0123"
    with pytest.raises(Refusal) as raised:
        server.run("save('m/d.zarr/mine', [2], append=True)")
    assert raised.value.code == "permission_denied"
    assert "secret" not in str(raised.value)
    assert server.http.delete("/v1/arrays/m/d.zarr/secret").status_code == 403
    assert server.http.delete("/v1/arrays", params={"prefix": "m/"}).json() == {"deleted": 1}
    assert names(server) == []
    assert list(xarray.open_zarr(tmp_path / "m/d.zarr", chunks=None)) == ["secret"]
