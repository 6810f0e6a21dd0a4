"""Inputs with flipped bits are answered or refused, and never cost a 500 or the server."""

import http.client
import json
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from fuzz_seeds import SEEDS
from harness import Server, assert_same

MUTANTS = 1000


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
def small():
    with Server("--memory", "256MiB", "--timeout", "2s", "--max-result", "1MiB") as server:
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
