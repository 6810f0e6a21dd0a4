"""Writes a Python function, and all that it uses, as the text and the inputs of one program."""

import ast
import copy
import dis
import inspect
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from arrayd._array import Array
from arrayd._tensors import name_of

Definition = ast.FunctionDef | ast.Lambda


class Line(NamedTuple):
    file: str
    number: int


class _Parsed(NamedTuple):
    """A function as a `def` without decorators, annotations or defaults, and the outer names that it reads."""

    tree: ast.FunctionDef
    names: tuple[str, ...]


class Sources:
    """The statements that give the server a copy of some Python values. Its names start with `_` and a digit."""

    def __init__(self) -> None:
        self.lines = ["import numpy as _np, math as _math, scipy as _scipy"]
        # The user's line behind some of those, by their numbers.
        self.origins: dict[int, Line] = {}
        self.strings: dict[str, str] = {}
        # The values that the program can change, by the variables that hold them.
        self.arrays: dict[str, Any] = {}
        self.containers: dict[str, Any] = {}
        self._variables: dict[int, str] = {}
        # Held so that no other object gets their ids.
        self._seen: list[object] = []

    def expression(self, value: Any) -> str:
        """An expression for `value`, which may need statements before it."""
        if known := self._variables.get(id(value)):
            return known
        if (plain := self._plain(value)) is not None:
            return plain
        # One that `xp.function` has wrapped already.
        value = getattr(value, "_arrayd_function", value)
        if known := self._variables.get(id(value)):
            return known
        label = value.__name__ if isinstance(value, FunctionType) and value.__name__.isidentifier() else ""
        name = self._variables[id(value)] = f"_{len(self._seen)}{label}"
        self._seen.append(value)
        if isinstance(value, FunctionType):
            self._define(name, value)
        elif isinstance(value, Array | np.ndarray):
            self.arrays[name] = value
        elif isinstance(value, np.generic):
            self.arrays[name] = np.asarray(value)
            self._variables[id(value)] = f"{name}[()]"
        elif type(value) is str:
            self.strings[name] = value
        else:
            self._add_container(name, value)
        return self._variables[id(value)]

    def _plain(self, value: Any) -> str | None:
        """An expression for a value that has no identity."""
        if value is None or value is Ellipsis or type(value) in (bool, int, range):
            return f"({value!r})"
        if type(value) is float:
            return f"({value!r})".replace("inf", "_math.inf").replace("nan", "_math.nan")
        if type(value) is complex:
            return f"complex({self._plain(value.real)}, {self._plain(value.imag)})"
        if type(value) is slice:
            return f"slice({', '.join(map(self.expression, (value.start, value.stop, value.step)))})"
        if isinstance(value, np.dtype) or (isinstance(value, type) and id(value) not in _library()):
            return f"_np.{name_of(np.dtype(value))}"
        if isinstance(value, ModuleType):
            package, _, path = value.__name__.partition(".")
            if package == "arrayd":
                package, path = "numpy", path.partition(".")[2]
            if package not in ("numpy", "math", "scipy"):
                raise TypeError(f"the server has numpy and math, but not the module {value.__name__}")
            return {"numpy": f"_np.{path}".rstrip("."), "math": "_math", "scipy": "_scipy"}[package]
        return _library().get(id(value))

    def _add_container(self, name: str, value: Any) -> None:
        if type(value) is tuple:
            self.lines.append(f"{name} = ({''.join(f'{self.expression(item)}, ' for item in value)})")
        elif type(value) in (list, dict):
            # It is filled afterwards, since it may hold itself.
            self.containers[name] = value
            self.lines.append(f"{name} = {type(value)()}")
            items = value if type(value) is list else value.items()
            listed = ", ".join(map(self.expression, items))
            self.lines.append(f"{name}.{'extend' if type(value) is list else 'update'}([{listed}])")
        elif hasattr(value, "__array__"):
            raise TypeError(f"a {type(value).__name__} cannot be sent to the server; pass its values")
        else:
            raise TypeError(f"a {type(value).__name__} cannot be sent to the server")

    def _define(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        if function.__module__.partition(".")[0] in ("numpy", "scipy"):
            raise TypeError(f"the server does not have {function.__module__}.{function.__name__}")
        tree, names = _parsed(code)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        bindings = {}
        for outer in names:
            if outer in cells or outer in function.__globals__:
                value = cells[outer].cell_contents if outer in cells else function.__globals__[outer]
                try:
                    bindings[outer] = self.expression(value)
                except TypeError as failure:
                    failure.add_note(f"{function.__name__} uses it as {outer}")
                    raise
        defaults = tuple(map(self.expression, function.__defaults__ or ()))
        named = tuple((key, self.expression(x)) for key, x in (function.__kwdefaults__ or {}).items())
        text, numbers = _text(tree, name, tuple(bindings.items()), defaults, named)
        first = len(self.lines)
        self.origins.update({first + own: Line(code.co_filename, number) for own, number in numbers.items()})
        self.lines += text.split("\n")


@cache
def _library() -> dict[int, str]:
    """Expressions for the functions and types of NumPy, `math` and Python, by their ids."""
    modules = {"_np.linalg": np.linalg, "_np.fft": np.fft, "_math": math, "_np": np}
    found = {
        id(value): f"{path}.{name}"
        for path, module in modules.items()
        for name, value in vars(module).items()
        if not name.startswith("_") and (callable(value) or name in ("mgrid", "ogrid", "r_", "c_", "s_"))
    }
    found[id(np.lib.stride_tricks.sliding_window_view)] = "_np.sliding_window_view"
    return found | {id(x): x.__name__ for x in (bool, int, float, complex, abs, len, min, max, sum)}


@lru_cache(256)
def _parsed(code: CodeType) -> _Parsed:
    try:
        lines, _ = inspect.findsource(code)
    except OSError as cause:
        raise TypeError(f"the source of {code.co_name} cannot be found; define it in a file") from cause
    found = [node for node in ast.walk(ast.parse("".join(lines))) if _is_source_of(node, code)]
    if len(found) != 1:
        raise TypeError(f"the source of {code.co_name} cannot be told from others on its line; use def")
    node = found[0]
    assert isinstance(node, Definition)
    body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
    tree = ast.parse("def f(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.args, tree.body, tree.lineno = node.args, body, node.lineno
    for each in ast.walk(tree):
        if isinstance(each, ast.arg):
            each.annotation = None

    instructions = [each for inner in _codes(code) for each in dis.get_instructions(inner)]
    assigned = [name for each in ast.walk(tree) if isinstance(each, ast.Global) for name in each.names]
    declared = (name for each in ast.walk(tree) if isinstance(each, ast.Nonlocal) for name in each.names)
    if outer := [*assigned, *(name for name in declared if name in code.co_freevars)]:
        raise TypeError(f"{code.co_name} may assign {outer[0]}, which lives in this process; return it")
    read = (each.argval for each in instructions if each.opname == "LOAD_GLOBAL")
    return _Parsed(tree, tuple(dict.fromkeys([*read, *code.co_freevars])))


def _is_source_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min(each.lineno for each in (node, *node.decorator_list))
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if not (
        isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    ):
        return False
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@lru_cache(256)
def _text(
    tree: ast.FunctionDef,
    name: str,
    bindings: tuple[tuple[str, str], ...],
    defaults: tuple[str, ...],
    named_defaults: tuple[tuple[str, str], ...],
) -> tuple[str, dict[int, int]]:
    """Statements that define the function as `name`, and the user's line for each of their lines.

    Functions from different modules may mean different things by one name. So each begins by making the outer
    names that it reads its own locals. By then, the functions among them have been defined.
    """
    tree = copy.deepcopy(tree)
    named = dict(named_defaults)
    tree.args.defaults = [ast.Name(default) for default in defaults]
    tree.args.kw_defaults = [ast.Name(named[x.arg]) if x.arg in named else None for x in tree.args.kwonlyargs]
    late = [f"{outer} = {value}" for outer, value in bindings]
    text = ast.unparse(tree)
    statements = zip(_statements(ast.parse(text).body[0]), _statements(tree), strict=True)
    numbers = {own.lineno: original.lineno for own, original in statements}
    first, _, body = text.partition("\n")
    header = f"def {name}{first[first.index('(') :]}"
    indented = "".join(f"\n    {line}" for line in late)
    return f"{header}{indented}\n{body}", {own + len(late) * (own > 1): at for own, at in numbers.items()}


def _statements(tree: ast.AST) -> Iterator[ast.stmt]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
