"""The examples in other languages print NumPy's answer, and report a refusal."""

import re
import subprocess

import numpy as np
import pytest

from harness import ROOT, tool
from harness.client import client_environment

EXAMPLES = {
    "javascript/fetch.js": ["node"],
    "javascript/grpc.js": ["node"],
    "go/main.go": ["go", "run"],
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs(example, start_server, tmp_path):
    (tmp_path / "tokens").write_text("s3cret write\n")
    env = client_environment(start_server("--token-file", str(tmp_path / "tokens")))
    program, *arguments = EXAMPLES[example]
    command = [tool(program), *arguments, ROOT / "client/examples" / example]

    printed = subprocess.check_output(command, env={**env, "ARRAYD_TOKEN": "s3cret"}, text=True)
    expected = np.diff(np.arange(12).reshape(3, 4) ** 2)
    assert list(map(int, re.findall(r"\d+", printed))) == [*expected.shape, *expected.flat]

    refused = subprocess.run(command, env={**env, "ARRAYD_TOKEN": "wrong"}, capture_output=True, text=True)
    assert refused.returncode != 0
    assert "token" in refused.stderr
