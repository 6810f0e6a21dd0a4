"""Runs the shell examples of a page of the docs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.client import client_environment
from harness.programs import ROOT, binary, tool
from harness.server import Server

# A sh block, and the text or json block that may follow it directly with its output.
EXAMPLE = re.compile(r"^```sh\n(.*?)^```\n(?:\s*^```(text|json)\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)


def pages(root: Path) -> list[Path]:
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def _json_values(text: str) -> list[Any]:
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def assert_examples_run(page: Path, server: Server, folder: Path, clients: Path = ROOT) -> None:
    """Runs them in an empty `folder`, with the Python client and the `.proto` files under `clients`."""
    examples = EXAMPLE.findall(page.read_text())
    (folder / "proto").symlink_to(clients / "proto")
    # One shell runs them all, as a reader's would, and a NUL byte marks where each block's output ends.
    script = "".join(f"{commands}printf '\\0'\n" for commands, _, _ in examples)
    for name in {"curl", "grpcurl"} & set(re.findall(r"\w+", script)):
        tool(name)
    path = [binary("arrayctl").parent, Path(sys.executable).parent, os.environ["PATH"]]
    shell = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script.replace("localhost:7117", server.address)],
        cwd=folder,
        env={**client_environment(server, clients), "PATH": os.pathsep.join(map(str, path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    outputs = shell.stdout.split("\0")
    assert shell.returncode == 0, f"{examples[len(outputs) - 1][0]}{outputs[-1]}{shell.stderr}"
    for (commands, language, expected), output in zip(examples, outputs[:-1], strict=True):
        if language:
            read = _json_values if language == "json" else lines
            assert read(output) == read(expected), f"{commands}gave\n{output}and not\n{expected}"
        else:
            # curl succeeds even where the server refuses.
            assert '"code":' not in output, f"{commands}gave\n{output}"
