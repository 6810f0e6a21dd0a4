"""Writes a Python function, and all that it uses, as the text and the inputs of one program."""

import __future__

import ast
import builtins
import copy
import dis
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from arrayd._array import Array
from arrayd._tensors import name_of

Definition = ast.FunctionDef | ast.Lambda

# The function behind each result of `xp.function`. An attribute would be copied by `functools.wraps`.
WRAPPED = WeakKeyDictionary[Callable[..., Any], Callable[..., Any]]()

_PACKAGES = ("numpy", "math", "scipy", "arrayd")
_BUILTINS = (
    "abs all any bool complex dict divmod float int len list max min pow range round sorted str sum tuple"
)


class Line(NamedTuple):
    file: str
    number: int


class _Parsed(NamedTuple):
    """A function as a `def` without decorators or annotations, and the outer names that it reads."""

    tree: ast.FunctionDef
    names: tuple[str, ...]


class Sources:
    """The statements that give the server a copy of some values. Its names start with `_` and a digit."""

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
        if isinstance(value, FunctionType) and value in WRAPPED:
            return self.expression(WRAPPED[value])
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
        elif type(value) is partial:
            f, args, kwargs = map(self.expression, (value.func, value.args, value.keywords))
            named = f"dict([*{kwargs}.items(), *kwargs.items()])"
            self.lines.append(f"{name} = lambda *args, **kwargs: {f}(*{args}, *args, **{named})")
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
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, np.generic) and id(value) not in _library()
        ):
            name = name_of(np.dtype(value))
            return f"_np.{name}" if name.isidentifier() else f"_np.dtype({name!r})"
        if isinstance(value, ModuleType):
            package, _, path = value.__name__.partition(".")
            if package == "arrayd":
                package, path = "numpy", path.partition(".")[2]
            if package not in ("numpy", "math", "scipy"):
                raise TypeError(f"the server has numpy and math, but not the module {value.__name__}")
            return {"numpy": f"_np.{path}".rstrip("."), "math": "_math", "scipy": "_scipy"}[package]
        if isinstance(value, type) and id(value) not in _library():
            raise TypeError(f"the class {value.__name__} cannot be sent to the server")
        if isinstance(value, FunctionType) and (value.__module__ or "").startswith("arrayd.array_api"):
            return f"_np.{value.__qualname__}"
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
        if _is_library(function.__module__ or ""):
            raise TypeError(f"the server does not have {function.__module__}.{function.__name__}")
        tree, names = _parsed(code, code.co_filename)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        bindings = dict[str, str]()
        for outer in names:
            if outer in cells or outer in function.__globals__:
                value = cells[outer].cell_contents if outer in cells else function.__globals__[outer]
                try:
                    bindings |= self._bindings(tree, outer, value)
                except TypeError as failure:
                    failure.add_note(f"{function.__name__} uses it as {outer}")
                    raise
            elif outer == "print":
                bindings[outer] = "_print"
        defaults = tuple(map(self.expression, function.__defaults__ or ()))
        named = tuple((key, self.expression(x)) for key, x in (function.__kwdefaults__ or {}).items())
        text, numbers = _text(tree, name, tuple(bindings.items()), defaults, named)
        first = len(self.lines)
        self.origins.update({first + own: Line(code.co_filename, number) for own, number in numbers.items()})
        self.lines += text.split("\n")

    def _bindings(self, tree: ast.FunctionDef, path: str, value: Any) -> dict[str, str]:
        """Expressions for an outer name or, if it is the user's module, for the members that are read."""
        if not isinstance(value, ModuleType) or _is_library(value.__name__):
            return {path: self.expression(value)}
        members, bindings = _members(tree, path), dict[str, str]()
        if members is None:
            raise TypeError(f"the module {value.__name__} cannot be sent to the server, but only its members")
        for member in members:
            bindings |= self._bindings(tree, f"{path}.{member}", getattr(value, member))
        return bindings


def _is_library(module: str) -> bool:
    """Whether it is a module whose source must not be sent. The server has its own version, or none."""
    package = module.partition(".")[0]
    return package in _PACKAGES or (package in sys.stdlib_module_names and package != "__main__")


@lru_cache(256)
def _members(tree: ast.FunctionDef, path: str) -> tuple[str, ...] | None:
    """The attributes of a dotted name that a function reads, or None if it does anything else with that."""
    uses = [node for node in ast.walk(tree) if _path(node) == path]
    read = [
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.value in uses
    ]
    return tuple(dict.fromkeys(read)) if len(read) == len(uses) else None


def _path(node: ast.AST) -> str:
    """The dotted name that a node is, if it is one."""
    if isinstance(node, ast.Attribute):
        return (owner := _path(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else node.arg if isinstance(node, ast.arg) else ""


class _Renamer(ast.NodeTransformer):
    """Puts variables in place of names, which may be dotted."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._variables = variables

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        variable = self._variables.get(_path(node))
        return ast.Name(variable) if variable else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self._variables.get(node.id, node.id))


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
    return found | {id(getattr(builtins, name)): name for name in _BUILTINS.split()} | {id(print): "_print"}


@lru_cache(256)
def _parsed(code: CodeType, file: str) -> _Parsed:
    """`file` is part of the cache's key, since code objects compare equal without it."""
    try:
        source = "".join(inspect.findsource(code)[0])
    except OSError as cause:
        raise TypeError(f"the source of {code.co_name} cannot be found; define it in a file") from cause
    if not _compiles_to(source, code):
        raise TypeError(f"{file} has changed since {code.co_name} was defined; reload it")
    definitions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition))
    found = [node for node in definitions if _is_source_of(node, code)]
    if len(found) > 1:
        # Of lambdas on one line, it is the innermost whose body holds all of its instructions.
        found = [node for node in found if _holds(node, code)][-1:]
    if not found:
        raise TypeError(f"the source of {code.co_name} is neither a def nor a lambda that stands by itself")
    node = found[0]
    body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
    tree = ast.parse("def f(): pass").body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.args, tree.body, tree.lineno = node.args, [*body], node.lineno
    for each in ast.walk(tree):
        if isinstance(each, ast.arg):
            each.annotation = None
        elif isinstance(each, ast.FunctionDef):
            each.returns = None

    instructions = [each for inner in _codes(code) for each in dis.get_instructions(inner)]
    assigned = [name for each in ast.walk(tree) if isinstance(each, ast.Global) for name in each.names]
    declared = (name for each in ast.walk(tree) if isinstance(each, ast.Nonlocal) for name in each.names)
    if outer := [*assigned, *(name for name in declared if name in code.co_freevars)]:
        raise TypeError(f"{code.co_name} may assign {outer[0]}, which lives in this process; return it")
    # The annotations of inner functions are among the instructions, but no longer in the tree.
    written = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
    read = (each.argval for each in instructions if each.opname == "LOAD_GLOBAL" and each.argval in written)
    return _Parsed(tree, tuple(dict.fromkeys([*read, *code.co_freevars])))


def _is_source_of(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)


def _holds(node: Definition, code: CodeType) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset))
        for each in dis.get_instructions(code)
        if (at := each.positions) and at.end_col_offset and each.opname != "RETURN_VALUE"
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _compiles_to(source: str, code: CodeType) -> bool:
    """Whether `source` still has this function in it. A file may have been edited since it was imported."""
    own = _outline(code)
    # pytest rewrites assertions.
    if any(name.startswith("@py") for inner in _codes(code) for name in inner.co_names):
        return True
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | code.co_flags & __future__.annotations.compiler_flag
    try:
        module = compile(source, code.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return False
    return any(
        each.co_firstlineno == code.co_firstlineno and _outline(each) == own for each in _codes(module)
    )


def _outline(code: CodeType) -> list[object]:
    """The names, constants and operators of some code, in order. Its bytes vary with what is around it."""
    instructions = (each for inner in _codes(code) for each in dis.get_instructions(inner))
    return [
        # Types are compared since `1 == 1.0`.
        (type(each.argval), each.argval)
        for each in instructions
        if each.argrepr and each.opcode not in dis.hasjrel and not isinstance(each.argval, CodeType)
    ]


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
    # The server takes apart an f-string in a call of any function that is named `print`.
    renamed = [outer for outer, _ in bindings if "." in outer or outer == "print"]
    variables = {outer: f"_{at}_{outer.rpartition('.')[2]}_" for at, outer in enumerate(renamed)}
    _Renamer(variables).visit(tree)
    late = [f"{variables.get(outer, outer)} = {value}" for outer, value in bindings]
    text = ast.unparse(tree)
    statements = zip(_statements(ast.parse(text).body[0]), _statements(tree), strict=True)
    numbers = {own.lineno: original.lineno for own, original in statements}
    first, _, body = text.partition("\n")
    header = f"def {name}{first[first.index('(') :]}"
    indented = "".join(f"\n    {line}" for line in late)
    return f"{header}{indented}\n{body}", {own + len(late) * (own > 1): at for own, at in numbers.items()}


def _statements(tree: ast.AST) -> Iterator[ast.stmt]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
