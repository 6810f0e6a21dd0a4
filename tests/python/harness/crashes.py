"""Writers that know what a server must hold after a crash, and rounds that kill it under them."""

import contextlib
import http.client
import json
import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness import wire
from harness.dtypes import Array
from harness.server import Refusal, Server

State = dict[str, Array]

_PATIENCE_SECONDS = 120


class Loss(AssertionError):
    """The server holds neither what it acknowledged, nor that with the whole of the request under way."""


class _Change(NamedTuple):
    method: str
    path: str
    body: bytes
    after: State


def _program(expr: str, after: State) -> _Change:
    return _Change("POST", "/v1/run", json.dumps({"expr": expr}).encode(), after)


class _Writer:
    """Sends one change after another to arrays of its own. Each change writes numbers that no other has."""

    names: tuple[str, ...] = ()

    def __init__(self, seed: int) -> None:
        self.rng, self.acknowledged, self.has_written = random.Random(seed), 0, threading.Event()
        self.state: State = {}
        self._under_way: State | None = None
        self._versions: dict[str, int] = {}
        self._sent = 0

    def change(self, number: int, may_make_files: bool) -> _Change | None:
        """The next request. Unless `may_make_files`, it only appends to arrays or writes regions of them."""
        raise NotImplementedError

    def write_until_killed(self, address: str, may_make_files: bool) -> None:
        connection = http.client.HTTPConnection(address)
        try:
            with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
                while change := self.change(self._sent * 100_000, may_make_files):
                    self._sent, self._under_way = self._sent + 1, change.after
                    connection.request(change.method, change.path, change.body)
                    reply = connection.getresponse()
                    text = reply.read()
                    assert reply.status < 300, (
                        f"{change.method} {change.path} {change.body[:200]!r} gave {text!r}"
                    )
                    self._note_versions(json.loads(text or "{}"))
                    self.state, self._under_way = change.after, None
                    self.acknowledged += 1
                    self.has_written.set()
        finally:
            self.has_written.set()

    def _note_versions(self, reply: Any) -> None:
        saved = {it["name"]: it["version"] for it in reply.get("saved", [reply]) if "durable" in it}
        assert all(version > self._versions.get(name, 0) for name, version in saved.items())
        self._versions |= saved

    def found(self, server: Server, versions: Mapping[str, int]) -> State:
        return {name: server.get(name) for name in self.names if name in versions}

    def check(self, server: Server, versions: Mapping[str, int]) -> None:
        try:
            found = self.found(server, versions)
        except Refusal as refusal:
            raise Loss(f"{type(self).__name__}: {refusal}") from None
        ours = {name: versions[name] for name in self.names if name in versions}
        if self._under_way is not None and _are_same(found, self._under_way):
            self.state = self._under_way
            self._versions |= ours
        elif not _are_same(found, self.state):
            raise Loss(f"found {found}, and not {self.state} or {self._under_way}")
        elif not ours.items() <= self._versions.items():
            raise Loss(f"found the versions {ours}, and not {self._versions}")
        self._under_way = None


def _are_same(found: State, expected: State) -> bool:
    return found.keys() == expected.keys() and all(np.array_equal(found[k], expected[k]) for k in found)


class _Recorder(_Writer):
    """Appends a few rows and their time together, and deletes both once they are long."""

    names = ("run/rows", "run/times")

    def change(self, number: int, may_make_files: bool) -> _Change | None:
        rows = self.state.get("run/rows", np.zeros((0, 8), int))
        times = self.state.get("run/times", np.zeros(0, int))
        if may_make_files and len(rows) > 3000:
            return _Change("DELETE", "/v1/arrays?prefix=run/", b"", {})
        if not (self.state or may_make_files):
            return None
        count = self.rng.randint(1, 3)
        expr = (
            f"save('run/rows', {number} + arange({count * 8}).reshape(-1, 8), append=True)\n"
            f"save('run/times', [{number}], append=True)"
        )
        rows = np.concat([rows, number + np.arange(count * 8).reshape(-1, 8)])
        return _program(expr, {"run/rows": rows, "run/times": np.append(times, number)})


class _Camera(_Writer):
    """Uploads frames that are too large to be merged, writes across them, and starts again."""

    names = ("frames",)
    _WIDTH = 36_000

    def change(self, number: int, may_make_files: bool) -> _Change | None:
        frames, frame = self.state.get("frames"), number + np.arange(self._WIDTH)[None]
        if frames is None or len(frames) > 3:
            return (
                _Change("PUT", "/v1/arrays/frames", wire.encode(frame), {"frames": frame})
                if may_make_files
                else None
            )
        if self.rng.random() < 0.7:
            return _Change(
                "PATCH",
                "/v1/arrays/frames?append",
                wire.encode(frame),
                {"frames": np.concat([frames, frame])},
            )
        frames, start = frames.copy(), self.rng.randrange(self._WIDTH - 2000)
        frames[:, start : start + 2000] = frame[0, :2000]
        return _Change(
            "PATCH",
            f"/v1/arrays/frames?slice=:,{start}:{start + 2000}",
            wire.encode(frame[0, :2000]),
            {"frames": frames},
        )


class _Painter(_Writer):
    """Writes regions of one array and appends to it, at times together with a whole save of another."""

    names = ("canvas", "strokes")

    def change(self, number: int, may_make_files: bool) -> _Change | None:
        rng, after = self.rng, dict(self.state)
        if not after or (may_make_files and len(after["canvas"]) > 150):
            fresh = {"canvas": np.full((40, 50), number), "strokes": np.array(number)}
            expr = f"save('canvas', full((40, 50), {number})); save('strokes', {number})"
            return _program(expr, fresh) if may_make_files else None
        canvas, lines = after["canvas"].copy(), []
        if rng.random() < 0.05:
            canvas = np.concat([canvas, np.full((1, 50), -number)])
            lines.append(f"save('canvas', full((1, 50), {-number}), append=True)")
        top, left, step = rng.randrange(len(canvas)), rng.randrange(50), rng.choice([1, 2, -3])
        region = canvas[top : top + 9, left::step]
        region[...] = number + np.arange(region.size).reshape(region.shape)
        value = f"{number} + arange({region.size}).reshape{region.shape}"
        lines.append(f"save('canvas', {value}, at=s_[{top}:{top + 9}, {left}::{step}])")
        if may_make_files and rng.random() < 0.1:
            after["strokes"] = np.array(number)
            lines.append(f"save('strokes', {number})")
        return _program("\n".join(lines), after | {"canvas": canvas})


class _Publisher(_Writer):
    """Publishes versions of a program that each give their own number, and drops the oldest."""

    def change(self, number: int, may_make_files: bool) -> _Change | None:
        # Each of its changes is a checkpoint, which would otherwise leave little to be replayed.
        time.sleep(self.rng.uniform(0, 0.02))
        versions = sorted(map(int, self.state))
        if len(versions) > 2:
            after = {version: x for version, x in self.state.items() if version != str(versions[0])}
            return _Change("DELETE", f"/v1/programs/model?version={versions[0]}", b"", after)
        after = self.state | {str(max(versions, default=0) + 1): np.array(number)}
        return _Change("PUT", "/v1/programs/model", json.dumps({"expr": f"{number}"}).encode(), after)

    def found(self, server: Server, versions: Mapping[str, int]) -> State:
        described = server.http.get("/v1/programs/model")
        published = [] if described.status_code == 404 else described.raise_for_status().json()["versions"]
        replies = {str(n): server.http.post(f"/v1/programs/model?version={n}", json={}) for n in published}
        return {
            n: np.array(reply.raise_for_status().json()["outputs"][0]["data"]) for n, reply in replies.items()
        }


@dataclass
class Tally:
    """What some rounds went through."""

    acknowledged: dict[str, int]
    # The rounds that ended soon after a compaction had begun its file, by whether that file stood afterwards.
    compactions_kept: int = 0
    compactions_undone: int = 0


def drill(
    data_dir: Path,
    rounds: int,
    seed: int,
    env: Mapping[str, str] | None = None,
    after_kill: Callable[[], object] = lambda: None,
) -> Tally:
    """Starts a server, checks what it holds, and kills it while four writers are at work, `rounds` times.

    In every fourth round no request makes a file, so a new file is a compaction's. The kill then waits
    in turn for one to begin and for one to commit.
    """
    kinds = (_Recorder, _Camera, _Painter, _Publisher)
    writers, rng = [kind(seed + at) for at, kind in enumerate(kinds)], random.Random(seed)
    tally, compacted = Tally({}), set[str]()
    with ThreadPoolExecutor(len(writers)) as pool:
        for number in range(rounds + 1):
            with _started(data_dir, env) as server:
                files = set(os.listdir(data_dir / "arrays"))
                tally.compactions_kept += bool(compacted & files)
                tally.compactions_undone += bool(compacted - files)
                versions = {
                    it["name"]: it["version"] for it in server.http.get("/v1/arrays").json()["arrays"]
                }
                for writer in writers:
                    writer.check(server, versions)
                    writer.has_written.clear()
                if number == rounds:
                    break
                awaits_compaction = number % 4 == 3 and bool(writers[2].state)
                chosen = writers if rng.random() < 0.5 else writers[:3]
                tasks = [
                    pool.submit(it.write_until_killed, server.address, not awaits_compaction) for it in chosen
                ]
                compacted = _await_compaction(data_dir, number % 8 == 7) if awaits_compaction else set()
                assert all(it.has_written.wait(_PATIENCE_SECONDS) for it in chosen if not awaits_compaction)
                time.sleep(rng.choice([0, rng.uniform(0, 0.005), rng.uniform(0, 0.05)]))
            for task in tasks:
                task.result()
            after_kill()
    tally.acknowledged = {type(writer).__name__.strip("_"): writer.acknowledged for writer in writers}
    return tally


def _started(data_dir: Path, env: Mapping[str, str] | None) -> Server:
    try:
        return Server("--data-dir", str(data_dir), "--memory", "256MiB", "--threads", "2", env=env)
    except RuntimeError as failure:
        raise Loss(str(failure)) from None


def _await_compaction(data_dir: Path, until_committed: bool) -> set[str]:
    """The files that a compaction has begun. A file's mark goes when it is committed."""
    before, deadline = set(os.listdir(data_dir / "arrays")), time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        new = set(os.listdir(data_dir / "arrays")) - before
        if until_committed:
            new = {name for name in new if not (data_dir / f"pending-{name}").exists()}
        if new:
            return new
        time.sleep(0.0005)
    raise AssertionError("no compaction came")
