"""Wherever an edit fails or its server is killed, all of the request's changes stand or none does."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
import xarray
import zarr

from harness import Server, assert_same, stores
from harness.edits import Editing, files_in, s3_environment
from harness.mounts import names, refused
from harness.programs import tool
from harness.proxy import Fault
from harness.waiting import eventually
from test_mount_recovery import is_change, kill_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OLD = xarray.Dataset({"a": (("t", "x"), [[1, 2], [3, 4], [5, 6]]), "b": ("t", [7, 8, 9])})
NEW = xarray.Dataset({"a": (("t", "x"), np.arange(1, 11).reshape(5, 2)), "b": ("t", [10, 20, 30, 40, 50])})
SAVES = """
save('{m}/d.zarr/a', [[7, 8], [9, 10]], append=True)
save('{m}/d.zarr/b', [10, 20, 30, 40, 50], overwrite=True, dims=['t'], chunks=[3])
"""
CHANGES = "fsync,fdatasync,renameat,renameat2,linkat,unlinkat,mkdirat"


def write_old(path, version):
    encoding = {"a": {"chunks": (2, 2)}, "b": {"chunks": (1,)}}
    OLD.to_zarr(path / "d.zarr", zarr_format=version, encoding=encoding, consolidated=True)


def change(server, mount, what):
    if what == "saves":
        server.run(SAVES.format(m=mount))
    else:
        server.http.delete("/v1/arrays", params={"prefix": f"{mount}/d.zarr/"}).raise_for_status()


def has_changed(path, before, what):
    """Whether the store at `path` has all of the change. If not, it must have the files of `before`."""
    found = files_in(path)
    if found == before or what == "deletion":
        assert found in ({}, before)
        return found != before
    assert not [key for key in found if "arrayd-draft" in key]
    assert len([key for key in found if key.startswith("d.zarr/b/") and key[-1].isdigit()]) == 2
    for consolidated in (True, False):
        xarray.testing.assert_equal(
            xarray.open_zarr(path / "d.zarr", chunks=None, consolidated=consolidated), NEW
        )
    return True


def assert_not_torn(path):
    """Even before any server has recovered it, zarr-python finds each array old, new or missing."""
    for name in "ab":
        with contextlib.suppress(FileNotFoundError, zarr.errors.NodeNotFoundError):
            found = stores.read(path / "d.zarr" / name)
            assert any(np.array_equal(found, expected[name]) for expected in (OLD, NEW)), found


def assert_commits_once(outcomes):
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


def is_stopped(pid):
    states = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            states.append((task / "stat").read_text().rpartition(")")[2].split()[0])
    return set(states) <= set("TtZX")


def states_during(server, path, work, copies):
    """Copies of `path` as a kill would leave it, at each system call by which `work` changes a file."""
    slowed = ["-e", f"trace={CHANGES}", "-e", f"inject={CHANGES}:delay_enter=30000", "-e", "signal=none"]
    command = [tool("strace"), "-f", "-p", str(server.pid), *slowed]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer,
        ThreadPoolExecutor(1) as pool,
    ):
        assert "attached" in tracer.stderr.readline()

        def work_and_detach():
            try:
                work()
                eventually(lambda: not list(path.glob(".arrayd-draft*")))
            finally:
                tracer.terminate()

        working, states = pool.submit(work_and_detach), []
        for line in tracer.stderr:
            if "DELAYED" in line:
                os.kill(server.pid, signal.SIGSTOP)
                eventually(lambda: is_stopped(server.pid))
                states.append(shutil.copytree(path, copies / f"m{len(states)}"))
                os.kill(server.pid, signal.SIGCONT)
        working.result()
    return states


def mounts_of(states):
    return ",".join(f"{state.name}={state}" for state in states)


@pytest.mark.parametrize("what", ["saves", "deletion"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_kill_at_any_step_in_a_folder(tmp_path, version, what):
    write_old(tmp_path / "m", version)
    before = files_in(tmp_path / "m")
    with Server("--mount-edit", f"m={tmp_path / 'm'}") as server:
        states = states_during(server, tmp_path / "m", lambda: change(server, "m", what), tmp_path / "killed")
    assert len(states) > 20
    for state in states:
        assert_not_torn(state)
    # A server that may only create recovers edits too.
    with Server("--mount-rw", mounts_of(states)):
        eventually(lambda: not any(list(state.glob(".arrayd-draft*")) for state in states))
    assert_commits_once([has_changed(state, before, what) for state in states])


def half_published(tmp_path, version):
    """A mount as a kill leaves it just before the commit, and the files that it had at first."""
    write_old(tmp_path / "m", version)
    before = files_in(tmp_path / "m")
    with Server("--mount-edit", f"m={tmp_path / 'm'}") as server:
        states = states_during(
            server, tmp_path / "m", lambda: change(server, "m", "saves"), tmp_path / "killed"
        )

    def is_open(state):
        return any(record.read_text().count("\n") == 1 for record in state.glob("*.record"))

    return [*filter(is_open, states)][-1], before


def test_a_kill_at_any_step_of_the_recovery(tmp_path):
    killed, before = half_published(tmp_path, 3)
    (tmp_path / "again").mkdir()
    with Server("--mount-edit", f"m={tmp_path / 'again'}") as server:

        def recover():
            for entry in sorted(killed.iterdir(), key=lambda entry: entry.suffix == ".record"):
                entry.rename(tmp_path / "again" / entry.name)
            with refused("conflict"):
                server.run("save('m/d.zarr/a', [1])")

        states = states_during(server, tmp_path / "again", recover, tmp_path / "twice")
    assert len(states) > 10
    with Server("--mount-edit", mounts_of(states)):
        eventually(lambda: not any(list(state.glob(".arrayd-draft*")) for state in states))
    assert not any(has_changed(state, before, "saves") for state in states)


def test_recovery_spares_what_another_program_has_appended_since(tmp_path):
    killed, _ = half_published(tmp_path, 2)
    zarr.open_array(killed / "d.zarr/a").append([[11, 12]])
    with Server("--mount-edit", f"m={killed}") as server:
        assert_same(server.get("m/d.zarr/a"), np.arange(1, 13).reshape(6, 2))
        assert_same(server.get("m/d.zarr/b"), OLD.b.values)
        assert "written by another program" in server.log


@pytest.mark.parametrize(("version", "what"), [(2, "saves"), (3, "saves"), (3, "deletion")])
def test_a_kill_before_any_change_to_s3(s3, proxy, tmp_path, version, what):
    write_old(tmp_path / "old", version)
    before, buckets = files_in(tmp_path / "old"), []
    for step in range(60):
        buckets.append(Editing.new_bucket())
        s3.upload(tmp_path / "old", buckets[-1])
        with Server("--mount-edit", f"m=s3://{buckets[-1]}", env=s3_environment(proxy.url)) as server:
            changes = itertools.count()
            kill_at(proxy, server, lambda sent: is_change(sent) and next(changes) == step)  # noqa: B023
            with contextlib.suppress(httpx.TransportError):
                change(server, "m", what)
                break
        proxy.mend()
        s3.download(buckets[-1], tmp_path / f"killed{step}")
        assert_not_torn(tmp_path / f"killed{step}")
    else:
        raise AssertionError("the request never ended")
    proxy.mend()
    mounts = ",".join(f"m{step}=s3://{bucket}" for step, bucket in enumerate(buckets))
    with Server("--mount-edit", mounts, env=s3_environment(f"http://{s3.address}")):
        eventually(lambda: not any(s3.keys_under(bucket, ".arrayd-draft") for bucket in buckets))
    for step, bucket in enumerate(buckets):
        s3.download(bucket, tmp_path / str(step))
    assert_commits_once([has_changed(tmp_path / str(step), before, what) for step in range(len(buckets))])


@pytest.mark.parametrize("version", [2, 3])
def test_a_failure_of_any_change_to_s3_undoes_the_saves_in_every_place(s3, proxy, tmp_path, version):
    write_old(tmp_path / "disk", version)
    before, bucket = files_in(tmp_path / "disk"), Editing.new_bucket()
    s3.upload(tmp_path / "disk", bucket)
    flags = [*Editing.flags(tmp_path / "disk", bucket), "--data-dir", str(tmp_path / "data")]
    program = SAVES.format(m="disk") + SAVES.format(m="s3") + "save('durable', [1])"
    with Server(*flags, env=s3_environment(proxy.url)) as server:
        for step in range(60):
            changes = itertools.count()
            proxy.rule = lambda sent: Fault.FORBID if is_change(sent) and next(changes) == step else None  # noqa: B023
            reply = server.http.post("/v1/run", json={"expr": program})
            proxy.mend()
            eventually(lambda: not s3.keys_under(bucket, ".arrayd-draft"))
            eventually(lambda: not list((tmp_path / "disk").glob(".arrayd-draft*")))
            s3.download(bucket, tmp_path / str(step))
            outcomes = {has_changed(tmp_path / place, before, "saves") for place in ("disk", str(step))}
            assert outcomes == {reply.is_success} == {"durable" in names(server, "durable")}
            if reply.is_success:
                break
    assert reply.is_success
    assert step > 10


@pytest.mark.parametrize("file", ["a/c/1", "a/zarr.json"])
def test_an_append_gives_way_to_another_program_that_writes_meanwhile(s3, proxy, mount, tmp_path, file):
    stores.write(tmp_path / "a", np.arange(3), (2,))
    mounted = mount(flag="--mount-edit")
    zarr.open_array(tmp_path / "a")[2] = 9
    stores.amend(tmp_path / "a/zarr.json", attributes={"new": 1})

    def intrude(sent):
        if sent.method == "PUT" and sent.path.endswith("/new/c/1"):
            s3.put(f"{mounted.path}/{file}", (tmp_path / file).read_bytes())

    proxy.rule = intrude
    with refused("conflict", match="another program"):
        mounted.server.run("save('s3/a', [3, 4], append=True)")
    assert s3.get(f"{mounted.path}/{file}") == (tmp_path / file).read_bytes()


@pytest.mark.parametrize("outcome", ["", '"committed"\n'])
def test_a_record_from_before_there_were_edits_is_recovered(tmp_path, outcome):
    request = f"{7:032x}"
    stores.write(tmp_path / "a", np.arange(3), (2,))
    before = files_in(tmp_path)
    (tmp_path / "a/.arrayd-draft").write_text(request)
    plan = {"mounts": ["m"], "part": 0, "arrays": [{"key": "a", "lengths": [["x", 3]]}]}
    (tmp_path / f".arrayd-draft-{request}.record").write_text(f"{json.dumps(plan)}\n{outcome}")
    with Server("--mount-edit", f"m={tmp_path}"):
        eventually(lambda: not list(tmp_path.glob(".arrayd-draft*")))
    assert files_in(tmp_path) == (before if outcome else {})
