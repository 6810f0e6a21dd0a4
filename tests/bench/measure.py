"""Measures each column of the table: arrayd, the floor, and a peer."""

import http.client
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from bench.report import Column
from bench.rows import Array, Row, sizes
from bench.timing import median_ms
from harness import ROOT, Server, binary

PEERS = {"numpy": "NumPy", "pytorch": "PyTorch", "jax": "JAX"}

CORES: int = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()


def arrayd(rows: Sequence[Row], arrays: Mapping[str, Array], seconds: float) -> Column:
    """Whole requests over loopback, which load their inputs and save their result."""
    medians = {}
    # http.client, because the harness's client adds as much to a call as some rows take.
    with Server() as server, closing(http.client.HTTPConnection(server.address)) as connection:

        def post(body: bytes) -> None:
            connection.request("POST", "/v1/run", body)
            reply = connection.getresponse()
            text = reply.read().decode()
            if reply.status != 200:
                raise SystemExit(f"arrayd refused {body.decode()}: {text}")

        for row in rows:
            for name in row.inputs(arrays):
                server.put(name, arrays[name])
            request = {"expr": row.saving(arrays), "inputs": sizes(arrays)}
            medians[row.name] = median_ms(partial(post, json.dumps(request).encode()), seconds)
            row.verify("arrayd", server.run('load("out")'), row.answer(arrays))
    version = subprocess.check_output([binary("arrayd"), "--version"], text=True).strip()
    return Column(version, medians)


def planning(seconds: float) -> str:
    """A sentence on how the time for a chain of steps on a tiny array grows with its length."""
    figures = []
    with Server() as server:
        for count in (1_000, 10_000, 100_000):
            expr = "x = arange(4.0)\n" + "x=x+1\nx=x*x\n" * (count // 2 - 1)
            milliseconds = median_ms(partial(server.run, expr), seconds)
            figures.append(f"{1000 * milliseconds / count:.1f} µs at {count:,}")
    return f"Parsing, planning and running a chain of steps takes, for each step, {', '.join(figures)}.\n"


def crowding(seconds: float) -> str:
    """A sentence on how long a small call takes, alone and beside a request that keeps every core busy."""
    body, figures = json.dumps({"expr": "tril(arange(4).reshape(2, 2))"}).encode(), []
    endless = json.dumps({"expr": "sin(arange(10**14) % 1000).sum()"}).encode()
    with Server() as server, closing(http.client.HTTPConnection(server.address)) as connection:
        for beside in (None, endless):
            with closing(http.client.HTTPConnection(server.address)) as other:
                if beside:
                    other.request("POST", "/v1/run", beside)
                times = []
                for _ in range(round(2000 * seconds)):
                    # A pause lets the workers take the cores back, as they do between real calls.
                    time.sleep(0.001)
                    start = time.perf_counter()
                    connection.request("POST", "/v1/run", body)
                    reply = connection.getresponse()
                    reply.read()
                    times.append(1000 * (time.perf_counter() - start))
                    if reply.status != 200:
                        raise SystemExit(f"arrayd refused a small call with {reply.status}")
            figures.append(
                "{:.2f} ms at the median and {:.2f} ms at p99".format(*np.percentile(times, [50, 99]))
            )
    return f"A small call takes {figures[0]}, and beside a request that saturates the cores {figures[1]}.\n"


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
