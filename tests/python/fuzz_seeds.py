"""Small valid inputs for damage to start from. As a script, it writes them as the corpora of tests/fuzz."""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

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


# By kind of input: the fuzz target that reads it, and the inputs.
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
    for kind, (target, inputs) in SEEDS.items():
        corpus = ROOT / "tests/fuzz/corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            (corpus / f"{kind}-{number}").write_bytes(content)
