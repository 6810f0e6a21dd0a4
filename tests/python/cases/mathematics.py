"""Cases for elementary functions, rounding, signs, and tests of closeness."""

from cases.draw import Draw, Generator, Generators
from cases.values import Values
from harness.dtypes import COMPLEX

GENERATORS = Generators()

EXACT = (
    *("floor", "ceil", "trunc", "rint", "signbit", "fabs", "conj|conjugate", "reciprocal"),
    *("isnan", "isinf", "isfinite", "isposinf", "isneginf", "deg2rad|radians", "rad2deg|degrees"),
)
ROUNDED = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sign", "square"),
    *("sin", "cos", "tan", "asin|arcsin", "acos|arccos", "atan|arctan"),
    *("sinh", "cosh", "tanh", "asinh|arcsinh", "acosh|arccosh", "atanh|arctanh"),
)
# With complex arguments at the extremes, NumPy is inaccurate in these, or departs from the standard.
_TAME_IF_COMPLEX = ("expm1", "log1p", "sign", "square")
# Our error and NumPy's add up, and its vector loops are allowed 4 ULP. test_elementary.py has ours alone.
_ULPS = 5


def _unary(names: str) -> Generator:
    def generate(d: Draw) -> str:
        of: Values = d.one_of("wild", "tame")
        if d.dtype in COMPLEX:
            of = "small" if names in _TAME_IF_COMPLEX else of
            d.ulps = 0 if names in EXACT else 8
        elif names in ROUNDED and names not in ("sqrt", "sign", "square"):
            d.ulps = 1 if d.dtype in ("float16", "bfloat16") else _ULPS
        x = str(d.tensor(of=of))
        if names == "reciprocal" and "int" in d.dtype:
            # The integer that an infinity is cast to is free.
            x = f"where({x} == 0, 1, {x})"
        return d.call(names, x)

    return generate


def _binary(names: str, ulps: float) -> Generator:
    def generate(d: Draw) -> str:
        shape, d.ulps = d.shape(), ulps
        # Near a result of zero, logaddexp cancels, in NumPy too.
        of: Values = "counts" if names == "logaddexp" else "wild"
        dtypes = [d.dtype, d.one_of(d.dtype, d.dtype, d.any_dtype())]
        if names == "nextafter":
            dtypes = [_numpys(d, dtype) for dtype in dtypes]
        a, b = (str(d.tensor(d.broadcastable(shape), dtype, of)) for dtype in dtypes)
        if d.chance(0.25):
            b = d.one_of("True", "0", "3", "-7", "0.1", "inf", "nan")
        if names in ("fmin", "fmax", "hypot"):
            # The C library treats a signalling NaN apart, and a product makes it quiet.
            a, b = f"{a} * True", f"{b} * True"
        call = d.call(names, *d.one_of((a, b), (b, a)))
        # Of two zeros, NumPy's choice varies with the dtype. Adding zero makes both positive.
        return f"{call} + False" if names in ("fmin", "fmax", "nextafter") else call

    return generate


GENERATORS.update({names.split("|")[0]: _unary(names) for names in EXACT + ROUNDED})
_BINARY = {
    "atan2|arctan2": _ULPS,
    "hypot": 1,
    "logaddexp": 2,
    "copysign": 0,
    "nextafter": 0,
    "fmin": 0,
    "fmax": 0,
}
GENERATORS.update({names.split("|")[0]: _binary(names, ulps) for names, ulps in _BINARY.items()})


def _numpys(d: Draw, dtype: str | None = None) -> str:
    """A dtype for a function that the reference lacks on bfloat16, which test_elementary.py covers."""
    return (dtype or d.dtype).replace("bfloat16", "float16")


@GENERATORS.add
def round_(d: Draw) -> str:
    decimals = d.one_of(None, 0, 1, 2, 5, 25, 400, -1, -2)
    x = d.tensor(dtype=_numpys(d), of="counts" if "int" in d.dtype else d.one_of("wild", "tame"))
    return d.call("round|around", x, decimals=None if decimals is None else d.integer(decimals))


@GENERATORS.add
def clip(d: Draw) -> str:
    shape = d.shape()
    of: Values = "tame" if d.dtype in COMPLEX else "wild"

    def bound() -> object:
        if d.chance(0.5):
            return d.one_of("None", "True", "0", "3", "-2", "300", "-300", "2**70", "0.5", "inf")
        dtype = _numpys(d, d.one_of(d.dtype, d.any_dtype()))
        return d.tensor(d.broadcastable(shape), "int8" if dtype in COMPLEX else dtype, of)

    x = d.tensor(d.broadcastable(shape), _numpys(d), of)
    if d.chance(0.5):
        return f"{d.call('clip', x, a_min=bound(), a_max=bound())} + False"
    return f"{d.call('clip', x, star=True, min=d.maybe(bound()), max=d.maybe(bound()))} + False"


@GENERATORS.add
def angle(d: Draw) -> str:
    d.ulps = 2 * _ULPS
    return d.call("angle", d.tensor(dtype=_numpys(d)), deg=d.one_of(None, True, False))


@GENERATORS.add
def sinc(d: Draw) -> str:
    d.ulps = 8
    return d.call("sinc", d.tensor(dtype=_numpys(d), of="tame" if d.dtype in COMPLEX else "wild"))


@GENERATORS.add
def i0(d: Draw) -> str:
    # NumPy sums its series in the argument's own precision.
    d.ulps = 16
    return d.call("i0", d.tensor(dtype=_numpys(d), of="tame"))


@GENERATORS.add
def nan_to_num(d: Draw) -> str:
    x = d.tensor(dtype=_numpys(d))

    def replacement() -> object:
        return d.one_of(None, None, "7", "-0.5", "inf", d.tensor(d.broadcastable(x.shape), "float32", "tame"))

    return d.call(
        "nan_to_num", x, copy=d.maybe(True), nan=replacement(), posinf=replacement(), neginf=replacement()
    )


@GENERATORS.add
def isclose(d: Draw) -> str:
    a = d.tensor(dtype=_numpys(d), of=d.one_of("tame", "small", "small" if d.dtype in COMPLEX else "wild"))
    other = d.tensor(d.broadcastable(a.shape), _numpys(d, d.any_dtype()), "small")
    b = d.one_of(a, f"{a} * 1.000003", f"{a} + 0.01", other, other, "1", "0.0", "nan", "inf")
    return d.call(
        "isclose|allclose",
        *d.one_of((a, b), (b, a)),
        rtol=d.one_of(None, None, 0, 0.3, d.tensor(d.broadcastable(a.shape), "float32", "counts")),
        atol=d.one_of(None, None, 0, 1, 0.02),
        equal_nan=d.one_of(None, True, False),
    )


@GENERATORS.add
def array_equal(d: Draw) -> str:
    a = d.tensor(dtype=_numpys(d))
    other = d.tensor(d.broadcastable(a.shape), _numpys(d, d.any_dtype()))
    b = d.one_of(a, f"{a} * 1.0", other)
    return d.call("array_equal", a, b, equal_nan=d.one_of(None, True, True, False))


CORNERS = """
sqrt(4)
sqrt(True)
sqrt([-1, -0.0, inf])
exp(array([-inf, -1000, 0, 1000, inf, nan], float32))
log(array([-1, -0.0, 0, 1, inf, nan], float32))
log2(2.0 ** arange(-1074, 1024))
log2((2.0 ** arange(-149, 128)).astype(float32))
log10(10 ** arange(19))
exp2(arange(-1075, 1025))
logaddexp([inf, -inf, inf, nan, 1e308, -1e308], [inf, -inf, -inf, inf, 1e308, 0])
hypot([inf, nan, 3e300, -0.0], [nan, -inf, 0, -0.0])
atan2([0.0, -0.0, 0.0, -0.0], [0.0, 0.0, -0.0, -0.0])
copysign(ones(2, int8), ones(2, uint8))
copysign(ones(2, int16), ones(2, uint16))
copysign(ones(2, int8), 300)
copysign(ones(2, bool), 1)
copysign(1, -2)
nextafter(array([0, -0.0, 6e-8, -6e-8, 1, 2, 65504, inf, -inf, nan], float16), inf)
nextafter([0.0, -0.0], [-0.0, 0.0])
round([0.5, 1.5, 2.5, -0.5])
np.round(2.5)
np.round(7)
round([15, 25, -35], -1)
round([1.25 + 2.35j], 1)
round([1.5], 2**40)
round([1.5], 1.0)
arange(5.0).round(1)
pow(2, 3)
clip(arange(5, dtype=uint8), -1, 300)
clip(arange(5, dtype=uint8), 300, 400)
clip(arange(5), 3, 1)
clip([-0.0, 0.0, nan], 0, 1)
clip([1.0, 2.0], nan, 3)
clip(5, 0, 3)
arange(5).clip(2)
sign([-0.0, nan, -inf])
sign([0j, complex(inf, 1), complex(1, -inf), complex(inf, inf), complex(nan, 0)])
reciprocal(array([0, 1, -1, 2], int32))
reciprocal([0j, 2 + 0j, 2j, complex(inf, 1)])
sinc([0, 0.0])
i0([-0.0, inf, nan])
nan_to_num([nan], nan=1j)
nan_to_num([nan], nan=[1, 2])
isclose(1, 1.000001)
isclose(array([0], uint8), array([255], uint8), atol=2)
isclose([1, 2], [1, 2, 3])
allclose([], [])
array_equal([1, 2], [[1, 2]])
array_equal(array([2**53 + 1]), array([2**53], uint64))
floor(arange(1000003).reshape(1, -1)[:, ::-1] / 7).clip(5, 99999)
sqrt(arange(1201 * 703, dtype=float32).reshape(1201, 703).T).round(2)
"""
