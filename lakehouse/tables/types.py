"""The column types that a table can have. Polars types are the common currency."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, get_args, get_origin
from uuid import UUID

import polars as pl

from lakehouse.errors import DeclarationError

Columns = Mapping[str, pl.DataType]

INSTANT = pl.Datetime("us", "UTC")
WALL_TIME = pl.Datetime("us")  # what a clock shows. Only a column that is inferred is kept so
OPEN_DECIMAL = pl.Decimal(28, 0)  # what Pandera makes of a bare `Decimal`

_FROM_PYTHON: dict[object, pl.DataType] = {
    str: pl.String(),
    int: pl.Int64(),
    float: pl.Float64(),
    bool: pl.Boolean(),
    date: pl.Date(),
    datetime: INSTANT,
    Decimal: OPEN_DECIMAL,
}
_ONLY_DELIVERED: dict[object, pl.DataType] = {  # a query can read these, but no table holds them
    **dict.fromkeys([bytes, pl.Binary], pl.Binary()),
    **dict.fromkeys([time, pl.Time], pl.Time()),
    **dict.fromkeys([timedelta, pl.Duration], pl.Duration("us")),
    UUID: pl.String(),
}
_SIGNED: dict[object, pl.DataType] = {  # Delta has no unsigned integers
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Int64(),
}
_INFERRED: dict[object, pl.DataType] = {
    pl.Decimal(38, 0): pl.Int64(),  # as DuckDB's sum of integers comes out
    pl.UInt64(): pl.Decimal(20, 0),
    pl.Null(): pl.Int32(),
}
_AS_THEY_ARE = (
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Float32, pl.Float64, pl.Decimal),
    *(pl.String, pl.Boolean, pl.Date),
)


def stored_type(declared: object, table: str, column: str) -> pl.DataType:
    """Return the type in which the lake keeps a declared column. A time is an instant."""
    if nested := _nested(declared, lambda inner: stored_type(inner, table, column)):
        return _with_text_keys(nested, table, column)
    kind = _FROM_PYTHON.get(declared, declared) if isinstance(declared, type) else declared
    if isinstance(kind, type) and issubclass(kind, pl.DataType) and not kind.is_nested():
        kind = pl.String() if kind is pl.Enum else kind()
    if isinstance(kind, pl.Datetime):
        return INSTANT
    if isinstance(kind, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(kind, _AS_THEY_ARE):
        return kind
    if type(kind) in _SIGNED:
        return _SIGNED[type(kind)]
    raise DeclarationError(
        table,
        f"column {column} has the type {declared}, which the lake cannot hold. "
        "Use text, a number, a boolean, a date, a datetime, or a list, struct or map of those.",
        column=column,
    )


def inferred_type(given: object, table: str, column: str) -> pl.DataType:
    """Return the type in which the lake keeps a query's column that has none declared."""
    if isinstance(given, pl.Datetime) and not given.time_zone:
        return WALL_TIME
    given = pl.List(given.inner) if isinstance(given, pl.Array) else given
    if nested := _nested(given, lambda inner: inferred_type(inner, table, column)):
        return _with_text_keys(nested, table, column)
    return _INFERRED.get(given) or stored_type(given, table, column)


def delivered_type(declared: object, source: str, column: str) -> pl.DataType:
    """Return the type in which a query gets a source's column."""
    if nested := _nested(declared, lambda inner: delivered_type(inner, source, column)):
        return nested
    kind = declared.base_type() if isinstance(declared, pl.DataType) else declared
    own = _ONLY_DELIVERED.get(kind) if isinstance(kind, type) else None
    return own or stored_type(declared, source, column)


def _nested(declared: Any, type_of: Callable[[object], pl.DataType]) -> pl.DataType | None:
    """Return a list, struct or map with each part's type converted, or None for any other."""
    origin, parts = get_origin(declared), get_args(declared)
    if isinstance(declared, pl.List) or (origin is list and len(parts) == 1):
        return pl.List(type_of(parts[0] if parts else declared.inner))
    if isinstance(declared, pl.Map) or (origin is dict and len(parts) == 2):
        return pl.Map(*map(type_of, parts or (declared.key, declared.value)))
    fields = declared.to_schema() if isinstance(declared, pl.Struct) else declared
    if isinstance(fields, Mapping) and fields:
        return pl.Struct({str(name): type_of(kind) for name, kind in fields.items()})
    return None


def _with_text_keys(kind: pl.DataType, table: str, column: str) -> pl.DataType:
    """Refuse a map with other keys, since digests and samples go through JSON."""
    if isinstance(kind, pl.Map) and kind.key != pl.String:
        fix = "Cast its keys to VARCHAR, or make it a list with map_entries()."
        problem = f"column {column} has a map whose keys are not text. {fix}"
        raise DeclarationError(table, problem, column=column)
    return kind


def leaves_of(kind: Any) -> Iterator[Any]:
    """Yield a plain type, or those inside a list, struct or map."""
    if isinstance(kind, pl.List):
        yield from leaves_of(kind.inner)
    elif isinstance(kind, pl.Map):
        yield from (*leaves_of(kind.key), *leaves_of(kind.value))
    elif isinstance(kind, pl.Struct):
        yield from (leaf for field in kind.fields for leaf in leaves_of(field.dtype))
    else:
        yield kind


def plain_type(kind: pl.DataType) -> str:
    """Return a type's short name, for people to read."""
    if isinstance(kind, pl.Decimal):
        return f"Decimal({kind.precision}, {kind.scale})"
    if kind == pl.Datetime:
        return "Datetime with no zone" if kind == WALL_TIME else "Datetime"
    return str(kind)
