"""Arrow data that pyarrow wrote is read, and pyarrow reads what the server writes."""

import itertools
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pytest

from harness import DTYPES, Refusal, assert_same, wire
from harness.uploads import SHAPES, fetch, random_array, refusal, upload

NATIVE = [name for name in DTYPES if name not in ("bfloat16", "complex64", "complex128")]
NUMBERS = [name for name in NATIVE if name != "bool"]
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"


def table_of(column, **metadata):
    field = pa.field("x", column.type, metadata={f"arrayd:{key}": text for key, text in metadata.items()})
    return pa.table([column], schema=pa.schema([field]))


def written(table, open_writer=pa.ipc.new_stream, rows=None, **options):
    table = table if isinstance(table, pa.Table) else table_of(table)
    sink = pa.BufferOutputStream()
    with open_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return sink.getvalue().to_pybytes()


def nested(array, *kinds):
    """`array` as lists: one of `kinds` for each axis after the first."""
    column = pa.array(array.ravel())
    for kind, length in zip(kinds[::-1], array.shape[:0:-1], strict=True):
        if kind is pa.FixedSizeListArray:
            column = kind.from_arrays(column, length)
        else:
            column = kind.from_arrays(np.arange(0, len(column) + 1, length), column)
    return column


def tensor_column(stored, **parameters):
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(stored.dtype), stored.shape[1:], **parameters)
    return pa.ExtensionArray.from_storage(
        kind, nested(stored.reshape(len(stored), -1), pa.FixedSizeListArray)
    )


def tables(array):
    """Each form of table that can hold `array`, of three axes, or a part of it, with what it then holds."""
    matrix = array[:, 0]
    yield table_of(pa.array(matrix[:, 0])), matrix[:, 0]
    yield pa.table({f"c{at}": column for at, column in enumerate(matrix.T)}), matrix
    yield table_of(tensor_column(array)), array
    yield table_of(nested(array, pa.FixedSizeListArray, pa.FixedSizeListArray)), array
    yield table_of(nested(array, pa.ListArray, pa.LargeListArray)), array
    yield table_of(nested(array, pa.FixedSizeListArray, pa.ListArray)), array
    yield table_of(nested(array, pa.LargeListArray, pa.FixedSizeListArray)), array
    yield pa.table({f"c{at}": nested(array[:, at], pa.ListArray) for at in range(array.shape[1])}), array


@pytest.mark.parametrize("dtype", NATIVE)
def test_every_form_of_table_is_read(server, dtype):
    for table, expected in tables(random_array(dtype, (21, 2, 3))):
        assert_same(upload(server, written(table)), expected, nan_bits=True)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float64"])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("open_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_slices_in_any_batches_and_compression_are_read(server, open_writer, compression, dtype):
    for table, expected in tables(random_array(dtype, (300, 2, 3))):
        for start, stop, rows in [(0, 300, 7), (0, 5, None), (3, 290, 100), (299, 300, 1)]:
            body = written(table[start:stop], open_writer, rows, compression=compression)
            assert_same(upload(server, body), expected[start:stop])


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_feather_files_are_read(server, tmp_path, compression):
    expected = np.round(np.random.default_rng(0).normal(size=(150_000, 3)), 1)
    feather.write_feather(pa.table(dict(zip("xyz", expected.T, strict=True))), tmp_path / "t", compression)
    assert_same(upload(server, (tmp_path / "t").read_bytes()), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32"])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("open_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_dictionaries_of_numbers_are_read(server, open_writer, compression, dtype):
    values = random_array(dtype, (100,))
    keys = np.random.default_rng(0).integers(100, size=9000)
    for key_type in ("int8", "uint16", "int64"):
        column = pa.DictionaryArray.from_arrays(keys.astype(key_type), values)
        for table, expected in [
            (table_of(column), values[keys]),
            (pa.table({"a": column, "b": values[keys[::-1]]}), values[np.stack([keys, keys[::-1]], axis=1)]),
            (table_of(pa.ListArray.from_arrays(np.arange(0, 9001, 3), column)), values[keys].reshape(-1, 3)),
        ]:
            body = written(table[5:], open_writer, 5000, compression=compression)
            assert_same(upload(server, body), expected[5:], nan_bits=True)


@pytest.mark.parametrize(
    ("open_writer", "deltas"),
    [(pa.ipc.new_stream, False), (pa.ipc.new_stream, True), (pa.ipc.new_file, True)],
)
def test_a_dictionary_may_be_replaced_or_extended(server, open_writer, deltas):
    values = [1.5, None, 3.5, 4.5]
    chunks = [pa.DictionaryArray.from_arrays([size - 1, None, 0], values[:size]) for size in (1, 2, 4)]
    body = written(pa.chunked_array(chunks), open_writer, emit_dictionary_deltas=deltas)
    expected = np.array([value for chunk in chunks for value in chunk.to_pylist()], float)
    assert_same(upload(server, body), expected)


def test_a_key_outside_its_dictionary_is_refused(server):
    for key in (2, -1):
        column = pa.DictionaryArray.from_arrays([0, key], [1.5, 2.5], safe=False)
        refused = refusal(server, written(column))
        assert (refused.code, "out of bounds" in refused.detail) == ("invalid_argument", True)


def test_a_stream_from_before_continuation_markers_is_read(server):
    body = written(pa.array([1.5, 2.5]), use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    assert_same(upload(server, body), np.array([1.5, 2.5]))


@pytest.mark.parametrize("permutation", [[0, 1, 2], [2, 1, 0], [2, 0, 1], [1, 2, 0]])
def test_axis_i_is_the_stored_axis_that_the_permutation_names(server, permutation):
    stored = random_array("int32", (2, 3, 4, 5))
    column = tensor_column(stored, permutation=permutation, dim_names=list("abc"))
    expected = stored.transpose(0, *(1 + axis for axis in permutation))
    # Only the shape is pyarrow's: it scrambles the values unless the permutation is its own inverse.
    assert column.to_numpy_ndarray().shape == expected.shape
    assert_same(upload(server, written(column, rows=1)), expected)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_tensor_messages_are_read_with_their_strides(server, dtype):
    array = random_array(dtype, (2, 3, 4))
    for expected in [array, array.T, array[:, ::2], array.transpose(1, 0, 2), array[0, 0, 0, ...], array[:0]]:
        sink = pa.BufferOutputStream()
        pa.ipc.write_tensor(pa.Tensor.from_numpy(expected), sink)
        assert_same(upload(server, sink.getvalue().to_pybytes()), expected)


def test_empty_tables_and_empty_lists_are_read(server):
    for column, shape in [
        (pa.array([], pa.int8()), (0,)),
        (pa.array([], pa.list_(pa.int8(), 3)), (0, 3)),
        (pa.array([[], []], pa.list_(pa.int8(), 0)), (2, 0)),
        (pa.array([[], []], pa.list_(pa.int8())), (2, 0)),
        (pa.array([[[]], [[]]], pa.list_(pa.list_(pa.int8()))), (2, 1, 0)),
    ]:
        for compression in (None, "zstd"):
            assert_same(upload(server, written(column, compression=compression)), np.zeros(shape, "int8"))


def test_a_null_that_was_sliced_away_does_no_harm(server):
    column = pa.array([[1, None], [3, 4], None], pa.list_(pa.int64(), 2))
    assert_same(upload(server, written(column[1:2])), np.array([[3, 4]]))


def test_the_written_shape_shapes_a_flat_column_and_must_then_match(server):
    assert_same(
        upload(server, written(table_of(pa.array(range(6)), shape="[2, 3]"))), np.arange(6).reshape(2, 3)
    )
    assert_same(upload(server, written(table_of(pa.array([7]), shape="[]"))), np.array(7))
    for shape in ("[2, 4]", "[]", "[-2, -3]", "6", "nonsense"):
        refused = refusal(server, written(table_of(pa.array(range(6)), shape=shape)))
        assert (refused.code, "arrayd:shape" in refused.detail) == ("invalid_argument", True)


@pytest.mark.parametrize("shape", [(10,), (10, 3)])
def test_the_rows_that_are_there_win_over_a_stale_shape(server, shape):
    array = random_array("complex64", shape)
    server.put("formats/stale", array)
    table = pa.ipc.open_stream(fetch(server, "formats/stale", "arrow")).read_all()
    assert_same(upload(server, written(table[2:5])), array[2:5])
    assert_same(upload(server, written(pa.concat_tables([table, table]))), np.concatenate([array, array]))


def test_a_stream_without_its_end_marker_is_refused_only_if_rows_are_missing(server):
    whole = table_of(pa.array(range(6)), shape="[6]")
    assert_same(upload(server, written(whole).removesuffix(END_MARKER)), np.arange(6))
    assert "4 of 6 rows" in refusal(server, written(whole[:4]).removesuffix(END_MARKER)).detail
    pair = pa.table({"a": [1, 2], "b": [3, 4]}, metadata={"arrayd:shape": "[2, 2]"})
    assert_same(upload(server, written(pair).removesuffix(END_MARKER)), np.array([[1, 3], [2, 4]]))
    assert "1 of 2 rows" in refusal(server, written(pair[:1]).removesuffix(END_MARKER)).detail


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pa.array([1, 2, 3, None]), 'column "x": row 3 is null'),
        (pa.array([True, True, None]), "row 2 is null"),
        (pa.array([7, 8, 7, None]).dictionary_encode(), "row 3 is null"),
        (pa.array([[1, 2], [3, 4], None], pa.list_(pa.int8(), 2)), "row 2 is null"),
        (pa.array([[1, 2], [3, 4], [5, None]]), "row 2, item [1] is null"),
        (pa.table({"a": [1, 2, 3], "b": [1, 2, None]}), 'column "b": row 2 is null'),
        (pa.array([[1, 2], [3, 4], [5]]), "row 2 is a list of 1 where others have 2"),
        (pa.array([[1.5], [2.5], None]), "row 2 is null in place of a list"),
        (pa.table({"a": pa.array([1, None], "int8"), "b": np.ones(2, "float32")}), "int8 cannot hold"),
        (pa.table({}), "no columns"),
        (table_of(pa.array([1.5]), dtype="float32"), "arrayd:dtype says float32"),
        (table_of(pa.array([1.5]), dtype="complex128"), "arrayd:dtype says complex128"),
    ],
)
def test_a_table_that_is_no_tensor_is_refused_with_the_place(server, table, words, compression):
    refused = refusal(server, written(table, rows=2, compression=compression))
    assert refused.code == "invalid_argument"
    assert words in refused.detail


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (pa.array(["a"]), "string"),
        (pa.array([["a"]]), "string"),
        (pa.array([b"abc"], pa.binary(3)), "binary"),
        (pa.array(["a", "a"]).dictionary_encode(), "dictionary"),
        (pa.array([1], pa.time32("s")), "time32"),
        (pa.array([1], pa.decimal128(5)), "decimal"),
        (pa.array([{"a": 1}]), "struct"),
        (pa.array([None]), "null"),
    ],
)
def test_other_types_are_refused_by_name(server, column, name):
    for open_writer in (pa.ipc.new_stream, pa.ipc.new_file):
        refused = refusal(server, written(column, open_writer))
        assert refused.code == "unsupported_dtype"
        assert name in refused.detail


@pytest.mark.parametrize(
    "parameters",
    ['{"shape": [2, 2]}', '{"shape": [2, 3], "permutation": [0, 0]}', '{"shape": [-6]}', "{}", "{"],
)
def test_lying_tensor_parameters_are_refused(server, parameters):
    column = pa.array([range(6)], pa.list_(pa.int8(), 6))
    metadata = {"ARROW:extension:name": "arrow.fixed_shape_tensor", "ARROW:extension:metadata": parameters}
    table = pa.table([column], schema=pa.schema([pa.field("x", column.type, metadata=metadata)]))
    assert refusal(server, written(table)).code == "invalid_argument"


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_data_cannot_inflate_past_what_it_declares_or_memory_allows(start_server, compression):
    server = start_server("--memory", "32MiB")
    body = written(pa.array(np.zeros(10_000)), compression=compression)
    declared, rows = struct.pack("<q", 80_000), struct.pack("<q", 10_000)
    assert refusal(server, body.replace(declared, struct.pack("<q", 2**40))).code == "invalid_argument"
    fewer = body.replace(declared, struct.pack("<q", 800)).replace(rows, struct.pack("<q", 100))
    assert "does not inflate" in refusal(server, fewer).detail
    for rows_per_batch in (None, 100_000):
        bomb = written(pa.array(np.zeros(5_000_000)), rows=rows_per_batch, compression=compression)
        assert refusal(server, bomb).code == "too_large"


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_one_of_several_compressed_columns_cannot_inflate_past_what_it_declares(server, compression):
    body = written(pa.table({"a": np.zeros(10_000), "b": np.zeros(10_000)}), compression=compression)
    declared, rows = struct.pack("<q", 80_000), struct.pack("<q", 10_000)
    assert (
        "declares 1099511627776" in refusal(server, body.replace(declared, struct.pack("<q", 2**40))).detail
    )
    fewer = body.replace(declared, struct.pack("<q", 800)).replace(rows, struct.pack("<q", 100))
    assert refusal(server, fewer).code == "invalid_argument"


def test_one_large_batch_is_not_held_twice(start_server):
    server = start_server("--memory", "64MiB", "--max-stored", "60MiB")
    array = np.arange(6 * 2**20)
    assert server.http.put("/v1/arrays/x", content=written(pa.array(array))).is_success
    assert_same(server.run('load("x")[::4099]'), array[::4099])


def test_nor_is_one_with_nulls_lists_columns_or_compression(start_server):
    server = start_server("--memory", "64MiB")
    array = np.resize(np.arange(251.0), (2**20, 5))
    gappy = np.where(array == 7, np.nan, array)
    items = pa.array(gappy.ravel(), from_pandas=True)
    lists = pa.ListArray.from_arrays(np.arange(0, array.size + 1, 5), items)
    columns = pa.table({f"c{at}": pa.array(gappy[:, at], from_pandas=True) for at in range(5)})
    for table, compression in itertools.product((lists, columns), (None, "lz4")):
        body = written(table, compression=compression)
        reply = server.http.post("/v1/run", params={"expr": "x[::4099]", "format": "arrow"}, content=body)
        assert_same(wire.decode(reply.raise_for_status().content)["result"], gappy[::4099])


@pytest.mark.parametrize("dtype", NUMBERS)
def test_pyarrow_reads_results_as_tensors(server, dtype):
    for shape in SHAPES:
        array = random_array(dtype, shape)
        server.put("formats/out", array)
        column = pa.ipc.open_stream(fetch(server, "formats/out", "arrow")).read_all()[0].combine_chunks()
        if array.ndim < 2:
            assert_same(column.to_numpy(), array.ravel())
        else:
            assert column.type == pa.fixed_shape_tensor(pa.from_numpy_dtype(array.dtype), shape[1:])
            assert_same(column.to_numpy_ndarray(), array)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("flat", [False, True])
def test_results_are_valid_described_and_can_be_sent_back(server, dtype, flat):
    special = {"bfloat16": pa.binary(2), "complex64": pa.list_(pa.float32(), 2)}
    element = {**special, "complex128": pa.list_(pa.float64(), 2)}.get(dtype) or pa.type_for_alias(dtype)
    for shape in SHAPES:
        array = random_array(dtype, shape)
        server.put("formats/out", array)
        request = {"expr": 'température = load("formats/out")', "outputs": ["température"]}
        stream = server.http.post("/v1/run", params={"format": "arrow", "flat": flat}, json=request).content
        table = pa.ipc.open_stream(stream).read_all()
        table.validate(full=True)
        (field,) = table.schema
        assert field.name == "température"
        assert field.type == (
            element if flat or array.ndim < 2 else pa.fixed_shape_tensor(element, shape[1:])
        )
        assert json.loads(field.metadata[b"arrayd:shape"]) == list(shape)
        assert field.metadata[b"arrayd:dtype"].decode() == dtype
        assert_same(upload(server, stream), array, nan_bits=True)
        assert_same(upload(server, written(table, rows=1)), array, nan_bits=True)


def test_a_row_of_two_gibibytes_makes_the_column_flat(server):
    for length, expected in [
        (2**28 - 1, pa.fixed_shape_tensor(pa.int64(), [2**28 - 1])),
        (2**28, pa.int64()),
    ]:
        request = {"expr": f"broadcast_to(array(1), (0, {length}))"}
        reply = server.http.post("/v1/run?format=arrow", json=request)
        if not reply.is_success:
            raise Refusal(reply)
        assert pa.ipc.open_stream(reply.content).schema[0].type == expected
