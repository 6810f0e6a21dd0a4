"""The server's errors, as the exceptions that NumPy would raise."""

import re
from functools import cache
from typing import Any

import numpy as np

_KINDS: dict[str, type[Exception]] = {
    "invalid_argument": ValueError,
    "unsupported_dtype": TypeError,
    "out_of_bounds": IndexError,
    "linalg_failed": np.linalg.LinAlgError,
    "unauthenticated": PermissionError,
    "permission_denied": PermissionError,
    "not_found": KeyError,
    "too_large": MemoryError,
    "unavailable": ConnectionError,
    "deadline_exceeded": TimeoutError,
    "storage_full": OSError,
}

# Where one code stands for several of NumPy's exceptions.
_FINER: list[tuple[str, str, type[Exception]]] = [
    ("out_of_bounds", r"axis -?\d+ is out of bounds", np.exceptions.AxisError),
    ("invalid_argument", r"is out of bounds for u?int\d|does not fit in 64 bits", OverflowError),
    ("invalid_argument", r"division by zero|weights sum to zero", ZeroDivisionError),
    ("out_of_bounds", r"^KeyError\b|the dict has no key", KeyError),
    # What a program raises itself.
    *(
        ("invalid_argument", rf"^{kind.__name__}\b", kind)
        for kind in (ArithmeticError, AssertionError, NotImplementedError, RuntimeError, ZeroDivisionError)
    ),
]


class Error(Exception):
    """A failure of the server, or of the way to it. Each is also the exception that suits its `code`."""

    code: str
    step: str | None
    # The HTTP status, if it was not arrayd that answered, but a proxy or another server.
    foreign_status: int | None = None

    def reworded(self, message: str) -> "Error":
        made = error(self.code, message, self.step)
        made.foreign_status = self.foreign_status
        return made

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return error, (self.code, str(self)), self.__dict__


def error(code: str, message: str, step: str | None = None) -> Error:
    finer = (kind for of, pattern, kind in _FINER if of == code and re.search(pattern, message))
    kind: type = next(finer, _KINDS.get(code, RuntimeError))
    made = _class(kind)(message)
    made.args, made.code, made.step = (message,), code, step
    return made


@cache
def _class(kind: type) -> type[Error]:
    return type(kind.__name__, (Error, kind), {"__module__": "arrayd"})
