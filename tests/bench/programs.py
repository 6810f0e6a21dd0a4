"""Times NPBench's programs, unchanged, through `xp.function`: `python -m bench.programs PATH [NAME ...]`.

PATH is a checkout of NPBench. Its NumPy version of each program is timed in turn with the same source on
arrayd, whose inputs are on the server beforehand and whose results stay there. With `--peers`, so are the
Numba and JAX versions of the programs that are loop-free or step whole arrays, each in a process of its own.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

LOOP_FREE = """arc_distance atax azimint_hist bicg cholesky2 compute covariance2 doitgen gemm gemver
gesummv hdiff k2mm k3mm mlp mvt softmax""".split()  # noqa: SIM905
STEPPING = """cavity_flow channel_flow contour_integral fdtd_2d floyd_warshall heat_3d jacobi_1d jacobi_2d
mandelbrot1 mandelbrot2 nbody stockham_fft""".split()  # noqa: SIM905

# A column's calls are repeated for about this long, and at least twice.
_SECONDS = 1.0
# A peer that has not compiled and run by then is left out.
_PEER_SECONDS = 40


@dataclass(frozen=True)
class Program:
    """One of NPBench's programs, as its `bench_info` describes it."""

    info: dict[str, Any]
    preset: str

    def module(self, suffix: str = "") -> Any:
        package = self.info["relative_path"].replace("/", ".")
        return importlib.import_module(f"npbench.benchmarks.{package}.{self.info['module_name']}{suffix}")

    def function(self, suffix: str) -> Any:
        return getattr(self.module(suffix), self.info["func_name"])

    def arguments(self) -> list[Any]:
        values = dict(self.info["parameters"][self.preset])
        if init := self.info.get("init"):
            made = getattr(self.module(), init["func_name"])(*(values[name] for name in init["input_args"]))
            names = init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        return [values[name] for name in self.info["input_args"]]


def _copies(arguments: Sequence[Any], adopt: Callable[[Any], Any]) -> list[Any]:
    return [adopt(x) if isinstance(x, np.ndarray) else x for x in arguments]


def _timed(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[float, list[Any]]:
    """The milliseconds of one call, and all that it returns or may have changed."""
    start = time.perf_counter()
    result = function(*arguments)
    elapsed = 1000 * (time.perf_counter() - start)
    return elapsed, [*(result if isinstance(result, tuple) else [result]), *arguments]


def _agree(program: Program, actual: list[Any], expected: list[Any]) -> bool:
    """Whether results and arguments agree. For a chaotic program, NPBench limits the results alone."""
    count = len(expected) - (len(program.info["input_args"]) if "norm_error" in program.info else 0)
    pairs = list(zip(actual, expected, strict=True))[:count]
    return all(_is_close(ours, theirs, program.info.get("norm_error", 1e-5)) for ours, theirs in pairs)


def _is_close(actual: Any, expected: Any, norm_error: float) -> bool:
    """NPBench's own test: close in each element, or else in the norm."""
    if expected is None:
        return actual is None
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if np.allclose(actual, expected, rtol=1e-5, atol=1e-8, equal_nan=True):
        return True
    return bool(np.linalg.norm(actual - expected) < norm_error * np.linalg.norm(expected))


def _beside_numpy(xp: Any, program: Program) -> tuple[float, float]:
    """The best times of arrayd and of NumPy. It fails if their results differ."""
    function, arguments = program.function("_numpy"), program.arguments()
    remote, stored = xp.function(function), _copies(arguments, xp.asarray)
    ours, theirs = list[float](), list[float]()
    while len(ours) < 2 or (max(sum(ours), sum(theirs)) < 1000 * _SECONDS and len(ours) < 9):
        elapsed, expected = _timed(function, _copies(arguments, np.array))
        theirs.append(elapsed)
        # OpenBLAS's threads spin for a while after a product.
        time.sleep(0.1)
        elapsed, actual = _timed(remote, [_alias(xp, x) for x in stored])
        ours.append(elapsed)
        if len(ours) == 1 and not _agree(program, actual, expected):
            raise ValueError("the results differ from NumPy's")
    return min(ours), min(theirs)


def _alias(xp: Any, x: Any) -> Any:
    """Another array with the stored value of `x`, so that a change to it leaves `x` as it is."""
    return xp._owner(x._cell.read(), x._cell.layout) if hasattr(x, "_cell") else x


def _time_peer(program: Program, suffix: str) -> float:
    """The best time of one version of a program, after a call that compiles it."""
    function, arguments, adopt = program.function(suffix), program.arguments(), np.array
    call = function
    if "jax" in suffix:
        import jax

        adopt = lambda x: jax.numpy.array(x).block_until_ready()  # type: ignore[assignment]  # noqa: E731
        call = lambda *given: jax.block_until_ready(function(*given))  # type: ignore[no-untyped-call]  # noqa: E731
    _timed(call, _copies(arguments, adopt))
    times = list[float]()
    while not times or (sum(times) < 1000 * _SECONDS and len(times) < 9):
        times.append(_timed(call, _copies(arguments, adopt))[0])
    return min(times)


def _in_a_child(options: argparse.Namespace, name: str, suffix: str) -> float | None:
    command = [sys.executable, "-m", "bench.programs", options.path, name, "--preset", options.preset]
    try:
        child = subprocess.run(
            [*command, f"--only={suffix}"],
            env={**os.environ, "JAX_ENABLE_X64": "1"},
            capture_output=True,
            timeout=_PEER_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return None
    return float(child.stdout.split()[-1])


def _report(rows: dict[str, dict[str, float]], count: int) -> None:
    def mean(names: Sequence[str], peers: Sequence[str]) -> str:
        chosen = [rows[name] for name in names if name in rows]
        ratios = [min(row[peer] for peer in peers if peer in row) / row["arrayd"] for row in chosen]
        return f"{geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x" if ratios else "none"

    print(f"\n{len(rows)} of {count} programs finish with NumPy's results.")
    print(f"All, against NumPy: {mean(list(rows), ['NumPy'])}")
    print(f"Stepping whole arrays, against NumPy: {mean(STEPPING, ['NumPy'])}")
    fastest = mean(LOOP_FREE + STEPPING, ["NumPy", "Numba", "JAX"])
    print(f"Those and the loop-free, against the fastest: {fastest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a checkout of NPBench")
    parser.add_argument("names", nargs="*", help="the programs to time; all by default")
    parser.add_argument("--preset", default="M", help="NPBench's name for the sizes")
    parser.add_argument("--peers", action="store_true", help="time Numba and JAX too, where installed")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path.insert(0, options.path)
    described = {path.stem: path for path in sorted(Path(options.path, "bench_info").glob("*.json"))}
    programs = {
        name: Program(json.loads(described[name].read_text())["benchmark"], options.preset)
        for name in options.names or described
    }
    if options.only:
        print(*(_time_peer(program, options.only) for program in programs.values()))
        return

    import arrayd
    from harness import Server

    rows = dict[str, dict[str, float]]()
    print("| Program | arrayd | NumPy | Numba | JAX | Against NumPy |\n|---|---|---|---|---|---|")
    with Server("--memory", "12GiB", "--max-stored", "8GiB") as server:
        xp = arrayd.connect(server.url, timeout=20)
        for name, program in programs.items():
            try:
                row = dict(zip(("arrayd", "NumPy"), _beside_numpy(xp, program), strict=True))
            except (arrayd.Error, ValueError, TypeError) as failure:
                print(f"| {name} | {' '.join(str(failure).split())} |", flush=True)
                continue
            has_peers = options.peers and name in LOOP_FREE + STEPPING
            for peer, suffix in {"Numba": "_numba_n", "JAX": "_jax"}.items() if has_peers else ():
                if elapsed := _in_a_child(options, name, suffix):
                    row[peer] = elapsed
            times = (
                f"{row[column]:.1f}" if column in row else ""
                for column in ("arrayd", "NumPy", "Numba", "JAX")
            )
            print(f"| {name} | {' | '.join(times)} | {row['NumPy'] / row['arrayd']:.2f}x |", flush=True)
            rows[name] = row
    _report(rows, len(programs))


if __name__ == "__main__":
    main()
