"""Runs the tests of Triton's and KServe's clients, each in the environment that its pins need."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.models import publish_models
from harness.programs import missing


@pytest.mark.parametrize("client", ["tritonclient", "kserve"])
def test_a_stock_client_works_with_a_confined_call_token(client, start_server, tmp_path):
    python = Path(sys.prefix, "clients", client, "bin/python")
    if not python.exists():
        missing(f"{client} is not installed: run tests/setup")
    (tmp_path / "tokens").write_text("owner write\ncaller call prefix=lab/\n")
    server = start_server("--token-file", str(tmp_path / "tokens"))
    publish_models(server, "owner")

    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env = {**kept, "ARRAYD_ADDRESS": server.address, "ARRAYD_TOKEN": "caller"}
    tests = ROOT / f"tests/clients/test_{client}.py"
    command = [python, "-m", "pytest", "-q", "--tb=short", "--maxfail=5", "-p", "no:cacheprovider", tests]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
