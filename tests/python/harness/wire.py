"""Turns arrays into request bodies and replies into arrays, with NumPy and pyarrow."""

import io
import json

import numpy as np
import pyarrow as pa

from harness.dtypes import BFLOAT16, Array, DType


def encode(array: Array) -> bytes:
    """An npy file, or an Arrow stream for bfloat16, which npy cannot carry."""
    sink = io.BytesIO()
    if array.dtype != BFLOAT16:
        np.save(sink, array)
        return sink.getvalue()
    column = pa.Array.from_buffers(pa.binary(2), array.size, [None, pa.py_buffer(array.tobytes())])
    metadata = {"arrayd:dtype": "bfloat16", "arrayd:shape": json.dumps(array.shape)}
    schema = pa.schema([pa.field("x", column.type, metadata=metadata)])
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_batch(pa.record_batch([column], schema=schema))
    return sink.getvalue()


def decode(streams: bytes) -> dict[str, Array]:
    """The tensors in Arrow streams that follow one another, by name."""
    source = pa.BufferReader(streams)
    tensors = {}
    while source.tell() < len(streams):
        table = pa.ipc.open_stream(source).read_all()
        field = table.schema.field(0)
        dtype = np.dtype(field.metadata[b"arrayd:dtype"].decode())
        data = bytearray().join(_element_bytes(chunk, dtype) for chunk in table.column(0).chunks)
        tensors[field.name] = np.frombuffer(data, dtype).reshape(json.loads(field.metadata[b"arrayd:shape"]))
    return tensors


def _element_bytes(column: pa.Array, dtype: DType) -> bytes:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    while pa.types.is_fixed_size_list(column.type):
        column = column.flatten()
    if pa.types.is_fixed_size_binary(column.type):
        column = column.view(pa.uint16())
    if dtype.kind in "Mm":
        counts = column.fill_null(np.iinfo(np.int64).min) if column.type == pa.int64() else column
        return bytes(counts.to_numpy(zero_copy_only=False).astype(dtype).tobytes())
    return bytes(column.to_numpy(zero_copy_only=False).tobytes())
