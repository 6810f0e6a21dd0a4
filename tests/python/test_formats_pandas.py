"""A table that pandas wrote is read as `DataFrame.to_numpy()` gives it."""

import io
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness import assert_same, flight, rpc, wire
from harness.arrayctl import Arrayctl
from harness.rpc import arrays_pb, compute_pb
from harness.uploads import random_array, refusal, upload

FRAME = pd.DataFrame({"a": [10, 20, 30, 40], "b": [1.5, np.nan, 3.5, np.nan]})
NUMBERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NUMBERS += ["float16", "float32", "float64"]
LONG = "a label that is too long to lie within its view"
INDEXES = {
    "range": pd.RangeIndex(3, 11, 2),
    "integers": pd.Index([7, 1, 2, 9]),
    "named": pd.Index([7, 1, 2, 9], name="id"),
    "named like a column": pd.Index([7, 1, 2, 9], name="a"),
    "floats with a NaN": pd.Index([0.5, np.nan, 2, 9]),
    "booleans": pd.Index([True, False, True, True]),
    "strings": pd.Index(["w", None, "y", "z"], name="höhe"),
    "only None": pd.Index([None] * 4, dtype=object),
    "times": pd.date_range("2020", periods=4, tz="UTC"),
    "periods": pd.period_range("2020", periods=4, freq="M"),
    "intervals": pd.interval_range(0, 4),
    "categories": pd.CategoricalIndex(list("xyxz")),
    "tuples": pd.Index([(1, 2), (3,), (), (4, 5)], tupleize_cols=False),
    "levels": pd.MultiIndex.from_product([["x", "y"], [1, 2]], names=["k", None]),
    "levels of one name": pd.MultiIndex.from_product([[5, 6], [1, 2]], names=["k", "k"]),
}


def feather(frame, **options):
    file = io.BytesIO()
    frame.to_feather(file, **options)
    return file.getvalue()


def stream(table, rows=None, compression=None):
    sink = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def with_index(table, *names):
    return table.replace_schema_metadata({"pandas": json.dumps({"index_columns": names})})


def test_the_index_that_filtering_leaves_is_not_a_second_column(server):
    frame = FRAME[["a"]]
    assert_same(upload(server, feather(frame[frame.a != 20])), np.array([10, 30, 40]))


@pytest.mark.parametrize("index", INDEXES)
def test_no_kind_of_index_is_data(server, index):
    for frame in (FRAME.set_axis(INDEXES[index]), FRAME.set_axis(INDEXES[index])[:0]):
        table = pa.Table.from_pandas(frame)
        for body in (
            feather(frame),
            feather(frame, compression="uncompressed", chunksize=3),
            stream(table, rows=3),
            stream(table, compression="zstd"),
        ):
            assert_same(upload(server, body), frame.to_numpy())


def test_reset_index_makes_the_index_data(server):
    frame = FRAME.set_axis(INDEXES["named"]).reset_index()
    assert_same(upload(server, feather(frame)), frame.to_numpy())


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([LONG, "x", LONG * 2], pa.string_view()),
        pa.array([[LONG], [], None], pa.list_view(pa.string_view())),
        pa.array([{"k": "x", "n": [1]}] * 3),
        pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
        pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)),
        pa.RunEndEncodedArray.from_arrays([3], ["x"]),
        pa.UnionArray.from_sparse(pa.array([0] * 3, pa.int8()), [pa.array([1, 2, 3])]),
        pa.UnionArray.from_dense(
            pa.array([0] * 3, pa.int8()), pa.array([0, 1, 2], "int32"), [pa.array([1] * 3)]
        ),
    ],
    ids=lambda labels: str(labels.type)[:20],
)
def test_an_index_of_any_arrow_type_may_stand_anywhere(server, labels):
    table = with_index(pa.table({"i": labels, "a": [1, 2, 3], "j": labels, "b": [4, 5, 6]}), "i", "j")
    assert_same(upload(server, stream(table)), np.array([[1, 4], [2, 5], [3, 6]]))


def test_an_index_that_was_dropped_from_the_table_is_not_missed(server):
    table = pa.Table.from_pandas(FRAME.set_axis(INDEXES["named"])).select(["b", "a"])
    assert_same(upload(server, stream(table)), table.to_pandas().to_numpy())


def test_every_route_reads_a_frame_alike(server, tmp_path):
    frame = FRAME.set_axis(INDEXES["categories"])
    body, table, expected = feather(frame), pa.Table.from_pandas(frame), frame.to_numpy()
    for target, request in [
        ("/v1/run?expr=x&format=arrow", {"content": body}),
        ("/v1/run?expr=x&format=arrow", {"files": {"x": body}}),
        ("/v1/ops/asarray?format=arrow", {"content": body}),
    ]:
        assert_same(wire.decode(server.http.post(target, **request).content)["result"], expected)
    with rpc.connect(server) as stubs:
        replies = stubs.compute.Run(compute_pb.RunRequest(expr="x", inputs={"x": {"tensor": {"data": body}}}))
        assert_same(wire.decode(rpc.outputs(replies)["result"])["result"], expected)
        # Pieces of three bytes cut every value, and the dictionary too.
        pieces = [arrays_pb.PutRequest(data=piece) for piece in rpc.pieces(stream(table), 3)]
        stubs.arrays.Put(iter([arrays_pb.PutRequest(name="pandas/grpc"), *pieces]))
    with flight.connect(server) as client:
        assert_same(flight.exchange(client, flight.command("x"), table), expected)
        flight.put(client, "pandas/flight", table)
    (tmp_path / "frame.feather").write_bytes(body)
    Arrayctl(server, tmp_path)("put", "pandas/arrayctl", "frame.feather")
    for name in ("grpc", "flight", "arrayctl"):
        assert_same(server.get(f"pandas/{name}"), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_null_among_floats_is_nan(server, dtype, compression):
    values = np.arange(900, dtype=dtype).reshape(300, 3)
    missing = np.random.default_rng(0).random(values.shape) < 0.3
    expected = np.where(missing, np.nan, values)
    # A number lies under each null, so that a null which is overlooked shows.
    columns = [pa.array(values[:, at].copy(), mask=missing[:, at].copy()) for at in range(3)]
    items = pa.array(values.ravel(), mask=missing.ravel())
    for table, held in [
        (pa.table(columns[:1], names=["a"]), expected[:, 0]),
        (pa.table(columns, names=list("abc")), expected),
        (pa.table({"x": pa.FixedSizeListArray.from_arrays(items, 3)}), expected),
        (pa.table({"x": pa.ListArray.from_arrays(np.arange(0, 901, 3), items)}), expected),
    ]:
        assert_same(upload(server, stream(table, compression=compression)), held)
        assert_same(upload(server, stream(table[5:290], 37, compression)), held[5:290])


def test_columns_of_several_dtypes_are_promoted_as_pandas_does(server):
    mixtures = [*itertools.permutations(NUMBERS, 2), *itertools.combinations(NUMBERS, 3)]
    for dtypes in mixtures:
        frame = pd.DataFrame({dtype: random_array(dtype, (9,)) for dtype in dtypes})
        with np.errstate(invalid="ignore"):
            assert_same(upload(server, feather(frame)), frame.to_numpy())


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_long_mixed_columns_are_converted_whole(server, compression):
    frame = pd.DataFrame({dtype: random_array(dtype, (100_003,)) for dtype in ("uint8", "float32", "int64")})
    with np.errstate(invalid="ignore"):
        expected = frame.to_numpy()
    assert_same(upload(server, stream(pa.Table.from_pandas(frame), 60_001, compression)), expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"a": pd.Categorical([3, 1, 3, 2]), "b": [1, 2, 3, 4]},
        {"a": pd.Categorical([3, None, 3, 2]), "b": FRAME.b},
        {"a": pd.Categorical([0.5, None, 0.5, 2]), "b": pd.Categorical([9, 8, 9, 9])},
        {"a": pd.Categorical([True, False, True, True]), "b": [False] * 4},
    ],
)
def test_categorical_numbers_are_their_values(server, columns):
    frame = pd.DataFrame(columns).set_axis(INDEXES["categories"])
    for body in (feather(frame), stream(pa.Table.from_pandas(frame), rows=3)):
        assert_same(upload(server, body), frame.to_numpy())


def test_a_null_among_integers_is_nan_in_a_table_of_float64(server):
    table = pa.table({"a": [1, None], "b": [1.5, 2.5]})
    assert_same(upload(server, stream(table)), table.to_pandas().to_numpy())


@pytest.mark.parametrize(
    ("columns", "code", "words"),
    [
        ({"a": [1.5], "ok": [True]}, "invalid_argument", 'column "a" is float64 and column "ok" is bool'),
        ({"ok": [True], "n": [1]}, "invalid_argument", "object array"),
        ({"ok": [True, None]}, "invalid_argument", 'column "ok": row 1 is null'),
        ({"a": [1.5], "name": ["x"]}, "unsupported_dtype", 'column "name": the Arrow type string'),
        ({"a": [1.5], "kind": pd.Categorical(["x"])}, "unsupported_dtype", 'column "kind": its dictionary'),
        ({"a": [1.5], "day": pd.to_datetime(["2020"])}, "invalid_argument", 'column "day" is datetime64'),
        (
            {"a": [1.5] * 4, "month": INDEXES["periods"]},
            "unsupported_dtype",
            'column "month": pandas periods',
        ),
        ({"a": [1.5], "row": [[1.5]]}, "invalid_argument", 'column "a" and column "row" nest differently'),
    ],
)
def test_what_would_be_an_object_array_is_refused_by_name(server, columns, code, words):
    frame = pd.DataFrame(columns)
    assert frame.to_numpy().dtype == object
    refused = refusal(server, feather(frame))
    assert (refused.code, words in refused.detail) == (code, True), refused.detail


def test_a_table_whose_index_cannot_be_told_from_its_data_is_refused(server):
    table = pa.table({"a": [1], "i": [2]})
    assert "pandas metadata" in refusal(server, stream(table.replace_schema_metadata({"pandas": "{"}))).detail
    assert "besides its pandas index" in refusal(server, stream(with_index(table, "a", "i"))).detail
