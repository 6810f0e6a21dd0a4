"""A TIFF can be sent wherever a tensor can, other files are refused by name, and damage does no harm."""

import io
import random
from collections import Counter

import h5py
import netCDF4
import numpy as np
import pytest
import safetensors.numpy
import tifffile
from PIL import Image

from harness import Refusal, Server, assert_same, rpc, wire
from harness.arrayctl import Arrayctl
from harness.damage import mutant
from test_tiff import by_pillow, noise, random_tiff, tiff

IMAGE = noise((2, 70, 90, 3))
FILE = tiff(IMAGE, tile=(32, 48), compression="lzw", predictor=True)


def echoed(server, content):
    reply = server.http.post("/v1/run?expr=x&format=npy", content=content)
    if not reply.is_success:
        raise Refusal(reply)
    return np.load(io.BytesIO(reply.content))


def test_seeded_uploads_equal_tifffile(server, seed):
    rng = np.random.default_rng(seed + 1)
    for content in (random_tiff(rng) for _ in range(100)):
        assert_same(echoed(server, content), tifffile.imread(io.BytesIO(content)))


def test_an_upload_of_several_chunks_with_a_sparse_one(server):
    tiles = [noise((512, 512), "f4", n) if n != 2 else None for n in range(4)]
    content = tiff(
        iter(tiles), shape=(700, 600), dtype="f4", tile=(512, 512), extratags=[(42113, "s", 0, "nan")]
    )
    assert_same(echoed(server, content), tifffile.imread(io.BytesIO(content)))


def test_by_rest(server):
    server.http.put("/v1/arrays/tiff/put", content=iter(rpc.pieces(FILE, 5000))).raise_for_status()
    assert_same(server.get("tiff/put"), IMAGE)
    reply = server.http.post(
        "/v1/run?format=npy", data={"expr": "a + 1"}, files={"a": ("a.tif", FILE, "image/tiff")}
    )
    assert_same(np.load(io.BytesIO(reply.content)), IMAGE + 1)


def test_by_grpc(server):
    with rpc.connect(server) as stubs:
        pieces = [FILE[:3], FILE[3:20], FILE[20:]]
        stubs.arrays.Put(rpc.arrays_pb.PutRequest(name="tiff/grpc", data=piece) for piece in pieces)
        inline = stubs.compute.Run(
            rpc.compute_pb.RunRequest(expr="x", inputs={"x": {"tensor": {"data": FILE}}})
        )
        exchanged = stubs.compute.Exchange(
            iter([rpc.compute_pb.ExchangeRequest(request={"expr": "x"}, input="x", data=FILE)])
        )
        for reply in (inline, exchanged):
            assert_same(wire.decode(rpc.outputs(reply)["result"])["result"], IMAGE)
    assert_same(server.get("tiff/grpc"), IMAGE)


def test_by_arrayctl(server, tmp_path):
    (tmp_path / "a.tif").write_bytes(FILE)
    Arrayctl(server, tmp_path)("eval", "x[1]", "x=a.tif", "-o", "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), IMAGE[1])


def test_files_of_named_arrays_say_to_mount_them(server, tmp_path):
    h5py.File(tmp_path / "HDF5", "w").close()
    netCDF4.Dataset(tmp_path / "NetCDF-3", "w", format="NETCDF3_CLASSIC").close()
    safetensors.numpy.save_file({"w": np.zeros(2)}, tmp_path / "safetensors")
    np.savez(tmp_path / "a.npz", x=np.zeros(2))
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        for reply in (
            server.http.put("/v1/arrays/tiff/refused", content=content),
            server.http.post("/v1/run", data={"expr": "a"}, files={"a": ("a", content)}),
        ):
            refused = Refusal(reply)
            assert refused.code == "invalid_argument"
            assert path.name in refused.detail
            assert "--mount" in refused.detail
    assert "GRIB" in Refusal(server.http.put("/v1/arrays/tiff/refused", content=b"GRIB" + bytes(50))).detail


def test_an_image_past_the_memory_limit_is_too_large_as_an_upload_and_streams_from_a_mount(
    start_server, tmp_path
):
    content = tiff(np.ones((9000, 9000), "u1"), tile=(512, 512), compression="zstd")
    (tmp_path / "a.tif").write_bytes(content)
    small = start_server("--memory", "64MiB", "--mount", f"m={tmp_path}")
    with pytest.raises(Refusal, match="--memory") as refused:
        echoed(small, content)
    assert refused.value.code == "too_large"
    assert small.run("load('m/a.tif').max()") == 1


def test_damaged_files_are_read_or_refused(tmp_path, seed, effort):
    rng, generator = random.Random(f"tiff {seed}"), np.random.default_rng(seed)
    grey, bits = noise((2, 3, 20, 24), "u1"), Image.fromarray(noise((20, 30), "?"))
    originals = [random_tiff(generator) for _ in range(20)] + [
        tiff(grey, imagej=True),
        tiff(grey, ome=True, photometric="minisblack", metadata={"axes": "THYX"}),
        tiff(grey[0, 0] % 8, bitspersample=3),
        tiff(noise((20, 24, 3), "u1"), compression="jpeg", tile=(16, 16)),
        by_pillow(Image.fromarray(grey[0, 0]), compression="jpeg"),
        by_pillow(bits, compression="group3"),
        by_pillow(bits, compression="group4"),
    ]
    outcomes = Counter()
    with Server(
        "--memory", "64MiB", "--timeout", "5s", "--max-result", "1MiB", "--mount", f"m={tmp_path}"
    ) as small:
        for number in range(1000 * effort):
            content = mutant(rng.choice(originals), rng)
            if number % 2:
                (tmp_path / f"{number}.tif").write_bytes(content)
                reply = small.http.get(f"/v1/arrays/m/{number}.tif?format=raw")
            else:
                reply = small.http.post("/v1/run?expr=x&format=raw", content=content)
                assert reply.status_code != 503, reply.text
            outcomes["read" if reply.is_success else Refusal(reply).code] += 1
    assert min(outcomes["read"], outcomes["invalid_argument"]) > 100, outcomes
    assert set(outcomes) <= {"read", "invalid_argument", "unsupported_dtype", "too_large", "unavailable"}
