"""An array's `flat`."""

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from arrayd._graph import Node
from arrayd._tensors import Host

if TYPE_CHECKING:
    from arrayd._array import Array


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[["Flat", Any], Any]:
    return lambda flat, other: compare(flat[:], other[:] if isinstance(other, Flat) else other)


class Flat:
    """The elements of an array in C order, to read and to assign by one index, whatever its layout."""

    def __init__(self, base: "Array") -> None:
        self.base = base

    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return self.base.reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: Any, /) -> "Array":
        return self.base.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any, /) -> None:
        """As in NumPy, the values are repeated or cut to the number of places."""
        x, xp = self.base, self.base._xp
        x._refuse_scalar()
        values = xp.asarray(value, x.dtype).flatten()
        if values.size > 1:
            places = self[key]
            if not places.ndim:
                raise ValueError("one element cannot be given several values")
            values = xp.take(values, xp.arange(places.size), mode="wrap").reshape(places.shape)
        elif values.size:
            values = values[0]
        else:
            return

        def changed(old: "Array") -> Node:
            return xp.setitem(old.ravel(), values, key).reshape(x.shape)._cell.read()  # type: ignore[no-any-return]

        x._change(changed)
