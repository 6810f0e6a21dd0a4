"""Times calls of published programs, beside the same NumPy behind FastAPI and behind Triton."""

import inspect
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import measure, report
from bench import published_models as models
from bench import published_peers as peers
from bench.calls import one_core
from bench.connection import Connection, field, head, post
from bench.rows import Array
from bench.timing import interleaved_ms
from harness import ROOT, Server, binary

_LAPS = 5
_CROWD = 4 * measure.CORES

_INPUTS: dict[str, Array] = {
    "keywords": np.random.default_rng(1).normal(size=models.RATE).astype(np.float32),
    "tiny": np.arange(4, dtype=np.float32).reshape(2, 2),
}
_TITLES = {"keywords": "The pipeline", "tiny": "The 2×2 program"}


@dataclass(frozen=True)
class Way:
    """One server's request for one model, and how to find the result in its reply's head and body."""

    title: str
    addresses: Sequence[str]
    request: bytes
    read: Callable[[str, bytes], Any]


class Figures(NamedTuple):
    """What a run of the load generator gives, and the share of a core that it took."""

    rate: float
    p50: float
    p99: float
    generator: float


def section(seconds: float) -> str:
    """A table for each model, the comparison with a health check, and what they were measured on."""
    expected = {name: function(_INPUTS[name]) for name, function in models.functions().items()}
    parts = []
    with ExitStack() as stack:
        server = _publish(stack.enter_context(Server()))
        workers = stack.enter_context(peers.fastapi(measure.CORES))
        shapes = {name: (x.shape, expected[name].shape) for name, x in _INPUTS.items()}
        try:
            triton = stack.enter_context(peers.triton(ROOT / "target/bench/triton", measure.CORES, shapes))
        except peers.NoTriton as cause:
            print(f"Leaving out Triton: {cause}", file=sys.stderr)
            triton = None
        for name in _INPUTS:
            ours = [_arrayd(server, name), _inference("arrayd, `/v2`", server.address, name)]
            theirs = [_fastapi(workers, name)]
            theirs += [_inference("Triton's Python backend", triton, name)] if triton else []
            parts.append(_table(_TITLES[name], ours, theirs, expected[name], seconds))
    return "\n".join([*parts, _beside_health(seconds) + measure.hardware()])


def _publish(server: Server) -> Server:
    weights = models.weights()
    for name, array in weights.items():
        server.put(name, array)
    for name, stored in (("keywords", list(weights)), ("tiny", [])):
        # The function's body is the program, and its parameters are the input and the stored arrays.
        *steps, last = (line.strip() for line in inspect.getsource(getattr(models, name)).splitlines()[1:])
        loads = [f"{each} = load({each!r})" for each in stored]
        program = {
            "expr": "\n".join([*loads, *steps, last.replace("return", "y =")]),
            "inputs": {"x": {"dtype": "float32", "shape": _INPUTS[name].shape}},
            "outputs": ["y"],
        }
        server.http.put(f"/v1/programs/{name}", json=program).raise_for_status()
    return server


def _arrayd(server: Server, name: str) -> Way:
    """With every server, the pipeline's tensors travel as raw bytes, and the 2×2 program's as JSON."""
    x, way = _INPUTS[name], partial(Way, "arrayd, `/v1/programs`", [server.address])
    if name == "tiny":
        request = post(f"/v1/programs/{name}", {"x": x.tolist()})
        return way(request, lambda _, body: json.loads(body)["outputs"][0]["data"])
    layout = {"arrayd-dtype": "float32", "arrayd-shape": str(list(x.shape))}
    request = head("POST", f"/v1/programs/{name}?format=raw", x.nbytes, layout) + x.tobytes()
    return way(request, lambda _, body: np.frombuffer(body, np.float32))


def _fastapi(workers: Sequence[str], name: str) -> Way:
    x, way = _INPUTS[name], partial(Way, "FastAPI", workers)
    if name == "tiny":
        return way(post(f"/{name}", {"x": x.tolist()}), lambda _, body: json.loads(body)["y"])
    return way(
        head("POST", f"/{name}", x.nbytes) + x.tobytes(), lambda _, body: np.frombuffer(body, np.float32)
    )


def _inference(title: str, address: str, name: str) -> Way:
    x, path, way = _INPUTS[name], f"/v2/models/{name}/infer", partial(Way, title, [address])
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    if name == "tiny":
        request = post(path, {"inputs": [{**tensor, "data": x.ravel().tolist()}]})
        return way(request, lambda _, body: json.loads(body)["outputs"][0]["data"])
    inputs = [{**tensor, "parameters": {"binary_data_size": x.nbytes}}]
    outputs = [{"name": "y", "parameters": {"binary_data": True}}]
    text = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
    length = "inference-header-content-length"
    request = head("POST", path, len(text) + x.nbytes, {length: str(len(text))}) + text + x.tobytes()
    return way(request, lambda fields, body: np.frombuffer(body[int(field(fields, length)) :], np.float32))


def _checked_reply(way: Way, expected: Array) -> bytes:
    """The body of a reply that agrees with NumPy. The load generator holds every later reply to it."""
    with Connection(way.addresses[0]) as connection:
        fields, body = connection.call(way.request)
    found = np.reshape(way.read(fields, bytes(body)), expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), err_msg=way.title)
    return bytes(body)


def _load(way: Way, reply: bytes, clients: int, seconds: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request").write_bytes(way.request)
        Path(folder, "reply").write_bytes(reply)
        addresses = islice(cycle(way.addresses), clients)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        printed = subprocess.check_output([binary("arrayd-bench"), "load", str(seconds), folder, *addresses])
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    rate, p50, p99 = map(float, printed.split())
    return Figures(rate, p50, p99, used / seconds)


def _table(title: str, ours: list[Way], theirs: list[Way], expected: Array, seconds: float) -> str:
    """The servers take turns, and each figure is the median of the laps after a first that warms up."""
    ways = [(way, _checked_reply(way, expected)) for way in ours + theirs]
    laps = [
        [[_load(way, reply, clients, seconds) for clients in (1, _CROWD)] for way, reply in ways]
        for _ in range(1 + _LAPS)
    ]
    rows = [[Figures(*figures) for figures in row] for row in np.median(laps[1:], axis=0)]
    lines = [
        [
            title,
            "Calls a second, 1 client",
            "p99, ms",
            f"Calls a second, {_CROWD} clients",
            "p50, ms",
            "p99, ms",
        ]
    ]
    for (way, _), (alone, crowd) in zip(ways, rows, strict=True):
        cells = [f"{alone.rate:,.0f}", report.figure(alone.p99), f"{crowd.rate:,.0f}"]
        lines.append([way.title, *cells, report.figure(crowd.p50), report.figure(crowd.p99)])
    crowds = [crowd for _, crowd in rows]
    best = max(crowds[len(ours) :], key=lambda figures: figures.rate)
    return report.markdown(lines) + (
        f"\nWith {_CROWD} clients, `/v1/programs` answers **{crowds[0].rate / best.rate:.1f}×** as many "
        f"calls as the faster peer, at {crowds[0].p99 / best.p99:.2f}× its p99. The load generator shares "
        f"the cores, and took at most {max(figures.generator for figures in crowds):.0%} of one.\n"
    )


def _beside_health(seconds: float) -> str:
    with one_core(), Server() as server, Connection(server.address) as connection:
        ways = [_arrayd(_publish(server), "tiny"), _inference("", server.address, "tiny")]
        requests = [*(way.request for way in ways), head("GET", "/healthz")]
        v1, v2, health = interleaved_ms([partial(connection.call, each) for each in requests], 2 * seconds)
    return (
        f"On one core, the 2×2 call takes {report.figure(1000 * v1)} µs, **{v1 / health:.2f}×** "
        f"a health check's {report.figure(1000 * health)} µs. By `/v2` it takes {v2 / health:.2f}×.\n"
    )
