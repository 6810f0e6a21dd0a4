"""arrayctl reads the members of npz files."""

import zipfile

import numpy as np
import pytest

from harness import assert_same, wire
from harness.arrayctl import Arrayctl

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
# Several messages long, even when compressed.
NOISE = np.random.default_rng(0).integers(0, 2**31, (700, 1001), np.int32)

each_save = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


@pytest.fixture
def arrayctl(server, tmp_path):
    return Arrayctl(server, tmp_path)


def evaluate(arrayctl, *arguments):
    arrayctl("eval", *arguments, "-o", "out.npy")
    return np.load(arrayctl.folder / "out.npy")


@each_save
@pytest.mark.parametrize(
    "x",
    [NOISE, np.asfortranarray(GRID), np.array(2.5), np.zeros((0, 2), bool)],
    ids=["large", "fortran", "0-d", "empty"],
)
def test_a_member_is_an_input(arrayctl, save, x):
    save(arrayctl.folder / "a.npz", before=GRID, x=x, after=GRID)
    assert_same(evaluate(arrayctl, "x", "x=a.npz/x"), x)


def test_members_of_one_file_are_read_side_by_side(arrayctl):
    np.savez_compressed(arrayctl.folder / "a.npz", **{"run/λ": GRID, "b.npz": GRID[0]})
    assert_same(evaluate(arrayctl, "x + y", "x=a.npz/run/λ", "y=a.npz/b.npz"), GRID + GRID[0])


@each_save
def test_the_only_member_needs_no_name(arrayctl, server, save):
    save(arrayctl.folder / "a.npz", GRID)
    name = f"npz/{save.__name__}"
    arrayctl("put", name, "a.npz")
    assert_same(server.get(name), GRID)


def test_a_folder_may_be_named_like_an_npz_file(arrayctl):
    (arrayctl.folder / "a.npz").mkdir()
    np.save(arrayctl.folder / "a.npz/x.npy", GRID)
    assert_same(evaluate(arrayctl, "x", "x=a.npz/x.npy"), GRID)


@pytest.mark.parametrize(("path", "says"), [("a.npz", '"a.npz/lat"'), ("a.npz/height", 'no member "height"')])
def test_an_error_names_the_members(arrayctl, path, says):
    np.savez(arrayctl.folder / "a.npz", lat=GRID, lon=GRID)
    refusal = arrayctl.refusal("eval", "x", f"x={path}")
    assert says in refusal
    assert '"lat", "lon"' in refusal


def test_files_that_hold_no_readable_array_say_why(arrayctl):
    np.savez(arrayctl.folder / "empty.npz")
    np.savez(arrayctl.folder / "whole.npz", x=GRID)
    (arrayctl.folder / "cut.npz").write_bytes((arrayctl.folder / "whole.npz").read_bytes()[:-30])
    with zipfile.ZipFile(arrayctl.folder / "bzip2.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", wire.encode(GRID))
    for file, says in [("empty.npz", "no arrays"), ("cut.npz", "damaged"), ("bzip2.npz", "deflate")]:
        assert says in arrayctl.refusal("eval", "x", f"x={file}")


def test_a_member_with_a_wrong_checksum_is_not_stored(arrayctl):
    file = arrayctl.folder / "a.npz"
    np.savez(file, x=NOISE)
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    assert "checksum" in arrayctl.refusal("put", "npz/damaged", "a.npz/x")
    assert "not_found" in arrayctl.refusal("get", "npz/damaged")
