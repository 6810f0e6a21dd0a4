"""Every front end reports the version of the workspace."""

import tomllib

from harness import ROOT, rpc
from harness.arrayctl import Arrayctl
from harness.rpc import compute_pb

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def test_the_server_reports_its_version(server, tmp_path):
    assert server.http.get("/v1/version").json() == {"version": VERSION}
    assert server.http.get("/openapi.json").json()["info"]["version"] == VERSION
    with rpc.connect(server) as stubs:
        assert stubs.compute.Version(compute_pb.VersionRequest()).version == VERSION
    assert Arrayctl(server, tmp_path)("version") == f"arrayctl {VERSION}\narrayd {VERSION}\n"
