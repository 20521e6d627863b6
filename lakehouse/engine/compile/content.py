"""Any Python value as text that changes when its content does, and is the same in every process.

A user's function is its source, with the values and other functions that it refers to. A library's
function is its name. The text goes into fingerprints, so its form is part of the lake's format.
"""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping, MappingView
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, partial
from pathlib import PosixPath, PurePosixPath
from pickle import PickleError
from types import (
    BuiltinFunctionType,
    CodeType,
    DynamicClassAttribute,
    FunctionType,
    MappingProxyType,
    ModuleType,
    UnionType,
)
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.engine.compile.data_content import data_content
from lakehouse.engine.compile.python_code import (
    STANDARD_LIBRARY,
    imported_inside,
    is_users_file,
    names_used,
    syntax_tree,
)
from lakehouse.hashing import hash_of
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table

# Types whose literal spells out the whole value. Their subclasses' may not.
_LITERALS = {
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, Decimal, Fraction),
    *(date, timedelta, timezone, ZoneInfo, UUID, PosixPath, PurePosixPath, UnionType),
}
_COLLECTIONS = (list, tuple, set, frozenset, dict, MappingProxyType)


class UnhashableError(Exception):
    """A value whose content cannot be read, such as a lock or an open connection."""

    def __init__(self, name: str, what: str) -> None:
        self.name = name
        super().__init__(
            f"{name} is {what}, whose content cannot be hashed, so a change to it would not "
            "rebuild the table. Create it inside the function, or pass plain data."
        )


class Content:
    """A value's content as `text`, and the user's functions that were found in it as `trees`.

    `name` is for an error. `owner` is the class of which the value is a method, if it is one.
    """

    def __init__(self, value: object, name: str, owner: object = None) -> None:
        self._owner, self._path = owner, [name]
        self._package = str(getattr(value, "__module__", ""))
        self._seen: dict[int, tuple[int, object]] = {}  # each is kept, so that no id is reused
        self.trees: list[ast.AST] = []
        try:
            self.text = self._text(value)
        except RecursionError:
            raise UnhashableError(self._path[:2][-1], "a value that holds itself") from None

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind in _LITERALS or (kind in (datetime, time) and type(value.tzinfo) in _LITERALS):
            return repr(value)
        if kind in _COLLECTIONS or isinstance(value, MappingView):
            return self._collection(value)
        if isinstance(value, Table | Source):
            return value.name
        if isinstance(value, re.Pattern):
            flags = [f"re.{f.name}" for f in sorted(re.RegexFlag(value.flags & ~re.UNICODE))]
            return f"re.compile({', '.join(filter(None, [repr(value.pattern), '|'.join(flags)]))})"
        if (parts := self._wrapped(value)) is not None:
            return self._text(parts)
        if isinstance(value, FunctionType | type | ModuleType):
            return self._code(value)
        if isinstance(value, BuiltinFunctionType):
            return f"<built-in function {value.__name__}>"
        try:
            return data_content(value, self._text) or self._object(value)
        except (TypeError, ValueError, PickleError, pl.exceptions.PolarsError) as error:
            name = ".".join(self._path[1:] or self._path)
            raise UnhashableError(name, f"a {kind.__name__}") from error

    def _collection(self, value: Any) -> str:
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._text, value)))
        if not isinstance(value, Mapping):
            return f"[{', '.join(map(self._text, value))}]"
        pairs = []
        for key, item in value.items():
            self._path.append(str(key))
            pairs.append(self._text([key, item]))
            self._path.pop()
        return f"[{', '.join(pairs)}]"

    def _wrapped(self, value: Any) -> object:
        """Return what a method, a partial, a property or a decorator stands for, else None."""
        if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, BuiltinFunctionType) and not inspect.ismodule(value.__self__):
            return [value.__name__, value.__self__]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property | DynamicClassAttribute | cached_property):
            return [value.func if isinstance(value, cached_property) else value.fget]
        is_decorated = callable(value) and hasattr(value, "__wrapped__")
        return value.__wrapped__ if is_decorated and not self._is_users(value) else None

    def _object(self, value: Any) -> str:
        """Describe any other object by its class and its state, as pickle would take it apart."""
        kind = type(value)
        if not self._is_first_sight(value):
            return f"<object {self._seen[id(value)][0]}>"
        if is_dataclass(value) and kind.__module__.startswith("lakehouse.tables."):
            return self._text(vars(value))  # not by the names of our own classes
        reduced = value.__reduce_ex__(2)
        if isinstance(reduced, str):  # a library's constant
            return reduced
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        is_plain = arguments == (kind,) and items is None and pairs is None
        has_only_attributes = is_plain and (state or {}) == getattr(value, "__dict__", {})
        if self._is_users(kind) and has_only_attributes:
            return self._text([kind, state or {}])
        if is_plain and state is None:
            return f"<{kind.__module__}.{kind.__qualname__} object>"
        if isinstance(value, set | frozenset):
            arguments = set(value)
        return self._text([make, arguments, state, list(items or ()), list(pairs or ())])

    def _code(self, value: Any) -> str:
        name = str(value.__name__)
        if not self._is_users(value) and (cells := getattr(value, "__closure__", None)):
            # A library made this function from arguments, which may include a user's function.
            contents = [cell.cell_contents for cell in cells if self._is_first_sight(cell)]
            return self._text([name, contents]) if "<locals>" in value.__qualname__ else name
        if not self._is_users(value) or isinstance(value, ModuleType):
            return name.rpartition(".")[2]
        if not self._is_first_sight(value):
            return name
        if isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith(("__", "_abc_")) or inspect.isfunction(member)
            }
            return self._text([value.__bases__, members])
        references = dict(self._references(value))
        defaults = [value.__defaults__, value.__kwdefaults__]
        return f"{self._source(value)} with {self._text([references, defaults])}"

    def _references(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        """Yield the globals, closure cells, class attributes and module members that it names."""
        code = function.__code__
        names = sorted(set(names_used(code)))
        found = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        found |= {name: cell.cell_contents for name, cell in cells}
        for owner in filter(self._is_users, reversed(getattr(self._owner, "__mro__", ()))):
            found |= {f"cls.{name}": vars(owner)[name] for name in names if name in vars(owner)}
        found |= {module.__name__: module for module in imported_inside(function)}
        waiting, modules = list(found.items()), set()
        for name, value in waiting:
            yield name, value
            if isinstance(value, ModuleType) and self._is_users(value) and value not in modules:
                modules.add(value)
                waiting += [(f"{name}.{n}", vars(value)[n]) for n in names if n in vars(value)]

    def _source(self, function: FunctionType) -> str:
        if (tree := syntax_tree(function)) is None:
            return self._bytecode(function.__code__)
        self.trees.append(tree)
        return ast.unparse(tree)

    def _bytecode(self, code: CodeType) -> str:
        constants = [
            self._bytecode(c) if isinstance(c, CodeType) else self._text(c) for c in code.co_consts
        ]
        return hash_of(code.co_code.hex(), code.co_names, constants)

    def _is_users(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            module, file = value.__globals__.get("__name__"), value.__code__.co_filename
        elif isinstance(value, type | ModuleType) and (found := inspect.getmodule(value)):
            module, file = found.__name__, getattr(found, "__file__", None) or STANDARD_LIBRARY
        else:
            return False
        return is_users_file(str(module), file, self._package)

    def _is_first_sight(self, value: object) -> bool:
        count = len(self._seen)
        return self._seen.setdefault(id(value), (count, value))[0] == count
