"""Cases for arithmetic, comparisons, logic, bits and `where`."""

from collections.abc import Callable

from cases.draw import Draw, Generator, Generators
from cases.values import Values
from harness.dtypes import COMPLEX, INTEGERS

GENERATORS = Generators()

# Names, and the operator that means the same.
BINARY = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide|true_divide": "/",
    "floor_divide": "//",
    "remainder|mod": "%",
    "pow|power": "**",
    "minimum": None,
    "maximum": None,
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "logical_and": None,
    "logical_or": None,
    "logical_xor": None,
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "bitwise_left_shift|left_shift": "<<",
    "bitwise_right_shift|right_shift": ">>",
}
UNARY = {
    "negative": "-",
    "positive": "+",
    "abs|absolute": None,
    "real": None,
    "imag": None,
    "logical_not": None,
    "bitwise_invert|invert|bitwise_not": "~",
}

_WEAK = ("True", "False", "0", "1", "2", "3", "(-1)", "(-7)", "100", "0.5", "0.1", "(-2.0)")
_WILD_WEAK = ("300", "2**40", "(-0.0)", "1e300", "inf", "nan")


def _binary(names: str, symbol: str | None) -> Generator:
    def generate(d: Draw) -> str:
        shape = d.shape()
        other = d.dtype if d.chance(0.6) else d.any_dtype()
        has_complex = d.dtype in COMPLEX or other in COMPLEX
        of: Values = "wild"
        if has_complex and symbol in ("*", "/", "**"):
            # NumPy fuses the products of complex numbers on some CPUs, and so overflows elsewhere.
            of, d.ulps = "tame", 4
        if symbol == "**":
            # A complex power is exp(b log a), which magnifies the last place of b log a: here up to 60.
            of, d.ulps = ("small", 256) if has_complex else (d.one_of(of, "counts", "small"), 1)
        a = str(d.tensor(d.broadcastable(shape), of=of))
        if d.chance(0.25):
            b = f"({d.one_of(*_WEAK, *(_WILD_WEAK if of == 'wild' else ()))})"
            if symbol == "**" and has_complex:
                b = d.one_of("0", "1", "2", "3", "(-1)", "0.5")
        else:
            b = str(d.tensor(d.broadcastable(shape), other, of))
        if symbol == "**" and of == "wild":
            # 1 to the power of a signalling NaN is NaN in the C library, and 1 where NumPy uses AVX-512.
            # A product makes it quiet.
            a, b = f"({a} * True)", b if b.startswith("(") else f"({b} * True)"
        operands = d.one_of((a, b), (a, b), (b, a))
        # NumPy's ** has shortcuts that `power` lacks, and that change a bool's dtype.
        if symbol and d.chance(0.5) and (symbol, d.dtype) != ("**", "bool"):
            return f" {symbol} ".join(operands)
        call = d.call(names, *operands)
        # Which zero is the lesser depends on NumPy's build, and adding zero makes both positive.
        return f"{call} + False" if names in ("minimum", "maximum") else call

    return generate


def _unary(names: str, symbol: str | None) -> Generator:
    def generate(d: Draw) -> str:
        x = d.tensor()
        if names.startswith("abs") and d.dtype in COMPLEX:
            d.ulps = 2
        if names in ("real", "imag") and d.chance(0.5):
            return f"{x}.{names}"
        return f"{symbol}{x}" if symbol and d.chance(0.5) else d.call(names, x)

    return generate


def _register(table: dict[str, str | None], make: Callable[[str, str | None], Generator]) -> None:
    GENERATORS.update({names.split("|")[0]: make(names, symbol) for names, symbol in table.items()})


_register(BINARY, _binary)
_register(UNARY, _unary)


@GENERATORS.add
def in_place(d: Draw) -> str:
    x, other = d.tensor(d.shape(1)), d.dtype if d.chance(0.5) else d.any_dtype()
    symbols = ["+", "-", "&", "|", "^", "<<", ">>", "//", "%"]
    if d.dtype not in COMPLEX and other not in COMPLEX:
        symbols += ["*", "/"]
    value = d.one_of(*_WEAK) if d.chance(0.3) else d.tensor(d.broadcastable(x.shape), other)
    return f"y = {x}; y {d.one_of(*symbols)}= {value}; y"


@GENERATORS.add
def where(d: Draw) -> str:
    shape = d.shape()
    condition = d.tensor(d.broadcastable(shape), d.one_of("bool", d.any_dtype()), "sparse")
    a = d.tensor(d.broadcastable(shape))
    b: object = d.tensor(d.broadcastable(shape), d.one_of(d.dtype, d.any_dtype()))
    d.nan_bits = getattr(b, "dtype", None) == d.dtype
    if d.chance(0.3):
        b = d.one_of("True", "0", "100", "0.1", "nan", "1j", *(() if d.dtype in INTEGERS else ("300",)))
    return d.call("where", condition, *d.one_of((a, b), (b, a)))


@GENERATORS.add
def where_of_a_condition_alone(d: Draw) -> str:
    return d.call("where", d.tensor(of="sparse"))


CORNERS = """
arange(3) + arange(4)
zeros((2, 3)) * zeros((3, 2))
zeros((0, 3)) + zeros((2, 1))
zeros((0, 1)) + zeros((1, 5))
add(1, 2)
add(1, 2.5)
add(True, True)
add([1, 2], [[1], [2.5]])
arange(3, dtype=int8) + [1, 2, 3]
negative(3)
divide(1, 0)
floor_divide(1, 0)
abs(-3)
array([-128, 127], int8) // -1
array([-2**63, 7, -7]) // array([-1, 0, 0])
array([-2**63, 7, -7]) % array([-1, 0, 0])
array([7, -7, 7, -7]) // array([2, 2, -2, -2])
array([7, -7, 7, -7]) % array([2, 2, -2, -2])
array([1, -1, 0.0, -0.0, inf, 1]) // array([inf, inf, -3, 3, 2, 0.1])
array([1, -1, 0.0, -0.0, inf, 1]) % array([inf, inf, -3, 3, 2, 0.1])
abs(array([-128, -127], int8))
-array([1, 0], uint8)
arange(3) ** -1
arange(3) ** array([1, -1, 1])
zeros(0, int64) ** -1
array([3, -3, 2]) ** 63
array([3, 255], uint8) ** 200
2 ** arange(70)
array([0.0, -0.0, nan, inf, -inf, -1]) ** 0
array([0.0, -0.0, nan, inf, -inf, -1, 4]) ** 0.5
array([0.0, -0.0, nan, inf, -inf, -1, 4]) ** -1
array([0.1, 1e200, -3.3]) ** 2
array([0, 0, 1j, 2]) ** array([0, 2, 2, -1])
array([1, -1, 64]) << array([[63], [64], [-1], [200]])
array([1, -1, 64]) >> array([[63], [64], [-1], [200]])
arange(3, dtype=uint8) < -1
arange(3, dtype=uint8) == 256
arange(3, dtype=int8) >= -2**70
2**64 > array([2**64 - 1], uint64)
array([2**63 - 1, -1]) < array([2**63, 2**64 - 1], uint64)
array([2**53 + 1]) == array([2**53], uint64)
array([2**53 + 1]) == 2.0**53
arange(3, dtype=uint8) + 256
arange(3, dtype=uint8) + -1
arange(3, dtype=uint8) / 300
arange(3, dtype=float32) + 2**70
array([0.1], float32) == 0.1
array([0.1], float32) == array(0.1)
array([1 + 2j, 1 + 2j, nan + 0j]) < array([1 + 3j, 5j, 1])
array([1 + 2j, 0j, 1e300 + 1e300j]) / array([0, 0, 1e300 + 1e300j])
abs(array([complex(inf, nan), complex(nan, 1), 3 + 4j, 1e308 + 0j]))
minimum(array([nan, 1, -inf]), array([1, nan, nan]))
maximum(array([1 + 1j, complex(1, nan)]), array([1 + 2j, 5]))
logical_and(arange(3, dtype=uint8), 300)
logical_not(array([nan, -0.0, 1j]))
where(True, 1, 2.5)
where([True, False], [[1], [2]], 0)
where([True, False], arange(3), 0)
where([True], 1)
x = arange(3); x += 0.5; x
x = arange(3); x /= 2; x
x = arange(3); x += ones((2, 3), int64); x
x = arange(3, dtype=uint8); x += arange(3); x
x = arange(3, dtype=int8); x += full(3, 200); x
x = ones(3, float32); x *= array([0.1, 0.2, 0.3]); x
x = arange(3.0); x **= 2; x
"""
