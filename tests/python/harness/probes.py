"""For every route and RPC: requests about a name, with the right that each needs and its effect."""

import base64
import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from pyarrow.flight import FlightDescriptor

from harness import flight


class Subject(NamedTuple):
    """The name of an array and of a program, and an archive that holds those."""

    name: str
    archive: bytes


class Probe(NamedTuple):
    """One request.

    With the effect `lists` it succeeds for any name, and must leave out what the token does not reach.
    `build` gives the target and the body of a REST request, or the messages of an RPC.
    """

    right: Literal["none", "call", "read", "write"]
    effect: Literal["lists", "reads", "changes"]
    build: Callable[[Subject], Any]


def _rest(right: Any, effect: Any, target: str, body: Any = None) -> Probe:
    """`NAME` in the target and in the JSON body stands for the subject's name."""

    def build(subject: Subject) -> tuple[str, bytes]:
        text = "" if body is None else json.dumps(body).replace("NAME", subject.name)
        return target.replace("NAME", subject.name), text.encode()

    return Probe(right, effect, build)


def _rpc(right: Any, effect: Any, /, **message: Any) -> Probe:
    return Probe(
        right, effect, lambda subject: [json.loads(json.dumps(message).replace("NAME", subject.name))]
    )


def _flight(right: Any, effect: Any, build: Callable[[str], list[Any]]) -> Probe:
    return Probe(right, effect, lambda subject: [MessageToDict(message) for message in build(subject.name)])


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _command(expr: str, name: str) -> bytes:
    return json.dumps({"expr": expr.replace("NAME", name)}).encode()


def _descriptions(name: str) -> list[Any]:
    describe = flight.flight_pb.FlightDescriptor
    return [describe(type="PATH", path=name.split("/")), describe(type="CMD", cmd=_command(_LOAD, name))]


def _exchange(expr: str) -> Callable[[str], list[Any]]:
    return lambda name: flight.upload(flight.command(expr.replace("NAME", name)), _TABLE)


def _ticket(expr: str) -> Callable[[str], list[Any]]:
    return lambda name: [flight.flight_pb.Ticket(ticket=_command(expr, name))]


def _put_with_options(name: str) -> list[Any]:
    return flight.upload(FlightDescriptor.for_command(json.dumps({"name": name, "append": True})), _TABLE)


_LOAD, _SAVE = "load('NAME')", "save('NAME', [3.0]); 1"
_TABLE = pa.table({"x": [3.0]})
_RAW = {"encoding": "RAW", "dtype": "float64", "shape": [1], "data": _base64(np.ones(1).tobytes())}
_CALL = {"name": "NAME", "inputs": {"x": {"tensor": _RAW}}}
_INPUT = {"name": "x", "datatype": "FP64", "shape": [1]}
_INFER = {"model_name": "NAME", "inputs": [_INPUT], "raw_input_contents": [_RAW["data"]]}

_RUN = [
    _rest("read", "reads", "/v1/run", {"expr": _LOAD}),
    _rest("write", "changes", "/v1/run", {"expr": _SAVE}),
    _rest(
        "write",
        "changes",
        "/v1/run",
        {"steps": [{"id": "s", "op": "save", "args": ["NAME", [1]]}], "outputs": []},
    ),
]
_PLAN = [_rest("read", "reads", "/v1/plan", {"expr": _LOAD})]
_OP = [
    _rest("read", "reads", "/v1/ops/load", {"name": "NAME"}),
    _rest("write", "changes", "/v1/ops/%73ave", {"name": "NAME", "x": [1]}),
]
_MODEL = [_rest("call", "reads", f"/v2/models/NAME{action}") for action in ("", "/ready", "/config")]

ROUTES: dict[str, list[Probe]] = {
    "GET /": [_rest("none", "lists", "/"), _rest("none", "lists", "/console/main.js")],
    "GET /healthz": [_rest("none", "lists", "/healthz")],
    "GET /readyz": [_rest("none", "lists", "/readyz")],
    "GET /metrics": [_rest("read", "lists", "/metrics")],
    "GET /openapi.json": [_rest("read", "lists", "/openapi.json")],
    "GET /v1/version": [_rest("read", "lists", "/v1/version")],
    "GET /v1/usage": [_rest("read", "lists", "/v1/usage")],
    "GET /v1/run": [_rest("read", "reads", f"/v1/run?expr={_LOAD}")],
    "POST /v1/run": _RUN,
    "PUT /v1/run": _RUN,
    "POST /v1/plan": _PLAN,
    "PUT /v1/plan": _PLAN,
    "GET /v1/ops": [_rest("read", "lists", "/v1/ops")],
    "GET /v1/ops/{op}": [_rest("read", "lists", "/v1/ops/save")],
    "POST /v1/ops/{op}": _OP,
    "PUT /v1/ops/{op}": _OP,
    "GET /v1/arrays": [
        _rest("read", "lists", "/v1/arrays"),
        _rest("read", "lists", "/v1/arrays?prefix=NAME"),
    ],
    "PATCH /v1/arrays": [_rest("write", "changes", "/v1/arrays?prefix=NAME")],
    "DELETE /v1/arrays": [_rest("write", "changes", "/v1/arrays?prefix=NAME")],
    "GET /v1/arrays/{name}": [
        _rest("read", "reads", "/v1/arrays/NAME"),
        _rest("read", "reads", "/v1/arrays/NAME?slice=0"),
    ],
    "PUT /v1/arrays/{name}": [
        _rest("write", "changes", f"/v1/arrays/NAME{query}", [3.0]) for query in ("", "?overwrite")
    ],
    "PATCH /v1/arrays/{name}": [
        _rest("write", "changes", f"/v1/arrays/NAME?{query}", [3.0]) for query in ("append", "slice=:1")
    ],
    "DELETE /v1/arrays/{name}": [_rest("write", "changes", "/v1/arrays/NAME")],
    "GET /v1/metadata/{name}": [
        _rest("read", "reads", f"/v1/metadata/NAME{query}") for query in ("", "?after_version=1")
    ],
    "GET /v1/programs": [
        _rest("call", "lists", "/v1/programs"),
        _rest("call", "lists", "/v1/programs?prefix=NAME"),
    ],
    "GET /v1/programs/{name}": [_rest("call", "reads", "/v1/programs/NAME")],
    "POST /v1/programs/{name}": [_rest("call", "reads", "/v1/programs/NAME", {"x": [1]})],
    "PUT /v1/programs/{name}": [_rest("write", "changes", "/v1/programs/NAME", {"expr": "1"})],
    "DELETE /v1/programs/{name}": [_rest("write", "changes", "/v1/programs/NAME")],
    "GET /v1/backup": [
        _rest("read", "lists", "/v1/backup"),
        _rest("read", "lists", "/v1/backup?prefix=NAME"),
    ],
    "PUT /v1/backup": [
        Probe("write", "changes", lambda subject: ("/v1/backup?existing=replace", subject.archive))
    ],
    "GET /v2": [_rest("call", "lists", "/v2")],
    "GET /v2/health/live": [_rest("none", "lists", "/v2/health/live")],
    "GET /v2/health/ready": [_rest("none", "lists", "/v2/health/ready")],
    "GET /v2/models/{path}": _MODEL,
    "POST /v2/models/{path}": [
        _rest("call", "reads", "/v2/models/NAME/infer", {"inputs": [_INPUT | {"data": [1]}]})
    ],
    "POST /v2/repository/index": [_rest("call", "lists", "/v2/repository/index", {})],
}

_DESCRIBE = [_flight("read", "reads", lambda name, i=i: [_descriptions(name)[i]]) for i in (0, 1)]  # type: ignore[misc]
_REFLECT = [_rpc("read", "lists", list_services="")]
_SERVICES: dict[str, dict[str, list[Probe]]] = {
    "arrayd.v1.Compute": {
        "Run": [_rpc("read", "reads", expr=_LOAD), _rpc("write", "changes", expr=_SAVE)],
        "Exchange": [
            _rpc("read", "reads", request={"expr": _LOAD}),
            _rpc("write", "changes", request={"expr": _SAVE}),
        ],
        "Plan": [_rpc("read", "reads", expr=_LOAD)],
        "ListOps": [_rpc("read", "lists", name="load")],
        "Version": [_rpc("read", "lists")],
        "Usage": [_rpc("read", "lists")],
    },
    "arrayd.v1.Arrays": {
        "Put": [
            _rpc("write", "changes", name="NAME", **_RAW, **mode)
            for mode in ({}, {"append": True}, {"slice": ":1"}, {"overwrite": True})
        ],
        "Get": [_rpc("read", "reads", name="NAME")],
        "Describe": [_rpc("read", "reads", name="NAME")],
        "DescribeGroup": [Probe("read", "reads", lambda subject: [{"name": subject.name.split("/")[0]}])],
        "Watch": [_rpc("read", "reads", name="NAME")],
        "List": [_rpc("read", "lists"), _rpc("read", "lists", prefix="NAME")],
        "Renew": [_rpc("write", "changes", prefix="NAME")],
        "Delete": [_rpc("write", "changes", name="NAME"), _rpc("write", "changes", prefix="NAME")],
    },
    "arrayd.v1.Programs": {
        "Publish": [_rpc("write", "changes", name="NAME", expr="1")],
        "Call": [_rpc("call", "reads", **_CALL)],
        "Exchange": [_rpc("call", "reads", request=_CALL)],
        "List": [_rpc("call", "lists"), _rpc("call", "lists", prefix="NAME")],
        "Describe": [_rpc("call", "reads", name="NAME")],
        "Delete": [_rpc("write", "changes", name="NAME")],
    },
    "arrayd.v1.Backups": {
        "Backup": [_rpc("read", "lists"), _rpc("read", "lists", prefix="NAME")],
        "Restore": [
            Probe(
                "write",
                "changes",
                lambda subject: [{"existing": "REPLACE", "data": _base64(subject.archive)}],
            )
        ],
    },
    "inference.GRPCInferenceService": {
        "ServerLive": [_rpc("none", "lists")],
        "ServerReady": [_rpc("none", "lists")],
        "ServerMetadata": [_rpc("call", "lists")],
        "RepositoryIndex": [_rpc("call", "lists")],
        "ModelReady": [_rpc("call", "lists", name="NAME")],
        "ModelMetadata": [_rpc("call", "reads", name="NAME")],
        "ModelConfig": [_rpc("call", "reads", name="NAME")],
        "ModelInfer": [_rpc("call", "reads", **_INFER)],
        # The stream carries a request's error as a message.
        "ModelStreamInfer": [_rpc("call", "lists", **_INFER)],
    },
    flight.SERVICE: {
        "Handshake": [_rpc("read", "lists")],
        "ListActions": [_rpc("read", "lists")],
        "ListFlights": [
            _rpc("read", "lists"),
            _flight("read", "lists", lambda name: [flight.flight_pb.Criteria(expression=name.encode())]),
        ],
        "GetFlightInfo": _DESCRIBE,
        "GetSchema": _DESCRIBE,
        "DoGet": [_flight("read", "reads", _ticket(_LOAD)), _flight("write", "changes", _ticket(_SAVE))],
        "DoExchange": [
            _flight("read", "reads", _exchange(_LOAD)),
            _flight("write", "changes", _exchange(_SAVE)),
        ],
        "DoPut": [
            _flight("write", "changes", lambda name: flight.upload(flight.path(name), _TABLE)),
            _flight("write", "changes", _put_with_options),
        ],
        "DoAction": [
            _flight(
                "write", "changes", lambda name: [flight.flight_pb.Action(type="delete", body=name.encode())]
            )
        ],
    },
    "grpc.health.v1.Health": {"Check": [_rpc("none", "lists")], "Watch": [_rpc("none", "lists")]},
    "grpc.reflection.v1.ServerReflection": {"ServerReflectionInfo": _REFLECT},
    "grpc.reflection.v1alpha.ServerReflection": {"ServerReflectionInfo": _REFLECT},
}
RPCS = {
    f"/{service}/{method}": probes
    for service, methods in _SERVICES.items()
    for method, probes in methods.items()
}
