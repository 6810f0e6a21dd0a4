"""After a crash or a failure, a request's saves all stand or none does, and their names are free."""

import contextlib
import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from harness import Refusal, Server, assert_same, stores
from harness.mounts import names, refused
from harness.proxy import Fault
from harness.s3 import KEYS, PRIVATE, REGION
from harness.waiting import eventually

X = np.arange(6)


@pytest.fixture
def bucket():
    return f"{PRIVATE}/{uuid.uuid4().hex}"


@pytest.fixture
def serve(proxy, bucket, tmp_path):
    """`serve(*flags)` starts a server with two writable mounts: `s3`, and `disk` at `tmp_path / "disk"`."""
    (tmp_path / "disk").mkdir()
    mounts = ["--mount-rw", f"s3=s3://{bucket},disk={tmp_path / 'disk'}", "--threads", "2"]
    env = {"AWS_ENDPOINT_URL": proxy.url, "AWS_REGION": REGION, **KEYS}
    return lambda *flags: Server(*mounts, *flags, env=env)


def saves(*arrays):
    return "; ".join(f"save('{name}', arange(6))" for name in arrays)


def is_change(request):
    return request.method in ("PUT", "POST", "DELETE")


def kill_at(proxy, server, is_the_moment):
    """Kills the server in place of passing on the first such request, or any later one."""
    has_come = False

    def rule(request):
        nonlocal has_come
        has_come = has_come or is_the_moment(request)
        if has_come:
            server.kill()
        return Fault.HANG_UP if has_come else None

    proxy.rule = rule


def send(server, expr):
    """Whether the server lived to answer."""
    with contextlib.suppress(httpx.TransportError):
        server.run(expr)
        return True
    return False


def leftovers(s3, bucket, tmp_path):
    """The keys and files that are not part of any array."""
    files = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")]
    return [name for name in s3.keys_under(bucket) + files if "arrayd-draft" in name or "pending" in name]


@pytest.mark.parametrize(
    "places",
    [["s3/N.zarr/a", "s3/N.zarr/b"], ["disk/N.zarr/a", "s3/N.zarr/b", "durable/N"]],
    ids=["s3", "mixed"],
)
def test_a_kill_before_any_change_to_s3_leaves_all_saves_or_none(s3, proxy, serve, bucket, tmp_path, places):
    flags = ["--data-dir", str(tmp_path / "data")] if "durable/N" in places else []
    outcomes = []
    for step in range(40):
        arrays = sorted(place.replace("N", str(step)) for place in places)
        with serve(*flags) as server:
            changes = itertools.count()
            kill_at(proxy, server, lambda sent: is_change(sent) and next(changes) == step)  # noqa: B023
            if send(server, saves(*arrays)):
                break
        proxy.mend()
        with serve(*flags) as server:
            standing = [name for name in names(server) if name in arrays]
            assert standing in ([], arrays)
            outcomes.append(bool(standing))
            if not standing:
                server.run(saves(*arrays))
            for name in arrays:
                assert_same(server.get(name), X)
            eventually(lambda: not leftovers(s3, bucket, tmp_path))
    else:
        raise AssertionError("the request never ended")
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


@pytest.mark.parametrize("durable", [False, True])
def test_a_kill_while_a_folder_is_published_is_undone_by_the_next_start(tmp_path, durable):
    arrays = [*(f"out/d.zarr/{number:03}" for number in range(200)), "stored"]
    # On a busy machine the kill may come too late.
    for attempt in range(20):
        out = tmp_path / f"out{attempt}"
        out.mkdir()
        flags = ["--mount-rw", f"out={out}", *(["--data-dir", f"{out}-data"] if durable else [])]
        with Server(*flags) as server, ThreadPoolExecutor(1) as pool:
            sent = pool.submit(send, server, saves(*arrays))
            while not (out / "d.zarr/000").exists() and not sent.done():
                pass
            server.kill()
        if not (out / "d.zarr/199").exists():
            break
    assert (out / "d.zarr/000").exists()
    with Server(*flags) as server:
        assert names(server) == []
        eventually(lambda: 'removed the draft of ["out/d.zarr/000"' in server.log)
        assert list(out.iterdir()) == []
        server.run(saves(*arrays))
        assert names(server) == arrays


@pytest.mark.parametrize("mount", ["s3", "disk"])
def test_a_second_server_spares_a_running_save_and_clears_an_ended_one(
    s3, proxy, serve, bucket, tmp_path, mount
):
    stores.write(tmp_path / "source", X, (6,))
    s3.upload(tmp_path / "source", f"{bucket}/source")
    proxy.fail_from_chunk(1, Fault.STALL)
    with serve() as first, ThreadPoolExecutor(1) as pool:
        pool.submit(send, first, f"save('{mount}/d.zarr/a', load('s3/source'), dims=['x'])")
        eventually(proxy.chunk_gets)
        draft = leftovers(s3, bucket, tmp_path)
        with serve() as second:
            second.run(saves(f"{mount}/other"))
            eventually(lambda: leftovers(s3, bucket, tmp_path) == draft != [])
            first.kill()
            first.exit_status()
            proxy.mend()
            second.run(f"save('{mount}/d.zarr/a', arange(3), dims=['x'])")
            assert_same(second.get(f"{mount}/d.zarr/a"), np.arange(3))
            eventually(lambda: f'removed the draft of ["{mount}/d.zarr/a"]' in second.log)
            eventually(lambda: not leftovers(s3, bucket, tmp_path))


def test_a_server_on_another_machine_is_waited_for_until_its_lease_ends(s3, proxy, serve, bucket):
    with serve() as server:
        kill_at(proxy, server, lambda sent: sent.method == "PUT" and sent.path.endswith("/b/zarr.json"))
        assert not send(server, saves("s3/a", "s3/b"))
    proxy.mend()
    keys = s3.keys_under(bucket)
    assert "a/zarr.json" in keys
    (record,) = (f"{bucket}/{key}" for key in keys if key.startswith(".arrayd-draft"))
    document = json.loads(s3.get(record))
    document["process"]["scope"] = "elsewhere"
    s3.put(record, json.dumps(document).encode())
    with serve() as server:
        with refused("deadline_exceeded"):
            server.request({"expr": "load('s3/a')", "timeout": 0.5})
        assert s3.keys_under(bucket) == keys
        with refused("not_found"):
            server.get("s3/a")
        server.run(saves("s3/a", "s3/b"))


@pytest.mark.parametrize("trouble", ["slow", "failing"])
def test_a_name_is_free_again_after_a_troubled_clean_up(s3, proxy, serve, bucket, tmp_path, trouble):
    save, is_over = "save('s3/a', arange(6), chunks=2)", threading.Event()

    def rule(request):
        if request.method in ("POST", "DELETE"):
            return Fault.FORBID if trouble == "failing" else is_over.wait(120) and None
        return Fault.FORBID if request.path.endswith("/c/1") else None

    with serve() as server:
        proxy.rule = rule
        with pytest.raises(Refusal, match="403"):
            server.run(save)
        eventually(lambda: '["s3/a"] is ' in server.log)
        assert "a/.arrayd-draft" in s3.keys_under(bucket)
        proxy.mend()
        is_over.set()
        server.run(save)
        assert_same(server.get("s3/a"), X)
        eventually(lambda: not leftovers(s3, bucket, tmp_path))


def test_a_failed_clean_up_is_tried_again_unasked(s3, proxy, serve, bucket):
    with serve() as server:
        proxy.rule = lambda sent: Fault.FORBID if sent.is_chunk or sent.method in ("POST", "DELETE") else None
        with pytest.raises(Refusal, match="403"):
            server.run(saves("s3/a"))
        proxy.mend()
        eventually(lambda: 'removed the draft of ["s3/a"]' in server.log)
        assert s3.keys_under(bucket) == []


def test_a_draft_whose_record_is_lost_does_not_block_its_name(s3, proxy, serve, bucket):
    with serve() as server:
        kill_at(proxy, server, lambda sent: sent.path.endswith("/a/zarr.json") and sent.method == "PUT")
        assert not send(server, "save('s3/a', ones(9), chunks=2)")
    proxy.mend()
    (record,) = (key for key in s3.keys_under(bucket) if key.startswith(".arrayd-draft"))
    s3.delete(f"{bucket}/{record}")
    with serve() as server:
        server.run(saves("s3/a"))
        eventually(lambda: sorted(s3.keys_under(bucket)) == ["a/c/0", "a/zarr.json"])
        assert_same(server.get("s3/a"), X)


def test_an_array_that_another_program_made_meanwhile_is_not_removed(s3, proxy, serve, bucket, tmp_path):
    stores.write(tmp_path / "theirs", -X, (6,))

    def rule(request):
        if request.method == "PUT" and request.path.endswith("/a/zarr.json"):
            s3.upload(tmp_path / "theirs", f"{bucket}/a")

    with serve() as server:
        proxy.rule = rule
        with refused("conflict"):
            server.run(saves("s3/a"))
        eventually(lambda: not leftovers(s3, bucket, tmp_path))
        assert_same(server.get("s3/a"), -X)


@pytest.mark.parametrize("mount", ["s3", "disk"])
def test_of_racing_servers_only_those_that_agree_on_a_length_save(s3, serve, bucket, tmp_path, mount):
    def saves_length(server, group, number):
        try:
            server.run(f"save('{mount}/{group}/a{number}', ones({2 + number % 3}), dims=['x'])")
        except Refusal as refusal:
            if refusal.code != "conflict":
                raise
            return None
        return 2 + number % 3

    with serve() as one, serve() as other, ThreadPoolExecutor(6) as pool:
        for group in (f"{number}.zarr" for number in range(4)):
            (length,) = set(pool.map(saves_length, [one, other] * 3, [group] * 6, range(6))) - {None}
            eventually(lambda: not leftovers(s3, bucket, tmp_path))
            s3.download(f"{bucket}/{group}", tmp_path / "s3" / group)
            assert stores.dataset(tmp_path / mount / group).sizes == {"x": length}
