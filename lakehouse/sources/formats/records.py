"""Decoded records as columns of text. Their values have types, so none is tidied or guessed at."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import repeat
from typing import Any

import pyarrow as pa

from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import STRING, as_text
from lakehouse.sources.parsing.json_values import Number, json_text

Record = dict[str, Any]

_NONE: Record = {}


def declared_columns(records: Sequence[Record], names: Names) -> dict[str, pa.Array]:
    """Return the declared columns that any record has. An exact name wins over a loose one."""
    found: dict[str, list[Any]] = {}
    fields = sorted(_fields(records, "", names), key=lambda field: field[0] not in names.exact)
    for given, values in fields:
        if len(candidates := names.candidates(given)) == 1:
            (name,) = candidates
            if name in found:
                values = [b if a is None else a for a, b in zip(found[name], values, strict=True)]
            found[name] = values
    return {name: text_array(values) for name, values in found.items()}


def all_columns(records: Sequence[Record], names: Names) -> dict[str, pa.Array]:
    """Return every field by its own name, and each declared one that lies inside another."""
    return {given: text_array(values) for given, values in _fields(records, "", names, True)}


def _fields(
    records: Sequence[Record], prefix: str, names: Names, is_wanted: bool = False
) -> Iterator[tuple[str, list[Any]]]:
    for key in sorted(set().union(*records), key=str):
        given = f"{prefix}{key}"
        is_column = is_wanted or names.candidates(given)
        has_fields = names.has_fields(given)
        values = list(map(dict.get, records, repeat(key))) if is_column or has_fields else []
        if is_column:
            yield given, values
        if has_fields and dict in map(type, values):
            inner = [value if type(value) is dict else _NONE for value in values]
            yield from _fields(inner, f"{given}.", names)


def text_array(values: Sequence[Any]) -> pa.Array:
    """Return values as text that reads back as the same."""
    kinds = {*map(type, values)} - {type(None)}
    if kinds <= {str, Number}:
        return pa.array(values, STRING)
    if kinds == {int}:
        with suppress(OverflowError):
            return pa.array(values, pa.int64()).cast(STRING)
    return pa.array(map(_text, values), STRING, size=len(values))


def _text(value: object) -> str | None:
    if isinstance(value, dict | list):
        return json_text(_plain(value))
    return f"{value:f}" if isinstance(value, Decimal) else as_text(value)


def _plain(value: Any) -> Any:
    """Return a nested value with only what JSON has inside."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | Number | None) else _text(value)
