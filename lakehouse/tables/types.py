"""The column types that a table can have. Polars types are the common currency."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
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
    kind = _FROM_PYTHON.get(declared, declared)
    if isinstance(kind, type) and issubclass(kind, pl.DataType) and not kind.is_nested():
        kind = pl.String() if kind is pl.Enum else kind()
    if isinstance(kind, pl.Datetime):
        return INSTANT
    if isinstance(kind, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(kind, pl.List):
        return pl.List(stored_type(kind.inner, table, column))
    if isinstance(kind, pl.Struct):
        return pl.Struct({f.name: stored_type(f.dtype, table, column) for f in kind.fields})
    if isinstance(kind, _AS_THEY_ARE):
        return kind
    if type(kind) in _SIGNED:
        return _SIGNED[type(kind)]
    raise DeclarationError(
        table,
        f"column {column} has the type {declared}, which the lake cannot hold. "
        "Cast it to text, a number, a boolean, a date, a datetime, or a list or struct of those.",
        column=column,
    )


def inferred_type(given: object, table: str, column: str) -> pl.DataType:
    """Return the type in which the lake keeps a query's column that has none declared."""
    if isinstance(given, pl.Datetime) and not given.time_zone:
        return WALL_TIME
    if isinstance(given, pl.List | pl.Array):
        return pl.List(inferred_type(given.inner, table, column))
    if isinstance(given, pl.Struct):
        return pl.Struct({f.name: inferred_type(f.dtype, table, column) for f in given.fields})
    return _INFERRED.get(given) or stored_type(given, table, column)


def delivered_type(declared: object, source: str, column: str) -> pl.DataType:
    """Return the type in which a query gets a source's column."""
    kind = declared.base_type() if isinstance(declared, pl.DataType) else declared
    return _ONLY_DELIVERED.get(kind) or stored_type(declared, source, column)


def plain_type(kind: pl.DataType) -> str:
    """Return a type's short name, for people to read."""
    if isinstance(kind, pl.Decimal):
        return f"Decimal({kind.precision}, {kind.scale})"
    if kind == pl.Datetime:
        return "Datetime with no zone" if kind == WALL_TIME else "Datetime"
    return str(kind)
