"""Damaged requests and files are answered or refused, and never cost a 500 or the server."""

import http.client
import io
import json
import random
from collections import Counter
from contextlib import closing, suppress

import grpc
import numpy as np
import pytest

from fuzz_seeds import FILES, FLIGHT_CALLS, SEEDS
from harness import Server, assert_same, flight, rpc, stores, wire

MUTANTS = 1000
DAMAGED_FILES = 500
ODD_VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2,
    5,
    0.5,
    2**31,
    2**63,
    2**64,
    1e300,
    "",
    "NaN",
    "0x",
    "/",
    "big",
    "F",
    [],
    [0],
    [3, 2],
    {},
]


def call(target, content):
    """The path, body and headers that bring `content` to its parser."""
    if target == "tensor":
        return "/v1/run?expr=x&format=arrow", content, {}
    if target == "request":
        return "/v1/run", content, {}
    # Multipart, since JSON's quoting would stop many a flip before the parser saw it.
    body = b'--cut\r\nContent-Disposition: form-data; name="expr"\r\n\r\n%s\r\n--cut--\r\n' % content
    return "/v1/run?format=arrow", body, {"Content-Type": "multipart/form-data; boundary=cut"}


def flipped(original, rng):
    mutant = bytearray(original)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        mutant[rng.randrange(len(mutant))] ^= 1 << rng.randrange(8)
    return bytes(mutant)


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@pytest.fixture(scope="module")
def small(mounted):
    with Server(
        "--memory", "256MiB", "--timeout", "2s", "--max-result", "1MiB", "--mount", f"m={mounted}"
    ) as server:
        yield server


@pytest.mark.parametrize("kind", SEEDS)
def test_flipped_bits_are_answered_or_refused(small, kind, seed, effort):
    target, originals = SEEDS[kind]
    rng = random.Random(f"{kind} {seed}")
    statuses = Counter()
    # httpx would take several times as long over a request as the server does.
    with closing(http.client.HTTPConnection(small.address, timeout=120)) as connection:

        def send(content):
            connection.request("POST", *call(target, content))
            reply = connection.getresponse()
            return reply.status, reply.read()

        for original in originals:
            status, answer = send(original)
            assert status == 200, answer
        for _ in range(MUTANTS * effort):
            mutant = flipped(rng.choice(originals), rng)
            status, answer = send(mutant)
            assert status in (200, 400, 404, 413, 504), (mutant, answer)
            assert status == 200 or json.loads(answer)["detail"], mutant
            statuses[status] += 1

    assert statuses[200], "no mutant got past the parser"
    assert statuses[400], "no mutant was refused"
    assert small.http.get("/healthz").is_success
    assert_same(small.run("tril(x)", x=np.ones((3, 3))), np.tri(3))


def with_an_odd_value(text, rng):
    """JSON in which one value, at any depth, is replaced or removed."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    root = [json.loads(text)]
    node, key = rng.choice(list(places(root)))
    if node is not root and rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return json.dumps(root[0]).encode()


def overwritten(original, rng):
    """Bytes in which a field of some width has an extreme value."""
    width = rng.choice([2, 4, 8])
    at = rng.randrange(len(original) - width + 1)
    field = rng.choice([bytes(width), b"\xff" * width, b"\xff" * (width - 1) + b"\x7f"])
    return original[:at] + field + original[at + width :]


def damaged_file(kind, original, rng):
    if kind == "npz":
        return rng.choice([flipped, overwritten])(original, rng)
    parts = original.split(b"\0", 2)
    which = rng.choice([0, 0, 1 if parts[1] else 0, 2] if kind == "zarr" else [0, 2, 2])
    damage = rng.choice(
        [flipped, overwritten] if which == 2 else [flipped, with_an_odd_value, with_an_odd_value]
    )
    parts[which] = damage(parts[which], rng).replace(b"\0", b"\0" if which == 2 else b" ")
    return b"\0".join(parts)


def lay_out(path, content):
    """Writes a seed as the fuzz targets do. Returns the array's name in its mount."""
    if path.suffix == ".npz":
        path.write_bytes(content)
        return f"{path.name}/x"
    metadata, attributes, chunk = content.split(b"\0", 2)
    is_v2 = bool(attributes)
    files = (
        {".zarray": metadata, ".zattrs": attributes, "0.0": chunk}
        if is_v2
        else {"zarr.json": metadata, "c/0/0": chunk}
    )
    for key, data in files.items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(data)
    return path.name


def values_in(path):
    """What NumPy or zarr-python reads, or None if it refuses."""
    with suppress(Exception):
        return (
            stores.native(np.load(io.BytesIO(path.read_bytes()))["x"])
            if path.suffix == ".npz"
            else stores.read(path)
        )
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FILES)
def test_damaged_files_are_refused_or_read_as_by_their_own_library(small, mounted, kind, seed, effort):
    originals = FILES[kind][1]
    rng = random.Random(f"{kind} {seed}")
    contents = originals + [
        damaged_file(kind, rng.choice(originals), rng) for _ in range(DAMAGED_FILES * effort)
    ]
    paths = [mounted / f"{number}.{kind}" for number in range(len(contents))]
    # All are written first, since the server waits a moment for a file that is new.
    names = [lay_out(path, content) for path, content in zip(paths, contents, strict=True)]
    outcomes = Counter()
    for path, name, content in zip(paths, names, contents, strict=True):
        for decode in (True, False):
            reply = small.http.post(
                "/v1/run?format=arrow", json={"expr": f"load('m/{name}', decode={decode})"}
            )
            allowed = (200,) if content in originals else (200, 400, 404, 413, 503, 504)
            assert reply.status_code in allowed, (content, reply.text)
        if not reply.is_success:
            outcomes["refused"] += 1
        elif (expected := values_in(path)) is not None:
            (found,) = wire.decode(reply.content).values()
            np.testing.assert_array_equal(found, expected, err_msg=repr(content), strict=True)
            outcomes["compared"] += 1

    assert min(outcomes["refused"], outcomes["compared"]) > len(contents) / 10, outcomes
    assert small.http.get("/v1/arrays?prefix=m/").is_success


def test_damaged_flight_messages_are_answered_or_refused(small, seed, effort):
    rng = random.Random(f"flight {seed}")
    statuses = Counter()
    with rpc.connect(small) as stubs:
        exchange = stubs.channel.stream_stream(f"/{flight.SERVICE}/DoExchange")
        for messages in FLIGHT_CALLS:
            assert list(exchange(iter(messages)))
        for _ in range(MUTANTS * effort):
            messages = list(rng.choice(FLIGHT_CALLS))
            which = rng.randrange(len(messages))
            # Most of protobuf's own bytes are at the start of a message.
            end = rng.choice([8, 32, len(messages[which])])
            start = rng.choice([flipped, overwritten])(messages[which][:end], rng)
            messages[which] = start + messages[which][end : rng.choice([None, None, -1])]
            try:
                list(exchange(iter(messages)))
                statuses["OK"] += 1
            except grpc.RpcError as error:
                statuses[error.code().name] += 1

    assert {"OK", "INVALID_ARGUMENT"} <= set(statuses), statuses
    assert set(statuses) <= {
        "OK",
        "INVALID_ARGUMENT",
        "NOT_FOUND",
        "RESOURCE_EXHAUSTED",
        "DEADLINE_EXCEEDED",
    }, statuses
