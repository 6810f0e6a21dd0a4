"""Each way to install gives programs that run the README's first example, away from the checkout."""

import os
import sys
from pathlib import Path

import pytest

from commands import run
from harness import ROOT, Server
from harness.docs import EXAMPLE, lines


def from_path(prefix):
    for package in ("server", "client/rust"):
        run("cargo", "install", "--locked", "--root", prefix, "--path", package)
    return prefix


def from_git(prefix):
    source = ("--git", ROOT.as_uri(), "--rev", run("git", "rev-parse", "HEAD").strip())
    run("cargo", "install", "--locked", "--root", prefix, *source, "arrayd", "arrayd-client", cwd=prefix)
    return prefix


def from_archive(prefix):
    run("tar", "-xzf", run(ROOT / "deploy/archive").strip(), cwd=prefix)
    (unpacked,) = prefix.iterdir()
    assert (unpacked / "README.md").is_file()
    run(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-Iproto",
        "-o/dev/null",
        "arrayd/v1/arrays.proto",
        cwd=unpacked,
    )
    return unpacked


@pytest.mark.parametrize("install", [from_archive, from_path, from_git])
def test_the_first_example_runs(install, tmp_path, monkeypatch):
    # The installs share their dependencies' builds. Ours are dropped, since cargo would take one checkout's
    # for another's, and so miss a file that git lacks.
    monkeypatch.setenv(
        "CARGO_TARGET_DIR", str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "installs")
    )
    run("cargo", "clean", "--release", "--workspace")
    programs = install(tmp_path) / "bin"
    assert {path.name for path in programs.iterdir()} == {"arrayd", "arrayctl"}

    commands, _, expected = EXAMPLE.findall((ROOT / "README.md").read_text())[0]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ARRAYD_BIN_DIR", str(programs))
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{Path(sys.executable).parent}", prepend=os.pathsep)
    with Server() as server:
        monkeypatch.setenv("ARRAYD_URL", server.url)
        output = run("bash", "-e", "-c", commands.replace("localhost:7117", server.address), cwd=tmp_path)
    assert lines(output) == lines(expected)
