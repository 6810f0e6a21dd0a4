"""Tokens and certificates change while the server runs."""

import os
import signal
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import rpc, tool
from harness.rpc import arrays_pb
from harness.sockets import dial, head, read_to_close
from harness.tokens import bearer, outcome, reload, run, send
from harness.waiting import eventually

ADMIN = "s3cret-admin write\n"
LAB = "s3cret-lab write prefix=lab/ quota=1GB\n"
TEMPORARY = f"/v1/arrays/clients/{'a' * 24}/0"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "tokens").write_text(ADMIN + LAB)
    return tmp_path / "tokens"


@pytest.fixture
def guarded(start_server, path):
    server = start_server("--token-file", str(path))
    yield server
    assert "s3cret" not in server.log


def listing(server, token):
    return outcome(send(server, token, "GET", "/v1/arrays"))


def await_running(server, count):
    line = f"\narrayd_requests_running {count}\n"
    eventually(lambda: line in send(server, "s3cret-admin", "GET", "/metrics").text)


def swap(folder, files):
    """Changes files as Kubernetes does in a mounted Secret: only the link `..data` above them is replaced."""
    version = folder / f"..{len(list(folder.iterdir()))}"
    version.mkdir()
    for name, data in files.items():
        (version / name).write_bytes(data)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


def test_a_reload_applies_to_connections_that_are_open(guarded, path):
    with rpc.connect(guarded) as stubs:
        metadata = list(bearer("s3cret-lab").items())
        stubs.arrays.List(arrays_pb.ListRequest(), metadata=metadata)
        assert [listing(guarded, token) for token in ("s3cret-lab", "s3cret-new")] == [
            "ok",
            "unauthenticated",
        ]
        reload(guarded, path, ADMIN + "s3cret-new read")
        assert [listing(guarded, token) for token in ("s3cret-lab", "s3cret-new")] == [
            "unauthenticated",
            "ok",
        ]
        with rpc.failing() as failure:
            stubs.arrays.List(arrays_pb.ListRequest(), metadata=metadata)
        assert failure.reason == "UNAUTHENTICATED"


def test_an_edit_in_place_needs_no_signal_even_if_size_and_time_stay(guarded, path):
    before = path.stat()
    path.write_text(ADMIN + LAB.replace("s3cret-lab", "s3cret-new"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    eventually(lambda: listing(guarded, "s3cret-new") == "ok")
    assert listing(guarded, "s3cret-lab") == "unauthenticated"


def test_a_swapped_link_above_the_file_is_noticed(start_server, tmp_path):
    swap(tmp_path, {"tokens": b"one read"})
    server = start_server("--token-file", str(tmp_path / "tokens"))
    swap(tmp_path, {"tokens": b"two read"})
    eventually(lambda: listing(server, "two") == "ok")
    assert listing(server, "one") == "unauthenticated"


@pytest.mark.parametrize(
    ("text", "says"), [("s3cret-new write\ns3cret-lab wirte", "line 2 "), ("", "no token")]
)
def test_a_bad_file_keeps_the_old_tokens_until_it_is_mended(guarded, path, text, says):
    reload(guarded, path, text)
    assert says in guarded.log
    tokens = ("s3cret-lab", "s3cret-new", None)
    assert [listing(guarded, token) for token in tokens] == ["ok", "unauthenticated", "unauthenticated"]
    path.unlink()
    eventually(lambda: "No such file" in guarded.log)
    assert listing(guarded, "s3cret-lab") == "ok"
    path.write_text("s3cret-new write")
    eventually(lambda: listing(guarded, "s3cret-new") == "ok")


def test_tokens_from_a_pipe_stay(start_server, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[ADMIN], daemon=True).start()
    server = start_server("--token-file", str(tmp_path / "pipe"))
    os.kill(server.pid, signal.SIGHUP)
    eventually(lambda: "cannot reload the tokens" in server.log)
    assert listing(server, "s3cret-admin") == "ok"


def test_sighup_does_not_stop_a_server_without_files(start_server):
    server = start_server()
    os.kill(server.pid, signal.SIGHUP)
    assert server.run("1 + 1") == 2


def test_temporary_arrays_stay_with_their_token_wherever_its_line_moves(guarded, path):
    send(guarded, "s3cret-lab", "PUT", f"{TEMPORARY}?ttl=600", json=[1]).raise_for_status()
    reload(guarded, path, ADMIN + "s3cret-new write\ns3cret-lab write name=renamed prefix=elsewhere/")
    outcomes = [outcome(send(guarded, token, "GET", TEMPORARY)) for token in ("s3cret-lab", "s3cret-new")]
    assert outcomes == ["ok", "not_found"]


TAKEN_AWAY = [
    ("", "unauthenticated"),
    ("s3cret-lab read prefix=lab/ quota=1GB", "permission_denied"),
    ("s3cret-lab write prefix=lab/y quota=1GB", "permission_denied"),
    ("s3cret-lab write prefix=lab/ quota=1kB", "permission_denied"),
]


@pytest.mark.parametrize(("line", "code"), TAKEN_AWAY)
def test_taking_rights_away_ends_programs_uploads_long_polls_and_streams(guarded, path, line, code):
    version = send(guarded, "s3cret-lab", "PUT", "/v1/arrays/lab/x", json=[1]).json()["version"]
    upload = head(
        "PUT",
        "/v1/arrays/lab/x",
        "Authorization: Bearer s3cret-lab",
        "Content-Length: 3",
        "Connection: close",
    )
    with (
        rpc.connect(guarded) as stubs,
        ThreadPoolExecutor() as pool,
        dial(guarded, upload + b"[2") as uploading,
    ):
        changes = stubs.arrays.Watch(
            arrays_pb.WatchRequest(name="lab/x"), metadata=[*bearer("s3cret-lab").items()]
        )
        assert next(changes).version == version
        poll = pool.submit(send, guarded, "s3cret-lab", "GET", f"/v1/metadata/lab/x?after_version={version}")
        program = pool.submit(run, guarded, "s3cret-lab", "while True: pass")
        await_running(guarded, 4)
        reload(guarded, path, ADMIN + line)
        assert [outcome(request.result()) for request in (poll, program)] == [code, code]
        with rpc.failing() as failure:
            next(changes)
        assert failure.reason == code.upper()
        uploading.sendall(b"]")
        assert code.encode() in read_to_close(uploading)
    assert send(guarded, "s3cret-admin", "GET", "/v1/metadata/lab/x").json()["version"] == version


def test_revoking_a_token_cuts_its_download_short(guarded, path):
    with guarded.http.stream(
        "GET", "/v1/run?expr=zeros(2**27)&format=raw", headers=bearer("s3cret-lab")
    ) as reply:
        pieces = reply.iter_raw()
        next(pieces)
        reload(guarded, path, ADMIN)
        with pytest.raises(httpx.TransportError):
            list(pieces)


def test_giving_more_rights_disturbs_no_stream(guarded, path):
    send(guarded, "s3cret-lab", "PUT", "/v1/arrays/lab/x", json=[1]).raise_for_status()
    with rpc.connect(guarded) as stubs:
        changes = stubs.arrays.Watch(
            arrays_pb.WatchRequest(name="lab/x"), metadata=[*bearer("s3cret-lab").items()]
        )
        next(changes)
        reload(guarded, path, "s3cret-lab write name=lab prefix=la,more/ quota=2GB\n" + ADMIN)
        version = send(guarded, "s3cret-lab", "PUT", "/v1/arrays/lab/x", json=[2]).json()["version"]
        assert next(changes).version == version
        reload(guarded, path, ADMIN)
        with rpc.failing() as failure:
            next(changes)
        assert failure.reason == "UNAUTHENTICATED"


def new_certificate():
    """The PEM files of a certificate that signs itself."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout -"
    made = subprocess.run([tool("openssl"), *new.split()], check=True, capture_output=True).stdout
    start = made.index(b"-----BEGIN CERTIFICATE")
    return {"key": made[:start], "crt": made[start:]}


def test_a_new_certificate_is_served_and_one_without_its_key_is_not(start_server, tmp_path):
    old, new = new_certificate(), new_certificate()
    swap(tmp_path, old)
    server = start_server("--tls-cert", str(tmp_path / "crt"), "--tls-key", str(tmp_path / "key"))
    host, port = server.address.split(":")

    def served():
        return ssl.get_server_certificate((host, int(port))).encode()

    trust = ssl.create_default_context(cadata=old["crt"].decode())
    with trust.wrap_socket(dial(server), server_hostname="localhost") as earlier:
        swap(tmp_path, {"crt": new["crt"], "key": old["key"]})
        eventually(lambda: "keeping the old certificate" in server.log)
        assert "is not the key" in server.log
        assert served() == old["crt"]
        swap(tmp_path, new)
        eventually(lambda: served() == new["crt"])
        earlier.sendall(head("GET", "/healthz"))
        assert earlier.recv(100).startswith(b"HTTP/1.1 200")
