"""Runs nginx in front of a server, with the configuration that docs/proxy.md gives."""

import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import httpx

from harness.programs import ROOT, tool
from harness.server import Server
from harness.waiting import eventually

# nginx waits a minute by default. Here that is a second, wherever the page does not say otherwise.
SHORT_DEFAULT_SECONDS = 1

_AROUND = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log warn;
events {{}}
http {{
    access_log off;
    {temporary}
    {defaults}
    {site}
}}
"""


@dataclass
class Nginx:
    """A running proxy, and clients that trust it and send the token `secret`."""

    address: str
    folder: Path
    http: httpx.Client
    channel: Any

    @property
    def log(self) -> str:
        """Its warnings and errors."""
        return (self.folder / "error.log").read_text()


@contextmanager
def nginx(server: Server, folder: Path, without: str = "", impatient: bool = False) -> Iterator[Nginx]:
    """A proxy that lacks the directive `without`. If it is `impatient`, its default timeouts are short."""
    folder.mkdir()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [tool("openssl"), *f"{request} {names}".split()], cwd=folder, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"127.0.0.1:{port}"

    (site,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/proxy.md").read_text(), re.DOTALL)
    site = site.replace("127.0.0.1:7117", server.address).replace("listen 443", f"listen {address}")
    site = site.replace("/etc/ssl/arrayd", str(folder))
    if without:
        site, count = re.subn(rf"^ *{without} .*\n", "", site, flags=re.MULTILINE)
        assert count == 1
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    waits = ("proxy_read", "grpc_read", "client_body") if impatient else ()
    configuration = _AROUND.format(
        temporary="".join(f"{kind}_temp_path {kind};" for kind in kinds),
        defaults="".join(f"{wait}_timeout {SHORT_DEFAULT_SECONDS}s;" for wait in waits),
        site=site,
    )
    (folder / "nginx.conf").write_text(configuration)

    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials((folder / "cert.pem").read_bytes()),
        grpc.access_token_call_credentials("secret"),
    )
    with subprocess.Popen(
        [tool("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "error.log"]
    ) as process:
        try:
            eventually(lambda: process.poll() is not None or (folder / "nginx.pid").exists())
            assert process.poll() is None, (folder / "error.log").read_text()
            with (
                httpx.Client(
                    base_url=f"https://{address}",
                    headers={"authorization": "Bearer secret"},
                    verify=ssl.create_default_context(cafile=folder / "cert.pem"),
                    timeout=120,
                    trust_env=False,
                ) as http,
                grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel,
            ):
                yield Nginx(address, folder, http, channel)
        finally:
            process.kill()
