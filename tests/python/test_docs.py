"""The docs' commands run as pasted, their links lead somewhere, and the generated pages are current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpu_support
import op_reference
from harness import ROOT, binary, tool
from harness.client import client_environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# A sh block, and the text or json block that may follow it directly with its output.
EXAMPLE = re.compile(r"^```sh\n(.*?)^```\n(?:\s*^```(text|json)\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def json_values(text):
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.gpu] if page.name == "gpu.md" else [])
        for page in PAGES
        if "```sh" in page.read_text()
    ],
)
def test_the_commands_run_as_pasted(page, start_server, request, tmp_path):
    examples = EXAMPLE.findall(page.read_text())
    server = request.getfixturevalue("start_gpu")() if "gpu" in request.keywords else start_server()
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    # One shell runs them all, as a reader's would, and a NUL byte marks where each block's output ends.
    script = "".join(f"{commands}printf '\\0'\n" for commands, _, _ in examples)
    for name in {"curl", "grpcurl"} & set(re.findall(r"\w+", script)):
        tool(name)
    path = [binary("arrayctl").parent, Path(sys.executable).parent, os.environ["PATH"]]
    shell = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script.replace("localhost:7117", server.address)],
        cwd=tmp_path,
        env={**client_environment(server), "PATH": os.pathsep.join(map(str, path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    outputs = shell.stdout.split("\0")
    assert shell.returncode == 0, f"{examples[len(outputs) - 1][0]}{outputs[-1]}{shell.stderr}"
    for (commands, language, expected), output in zip(examples, outputs[:-1], strict=True):
        if language:
            read = json_values if language == "json" else lines
            assert read(output) == read(expected), commands
        else:
            # curl succeeds even where the server refuses.
            assert '"code":' not in output, commands


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_op_reference_is_current(start_server):
    current = op_reference.PAGE.read_text() == op_reference.render(start_server())
    assert current, "docs/ops.md is stale: run .venv/bin/python tests/python/op_reference.py"


def test_the_table_of_gpu_support_is_current(gpu):
    current = gpu_support.PAGE.read_text() == gpu_support.render()
    assert current, "docs/gpu-support.md is stale: run .venv/bin/python tests/python/gpu_support.py"
