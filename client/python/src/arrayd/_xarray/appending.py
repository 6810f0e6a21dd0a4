"""Adds a Dataset to a group along one dimension, as `to_zarr(append_dim=…)` does."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from arrayd._errors import error
from arrayd._storage import Save

if TYPE_CHECKING:
    from arrayd._namespace import Namespace

# The attributes without which stored numbers would mean something else.
_MEANING = ("units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value")


def appends(xp: "Namespace", saves: Sequence[Save], dim: str, stored: Mapping[str, Any]) -> list[Save]:
    """Turns the `saves` of a whole Dataset into appends along `dim` to a group with the `stored` arrays."""
    growing = {name: options["dims"] for name, _, options in saves if dim in options["dims"]}
    if not growing:
        raise ValueError(f"append_dim is {dim!r}, and no variable has that dimension")
    for name, dims in growing.items():
        if dims[0] != dim:
            raise ValueError(f"{name!r} has the dimensions {dims}, and can grow only along the first")
    if not stored:
        return [
            Save(name, x, {**options, "append": name in growing, "if_version": 0})
            for name, x, options in saves
        ]

    for name, array in stored.items():
        if dim in (array.get("dims") or ()) and name not in growing:
            raise error("conflict", f"{name!r} has the dimension {dim!r}, so it must grow too")
    for save in saves:
        if difference := _difference(xp, save, stored.get(save.name), is_growing=save.name in growing):
            raise error("conflict", f"{save.name!r} {difference}, so nothing was appended")
    return [
        Save(name, x, {"append": True, "ttl": options["ttl"], "packed": options["packed"]})
        for name, x, options in saves
        if name in growing
    ]


def _difference(
    xp: "Namespace", save: Save, array: Mapping[str, Any] | None, *, is_growing: bool
) -> str | None:
    """Why the variable of `save` does not belong with the stored `array`, if it does not."""
    if array is None:
        return "is not in the group"
    if list(save.options["dims"]) != (array.get("dims") or []):
        return f"is stored with the dimensions {array.get('dims')}, not {list(save.options['dims'])}"
    given, own = save.options["attrs"], array.get("attrs") or {}
    for key in _MEANING:
        if key in given and given[key] != own.get(key):
            return f"has the {key} {own.get(key)!r} as it is loaded, not {given[key]!r}"
    if not is_growing and not np.array_equal(
        np.asarray(xp.load(save.name)), np.asarray(save.x), equal_nan=True
    ):
        return "is stored with other values"
    return None
