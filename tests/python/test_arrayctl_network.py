"""arrayctl against a server that has frozen, and against a proxy that refuses its calls."""

import os
import signal
import socketserver
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from harness.arrayctl import Arrayctl

DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM = ACK = 1
END_HEADERS = 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


class Refuser(socketserver.StreamRequestHandler):
    """Speaks enough HTTP/2 to answer each request with the server's status and a page, as a proxy does."""

    def handle(self):
        self.rfile.read(len(PREFACE))
        self.wfile.write(frame(SETTINGS, 0, 0) + frame(SETTINGS, ACK, 0))
        while len(head := self.rfile.read(9)) == 9:
            self.rfile.read(int.from_bytes(head[:3]))
            if head[3] == HEADERS:
                self.server.requests += 1
                # In HPACK, this is a literal of three bytes under the name of entry 8, `:status`.
                stream, status = int.from_bytes(head[5:]), b"\x08\x03%d" % self.server.status
                self.wfile.write(
                    frame(HEADERS, END_HEADERS, stream, status)
                    + frame(DATA, END_STREAM, stream, b"<html>No</html>")
                )


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuser) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield listener
        listener.shutdown()


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(4_000_000))
    return tmp_path


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (401, "unauthenticated"),
        (403, "permission_denied"),
        (404, "not_found"),
        (413, "too_large"),
        (502, "unavailable"),
    ],
)
def test_a_proxys_status_is_reported_and_the_call_is_sent_once(proxy, folder, status, code):
    arrayctl = Arrayctl(SimpleNamespace(url=f"http://127.0.0.1:{proxy.server_address[1]}"), folder)
    for command in (["ls"], ["put", "x", "x.npy"], ["eval", "x", "x=x.npy"]):
        proxy.status, proxy.requests = status, 0
        says = arrayctl.refusal(*command)
        assert (says.split()[1], f"HTTP {status}" in says, proxy.requests) == (f"{code}:", True, 1), says


def test_every_command_gives_up_on_a_frozen_server(start_server, folder):
    server = start_server()
    os.kill(server.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    arrayctl = Arrayctl(server, folder)
    commands = [
        ["eval", "1"],
        ["eval", "x", "x=x.npy"],
        ["plan", "1"],
        ["put", "x", "x.npy"],
        ["get", "x"],
        ["ls"],
    ]
    # The handshake of TLS, too, is never answered.
    commands.append(["ls", "--server", f"https://{server.address}"])
    for process in [arrayctl.start(*command, "--timeout", "0.2") for command in commands]:
        with process:
            assert process.communicate(timeout=60)[1].startswith(b"arrayctl: deadline_exceeded: "), (
                process.args
            )


def test_a_download_gives_up_on_a_server_that_freezes_midway(start_server, tmp_path):
    server = start_server()
    with Arrayctl(server, tmp_path).start(
        "eval", "arange(10**9)", "--format", "raw", "--timeout", "5"
    ) as process:
        assert process.stdout.read(16) == np.arange(2).tobytes()
        os.kill(server.pid, signal.SIGSTOP)
        assert b"did not finish its answer" in process.communicate(timeout=60)[1]
