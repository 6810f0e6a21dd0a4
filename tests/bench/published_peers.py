"""Serves the models of the section `published` as a team would without arrayd: by FastAPI, and by Triton.

`python -m bench.published_peers` is one FastAPI worker. It prints its port, and serves until it is killed.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.connection import Connection, Refusal, head
from bench.published_models import functions

# With NumPy 2, this release of the Python backend returns empty tensors.
_TRITON_WHEELS = ("nvidia-pytriton==0.7.0", "numpy==1.26.4")
_START_SECONDS = 120

# There is a process for each core, so threads within BLAS would only compete.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

_TRITON_MODEL = """
import triton_python_backend_utils as backend

from published_models import functions


class TritonPythonModel:
    def initialize(self, args):
        self.function = functions()[args["model_name"]]

    def execute(self, requests):
        inputs = (backend.get_input_tensor_by_name(request, "x").as_numpy() for request in requests)
        return [backend.InferenceResponse([backend.Tensor("y", self.function(x))]) for x in inputs]
"""


class NoTriton(Exception):
    """Triton cannot be installed or started here."""


@contextmanager
def fastapi(workers: int) -> Iterator[list[str]]:
    """The address of each worker. Clients are spread evenly over them, as by an ideal balancer."""
    with ExitStack() as stack:
        addresses = []
        for _ in range(workers):
            command = [sys.executable, "-m", "bench.published_peers"]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **_ONE_THREAD})
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdout
            addresses.append(f"127.0.0.1:{int(process.stdout.readline())}")
        yield addresses


@contextmanager
def triton(home: Path, instances: int, shapes: Mapping[str, tuple[Any, Any]]) -> Iterator[str]:
    """The address of Triton, whose models have these shapes of `x` and `y`.

    It is installed in `home` on first use. The wheel has the real server and its Python backend, which are
    run directly, without PyTriton.
    """
    packages = home / f"lib/python{sysconfig.get_python_version()}/site-packages"
    installed = packages / "pytriton/tritonserver"
    if not installed.exists():
        venv.create(home, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", str(home / "bin/python"), "install", "--no-deps"]
        if subprocess.run([*install, "--quiet", *_TRITON_WHEELS], stdout=sys.stderr).returncode:
            raise NoTriton(f"pip cannot install {' and '.join(_TRITON_WHEELS)}")
    stub = installed / f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub"
    if not stub.exists():
        raise NoTriton("its Python backend was not built for this Python")
    shutil.copy(stub, installed / "backends/python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        **os.environ,
        **_ONE_THREAD,
        # The backend embeds the Python that it finds on the path.
        "PATH": os.pathsep.join([str(home / "bin"), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(
            [sysconfig.get_config_var("LIBDIR"), str(packages / "nvidia_pytriton.libs")]
        ),
    }
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        for name, (x, y) in shapes.items():
            Path(folder, name, "1").mkdir(parents=True)
            Path(folder, name, "1/model.py").write_text(_TRITON_MODEL)
            shutil.copy(Path(__file__).with_name("published_models.py"), Path(folder, name, "1"))
            Path(folder, name, "config.pbtxt").write_text(
                f'backend: "python" instance_group {{count: {instances} kind: KIND_CPU}}\n'
                f'input {{name: "x" data_type: TYPE_FP32 dims: {list(x)}}}\n'
                f'output {{name: "y" data_type: TYPE_FP32 dims: {list(y)}}}\n'
            )
        command = [
            str(installed / "bin/tritonserver"),
            f"--model-repository={folder}",
            f"--backend-directory={installed / 'backends'}",
            *(
                "--http-address=127.0.0.1",
                f"--http-port={port}",
                "--allow-grpc=false",
                "--allow-metrics=false",
                "--log-info=false",
            ),
        ]
        with subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not _is_ready(f"127.0.0.1:{port}"):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise NoTriton(f"it did not start. Its log says:\n{log.read()[:3000]}")
                    time.sleep(0.1)
                yield f"127.0.0.1:{port}"
            finally:
                # Only so does it end its Python processes and free their shared memory.
                process.terminate()


def _is_ready(address: str) -> bool:
    try:
        with Connection(address) as connection:
            connection.call(head("GET", "/v2/health/ready"))
    except (ConnectionError, Refusal):
        return False
    return True


def _serve() -> None:
    """Handlers that skip validation and the thread pool, on uvloop and httptools, with no log of requests."""
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app, models = FastAPI(), functions()

    @app.post("/keywords")
    async def keywords(request: Request) -> Response:
        y = models["keywords"](np.frombuffer(await request.body(), np.float32))
        return Response(y.tobytes(), media_type="application/octet-stream")

    @app.post("/tiny")
    async def tiny(request: Request) -> Response:
        y = models["tiny"](np.array(json.loads(await request.body())["x"], np.float32))
        return Response(json.dumps({"y": y.tolist()}), media_type="application/json")

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="error", access_log=False)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    _serve()
