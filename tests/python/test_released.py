"""A program that follows the last release's docs keeps working, and what that release stored opens whole."""

import re
import shutil
import subprocess
import sys

import pytest
import xarray

import op_reference
from harness import ROOT, assert_same, docs, released
from harness.client import client_environment, count_left_behind
from harness.storage import versions
from harness.waiting import eventually

PAGES = [
    pytest.param(page.name, marks=[pytest.mark.gpu] if page.name == "gpu.md" else [])
    for page in docs.pages(released.root())
    if "```sh" in page.read_text()
]


@pytest.mark.parametrize("memory", ["48MiB", "1GiB"])
def test_its_data_directory_opens_whole(start_server, tmp_path, memory):
    data = shutil.copytree(released.root() / "data", tmp_path / "data")
    for _ in ("as it was left", "after this server has had it"):
        server = start_server("--data-dir", str(data), "--memory", memory)
        assert versions(server).keys() - {"new"} == released.STORED.keys()
        for name, expected in released.STORED.items():
            assert_same(server.get(name), expected, nan_bits=True)
        server.put("new", released.STORED["empty"])
        assert versions(server)["new"] == max(versions(server).values())
        server.kill()
        server.exit_status()


def test_the_zarr_arrays_that_it_wrote_open_and_their_group_can_grow(start_server, tmp_path):
    mount = shutil.copytree(released.root() / "mount", tmp_path / "mount")
    server = start_server("--mount-rw", f"out={mount}")
    for name, expected in released.MOUNTED.items():
        assert_same(server.get(name), expected)
    server.run("save('out/run.zarr/c', load('out/run.zarr/a')[0], dims=['x'])")
    group = xarray.open_zarr(mount / "run.zarr", consolidated=False)
    assert (dict(group.sizes), group["a"].attrs) == ({"y": 5, "x": 7}, {"units": "K"})


@pytest.mark.parametrize("clients", ["released", "current"])
@pytest.mark.parametrize("name", PAGES)
def test_its_shell_examples_give_their_outputs(name, clients, start_server, request, tmp_path):
    (page,) = (page for page in docs.pages(released.root()) if page.name == name)
    server = request.getfixturevalue("start_gpu")() if "gpu" in request.keywords else start_server()
    docs.assert_examples_run(page, server, tmp_path, released.root() if clients == "released" else ROOT)


def test_its_examples_of_ops_give_their_outputs(start_server):
    server = start_server()
    examples = re.findall(r"```pycon\n(.*?)```", (released.root() / "docs/ops.md").read_text(), re.DOTALL)
    assert len(examples) == 289
    for example in examples:
        program = "\n".join(re.findall(r"^>>> (.*)", example, re.MULTILINE))
        assert op_reference.transcript(server, program) == example.rstrip("\n")


def test_its_python_client_keeps_renews_and_drops_its_arrays(start_server, tmp_path):
    (tmp_path / "tokens").write_text("first write\n")
    server = start_server("--token-file", str(tmp_path / "tokens"))
    server.http.headers["Authorization"] = "Bearer first"
    script = """
import time, numpy as np, arrayd
assert not hasattr(arrayd.Array, "fill")
xp = arrayd.connect(token="first", ttl=2)
x = xp.asarray(np.arange(9999)[::-1])
y = xp.sort(x)
print(int(y[5]), int(xp.asarray(np.ones(9999)).sum()), flush=True)
time.sleep(3)
xp.save("sum", (x + y).max())
print(int(xp.load("sum")), int(xp.eval("y[-1]", y=y)), flush=True)
input()
"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = client_environment(server, released.root())
    with subprocess.Popen([sys.executable, "-c", script], env=env, **options) as client:
        assert [client.stdout.readline() for _ in range(2)] == ["5 9999\n", "9998 9998\n"]
        eventually(lambda: count_left_behind(server) == 3)
        print(file=client.stdin, flush=True)
    assert (client.returncode, count_left_behind(server)) == (0, 1)
