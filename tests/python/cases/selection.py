"""Cases for `delete`, `nonzero` and its kin, the triangles and `diff`."""

from cases.draw import Draw, Generators

GENERATORS = Generators()


@GENERATORS.add_movement
def delete(d: Draw) -> str:
    x = d.tensor()
    axis = d.maybe(d.axis(x.ndim))
    length = x.size if axis is None else x.shape[axis] if -x.ndim <= axis < x.ndim else 1
    kind = d.one_of("integer", "slice", "indices", "indices", "mask", "computed")
    if kind == "integer":
        obj = d.integer(d.between(-length - 1, length))
    elif kind == "slice":
        obj = f"slice({', '.join(d.slice_parts(length))})"
    elif kind == "indices":
        obj = d.indices(length, d.shape(1, 2), beyond=d.chance(0.1))
    elif kind == "mask":
        obj = d.mask((length,))
    else:
        obj = f"flatnonzero({d.mask((length,))})"
    return d.call("delete", x, obj=obj, axis=None if axis is None else d.integer(axis))


@GENERATORS.add
def nonzero(d: Draw) -> str:
    x = d.tensor(of="sparse")
    return (
        f"{x}.nonzero()"
        if d.chance(0.2)
        else d.call("nonzero", x, star=True, as_tuple=d.maybe(d.chance(0.3)))
    )


@GENERATORS.add
def nonzero_of_a_given_size(d: Draw) -> str:
    x = d.tensor(d.shape(1), of="sparse")
    fill_value = d.one_of(None, d.integer(-1), d.integer(99), d.integers(range(5, 5 + x.ndim)))
    size = d.integer(d.between(0, x.size + 3))
    return d.call("nonzero", x, star=True, as_tuple=d.maybe(False), size=size, fill_value=fill_value)


@GENERATORS.add
def argwhere(d: Draw) -> str:
    return d.call("argwhere", d.tensor(of="sparse"))


@GENERATORS.add
def flatnonzero(d: Draw) -> str:
    return d.call("flatnonzero", d.tensor(of="sparse"))


@GENERATORS.add_movement
def triangle(d: Draw) -> str:
    k = d.one_of(2**40, -(2**40), 70, -70) if d.chance(0.1) else d.between(-6, 6)
    return d.call("tril|triu", d.tensor(d.shape(1)), k=d.integer(k) if d.chance(0.8) else None)


@GENERATORS.add
def diff(d: Draw) -> str:
    x = d.tensor(d.shape(1))
    axis = d.maybe(d.axis(x.ndim))
    # Promotion is not associative, so a third dtype would test the order that NumPy happens to use.
    other = d.one_of(d.dtype, d.dtype, d.any_dtype())

    def end() -> object:
        if d.chance(0.65):
            return None
        shape = list(x.shape)
        shape[-1 if axis is None else axis % x.ndim] = d.between(0, 3)
        return d.one_of(d.one_of(0, 1.5, True), d.tensor((), other), d.tensor(tuple(shape), other))

    n = d.maybe(d.integer(d.one_of(0, 1, 2, 2, 3, 4, 9)))
    return d.call("diff", x, n=n, axis=None if axis is None else d.integer(axis), prepend=end(), append=end())


CORNERS = """
delete(arange(5), 5)
delete(arange(5), [0, -6])
delete(arange(5), [1, 1, -4])
delete(arange(5), [True])
delete(arange(5), True)
delete(arange(5), ones((1, 5), bool))
delete(arange(5), [1.0])
delete(arange(5), 1.0)
delete(arange(5), zeros(0))
delete(arange(5), (0, 2))
delete(arange(5), slice(None, None, 0))
delete(arange(5), slice(3))
delete(arange(5), nonzero(arange(5) > 2))
delete(arange(5), argwhere(arange(5) > 2))
delete(array(3), 0)
delete(array(3), 0, axis=0)
delete(zeros((0, 3)), [9, 8], axis=1)
delete(zeros((0, 3)), [0, 2], axis=1)
x = array([0, 1, 1.2, 2, 2.1]); delete(x, flatnonzero(diff(x) > 0.5))
nonzero(array(1))
nonzero(array(1), as_tuple=False)
nonzero(array(0), as_tuple=False)
nonzero(array([nan, -0.0, 5e-324, 0]))
nonzero(array([1j, 0, complex(-0.0, -0.0), complex(0, nan)]))
nonzero(arange(3), size=-1)
nonzero(ones((2, 2)), size=6, fill_value=(1, 2, 3))
rows, columns = nonzero(tril(ones((3, 3)))); rows * 3 + columns
argwhere(array(0))
argwhere(zeros((2, 0, 3)))
flatnonzero(7)
tril(arange(3), 2**62)
triu(arange(3), -2**62)
triu(full((2, 2), nan), 1)
tril(zeros((0, 3)))
tril(zeros(0))
tril([[1, 2], [3, 4]], -1)
diff(array(3))
diff(array(3), 0)
diff(arange(4), -1)
diff(arange(4), 1.0)
diff(arange(4), 0, prepend=1.5)
diff(arange(4), 1000)
diff(arange(200) ** 3, 150)
diff(arange(100) % 3 == 0, 70)
diff(array([1, 0], uint8))
diff(array([1, 0], uint8), prepend=0)
diff(array([True, False]), prepend=0)
diff(zeros((2, 3)), prepend=zeros(2))
diff(zeros((2, 3)), append=zeros((3, 1)))
diff([1, 4, 9], append=[16, 25])
diff(zeros(0), prepend=1, append=3)
"""
