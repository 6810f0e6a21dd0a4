"""Measures each column of the table: arrayd, the floor, and a peer."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.connection import Connection, post
from bench.report import Column
from bench.rows import Array, Row, sizes
from bench.timing import median_ms
from harness import ROOT, Server, binary

PEERS = {"numpy": "NumPy", "pytorch": "PyTorch", "jax": "JAX"}

CORES: int = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()


def arrayd(rows: Sequence[Row], arrays: Mapping[str, Array], seconds: float) -> Column:
    """Whole requests over loopback, which load their inputs and save their result."""
    medians = {}
    for row in rows:
        with Server() as server, Connection(server.address) as connection:
            for name in row.inputs(arrays):
                server.put(name, arrays[name])
            request = post("/v1/run", {"expr": row.saving(arrays), "inputs": sizes(arrays)})
            medians[row.name] = median_ms(partial(connection.call, request), seconds)
            row.verify("arrayd", server.run('load("out")'), row.answer(arrays))
    return Column("arrayd", medians)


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


def floor(rows: Sequence[Row], arrays: Mapping[str, Array], seconds: float) -> Column:
    """A copy between warm buffers, on every core, whose reads and writes add up to the row's."""
    medians = {}
    with ThreadPoolExecutor(CORES) as pool:

        def copy(targets: Array, sources: Array) -> None:
            list(pool.map(np.copyto, targets, sources))

        for row in rows:
            moved = row.least_bytes(arrays, row.answer(arrays).nbytes)
            targets, sources = np.ones((2, CORES, moved // 2 // CORES), np.uint8)
            medians[row.name] = median_ms(partial(copy, targets, sources), seconds)
    return Column("Floor", medians)


def peer(name: str, python: str, rows: Sequence[Row], arrays: Mapping[str, Array], seconds: float) -> Column:
    """In-process calls, made by `python`."""
    env = {
        key: value
        for key, value in os.environ.items()
        if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    env |= {"THP_MEM_ALLOC_ENABLE": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT / "tests")}
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        np.savez(inputs, allow_pickle=False, **arrays)
        command = [python, "-m", "bench.peer", name, str(inputs), str(seconds), *(row.name for row in rows)]
        report = json.loads(subprocess.check_output(command, env=env))
    return Column(f"{PEERS[name]} {report['version']}", report["ms"])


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
