"""The built-in functions that are simplest to write in Python. The interpreter runs them as a program.

A function called `namespace_name` is `name` in that namespace, and `subscript_` in front makes it one that
square brackets call. An error here is reported at the program's own line.
"""

# Annotations are never evaluated, so their names need no import. These are written in Rust: add_at,
# hypotenuse and natural_log.
# The other two rules would have a function call itself.
# ruff: noqa: F821, SIM110, SIM401

import math

import numpy as np

# Python's built-in functions.


def python_sum(items: Iterable, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def python_any(items: Iterable) -> bool:
    for item in items:
        if item:
            return True
    return False


def python_all(items: Iterable) -> bool:
    for item in items:
        if not item:
            return False
    return True


def python_pow(base: Any, exp: Any, mod: int | None = None) -> Any:
    if mod is None:
        return base**exp
    if exp < 0:
        raise ValueError("a modular power takes no negative exponent")
    result = 1 % mod
    while exp:
        result, base, exp = result * base % mod if exp & 1 else result, base * base % mod, exp >> 1
    return result


def bare_pow(x1: Any, x2: Any, mod: int | None = None) -> Any:
    return np.pow(x1, x2) if mod is None else python_pow(x1, x2, mod)


def bare_divmod(a: Any, b: Any) -> tuple:
    return a // b, a % b


def bare_map(function: Callable, *sequences: Iterable) -> list:
    return [function(*items) for items in zip(*sequences, strict=False)]


def bare_filter(function: Callable | None, items: Iterable) -> list:
    return [item for item in items if (item if function is None else function(item))]


def bare_sorted(items: Iterable, *, key: Callable | None = None, reverse: bool = False) -> list:
    """A merge sort, which is stable and needs only `<`, as Python's."""
    items = list(items)[:: -1 if reverse else 1]
    keys = items if key is None else [key(item) for item in items]
    order, width = list(range(len(items))), 1
    while width < len(order):
        merged = []
        for start in range(0, len(order), 2 * width):
            left, right = start, min(start + width, len(order))
            middle, end = right, min(right + width, len(order))
            while left < middle and right < end:
                if keys[order[right]] < keys[order[left]]:
                    merged.append(order[right])
                    right += 1
                else:
                    merged.append(order[left])
                    left += 1
            merged += order[left:middle] + order[right:end]
        order, width = merged, 2 * width
    return [items[at] for at in order][:: -1 if reverse else 1]


def _best(beats: Callable, candidates: Any, key: Callable | None, defaults: Any) -> Any:
    items = list(candidates if len(candidates) > 1 else candidates[0])
    if not items:
        if "default" not in defaults:
            raise ValueError("there are no items")
        return defaults["default"]
    keys, best = items if key is None else [key(item) for item in items], 0
    for at in range(1, len(items)):
        if beats(keys[at], keys[best]):
            best = at
    return items[best]


def private_min_by_key(*candidates: Any, key: Callable | None = None, **defaults: Any) -> Any:
    return _best(lambda a, b: a < b, candidates, key, defaults)


def private_max_by_key(*candidates: Any, key: Callable | None = None, **defaults: Any) -> Any:
    return _best(lambda a, b: a > b, candidates, key, defaults)


# Lists and dicts.


def list_extend(items: list, more: Iterable) -> None:
    items[len(items) :] = more


def list_insert(items: list, at: int, item: Any) -> None:
    items[at:at] = [item]


def list_pop(items: list, at: int = -1) -> Any:
    item = items[at]
    del items[at]
    return item


def list_index(items: list, item: Any) -> int:
    for at, other in enumerate(items):
        if other is item or other == item:
            return at
    raise ValueError("the item is not there")


def list_count(items: list, item: Any) -> int:
    return len([other for other in items if other is item or other == item])


def list_remove(items: list, item: Any) -> None:
    del items[list_index(items, item)]


def list_clear(items: list) -> None:
    items[:] = []


def list_copy(items: list) -> list:
    return items[:]


def list_reverse(items: list) -> None:
    items[:] = items[::-1]


def list_sort(items: list, *, key: Callable | None = None, reverse: bool = False) -> None:
    items[:] = bare_sorted(items, key=key, reverse=reverse)


def dict_get(entries: dict, key: Any, default: Any = None) -> Any:
    return entries[key] if key in entries else default


def dict_setdefault(entries: dict, key: Any, default: Any = None) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


def dict_pop(entries: dict, key: Any, *default: Any) -> Any:
    if default and key not in entries:
        return default[0]
    value = entries[key]
    del entries[key]
    return value


def dict_keys(entries: dict) -> list:
    return list(entries)


def dict_values(entries: dict) -> list:
    return [entries[key] for key in entries]


def dict_items(entries: dict) -> list:
    return [(key, entries[key]) for key in entries]


def dict_clear(entries: dict) -> None:
    for key in list(entries):
        del entries[key]


def dict_copy(entries: dict) -> dict:
    return dict(entries)


def dict_update(entries: dict, more: Iterable = (), /, **named: Any) -> None:
    for key, value in dict(more, **named).items():
        entries[key] = value


# Strings.


def str_join(separator: str, items: Iterable) -> str:
    text = ""
    for at, item in enumerate(items):
        text += separator + item if at else item
    return text


def str_format(template: str, /, *values: Any, **named: Any) -> str:
    text, at, count = "", 0, 0
    while at < len(template):
        if template[at] != "{" or template[at : at + 2] == "{{":
            text, at = text + template[at], at + (2 if template[at : at + 2] in ("{{", "}}") else 1)
            continue
        end = _find(template, at, "}")
        colon = min(_find(template, at, ":}"), end)
        name, at, style = template[at + 1 : colon], end + 1, template[colon + 1 : end]
        value = values[count] if not name else values[int(name)] if name[0] in "0123456789" else named[name]
        text, count = text + format(value, style), count + (not name)
    return text


def private_interpolate(template: str, values: Any) -> str:
    """`template % values`."""
    values = list(values[::-1]) if isinstance(values, tuple) else [values]
    text, at = "", 0
    while at < len(template):
        end = _find(template, at + 1, "%sdirefg") if template[at] == "%" else at
        sizes, style, at = template[at + 1 : end], template[end] if end > at else "", end + 1
        if style in "%":
            text += template[end]
            continue
        if not values:
            raise TypeError("the format takes more values")
        value = values.pop()
        value = (
            str(value)
            if style == "s"
            else repr(value)
            if style == "r"
            else int(value)
            if style in "di"
            else value
        )
        align = "<" if sizes[:1] == "-" else ">" if style in "sr" else ""
        text += format(value, align + sizes[align == "<" :] + (style if style in "efg" else ""))
    if values:
        raise TypeError("the format takes fewer values")
    return text


def _find(text: str, at: int, characters: str) -> int:
    while at < len(text) and text[at] not in characters:
        at += 1
    if at == len(text):
        raise ValueError("the format is incomplete")
    return at


# math


def math_log(x: float, base: float | None = None) -> float:
    return natural_log(x) if base is None else natural_log(x) / natural_log(base)


def math_hypot(*lengths: float) -> float:
    total = 0.0
    for length in lengths:
        total = hypotenuse(total, length)
    return total


def math_trunc(x: float) -> int:
    return int(x)


def math_floor(x: float) -> int:
    whole = int(x)
    return whole - 1 if x < whole else whole


def math_ceil(x: float) -> int:
    whole = int(x)
    return whole + 1 if x > whole else whole


def math_isnan(x: float) -> bool:
    return float(x) != float(x)


def math_isinf(x: float) -> bool:
    return abs(float(x)) == math.inf


def math_isfinite(x: float) -> bool:
    return abs(float(x)) < math.inf


def math_isclose(a: float, b: float, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    return a == b or (abs(a - b) < math.inf and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def math_prod(items: Iterable, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def _natural(n: int) -> int:
    if n < 0:
        raise ValueError("the integer must not be negative")
    return _integer(n)


def _integer(n: int) -> int:
    if not isinstance(n, (int, np.integer)):
        raise TypeError("expected an integer")
    return int(n)


def math_factorial(n: int) -> int:
    return math_prod(range(2, _natural(n) + 1))


def math_comb(n: int, k: int) -> int:
    n, k = _natural(n), _natural(k)
    count = int(k <= n)
    for taken in range(min(k, n - k)):
        count = count * (n - taken) // (taken + 1)
    return count


def math_gcd(*integers: int) -> int:
    divisor = 0
    for n in integers:
        n = abs(_integer(n))
        while n:
            divisor, n = n, divisor % n
    return divisor


def math_isqrt(n: int) -> int:
    n = _natural(n)
    root, lower = n, (n + 1) // 2
    while lower < root:
        root, lower = lower, (lower + n // lower) // 2
    return root


# The methods of arrays that are not functions of the same name.


def array_sort(x: np.ndarray, axis: int = -1, **options: Any) -> None:
    x[...] = np.sort(x, _integer(axis), **options)


def array_partition(x: np.ndarray, kth: ArrayLike, axis: int = -1) -> None:
    x[...] = np.partition(x, kth, _integer(axis))


def array_fill(x: np.ndarray, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("an array is filled with a single number")
    x[...] = value


def array_put(x: np.ndarray, indices: ArrayLike, values: ArrayLike) -> None:
    indices, values, flat = np.ravel(indices), np.ravel(values), array_flatten(x)
    if values.size:
        flat[indices] = values[np.arange(indices.size) % values.size]
        x[...] = flat.reshape(x.shape)


def array_flatten(x: np.ndarray, order: str = "C") -> np.ndarray:
    return np.ravel(x, order).copy()


def array_item(x: np.ndarray, *index: Any) -> Any:
    return np.item(x[index] if len(index) > 1 else np.ravel(x)[index] if index else x)


def array_conj(x: np.ndarray) -> np.ndarray:
    return x if isinstance(x, np.ndarray) and x.dtype.kind != "c" else np.conj(x)


def array_conjugate(x: np.ndarray) -> np.ndarray:
    return array_conj(x)


def array_tolist(x: np.ndarray) -> Any:
    return [array_tolist(row) for row in x] if np.ndim(x) else np.item(x)


# NumPy's functions and types that are not ops.


def numpy_ndarray(shape: Any, dtype: DTypeLike = float) -> np.ndarray:
    return np.empty(shape, dtype)


def numpy_fromfunction(function: Callable, shape: Any, *, dtype: DTypeLike = float, **options: Any) -> Any:
    axes = numpy_ix_(*[np.arange(length, dtype=dtype) for length in shape])
    return function(*[np.broadcast_to(axis, shape).copy() for axis in axes], **options)


def numpy_fromiter(items: Iterable, dtype: DTypeLike) -> np.ndarray:
    return np.array(list(items), dtype)


def numpy_vectorize(function: Callable) -> Callable:
    def vectorized(*args: Any) -> np.ndarray:
        args = np.broadcast_arrays(*args)
        results = [function(*items) for items in zip(*[x.ravel().tolist() for x in args], strict=False)]
        return np.array(results, np.asarray(results[0]).dtype).reshape(args[0].shape)

    return vectorized


def numpy_generic() -> None:
    raise TypeError("this type is only for isinstance")


def numpy_number() -> None:
    numpy_generic()


def numpy_integer() -> None:
    numpy_generic()


def numpy_floating() -> None:
    numpy_generic()


def numpy_isscalar(x: Any) -> bool:
    return isinstance(x, (int, float, complex, str, np.generic))


def numpy_ascontiguousarray(x: ArrayLike, dtype: DTypeLike = None) -> np.ndarray:
    return np.asarray(x, dtype, order="C", ndmin=1)


def numpy_asfortranarray(x: ArrayLike, dtype: DTypeLike = None) -> np.ndarray:
    return np.asarray(x, dtype, order="F", ndmin=1)


def numpy_put(x: np.ndarray, indices: ArrayLike, values: ArrayLike) -> None:
    array_put(x, indices, values)


def numpy_copyto(
    dst: np.ndarray, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True
) -> None:
    if casting != "unsafe" and not np.can_cast(np.result_type(dst, src), dst.dtype, casting):
        raise TypeError("the source cannot be cast to the dtype of the destination")
    dst[...] = src if where is True else np.where(where, np.asarray(src).astype(dst.dtype), dst)


def numpy_fill_diagonal(x: np.ndarray, values: ArrayLike) -> None:
    if x.ndim < 2 or (x.ndim > 2 and min(x.shape) != max(x.shape)):
        raise ValueError("the array must be a matrix, or have axes of one length")
    along, values = np.arange(min(x.shape)), np.ravel(values)
    if values.size:
        x[(along,) * x.ndim] = values[along % values.size]


def _along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return vector.reshape((1,) * axis + (vector.size,) + (1,) * (rank - 1 - axis))


def numpy_ix_(*keys: Any) -> tuple:
    grids = []
    for axis, key in enumerate(keys):
        key = np.asarray(key)
        if key.ndim != 1:
            raise ValueError("each key must have one axis")
        key = np.flatnonzero(key) if key.dtype == bool else key if key.size else key.astype(int)
        grids.append(_along(key, axis, len(keys)))
    return tuple(grids)


def numpy_ndindex(*shape: Any) -> list:
    indices = [()]
    for length in shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape:
        indices = [(*index, at) for index in indices for at in range(_natural(length))]
    return indices


def numpy_ndenumerate(x: ArrayLike) -> list:
    x = np.asarray(x)
    return [(index, x[index]) for index in numpy_ndindex(x.shape)]


def subscript_numpy_s_(key: Any) -> Any:
    return key


def _bounds(span: slice) -> tuple:
    return 0 if span.start is None else span.start, span.stop, 1 if span.step is None else span.step


def _ticks(spans: Iterable[slice]) -> list[np.ndarray]:
    """The values along each axis of a grid. An imaginary step is a number of points, the last included."""
    numbers = [
        abs(bound) if isinstance(bound, complex) else bound for span in spans for bound in _bounds(span)
    ]
    dtype, ticks = np.result_type(0, *numbers), []
    for span in spans:
        start, stop, step = _bounds(span)
        if isinstance(step, complex):
            count = int(abs(step))
            step = (stop - start) / (count - 1) if count != 1 else 1
        else:
            count = math_ceil((stop - start) / step)
        ticks.append(np.arange(count, dtype=dtype) * step + start)
    return ticks


def _line(span: slice) -> np.ndarray:
    return _ticks([span])[0] if isinstance(span.step, complex) else np.arange(*_bounds(span))


def subscript_numpy_ogrid(key: Any) -> Any:
    if isinstance(key, slice):
        return _line(key)
    return tuple([_along(ticks, axis, len(key)) for axis, ticks in enumerate(_ticks(key))])


def subscript_numpy_mgrid(key: Any) -> np.ndarray:
    if isinstance(key, slice):
        return _line(key)
    return np.stack(np.broadcast_arrays(*subscript_numpy_ogrid(key))).copy()


def _pieces(key: Any) -> list[np.ndarray]:
    """The arrays that `r_` and `c_` join, in one dtype. Plain numbers among them are weak."""
    pieces = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, str):
            raise ValueError("a string as the first item is not supported; use concatenate or stack")
        if isinstance(item, slice):
            start, stop, step = _bounds(item)
            item = np.linspace(start, stop, int(abs(step))) if isinstance(step, complex) else _line(item)
        pieces.append(item if numpy_isscalar(item) else np.asarray(item))
    dtype = np.result_type(*pieces)
    return [np.asarray(piece, dtype, ndmin=1) for piece in pieces]


def subscript_numpy_r_(key: Any) -> np.ndarray:
    return np.concatenate(_pieces(key))


def subscript_numpy_c_(key: Any) -> np.ndarray:
    return np.concatenate([piece[:, None] if piece.ndim == 1 else piece for piece in _pieces(key)], axis=-1)


# The methods of ufuncs.


def _deliver(result: Any, out: np.ndarray | None) -> Any:
    if out is None:
        return result
    numpy_copyto(out, result)
    return out


def _total_dtype(ufunc: np.ufunc, x: np.ndarray, dtype: DTypeLike) -> DTypeLike:
    """The dtype in which a ufunc goes along `x`. Narrow integers are added and multiplied in 64 bits."""
    if dtype is not None:
        return dtype
    nothing = np.empty(0, x.dtype)
    return np.cumsum(nothing).dtype if ufunc in (np.add, np.multiply) else ufunc(nothing, nothing).dtype


def ufunc_outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, **options: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return ufunc(a[(...,) + (None,) * b.ndim], b, **options)


def ufunc_reduce(
    ufunc: np.ufunc,
    x: ArrayLike,
    axis: int | tuple[int, ...] | None = 0,
    dtype: DTypeLike = None,
    out: np.ndarray | None = None,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    x = np.asarray(x)
    axis = axis if x.ndim else None
    if ufunc in (np.add, np.multiply):
        return (np.sum if ufunc is np.add else np.prod)(x, axis, dtype, out=out, keepdims=keepdims, **options)
    x = x.astype(_total_dtype(ufunc, x, dtype), copy=False)
    ops = {"maximum": np.max, "minimum": np.min, "logical_and": np.all, "logical_or": np.any}
    if ufunc.__name__ in ops:
        return ops[ufunc.__name__](x, axis, out=out, keepdims=keepdims, **options)
    if list(options) not in ([], ["initial"]):
        raise TypeError("only initial is supported for this ufunc")
    identities = {"bitwise_or": 0, "bitwise_xor": 0, "bitwise_and": -1, "logical_xor": 0, "hypot": 0}
    identities["logaddexp"] = -math.inf
    axes = list(range(x.ndim)) if axis is None else list(axis) if isinstance(axis, tuple) else [axis]
    if len(axes) > 1 and ufunc.__name__ not in identities and ufunc not in (np.fmin, np.fmax):
        raise ValueError("the order of this reduction matters, so it takes one axis")
    rows = np.moveaxis(x, axes, list(range(len(axes))))
    rows = rows.reshape((math_prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :]))
    initial = options.get("initial", identities.get(ufunc.__name__))
    if initial is not None:
        rows = np.concatenate([np.full((1, *rows.shape[1:]), initial).astype(x.dtype), rows])
    if not len(rows):
        raise ValueError("a reduction of no elements needs an initial value")
    total = rows[0].copy()
    for row in rows[1:]:
        total = ufunc(total, row)
    return _deliver(np.expand_dims(total, tuple(axes)) if keepdims else total, out)


def ufunc_accumulate(
    ufunc: np.ufunc, x: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: np.ndarray | None = None
) -> np.ndarray:
    x = np.asarray(x)
    if not x.ndim:
        raise TypeError("a scalar has no running total")
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis, dtype, out=out)
    totals = x.astype(_total_dtype(ufunc, x, dtype))
    rows = np.moveaxis(totals, axis, 0)
    if ufunc in (np.maximum, np.minimum, np.fmax, np.fmin) or (
        ufunc.__name__[:7] in ("logical", "bitwise") and "shift" not in ufunc.__name__
    ):
        # These are exact in any grouping, so each pass can double the number of rows that a total covers.
        reach = 1
        while reach < len(rows):
            rows[reach:] = ufunc(rows[:-reach], rows[reach:])
            reach *= 2
    else:
        for at in range(1, len(rows)):
            rows[at] = ufunc(rows[at - 1], rows[at])
    return _deliver(totals, out)


def ufunc_reduceat(
    ufunc: np.ufunc,
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    x = np.asarray(x)
    rows, starts = np.moveaxis(x, axis, 0), array_tolist(np.asarray(indices, int))
    totals = np.empty((len(starts), *rows.shape[1:]), _total_dtype(ufunc, x, dtype))
    for at, (start, end) in enumerate(zip(starts, [*starts[1:], len(rows)], strict=False)):
        if not 0 <= start < len(rows):
            raise IndexError(f"index {start} is out of bounds for an axis of {len(rows)}")
        totals[at] = ufunc_reduce(ufunc, rows[start : max(end, start + 1)], 0, totals.dtype)
    return _deliver(np.moveaxis(totals, 0, axis), out)


def ufunc_at(ufunc: np.ufunc, x: np.ndarray, key: Any, *operand: Any) -> None:
    """Applies the ufunc once for each time that `key` names an element."""
    places, flat = np.arange(x.size).reshape(x.shape)[key], array_flatten(x)
    values = [np.ravel(np.broadcast_to(np.asarray(each), np.shape(places))) for each in operand]
    places = np.ravel(places)
    is_wide = x.dtype.kind in "iu" or (x.dtype.kind in "fc" and x.dtype.itemsize > 2)
    if ufunc is np.add and is_wide and values and np.result_type(x, values[0]) == x.dtype:
        flat = add_at(flat, places, values[0].astype(x.dtype))
    else:
        for at, place in enumerate(places):
            flat[place] = ufunc(flat[place], *[each[at] for each in values])
    x[...] = flat.reshape(x.shape)
