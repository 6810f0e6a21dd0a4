"""Who is served: tokens, web pages and TLS, alike on REST, gRPC and Flight."""

import ssl
import subprocess

import grpc
import httpx
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import Server, assert_same, binary, rpc, tool, wire
from harness.arrayctl import Arrayctl
from harness.rpc import arrays_pb
from harness.sockets import dial, read_to_close
from harness.tokens import bearer
from harness.waiting import eventually

READER, WRITER = "s3cret-of-the-reader", "s3cret-of-the-writer"
X = np.arange(3)
SAVE = "save('kept', ones(2))"
APP = "https://app.example.org"


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "tokens"
    path.write_text(f"{READER} read\n{WRITER} write\n")
    return str(path)


@pytest.fixture(scope="module")
def guarded(token_file):
    with Server("--token-file", token_file, "--cors-origin", f"{APP.upper()}:443/,http://[::1]:8") as server:
        yield server
        assert "s3cret" not in server.log


def refusal_to_start(*flags):
    command = [binary("arrayd"), "--listen", "127.0.0.1:0", "--device", "cpu", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode in (1, 2)
    return ended.stderr


def call(server, path, messages, headers):
    with rpc.connect(server) as stubs:
        send = stubs.channel.stream_stream(f"/{path}", lambda message: message.SerializeToString())
        return list(send(iter(messages), metadata=list(headers.items())))


@pytest.fixture
def listing(guarded):
    """Stores `kept` afresh, and gives a way to list every array with its version."""
    guarded.http.put("/v1/arrays/kept?ttl=999", json=[7], headers=bearer(WRITER)).raise_for_status()
    return lambda: guarded.http.get("/v1/arrays", headers=bearer(WRITER)).json()["arrays"]


def test_a_read_token_may_plan_a_save_and_a_near_miss_is_no_token(guarded, listing):
    before = listing()
    assert guarded.http.post("/v1/plan", json={"expr": SAVE}, headers=bearer(READER)).is_success
    for token in (None, READER[:-1], READER + "r"):
        reply = guarded.http.get("/v1/arrays", headers=bearer(token))
        assert (reply.status_code, reply.json()["code"]) == (401, "unauthenticated")
        assert reply.headers["www-authenticate"].startswith("Bearer")
        assert "s3cret" not in reply.text
    late = "n = int(sum(arange(10**6))); np.save('new', [n], ttl=9); n"
    for body in ({"json": {"expr": late}}, {"files": {"expr": SAVE.encode()}}):
        assert guarded.http.post("/v1/run", headers=bearer(READER), **body).status_code == 403
    upload = guarded.http.put("/v1/run?expr=save('kept',x)", content=wire.encode(X), headers=bearer(READER))
    assert upload.status_code == 403
    assert listing() == before


def test_what_is_not_known_to_be_harmless_is_denied(guarded, listing):
    before = listing()
    assert guarded.http.post("/v1/later", headers=bearer(READER)).status_code == 403
    assert guarded.http.get("/v1/later").status_code == 401
    assert guarded.http.put("/healthz").status_code == 401
    assert guarded.http.get("/v1/run", params={"expr": SAVE}, headers=bearer(READER)).status_code == 403
    with rpc.failing() as failure:
        call(guarded, "arrayd.v1.Arrays/Later", [], bearer(READER))
    assert failure.reason == "PERMISSION_DENIED"
    assert listing() == before


def test_the_consoles_files_need_no_token_and_other_sites_may_only_link_to_them(guarded):
    assert [guarded.http.get(path).status_code for path in ("/", "/console/main.js")] == [200, 200]
    assert guarded.http.post("/").status_code == 401
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert guarded.http.get("/", headers=link).status_code == 200
    assert guarded.http.get("/", headers=link | {"sec-fetch-dest": "iframe"}).status_code == 403
    assert guarded.http.get("/v1/run?expr=1", headers=link | bearer(READER)).status_code == 403


def test_health_checks_need_no_token(guarded):
    assert [guarded.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    with rpc.connect(guarded) as stubs:
        health, question = health_pb2_grpc.HealthStub(stubs.channel), health_pb2.HealthCheckRequest()
        assert health.Check(question).status == next(health.Watch(question)).status == 1


@pytest.mark.parametrize(
    ("headers", "status", "reason"),
    [
        ({}, 401, "UNAUTHENTICATED"),
        (bearer(READER), 403, "PERMISSION_DENIED"),
        (bearer(WRITER) | {"origin": "https://elsewhere.example"}, 403, "PERMISSION_DENIED"),
    ],
)
def test_a_refusal_reaches_a_client_that_is_still_uploading(guarded, headers, status, reason):
    assert guarded.http.put("/v1/arrays/big", content=bytes(32 << 20), headers=headers).status_code == status
    with rpc.failing() as failure:
        call(guarded, "arrayd.v1.Arrays/Put", [arrays_pb.PutRequest(data=bytes(1 << 20))] * 32, headers)
    assert failure.reason == reason


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_token_file_is_read_as_people_save_it(start_server, tmp_path, encoding):
    text = "one\tWRITE\r\n\r\n  # José's\r\n \t\r\n  t#wo==   read  # until May\r\none write"
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    server = start_server(env={"ARRAYD_TOKEN_FILE": str(tmp_path / "tokens")})
    values = ["bearer  one", "Bearer t#wo==", "Bearer #", "Bearer", "Basic one", "one"]
    replies = [server.http.patch("/v1/arrays", headers={"authorization": value}) for value in values]
    assert [reply.status_code for reply in replies] == [200, 403, 401, 401, 401, 401]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tokens_options_come_in_any_order(start_server, tmp_path, encoding):
    text = "one Write quota=1.5kB read=b/,c,cd\tNAME=josé prefix=é/,a=#/  # prefix=x\r\n"
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    server = start_server("--token-file", str(tmp_path / "tokens"))
    (own,) = server.http.get("/v1/usage", headers=bearer("one")).json()["tokens"]
    stated = [own[field] for field in ("name", "prefixes", "read_prefixes", "quota_bytes")]
    assert stated == ["josé", ["a=#/", "é/"], ["b/", "c"], 1500]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("# first\n\ns3cret\n", "line 3 "),
        ("write s3cret", "line 1 "),
        ("a read\r\ns3cret admin", "line 2 "),
        ("s3cret read write", "line 1 "),
        ("s3creté read", "line 1 "),
        ("s3cret read\ns3cret write", "line 2 "),
        ("# s3cret write", "no token"),
        ("s3cret write name=a\ns3cret write name=b", "line 2 repeats"),
        ("s3cret write prefix=a/\ns3cret write", "line 2 repeats"),
        ("a write s3cret=1", "word 3"),
        ("a write name=b s3cret", "word 4"),
        ("a write prefix = s3cret", "word 3"),
        ("a write prefix=s3cret prefix=b", "`prefix` twice"),
        ("a write name=", "`name`"),
        ('a write name="s3cret"', "`name`"),
        ("a write prefix=", "is empty"),
        ("a write read=s3cret,", "`read` that is empty"),
        ("a write prefix=s3cret/*", "has a `*`"),
        ("a write prefix='s3cret/'", "in quotes"),
        ("a write prefix=/s3cret", "no name can start"),
        ("a write prefix=s3cret/../", "no name can start"),
        ("a write quota=s3cret", "not a size"),
        ("a write quota=-1", "not a size"),
    ],
)
def test_a_bad_token_file_stops_the_start_and_is_not_quoted(tmp_path, text, says):
    (tmp_path / "tokens").write_text(text)
    said = refusal_to_start("--token-file", tmp_path / "tokens").replace(str(tmp_path), "")
    assert says in said
    assert "s3cret" not in said


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:7117", "origin": "http://localhost:3000"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"host": "rebound.example:7117", "origin": "http://rebound.example:7117"}, 403),
        ({"host": "localhost.example"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"host": "notlocalhost"}, 403),
        ({"host": "localhost:7117", "origin": "http://localhost:7117", "sec-fetch-site": "same-origin"}, 200),
        # A proxy has rewritten Host. Only the browser's own word makes the page the server's.
        ({"origin": APP, "sec-fetch-site": "same-origin"}, 200),
        ({"origin": APP, "sec-fetch-site": "same-site"}, 403),
        ({"origin": APP, "sec-fetch-site": "cross-site"}, 403),
        ({"origin": APP, "sec-fetch-site": "none"}, 403),
        ({"origin": "null", "sec-fetch-site": "same-origin"}, 403),
        (
            {"host": "rebound.example", "origin": "http://rebound.example", "sec-fetch-site": "same-origin"},
            403,
        ),
        ({"sec-fetch-site": "none"}, 200),
        ({"host": "LOCALHOST"}, 200),
        ({"host": "arrays.localhost.:1"}, 200),
        ({"host": "[::1]:7117"}, 200),
    ],
)
def test_pages_from_elsewhere_are_refused(server, headers, status):
    reply = server.http.post("/v1/run", json={"expr": "1"}, headers=headers)
    assert reply.status_code == status
    assert "access-control-allow-origin" not in reply.headers


def test_a_foreign_authority_is_refused_on_grpc(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "rebound.example")]
    with grpc.insecure_channel(server.address, options) as channel, rpc.failing() as failure:
        rpc.Stubs(channel).arrays.List(arrays_pb.ListRequest())
    assert failure.reason == "PERMISSION_DENIED"


def test_a_server_with_tokens_answers_to_any_name(guarded):
    headers = {"host": "arrays.example.org", "origin": "https://arrays.example.org"}
    assert guarded.http.get("/v1/arrays", headers=bearer(READER) | headers).status_code == 200


def test_an_allowed_origin_gets_through_cors(guarded):
    page = {"origin": APP, "sec-fetch-site": "cross-site"}
    question = {"access-control-request-method": "PUT", "access-control-request-headers": "authorization"}
    preflight = guarded.http.options("/v1/arrays/a", headers=page | question)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        204,
        "authorization",
    )
    assert "PUT" in preflight.headers["access-control-allow-methods"]

    reply = guarded.http.get("/v1/run?expr=ones(2)&format=raw", headers=page | bearer(READER))
    exposed = set(reply.headers["access-control-expose-headers"].lower().split(", "))
    assert exposed >= {"etag", *(name for name in reply.headers if name.startswith("arrayd-"))}
    assert reply.headers["vary"] == "accept, origin"

    refused = guarded.http.get("/v1/ops", headers=page)
    assert refused.status_code == 401
    assert {sent.headers["access-control-allow-origin"] for sent in (preflight, reply, refused)} == {APP}
    for other in (f"{APP}.example", f"{APP}:8443", APP.replace("https", "http")):
        assert guarded.http.options("/v1/run", headers={"origin": other} | question).status_code == 403


def test_a_star_allows_every_origin_but_no_foreign_host(start_server):
    server = start_server("--cors-origin", "*")
    assert (
        server.http.get("/v1/arrays", headers={"origin": APP}).headers["access-control-allow-origin"] == APP
    )
    assert server.http.get("/v1/arrays", headers={"host": "rebound.example"}).status_code == 403


@pytest.mark.parametrize("origin", ["app.example.org", f"{APP}/page", "https://*.example.org"])
def test_what_is_no_origin_stops_the_start(origin):
    assert "an origin is like" in refusal_to_start("--cors-origin", origin)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with an authority, `ca`, and the certificate that it signed, `leaf`, each with its key."""
    folder = tmp_path_factory.mktemp("pem")
    new = [tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    leaf = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, more in [("ca", "-addext keyUsage=keyCertSign"), ("leaf", leaf)]:
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*new, *files, *more.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def secure(pem, token_file):
    flags = ["--tls-cert", f"{pem}/leaf.crt", "--tls-key", f"{pem}/leaf.key", "--token-file", token_file]
    with Server(*flags, env={"ARRAYD_STALL": "2s"}) as server:
        yield server


def test_tls_carries_both_protocols_beside_handshakes_that_never_finish(secure, pem):
    with dial(secure) as silent, dial(secure, b"\x16\x03\x01\x02\x00\x01") as halfway:
        trust, x = ssl.create_default_context(cafile=pem / "ca.crt"), np.arange(10**6)
        with httpx.Client(base_url=secure.url, verify=trust, trust_env=False, timeout=120) as http:
            http.put("/v1/arrays/x", content=wire.encode(x), headers=bearer(WRITER)).raise_for_status()
            assert http.get("/v1/arrays").status_code == 401
        credentials = grpc.ssl_channel_credentials((pem / "ca.crt").read_bytes())
        with grpc.secure_channel(secure.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            request = arrays_pb.GetRequest(name="x", encoding="RAW")
            reply = rpc.Stubs(channel).arrays.Get(request, metadata=list(bearer(READER).items()))
            assert rpc.outputs(reply) == {"x": x.tobytes()}
        assert read_to_close(silent) == read_to_close(halfway) == b""


@pytest.mark.parametrize("protocol", ["h2", "http/1.1"])
def test_tls_agrees_on_either_protocol(secure, pem, protocol):
    trust = ssl.create_default_context(cafile=pem / "ca.crt")
    trust.set_alpn_protocols([protocol])
    with trust.wrap_socket(dial(secure), server_hostname="127.0.0.1") as connection:
        assert connection.selected_alpn_protocol() == protocol


@pytest.mark.parametrize(
    ("certificate", "key", "says"),
    [
        ("leaf.crt", "ca.key", "is not the key"),
        ("leaf.key", "leaf.key", "no certificate"),
        ("leaf.crt", "leaf.crt", "no private key"),
        ("absent.crt", "leaf.key", "absent.crt"),
    ],
)
def test_bad_tls_files_stop_the_start(pem, certificate, key, says):
    assert says in refusal_to_start("--tls-cert", pem / certificate, "--tls-key", pem / key)


def test_arrayctl_sends_its_token_over_tls(secure, pem, tmp_path, monkeypatch):
    monkeypatch.setenv("ARRAYD_TOKEN", READER)
    arrayctl, trust = Arrayctl(secure, tmp_path), ["--ca-file", f"{pem}/ca.crt"]
    np.save(tmp_path / "x.npy", X)
    assert "certificate" in arrayctl.refusal("ls")
    assert "no certificate" in arrayctl.refusal("ls", "--ca-file", f"{pem}/ca.key")
    assert "unauthenticated" in arrayctl.refusal("ls", *trust, "--token", "")
    assert "s3cret" not in arrayctl.refusal("ls", *trust, "--token", "s3cret\nmore") + arrayctl("--help")
    assert "permission_denied" in arrayctl.refusal("put", "y", "x.npy", *trust)
    arrayctl("put", "y", "x.npy", *trust, "--token", WRITER)

    # This variable stands in for the system's roots.
    monkeypatch.setenv("SSL_CERT_FILE", f"{pem}/ca.crt")
    Arrayctl(secure, tmp_path)("get", "y", "-o", "y.npy")
    assert_same(np.load(tmp_path / "y.npy"), X)
    eventually(lambda: "Arrays/Get" in secure.log)
    assert "s3cret" not in secure.log
