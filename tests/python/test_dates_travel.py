"""Dates and durations come back as they were sent, in every format and after a restart."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from harness import Refusal, Server, assert_same, flight, rpc, wire
from harness.arrayctl import Arrayctl
from harness.console import Console, chromium

UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]
DTYPES = [f"{kind}8[{unit}]" for kind in "Mm" for unit in UNITS] + ["m8"]


def sample(dtype, shape=(3, 5)):
    counts = np.random.default_rng(0).integers(-30_000, 30_000, shape)
    return np.where(counts % 4 == 0, -(2**63), counts).astype(dtype)


def send(server, body, **headers):
    """The tensor that the server reads from `body`."""
    reply = server.http.post("/v1/run?expr=x&format=npy", content=body, headers=headers)
    if not reply.is_success:
        raise Refusal(reply)
    return np.load(io.BytesIO(reply.content))


def fetch(server, array, format):
    return server.http.post(f"/v1/run?expr=x&format={format}", content=wire.encode(array))


def stream(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 2)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (70,), (3, 5), (2, 0)])
def test_every_format_brings_every_unit_back(server, dtype, shape):
    array = sample(dtype, shape)
    assert fetch(server, array, "npy").content == wire.encode(array)
    assert_same(send(server, wire.encode(array.T.astype(array.dtype.newbyteorder(">")))), array.T)

    arrow = fetch(server, array, "arrow").content
    pa.ipc.open_stream(arrow).read_all().validate(full=True)
    assert_same(wire.decode(arrow)["result"], array)
    assert_same(send(server, arrow), array)

    (output,) = fetch(server, array, "json").json()["outputs"]
    assert_same(send(server, json.dumps(output)), array)

    raw = fetch(server, array, "raw")
    assert (raw.content, raw.headers["arrayd-dtype"]) == (array.tobytes(), array.dtype.name)
    headers = {name: raw.headers[name] for name in ("arrayd-dtype", "arrayd-shape")}
    assert_same(send(server, raw.content, **headers), array)


@pytest.mark.parametrize("unit", UNITS)
def test_json_has_numpys_text_for_dates_and_counts_for_durations(server, unit):
    dates, durations = sample(f"M8[{unit}]", 20), sample(f"m8[{unit}]", 20)
    assert fetch(server, dates, "json").json()["outputs"][0]["data"] == np.datetime_as_string(dates).tolist()
    counts = [None if np.isnat(each) else int(each.astype(np.int64)) for each in durations]
    assert fetch(server, durations, "json").json()["outputs"][0]["data"] == counts


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        ("datetime64", [["2008", None], ["2009-03-04T05", "NaT"]]),
        ("datetime64[D]", ["2008", 3, "1969-12-31T23:59"]),
        ("timedelta64[h]", [3, "NaT", None, "-4"]),
    ],
)
def test_json_is_read_as_numpy_reads_lists(server, dtype, data):
    assert_same(send(server, json.dumps({"data": data, "dtype": dtype})), np.array(data, dtype))


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        ({"dtype": "datetime64[D]", "data": ["2008-13-01"]}, "not a date in ISO 8601"),
        ({"dtype": "datetime64[ns]", "data": ["3000"]}, "out of bounds for datetime64[ns]"),
        ({"dtype": "datetime64", "data": [3]}, "needs a unit"),
        ({"dtype": "timedelta64[s]", "data": [1.5]}, "whole units"),
        ({"data": [1, "2008-01"]}, "at [1]"),
    ],
)
def test_json_that_is_no_time_is_refused(server, tensor, words):
    with pytest.raises(Refusal) as refusal:
        send(server, json.dumps(tensor))
    assert words in refusal.value.detail


@pytest.mark.parametrize(
    ("dtype", "arrow_type"),
    [
        ("M8[ns]", pa.timestamp("ns")),
        ("M8[h]", pa.timestamp("s")),
        ("M8[D]", pa.date32()),
        ("M8[M]", pa.date32()),
        ("m8[us]", pa.duration("us")),
        ("m8[D]", pa.duration("s")),
    ],
)
def test_pyarrow_sees_the_same_times_with_null_for_nat(server, dtype, arrow_type):
    array = sample(dtype, 300_001)
    reply = fetch(server, array, "arrow")
    column = pa.ipc.open_stream(reply.content).read_all().column(0)
    assert (column.type, column.null_count) == (arrow_type, np.isnat(array).sum())
    assert np.array_equal(column.to_numpy(), array, equal_nan=True)


def test_a_date_that_arrow_cannot_hold_is_refused(server):
    assert "out of bounds for Arrow" in fetch(server, np.array([2**40], "M8[D]"), "arrow").json()["detail"]


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize(
    "arrow_type",
    [pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.date32(), pa.date64(), pa.duration("ms")],
)
def test_arrows_times_are_read_as_pyarrow_reads_them(server, arrow_type, compression):
    column = pa.array([86_400_000, None, -86_400_000, 0, None], arrow_type)
    expected = column.to_numpy(zero_copy_only=False)
    for sent in (column, column.dictionary_encode()):
        assert_same(send(server, stream(pa.table({"t": sent}), compression=compression)), expected)
    lists = pa.ListArray.from_arrays([1, 3, 5], column)
    assert_same(
        send(server, stream(pa.table({"t": lists}), compression=compression)), expected[1:].reshape(2, 2)
    )


def test_a_frame_of_dates_in_several_units_has_the_finest(server):
    frame = pd.DataFrame(
        {"a": sample("M8[s]", 7), "b": sample("M8[ms]", 7)}, pd.date_range("2008", periods=7)
    )
    assert_same(send(server, stream(pa.Table.from_pandas(frame))), frame.to_numpy())


def test_values_that_are_finer_than_their_declared_unit_are_refused(server):
    schema = pa.schema([pa.field("t", pa.timestamp("s"), metadata={"arrayd:dtype": "datetime64[h]"})])
    with pytest.raises(Refusal, match="row 1 is a time that"):
        send(server, stream(pa.table([pa.array([3600, 3601], pa.timestamp("s"))], schema=schema)))


def test_npz_holds_times(data):
    dates, durations = sample("M8[s]"), sample(">m8[D]")
    np.savez_compressed(data / "a.npz", dates=dates, durations=durations)
    assert_same((data.load("a.npz/dates"), data.load("a.npz/durations")), (dates, durations.astype("m8[D]")))


def test_flight_and_grpc_carry_times(server):
    array = sample("M8[us]", 200_000)
    with flight.connect(server) as client:
        table = pa.table({"t": pa.array(array, from_pandas=True)})
        assert_same(
            flight.exchange(client, flight.command("x.astype('M8[D]')"), table), array.astype("M8[D]")
        )
        flight.put(client, "dates/flown", table)
    with rpc.connect(server) as stubs:
        replies = stubs.arrays.Get(rpc.arrays_pb.GetRequest(name="dates/flown", encoding="RAW"))
        assert list(rpc.outputs(replies).values()) == [array.tobytes()]


def test_durable_times_outlast_the_server(tmp_path):
    arrays = {f"t{index}": sample(dtype) for index, dtype in enumerate(DTYPES)} | {
        "long": sample("M8[D]", 400_000)
    }
    with Server("--data-dir", str(tmp_path)) as server:
        for name, array in arrays.items():
            server.put(name, array)
    with Server("--data-dir", str(tmp_path)) as server:
        for name, array in arrays.items():
            assert_same(server.get(name), array)


def test_arrayctl_prints_times_as_numpy_does(server, tmp_path):
    arrayctl = Arrayctl(server, tmp_path)
    shapes = [(), (0,), (2,), (30,), (3, 4), (40, 50)]
    arrays = [sample(dtype, shape) for dtype in ("M8[Y]", "M8[D]", "M8[ns]", "m8[h]") for shape in shapes]
    arrays += [np.array("NaT", "m8[s]"), np.array([1, "NaT"], "m8[s]"), np.array(["NaT"], "M8[s]")]
    for index, array in enumerate(arrays):
        (tmp_path / f"x{index}").write_bytes(wire.encode(array))
    names = [f"x{index}" for index in range(len(arrays))]
    printed = arrayctl("eval", ", ".join(names), *(f"{name}={name}" for name in names))
    assert [text.split(":\n", 1)[1] for text in printed.split("result.")[1:]] == [f"{x}\n" for x in arrays]


def test_the_console_shows_times(server):
    with chromium() as browser:
        console = Console(browser, server)
        console.run("array(['2008-01-31', 'NaT'], 'M8[D]')")
        assert console.result.locator("td").all_inner_texts() == ["2008-01-31", "NaT"]
        console.run("array([-3, 'NaT'], 'm8[h]')")
        assert console.result.locator("td").all_inner_texts() == ["-3", "NaT"]
        for shape in ("5000", "(100, 50)"):
            console.run(f"t = full({shape}, 77, 'M8[D]'); t[0] = 'NaT'; t")
            assert "77" in console.point()
        assert console.faults == []
