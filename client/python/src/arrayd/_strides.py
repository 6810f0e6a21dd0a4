"""Arithmetic on the shapes and strides that NumPy would give arrays. Strides are counted in elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from arrayd._tensors import Host

Shape = tuple[int, ...]

_NOTHING = np.empty((), "V0")


class Strided(NamedTuple):
    shape: Shape
    strides: Shape

    @staticmethod
    def of(x: Host) -> "Strided":
        size = x.itemsize or 1
        return Strided(x.shape, tuple(stride // size for stride in x.strides))

    @staticmethod
    def dense(shape: Shape, axes: Sequence[int] | None = None) -> "Strided":
        """Without gaps, and with `axes` from the slowest to the fastest. The default is C order."""
        # NumPy gives a new array without elements strides of zero.
        strides, extent = [0] * len(shape), int(0 not in shape)
        for axis in reversed(range(len(shape)) if axes is None else axes):
            strides[axis] = extent
            extent *= shape[axis]
        return Strided(shape, tuple(strides))

    @staticmethod
    def scattered(shape: Shape) -> "Strided":
        """With a gap after every line. A reshape that is a view of this is a view in any layout."""
        return Strided(shape, Strided.dense(tuple(length + 1 for length in shape)).strides)

    def dummy(self) -> Host:
        """An array with these strides whose elements have no bytes, of which NumPy can make any view."""
        return as_strided(_NOTHING, self.shape, self.strides)

    def ones(self, dtype: np.dtype[np.generic]) -> Host:
        """A real array with these strides."""
        reaches = [stride * max(length - 1, 0) for length, stride in zip(*self, strict=True)]
        memory = np.ones(sum(map(abs, reaches)) + 1, dtype)
        first = -sum(reach for reach in reaches if reach < 0)
        return as_strided(memory[first:], self.shape, [stride * dtype.itemsize for stride in self.strides])

    def long_axes(self) -> list[int]:
        """The axes of more than one element. The strides of the others mean nothing."""
        return [axis for axis, length in enumerate(self.shape) if length > 1]

    def memory_order(self) -> list[int]:
        """The axes from the slowest to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def iteration_order(self) -> list[int]:
        """The order of axes in which NumPy walks it for `order="K"`, broadcast axes included."""
        small = self.resized(tuple(min(length, 2) for length in self.shape)).ones(np.dtype(bool))
        return Strided.of(np.nditer([small, None], ["zerosize_ok"]).operands[1]).memory_order()

    def is_dense(self, order: str = "C") -> bool:
        """Whether it is contiguous in C or Fortran order."""
        axes = range(len(self.shape))
        dense = Strided.dense(self.shape, axes if order == "C" else axes[::-1])
        is_alike = all(self.strides[axis] == dense.strides[axis] for axis in self.long_axes())
        return is_alike or not math.prod(self.shape)

    def resized(self, shape: Shape) -> "Strided":
        """The same order of axes, directions, repeats and gaps, with other lengths.

        Every other column of a 100 by 100 matrix has strides (100, 2). Resized to (4, 4), it has (8, 2).
        """
        strides, old_extent, new_extent = [0] * len(shape), 1, 1
        for axis in reversed(self.memory_order()):
            stride = self.strides[axis]
            if stride and self.shape[axis] > 1:
                step = new_extent if abs(stride) == old_extent else 2 * new_extent
                strides[axis] = step if stride > 0 else -step
                old_extent, new_extent = abs(stride) * self.shape[axis], step * max(shape[axis], 1)
        return Strided(shape, tuple(strides))
