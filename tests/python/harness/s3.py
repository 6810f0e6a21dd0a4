"""A real S3 server on loopback, SeaweedFS, and a client that knows only its dummy keys."""

import hashlib
import hmac
import json
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote
from xml.etree import ElementTree

import httpx

from harness.programs import tool
from harness.waiting import eventually

PRIVATE, PUBLIC = "private", "public"
REGION = "us-east-1"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}

_IDENTITIES = [
    {
        "name": "tests",
        "credentials": [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}],
        "actions": ["Admin", "Read", "List", "Write"],
    },
    {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
]
_TRIES = 10
_SERVICES = ("master", "volume", "filer", "s3")


class S3:
    """A server with two buckets: `PRIVATE` takes `KEYS`, and anyone may read `PUBLIC`.

    A path is a bucket and a key, joined by a slash.
    """

    def __init__(self) -> None:
        weed = tool("weed")
        self._folder = tempfile.TemporaryDirectory(prefix="s3-")
        folder = Path(self._folder.name)
        (folder / "identities.json").write_text(json.dumps({"identities": _IDENTITIES}))
        self._ports = _free_ports([f"{each}.port{kind}" for each in _SERVICES for kind in ("", ".grpc")])
        options = {
            **self._ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "identities.json",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        self._log = folder / "log"
        with self._log.open("wb") as log:
            command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
            self._process = subprocess.Popen(
                command, cwd=folder, env={}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.address = f"127.0.0.1:{self._ports['s3.port']}"
        self._http = httpx.Client(base_url=f"http://{self.address}", timeout=60, trust_env=False)

    def __enter__(self) -> Self:
        try:
            eventually(self._is_listening)
            for bucket in (PRIVATE, PUBLIC):
                self._call("PUT", bucket)
                # Too large to be kept with the metadata, so that the bucket gets its volumes now.
                self.put(f"{bucket}/first", bytes(1 << 20))
                self.delete(f"{bucket}/first")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()
        # No option moves these.
        for each in _SERVICES:
            Path(f"/tmp/seaweedfs-{each}-grpc-{self._ports[f'{each}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def put(self, path: str, data: bytes) -> None:
        self._call("PUT", path, data)

    def get(self, path: str) -> bytes:
        return self._call("GET", path)

    def delete(self, path: str) -> None:
        self._call("DELETE", path)

    def keys_under(self, path: str, start: str = "") -> list[str]:
        """Every key below `path` that begins with `start`, relative to it."""
        bucket, _, prefix = f"{path}/".partition("/")
        keys: list[str] = []
        query = {"list-type": "2", "prefix": prefix + start}
        while True:
            page = ElementTree.fromstring(self._call("GET", bucket, query=query))
            keys += [(key.text or "").removeprefix(prefix) for key in page.iterfind("{*}Contents/{*}Key")]
            if not (token := page.findtext("{*}NextContinuationToken")):
                return keys
            query["continuation-token"] = token

    def upload(self, folder: Path, path: str) -> None:
        """Copies a folder's files to below `path`."""
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{path}/{file.relative_to(folder)}", file.read_bytes())

    def download(self, path: str, folder: Path) -> None:
        """Copies what is below `path` to a folder."""
        for key in self.keys_under(path):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.get(f"{path}/{key}"))

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"SeaweedFS did not start:\n{self._log_tail()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["s3.port"])) == 0

    def _call(self, method: str, path: str, body: bytes = b"", query: Mapping[str, str] = {}) -> bytes:
        target = f"/{quote(path)}"
        pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        headers = _signed(method, self.address, target, pairs, body)
        url = f"{target}?{pairs}" if pairs else target
        # It listens before its volumes are ready, and on a busy machine that can take long.
        for _ in range(_TRIES):
            reply = self._http.request(method, url, content=body, headers=headers)
            if not reply.is_server_error:
                return reply.raise_for_status().content
            time.sleep(1)
        raise RuntimeError(f"SeaweedFS failed:\n{self._log_tail()}")

    def _log_tail(self) -> str:
        return self._log.read_text(errors="replace")[-4000:]


def _free_ports(names: list[str]) -> dict[str, int]:
    """Ports below those that the system hands out, which another test could get before SeaweedFS does."""

    def is_free(port: int) -> bool:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            return False
        return True

    ports = random.SystemRandom().sample(range(20_000, 30_000), 100)
    return dict(zip(names, filter(is_free, ports), strict=False))


def _signed(method: str, host: str, target: str, query: str, body: bytes) -> dict[str, str]:
    """A request's headers under Signature Version 4. An SDK would bring its search for credentials along."""
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
    lines = [
        method,
        target,
        query,
        *(f"{name}:{value}" for name, value in headers.items()),
        "",
        names,
        digest,
    ]
    claim = ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(lines).encode()).hexdigest()]
    signature = f"AWS4{KEYS['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope.split("/"), "\n".join(claim)]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={KEYS['AWS_ACCESS_KEY_ID']}/{scope}, SignedHeaders={names}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {fields}, Signature={signature.hex()}"}
