"""Mistakes that array libraries and services have been known to make, over plain JSON."""

import json
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("edge_cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["pitfall"])
def test_the_pitfall_is_avoided(server, case):
    reply = server.http.post("/v1/run", json={"expr": case["expr"]}).json()
    if "error" in case:
        assert reply.get("code") == case["error"]
        return
    expected = {"name": "result", **case["result"]}
    if "hanning" in case["expr"]:
        # The cosine is the one function here whose last place is free.
        expected["data"] = pytest.approx(expected["data"], rel=0, abs=2**-52)
    assert reply.get("outputs") == [expected], reply
