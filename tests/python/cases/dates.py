"""Cases for dates and durations, in every unit and with NaT. test_dates.py has what NumPy does otherwise."""

import numpy as np

from cases.draw import Draw, Generators, Operand
from cases.values import Shape

GENERATORS = Generators()

UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
NAT = -(2**63)


def times(d: Draw, kind: str, shape: Shape | None = None, unit: str | None = None) -> Operand:
    """Dates (`M`) or durations (`m`) that every one of `UNITS` can hold, some of them equal or NaT."""
    shape, unit = d.shape(0, 3) if shape is None else shape, unit or d.one_of(*UNITS)
    most = np.timedelta64(100, "Y").astype("m8[s]").astype(f"m8[{unit}]").astype(np.int64)
    reach = d.one_of(3, 50, int(most) // (1 if kind == "M" else 1000) + 1)
    counts = np.where(d.rng.random(shape) < d.one_of(0, 0, 0.2), NAT, d.rng.integers(-reach, reach, shape))
    return d.view(counts.astype(f"{kind}8[{unit}]"))


def _pair(d: Draw, first: str, second: str) -> tuple[Operand, Operand]:
    """Two operands that broadcast. Years and months of a duration meet only their like."""
    units = UNITS if first + second == "MM" else d.one_of(UNITS[:2], UNITS[2:], UNITS[2:])
    a = times(d, first, unit=d.one_of(*units))
    return a, times(d, second, d.broadcastable(a.shape), d.one_of(*units))


def _filled(d: Draw, kind: str) -> Operand:
    return times(d, kind, tuple(d.between(1, 6) for _ in range(d.between(1, 3))))


@GENERATORS.add
def single(d: Draw) -> str:
    unit = d.one_of(*UNITS)
    text = str(np.datetime64(d.between(-(2**62), 2**62), "ns").astype(f"M8[{d.one_of(*UNITS)}]"))
    return d.one_of(
        f"datetime64({text!r})",
        f"np.datetime64({text!r}, {unit!r})",
        f"datetime64({d.between(-5000, 5000)}, {unit!r})",
        f"datetime64({times(d, 'M', ())}[()], {unit!r})",
        f"timedelta64({d.between(-5000, 5000)}, {unit!r})",
        f"array([{text!r}, 'NaT', '2008-02'], {d.one_of('M8', f'datetime64[{unit}]')!r})",
    )


@GENERATORS.add
def cast(d: Draw) -> str:
    kind, unit = d.one_of("M", "m"), d.one_of(*UNITS)
    if d.chance(0.2):
        return f"{d.tensor(dtype=d.one_of('int16', 'uint8', 'bool'))}.astype('{kind}8[{unit}]')"
    x = times(d, kind, unit=d.one_of(*UNITS[: 7 if kind == "m" else None]))
    unit = d.one_of(*UNITS[:7]) if kind == "m" else unit
    return f"{x}.astype({d.one_of(*[f'{kind}8[{unit}]'] * 5, 'M8', 'm8[s]', 'int64', 'int32', 'bool')!r})"


@GENERATORS.add
def arithmetic(d: Draw) -> str:
    rule = d.one_of("+Mm", "+mM", "+mm", "-MM", "-Mm", "-mm", "/mm", "%mm", "#mm", "+MM", "*mm")
    a, b = _pair(d, rule[1], rule[2])
    return f"{a} {rule[0].replace('#', '//')} {b}"


@GENERATORS.add
def with_numbers(d: Draw) -> str:
    x, symbol = times(d, d.one_of("M", "m", "m", "m")), d.one_of("+", "-", "*", "/", "//")
    tensor = d.view(
        d.rng.integers(0, 9, d.broadcastable(x.shape)).astype(d.one_of("i1", "u8", "f4", "f8", "?"))
    )
    number = d.one_of(0, 1, -3, 7, 2.5, -0.3, 0.0, "nan", "inf", tensor, tensor)
    return f"{x} {symbol} {number}" if d.chance(0.7) else f"({number}) {symbol} {x}"


@GENERATORS.add
def elementwise(d: Draw) -> str:
    kind = d.one_of("M", "m")
    if d.chance(0.3):
        return d.call("negative|positive|abs|sign|isnat|isnan|isfinite|isinf", times(d, kind))
    a, b = _pair(d, kind, kind)
    return d.one_of(
        f"{a} {d.one_of('==', '!=', '<', '<=', '>', '>=')} {b}",
        d.call("minimum|maximum|fmin|fmax|isin|array_equal", a, b),
        f"where({d.mask(a.shape)}, {a}, {b})",
        f"clip({a}, {b}, {d.one_of(None, f'{b} + 5')})",
    )


@GENERATORS.add
def reduction(d: Draw) -> str:
    x = _filled(d, d.one_of("M", "m", "m"))
    axis = d.maybe(d.between(-x.ndim, x.ndim - 1))
    if d.chance(0.15):
        return d.call("cumsum|nancumsum", x, axis=axis)
    names = "amin|amax|nanmin|nanmax|argmin|argmax|nanargmin|nanargmax|ptp|sum|nansum|mean|nanmean|median"
    return d.call(names, x, axis=axis, star=True, keepdims=d.maybe(True))


@GENERATORS.add
def quantile(d: Draw) -> str:
    x = _filled(d, d.one_of("M", "m"))
    method = d.one_of("linear", "linear", "lower", "higher", "nearest", "midpoint", "hazen", "inverted_cdf")
    q = d.one_of(0.5, 0.3, 0.77, [0.0, 0.25, 1.0])
    return d.call("quantile", x, q, axis=d.maybe(d.between(0, x.ndim - 1)), star=True, method=repr(method))


@GENERATORS.add
def order(d: Draw) -> str:
    kind = d.one_of("M", "m")
    x, (a, b) = _filled(d, kind), _pair(d, kind, kind)
    return d.one_of(
        d.call("sort|argsort", x, axis=d.maybe(d.between(0, x.ndim - 1))),
        f"unique({x}, True, True, True, equal_nan={d.chance(0.5)})",
        f"searchsorted(sort(ravel({a})), {b}, {d.one_of('left', 'right')!r})",
        f"diff({x}, {d.between(0, 3)}, {d.between(0, x.ndim - 1)})",
    )


@GENERATORS.add
def movement(d: Draw) -> str:
    kind = d.one_of("M", "m")
    x, (a, b) = _filled(d, kind), _pair(d, kind, kind)
    mode = d.one_of("constant", "edge", "wrap", "reflect", "maximum" if kind == "M" else "symmetric")
    return d.one_of(
        f"{x}[{d.mask(x.shape)}]",
        f"{x}[{d.indices(x.shape[0], d.shape(1, 2))}]",
        f"setitem({a}, {b}, ...)",
        f"concatenate([ravel({a}), ravel({b})])",
        f"pad({x}, {d.between(0, 3)}, {mode!r})",
        f"roll({x}, {d.between(-3, 3)})",
        f"repeat({x}, 2, 0)",
        f"full_like({a}, 'NaT')",
    )


CORNERS = """
datetime64("2008-01")
datetime64("NaT")
datetime64()
timedelta64()
timedelta64(3)
timedelta64("NaT", "s")
timedelta64(timedelta64(-90, "m"), "h")
timedelta64(timedelta64(1, "Y"), "D")
datetime64("-0001-03-01")
datetime64("12008-02-29 23:59")
datetime64("2008-01-01T00:15+01:30")
datetime64("2008-01-01T12Z")
datetime64("1969-12-31T23:59:59.9999999999")
datetime64("1970-01-01T00:00:01.123456789012345678")
datetime64("1969-12-31T23:59:59.5", "D")
datetime64("2007-02-29")
datetime64("2008-1")
datetime64("2008-01-01T24")
datetime64("2008-01-01T12:00:60")
datetime64("2008-01-01Z")
datetime64("2008", "fortnight")
datetime64("NaT") + timedelta64(1, "D")
datetime64("2008") + timedelta64(1, "W")
datetime64("2008-01-31") + timedelta64(1, "M")
datetime64("2008-01") + timedelta64(1, "Y")
datetime64("2008-03") == datetime64("2008-02-28", "W")
timedelta64(1, "Y") + timedelta64(1, "D")
timedelta64(1, "Y") / timedelta64(1, "M")
timedelta64(3) + timedelta64(1, "h")
datetime64("2008") < timedelta64(1, "Y")
datetime64("2008") < 3
timedelta64(2, "s") < 3
array([["2008", None], ["2009-03-04", "nat"]], "M8")
array([datetime64("2008"), datetime64("2009-01-05")])
array([timedelta64(1, "D"), 2])
array([1, 2], "M8[D]")
array([], "M8[D]")
array([nan, inf, -1.5, 2.5]).astype("m8[s]")
array([7, "NaT"], "m8[s]").astype(float64)
array([-400, 400, 365], "m8[D]").astype("m8[Y]")
array([1, -7], "m8[M]").astype("m8[ns]")
array([1500, -1], "m8[ps]").astype("m8[ns]")
arange(-800000, 800000, 97).astype("M8[D]").astype("M8[M]")
arange(-30000, 30000, 7).astype("M8[M]").astype("M8[D]")
arange("1896-01-01", "1905-01-01", dtype="M8[D]").astype("M8[M]")
arange("1999-01-01", "2001-01-01", dtype="M8[D]").astype("M8[Y]")
arange("2008-01", "2008-01-04", dtype="M8")
arange("2008-01", "2008-02", 10, dtype="M8[D]")
arange(datetime64("2008-01"), 3)
arange(datetime64("2008-01"), timedelta64(2, "D"))
arange(datetime64("2009"), datetime64("2008"), timedelta64(-100, "D"))
arange(datetime64("2009"), datetime64("2008"))
arange(timedelta64(3, "s"))
arange(0, 10, timedelta64(4, "s"))
arange(datetime64("2008"))
arange(datetime64("2008"), datetime64("NaT"))
arange(datetime64("2008"), datetime64("2009"), 0)
zeros(2, "M8[s]")
ones(2, "m8[h]")
full(2, datetime64("2008-01"))
full(2, "2008", "M8[D]")
full(2, nan, "m8[s]")
zeros(1, result_type("M8[D]", "M8[s]", "m8[ms]"))
zeros(1, result_type("m8[D]", int8, 1))
zeros(1, promote_types("M8[Y]", "M8[W]"))
zeros(1, promote_types("m8[s]", float32))
zeros(1, promote_types("m8[s]", uint64))
mean(array([], "m8[s]"))
sum(array([], "m8[s]"))
median(array([], "m8[s]"))
mean(array([1, "NaT", 4], "m8[s]"), where=array([True, False, True]))
sum(array([1, 2], "m8[s]"), initial=3)
cumulative_sum(array([1, "NaT", 4], "m8[s]"), include_initial=True)
nanmedian(array([1, "NaT", 4], "m8[s]"))
nanquantile(array(["2008-01-01", "NaT", "2008-02-01"], "M8[D]"), [0.3, 1.0])
nanmax(array(["NaT"], "M8[s]"))
unique(array([[1, "NaT"], [1, "NaT"], [0, 2], [0, 2]], "m8[s]"), axis=0)
isin(array([3, "NaT", 99], "m8[s]"), array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, "NaT"], "m8[s]"))
pad(array(["2008"], "M8[D]"), 1, constant_values="NaT")
pad(array([1, 5], "m8[D]"), 1, "reflect", reflect_type="odd")
insert(array(["2008"], "M8[D]"), 0, "2001")
concatenate([array([1], "M8[D]"), array([1], "m8[D]")])
concatenate([array([1], "m8[D]"), [2]])
diff(array(["2008"], "M8[D]"))
diff(array(["2008"], "M8[D]"), prepend=datetime64("2007"))
isnat([1.0])
arange(3)[array([1], "m8[s]")]
t = arange("2007-11", "2008-03", dtype="M8[M]"); arange(4.0)[t >= datetime64("2008-01-01")]
t = zeros(3, "M8[h]"); t[0] = "2008-01"; t[1] = datetime64("2009"); t[2:] = None; t
t = zeros(3, "M8[D]"); t += timedelta64(36, "h"); t
t = zeros(3, "M8[D]"); t -= t; t
t = ones(3, "m8[D]"); t /= t; t
"""
