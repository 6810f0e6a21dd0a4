"""The standard's devices, and its questions about a library."""

from types import ModuleType
from typing import Any

import numpy as np

from arrayd._tensors import DTYPES, dtype_of


class Device:
    """One connection to a server. Whether that computes on its CPU or its GPU is no concern of an array's."""

    def __init__(self, namespace: ModuleType, url: str) -> None:
        self._xp, self._url = namespace, url

    def __repr__(self) -> str:
        return f"Device({self._url!r})"


class Info:
    def __init__(self, device: Device) -> None:
        self._device = device

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> Device:
        return self._device

    def devices(self) -> tuple[Device, ...]:
        return (self._device,)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, np.dtype[Any]]:
        names = {"real floating": "float64", "complex floating": "complex128"}
        return {
            kind: dtype_of(name)
            for kind, name in (names | {"integral": "int64", "indexing": "int64"}).items()
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        """Those of the standard, which has no floats of 16 bits."""
        standard = {name: dtype_of(name) for name in DTYPES if not name.endswith("float16")}
        return {name: x for name, x in standard.items() if kind is None or self._device._xp.isdtype(x, kind)}
