"""Variants of gRPC that are not served are refused as its specification says, and run nothing."""

import subprocess

import grpc
import pytest

from harness import flight, rpc, tool
from harness.flight import flight_pb
from harness.rpc import compute_pb

# The comment makes a message long enough for grpcio to compress it.
SAVE = "save('variants/saved', [1]); 1 #" + " " * 1000
CALLS = {
    "/arrayd.v1.Compute/Run": compute_pb.RunRequest(expr=SAVE).SerializeToString(),
    f"/{flight.SERVICE}/DoGet": flight_pb.Ticket(ticket=flight.ticket(SAVE).ticket).SerializeToString(),
    "/grpc.health.v1.Health/Check": b"",
}


def curl(server, path, message, protocol, *headers):
    """The HTTP status of a call, and the lines of its reply."""
    command = [tool("curl"), "-si", "--noproxy", "*", protocol, "--data-binary", "@-", server.url + path]
    # If the reply comes before curl has sent its body, some versions wait for the connection to close.
    command += ["--max-time", "20"]
    command += [flag for header in headers for flag in ("-H", header)]
    reply = subprocess.run(command, input=len(message).to_bytes(5) + message, capture_output=True).stdout
    return int(reply.split()[1]), reply.split(b"\r\n")


def assert_nothing_ran(server):
    assert server.http.get("/v1/metadata/variants/saved").status_code == 404


@pytest.mark.parametrize("path", CALLS)
@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_call_is_unimplemented(server, path, compression):
    with rpc.connect(server) as stubs, pytest.raises(grpc.RpcError) as failure:
        list(stubs.channel.unary_stream(path)(CALLS[path], compression=compression))
    assert failure.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert compression.name.lower() in failure.value.details()
    assert_nothing_ran(server)


@pytest.mark.parametrize("path", CALLS)
@pytest.mark.parametrize(
    ("protocol", "media_type", "encoding", "status"),
    [
        ("--http1.1", "application/grpc-web", "identity", 415),
        ("--http1.1", "application/grpc-web-text", "identity", 415),
        ("--http2-prior-knowledge", "application/grpc-web+proto", "identity", 415),
        ("--http2-prior-knowledge", "application/grpc+json", "identity", 415),
        ("--http1.1", "application/grpc", "identity", 505),
        ("--http2-prior-knowledge", "application/grpc", "gzip", 200),
    ],
)
def test_a_refusal_has_its_status_in_the_headers(server, path, protocol, media_type, encoding, status):
    headers = [f"content-type: {media_type}", f"grpc-encoding: {encoding}"]
    found, lines = curl(server, path, CALLS[path], protocol, *headers)
    assert found == status
    assert {b"grpc-status: 12", b"grpc-accept-encoding: identity"} <= set(lines)
    assert_nothing_ran(server)


@pytest.mark.parametrize("media_type", ["application/grpc+proto", "application/grpc; charset=utf-8"])
def test_protobuf_may_be_named(server, media_type):
    headers = [f"content-type: {media_type}", "grpc-encoding: identity"]
    status, lines = curl(server, "/arrayd.v1.Compute/Version", b"", "--http2-prior-knowledge", *headers)
    assert status == 200
    assert any(line.endswith(b"grpc-status: 0") for line in lines)
