"""`--listen [::]`, as the image has it, serves both families, and IPv4 alone on a kernel without IPv6."""

import errno
import os
import platform
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from harness import binary
from harness.waiting import eventually

# Runs its arguments under a seccomp filter, in which `socket(AF_INET6, …)` fails as on a kernel without IPv6.
WITHOUT_IPV6 = """
import ctypes, os, struct, sys
call, family, error = map(int, sys.argv[1:4])
LOAD, SKIP_UNLESS, RETURN, ALLOW, FAIL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x00050000
rules = [(LOAD, 0, 0, 0), (SKIP_UNLESS, 0, 3, call), (LOAD, 0, 0, 16), (SKIP_UNLESS, 0, 1, family)]
rules += [(RETURN, 0, 0, FAIL | error), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, NO_NEW_PRIVS, SECCOMP, FILTER = ctypes.CDLL(None).prctl, 38, 22, 2
assert prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SECCOMP, FILTER, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[4], sys.argv[4:])
"""
SOCKET_CALL = {("Linux", "x86_64"): 41, ("Linux", "aarch64"): 198}.get(
    (platform.system(), platform.machine())
)


@contextmanager
def listening(folder, *launcher):
    """The host and the port that the log names, and the log. It needs a token that nobody is told."""
    log, token = folder / "log", os.urandom(16).hex()
    (folder / "tokens").write_text(f"{token} read\n")
    command = [
        *launcher,
        binary("arrayd"),
        "--listen",
        "[::]:0",
        "--token-file",
        folder / "tokens",
        "--device",
        "cpu",
    ]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env={}) as process:
        try:
            eventually(
                lambda: process.poll() is not None or re.search(r"listening on \S+\n", log.read_text())
            )
            found = re.search(r"listening on http://(\S+):(\d+)\n", log.read_text())
            assert found, log.read_text()
            yield found[1], found[2], log
        finally:
            process.kill()


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_each_family_that_the_machine_has_is_served(tmp_path):
    with listening(tmp_path) as (_, port, log):
        for host in ["127.0.0.1", *["[::1]"] * has_ipv6_loopback()]:
            assert httpx.get(f"http://{host}:{port}/v1/ops", trust_env=False).status_code == 401
            eventually(lambda host=host: f"peer={host}:" in log.read_text())


@pytest.mark.skipif(SOCKET_CALL is None, reason="the filter is written for Linux on x86-64 and ARM64")
def test_it_starts_without_ipv6(tmp_path):
    numbers = map(str, (SOCKET_CALL, int(socket.AF_INET6), errno.EAFNOSUPPORT))
    with listening(tmp_path, sys.executable, "-c", WITHOUT_IPV6, *numbers) as (host, port, _):
        assert host == "0.0.0.0"
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success
