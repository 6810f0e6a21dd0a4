"""A listing goes on past a mount that cannot be listed, and names it."""

import json
import shutil
import socket

import numpy as np
import pytest
from playwright.sync_api import expect

from harness import flight, rpc
from harness.arrayctl import Arrayctl
from harness.console import Console, chromium
from harness.mounts import names, refused
from harness.rpc import arrays_pb

OTHERS = ["a", "good/x.npy", "lost.not", "z"]


@pytest.fixture
def server(start_server, tmp_path):
    """It has the arrays `OTHERS`, and a mount `lost` whose folder is gone."""
    for mount in ("good", "lost"):
        (tmp_path / mount).mkdir()
        np.save(tmp_path / mount / "x.npy", np.ones(3))
    server = start_server("--mount", f"good={tmp_path / 'good'}", "--mount", f"lost={tmp_path / 'lost'}")
    server.run("save('a', 1); save('lost.not', 1); save('z', 1)")
    assert "unavailable_mounts" not in server.http.get("/v1/arrays").json()
    shutil.rmtree(tmp_path / "lost")
    return server


def test_rest_names_it_on_the_pages_that_it_belongs_on(server):
    def missing(**query):
        page = server.http.get("/v1/arrays", params=query).json()
        return [(each["mount"], each["code"]) for each in page.get("unavailable_mounts", [])]

    assert names(server) == names(server, page_size=1) == OTHERS
    assert missing() == missing(prefix="lo") == missing(page_token="lost.not") == [("lost", "unavailable")]
    assert missing(page_size=1) == missing(prefix="g") == missing(page_token="lost0") == []
    with refused("unavailable", match="folder is gone"):
        names(server, "lost/")


def test_grpc_flight_and_arrayctl_name_it(server, tmp_path):
    with rpc.connect(server) as stubs:
        page = stubs.arrays.List(arrays_pb.ListRequest())
    assert [array.name for array in page.arrays] == OTHERS
    assert [(each.mount, each.code) for each in page.unavailable_mounts] == [("lost", "unavailable")]

    with flight.connect(server) as client:
        *arrays, lost = client.list_flights()
    assert [json.loads(info.app_metadata)["name"] for info in arrays] == OTHERS
    assert (lost.descriptor.path, lost.endpoints) == ([b"lost"], [])
    assert json.loads(lost.app_metadata).items() >= {"mount": "lost", "code": "unavailable"}.items()

    output, errors = Arrayctl(server, tmp_path).run("ls")
    assert [line.split()[0] for line in output.decode().splitlines()] == OTHERS
    assert 'mount "lost" is unavailable' in errors


def test_the_console_names_it(server):
    with chromium() as browser:
        console = Console(browser, server)
        expect(console.page.locator("#arrays button")).to_have_count(len(OTHERS))
        expect(console.page.locator("#arrays .bad")).to_contain_text("“lost” is unavailable")
    assert console.faults == []


def test_buckets_that_never_answer_leave_time_for_the_rest(start_server, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mounts = ["--mount", f"a=s3://one,b=s3://two,z={tmp_path}", "--timeout", "8s"]
        server = start_server(
            *mounts, env={"AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        )
        page = server.http.get("/v1/arrays").json()
    assert [array["name"] for array in page["arrays"]] == ["z/x.npy"]
    assert [each["mount"] for each in page["unavailable_mounts"]] == ["a", "b"]
