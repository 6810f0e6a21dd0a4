"""Calls a server with stock grpcio, through stubs generated from the repository's .proto files."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.rpc import error_details_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status  # type: ignore[import-untyped]

from harness.dtypes import Array
from harness.programs import ROOT
from harness.server import Server

sys.path.append(str(ROOT / "proto"))
tensor_pb = grpc.protos("arrayd/v1/tensor.proto")
compute_pb, _compute_services = grpc.protos_and_services("arrayd/v1/compute.proto")
arrays_pb, _arrays_services = grpc.protos_and_services("arrayd/v1/arrays.proto")


class Stubs:
    """The services of a server, over a channel with every default, the limit of 4 MiB a reply included."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.compute = _compute_services.ComputeStub(channel)
        self.arrays = _arrays_services.ArraysStub(channel)


@contextmanager
def connect(server: Server) -> Iterator[Stubs]:
    """Stubs that last as long as the context."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield Stubs(channel)


def raw(array: Array) -> dict[str, Any]:
    """The fields of a message that carries an array raw."""
    return {"encoding": "RAW", "dtype": array.dtype.name, "shape": array.shape, "data": array.tobytes()}


def pieces(data: bytes, size: int) -> list[bytes]:
    """`data`, cut every `size` bytes."""
    return [data[start : start + size] for start in range(0, len(data), size)]


def outputs(responses: Iterable[Any]) -> dict[str, bytes]:
    """The encoded bytes of each output in a reply, by name."""
    parts: dict[str, list[bytes]] = {}
    for response in responses:
        for chunk in response.chunks:
            if chunk.HasField("header"):
                current = parts[chunk.header.name] = []
            current.append(chunk.data)
    return {name: b"".join(data) for name, data in parts.items()}


@dataclass
class Failure:
    """How a call ended."""

    status: str = ""
    reason: str = ""
    message: str = ""
    metadata: dict[str, str] = field(default_factory=dict)


@contextmanager
def failing() -> Iterator[Failure]:
    """Expects a call in the context to fail with an ErrorInfo, and says afterwards how it did."""
    failure = Failure()
    try:
        yield failure
    except grpc.RpcError as error:
        status, info = rpc_status.from_call(error), error_details_pb2.ErrorInfo()
        if status is None or not status.details[0].Unpack(info) or info.domain != "arrayd":
            raise
        failure.status, failure.message = error.code().name, error.details()
        failure.reason, failure.metadata = info.reason, dict(info.metadata)
    else:
        raise AssertionError("the call succeeded")
