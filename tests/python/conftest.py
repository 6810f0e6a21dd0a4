"""Fixtures: servers, and the comparison with NumPy."""

import os
import re
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Oracle, Server
from harness.edits import Editing, Place, s3_environment
from harness.mounts import Bucket, Folder
from harness.programs import missing
from harness.proxy import Proxy
from harness.s3 import KEYS, PRIVATE, REGION, S3

_NO_GPU = "no GPU"


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """The server that tests share. The session fails if it panics, dies or answers `internal`."""
    with Server() as shared:
        yield shared


@pytest.fixture
def start_server() -> Iterator[Callable[..., Server]]:
    """`start_server(*flags, env=None, device="cpu")` starts a server that lasts until the test ends."""
    with ExitStack() as started:

        def start(*flags: str, env: Mapping[str, str] | None = None, device: str = "cpu") -> Server:
            return started.enter_context(Server(*flags, env=env, device=device))

        yield start


@pytest.fixture(scope="session")
def check(server: Server) -> Oracle:
    """`check(expr, **inputs)` compares the shared server's answer with NumPy's."""
    return Oracle(server)


@pytest.fixture(scope="session")
def mounting(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Server, Path]]:
    """A shared server, and where its two mounts lie: `data` is read-only, and `out` can be written."""
    root = tmp_path_factory.mktemp("mounts")
    for name in ("data", "out"):
        (root / name).mkdir()
    with Server("--mount", f"data={root / 'data'}", "--mount-rw", f"out={root / 'out'}") as shared:
        yield shared, root


@pytest.fixture
def data(mounting: tuple[Server, Path]) -> Folder:
    """A new folder in a read-only mount."""
    return _new_folder(*mounting, "data")


@pytest.fixture
def out(mounting: tuple[Server, Path]) -> Folder:
    """A new folder in a mount of the same server that can be written."""
    return _new_folder(*mounting, "out")


def _new_folder(server: Server, root: Path, mount: str) -> Folder:
    path = Path(tempfile.mkdtemp(dir=root / mount))
    return Folder(server, path, f"{mount}/{path.name}/")


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    """A file system of 8 MiB."""
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True
    )
    if mounted.returncode != 0:
        pytest.skip("a tmpfs cannot be mounted here")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.fixture(scope="module")
def s3() -> Iterator[S3]:
    with S3() as started:
        yield started


@pytest.fixture
def proxy(s3: S3) -> Iterator[Proxy]:
    with Proxy(s3.address) as started:
        yield started


@pytest.fixture
def mount(s3: S3, proxy: Proxy, start_server: Callable[..., Server], tmp_path: Path) -> Callable[..., Bucket]:
    """`mount(*flags)` uploads what is in `tmp_path` under a new prefix, and starts a server on that."""

    def start(
        *flags: str, bucket: str = PRIVATE, keys: Mapping[str, str] = KEYS, flag: str = "--mount"
    ) -> Bucket:
        path = f"{bucket}/{uuid.uuid4().hex}/in"
        s3.upload(tmp_path, path)
        env = {"AWS_ENDPOINT_URL": proxy.url, "AWS_REGION": REGION, **keys}
        return Bucket(start_server(flag, f"s3=s3://{path}", *flags, env=env), path)

    return start


@pytest.fixture(scope="module")
def editing(s3: S3, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Editing]:
    root, bucket = tmp_path_factory.mktemp("edited"), Editing.new_bucket()
    with Server(*Editing.flags(root, bucket), env=s3_environment(f"http://{s3.address}")) as shared:
        yield Editing(shared, s3, root, bucket)


@pytest.fixture(params=["disk", "s3"])
def place(request: pytest.FixtureRequest, editing: Editing, tmp_path: Path) -> Place:
    """A new folder under `--mount-edit`: once on disk, and once on S3."""
    return editing.place(request.param, tmp_path)


@pytest.fixture(scope="session")
def gpu() -> Iterator[Server]:
    """A shared server whose every request must run on the GPU."""
    # It compiles thousands of shaders to run each once, which lavapipe does sooner without LLVM's passes.
    with Server(env={"GALLIVM_PERF": "nopt"}, device="gpu") as shared:
        if shared.adapter is None:
            said = re.search(f"{_NO_GPU}: .*", shared.log)
            missing(said[0] if said else f"{_NO_GPU}: arrayd was built without the feature gpu")
        yield shared


@pytest.fixture
def start_gpu(gpu: Server, start_server: Callable[..., Server]) -> Callable[..., Server]:
    """`start_gpu(*flags, simulate="")` starts another such server, which pretends as it is told to."""

    def start(*flags: str, simulate: str = "") -> Server:
        return start_server(*flags, env={"ARRAYD_GPU_SIMULATE": simulate} if simulate else {}, device="gpu")

    return start


@pytest.fixture(scope="session")
def gpu_check(gpu: Server) -> Oracle:
    """`check`, on the GPU."""
    return Oracle(gpu)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    if reasons := [reason.removeprefix("Skipped: ") for reason in reasons if _NO_GPU in reason]:
        terminalreporter.write_line(
            f"Skipped {len(reasons)} GPU tests, because there is {reasons[0]}. A software adapter will do, "
            "such as lavapipe from Debian's mesa-vulkan-drivers.",
            yellow=True,
        )


def pytest_configure() -> None:
    # Every server then fills the buffers that it hands out with a poison byte, so that a missed write shows.
    os.environ["ARRAYD_POISON"] = "1"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="draw other random cases")
    parser.addoption("--effort", type=int, default=1, help="draw this many times as many random cases")


@pytest.fixture(scope="session")
def seed(request: pytest.FixtureRequest) -> int:
    return int(request.config.getoption("--seed"))


@pytest.fixture(scope="session")
def effort(request: pytest.FixtureRequest) -> int:
    return int(request.config.getoption("--effort"))
