"""The server's ops, as it describes them."""

import ast
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from arrayd._tensors import DTYPES, dtype_of


class Op:
    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.name: str = entry["name"]
        self.spellings: list[str] = [self.name, *entry["aliases"]]
        self.family: str = entry["family"]
        self.yields: str = entry["yields"]
        self.fields: list[str] = entry["fields"]
        self.doc = f"{entry['summary']}\n\nExample: {entry['example']}"
        self._params = entry["params"]
        self._keywords = {name for param in self._params for name in (param["name"], *param["aliases"])}
        self._places = [param for param in self._params if not param["keyword_only"]]
        needed = (
            at + 1 for at, param in enumerate(self._places) if not (param["variadic"] or param["default"])
        )
        self._least_positional = max(needed, default=0)
        # None if it takes any number.
        self.most_positional = None if any(param["variadic"] for param in self._places) else len(self._places)

    @cached_property
    def signature(self) -> Signature:
        return Signature([_parameter(param) for param in self._params])

    @cached_property
    def pack(self) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
        """Makes the tuple that it gives."""
        if not self.fields:
            return tuple
        return namedtuple(self.name.rpartition(".")[2], self.fields)._make  # type: ignore[attr-defined, no-any-return]

    def takes(self, keyword: str) -> bool:
        return keyword in self._keywords

    def by_position(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same arguments, of which as many as can be go by position."""
        args, kwargs = list(args), dict(kwargs)
        for param in self._places[len(args) :] if kwargs and self.most_positional else ():
            if not (names := kwargs.keys() & {param["name"], *param["aliases"]}):
                break
            args.append(kwargs.pop(names.pop()))
        return tuple(args), kwargs

    def by_name(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], name: str
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The same arguments, of which the parameter `name` and those after it go by name."""
        names = [param["name"] for param in self._places] if self.most_positional else []
        place = names.index(name) if name in names else len(args)
        return args[:place], {**dict(zip(names[place:], args[place:], strict=False)), **kwargs}

    def fits(self, count: int) -> bool:
        """Whether it can be called with this many positional arguments alone."""
        return count >= self._least_positional and (
            self.most_positional is None or count <= self.most_positional
        )

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Refuses at once, as Python would, a call that does not fit the parameters."""
        if unknown := kwargs.keys() - self._keywords:
            raise TypeError(f"{self.name}() got an unexpected keyword argument {min(unknown)!r}")
        places = self._places
        if self.most_positional is not None and len(args) > self.most_positional:
            raise TypeError(
                f"{self.name}() takes {len(places)} positional arguments but {len(args)} were given"
            )
        for place, param in enumerate(places):
            is_named = param["name"] in kwargs or not kwargs.keys().isdisjoint(param["aliases"])
            if is_named and place < len(args):
                raise TypeError(f"{self.name}() got multiple values for argument {param['name']!r}")
            if not (is_named or place < len(args) or param["variadic"] or param["default"]):
                raise TypeError(f"{self.name}() is missing the argument {param['name']!r}")

    def gives_one_tensor(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """Whether that is sure without asking the server. Two common ops are spared the question."""
        if self.name == "where":
            return len(args) + len(kwargs) == 3
        if self.name == "unique":
            return not any([*args[1:4], *(on for name, on in kwargs.items() if name.startswith("return_"))])
        return self.yields == "tensor"


def _parameter(param: Mapping[str, Any]) -> Parameter:
    if param["variadic"]:
        return Parameter(param["name"], Parameter.VAR_POSITIONAL)
    text = param["default"]
    default = (
        Parameter.empty if text is None else dtype_of(text) if text in DTYPES else ast.literal_eval(text)
    )
    kind = Parameter.KEYWORD_ONLY if param["keyword_only"] else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(param["name"], kind, default=default)
