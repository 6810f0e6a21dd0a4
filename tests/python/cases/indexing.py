"""Cases for `getitem`, `setitem`, `strided_slice` and `take`."""

import numpy as np

from cases.draw import Draw, Generators
from cases.values import Shape
from harness import reference

GENERATORS = Generators()


def keys(d: Draw, shape: Shape, *, advanced: bool) -> list[str]:
    """Keys for a tensor of this shape: integers, slices, `None` and `...`, and maybe arrays and masks."""
    common = d.shape(0, 2)[-2:] if advanced else ()
    skipped = d.between(0, len(shape)) if d.chance(0.4) else 0
    ellipsis_at = d.between(0, len(shape) - skipped)
    found, axis, masked = [], 0, False
    while axis < len(shape) or axis == ellipsis_at:
        if axis == ellipsis_at:
            ellipsis_at = -1
            axis += skipped
            if (skipped and axis < len(shape)) or d.chance(0.3):
                found.append("...")
            continue
        length, width = shape[axis], 1
        kind = d.one_of("slice", "slice", "integer", *(("array", "array", "mask") if advanced else ()))
        if kind == "mask" and not masked:
            # Other arrays must broadcast against the mask's count, which a column does.
            width = (
                2 if axis + 2 <= (ellipsis_at if ellipsis_at > axis else len(shape)) and d.chance(0.4) else 1
            )
            found.append(d.mask(shape[axis : axis + width]))
            masked = True
        elif kind == "array" and length:
            found.append(d.indices(length, (d.between(1, 3), 1) if masked else d.broadcastable(common)))
        elif kind == "integer" and (length or d.chance(0.1)):
            found.append(
                d.integer(length if d.chance(0.03) or not length else d.between(-length, length - 1))
            )
        else:
            found.append(d.slice(length))
        axis += width
    for _ in range(d.one_of(0, 0, 0, 1, 2)):
        extra = d.one_of("None", "newaxis", *(("True",) if advanced else ()))
        found.insert(d.between(0, len(found)), extra)
    return found


def subscript(found: list[str]) -> str:
    return f"[{', '.join(found) or '()'}]"


def _as_arguments(found: list[str]) -> list[str]:
    return [
        f"slice({', '.join(part or 'None' for part in key.split(':'))})" if _is_slice(key) else key
        for key in found
    ]


def _is_slice(key: str) -> bool:
    return ":" in key and "[" not in key


@GENERATORS.add_movement
def basic(d: Draw) -> str:
    x = d.tensor()
    return f"{x}{subscript(keys(d, x.shape, advanced=False))}"


@GENERATORS.add_movement
def advanced(d: Draw) -> str:
    x = d.tensor(d.shape(1, 4))
    return f"{x}{subscript(keys(d, x.shape, advanced=True))}"


@GENERATORS.add_movement
def arrays_apart(d: Draw) -> str:
    """Arrays with a slice between them send their axes to the front."""
    x = d.tensor(tuple(d.between(1, 4) for _ in range(d.between(3, 5))))
    common = d.shape(1, 2)
    found = [d.indices(n, d.broadcastable(common)) if d.chance(0.5) else d.slice(n) for n in x.shape]
    return f"{x}{subscript(found)}"


@GENERATORS.add_movement
def mask(d: Draw) -> str:
    x = d.tensor()
    first = d.between(0, x.ndim)
    return f"{x}{subscript([':'] * first + [d.mask(x.shape[first : d.between(first, x.ndim)])])}"


@GENERATORS.add_movement
def getitem(d: Draw) -> str:
    x = d.tensor()
    return d.call("getitem", x, *_as_arguments(keys(d, x.shape, advanced=d.chance(0.5))))


@GENERATORS.add
def setitem(d: Draw) -> str:
    x = d.tensor()
    found = keys(d, x.shape, advanced=d.chance(0.6))
    try:
        target = np.shape(reference.evaluate(f"{x}{subscript(found)}", d.inputs))
    except IndexError:
        target = ()
    value: object
    if d.chance(0.25):
        value = d.one_of("True", "0", "7", "2.5")
    elif d.chance(0.3) and not d.dtype.startswith(("int", "uint")):
        value = d.tensor(d.broadcastable(target), d.one_of("bool", "int16", "float32", "float64"), "counts")
    else:
        value, d.nan_bits = d.tensor(d.broadcastable(target)), True
    if d.chance(0.3):
        return d.call("setitem", x, value, *_as_arguments(found))
    return f"y = {x}; y{subscript(found)} = {value}; y"


@GENERATORS.add
def setitem_in_place(d: Draw) -> str:
    x = d.tensor(d.shape(1))
    return f"y = {x}; y{subscript(keys(d, x.shape, advanced=d.chance(0.6)))} += {d.tensor(())}; y"


@GENERATORS.add_movement
def strided_slice(d: Draw) -> str:
    x = d.tensor()
    axes = d.maybe(d.axes(x.ndim))
    lengths = x.shape[: d.between(0, x.ndim)] if axes is None else [x.shape[axis] for axis in axes]

    def bounds() -> str:
        if d.chance(0.2):
            return d.bind(np.array([d.between(-n - 1, n + 1) for n in lengths], np.int64))
        drawn = [d.bound(length) for length in lengths]
        return f"[{', '.join('None' if bound is None else d.integer(bound) for bound in drawn)}]"

    strides = d.maybe(d.integers([d.step() for _ in lengths]))
    return d.call("strided_slice", x, begin=bounds(), end=bounds(), strides=strides, axes=axes)


@GENERATORS.add_movement
def take(d: Draw) -> str:
    x = d.tensor()
    axis = d.maybe(d.axis(x.ndim))
    length = x.size if axis is None else x.shape[axis] if -x.ndim <= axis < x.ndim else 1
    mode = d.one_of(None, "raise", "wrap", "clip", "fill")
    if length == 0:
        # NumPy never returns from wrapping around an empty axis, and JAX refuses to fill from one.
        mode = d.one_of(None, "clip")
    reach = 3 * length if mode not in (None, "raise") else int(d.chance(0.15))
    shape = d.shape(0, 2) if x.size or length else (0,)
    fill_value = d.maybe(d.one_of(0, 1, 99)) if mode == "fill" else None
    d.nan_bits = mode != "fill"
    return d.call(
        "take",
        x,
        indices=d.indices(length, shape, reach),
        axis=None if axis is None else d.integer(axis),
        star=True,
        mode=mode and repr(mode),
        fill_value=fill_value,
    )


CORNERS = """
arange(5)[5]
arange(5)[-6]
arange(5)[-2**63]
arange(5)[2**63 - 1]
arange(5)[[0, 5]]
arange(5)[[-2**63]]
arange(5)[0, 0]
arange(5)[..., ...]
arange(5)[::0]
arange(5)[1.0]
arange(5)[1.0:]
arange(5)[[1.0]]
arange(5)[array([1.0])]
arange(5)[[]]
arange(5)[[[]]]
arange(5)[True]
arange(5)[False]
arange(5)[array(True), 1:3]
arange(5)[[True, False]]
arange(5)[[True, 2]]
arange(5)[(1,)]
arange(5)[(1, 2),]
arange(5)[::-2**70]
arange(5)[array(1):array(4, uint8)]
array(3)[0]
array(3)[:]
array(3)[None, ..., None]
array(3)[True, True]
array(3)[True, False]
zeros((0, 3))[0]
zeros((0, 3))[[0]]
zeros((0, 3))[:, [9]]
zeros((3, 0))[[9]]
x = arange(6).reshape(2, 3); x[[0, 1], [0, 1, 2]]
x = arange(6).reshape(2, 3); x[[], []]
x = arange(6).reshape(2, 3); x[ones((3, 2), bool)]
x = arange(6).reshape(2, 3); x[ones((2, 3), bool), 0]
x = arange(6).reshape(2, 3); x[[True, True], [True, False, True]]
x = arange(6).reshape(2, 3); x[nonzero(x > 1)]
x = arange(6).reshape(2, 3); key = (1, slice(None, None, -1)); x[key]
x = arange(24).reshape(2, 3, 4); x[0, :, [1, 2]]
x = arange(24).reshape(2, 3, 4); x[:, 0, [1, 2]]
x = arange(24).reshape(2, 3, 4); x[:, [0], None, [1, 2]]
x = arange(24).reshape(2, 3, 4); x[:, [0], ..., [1, 2]]
x = arange(24).reshape(2, 3, 4); x[True, :, [1, 2]]
x = arange(24).reshape(2, 3, 4); x[:, False, 1]
x = arange(5); x[[1, 1, 1]] = [7, 8, 9]; x
x = arange(5); x[[1, 1, 1]] += 1; x
x = arange(5); x[1:] = x[:-1]; x
x = arange(5); x[::-1] = x; x
x = arange(5); y = x[1:]; x[2] = 9; y
x = arange(5); x[1:3] = array([[[7, 8]]]); x
x = arange(5); x[[1, 2]] = [[7, 8]]; x
x = arange(5); x[1:3] = [1, 2, 3]; x
x = arange(5); x[x > 1] = [7, 8, 9]; x
x = arange(5); x[x > 1] = [7, 8]; x
x = arange(5); x[x > 9] = 1; x
x = arange(5); x[5] = 1; x
x = arange(5); x[[5]] = 1; x
x = arange(5); x[0] = -2.7; x
x = arange(5); x[0] = nan; x
x = arange(5.0); x[0] = 1j; x
x = arange(5); x[:] = arange(5) * 1.5; x
x = zeros(2, uint8); x[0] = 256; x
x = zeros(2, uint8); x[:] = array([256, -1]); x
x = broadcast_to(arange(3), (2, 3)); x[0, 1] = 9; x
take(arange(5), 2)
take(arange(5), [])
take(arange(5), array([1.0]))
take(arange(5), array([True, False]))
take(arange(5), [-6])
take(arange(5), [0], mode="nearest")
take(arange(5), [-1, -7, 2**63 - 1, -2**63], mode="clip")
take(arange(5), [-6, -5, 2**63 - 1, -2**63], mode="fill")
take(arange(5), [4, 2, 0])
take(arange(5), [-2, -1, 0, 1])
take(arange(5), [2, 2, 2])
take(arange(5), [3, 4, 5])
take(arange(5), [3, 4, 5], mode="wrap")
take(arange(5), arange(-1, 7), mode="clip")
take(arange(5), arange(6))
take(array(3), [0], axis=0)
take(zeros((0, 3)), [0], axis=0)
take(zeros((0, 3)), [0], axis=0, mode="clip")
take(zeros((0, 3)), [], axis=0)
take(zeros((3, 0)), [9], axis=0)
take(zeros((0, 3)), [9], axis=1)
take([[1, 2], [3, 4]], [[1], [0]], 1)
arange(6).reshape(2, 3).take([2, 0], axis=1)
strided_slice(arange(5), [0], [5], [0])
strided_slice(arange(5), [0], [5], axes=[1])
strided_slice(zeros((2, 2)), [0, 0], [1])
strided_slice(zeros((2, 2)), [0, 0], [1, 1], [1])
strided_slice(zeros((2, 2)), [0, 0], [1, 1], axes=[0, -2])
strided_slice(arange(5), [0.5], [5])
"""
