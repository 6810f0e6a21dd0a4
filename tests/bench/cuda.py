"""PyTorch on CUDA: the GPU benchmark's inputs, its peer, and the card's copy bandwidth."""

import statistics
import subprocess
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.rows import SIDE, Array, Row
from bench.timing import median_ms

_DEVICE = "cuda"
_FULL_SIDE = 16384
_SAMPLES = 2**18
_ENDS = 4096


@dataclass(frozen=True)
class Outcome:
    """PyTorch's time for a row, and its result at some positions."""

    ms: float
    shape: tuple[int, ...]
    nbytes: int
    positions: Array
    values: Array


def memory() -> int:
    """The card's, in bytes."""
    return int(torch.cuda.get_device_properties(0).total_memory)


def description() -> str:
    """The card, its driver and PyTorch's version."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        driver = subprocess.check_output(query, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError):
        driver = "unknown"
    return f"{torch.cuda.get_device_name()}, driver {driver}, PyTorch {torch.__version__}"


def copy_rate() -> float:
    """Bytes read and written in a second by a copy of 1 GiB within the card, by CUDA's own clock."""
    source = torch.randn(2**28, device=_DEVICE)
    target = torch.empty_like(source)
    times = []
    for _ in range(100):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        target.copy_(source)
        end.record()
        times.append((start, end))
    torch.cuda.synchronize()
    return float(
        2 * source.nbytes / statistics.median(start.elapsed_time(end) for start, end in times) * 1000
    )


class Peer:
    """The rows' inputs, on the card. At a scale of 1, the largest tensor of each row has about 1 GiB."""

    def __init__(self, scale: float) -> None:
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("highest")
        side = max(32, round(_FULL_SIDE * scale**0.5))
        size = side * side
        m = torch.randn(side, side, device=_DEVICE)
        v = m.ravel()
        table = v[: size // 128 * 128].reshape(-1, 128)
        self.sizes = {"side": side, "n": size // 2}
        self.tensors: dict[str, Any] = {
            "m": m,
            "v": v,
            "w": v.flip(0),
            "quarter": v,
            "square": m[: side // 2, : side // 2].contiguous(),
            "table": table,
            "line": m[0].clone(),
            "half_set": m[: side // 2] > 0,
            "sparse": torch.where(torch.rand_like(m) < 0.01, m, 0),
            "rows": torch.randint(len(table), (len(table),), device=_DEVICE),
            "elements": torch.randint(size, (size // 4,), device=_DEVICE),
            "columns": torch.randint(side, (side,), device=_DEVICE),
            "tenth": torch.randperm(size, device=_DEVICE)[: size // 10].clone(),
            "doomed": torch.randperm(side, device=_DEVICE)[: side * 400 // SIDE].clone(),
        }
        torch.cuda.empty_cache()

    def on_host(self, name: str) -> Array:
        return np.asarray(self.tensors[name].cpu())

    def measure(self, row: Row, seconds: float) -> Outcome:
        """The fastest of the row's idioms, by the wall clock, waiting for the card after each call."""
        names = {"torch": torch, "device": _DEVICE, **self.sizes, **self.tensors}
        idioms = [eval(f"lambda: {idiom}", names) for idiom in row.pytorch]
        ms = min(median_ms(partial(_awaited, idiom), seconds) for idiom in idioms)
        result = idioms[0]()
        positions = _sample(result.numel())
        values = result.reshape(-1)[torch.from_numpy(positions).to(_DEVICE)]
        return Outcome(ms, tuple(result.shape), result.nbytes, positions, np.asarray(values.cpu()))


def _awaited(work: Any) -> Any:
    result = work()
    torch.cuda.synchronize()
    return result


def _sample(size: int) -> Array:
    """Positions in order: both ends, and random ones between."""
    ends = np.arange(min(size, _ENDS))
    return np.unique(
        np.concatenate([ends, size - 1 - ends, np.random.default_rng(0).integers(0, size, _SAMPLES)])
    )
