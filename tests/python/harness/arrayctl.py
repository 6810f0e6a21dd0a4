"""Runs the command-line client against a server, in a folder of its own."""

import os
import subprocess
from pathlib import Path
from typing import Any

from harness.programs import binary
from harness.server import Server


class Arrayctl:
    """`arrayctl(*arguments)` must succeed, and gives what it printed."""

    def __init__(self, server: Server, folder: Path) -> None:
        self.folder = folder
        self._env = {**os.environ, "ARRAYD_URL": server.url, "TERM": "xterm"}

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        return self.run(*arguments, stdin=stdin)[0].decode()

    def refusal(self, *arguments: str, status: int = 1) -> str:
        """What a command that must fail says."""
        return self.run(*arguments, status=status)[1]

    def run(self, *arguments: str, stdin: bytes = b"", status: int = 0) -> tuple[bytes, str]:
        """The standard output and error of a command that must exit with `status`."""
        with self.start(*arguments) as process:
            output, errors = process.communicate(stdin)
        assert process.returncode == status, errors.decode()
        return output, errors.decode()

    def start(self, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
        """The running process. Each standard stream is a pipe, unless it is given."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        return subprocess.Popen([binary("arrayctl"), *arguments], cwd=self.folder, env=self._env, **streams)

    def files(self) -> list[str]:
        """The names in the folder, hidden ones included."""
        return sorted(path.name for path in self.folder.iterdir())
