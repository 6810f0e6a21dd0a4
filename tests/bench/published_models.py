"""The NumPy that every server in the section `published` runs. arrayd is sent these functions' source."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

# `keywords` has the frame, the hop and the FFT's length as numbers, since its body stands alone.
RATE, FRAME, HOP, FFT, BANDS, HIDDEN, CLASSES = 16_000, 400, 160, 512, 40, 128, 12


def keywords(x: Any, window: Any, mel: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    frames = np.lib.stride_tricks.sliding_window_view(x, 400)[::160]
    # The dtype changes nothing in NumPy 2. It keeps NumPy 1, which Triton needs, from going on in float64.
    spectrum = np.asarray(np.fft.rfft(frames * window, 512), np.complex64)
    features = np.log((spectrum.real**2 + spectrum.imag**2) @ mel + 1e-6)
    return np.maximum(features.reshape(-1) @ w1 + b1, 0) @ w2 + b2


def tiny(x: Any) -> Any:
    return x * 2 + 1


def weights() -> dict[str, Any]:
    """The arguments of `keywords` after the signal: a Hann window, mel filters, and seeded layers."""
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + RATE / 2 / 700), BANDS + 2) / 2595) - 1)
    hertz = np.fft.rfftfreq(FFT, 1 / RATE)[:, None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    features = ((RATE - FRAME) // HOP + 1) * BANDS
    normal = np.random.default_rng(0).normal
    arrays = {
        "window": np.hanning(FRAME),
        "mel": np.maximum(0, np.minimum(rising, falling)),
        "w1": normal(0, features**-0.5, (features, HIDDEN)),
        "b1": normal(size=HIDDEN),
        "w2": normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES)),
        "b2": normal(size=CLASSES),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def functions() -> dict[str, Callable[[Any], Any]]:
    """Each model as a function of its input."""
    return {"keywords": partial(keywords, **weights()), "tiny": tiny}
