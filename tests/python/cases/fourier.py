"""Cases for Fourier transforms. The error of each value is measured against the size of the largest."""

import re

from cases.draw import Draw, Generators

GENERATORS = Generators()

_NORMS = (None, None, "'backward'", "'ortho'", "'forward'")


def _within_rounding(d: Draw, call: str) -> str:
    # Adding the largest magnitude makes a unit in the last place mean the same for every value.
    d.ulps = 16
    if "float16" in d.dtype:
        # NumPy scales by a factor that is itself rounded to 16 bits, which are 2**13 units of 32.
        d.ulps = 4 if re.search(r"\.(irfft|hfft)\(", call) else 2**15
    return f"y = {call}; y + 2 * np.max(concat([abs(y).ravel(), ones(1, bool)]))"


@GENERATORS.add
def line(d: Draw) -> str:
    x = d.tensor(d.shape(0, 3), of="tame")
    n = d.maybe(d.integer(d.one_of(0, 1, 2, 3, 8, 13, 30, 67, 128)))
    names = "fft.fft|fft.ifft|fft.rfft|fft.irfft|fft.hfft|fft.ihfft"
    # NumPy looks at the length before the axis.
    axis = d.maybe(d.axis(x.ndim)) if x.ndim and n is None else None
    return _within_rounding(d, d.call(names, x, n=n if x.ndim else None, axis=axis, norm=d.one_of(*_NORMS)))


@GENERATORS.add
def grid(d: Draw) -> str:
    x, suffix = d.tensor(d.shape(2, 3), of="tame"), d.one_of("n", "2")
    axes = d.maybe(d.axes(x.ndim, d.between(1, x.ndim)))
    s = d.maybe([d.one_of(-1, 1, 2, 5, 8) for _ in axes or range(2)])
    names = "|".join(f"fft.{name}{suffix}" for name in ("fft", "ifft", "rfft", "irfft"))
    return _within_rounding(d, d.call(names, x, s=s, axes=axes, norm=d.one_of(*_NORMS)))


@GENERATORS.add
def frequencies(d: Draw) -> str:
    n, spacing = f"int({d.integer(d.between(0, 12))})", d.maybe(d.one_of(0.1, 2, -3.5, 1 / 44100))
    return d.call("fft.fftfreq|fft.rfftfreq", n, d=spacing, star=True, dtype=d.maybe("float32"))


@GENERATORS.add
def shift(d: Draw) -> str:
    x = d.tensor(d.shape(1, 4))
    axes = d.one_of(None, d.axis(x.ndim), d.axes(x.ndim, d.between(1, x.ndim)))
    return d.call("fft.fftshift|fft.ifftshift", x, axes=axes)


CORNERS = """
fft.irfft([1 + 5j, 2, 3 + 7j])
fft.fft([1, 2], norm="unit")
fft.fft(zeros(0), 2)
fft.rfft([nan, 1, 2, 3]).real
fft.fftn(ones((2, 2)), s=(2,), axes=(0, 1))
fft.fftn(ones((2, 2)), axes=())
fft.rfftn(ones((2, 2)), axes=())
fft.fftn([[1, 2], [3, 5]], axes=(0, 0))
fft.fft2(ones(4))
fft.ihfft([[1, 2], [3, 5]], axis=0).real
fft.fftfreq(2.5)
fft.fftfreq(4, device="cpu"), fft.rfftfreq(4, device=None)
fft.fftfreq(4, 0)
"""
