"""Cases for the windows' lengths, options and refusals. test_windows.py pins their accuracy."""

from cases.draw import Draw, Generator, Generators
from harness.dtypes import FLOATS

GENERATORS = Generators()


def _window(name: str) -> Generator:
    def generate(d: Draw) -> str:
        length = d.integer(d.one_of(d.between(-1, 5), d.between(0, 300)))
        beta = {"beta": d.one_of(0, 0.5, 5, 8.6, 14, -3, d.bind(2.5))} if name == "kaiser" else {}
        dtype = d.maybe(d.spelled(d.one_of(*FLOATS)))
        call = d.call(name, length, **beta, star=True, periodic=d.maybe(d.chance(0.7)), dtype=dtype)
        # NumPy's error is a few last places of 1, also where the window is near 0, so compare near 1.
        d.ulps = 16 if name == "kaiser" else 1
        return f"{call}{d.one_of('', '', '[::-1]', '[3:-2:2]')} + 2"

    return generate


GENERATORS.update({name: _window(name) for name in ("bartlett", "blackman", "hamming", "hanning", "kaiser")})

CORNERS = """
hanning(2.5)
kaiser(2.5, 1)
hanning(nan)
hanning(3.0)
hanning(-5)
hanning(1)
hanning(1, periodic=True)
hanning(2)
bartlett(5)
bartlett(4, periodic=True)
kaiser(1, 14)
kaiser(0, 14)
kaiser(4, 0)
hanning(M=3)
"""
