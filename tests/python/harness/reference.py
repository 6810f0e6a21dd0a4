"""Runs the text of a program with NumPy."""

import ast
import builtins
import warnings
from collections.abc import Mapping
from functools import lru_cache
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from harness import bfloat16, extensions, grouped, linalg, statistics
from harness.dtypes import BFLOAT16
from harness.order import FUNCTIONS as _ORDER

_SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"},
    ast.MatMult: "@",
}

_NUMPY: dict[str, Any] = {
    **{
        k: bfloat16.elementwise(v) if isinstance(v, np.ufunc) else v
        for k, v in vars(np).items()
        if k[0] != "_"
    },
    **{name: bfloat16.reduction(getattr(np, name)) for name in ("sum", "min", "max", "amin", "amax")},
    **{
        name: extensions.window(getattr(np, name))
        for name in ("bartlett", "blackman", "hamming", "hanning", "kaiser")
    },
    **{
        name: getattr(extensions, name)
        for name in (
            "broadcast_to",
            "getitem",
            "nonzero",
            "operator",
            "setitem",
            "strided_slice",
            "take",
            "unpack",
        )
    },
    **statistics.FUNCTIONS,
    **grouped.FUNCTIONS,
    **_ORDER,
    **linalg.NAMES,
    "bfloat16": BFLOAT16.type,
    "concat": bfloat16.concatenate,
    "concatenate": bfloat16.concatenate,
    "diff": bfloat16.diff,
    "where": bfloat16.where,
    "astype": lambda x, *args, device=None, **options: np.asarray(x).astype(*args, **options),
    "dtype": lambda x: x.dtype if isinstance(x, np.ndarray | np.generic) else np.dtype(x),
    "setattr": extensions.set_attribute,
    "let": lambda x: x,
    "item": lambda x, *args: np.asarray(x).item(*args),
}

_GLOBALS: dict[str, Any] = {
    **_NUMPY,
    **{
        name: getattr(builtins, name)
        for name in ("bool", "complex", "float", "getattr", "int", "len", "slice", "tuple")
    },
    "np": SimpleNamespace(**_NUMPY),
    "_operator": extensions.operator,
    "_update": extensions.update,
}


def evaluate(expr: str, inputs: Mapping[str, Any], stored: dict[str, Any] | None = None) -> Any:
    """The value of the program's last statement. `load` and `save` use `stored`."""
    saved = {} if stored is None else stored
    names = {name: np.array(x) if isinstance(x, list | np.ndarray) else x for name, x in inputs.items()}
    names["load"] = lambda name, **_: np.array(saved[name])
    names["save"] = lambda name, x, **_: saved.update({name: np.array(x)})
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        exec(_compile(expr), _GLOBALS, names)
    return names["_result"]


def error_code(error: Exception) -> str | None:
    """The code that the server gives where NumPy raises `error`."""
    # The order matters: an AxisError is both an IndexError and a ValueError.
    if isinstance(error, IndexError):
        return "out_of_bounds"
    if isinstance(error, np.linalg.LinAlgError):
        return "linalg_failed"
    if isinstance(error, TypeError):
        return "unsupported_dtype"
    if isinstance(error, ValueError | ArithmeticError):
        return "invalid_argument"
    return None


@lru_cache(maxsize=1024)
def _compile(expr: str) -> CodeType:
    tree = ast.parse(expr)
    last = tree.body[-1]
    if isinstance(last, ast.Expr):
        tree.body[-1] = _assign("_result", last.value)
    elif isinstance(last, ast.Assign | ast.AugAssign):
        target = last.targets[0] if isinstance(last, ast.Assign) else last.target
        tree.body += ast.parse(f"_result = {ast.unparse(getattr(target, 'value', target))}").body
    return compile(ast.fix_missing_locations(_Operators().visit(tree)), "<expr>", "exec")


class _Operators(ast.NodeTransformer):
    """Sends operators through the rules for bfloat16."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self._operator(_SYMBOLS[type(node.op)], node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self._operator(_SYMBOLS[type(node.op)], node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        return self._operator(_SYMBOLS[type(node.ops[0])], node.left, *node.comparators)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        current = ast.parse(ast.unparse(node.target), mode="eval").body
        value = _call("_update", ast.Constant(_SYMBOLS[type(node.op)] + "="), current, node.value)
        return self.generic_visit(ast.Assign([node.target], value))

    def _operator(self, symbol: str, *operands: ast.expr) -> ast.expr:
        return _call("_operator", ast.Constant(symbol), *map(self.visit, operands))


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)
