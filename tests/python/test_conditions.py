"""If-Match and If-None-Match, as RFC 9110 defines them. `V` stands for the array's version."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import assert_same

_NUMBERS = itertools.count()

# The headers, and the status that a read and a write get if the condition fails.
HOLDS = (None, None)
CASES = [
    ({"If-Match": "*"}, *HOLDS),
    ({"If-Match": '"V"'}, *HOLDS),
    ({"If-Match": '"a,b", W/"V" ,, "V"'}, *HOLDS),
    ({"If-Match": '"1"'}, 409, 409),
    ({"If-Match": 'W/"V"'}, 412, 412),
    ({"If-Match": '"0V"'}, 412, 412),
    ({"If-Match": '"other"'}, 412, 412),
    ({"If-Match": '"1", "2"'}, 412, 412),
    ({"If-None-Match": '"1", W/"other"'}, *HOLDS),
    ({"If-None-Match": "*"}, 304, 412),
    ({"If-None-Match": '"V"'}, 304, 412),
    ({"If-None-Match": '"1", W/"V"'}, 304, 412),
    ({"If-Match": "*", "If-None-Match": '"V"'}, 304, 412),
    ({"If-Match": '"V"', "If-None-Match": "*"}, 304, 412),
    ({"If-Match": '"other"', "If-None-Match": '"V"'}, 412, 412),
]


@pytest.fixture
def name():
    return f"conditions/{next(_NUMBERS)}"


@pytest.mark.parametrize(("headers", "on_read", "on_write"), CASES, ids=str)
def test_conditions_on_an_array_that_exists(server, name, headers, on_read, on_write):
    def send(method, route="arrays", **options):
        tag = server.http.put(f"/v1/arrays/{name}", json=[1, 2]).headers["etag"]
        filled = {header: value.replace("V", tag.strip('"')) for header, value in headers.items()}
        return server.http.request(method, f"/v1/{route}/{name}", headers=filled, **options), tag

    for method, route in itertools.product(["GET", "HEAD"], ["arrays", "metadata"]):
        reply, tag = send(method, route)
        assert reply.status_code == (on_read or 200)
        if reply.status_code < 400:
            assert reply.headers["etag"] == tag
            assert bool(reply.content) == (method == "GET" and not on_read)
    reply, _ = send("PUT", json=[3])
    assert (reply.status_code, reply.json().get("code")) == (on_write or 200, on_write and "conflict")
    assert_same(server.get(name), np.array([1, 2] if on_write else [3]))
    assert send("DELETE")[0].status_code == (on_write or 204)
    assert server.http.get(f"/v1/metadata/{name}").status_code == (200 if on_write else 404)


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"If-Match": "*"}, 412), ({"If-None-Match": "*"}, 200), ({"If-None-Match": '"0"'}, 200)],
    ids=str,
)
def test_conditions_on_a_new_name(server, name, headers, status):
    for method in ("GET", "DELETE"):
        assert server.http.request(method, f"/v1/arrays/{name}", headers=headers).status_code == 404
    assert server.http.put(f"/v1/arrays/{name}", json=1, headers=headers).status_code == status


def test_lines_of_a_header_add_up_and_other_faults_come_first(server, name):
    tag = server.http.put(f"/v1/arrays/{name}", json=[1, 2]).headers["etag"]
    lines = [("If-None-Match", '"1"'), ("If-None-Match", tag)]
    reply = server.http.get(f"/v1/arrays/{name}", headers=lines)
    assert (reply.status_code, reply.headers["vary"].lower().split(",")[0]) == (304, "accept")
    assert server.http.get(f"/v1/arrays/{name}?slice=5", headers=lines).json()["code"] == "out_of_bounds"


@pytest.mark.parametrize("value", ['"1', "tag", '*, "1"', '"1" "2"', "W/", ""])
def test_a_malformed_condition_is_refused(server, name, value):
    for header in ("If-Match", "If-None-Match"):
        reply = server.http.put(f"/v1/arrays/{name}", json=1, headers={header: value})
        assert (reply.status_code, header in reply.json()["detail"]) == (400, True)


def test_conditions_hold_at_the_commit(start_server, tmp_path):
    server = start_server("--data-dir", str(tmp_path))

    def statuses(headers):
        with ThreadPoolExecutor(6) as pool:
            replies = pool.map(lambda n: server.http.put("/v1/arrays/a", json=n, headers=headers), range(6))
        return sorted(reply.status_code for reply in replies)

    assert statuses({"If-None-Match": "*"}) == [200, *[412] * 5]
    assert statuses({"If-Match": "*"}) == [200] * 6
    tag = server.http.get("/v1/metadata/a").headers["etag"]
    assert statuses({"If-Match": f'"1", {tag}'}) == [200, *[412] * 5]


def test_conditions_on_a_mounted_array(out):
    url, http = f"/v1/arrays/{out.prefix}a.zarr", out.server.http
    assert [http.put(url, json=[1], headers={"If-None-Match": "*"}).status_code for _ in range(2)] == [
        200,
        412,
    ]
    assert http.put(url, json=[2], headers={"If-Match": "*"}).status_code == 409
    assert http.get(url, headers={"If-None-Match": http.get(url).headers["etag"]}).status_code == 304
    assert http.delete(url, headers={"If-None-Match": "*"}).status_code == 403


def test_a_deletion_by_prefix_refuses_a_condition_that_it_could_not_check(server):
    server.http.put("/v1/arrays/conditions/kept", json=[1]).raise_for_status()
    reply = server.http.delete("/v1/arrays?prefix=conditions/kept", headers={"If-Match": '"5"'})
    assert (reply.json()["code"], server.get("conditions/kept").tolist()) == ("invalid_argument", [1])
