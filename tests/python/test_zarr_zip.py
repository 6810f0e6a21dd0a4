"""Zarr stores in zip archives, as zarr-python writes them and as people zip a folder."""

import random
import struct
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import xarray
import zarr
from zarr.storage import ZipStore

from harness import Refusal, Server, assert_same, stores
from harness.mounts import Folder, names, refused
from harness.stores import sample
from test_damage import flipped, overwritten

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name", "ignore:Consolidated metadata")

X = sample((13, 11), np.int32)
each_method = pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "deflated"]
)


def fill(store: Any, version: Any = 3) -> list[str]:
    """Writes `X` in several ways, and gives their names."""
    group = zarr.create_group(store, zarr_format=version, attributes={"title": "zipped"})
    # It writes some chunks twice.
    group.create_array("v", data=X + 1, chunks=(4, 5))[...] = X
    group.create_array("deep/er/w", data=X, chunks=(13, 2), compressors=None)
    if version == 2:
        return ["deep/er/w", "v"]
    group.create_array("sharded", data=X, chunks=(2, 3), shards=(8, 6))
    return ["deep/er/w", "sharded", "v"]


def zip_folder(folder: Path, file: Path, top: str = "", method: int = zipfile.ZIP_DEFLATED) -> None:
    with zipfile.ZipFile(file, "w", method) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, top + str(path.relative_to(folder)))


@each_method
@pytest.mark.parametrize("version", [2, 3])
def test_a_zip_store_is_listed_described_and_read(data: Folder, version: int, method: int) -> None:
    with ZipStore(data / "a.zarr.zip", mode="w", compression=method) as store:
        arrays = [f"a.zarr.zip/{name}" for name in fill(store, version)]
    assert data.names() == arrays
    assert names(data.server, data.prefix, page_size=1) == [data.prefix + name for name in arrays]
    for name in arrays:
        assert_same(data.load(name), X)
        assert_same(data.load(name, "x[9:, 7]"), X[9:, 7])
    group = data.describe("a.zarr.zip")
    assert group["attrs"] == {"title": "zipped"}
    assert group["groups"] == [f"{data.prefix}a.zarr.zip/deep"]
    assert data.describe("a.zarr.zip/v")["chunks"] == [4, 5]
    with refused("invalid_argument", match="zipped Zarr store, not an array.*deep/er/w"):
        data.load("a.zarr.zip")
    for name in ("none", "v/zarr.json", "v/c/0/0", "deep/none/w"):
        with refused("not_found"):
            data.load(f"a.zarr.zip/{name}")


@each_method
@pytest.mark.parametrize("top", ["", "./", "a.zarr/", "home/me/a.zarr/"])
def test_a_zipped_folder_is_read_with_or_without_its_name(
    data: Folder, tmp_path: Path, top: str, method: int
) -> None:
    arrays = fill(tmp_path)
    zip_folder(tmp_path, data / "a.zip", top, method)
    with zipfile.ZipFile(data / "a.zip", "a") as archive:
        archive.writestr(f"__MACOSX/{top}._zarr.json", b"\0\5\26\7")
        archive.writestr(".DS_Store", b"\0")
    assert data.names() == [f"a.zip/{name}" for name in arrays]
    assert data.describe("a.zip")["groups"] == [f"{data.prefix}a.zip/deep"]
    for name in arrays:
        assert_same(data.load(f"a.zip/{name}"), X)
        assert_same(data.load(f"a.zip/{top.removeprefix('./')}{name}"), X)


def test_zip64_long_headers_and_the_backslashes_of_windows(
    data: Folder, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    arrays = fill(tmp_path)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    with zipfile.ZipFile(data / "a.zip", "w") as archive:
        for path in filter(Path.is_file, tmp_path.rglob("*")):
            info = zipfile.ZipInfo(str(path.relative_to(tmp_path)).replace("/", "\\"))
            info.create_system, info.extra = 0, struct.pack("<HH", 0xCAFE, 500) + bytes(500)
            archive.writestr(info, path.read_bytes())
    assert b"PK\x06\x06" in (data / "a.zip").read_bytes()
    for name in arrays:
        assert_same(data.load(f"a.zip/{name}"), X)


def test_zipped_data_sets_are_decoded_and_joined(data: Folder, tmp_path: Path) -> None:
    times = np.arange("2020-01-01", "2020-01-09", dtype="M8[D]").astype("M8[ns]")
    whole = xarray.Dataset({"t": ("time", np.arange(8.0))}, {"time": times})
    for year, part in [(1, slice(5)), (2, slice(5, None))]:
        whole.isel(time=part).to_zarr(tmp_path / str(year))
        zip_folder(tmp_path / str(year), data / f"{year}.zip", f"{year}.zarr/")
    assert data.describe("1.zip/t")["coords"] == {"time": f"{data.prefix}1.zip/time"}
    for name in ("t", "time"):
        joined = data.server.run("load(name, concat='time')", name=f"{data.prefix}*.zip/{name}")
        np.testing.assert_array_equal(joined, whole[name].values)


def test_a_version_is_that_of_the_archive(data: Folder) -> None:
    def write(x: Any) -> int:
        with ZipStore(data / "a.zip", mode="w") as store:
            zarr.create_array(store, shape=(3000, 11), dtype=x.dtype, chunks=(1, 11))[:13] = x
        assert_same(data.load("a.zip", "x[:13]"), x)
        return int(data.describe("a.zip")["version"])

    first = write(X)
    pinned = f"load('{data.prefix}a.zip', version={first})[:13]"
    assert data.describe("a.zip")["version"] == first
    assert_same(data.server.run(pinned), X)
    assert write(X + 1) != first
    with refused("conflict"):
        data.server.run(pinned)


def test_names_and_links_lead_nowhere_outside(data: Folder) -> None:
    stores.write(data / "outside", X, X.shape, compressors=None, fill_value=5)
    metadata, chunk = ((data / "outside" / key).read_bytes() for key in ("zarr.json", "c/0/0"))
    link = zipfile.ZipInfo("linked/c/0/0")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(data / "a.zip", "w") as archive:
        for folder in ("../outside", "v", "linked"):
            archive.writestr(f"{folder}/zarr.json", metadata)
        archive.writestr("v/../v/c/0/0", chunk)
        archive.writestr(link, "../../../../outside/c/0/0")
    assert data.names("a.zip/") == ["a.zip/linked", "a.zip/v"]
    assert_same(data.load("a.zip/v"), np.full_like(X, 5))
    with refused("unavailable", match="symbolic link"):
        data.load("a.zip/linked")


def test_other_archives_say_what_they_are(data: Folder, tmp_path: Path) -> None:
    with zipfile.ZipFile(data / "papers.zip", "w") as archive:
        archive.writestr("notes/a.txt", "text")
    fill(tmp_path)
    zip_folder(tmp_path, data / "bzip2.zip", method=zipfile.ZIP_BZIP2)
    (data / "cut.zip").write_bytes((data / "bzip2.zip").read_bytes()[:-30])
    listing = data.server.http.get("/v1/arrays", params={"prefix": data.prefix}).json()
    causes = {each["name"].removeprefix(data.prefix): each["detail"] for each in listing["unreadable"]}
    for file, says in [
        ("papers.zip", "neither a Zarr store nor an npz"),
        ("bzip2.zip", "BZIP2"),
        ("cut.zip", "damaged"),
    ]:
        assert says in causes[file]
        with refused("invalid_argument", match=says):
            data.load(f"{file}/v")


def test_damaged_archives_are_refused_or_read_rightly(
    start_server: Callable[..., Server], tmp_path: Path, seed: int, effort: int
) -> None:
    rng, originals = random.Random(seed), []
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with ZipStore(tmp_path / "whole.zip", mode="w", compression=method) as store:
            zarr.create_array(store, data=X, chunks=(7, 11), fill_value=5)
        originals.append((tmp_path / "whole.zip").read_bytes())
    files = [f"{number}.zip" for number in range(500 * effort)]
    for file in files:
        original = rng.choice(originals)
        cut = original[: rng.randrange(len(original))]
        (tmp_path / file).write_bytes(rng.choice([flipped(original, rng), overwritten(original, rng), cut]))

    server = start_server("--memory", "32MiB", "--mount", f"m={tmp_path}")
    outcomes: Counter[str] = Counter()
    for file in files:
        try:
            found = server.get(f"m/{file}")
        except Refusal as refusal:
            outcomes[refusal.code] += 1
            continue
        # A chunk whose name is damaged is missing, as it is to zarr-python.
        for rows in (slice(7), slice(7, None)):
            assert (found[rows] == X[rows]).all() or (found[rows] == 5).all(), file
        outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["invalid_argument"], outcomes["unavailable"]) > 0, outcomes
    assert set(outcomes) <= {"read", "invalid_argument", "unavailable", "not_found", "too_large"}, outcomes
    assert server.http.get("/v1/arrays?prefix=m/").is_success
