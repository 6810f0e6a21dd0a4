"""Seeded programs to compare with NumPy, one module for each family of ops.

A family has `GENERATORS`, functions that draw one line of NumPy, and `CORNERS`, lines chosen for their
edges. To add an op, add a generator that uses each of its parameters.
"""

from collections.abc import Iterable, Iterator
from types import ModuleType

from cases import (
    arrangement,
    creation,
    dates,
    elementwise,
    fourier,
    groups,
    indexing,
    linalg,
    manipulation,
    mathematics,
    moving,
    order,
    products,
    python,
    reduction,
    selection,
    statistics,
    windows,
)
from cases.draw import Draw, Generator
from harness import DTYPES

_FAMILIES: tuple[ModuleType, ...] = (
    arrangement,
    creation,
    dates,
    elementwise,
    fourier,
    groups,
    indexing,
    linalg,
    manipulation,
    mathematics,
    moving,
    order,
    products,
    python,
    reduction,
    selection,
    statistics,
    windows,
)

GENERATORS: dict[str, Generator] = {
    f"{family.__name__.removeprefix('cases.')}-{name}": generator
    for family in _FAMILIES
    for name, generator in family.GENERATORS.items()
}

CORNERS: list[str] = [line for family in _FAMILIES for line in family.CORNERS.strip().splitlines()]


def draws(
    name: str, seed: int, indices: Iterable[int], any_order: bool = False
) -> Iterator[tuple[str, Draw]]:
    """Programs from one generator, each with the draw that holds its inputs. The dtypes take turns."""
    for index in indices:
        draw = Draw(f"{name}/{seed}/{index}", DTYPES[index % len(DTYPES)], any_order)
        yield GENERATORS[name](draw), draw
