"""The namespace of the server at `ARRAYD_URL`, as a module. It first connects when an op is looked up."""

import sys
from typing import Any

from arrayd import connect


def __getattr__(name: str) -> Any:
    """For type checkers: at run time this module is replaced."""
    raise AttributeError(name)


_namespace = connect()
_namespace.__spec__ = __spec__
sys.modules[__name__] = _namespace
