"""The container image's build context holds all that cargo needs. No container engine is used."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, binary, tool


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """A copy of what `.dockerignore` lets through."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    everything, *exceptions = [line for line in lines if line and not line.startswith("#")]
    # Only plain paths are understood here, so any other pattern must fail the test.
    assert everything == "*"
    assert all(re.fullmatch(r"![\w./-]+", line) for line in exceptions)
    copy = tmp_path_factory.mktemp("context")
    for path in (line.removeprefix("!") for line in exceptions):
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, copy / path)
    return copy


def test_cargo_can_read_the_workspace(context):
    (build,) = re.findall(r"cargo build .*", (ROOT / "deploy/Dockerfile").read_text())
    packages = [word for package in re.findall(r"--package \S+", build) for word in package.split()]
    assert packages
    command = [tool("cargo"), "tree", "--locked", "--features", "arrayd/gpu", *packages]
    read = subprocess.run(command, cwd=context, capture_output=True, text=True)
    assert read.returncode == 0, read.stderr


@pytest.mark.parametrize("program", ["arrayd", "arrayctl"])
def test_every_file_that_a_program_was_built_from_is_there(context, program):
    # Cargo lists the sources, the embedded files and the inputs of build scripts, as a rule for make.
    rule = binary(program).with_suffix(".d").read_text().partition(": ")[2]
    paths = [Path(word.replace("\\ ", " ")).resolve() for word in re.split(r"(?<!\\)\s+", rule.strip())]
    generated = binary(program).resolve().parent
    sources = [path.relative_to(ROOT) for path in paths if not path.is_relative_to(generated)]
    assert any(path.suffix == ".proto" or path.parts[0] == "proto" for path in sources)
    assert [path for path in sources if not (context / path).exists()] == []
