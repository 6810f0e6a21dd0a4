"""The Python package installs outside the checkout, and runs the README's example there."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import sleepecg

from harness import ROOT

# Its build tool and what it needs are installed already.
OFFLINE = ("--quiet", "--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_installs_and_runs_the_readmes_example(start_server, tmp_path, source):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options)

    shutil.copytree(ROOT / "client/python", tmp_path / "client/python")
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "./client/python")
        (package,) = tmp_path.glob("arrayd-*-py3-none-any.whl")
    else:
        run("git", "init", "--quiet")
        run("git", "add", "client")
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "Add")
        package = f"git+{tmp_path.as_uri()}#subdirectory=client/python"
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "site", package)
    shutil.rmtree(tmp_path / "client")
    assert (tmp_path / "site/arrayd/py.typed").exists()

    server = start_server()
    server.put("ecg", sleepecg.get_toy_ecg()[0])
    example = r"(import numpy as np, arrayd\n.*?)END\n```\s*```text\n(.*?)```"
    script, expected = re.search(example, (ROOT / "README.md").read_text(), re.DOTALL).groups()
    script, env = script.replace("localhost:7117", server.address), {**os.environ, "PYTHONPATH": "site"}
    assert run(sys.executable, "-c", script, env=env).stdout == expected
    opening = (
        f"import xarray; print(xarray.open_dataarray('arrayd://{server.address}/ecg', engine='arrayd').size)"
    )
    assert int(run(sys.executable, "-c", opening, env=env).stdout) == server.get("ecg").size
