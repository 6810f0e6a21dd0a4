"""Schemathesis finds no 500, and no reply that contradicts the OpenAPI document."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import schemathesis
import zarr


@pytest.fixture
def stocked(start_server, tmp_path):
    """A server with an array of each kind, so that replies have all their fields."""
    zarr.create_array(tmp_path / "data/a", data=np.ones(3), attributes={"k": 1}, dimension_names=["x"])
    zarr.create_array(tmp_path / "data/b", data=np.ones(3))
    server = start_server("--mount", f"data={tmp_path / 'data'}", "--memory", "256MiB", "--timeout", "5s")
    server.put("ecg", np.arange(5.0))
    return server


def test_schemathesis_finds_nothing(stocked, tmp_path, seed, effort):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{stocked.url}/openapi.json"]
    # No schema can say which strings are programs, so the server must refuse much that fits one.
    checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    budget = ["--seed", str(seed), "--max-examples", str(15 * effort), "--generation-database", "none"]
    # It also sends timeouts of a nanosecond, to which 504 is the documented answer.
    allowed = 'checks.not_a_server_error.expected-statuses = ["2xx", "3xx", "4xx", "504"]'
    (tmp_path / "schemathesis.toml").write_text(allowed)
    run = subprocess.run([*command, *checks, *budget], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("method", "route", "url", "body"),
    [
        ("POST", "/v1/run", "/v1/run?max_elements=2", {"expr": "save('s', 1, ttl=9); [nan, 1j], eye(2)"}),
        ("GET", "/v1/run", "/v1/run?expr=eye(2)>0&format=png", None),
        ("GET", "/v1/run", "/v1/run?expr=eye(2)&format=raw", None),
        ("POST", "/v1/run", "/v1/run", {"expr": "take([1], 5)"}),
        ("POST", "/v1/plan", "/v1/plan", {"expr": "load('ecg') + 1"}),
        ("POST", "/v1/plan", "/v1/plan", {"expr": "flatnonzero(load('ecg'))"}),
        ("GET", "/v1/arrays", "/v1/arrays?page_size=2", None),
        ("GET", "/v1/metadata/{name}", "/v1/metadata/data/a", None),
    ],
)
def test_replies_that_random_requests_rarely_get_fit_the_document(stocked, method, route, url, body):
    document = schemathesis.openapi.from_dict(stocked.http.get("/openapi.json").json())
    document.validate()
    reply = stocked.http.request(method, url, content=body and json.dumps(body))
    assert reply.status_code == (400 if "take" in str(body) else 200)
    document[route][method].validate_response(reply)
