"""Quotas, and what the usage, the metrics and the log say about each token."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from harness import rpc, wire
from harness.tokens import bearer, outcome, reload, run, send
from harness.waiting import eventually

TOKENS = """
s3cret-admin write name=admin
s3cret-lab write name=lab prefix=lab/,out/lab/,lab/nested/ read=common/ quota=1MiB
s3cret-other write name=other prefix=other/
s3cret-scraper read
s3cret-guest write read=common/
"""
FOLDER = f"clients/{'b' * 24}/"
THIRD = 330_000


@pytest.fixture(params=["memory", "durable"])
def guarded(request, start_server, tmp_path):
    (tmp_path / "tokens").write_text(TOKENS)
    (tmp_path / "out").mkdir()
    flags = [
        "--token-file",
        str(tmp_path / "tokens"),
        "--log-format",
        "json",
        "--mount-edit",
        f"out={tmp_path}/out",
    ]
    server = start_server(
        *flags, *(["--data-dir", str(tmp_path / "data")] if request.param == "durable" else [])
    )
    yield server
    assert "s3cret" not in server.log


def put(server, who, target, size=THIRD, method="PUT"):
    body = wire.encode(np.zeros(size, np.uint8))
    return outcome(send(server, f"s3cret-{who}", method, f"/v1/arrays/{target}", content=body))


def usage(server, who):
    return send(server, f"s3cret-{who}", "GET", "/v1/usage").raise_for_status().json()["tokens"]


def samples(server, who):
    """Each value, by its metric's name and the values of its labels."""
    text = send(server, f"s3cret-{who}", "GET", "/metrics").text
    assert text.index("# EOF\n") == len(text) - len("# EOF\n")
    found = re.findall(r"^(\w+)(.*) (\S+)$", text, re.MULTILINE)
    return {(name, *re.findall(r'"(.*?)"', labels)): float(value) for name, labels, value in found}


def logged(server, reply):
    def lines():
        return [
            json.loads(line) for line in server.log.split("\n")[:-1] if reply.headers["x-request-id"] in line
        ]

    eventually(lines)
    return lines()[0]


def test_a_quota_counts_what_is_under_the_prefixes_and_the_temporary_arrays(guarded):
    assert [put(guarded, "admin", name) for name in ("lab/nested/a", "common/a", "other/a")] == ["ok"] * 3
    assert put(guarded, "other", f"clients/{'c' * 24}/0?ttl=600") == "ok"
    assert [put(guarded, "lab", name) for name in ("lab/b", f"{FOLDER}0?ttl=600")] == ["ok"] * 2
    (own,) = usage(guarded, "lab")
    assert (own["stored_arrays"], own["stored_bytes"]) == (3, pytest.approx(3 * THIRD, rel=0.02))

    for name in ("lab/c", "lab/c?ttl=600", f"{FOLDER}1?ttl=600"):
        assert put(guarded, "lab", name) == "storage_full"
    assert put(guarded, "lab", "lab/b?append", method="PATCH") == "storage_full"
    many = "for i in range(40): save(f'lab/n{i}', zeros(10**4, uint8))\n0"
    for expr in (many, f"save('lab/b', zeros({THIRD}, uint8), append=True)"):
        assert outcome(run(guarded, "s3cret-lab", expr)) == "storage_full"
    assert usage(guarded, "lab")[0]["stored_bytes"] == own["stored_bytes"]

    assert put(guarded, "lab", "lab/b") == "ok"
    assert outcome(run(guarded, "s3cret-lab", "save('lab/b', uint8(1), at=s_[:10])")) == "ok"
    send(guarded, "s3cret-lab", "DELETE", f"/v1/arrays?prefix={FOLDER}").raise_for_status()
    assert put(guarded, "lab", "lab/c") == "ok"


def test_writers_that_race_do_not_pass_the_quota(guarded):
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda number: put(guarded, "lab", f"lab/{number}"), range(12)))
    assert sorted(outcomes) == ["ok"] * 3 + ["storage_full"] * 9


def test_a_token_that_is_past_its_quota_can_still_shrink_and_delete(guarded):
    assert put(guarded, "admin", "lab/a", 4 << 20) == put(guarded, "admin", "lab/b") == "ok"
    assert put(guarded, "lab", "lab/c", 1) == "storage_full"
    assert put(guarded, "lab", "lab/b", 1) == "ok"
    assert outcome(send(guarded, "s3cret-lab", "DELETE", "/v1/arrays/lab/a")) == "ok"


def test_a_quota_cannot_be_dodged_by_a_mount_by_labels_or_by_programs(guarded, tmp_path):
    assert put(guarded, "admin", "out/lab/a", 1) == "ok"
    assert put(guarded, "lab", "out/lab/b", 1) == "permission_denied"
    assert put(guarded, "lab", "out/lab/a?append", 1, "PATCH") == "permission_denied"
    assert put(guarded, "lab", "out/lab/a?overwrite", 1) == "permission_denied"
    assert outcome(send(guarded, "s3cret-lab", "GET", "/v1/arrays/out/lab/a")) == "ok"

    text = "x" * 30_000
    labelled = [
        outcome(run(guarded, "s3cret-lab", f"save('lab/{i}', 0, attrs={{'a': '{text}'}})")) for i in range(40)
    ]
    assert (labelled[0], labelled[-1]) == ("ok", "storage_full")
    program = {"expr": f"1 # {text * 2}", "inputs": {}}
    assert outcome(send(guarded, "s3cret-lab", "PUT", "/v1/programs/lab/p", json=program)) == "storage_full"


def test_only_an_unconfined_write_token_sees_the_usage_of_others(guarded):
    assert put(guarded, "lab", "lab/a") == put(guarded, "admin", "common/a") == "ok"
    assert put(guarded, "lab", "other/a", 1) == "permission_denied"
    eventually(lambda: usage(guarded, "admin")[1]["requests"] == 2)
    everyone = usage(guarded, "admin")
    assert [(one["name"], one["right"], one["stored_arrays"]) for one in everyone] == [
        ("admin", "write", 2),
        ("lab", "write", 1),
        ("other", "write", 0),
        (None, "read", 2),
        (None, "write", 0),
    ]
    lab = everyone[1]
    assert (lab["prefixes"], lab["read_prefixes"], lab["quota_bytes"]) == (
        ["lab/", "out/lab/"],
        ["common/"],
        1 << 20,
    )
    assert lab["received_bytes"] > THIRD > lab["sent_bytes"] > 0
    with rpc.connect(guarded) as stubs:
        request = grpc.protos("arrayd/v1/usage.proto").UsageRequest()
        (own,) = stubs.compute.Usage(request, metadata=[*bearer("s3cret-lab").items()]).tokens
    as_text = {key: str(value) if isinstance(value, int) else value for key, value in lab.items()}
    assert MessageToDict(own, preserving_proto_field_name=True) == as_text
    assert [len(usage(guarded, who)) for who in ("lab", "scraper", "guest")] == [1, 1, 1]


def test_a_server_without_tokens_has_one_usage(start_server):
    server = start_server()
    server.put("a", np.zeros(3))
    (own,) = server.http.get("/v1/usage").json()["tokens"]
    assert (own["name"], own["right"], own["prefixes"], own["stored_arrays"]) == (None, "write", [], 1)


def test_metrics_name_the_tokens_and_a_confined_one_gets_only_its_own(guarded, tmp_path):
    assert [put(guarded, "lab", name) for name in ("lab/a", "other/a")] == ["ok", "permission_denied"]
    refused = ("arrayd_token_requests_total", "lab", "permission_denied")
    eventually(lambda: samples(guarded, "scraper").get(refused) == 1)
    everything = samples(guarded, "scraper")
    assert everything["arrayd_stored_arrays",] == everything["arrayd_token_stored_arrays", "lab"] == 1
    assert everything["arrayd_token_quota_bytes", "lab"] == 1 << 20
    assert everything["arrayd_token_stored_bytes", "lab"] == usage(guarded, "lab")[0]["stored_bytes"]
    assert {key[1:2] for key in samples(guarded, "lab")} == {("lab",)}
    assert samples(guarded, "guest") == {}

    reload(
        guarded, tmp_path / "tokens", "s3cret-scraper read\ns3cret-2 write name=lab\ns3cret-3 read name=lab"
    )
    after = samples(guarded, "scraper")
    assert after[refused] == 1
    assert {key[1] for key in after if key[0].startswith("arrayd_token_")} == {"lab"}


def test_the_log_names_the_token_and_what_it_changed(guarded):
    def line(reply):
        return [logged(guarded, reply).get(field) for field in ("token", "changed", "changed_count")]

    def saving(expr):
        return line(run(guarded, "s3cret-lab", expr))

    assert saving("save('lab/a', [1]); save('lab/b', 2)") == ["lab", '["lab/a", "lab/b"]', 2]
    assert saving("save('lab/a', [1], append=True)") == ["lab", '["lab/a"]', 1]
    assert saving("load('lab/a')") == saving("save('lab/c', 1); save('other/c', 1)") == ["lab", None, None]
    assert saving(f"save('{FOLDER}0', 1, ttl=9)") == ["lab", None, 1]
    assert saving("save('lab/\" token=x\u2028', 1)") == ["lab", '["lab/\\" token=x\\u{2028}"]', 1]
    _, names, count = saving("for i in range(100): save(f'lab/n{i}', i)\n0")
    assert (len(json.loads(names)), count) == (16, 100)
    assert line(send(guarded, "s3cret-admin", "DELETE", "/v1/arrays?prefix=lab/b")) == [
        "admin",
        '["lab/b"]',
        1,
    ]
    assert line(send(guarded, "s3cret-admin", "DELETE", "/v1/arrays/lab/a")) == ["admin", '["lab/a"]', 1]
    for method in ("PUT", "DELETE"):
        reply = send(guarded, "s3cret-admin", method, "/v1/arrays/out/a", json=[1])
        assert line(reply) == ["admin", '["out/a"]', 1]
        reply = send(guarded, "s3cret-admin", method, "/v1/programs/p", json={"expr": "1"})
        assert line(reply) == ["admin", '["p"]', 1]
    assert line(send(guarded, "s3cret-unknown", "GET", "/v1/arrays")) == [None, None, None]
    assert FOLDER not in guarded.log
