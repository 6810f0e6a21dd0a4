"""Every route and RPC, with each kind of token, about a name that it owns, only reads, or cannot reach."""

import itertools
import re

import grpc
import pytest
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from harness import ROOT, rpc
from harness.probes import ROUTES, RPCS, Subject
from harness.tokens import bearer, outcome, send
from harness.worlds import worlds

RIGHTS = ["none", "call", "read", "write"]
TOKENS = {None: "none", "unknown": "none", "caller": "call", "reader": "read", "admin": "write"}
CONFINED = {"lab-caller": "call", "lab-reader": "read", "lab-writer": "write"}
OWN, SHARED, OUTSIDE = "lab/x", "common/x", "hidden/x"
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
# Their replies count bytes or tell the time, so they differ between any two servers.
UNEQUAL = re.compile("usage|metrics|backup", re.IGNORECASE)
# These are in the gate's table only to be refused as unsupported.
UNSERVED = {"/arrow.flight.protocol.FlightService/PollFlightInfo", "/v2/{unsupported}"}

PROBES = [
    pytest.param(route, probe, id=f"{route} {number}")
    for route, probes in (ROUTES | RPCS).items()
    for number, probe in enumerate(probes)
]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with worlds(tmp_path_factory.mktemp("worlds")) as started:
        yield started


@pytest.fixture(scope="module")
def methods(server):
    """Every RPC that reflection knows, by its path."""
    with rpc.connect(server) as stubs:
        database = ProtoReflectionDescriptorDatabase(stubs.channel)
        pool = DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
        yield {
            f"/{service.full_name}/{method.name}": method
            for service in services
            for method in service.methods
        }


@pytest.fixture(scope="module")
def subjects(both):
    def archive(name):
        return send(both[0].server, "admin", "GET", f"/v1/backup?prefix={name}").raise_for_status().content

    return [Subject(name, archive(name)) for name in (OWN, SHARED, OUTSIDE)]


def call(world, token, path, messages, methods):
    """How an RPC ended, and what it said."""
    method = methods[path.replace("reflection.v1.", "reflection.v1alpha.")]
    request, response = (
        message_factory.GetMessageClass(type_) for type_ in (method.input_type, method.output_type)
    )
    encoded = [json_format.ParseDict(message, request()).SerializeToString() for message in messages]
    with rpc.connect(world.server) as stubs:
        replies = stubs.channel.stream_stream(path)(iter(encoded), metadata=[*bearer(token).items()])
        try:
            wanted = itertools.islice(replies, 1 if path.endswith("/Watch") else None)
            return "ok", "".join(str(response.FromString(reply)) for reply in wanted).encode()
        except grpc.RpcError as error:
            return error.code().name.lower(), error.details().encode()


def expected(probe, token, name):
    right = (TOKENS | CONFINED)[token]
    if RIGHTS.index(right) < RIGHTS.index(probe.right):
        return "unauthenticated" if right == "none" else "permission_denied"
    reached = {"lists": (OWN, SHARED, OUTSIDE), "reads": (OWN, SHARED), "changes": (OWN,)}[probe.effect]
    return "ok" if token not in CONFINED or name in reached else "permission_denied"


@pytest.mark.parametrize(("route", "probe"), PROBES)
def test_each_token_gets_what_it_was_given_and_learns_nothing_else(both, subjects, methods, route, probe):
    def ask(world, token, subject):
        if route in RPCS:
            return call(world, token, route, probe.build(subject), methods)
        target, body = probe.build(subject)
        reply = send(world.server, token, route.split()[0], target, content=body)
        return outcome(reply), reply.content

    before = both[0].state()
    for token, subject in itertools.product(TOKENS | CONFINED, subjects):
        if token in TOKENS and subject.name != OUTSIDE:
            continue
        asked = both if token in CONFINED else both[:1]
        answers = [ask(world, token, subject) for world in asked]
        code, told = answers[0]
        assert code == expected(probe, token, subject.name), (token, subject.name, told)

        if token in CONFINED and probe.right != "none":
            full, bare = ((code, world.blur(told)) for world, (code, told) in zip(both, answers, strict=True))
            assert full == bare or (code == "ok" and UNEQUAL.search(route)), (token, subject.name)
            # A backup's manifest repeats the prefix that was asked for.
            told = re.sub(rb"prefix\W+hidden/x", b"", told)
            assert b"hidden" not in told or (subject.name == OUTSIDE and b"outside" in told), (
                token,
                subject.name,
            )
        if (TOKENS | CONFINED)[token] == "call":
            assert b"load(" not in told or probe.right == "none"
        if code == "ok" and probe.effect == "changes":
            changed = {name for name, _ in before.items() ^ both[0].state().items()}
            assert changed <= {subject.name, f"program {subject.name}"}
            for world in asked:
                world.restore(subject.name)
            before = both[0].state()
        elif probe.effect == "changes":
            assert both[0].state() == before, (token, subject.name)
    assert both[0].state() == before


def pattern_of(path):
    """The pattern among ours that an OpenAPI path falls under."""
    return "/v2/models/{path}" if path.startswith("/v2/models/") else path


def test_those_are_all_the_routes_and_rpcs(start_server, methods):
    server = start_server()
    paths = server.http.get("/openapi.json").json()["paths"]
    documented = {f"{method.upper()} {pattern_of(path)}" for path, item in paths.items() for method in item}
    assert len(documented) > 20
    assert documented <= set(ROUTES)
    assert set(methods) - UNSERVED <= set(RPCS)

    table = set(re.findall(r'\(\s*"(/[^"]+)",', (ROOT / "server/src/gate/routes.rs").read_text()))
    patterns = {route.split()[1] for route in ROUTES} - {"/"}
    assert table - UNSERVED == patterns | set(RPCS)

    routed = set(re.findall(r'\(\s*"(/[^"]+)",', (ROOT / "server/src/rest/mod.rs").read_text()))
    assert {pattern.replace("*", "") for pattern in routed} <= patterns
    for pattern in patterns - {"/v2/models/{path}"}:
        allowed = server.http.options(re.sub(r"{.*}", "a", pattern)).headers["allow"].split(",")
        assert set(allowed) - {"HEAD"} == {method for method in METHODS if f"{method} {pattern}" in ROUTES}


@pytest.mark.parametrize("token", ["lab-writer", "lab-reader", "lab-caller"])
def test_a_program_lends_its_arrays_and_does_not_give_them_away(both, token):
    world = both[0]
    expr = "load('hidden/x')[i]"
    world.admin(
        "PUT",
        "/v1/programs/common/lent",
        json={"expr": expr, "inputs": {"i": {"dtype": "int64", "shape": []}}},
    )
    replies = [send(world.server, token, "POST", "/v1/programs/common/lent", json={"i": i}) for i in (1, 2)]
    assert [outcome(reply) for reply in replies] == ["ok", "out_of_bounds"]
    for target in (
        "/v1/programs/common/lent",
        "/v1/programs",
        "/v2/models/common/lent",
        "/openapi.json",
        "/v1/backup",
    ):
        replies.append(send(world.server, token, "GET", target))
    assert not [reply.url for reply in replies if b"hidden" in reply.content]
    world.admin("DELETE", "/v1/programs/common/lent")


@pytest.mark.parametrize(
    "expr",
    ["load('hidden/x')", "save('common/x', 1)", "load('data/*.npy', stack=True)", "load('hid' + 'den/x')"],
)
def test_publishing_gives_a_confined_token_no_more_than_it_has(both, expr):
    server = both[0].server
    reply = send(server, "lab-writer", "PUT", "/v1/programs/lab/escape", json={"expr": expr})
    if reply.is_success:
        reply = send(server, "admin", "POST", "/v1/programs/lab/escape", json={})
        both[0].admin("DELETE", "/v1/programs/lab/escape")
    assert outcome(reply) == "permission_denied"
