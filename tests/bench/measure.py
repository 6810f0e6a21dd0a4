"""Measures the columns of a table: arrayd, the floor, and the peers."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.connection import Connection, post
from bench.report import Column
from bench.rows import Array, Row, sizes
from bench.timing import Timer, in_turn_ms, timer
from harness import ROOT, Server, binary

PEERS = {"numpy": "NumPy", "pytorch": "PyTorch", "jax": "JAX"}

CORES: int = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()


@contextmanager
def arrayd(
    row: Row, arrays: Mapping[str, Array], program: Path | None = None, expected: Array | None = None
) -> Iterator[Timer]:
    """Times whole requests to a fresh server, which load their inputs and save their result.

    The last result is checked against `expected`, if that is given.
    """
    with Server(program=program) as server:
        for name in row.inputs(arrays):
            server.put(name, arrays[name])
        request = post("/v1/run", {"expr": row.saving(arrays), "inputs": sizes(arrays)})
        with Connection(server.address) as connection:
            yield timer(partial(connection.call, request))
        if expected is not None:
            row.verify("arrayd", server.run('load("out")'), expected)


def engine(requests: Sequence[Mapping[str, Any]], seconds: float) -> list[tuple[float, bytes]]:
    """The time of each request from its decoded form to its last result byte, and those bytes."""
    lines = "".join(f"{json.dumps(request)}\n" for request in requests)
    with tempfile.TemporaryDirectory() as folder:
        command = [str(binary("arrayd-bench")), "engine", str(seconds), folder]
        times = subprocess.check_output(command, input=lines, text=True).split()
        return [(float(ms), Path(folder, str(index)).read_bytes()) for index, ms in enumerate(times)]


def as_json(array: Array) -> dict[str, Any]:
    """A tensor as a request holds it."""
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


@contextmanager
def floor(moved: int) -> Iterator[Timer]:
    """Times a copy between warm buffers, on every core, whose reads and writes add up to `moved` bytes."""
    targets, sources = np.ones((2, CORES, moved // 2 // CORES), np.uint8)
    with ThreadPoolExecutor(CORES) as pool:
        yield timer(lambda: list(pool.map(np.copyto, targets, sources)))


class Peer:
    """A library that runs in a process of its own. `bench.peer` is the other end.

    The process is suspended between its turns. The threads of OpenMP and OpenBLAS spin for a while after a
    call, and would otherwise take the cores from the column that comes next.
    """

    def __init__(self, name: str, process: "subprocess.Popen[str]") -> None:
        self._name = name
        self._process = process
        self.heading = f"{PEERS[name]} {self._ask('version')}"

    def timers(self, row: Row) -> list[Timer]:
        """A timer for each of the row's idioms, whose results are checked. They last until the next row."""
        return [partial(self._ask, "call", idiom) for idiom in range(self._ask("prepare", row.name))]

    def fastest_ms(self, row: Row, seconds: float) -> float:
        """The median time of the row's fastest idiom, with nothing else run between its calls."""
        idioms = range(self._ask("prepare", row.name))
        return min(float(self._ask("median", idiom, seconds)) for idiom in idioms)

    def _ask(self, *command: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(command), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise SystemExit(f"the peer {self._name} failed")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(reply)


@contextmanager
def peers(pythons: Mapping[str, str], arrays: Mapping[str, Array]) -> Iterator[list[Peer]]:
    """Starts each peer with its Python, and gives it the inputs."""
    env = {
        key: value
        for key, value in os.environ.items()
        if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    env |= {"THP_MEM_ALLOC_ENABLE": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT / "tests")}
    with ExitStack() as running:
        inputs = Path(running.enter_context(tempfile.TemporaryDirectory()), "inputs.npz")
        np.savez(inputs, allow_pickle=False, **arrays)
        # Writing back would otherwise compete with the runs.
        os.sync()
        started = []
        for name, python in pythons.items():
            command = [python, "-m", "bench.peer", name, str(inputs)]
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            running.enter_context(process)
            running.callback(process.kill)
            started.append(Peer(name, process))
        yield started


def columns(
    rows: Sequence[Row], arrays: Mapping[str, Array], pythons: Mapping[str, str], seconds: float
) -> list[Column]:
    """arrayd's column, the floor's and each peer's. On every row they take turns call by call."""
    with peers(pythons, arrays) as libraries:
        table = [
            Column(heading, {}) for heading in ("arrayd", "Floor", *(peer.heading for peer in libraries))
        ]
        for row in rows:
            expected = row.answer(arrays)
            idioms = [peer.timers(row) for peer in libraries]
            with (
                arrayd(row, arrays, expected=expected) as request,
                floor(row.least_bytes(arrays, expected.nbytes)) as copy,
            ):
                groups = [[request], [copy], *idioms]
                medians = iter(in_turn_ms(list(chain.from_iterable(groups)), seconds))
            for column, group in zip(table, groups, strict=True):
                column.ms[row.name] = min(islice(medians, len(group)))
    return table


def hardware() -> str:
    """A sentence on this machine."""
    cpuinfo = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    vectors = "AVX-512" if "avx512f" in cpuinfo else "AVX2" if "avx2" in cpuinfo else platform.machine()
    memory = round(psutil.virtual_memory().total / 2**30)
    return (
        f"Measured on {CORES} cores of {model[1] if model else platform.processor()} ({vectors}) "
        f"with {memory} GiB, under {platform.system()}.\n"
    )


def default_python(name: str) -> str:
    """This Python has NumPy and JAX. PyTorch comes from conda-forge, and is installed on first use."""
    if name != "pytorch":
        return sys.executable
    prefix = ROOT / "target/bench/pytorch"
    python = prefix / "bin/python"
    if not python.exists():
        if shutil.which("micromamba") is None:
            raise SystemExit(
                "installing PyTorch needs micromamba; or pass --python pytorch=PATH, or --skip pytorch"
            )
        packages = ["pytorch-cpu", "numpy"]
        create = [
            "micromamba",
            "create",
            "--yes",
            "--prefix",
            str(prefix),
            "--channel",
            "conda-forge",
            *packages,
        ]
        subprocess.run(create, check=True, stdout=sys.stderr)
    return str(python)
