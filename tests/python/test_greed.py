"""Requests that ask for far too much are refused by the name of a limit, before they cost it."""

import io
import json
import struct

import numpy as np
import pyarrow as pa
import pytest

from harness import Refusal, Server
from harness.drills import MIB, SMALL, assert_recovered


@pytest.fixture(scope="module")
def small():
    # A refusal that took long would be `deadline_exceeded` instead.
    with Server(*SMALL, "--timeout", "20") as server:
        yield server
        assert_recovered(server)


def npy_header(shape):
    sink = io.BytesIO()
    np.lib.format.write_array_header_1_0(sink, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return sink.getvalue()


def compressed_zeros(new_writer, codec, rows, batches):
    sink, batch = io.BytesIO(), pa.record_batch({"x": np.zeros(rows, np.uint8)})
    with new_writer(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        for _ in range(batches):
            writer.write_batch(batch)
    return sink.getvalue()


def terabyte_batch():
    """A stream whose one batch claims 2**40 rows, and the bytes for them."""
    rows = 0x012345 * 8
    stream = compressed_zeros(pa.ipc.new_stream, None, rows, 1)
    return stream.replace(struct.pack("<q", rows), struct.pack("<q", 2**40))


@pytest.mark.parametrize(
    ("expr", "limit"),
    [
        ("sort(arange(10**11))", "--max-result"),
        ("sort(arange(10**11))[::10**9]", "--memory"),
        ("zeros((2**40, 2**40))", "2**63 bytes"),
        ("9**9**9", "128 bits"),
        ("zeros((10**12, 0))", "256 MiB"),
        ("(" * 5000 + "1" + ")" * 5000, "200"),
        ("x = 1\n" * 200_000, "1 MiB"),
        ("linalg.inv(eye(10**5))[0, 0]", "--memory"),
        ("fft.fft(arange(10**10))[0]", "--memory"),
        ("(ones((10**5, 10**5)) @ arange(10.0**10).reshape(10**5, -1))[0]", "--memory"),
    ],
    ids=lambda value: value[:30],
)
def test_a_greedy_program_is_refused(small, expr, limit):
    problem = small.http.post("/v1/run", json={"expr": expr}).json()
    assert (problem["code"], limit in problem["detail"]) == ("too_large", True), problem


def test_deep_json_is_refused(small):
    step = json.dumps({"steps": [{"id": "y", "op": "asarray", "args": ["?"]}]})
    problem = small.http.post("/v1/run", content=step.replace('"?"', "[" * 10**6 + "]" * 10**6)).json()
    assert (problem["code"], "40" in problem["detail"]) == ("too_large", True), problem


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (lambda: npy_header((2**40,)) + bytes(64), {}),
        (lambda: bytes(64), {"Arrayd-Dtype": "float64", "Arrayd-Shape": f"[{2**40}]"}),
        (terabyte_batch, {}),
        (lambda: compressed_zeros(pa.ipc.new_stream, "zstd", 1024 * MIB, 1), {}),
        (lambda: compressed_zeros(pa.ipc.new_stream, "zstd", 16 * MIB, 128), {}),
        (lambda: compressed_zeros(pa.ipc.new_stream, "lz4", 16 * MIB, 128), {}),
        (lambda: compressed_zeros(pa.ipc.new_file, "zstd", 16 * MIB, 128), {}),
    ],
    ids=["npy", "raw", "arrow", "one-zstd-batch", "zstd", "lz4", "feather"],
)
def test_a_body_that_claims_or_inflates_to_too_much_is_refused(small, body, headers):
    problem = small.http.post("/v1/run?expr=x.sum()", content=body(), headers=headers).json()
    assert (problem["code"], "--memory" in problem["detail"]) == ("too_large", True), problem


def test_endless_work_ends_at_its_deadline(small):
    with pytest.raises(Refusal, match="deadline_exceeded"):
        small.request({"expr": "sin(arange(10**14)).sum()", "timeout": 0.5})
