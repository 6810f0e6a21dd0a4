"""Checks arrayd on a real GPU, and times it beside PyTorch on CUDA and the card's copy bandwidth.

It needs a server built with the feature `gpu`, and a Python with NumPy and PyTorch.
docs/gpu.md gives the method.
"""

import argparse
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench import report
from bench.gpu_server import Arrayd
from bench.rows import CORE, GENERAL, SIDE, TABLES, Array, Row, make_inputs, sizes, starting_with
from bench.timing import median_ms

if TYPE_CHECKING:
    from bench.cuda import Peer

_ROOT = Path(__file__).resolve().parents[2]
# Large enough for the kernels' fast paths, and no multiple of a workgroup.
_CHECKED_SIDE = 516

_TITLES = {
    "take-rows": "`take`: 2²¹ random rows of 128",
    "take-elements": "`take`: 2²⁶ random elements of `v`",
    "take-columns": "`take`: 16,384 random columns of `m`",
    "delete-rows": "`delete`: 1,600 rows of `m`",
    "argwhere-half": "`argwhere`: 2²⁷ bool, half set",
    "sort": "`sort(v)`",
    "matmul": "`matmul`: 8192² float32",
}
_ROWS = [
    replace(row, title=_TITLES.get(row.name, row.title.replace("2²²", "2²⁷")))
    for row in CORE + GENERAL
    if row.name != "rfft"
]


@dataclass(frozen=True)
class Figures:
    """One row's median times, and its share of the copy's bandwidth."""

    arrayd_ms: float
    pytorch_ms: float
    share: float

    @property
    def speed_up(self) -> float:
        return self.pytorch_ms / self.arrayd_ms

    def cells(self) -> list[str]:
        times = map(report.figure, (self.arrayd_ms, self.pytorch_ms))
        return [*times, f"{self.speed_up:.2f}×", f"{self.share:.0%}"]


class Run:
    """Takes a server through the rows. A step that fails is reported, and the others go on."""

    def __init__(self, server: Arrayd, seconds: float) -> None:
        self._server, self._seconds = server, seconds
        self._began = time.monotonic()
        self.figures: dict[str, Figures] = {}
        self.sentences: list[str] = []
        self.failures: list[str] = []

    def attempt(self, name: str, step: Callable[[], str]) -> None:
        try:
            outcome = step()
        except Exception as error:
            outcome = f"FAILED: {type(error).__name__}: {error}"
            self.failures.append(f"{name}: {outcome}")
            if isinstance(error, OSError):
                outcome += f"\nRestarting the server, whose log ends:\n{self._server.log[-2000:]}"
                self._server.restart()
        print(f"[{time.monotonic() - self._began:5.1f} s] {name}: {outcome}", flush=True)

    def check(self, row: Row, arrays: Mapping[str, Array]) -> str:
        """Compares the whole of a small result with NumPy's."""
        self._store(row.inputs(arrays), arrays.__getitem__, "small/")
        self._server.caller(row.saving(arrays, "small/"), sizes(arrays))()
        row.verify("arrayd", self._server.fetch('load("out")'), row.answer(arrays))
        return "agrees with NumPy"

    def measure(self, row: Row, peer: "Peer", copy_rate: float, checked: bool) -> str:
        """Times a row, and compares a sample of its result with PyTorch's."""
        theirs = peer.measure(row, self._seconds)
        self._store(row.inputs(peer.tensors), peer.on_host)
        call = self._server.caller(row.saving(peer.tensors), peer.sizes)
        ms = median_ms(call, self._seconds)
        figures = Figures(ms, theirs.ms, row.least_bytes(peer.tensors, theirs.nbytes) * 1000 / ms / copy_rate)
        summary = "arrayd {} ms, PyTorch {} ms, {}, {} of the copy".format(*figures.cells())
        try:
            if checked:
                shape = tuple(json.loads(call())["saved"][0]["shape"])
                if shape != theirs.shape:
                    raise AssertionError(f"arrayd gives the shape {shape} for {theirs.shape}")
                self._server.put("positions", theirs.positions)
                row.verify(
                    "arrayd", self._server.fetch('take(load("out"), load("positions"))'), theirs.values
                )
        except AssertionError as error:
            raise AssertionError(f"{error} ({summary})") from None
        finally:
            # Or its copy to the host would run during the next row.
            self._server.drop("out")
        self.figures[row.name] = figures
        return summary

    def transfers(self, peer: "Peer") -> str:
        """Times the smallest request, and the ways to the card and back."""
        server, m = self._server, peer.on_host("m")
        self._store(["line"], peer.on_host)
        smallest = median_ms(server.caller('load("line")[:4] + 1', {}), self._seconds)
        uploads = []
        # The first round compiles the kernels and fills the pools.
        for _ in range(2):
            server.put("fresh", m)
            uploads.append(_seconds(server.caller('sum(load("fresh"))', {})))
        reading = min(_seconds(partial(server.fetch, 'load("fresh") + 1')) for _ in range(2))
        server.drop("fresh")
        self.sentences.append(
            f"The smallest GPU request takes {1000 * smallest:.0f} µs. The first use of a stored array "
            f"uploads it at {m.nbytes / uploads[-1] / 1e9:.1f} GB/s, and a result is read back over loopback "
            f"at {m.nbytes / reading / 1e9:.1f} GB/s."
        )
        return self.sentences[-1]

    def page(self) -> str:
        """The tables, and the sentences after them."""
        parts = []
        for heading, table in TABLES.items():
            names = {row.name for row in table} & self.figures.keys()
            rows = {row.title: self.figures[row.name] for row in _ROWS if row.name in names}
            if rows:
                lines = [[f"{heading}, in ms", "arrayd", "PyTorch", "Speed-up", "Of copy bandwidth"]]
                parts.append(report.markdown(lines + [[title, *row.cells()] for title, row in rows.items()]))
                ratios = [row.speed_up for row in rows.values()]
                parts.append(
                    f"Against PyTorch, the geometric mean is **{statistics.geometric_mean(ratios):.2f}×** "
                    f"and the lowest row {min(ratios):.2f}×.\n"
                )
        return "\n".join([*parts, *self.sentences]) + "\n"

    def _store(self, names: Sequence[str], array: Callable[[str], Array], prefix: str = "") -> None:
        for name in names:
            if prefix + name not in self._server.stored:
                self._server.put(prefix + name, array(name))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python tests/bench/gpu.py", description=__doc__)
    names = ", ".join(row.name for row in _ROWS)
    built = _ROOT / os.environ.get("ARRAYD_BIN_DIR", "target/release")
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"only the rows whose names start so: {names}")
    add("--bin", type=Path, default=built, metavar="DIR", help="the folder that holds arrayd")
    add("--scale", type=float, default=1, help="multiply the number of elements by this")
    add("--seconds", type=float, default=0.3, help="how long to repeat each measurement")
    modes = parser.add_mutually_exclusive_group().add_argument
    modes("--skip-check", action="store_true", help="only measure")
    modes(
        "--check-only", action="store_true", help="only compare with NumPy, on any adapter, without PyTorch"
    )
    modes("--write", action="store_true", help="put the figures in docs/gpu.md")
    options = parser.parse_args()
    if not (options.bin / "arrayd").is_file():
        parser.error(
            f"{options.bin} has no arrayd: run `cargo build --release --features gpu`, or pass --bin"
        )
    if options.scale <= 0:
        parser.error("--scale must be above 0")
    if options.write and (options.rows or options.scale != 1):
        parser.error("--write needs every row, at the usual size")
    return options


def _adapter(binary: Path) -> tuple[str, str]:
    """The name and backend of the server's adapter, and whether it is hardware or software."""
    server = Arrayd(binary, [])
    server.stop()
    if not (found := re.search(r"GPU: (.+) \((\w+), (hardware|software)\)", server.log)):
        raise SystemExit(f"arrayd has no GPU, or was built without the feature gpu:\n{server.log}")
    return f"{found[1]} through {found[2]}", found[3]


def main() -> None:
    options = _options()
    rows = starting_with(options.rows, _ROWS)
    adapter, kind = _adapter(options.bin / "arrayd")
    print(f"arrayd uses {adapter}.", flush=True)
    flags = []
    if not options.check_only:
        if kind == "software":
            raise SystemExit(
                "That is a software adapter, whose times say nothing of a GPU. Try --check-only."
            )
        from bench import cuda

        flags = ["--gpu-memory", f"{cuda.memory() // 2 >> 20}MiB"]
    server = Arrayd(options.bin / "arrayd", flags)
    run = Run(server, options.seconds)
    try:
        if not options.skip_check:
            small = make_inputs((_CHECKED_SIDE / SIDE) ** 2)
            for row in rows:
                run.attempt(f"{row.name}, small", partial(run.check, row, small))
        if not options.check_only:
            copy_rate, peer = cuda.copy_rate(), cuda.Peer(options.scale)
            run.sentences.append(f"Measured on {cuda.description()}; arrayd used {adapter}.")
            run.sentences.append(f"A copy within the card reads and writes {copy_rate / 1e9:,.0f} GB/s.")
            if options.scale != 1:
                run.sentences.append(
                    f"Every row has {options.scale:g} times the elements that its title says."
                )
            print(*run.sentences, flush=True)
            for row in rows:
                run.attempt(row.name, partial(run.measure, row, peer, copy_rate, not options.skip_check))
            if not options.rows:
                run.attempt("transfers", partial(run.transfers, peer))
    finally:
        server.stop()
        print(*run.failures, "", run.page(), sep="\n", end="", flush=True)
    if run.failures:
        raise SystemExit(f"{len(run.failures)} failed. The server's log ends:\n{server.log[-2000:]}")
    if options.write:
        report.write(_ROOT / "docs/gpu.md", run.page())


if __name__ == "__main__":
    main()
