"""The Python client gives up on a silent server, and reports what a proxy says."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import arrayd
from harness.client import watch

LARGE = np.ones(4 << 20)


@pytest.fixture
def refusing():
    """`refusing(status)` gives the address of a server that answers so, as a proxy would, without reading."""
    started = []

    def start(status):
        class Handler(BaseHTTPRequestHandler):
            def do_PUT(self):
                self.send_error(status)

            do_POST = do_DELETE = do_PUT

            def log_message(self, *_):
                pass

        started.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=started[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"127.0.0.1:{started[-1].server_port}"

    yield start
    for proxy in started:
        proxy.shutdown()
        proxy.server_close()


@pytest.mark.parametrize("work", [lambda xp: float(xp.arange(3).sum()), lambda xp: xp.asarray(LARGE)])
def test_a_frozen_server_is_given_up_on_without_another_try(start_server, monkeypatch, work):
    server = start_server()
    xp = arrayd.connect(server.url, timeout=1)
    xp.arange(1)
    sent = watch(monkeypatch)
    os.kill(server.pid, signal.SIGSTOP)
    # The signal takes effect a moment later, when every thread has stopped.
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    try:
        with pytest.raises(TimeoutError, match="silent for 2 s") as raised:
            work(xp)
    finally:
        os.kill(server.pid, signal.SIGCONT)
    assert (raised.value.code, len(sent)) == ("deadline_exceeded", 1)
    assert float(xp.arange(3).sum()) == 3


@pytest.mark.parametrize(
    ("status", "kind"),
    [(413, MemoryError), (401, PermissionError), (403, PermissionError), (404, KeyError), (400, ValueError)],
)
@pytest.mark.parametrize("work", [lambda xp: xp.asarray(LARGE), lambda xp: float(xp.asarray(1.0) + 1)])
def test_a_proxys_refusal_is_reported_with_its_status_after_one_try(
    refusing, monkeypatch, work, status, kind
):
    sent = watch(monkeypatch)
    with pytest.raises(kind, match=f"proxy, answered {status}"):
        work(arrayd.connect(refusing(status)))
    assert len(sent) == 1


@pytest.mark.parametrize(("status", "tries"), [(503, 6), (502, 1)])
def test_a_program_that_saves_is_sent_again_only_if_it_cannot_have_run(refusing, monkeypatch, status, tries):
    sent = watch(monkeypatch)
    with pytest.raises(ConnectionError, match=str(status)):
        arrayd.connect(refusing(status)).eval("save('a', 1)")
    assert len(sent) == tries
