"""The image is built from the Dockerfile, and run read-only, without privileges and under a memory limit."""

import json
import os
import re
import secrets
import subprocess
from pathlib import Path

import pytest

from commands import run
from harness.waiting import eventually

ENGINE = os.environ.get("CONTAINER_ENGINE", "podman")
OPTIONS = os.environ.get("CONTAINER_OPTIONS", "").split()
CONFINED = ("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--memory=1000m")
TOKEN = secrets.token_hex(16)


def build(tag, *arguments):
    bases = [
        f"--build-arg={name}={os.environ[name]}"
        for name in ("BUILD_IMAGE", "RUNTIME_IMAGE")
        if name in os.environ
    ]
    # podman's own format has no place for a health check.
    if ENGINE == "podman":
        arguments += ("--format=docker",)
    run(
        ENGINE,
        "build",
        "--network=host",
        *OPTIONS,
        *bases,
        *arguments,
        "-f",
        "deploy/Dockerfile",
        "-t",
        tag,
        ".",
    )
    return tag


class Container:
    def __init__(self, image, *options):
        self.id = run(ENGINE, "run", "--detach", *OPTIONS, *CONFINED, *options, image).strip()

    def log(self):
        return subprocess.run([ENGINE, "logs", self.id], capture_output=True, text=True).stderr

    def inspect(self):
        return json.loads(run(ENGINE, "inspect", self.id))[0]

    def address(self):
        """Waits until the server listens."""
        eventually(lambda: "listening on" in self.log() or not self.inspect()["State"]["Running"])
        found = re.search(r"listening on https?://([\d.\[\]:]+:\d+)", self.log())
        assert found, self.log()
        return found[1]

    def is_healthy(self):
        """Runs the image's own health check now, as the engine does from time to time."""
        _, command = self.inspect()["Config"]["Healthcheck"]["Test"]
        return (
            subprocess.run([ENGINE, "exec", self.id, "sh", "-c", command], capture_output=True).returncode
            == 0
        )

    def exit_status(self):
        eventually(lambda: not self.inspect()["State"]["Running"])
        return self.inspect()["State"]["ExitCode"]


@pytest.fixture(scope="module")
def image():
    return build("arrayd-check")


@pytest.fixture
def start(image):
    started = []

    def start(*options):
        started.append(Container(image, *options))
        return started[-1]

    yield start
    for container in started:
        run(ENGINE, "rm", "--force", "--volumes", container.id)


@pytest.fixture
def volume():
    name = run(ENGINE, "volume", "create").strip()
    yield name
    run(ENGINE, "volume", "rm", name)


def given(file, variable):
    """The options that hand a file to the container's user."""
    file.chmod(0o644)
    return f"--volume={file}:/run/secrets/{file.name}:ro,z", f"--env={variable}=/run/secrets/{file.name}"


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text(f"{TOKEN} write\n")
    return given(tmp_path / "tokens", "ARRAYD_TOKEN_FILE")


def test_it_serves_without_tokens_only_when_told_to(start):
    refusing = start("--network=none")
    assert refusing.exit_status() == 1
    assert "--allow-anonymous" in refusing.log()
    assert start("--network=none", "--env=ARRAYD_ALLOW_ANONYMOUS=true").address() in (
        "[::]:7117",
        "0.0.0.0:7117",
    )


def test_it_is_not_root_and_takes_its_memory_from_the_cgroup(start, tokens):
    container = start("--network=none", *tokens)
    container.address()
    status = Path(f"/proc/{container.inspect()['State']['Pid']}/status").read_text()
    assert re.search(r"Uid:\s+(\d+)", status)[1] != "0"
    assert "700 MiB of memory" in container.log()


def test_the_health_check_passes_with_and_without_tls(start, tokens, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=arrayd.test -keyout key.pem -out cert.pem"
    run("openssl", *request.split(), cwd=tmp_path)
    tls = (*given(tmp_path / "cert.pem", "ARRAYD_TLS_CERT"), *given(tmp_path / "key.pem", "ARRAYD_TLS_KEY"))
    for options, scheme in (((), "http"), (tls, "https")):
        container = start("--network=none", *tokens, *options)
        assert f"{scheme}://{container.address()}" in container.log()
        assert container.is_healthy()


def test_the_health_check_fails_when_the_server_does_not_answer(start, tokens):
    container = start("--network=none", *tokens)
    container.address()
    run(ENGINE, "kill", "--signal=STOP", container.id)
    healthy = container.is_healthy()
    run(ENGINE, "kill", "--signal=CONT", container.id)
    assert not healthy


def test_it_answers_with_a_token_and_keeps_its_arrays(volume, start, tokens):
    options = ("--network=host", "--env=ARRAYD_LISTEN=127.0.0.1:0", f"--volume={volume}:/data", *tokens)
    bearer = ("-H", f"Authorization: Bearer {TOKEN}")

    def curl(*arguments):
        return json.loads(run("curl", "--silent", "--noproxy", "*", *arguments))

    first = start(*options)
    squares = f"{first.address()}/v1/arrays/squares"
    assert curl("-X", "PUT", squares, "-d", "[0]")["code"] == "unauthenticated"
    assert curl(*bearer, "-X", "PUT", squares, "-d", "[1, 4, 9]")["durable"] is True
    run(ENGINE, "stop", first.id)
    assert first.exit_status() == 0

    address = start(*options).address()
    request = json.dumps({"expr": "diff(load('squares'))"})
    assert curl(*bearer, f"{address}/v1/run", "-d", request)["outputs"][0]["data"] == [3, 5]
    described = run(
        "grpcurl", "-plaintext", *bearer, "-d", '{"name": "squares"}', address, "arrayd.v1.Arrays/Describe"
    )
    assert json.loads(described)["durable"] is True


def test_the_gpu_runtime_has_the_libraries_that_nvidias_driver_needs():
    runtime = build("arrayd-check-gpu", "--target=runtime", "--build-arg=VARIANT=gpu")
    libraries = run(ENGINE, "run", "--rm", "--network=none", *OPTIONS, runtime, "ldconfig", "--print-cache")
    assert {"libvulkan.so.1", "libEGL.so.1", "libXext.so.6"} <= set(libraries.split())
