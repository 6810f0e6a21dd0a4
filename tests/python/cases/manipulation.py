"""Cases for the ops that rearrange, repeat and join tensors."""

import math

from cases.draw import Draw, Generators
from cases.values import Shape

GENERATORS = Generators()


def regrouped(d: Draw, size: int) -> Shape:
    """Another shape with `size` elements."""
    shape = []
    for _ in range(d.between(0, 3)):
        shape.append(d.one_of(*(n for n in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 17) if size % n == 0)))
        size //= shape[-1]
    shape.insert(d.between(0, len(shape)), size)
    return tuple(shape)


@GENERATORS.add_movement
def reshape(d: Draw) -> str:
    x = d.tensor()
    shape = list(regrouped(d, x.size))
    if d.chance(0.4):
        shape[d.between(0, len(shape) - 1)] = -1
    elif d.chance(0.1):
        shape[0] += 1
    if d.chance(0.3):
        return f"{x}.reshape({', '.join(map(d.integer, shape))})"
    copy = d.one_of(None, None, True)
    return d.call(
        "reshape", x, shape=d.sizes(shape), order=d.one_of(None, "'C'", "'F'"), star=True, copy=copy
    )


@GENERATORS.add_movement
def ravel(d: Draw) -> str:
    return d.one_of("ravel({})", "{}.ravel()", "ravel({}, 'F')", "{}.ravel(order='C')").format(d.tensor())


@GENERATORS.add_movement
def copy(d: Draw) -> str:
    return d.one_of("copy({})", "{}.copy()").format(d.tensor())


@GENERATORS.add_movement
def squeeze(d: Draw) -> str:
    x = d.tensor(tuple(1 if d.chance(0.5) else n for n in d.shape(1)))
    single = [axis for axis in d.axes(x.ndim) if x.shape[axis] == 1]
    return d.call("squeeze", x, axis=d.one_of(None, d.integers(single), d.integer(d.axis(x.ndim))))


@GENERATORS.add_movement
def expand_dims(d: Draw) -> str:
    x, count = d.tensor(), d.between(0, 3)
    axis = d.integer(d.axis(x.ndim + 1)) if d.chance(0.5) else d.integers(d.axes(x.ndim + count, count))
    return d.call("expand_dims", x, axis=axis)


@GENERATORS.add_movement
def permute_dims(d: Draw) -> str:
    x = d.tensor(d.shape(0, 5))
    axes = d.axes(x.ndim, x.ndim)
    if d.chance(0.3):
        return d.one_of(f"{x}.T", f"{x}.transpose()", f"{x}.transpose({', '.join(map(str, axes))})")
    return d.call("permute_dims|transpose", x, axes=d.maybe(d.integers(axes)))


@GENERATORS.add_movement
def matrix_transpose(d: Draw) -> str:
    return d.one_of("matrix_transpose({})", "{}.mT").format(d.tensor(d.shape(1)))


@GENERATORS.add_movement
def broadcast_to(d: Draw) -> str:
    shape = list(d.shape())
    x = d.tensor(d.broadcastable(tuple(shape)))
    for axis in range(-x.ndim, 0):
        if d.chance(0.25):
            shape[axis] = -2 if d.chance(0.9) else math.prod(x.shape) + 2
    return d.call("broadcast_to", x, shape=d.sizes(shape))


@GENERATORS.add
def concat(d: Draw) -> str:
    shape = d.shape(1)
    axis = d.one_of(None, 0, d.axis(len(shape)), d.axis(len(shape)))
    d.nan_bits = d.chance(0.6)
    parts: list[str] = []
    for _ in range(d.between(1, 4)):
        own = d.shape() if axis is None else list(shape)
        if isinstance(own, list):
            own[(axis or 0) % len(shape)] = d.between(0, 4)
        # Promotion is not associative, so a third dtype would test the order that NumPy happens to use.
        other = d.any_dtype() if len(parts) == 1 and not d.nan_bits else None
        parts.append(str(d.tensor(tuple(own), other)))
    listed = d.one_of("[{}]", "({},)").format(", ".join(parts))
    return d.call(
        "concat|concatenate", listed, axis="None" if axis is None else d.integer(axis) if axis else None
    )


CORNERS = """
reshape(arange(6), (-1, -1))
reshape(arange(6), (4, -1))
reshape(arange(6), (2.0, 3))
reshape(zeros((0, 3)), (0, -1))
reshape(zeros((0, 3)), (-1, 5))
reshape(arange(1), ())
reshape(5, (1, 1))
reshape(arange(6), (2, 3), order='Z')
arange(6).reshape([3, 2]).T.reshape(2, 3)
squeeze(zeros((1, 1)), (0, -2))
squeeze(zeros((1, 0)))
squeeze(array(3))
squeeze(array(3), 0)
expand_dims(arange(3), (0, 0))
expand_dims(arange(3), (0, -3))
expand_dims(arange(3), (0, 3))
expand_dims(arange(3), [2, 0])
expand_dims(arange(3), 1.0)
expand_dims(3, 0)
transpose(zeros((2, 3)), (0, 0))
transpose(zeros((2, 3)), (0,))
transpose(zeros((2, 3)), (0, 2))
broadcast_to(arange(3), ())
broadcast_to(arange(3), (-1, 3))
broadcast_to(arange(3), (3, 1))
broadcast_to(zeros((1, 3)), 3)
broadcast_to(zeros(0), 1)
broadcast_to(2.5, (2, 2))
broadcast_to(1, (10**6, 10**6))[-2:, 5:8]
concatenate([])
concatenate([arange(2), ones(1, int8)], dtype=float32)
concatenate([arange(2), full(1, 300)], dtype=int8)
concatenate([arange(2), ones(1)], dtype=int64)
concatenate([array(1), array(2)])
concatenate([zeros(2), zeros((1, 2))])
concatenate([zeros((2, 2)), zeros((2, 3))])
concatenate([zeros((0, 2)), zeros((0, 3))])
concatenate([arange(2), []])
concatenate([[1, 2], [3.5]])
concatenate([ones(2, float32), 2.5], axis=None)
concatenate(arange(12).reshape(2, 3, 2), axis=1)
concatenate(nonzero(ones((2, 2))))
concatenate([ones(1, int8), ones(1, uint8), ones(1, float16)])
concatenate([ones(1, uint16), ones(1, int16), ones(1, float32)])
"""
