"""Finds the programs that the tests run."""

import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[3]


def binary(name: str) -> Path:
    """`arrayd` or `arrayctl`, from `$ARRAYD_BIN_DIR`, which is absolute or relative to the repository."""
    path = ROOT / os.environ.get("ARRAYD_BIN_DIR", "target/release") / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not built: run `cargo build --release`, or set ARRAYD_BIN_DIR")
    return path


def tool(name: str) -> str:
    """Another project's program, from `PATH`. Without it the test is skipped, or in CI fails."""
    path = shutil.which(name)
    if path is None:
        missing(f"{name} is not on PATH")
    return path


def missing(what: str) -> NoReturn:
    """Skips a test for want of something on this machine, or in CI fails it."""
    if os.environ.get("CI"):
        pytest.fail(what, pytrace=False)
    pytest.skip(what)
