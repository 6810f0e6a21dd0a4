"""Calls a server with stock pyarrow.flight, and with bare Flight messages where that would not send them."""

import json
from collections.abc import Iterable
from typing import Any

import grpc
import pyarrow as pa
from pyarrow import flight

from harness import rpc, wire
from harness.dtypes import Array
from harness.server import Server

SERVICE = "arrow.flight.protocol.FlightService"
flight_pb = grpc.protos("flight/flight.proto")


def connect(server: Server, **options: Any) -> Any:
    """A client, which is also a context."""
    channel = {"grpc.enable_http_proxy": 0} | {f"grpc.{name}": value for name, value in options.items()}
    return flight.FlightClient(f"grpc://{server.address}", generic_options=list(channel.items()))


def path(name: str) -> Any:
    """The descriptor of a stored array."""
    return flight.FlightDescriptor.for_path(*name.split("/"))


def command(expr: str, **fields: Any) -> Any:
    """The descriptor of a request."""
    return flight.FlightDescriptor.for_command(json.dumps({"expr": expr, **fields}))


def ticket(expr: str, **fields: Any) -> Any:
    """The ticket of a request."""
    return flight.Ticket(command(expr, **fields).command)


def put(client: Any, name: str, table: Any, *, rows: int | None = None, options: Any = None) -> Any:
    """Stores a table in batches of `rows`, and returns the metadata."""
    writer, results = client.do_put(path(name), table.schema, options)
    with writer:
        writer.write_table(table, rows)
        writer.done_writing()
        result = results.read()
    return json.loads(result.to_pybytes())


def exchange(client: Any, descriptor: Any, table: Any) -> Array:
    """The result of a request whose `x` is `table`, unless that is None."""
    writer, reader = client.do_exchange(descriptor)
    with writer:
        if table is not None:
            writer.begin(table.schema)
            writer.write_table(table)
        writer.done_writing()
        return tensor(reader)


def tensor(reader: Any) -> Array:
    """All that a Flight stream holds."""
    table, sink = reader.read_all(), pa.BufferOutputStream()
    table.validate(full=True)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    (array,) = wire.decode(sink.getvalue().to_pybytes()).values()
    return array


def upload(descriptor: Any, table: Any) -> list[Any]:
    """The messages that send `table`: its descriptor with its schema, and then its batches."""
    parts = [pa.ipc.read_message(part.serialize()) for part in (table.schema, *table.to_batches())]
    messages = [
        flight_pb.FlightData(data_header=part.metadata.to_pybytes(), data_body=bytes(part.body or b""))
        for part in parts
    ]
    messages[0].flight_descriptor.ParseFromString(descriptor.serialize())
    return messages


def call(server: Server, method: str, messages: Iterable[Any]) -> list[bytes]:
    """The replies to these messages or bytes, through grpcio, which shows a refusal's details."""
    with rpc.connect(server) as stubs:
        encoded = (each if isinstance(each, bytes) else each.SerializeToString() for each in messages)
        return list(stubs.channel.stream_stream(f"/{SERVICE}/{method}")(encoded))
