"""Times appends and region writes from the Python client, beside h5py and plain writes to the same disk."""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.synchronize import Barrier
from pathlib import Path

import h5py
import numpy as np

import arrayd
from bench import report
from bench.measure import CORES, hardware
from bench.timing import interleaved_ms, timer
from harness import ROOT, Server
from harness.drills import MIB
from harness.storage import bytes_written

# 512 KiB, whose sums are exact.
_FRAME = np.random.default_rng(0).integers(0, 4096, (1, 512, 512), np.uint16)
_LONG_RUN = 10_000
_WRITERS = 4
# Each writer appends this many frames in a turn, and the peers take `_TURNS` turns each.
_BURST = 100
_TURNS = 5
_SUMMED_FRAMES = 1024
_SIDE = 16_384

# Opens the array or the file of this name, and gives a function that appends one frame to it.
Appender = Callable[[str], AbstractContextManager[Callable[[], object]]]


def section(scale: float, seconds: float) -> str:
    """The tables, and what they were measured on."""
    (ROOT / "target/bench").mkdir(parents=True, exist_ok=True)
    tables = []
    for table in (_rates, _growth, _region, partial(_sums, seconds=seconds)):
        print("Measuring a table of appends", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=ROOT / "target/bench") as folder:
            tables.append(report.markdown(table(Path(folder), scale)))
        os.sync()
    return "\n".join([*tables, f"The peer is h5py {version('h5py')}.\n{hardware()}"])


def _server(folder: Path | None, memory: str = "8GiB") -> Server:
    durable = ["--data-dir", str(folder / "data")] if folder else []
    return Server(*durable, "--threads", str(CORES), "--memory", memory)


@contextmanager
def _arrayd(url: str, name: str) -> Iterator[Callable[[], object]]:
    yield partial(arrayd.connect(url).save, name, _FRAME, append=True)


@contextmanager
def _h5py(folder: Path, name: str) -> Iterator[Callable[[], object]]:
    with h5py.File(folder / f"{name}.h5", "w") as file:
        row = _FRAME.shape[1:]
        frames = file.create_dataset(
            "frames", (0, *row), _FRAME.dtype, maxshape=(None, *row), chunks=_FRAME.shape
        )

        def append() -> None:
            frames.resize(len(frames) + 1, axis=0)
            frames[-1:] = _FRAME
            file.flush()
            os.fsync(file.id.get_vfd_handle())

        yield append


@contextmanager
def _plain(folder: Path, name: str) -> Iterator[Callable[[], object]]:
    with open(folder / f"{name}.raw", "wb", buffering=0) as file:

        def append() -> None:
            file.write(_FRAME.data)
            os.fdatasync(file)

        yield append


def _write_burst(appender: Appender, name: str, count: int, barrier: Barrier) -> None:
    try:
        with appender(name) as append:
            append()
            barrier.wait()
            for _ in range(count):
                append()
            barrier.wait()
    except BaseException:
        barrier.abort()
        raise


def _rate(appender: Appender, names: Sequence[str], count: int) -> float:
    """The appends a second of a process for each of `names`."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(names) + 1, timeout=600)
    writers = [context.Process(target=_write_burst, args=(appender, name, count, barrier)) for name in names]
    for writer in writers:
        writer.start()
    barrier.wait()
    start = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - start
    for writer in writers:
        writer.join()
    return len(names) * count / seconds


def _rates(folder: Path, scale: float) -> list[list[str]]:
    lines = [
        [
            "Appends of 512 KiB a second",
            "arrayd, durable",
            "h5py with `fsync`",
            "Floor",
            "Speed-up",
            "arrayd, in memory",
        ]
    ]
    count = max(round(_BURST * scale), 2)
    with _server(folder) as durable, _server(None) as in_memory:
        appenders = [
            partial(_arrayd, durable.url),
            partial(_h5py, folder),
            partial(_plain, folder),
            partial(_arrayd, in_memory.url),
        ]
        for title, writers in [
            ("One writer", 1),
            (f"{_WRITERS} writers, each with an array or a file", _WRITERS),
        ]:
            turns = []
            for turn in range(_TURNS):
                names = [f"{writers}-{turn}-{writer}" for writer in range(writers)]
                turns.append([_rate(appender, names, count) for appender in appenders])
                for server in (durable, in_memory):
                    _verify(server, names[-1], count + 1)
                in_memory.http.delete(f"/v1/arrays?prefix={writers}-").raise_for_status()
            ours, peer, floor, in_ram = map(statistics.median, zip(*turns, strict=True))
            lines.append(
                [
                    title,
                    *(f"{rate:,.0f}" for rate in (ours, peer, floor)),
                    f"{ours / peer:.2f}×",
                    f"{in_ram:,.0f}",
                ]
            )
    return lines


def _verify(server: Server, name: str, frames: int) -> None:
    assert server.run("load(name).sum()", name=name) == frames * int(_FRAME.sum())


def _growth(folder: Path, scale: float) -> list[list[str]]:
    """A short array and a long one take turns, so that a drift in the disk's speed affects them alike."""
    length, timed = max(round(_LONG_RUN * scale), 20), max(round(200 * scale), 3)
    with _server(folder) as server:
        append = partial(arrayd.connect(server.url).save, x=_FRAME, append=True)
        for _ in range(length - 1):
            append("long")
        for short in range(timed):
            for _ in range(9):
                append(f"short/{short}")
        turns = [
            [timer(partial(append, name))() for name in (f"short/{short}", "long")] for short in range(timed)
        ]
        _verify(server, "long", length - 1 + timed)
    early, late = map(statistics.median, zip(*turns, strict=True))
    return [
        ["A durable append, in ms", "The 10th", f"From the {length:,}th on", "Ratio"],
        ["512 KiB", report.figure(early), report.figure(late), f"{late / early:.2f}×"],
    ]


def _region(folder: Path, scale: float) -> list[list[str]]:
    side, rng = max(round(_SIDE * scale**0.5), 64), np.random.default_rng(0)
    lines = [[f"10×10 elements into {side * side * 4 / MIB:,.0f} MiB", "Median, in ms", "Mean bytes written"]]
    more = max(round(1000 * scale), 100)
    patch, expected = np.ones((10, 10), np.float32), np.zeros((side, side), bool)
    with _server(folder) as server:
        xp = arrayd.connect(server.url)
        server.run("save('a', zeros((side, side), float32))", side=side)
        for title, count in [("The first 10 writes", 10), (f"{more:,} more, with their compaction", more)]:
            before, times = bytes_written(server), []
            for top, left in rng.integers(0, side - 10, (count, 2)):
                at = np.s_[top : top + 10, left : left + 10]
                times.append(timer(partial(xp.save, "a", patch, at=at))())
                expected[at] = True
            _await_quiet(server)
            written = (bytes_written(server) - before) / count
            lines.append([title, report.figure(statistics.median(times)), f"{written:,.0f}"])
        assert server.run("load('a').sum()") == expected.sum()
    return lines


def _await_quiet(server: Server) -> None:
    """Waits until the server has hardly written for two seconds, and so has finished compacting."""
    before = -MIB
    while (now := bytes_written(server)) - before > 4096:
        before = now
        time.sleep(2)


def _sums(folder: Path, scale: float, seconds: float) -> list[list[str]]:
    frames = max(round(_SUMMED_FRAMES * scale), 2)
    size = frames * _FRAME.nbytes
    lines = [[f"`sum` of {size / MIB:,.0f} MiB, in ms", "Grown by appends", "Stored whole", "Ratio"]]
    for title, place, memory in [
        ("In memory", None, "8GiB"),
        ("Durable, and cached", folder / "cached", "8GiB"),
        ("Durable, and larger than `--memory`", folder / "streamed", f"{max(size // 2, 64 * MIB)}B"),
    ]:
        with ExitStack() as running:
            server = running.enter_context(_server(place, memory))
            append = running.enter_context(_arrayd(server.url, "grown"))
            for _ in range(frames):
                append()
            server.run("save('whole', broadcast_to(x, (frames, 512, 512)))", x=_FRAME, frames=frames)
            _await_quiet(server)
            sums = [partial(_verify, server, name, frames) for name in ("grown", "whole")]
            grown, whole = interleaved_ms(sums, seconds)
        lines.append([title, report.figure(grown), report.figure(whole), f"{grown / whole:.2f}×"])
    return lines
