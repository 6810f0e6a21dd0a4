"""Shards and zipped stores on S3 are read by range, and neighbouring chunks together."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.storage import ZipStore

from harness import assert_same, stores
from harness.mounts import Bucket, names, refused
from harness.proxy import Proxy, Request
from harness.s3 import S3
from harness.stores import sample
from harness.usage import measure

Mount = Callable[..., Bucket]


def chunk_bytes(proxy: Proxy) -> int:
    return sum(request.sent for request in proxy.chunk_gets())


def test_a_shard_of_tiny_chunks_takes_a_few_requests(proxy: Proxy, mount: Mount, tmp_path: Path) -> None:
    x = sample((256, 256))
    stores.write(tmp_path / "a.zarr", x, (8, 8), shards=x.shape)
    index = 1024 * 16 + 4

    for expr, most_gets, most_bytes in [
        ("[100, 200]", 2, index + 300),
        ("[100:110, 100:110]", 5, index + 20 * 300),
        ("[...]", 3, 1.1 * (tmp_path / "a.zarr/c/0/0").stat().st_size),
    ]:
        server = mount().server
        proxy.requests.clear()
        assert_same(server.run(f"load('s3/a.zarr'){expr}"), np.asarray(eval(f"x{expr}", {"x": x})))
        assert len(proxy.chunk_gets()) <= most_gets, expr
        assert chunk_bytes(proxy) <= most_bytes, expr


def test_scattered_chunks_fetch_little_of_their_shard(proxy: Proxy, mount: Mount, tmp_path: Path) -> None:
    x = sample((512, 1024))
    stores.write(tmp_path / "a.zarr", x, (1, 1024), shards=x.shape, compressors=None)
    assert_same(mount().server.run("load('s3/a.zarr')[::64]"), x[::64])
    assert chunk_bytes(proxy) < 5 * x[::64].nbytes


def test_merged_ranges_stay_within_the_estimate(proxy: Proxy, mount: Mount, tmp_path: Path) -> None:
    x = sample((2048, 4096), np.int32)
    stores.write(tmp_path / "a.zarr", x, (64, 64), shards=(512, 2048), compressors=None)
    server = mount("--memory", "96MiB").server
    usage = measure(server, lambda: server.run("load('s3/a.zarr').max()"))
    assert usage.result == x.max()
    assert usage.peak_bytes <= usage.estimated_bytes
    assert len(proxy.chunk_gets()) < usage.chunks / 3
    assert chunk_bytes(proxy) < 3 * x.nbytes


def test_the_shards_of_joined_arrays_are_merged_too(proxy: Proxy, mount: Mount, tmp_path: Path) -> None:
    x = sample((3, 2048))
    for number, row in enumerate(x):
        stores.write(tmp_path / f"{number}.zarr", row, (8,), shards=row.shape)
    assert_same(mount().server.run("load('s3/*.zarr', stack=True)"), x)
    assert len(proxy.chunk_gets()) < 3 * 256 / 10


@pytest.mark.parametrize("shards", [None, (128, 128)])
def test_tiny_chunks_in_a_zip_take_a_few_requests(
    proxy: Proxy, mount: Mount, tmp_path: Path, shards: tuple[int, int] | None
) -> None:
    x = sample((128, 128))
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        zarr.create_array(store, data=x, chunks=(8, 8), shards=shards)
    assert_same(mount().server.run("load('s3/a.zip')"), x)
    assert len(proxy.requests) <= 12


def test_the_directory_of_a_zip_is_read_once_and_shards_by_range(
    proxy: Proxy, mount: Mount, tmp_path: Path
) -> None:
    x = sample((64, 8192))
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        zarr.create_array(store, name="v", data=x, chunks=(1, 8192), shards=x.shape, compressors=None)
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        for number in range(10_000):
            archive.writestr(f"other/{number}", b"")
    server = mount().server
    assert_same(server.run("load('s3/a.zip/v')[7]"), x[7])
    assert len(proxy.requests) <= 10
    proxy.requests.clear()
    assert_same(server.run("load('s3/a.zip/v')[40]"), x[40])
    assert sum(request.sent for request in proxy.requests) < 1.2 * x[40].nbytes
    assert names(server, "s3/") == ["s3/a.zip/v"]


def test_an_archive_that_is_replaced_during_a_read_is_noticed(
    s3: S3, proxy: Proxy, mount: Mount, tmp_path: Path
) -> None:
    x = sample((4, 100_000))
    for name, values in [("a.zip", x), ("b.zip", -x)]:
        with ZipStore(tmp_path / name, mode="w") as store:
            zarr.create_array(store, data=values, chunks=(1, 100_000), compressors=None)
    bucket = mount()
    chunks: list[Request] = []

    def replace(request: Request) -> None:
        start, _, end = (request.range or "bytes=0-0").removeprefix("bytes=").partition("-")
        if int(end) - int(start) > x[0].nbytes:
            chunks.append(request)
            if len(chunks) == 3:
                s3.put(f"{bucket.path}/a.zip", (tmp_path / "b.zip").read_bytes())

    proxy.rule = replace
    with refused("unavailable", match="changed"):
        bucket.server.run("load('s3/a.zip').max()")
    assert_same(bucket.server.run("load('s3/a.zip')"), -x)
