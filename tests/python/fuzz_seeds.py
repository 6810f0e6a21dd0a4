"""Small valid inputs for damage to start from. As a script, it writes them as the corpora of tests/fuzz."""

import io
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numcodecs
import numpy as np
import pyarrow as pa
import safetensors.numpy
import tifffile
import xarray
import zarr
from pyarrow import flight
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec

from cases import language
from harness import ROOT, wire

_CUBE = np.arange(120, dtype=np.float32).reshape(10, 3, 4) % 7

_TABLES = [
    pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(_CUBE)}),
    pa.table({"x": _CUBE.reshape(10, 12).astype(np.int16).tolist()}),
    pa.table({"a": _CUBE.ravel() > 2, "b": _CUBE.ravel() < 5}),
]

_PROGRAMS = [
    "x = arange(24).reshape(2, 3, 4); x[1, ::-2, [0, 3]].sum(axis=-1) / x.shape[0]",
    "y = linspace(-1, 1, 33); y[y > 0.25] * hanning(12) + 2j ** 3",
    "a = eye(4, k=1) + 3 * eye(4); w, v = linalg.eigh(a @ a.T); tril(v, -1)[..., None] * w",
    "x = zeros((5, 6), dtype='i2'); x[1:4, 2] = 7; x <<= 2; delete(x, [0, 3], axis=1).cumsum(0)",
    "take(sort(arange(90) % 11), [5, -2, 70], mode='wrap') ** 2 // 3  # squares",
    "abs(fft.rfft(pad(kaiser(16, 8.6), (2, 14)), n=64))[1:9:3].astype(float16)",
    "nonzero(diff(broadcast_to(arange(8) & 5, (3, 8)), n=2), size=20, fill_value=-1)",
    "concat([tile([1, 2], 3), repeat([4, 5], 2), roll(arange(6), 2)]).reshape(4, -1).argmax(1)",
    "u = ones((6, 7))\nfor t in range(3):\n u[1:-1, t] += u[2:, t + 1] * 0.5\n u[u > 2] = t\nu.sum(0)",
    "def f(a, *b, c=2): return [i * c for i in a if i in b]\nd = {'k': f(range(5), 1, 3)}; print(d)",
]

_REQUESTS = [
    {"expr": "x[x > k] * 1e-3", "inputs": {"x": [4, -1.5, 6], "k": 0}, "outputs": ["result"], "timeout": 10},
    {
        "inputs": {"x": {"dtype": "uint8", "shape": [2, 3], "data": [1, 2, 3, 4, 5, 255]}},
        "steps": [
            {"id": "a", "op": "getitem", "args": [{"ref": "x"}, {"ellipsis": True}, {"slice": [0, 3, 2]}]},
            {"id": "b", "op": "multiply", "args": [{"ref": "a"}, {"complex": [1, 2]}]},
            {"id": "c", "op": "sum", "args": [{"ref": "b"}], "kwargs": {"axis": [0, 1], "keepdims": True}},
        ],
    },
]

_TENSORS = [
    {"dtype": "float32", "shape": [2, 2], "data": [[1.5, "NaN"], [-3e10, 4]]},
    {"dtype": "complex64", "shape": [2], "data": [[1, 2], [3, "-Infinity"]]},
    {"dtype": "uint64", "shape": [1, 3], "data": ["18446744073709551615", 0, 12]},
    [[[True, False]], [[False, True]]],
]


def _arrow(new_writer: Callable[..., Any], compression: str | None = None) -> Iterator[bytes]:
    for table in _TABLES:
        sink = io.BytesIO()
        with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
            out.write_table(table, max_chunksize=len(table) // 2)
        yield sink.getvalue()


def _tensor_message() -> bytes:
    sink = pa.BufferOutputStream()
    pa.ipc.write_tensor(pa.Tensor.from_numpy(_CUBE[:2].T), sink)
    return bytes(sink.getvalue())


def _zarr(dtype: str, **options: Any) -> bytes:
    """An array's metadata, its `.zattrs` and its only chunk or shard, with a zero byte between them."""
    store: dict[str, Any] = {}
    array = zarr.create_array(store, shape=(7, 10), chunks=(4, 6), dtype=dtype, **options)
    array[:3, :6] = _CUBE.ravel()[:18].reshape(3, 6).astype(dtype)
    files = {key: value.to_bytes() for key, value in store.items()}
    metadata = files.pop("zarr.json", None) or files.pop(".zarray")
    attributes = files.pop(".zattrs", b"")
    (chunk,) = files.values()
    return b"\0".join([json.dumps(json.loads(metadata)).encode(), attributes, chunk])


def _zarr_arrays() -> Iterator[bytes]:
    packing = {
        "scale_factor": 0.5,
        "add_offset": 1,
        "missing_value": [2, 3],
        "_FillValue": -1,
        "_Unsigned": "true",
    }
    yield _zarr("int16", attributes=packing, dimension_names=["y", "x"], fill_value=3)
    yield _zarr("float32", filters=TransposeCodec(order=(1, 0)), compressors=[GzipCodec(), Crc32cCodec()])
    yield _zarr("complex64", serializer=BytesCodec(endian="big"), compressors=BloscCodec(), fill_value=1j)
    yield _zarr(">i4", zarr_format=2, order="F", attributes={"_ARRAY_DIMENSIONS": ["y", "x"], **packing})
    yield _zarr("float64", zarr_format=2, compressors=numcodecs.Zlib(), fill_value=np.nan)
    yield _zarr("bool", zarr_format=2, compressors=None)


def _shards() -> Iterator[bytes]:
    # Without a checksum, damage to the index reaches the code that follows it.
    indexes: list[Any] = [[BytesCodec()], [BytesCodec(endian="big")], [BytesCodec(), Crc32cCodec()]]
    for location in ("start", "end"):
        for index_codecs in indexes:
            codecs: list[Any] = [BytesCodec(), GzipCodec()] if location == "start" else [BytesCodec()]
            sharding = ShardingCodec(
                chunk_shape=(1, 3), codecs=codecs, index_codecs=index_codecs, index_location=location
            )
            yield _zarr("int16", serializer=sharding, compressors=None)


def _npz_files() -> Iterator[bytes]:
    for save in (np.savez, np.savez_compressed):
        sink = io.BytesIO()
        save(sink, a=np.arange(3), x=_CUBE[0].T)
        yield sink.getvalue()
    # With this limit, a small archive gets the records of one of many gigabytes.
    sink = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", 8), zipfile.ZipFile(sink, "w") as archive:
        archive.comment = b"a comment"
        for name in ("a.npy", "x.npy"):
            archive.writestr(zipfile.ZipInfo(name), wire.encode(_CUBE[0]))
    yield sink.getvalue()


def _other_files() -> Iterator[bytes]:
    times = np.arange(10).astype("M8[D]").astype("M8[ns]")
    dataset = xarray.Dataset({"v": (("time", "y", "x"), _CUBE, {"units": "K"})}, {"time": times})
    packed = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "a"
        dataset.to_netcdf(path, format="NETCDF3_CLASSIC", encoding={"v": packed}, unlimited_dims=["time"])
        yield path.read_bytes()
        dataset.to_netcdf(path, encoding={"v": {**packed, "zlib": True}}, unlimited_dims=["time"])
        yield path.read_bytes()
        dataset.to_netcdf(path, engine="h5netcdf", encoding={"v": {"zlib": True, "chunksizes": (2, 2, 2)}})
        yield path.read_bytes()
        kinds: list[Any] = [{"imagej": True}, {"ome": True}, {"compression": "lzw", "tile": (16, 16)}]
        for options in kinds:
            tifffile.imwrite(path, _CUBE, **options)
            yield path.read_bytes()
    yield safetensors.numpy.save({"a.weight": _CUBE})


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _flight_messages(stream: bytes) -> list[bytes]:
    """The `FlightData` of a `DoExchange` that sends an Arrow stream as `x`, and asks for it back."""

    def field(number: int, content: bytes) -> bytes:
        return _varint(number << 3 | 2) + _varint(len(content)) + content

    descriptor = flight.FlightDescriptor.for_command(json.dumps({"expr": "x"})).serialize()
    parts = pa.ipc.MessageReader.open_stream(stream)
    messages = [field(2, bytes(part.metadata)) + field(1000, bytes(part.body or b"")) for part in parts]
    return [field(1, descriptor) + messages[0], *messages[1:]]


def _framed(messages: list[bytes]) -> bytes:
    return b"".join(b"\0" + len(message).to_bytes(4, "big") + message for message in messages)


# Files in a mount, by kind of input: the fuzz target that reads it, and the inputs.
FILES = {
    "zarr": ("zarr", [*_zarr_arrays()]),
    "shard": ("zarr", [*_shards()]),
    "npz": ("file", [*_npz_files()]),
}

FLIGHT_CALLS = [_flight_messages(stream) for stream in _arrow(pa.ipc.new_stream)]

# The bodies of requests, by kind of input: the fuzz target that reads it, and the inputs.
SEEDS = {
    "stream": ("tensor", [*_arrow(pa.ipc.new_stream), _tensor_message()]),
    "file": ("tensor", [*_arrow(pa.ipc.new_file)]),
    "lz4": ("tensor", [*_arrow(pa.ipc.new_stream, "lz4"), *_arrow(pa.ipc.new_file, "lz4")]),
    "zstd": ("tensor", [*_arrow(pa.ipc.new_stream, "zstd"), *_arrow(pa.ipc.new_file, "zstd")]),
    "npy": ("tensor", [wire.encode(x) for x in (_CUBE[0], _CUBE[:2].T.astype(">c8"), _CUBE[0] > 2)]),
    "json": ("tensor", [json.dumps(tensor).encode() for tensor in _TENSORS]),
    "request": ("request", [json.dumps(request).encode() for request in _REQUESTS]),
    "expr": ("expr", [program.encode() for program in _PROGRAMS]),
}

if __name__ == "__main__":
    calls = {"flight": ("flight", [_framed(messages) for messages in FLIGHT_CALLS])}
    given = "x = arange(12.0).reshape(3, 4) - 5; v = array([3, -1, 4, 1, -5, 9], int16)\n"
    texts = [(given + program).encode() for program in language.PROGRAMS] + SEEDS["expr"][1]
    programs = {"program": ("program", texts), "statements": ("expr", texts)}
    others = {"other": ("file", [*_other_files()])}
    for kind, (target, inputs) in (SEEDS | FILES | others | calls | programs).items():
        corpus = ROOT / "tests/fuzz/corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (corpus / f"{kind}-{number}").write_bytes(content)
