"""Arrow Flight, from stock pyarrow."""

import json
import re
import subprocess
import threading

import grpc
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

from harness import DTYPES, ROOT, assert_same, released, rpc, tool
from harness.drills import MIB, SMALL, assert_recovered
from harness.flight import (
    SERVICE,
    call,
    command,
    connect,
    exchange,
    flight_pb,
    path,
    put,
    tensor,
    ticket,
    upload,
)
from harness.metrics import scrape
from harness.uploads import SHAPES, fetch, random_array
from harness.waiting import eventually

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) ** 2
ENDLESS = "hanning(10**14)"
FlightData = flight_pb.FlightData


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


def table_of(x):
    return pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x) if x.ndim > 1 else x})


def load(client, name):
    return tensor(client.do_get(client.get_flight_info(path(name)).endpoints[0].ticket))


def is_stored(server, name):
    return server.http.get(f"/v1/metadata/{name}").is_success


def ended(server, method, code):
    labels = f'protocol="flight",method="POST",route="/{SERVICE}/{method}",code="{code}"'
    return scrape(server).get(f"requests_total{{{labels}}}", 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_shape_travels_as_it_does_over_rest(server, client, dtype):
    for shape in SHAPES:
        x = random_array(dtype, shape)
        server.put("flight/rest", x)
        stream = fetch(server, "flight/rest", "arrow")
        table = pa.ipc.open_stream(stream).read_all()

        stored = put(client, "flight/any", table)
        assert stored == server.http.get("/v1/metadata/flight/any").json()
        assert_same(server.get("flight/any"), x, nan_bits=True)
        assert_same(load(client, "flight/any"), x, nan_bits=True)
        assert_same(exchange(client, command("x"), table), x, nan_bits=True)

        info, schema = client.get_flight_info(path("flight/any")), table.schema
        schema = schema.set(0, schema.field(0).with_name("result"))
        reader = client.do_get(info.endpoints[0].ticket)
        for described in (info.schema, client.get_schema(path("flight/any")).schema, reader.schema):
            assert described.equals(schema, check_metadata=True)
        assert info.total_records == len(reader.read_all()) == len(table)
        assert json.loads(info.app_metadata) == stored
        assert abs(info.total_bytes - len(stream)) <= 8


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (table_of(X), X),
        (table_of(X).slice(1), X[1:]),
        (table_of(np.arange(99) % 3 == 0).slice(5), np.arange(5, 99) % 3 == 0),
        (pa.table({"x": [[1, 2], [3, 4], [5, 6]]}), np.arange(1, 7).reshape(3, 2)),
        (pa.table({"a": [1.0, 2.0], "b": [3.0, 4.0]}), np.array([[1.0, 3.0], [2.0, 4.0]])),
        (pa.schema({"x": pa.int8()}).empty_table(), np.zeros(0, np.int8)),
    ],
)
def test_an_upload_may_be_any_table_that_is_a_tensor(server, client, table, expected, codec):
    options = flight.FlightCallOptions(write_options=pa.ipc.IpcWriteOptions(compression=codec))
    for rows in (None, 1):
        put(client, "flight/table", table, rows=rows, options=options)
        assert_same(server.get("flight/table"), expected)


def test_a_slice_of_a_result_can_be_sent_back(client):
    table = client.do_get(ticket("arange(12).reshape(4, 3)")).read_all()
    assert_same(exchange(client, command("x"), table.slice(1, 2)), np.arange(3, 9).reshape(2, 3))


@pytest.mark.parametrize(
    ("dtype", "shape", "batches"),
    [("uint8", (3, 9 * MIB + 1), 3), ("float32", (MIB + 5,), 5), ("bool", (2, 9 * MIB + 3), 2)],
)
def test_large_results_come_in_batches_of_whole_rows(server, client, dtype, shape, batches):
    x = random_array(dtype, shape)
    server.put("flight/large", x)
    table = client.do_get(ticket("flip(load('flight/large'), 0)")).read_all()
    assert table.column(0).num_chunks == batches
    assert_same(exchange(client, command("flip(x, 0)"), table), x, nan_bits=True)


def test_a_body_is_aligned_in_its_message(server):
    messages = call(server, "DoGet", [flight_pb.Ticket(ticket=ticket("ones((9, 2**14))").ticket)])[1:]
    assert [(len(each) - len(FlightData.FromString(each).data_body)) % 64 for each in messages] == [0, 0]


def test_one_huge_batch_is_held_only_once(start_server):
    server, x = start_server("--memory", "320MiB"), np.resize(np.arange(251, dtype=np.uint8), 270 * MIB)
    with connect(server) as client:
        assert_same(exchange(client, command("x[::2**20 + 1]"), table_of(x)), x[:: MIB + 1])


def test_a_batch_past_the_budget_is_refused_and_a_row_past_it_is_sent(start_server):
    server = start_server(*SMALL)
    with connect(server) as client:
        with pytest.raises(pa.ArrowInvalid, match="--memory"):
            put(client, "huge", table_of(np.zeros(400 * MIB, np.uint8)))
        assert not is_stored(server, "huge")
        (row,) = client.do_get(ticket("ones((1, 300 * 2**20), uint8)")).read_all().column(0).chunks
        assert np.count_nonzero(row.to_numpy_ndarray()) == 300 * MIB
    assert_recovered(server)


def test_an_exchange_takes_other_inputs_and_needs_no_upload(server, client):
    request = command("y = x * k; save(name, y + 1)", inputs={"k": 2, "name": "flight/y"}, outputs=["y"])
    assert_same(exchange(client, request, table_of(X)), X * 2)
    assert_same(server.get("flight/y"), X * 2 + 1)
    assert_same(exchange(client, command("arange(3)"), None), np.arange(3))


def test_a_command_is_planned_and_not_run(server, client):
    request = command("save('flight/planned', [1]); ones((5, 2), int8)")
    info = client.get_flight_info(request)
    assert (info.descriptor, info.total_records) == (request, 5)
    assert info.schema == client.get_schema(request).schema
    assert not is_stored(server, "flight/planned")
    reader = client.do_get(info.endpoints[0].ticket)
    assert reader.schema.equals(info.schema, check_metadata=True)
    assert_same(tensor(reader), np.ones((5, 2), np.int8))


def test_a_shape_that_data_decides_has_a_ticket_but_no_schema(server, client):
    server.put("flight/x", X)
    request = command("x = load('flight/x'); x[x > 9]")
    info = client.get_flight_info(request)
    assert (info.total_records, info.total_bytes) == (-1, -1)
    assert_same(tensor(client.do_get(info.endpoints[0].ticket)), X[X > 9])
    with pytest.raises(pa.ArrowInvalid, match="depends on data"):
        client.get_schema(request)


@pytest.mark.parametrize("name", ['a"); save("b', "it's \\n/{é}/温度 #%", "float32", "result", "12"])
def test_a_name_stays_text(client, name):
    assert put(client, name, table_of(X))["name"] == name
    (info,) = (info for info in client.list_flights(name.encode()) if info.descriptor == path(name))
    assert_same(tensor(client.do_get(info.endpoints[0].ticket)), X)
    (result,) = client.do_action(("delete", name.encode()))
    assert json.loads(result.body.to_pybytes()) == {"deleted": 1}
    with pytest.raises(pa.ArrowKeyError):
        client.get_flight_info(path(name))


def test_a_listing_has_every_page(start_server):
    server, names = start_server(), [f"many/{index:04}" for index in range(2100)]
    server.request({"expr": "\n".join(f"save('{name}', [1])" for name in [*names, "other"])})
    with connect(server) as client:
        assert [info.descriptor for info in client.list_flights(b"many/")] == list(map(path, names))
        assert len(list(client.list_flights())) == len(names) + 1
        assert list(client.list_flights(b"none")) == []
        assert [action.type for action in client.list_actions()] == ["delete"]


def get(expr):
    return [flight_pb.Ticket(ticket=ticket(expr).ticket)]


def described(descriptor):
    return [descriptor.serialize()]


SCHEMA, BATCH = upload(path("flight/refused"), table_of(X))
SHORT = FlightData(data_header=BATCH.data_header, data_body=BATCH.data_body[:-8])
INVALID = "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("method", "messages", "reason", "says"),
    [
        ("DoGet", get("take(arange(3), 7)"), "OUT_OF_BOUNDS", 'step "result"'),
        ("DoGet", get("load('flight/absent')"), "NOT_FOUND", "flight/absent"),
        ("DoGet", get("save('flight/refused', [1])"), INVALID, "has 0"),
        ("DoGet", get("save('flight/refused', [1]); ones(1), ones(2)"), INVALID, "has 2"),
        ("DoGet", [flight_pb.Ticket(ticket=b"flight/x")], INVALID, "ticket"),
        ("DoGet", [], INVALID, "one message"),
        ("DoGet", get("1") * 2, INVALID, "one message"),
        ("DoGet", [b"\xff" * 3], INVALID, "varint"),
        ("GetFlightInfo", described(command("ones(1), ones(2)")), INVALID, "has 2"),
        ("GetFlightInfo", [b""], INVALID, "path or a command"),
        ("GetSchema", described(path("a/" * 5000)), "TOO_LARGE", "fields"),
        ("GetSchema", described(path("a" * 50_000)), INVALID, "too long"),
        ("ListFlights", [flight_pb.Criteria(expression=b"\xff")], INVALID, "UTF-8"),
        ("DoAction", [flight_pb.Action(type="delet")], INVALID, '"delete"'),
        ("DoAction", [flight_pb.Action(type="delete", body=b"flight/absent")], "NOT_FOUND", "absent"),
        (
            "DoExchange",
            [FlightData(flight_descriptor={"type": "CMD", "cmd": b'{"expr": "x"}'})],
            INVALID,
            "no upload",
        ),
        ("DoExchange", [SCHEMA], INVALID, "takes a command"),
        ("DoExchange", upload(command("x", inputs={"x": 1}), table_of(X)), INVALID, "twice"),
        ("DoPut", upload(command("x"), table_of(X)), INVALID, "takes a path"),
        ("DoPut", upload(path("a/../b"), table_of(X)), INVALID, ".."),
        ("DoPut", upload(path("flight/refused"), pa.table({"x": [1, None]})), INVALID, "row 1 is null"),
        ("DoPut", upload(path("flight/refused"), pa.table({"x": ["a"]})), "UNSUPPORTED_DTYPE", 'column "x"'),
        ("DoPut", [], INVALID, "descriptor"),
        ("DoPut", [BATCH], INVALID, "descriptor"),
        ("DoPut", [FlightData(flight_descriptor=SCHEMA.flight_descriptor)], INVALID, "schema"),
        ("DoPut", [SCHEMA, SCHEMA], INVALID, "unexpected"),
        ("DoPut", [SCHEMA, SHORT, BATCH], INVALID, "lacks the body"),
        ("DoPut", [SCHEMA, FlightData(data_header=BATCH.data_header)], INVALID, "lacks the body"),
        ("DoPut", [SCHEMA, FlightData(data_body=BATCH.data_body)], INVALID, "one header"),
        ("DoPut", [SCHEMA, FlightData(data_header=b"junk")], INVALID, "damaged"),
        ("DoPut", [SCHEMA, BATCH.SerializeToString()[:-1]], INVALID, "protobuf"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(server, method, messages, reason, says):
    with rpc.failing() as failure:
        call(server, method, messages)
    assert failure.reason == reason
    assert says in failure.message
    assert not is_stored(server, "flight/refused")


def test_metadata_between_batches_is_passed_over(server, client):
    table = table_of(X)
    writer, _ = client.do_put(path("flight/noted"), table.schema)
    with writer:
        writer.write_metadata(b"before")
        writer.write_with_metadata(table.to_batches()[0], b"beside")
        writer.write_metadata(b"after")
    assert_same(server.get("flight/noted"), X)


def test_a_cancelled_upload_stores_nothing(start_server):
    server, cancelled = start_server(), threading.Event()

    def messages():
        yield from (message.SerializeToString() for message in upload(path("cut"), table_of(np.ones(MIB))))
        cancelled.wait(120)

    with rpc.connect(server) as stubs:
        results = stubs.channel.stream_stream(f"/{SERVICE}/DoPut")(messages())
        eventually(lambda: scrape(server)["memory_used_bytes"] >= 8 * MIB)
        results.cancel()
        cancelled.set()
        eventually(lambda: scrape(server)["requests_running"] == 0)
    assert not is_stored(server, "cut")


def interrupt(writer, table):
    """Sends `table` and then fails, which has pyarrow close the stream as if all were well."""
    with writer:
        writer.write_table(table)
        raise ZeroDivisionError


def declaring(table, shape):
    field = table.schema.field(0).with_metadata({"arrayd:shape": json.dumps(shape)})
    return pa.table(table.columns, schema=table.schema.set(0, field))


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (declaring(table_of(X), X.shape), X),
        (declaring(table_of(X.ravel()), [X.size]), X.ravel()),
        (declaring(table_of(X.ravel()), X.shape), X),
        (declaring(pa.table({"a": [1, 3], "b": [2, 4]}), [2, 2]), np.array([[1, 2], [3, 4]])),
        (table_of(X).replace_schema_metadata({"arrayd:shape": json.dumps(X.shape)}), X),
    ],
)
def test_an_upload_that_lacks_declared_rows_keeps_the_old_value(server, client, table, expected, rows):
    stored = put(client, "flight/old", table, rows=1)
    writer, _ = client.do_put(path("flight/old"), table.schema)
    with pytest.raises(pa.ArrowInvalid, match="arrayd:shape"):
        interrupt(writer, table[:rows])

    writer, _ = client.do_exchange(command("save('flight/old', x); 1"))
    writer.begin(table.schema)
    with pytest.raises(pa.ArrowInvalid, match="arrayd:shape"):
        interrupt(writer, table[:rows])
    assert server.http.get("/v1/metadata/flight/old").json() == stored
    assert_same(server.get("flight/old"), expected)


def test_an_upload_that_ends_inside_a_message_stores_nothing(server):
    encoded = [message.SerializeToString() for message in (SCHEMA, BATCH, BATCH)]
    body = b"".join(len(message).to_bytes(5) + message for message in encoded)
    curl = [tool("curl"), "-si", "--noproxy", "*", "--http2-prior-knowledge", "--data-binary", "@-"]
    curl += ["-H", "content-type: application/grpc", f"{server.url}/{SERVICE}/DoPut"]
    for cut in (1, len(encoded[-1]), len(encoded[-1]) + 3):
        assert b"grpc-status: 3\r\n" in subprocess.run(curl, input=body[:-cut], capture_output=True).stdout
    assert not is_stored(server, "flight/refused")


@pytest.mark.parametrize("expr", [ENDLESS, "broadcast_to(hanning(2**22), (10**7, 2**22))"])
def test_a_failure_after_the_first_batch_ends_the_call(start_server, expr):
    server = start_server("--max-result", "1PiB")
    with connect(server) as client:
        reader = client.do_get(ticket(expr, timeout=3))
        with pytest.raises(flight.FlightTimedOutError):
            sum(1 for _ in reader)
    eventually(lambda: ended(server, "DoGet", "deadline_exceeded") == 1)


def test_a_result_is_computed_as_it_is_read(start_server):
    server = start_server(*SMALL, "--max-result", "1PiB")
    with connect(server) as client:
        reader = client.do_get(ticket("arange(10**14)"))
        first = reader.read_chunk().data.column(0).to_numpy()
        assert_same(first, np.arange(len(first)))
        assert_same(tensor(client.do_get(ticket("arange(3)"))), np.arange(3))
        reader.cancel()
        eventually(lambda: ended(server, "DoGet", "cancelled") == 1)
    assert ended(server, "DoGet", "ok") == 1
    assert_recovered(server)


def test_a_stalled_reader_holds_no_memory_past_the_deadline(start_server):
    server = start_server("--memory", "256MiB", "--max-stored", "256MiB")
    server.request({"expr": "save('large', ones(150 * 2**20, uint8))"})
    with connect(server) as client:
        reader = client.do_get(ticket("load('large')", timeout=2))
        server.http.delete("/v1/arrays/large").raise_for_status()
        eventually(lambda: scrape(server)["memory_used_bytes"] < 16 * MIB)
        with pytest.raises((pa.ArrowCancelled, flight.FlightCancelledError)):
            sum(1 for _ in reader)


def test_a_token_goes_in_a_header(start_server, tmp_path):
    (tmp_path / "tokens").write_text("reader read\nwriter write\n")
    reader, writer = (
        flight.FlightCallOptions(headers=[(b"authorization", b"Bearer " + token)])
        for token in (b"reader", b"writer")
    )
    with connect(start_server("--token-file", str(tmp_path / "tokens"))) as client:
        put(client, "kept", table_of(X), options=writer)
        assert_same(tensor(client.do_get(ticket("load('kept')"), reader)), X)
        with pytest.raises(flight.FlightUnauthorizedError):
            put(client, "kept", table_of(np.ones(4 * MIB)), options=reader)
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.list_flights())
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.authenticate_basic_token("writer", "writer")


def test_a_foreign_authority_is_refused(server):
    rebound = connect(server, default_authority="rebound.example")
    with rebound, pytest.raises(flight.FlightUnauthorizedError):
        rebound.list_actions()


def test_polling_is_unimplemented(server):
    with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
        call(server, "PollFlightInfo", described(command("1")))


def run_example(server, root):
    examples = re.findall(r"```python\n(.*?)```", (root / "docs/flight.md").read_text(), re.DOTALL)
    names = {}
    exec("".join(examples).replace("localhost:7117", server.address), names)
    assert_same(
        (names["fetched"], names["lower"], names["sums"]),
        (names["x"], np.tril(names["x"]), names["x"].sum(axis=0)),
    )
    return names


def test_the_python_example_of_the_last_release_runs(server):
    run_example(server, released.root())


def test_the_python_example_in_the_docs_runs_and_declares_its_rows(server):
    names = run_example(server, ROOT)
    writer, _ = names["client"].do_put(path("demo/x"), names["table"].schema)
    with pytest.raises(pa.ArrowInvalid, match="2 of the 3 rows"):
        interrupt(writer, names["table"][:2])
    assert not is_stored(server, "demo/x")
