"""Cases for weak numbers, tuples, and the rest of what a program takes from Python."""

from cases.draw import Draw, Generators
from harness.dtypes import COMPLEX, FLOATS

GENERATORS = Generators()

_NUMBERS = (
    "True",
    "False",
    "0",
    "1",
    "2",
    "7",
    "-1",
    "-7",
    "1000003",
    "0.0",
    "-0.0",
    "0.1",
    "2.5",
    "-7.5",
    "inf",
)
_SYMBOLS = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=")


@GENERATORS.add
def weak_arithmetic(d: Draw) -> str:
    a, b, symbol = d.one_of(*_NUMBERS), d.one_of(*_NUMBERS), d.one_of(*_SYMBOLS)
    result = d.one_of(
        f"({a}) {symbol} ({b})", f"operator({symbol!r}, {a}, {b})", f"{d.one_of('-', '+', '~')}({a})"
    )
    # The sum shows whether the result is still weak.
    return f"({result}) + zeros(2, {d.dtype})" if d.chance(0.5) else result


@GENERATORS.add
def measures(d: Draw) -> str:
    x = d.tensor()
    measure = d.one_of(
        "shape({})", "{}.shape", "ndim({})", "{}.ndim", "size({})", "{}.size", "len({})"
    ).format(x)
    if "shape" in measure:
        return d.one_of(f"zeros({measure} + (2,))", f"len({measure})", f"array({measure}[::-1], int64)")
    return f"ones(2, float32) * {measure}"


@GENERATORS.add
def size_of_an_axis(d: Draw) -> str:
    x = d.tensor(d.shape(1))
    return d.call("size", x, axis=d.integer(d.axis(x.ndim)))


@GENERATORS.add
def dtype_of_a_tensor(d: Draw) -> str:
    return d.one_of("ones(2, {}.dtype)", "ones(2, dtype({}))").format(d.tensor())


@GENERATORS.add
def weak_from_a_tensor(d: Draw) -> str:
    x = d.tensor((), of="tame" if d.dtype in FLOATS + COMPLEX else "counts")
    # Whether NumPy refuses to drop an imaginary part depends on whether it holds a scalar or a 0-d array.
    conversions = ("bool({})", "complex({})", "item({})", "{}.item()", "{}[None].item()")
    value = d.one_of(*conversions, "int(asarray({}))", "float(asarray({}))").format(x)
    return f"{value} + zeros(1, {d.one_of('int8', 'float32', 'float64')})"


CORNERS = """
getattr(unique_counts([3, 1, 3]), "counts"), unique_counts([3, 1, 3]).values
7 // -2, 7 % -2, -7.5 // 2, -7.5 % 2
2**10, 2**-1, 2.0**3, 0**0, (-2) ** 3
2**100 // 2**90
(2**64 + 1) % 1000
(2**100 + 1) / 2**99
(2**53 + 1) / 1
2**53 + 1 == 2.0**53
2**53 + 1 > 2.0**53
1 << 62, -5 >> 1, 5 >> 200
1 << -1
1 / 0
1 // 0
1.0 % 0
0 ** -1
1.5 & 1
1j < 2j
(1 + 2j) * (3 - 1j), (1 + 2j) / 2j, 1j == 1j
True + True, True & False, -True
2**63
pi, e, inf, -inf, nan
int(2.9), int(-2.9), int(True), float(3), bool(0.0), bool(nan), complex(2), complex(1, 2)
int(nan)
int(inf)
int(1j)
float(1j)
int(1e30) // 10**20
int(arange(2))
float(zeros(0))
bool(arange(2))
bool(ones((1, 1)))
arange(2).item()
int(array(2**64 - 1, uint64)) - 2**63
len(array(3))
len(3)
len((1, 2, 3)), len([1])
x = ones((4, 2), float32); x / x.shape[0]
x = ones((4, 2), float32); x / sum(x.shape)
x = ones((4, 2), float32); x * float(sum(arange(3)))
zeros((2, 3)).shape[2]
zeros((2, 3, 4)).shape[-1]
zeros((2, 3, 4)).shape[1:]
zeros(tuple([2, 3]) + (1,))
rows, columns = zeros((2, 3)).shape; rows * columns
a, b = arange(4).reshape(2, 2); a + b
a, b = 1, 2; a, b = b, a; a - b
a, b = 1, 2, 3; a
a, b = arange(3); a
a, b = 3; a
setattr(array([1 + 2j, complex(3, inf), complex(4, -0.0)], complex64), "real", [nan, 5, -0.0])
setattr(array([[complex(inf, 1)], [complex(-0.0, nan)]]), "imag", inf)
setattr(arange(3), "real", 2.5), setattr(ones(2, complex64), name="imag", value=arange(2))
setattr(arange(3.0), "imag", 1)
setattr(ones(3, complex128), "real", [1, 2])
setattr(ones(3, complex128), "real", 1j)
setattr(ones(3, uint8), "real", 300)
unpack((1, 2.5), 2)
unpack((1, 2.5), 3)
let(arange(3))
operator("-", arange(3))
operator("+=", arange(3), 2)
y = arange(-3, 4.0); y = y[y > 0]; y * hanning(len(y))
"""
