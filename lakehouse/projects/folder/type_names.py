"""Column types as YAML names them: in SQL's words, or in Python's."""

import re
from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import UUID

import polars as pl

from lakehouse.tables.types import OPEN_DECIMAL

# `int` and `float` have 64 bits, as in Python. DuckDB's have 32, which would lose values.
_NAMES: dict[object, tuple[str, ...]] = {
    pl.String(): ("text", "varchar", "string", "str", "json"),
    pl.Int64(): ("bigint", "int", "integer"),
    pl.Int32(): ("int32",),
    pl.Int16(): ("smallint",),
    pl.Int8(): ("tinyint",),
    pl.Float64(): ("double", "float"),
    pl.Float32(): ("real",),
    pl.Boolean(): ("boolean", "bool"),
    OPEN_DECIMAL: ("decimal", "numeric"),
    date: ("date",),
    datetime: ("timestamp", "timestamptz", "datetime"),
    time: ("time",),
    timedelta: ("interval",),
    bytes: ("blob", "bytes"),
    UUID: ("uuid",),
}
_TYPES = {name: kind for kind, names in _NAMES.items() for name in names}
_TOKEN = re.compile(r'"(?:[^"]|"")*"|\w+|\S')

EXAMPLES = (
    *("text", "bigint", "double", "decimal(12, 2)", "boolean", "date", "timestamp"),
    *("double[]", "struct(id bigint, name text)", "map(text, bigint)"),
)


def parse_type(text: str) -> object:
    """Return the type that some text names. Raises ValueError or KeyError."""
    tokens = ["", *reversed(_TOKEN.findall(text))]
    try:
        kind = _type(tokens)
        _expect(tokens, "")
    except (IndexError, TypeError, pl.exceptions.PolarsError) as error:
        raise ValueError(text) from error
    return kind


def _type(tokens: list[str]) -> Any:
    """Take one type off the end of some tokens, which are in reverse."""
    word = tokens.pop().lower()
    kind: Any
    if word == "list":
        _expect(tokens, "[")
        kind = pl.List(_type(tokens))
        _expect(tokens, "]")
    elif word == "struct":
        kind = pl.Struct(_in_brackets(tokens, lambda: pl.Field(_name(tokens), _type(tokens))))
    elif word == "map":
        kind = pl.Map(*_in_brackets(tokens, lambda: _type(tokens)))
    elif (kind := _TYPES[word]) is OPEN_DECIMAL and tokens[-1] == "(":
        digits, *rest = _in_brackets(tokens, lambda: int(tokens.pop()))
        places = rest[0] if rest else 0
        if len(rest) > 1 or not places <= digits <= 38:
            raise ValueError(word)
        kind = pl.Decimal(digits, places)
    elif word == "varchar" and tokens[-1] == "(":  # DuckDB ignores the length too
        _in_brackets(tokens, lambda: int(tokens.pop()))
    elif word == "double" and tokens[-1].lower() == "precision":
        tokens.pop()
    while tokens[-2:] == ["]", "["]:
        del tokens[-2:]
        kind = pl.List(kind)
    return kind


def _in_brackets(tokens: list[str], take: Any) -> list[Any]:
    _expect(tokens, "(")
    items = [take()]
    while tokens[-1] == ",":
        tokens.pop()
        items.append(take())
    _expect(tokens, ")")
    return items


def _name(tokens: list[str]) -> str:
    word = tokens.pop()
    return word[1:-1].replace('""', '"') if word.startswith('"') else word


def _expect(tokens: list[str], mark: str) -> None:
    if tokens.pop() != mark:
        raise ValueError(mark)
