"""A mounted Zarr array's version changes with its chunks, and a load that is pinned to it notices."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import zarr

import arrayd
from harness import Server, assert_same, stores, wire
from harness.mounts import describe, refused

# In chunks of one element. The files of a large array are too many to look at for its version.
SMALL, LARGE = 8, 10**9
each_size = pytest.mark.parametrize("length", [SMALL, LARGE], ids=["small", "large"])


@dataclass
class Mounted:
    """An array of bytes that begins 1, 1, 1, 0, where the 0 is a missing chunk."""

    server: Server
    name: str
    write: Callable[[int, int], object]
    remove: Callable[[int], object]

    def version(self):
        return describe(self.server, self.name)["version"]

    def listed_version(self):
        (array,) = self.server.http.get("/v1/arrays", params={"prefix": self.name}).json()["arrays"]
        return array["version"]

    def start(self, version):
        return self.server.run("load(name, version=v)[:4]", name=self.name, v=version).tolist()


def create(path, length):
    zarr.create_array(path, shape=(length,), chunks=(1,), dtype="uint8", compressors=None)[:3] = 1


@pytest.fixture
def in_folder(data, length):
    create(data / "a.zarr", length)
    chunks = data / "a.zarr/c"
    # This writes in place, so the times of the folders do not change.
    return Mounted(
        data.server,
        f"{data.prefix}a.zarr",
        write=lambda index, value: (chunks / str(index)).write_bytes(bytes([value])),
        remove=lambda index: (chunks / str(index)).unlink(),
    )


@pytest.fixture
def on_s3(s3, mount, tmp_path, length):
    create(tmp_path / "a.zarr", length)
    bucket = mount()
    chunks = f"{bucket.path}/a.zarr/c"
    return Mounted(
        bucket.server,
        "s3/a.zarr",
        write=lambda index, value: s3.put(f"{chunks}/{index}", bytes([value])),
        remove=lambda index: s3.delete(f"{chunks}/{index}"),
    )


@pytest.fixture(params=["in_folder", "on_s3"])
def array(request, length):
    return request.getfixturevalue(request.param)


@each_size
def test_a_pinned_load_notices_each_kind_of_change(array):
    changes = [
        (lambda: array.write(1, 5), [1, 5, 1, 0]),
        (lambda: array.write(3, 7), [1, 5, 1, 7]),
        (lambda: array.remove(2), [1, 5, 0, 7]),
    ]
    version = array.version()
    assert array.start(version) == [1, 1, 1, 0]
    for change, expected in changes:
        change()
        with refused("conflict"):
            array.start(version)
        old, version = version, array.version()
        assert version != old
        assert array.start(version) == expected


@each_size
def test_a_chunk_that_no_request_has_read_is_held_to_the_version_too(array):
    versions = [array.version(), array.listed_version()]
    array.write(2, 9)
    for version in versions:
        with refused("conflict"):
            array.start(version)


@each_size
def test_a_version_stays_usable_while_nothing_changes_and_no_other_is(array):
    versions = [array.version(), array.listed_version(), array.version()]
    for version in versions:
        assert array.start(version) == [1, 1, 1, 0]
    for wrong in (0, versions[0] + 1, versions[0] ^ 1 << 52, 2**63):
        with refused("conflict"):
            array.start(wrong)


@pytest.mark.parametrize("length", [SMALL])
def test_a_small_array_has_one_version_everywhere(array):
    reply = array.server.http.get(f"/v1/arrays/{array.name}")
    assert (
        array.version() == array.version() == array.listed_version() == int(reply.headers["etag"].strip('"'))
    )


@each_size
def test_a_fetch_gives_the_latest_write_under_a_new_etag(array):
    etags = set()
    for value in (2, 3, 4):
        array.write(0, value)
        reply = array.server.http.get(f"/v1/arrays/{array.name}", params={"slice": ":2", "format": "raw"})
        assert reply.content == bytes([value, 1])
        etags.add(reply.headers["etag"])
    assert len(etags) == 3


@each_size
def test_the_python_client_does_not_mix_an_old_mean_with_new_chunks(array):
    x = arrayd.connect(array.server.url).load(array.name)[:3]
    mean = x.mean()
    assert float(mean) == 1
    for index in range(3):
        array.write(index, 9)
    with pytest.raises(arrayd.Error) as raised:
        float((x - mean).mean())
    assert raised.value.code == "conflict"


@each_size
@pytest.mark.parametrize("moved", ["a.zarr", "a.zarr/c"])
def test_older_files_that_are_moved_in_are_noticed(data, in_folder, length, moved):
    create(data / "other/a.zarr", length)
    (data / "other/a.zarr/c/0").write_bytes(b"\x05")
    version = in_folder.version()
    shutil.rmtree(data / moved)
    (data / "other" / moved).rename(data / moved)
    with refused("conflict"):
        in_folder.server.run("load(name, version=v)[0]", name=in_folder.name, v=version)


@each_size
def test_a_version_holds_on_another_server(start_server, tmp_path, length):
    create(tmp_path / "a.zarr", length)
    first, second = (start_server("--mount", f"m={tmp_path}") for _ in range(2))
    assert second.run("load('m/a.zarr', version=v)[0]", v=describe(first, "m/a.zarr")["version"]) == 1


@pytest.mark.parametrize("length", [LARGE])
def test_the_chunks_of_a_large_array_are_not_listed_for_a_slice_or_a_version(proxy, on_s3):
    assert on_s3.start(on_s3.version()) == [1, 1, 1, 0]
    assert on_s3.server.run("load('s3/a.zarr')[2]") == 1
    assert on_s3.server.http.get("/v1/arrays/s3/a.zarr?slice=2").is_success
    on_s3.listed_version()
    assert not [request for request in proxy.requests if request.is_listing and "a.zarr/" in request.query]
    assert len(proxy.requests) < 50


def test_a_page_of_a_listing_looks_at_a_bounded_number_of_chunks(proxy, mount, tmp_path):
    for number in range(20):
        create(tmp_path / f"{number}.zarr", 2000)
    assert len(mount().server.http.get("/v1/arrays").json()["arrays"]) == 20
    assert sum(request.is_listing and ".zarr/" in request.query for request in proxy.requests) == 5


@pytest.mark.parametrize(
    "options", [{"shards": (4, 4)}, {"zarr_format": 2}, None], ids=["sharded", "v2", "nested"]
)
def test_every_layout_of_files_is_in_the_version(data, options):
    x, path = stores.sample((8, 8)), data / "a.zarr"
    if options is None:
        stores.write_nested_without_separator(path, x, (2, 2))
    else:
        stores.write(path, x, (2, 2), **options)
    files = [file for file in path.rglob("[0-9]*") if file.is_file()]
    versions = {data.describe("a.zarr")["version"]}
    for file in files:
        file.write_bytes(file.read_bytes())
        versions.add(data.describe("a.zarr")["version"])
    assert len(versions) == len(files) + 1 > 4


@each_size
def test_another_file_beside_the_metadata_is_no_change(data, in_folder):
    version = in_folder.version()
    (data / "a.zarr/notes.txt").write_text("no chunk")
    assert in_folder.start(version) == [1, 1, 1, 0]


@each_size
def test_the_removal_of_all_chunks_is_noticed(data, in_folder):
    version = in_folder.version()
    shutil.rmtree(data / "a.zarr/c")
    with refused("conflict"):
        in_folder.start(version)


def test_the_version_that_a_save_reports_can_be_loaded(out):
    name, x = f"{out.prefix}a.zarr", stores.sample((5, 6))
    version = out.server.http.put(f"/v1/arrays/{name}", content=wire.encode(x)).json()["version"]
    assert version == out.describe("a.zarr")["version"]
    assert_same(out.server.run("load(name, version=v)", name=name, v=version), x)


@pytest.mark.parametrize("length", [LARGE])
def test_an_upload_that_began_before_the_version_and_ended_after_it_is_noticed(proxy, on_s3):
    dates = {}

    def keep_first_date(request, reply):
        if request.is_chunk and "last-modified" in reply.headers:
            reply.headers["last-modified"] = dates.setdefault(request.path, reply.headers["last-modified"])

    proxy.edit, version = keep_first_date, on_s3.version()
    assert on_s3.start(version) == [1, 1, 1, 0]
    on_s3.write(1, 5)
    with refused("conflict"):
        on_s3.start(version)
