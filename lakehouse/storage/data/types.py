"""Column types as Delta, Polars and DuckDB each spell them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

from lakehouse.hashing import hash_of
from lakehouse.quoting import identifier
from lakehouse.tables.types import INSTANT, WALL_TIME, Columns

_SCALARS: list[tuple[pl.DataType, str, str]] = [
    (pl.String(), "string", "VARCHAR"),
    (pl.Int8(), "byte", "TINYINT"),
    (pl.Int16(), "short", "SMALLINT"),
    (pl.Int32(), "integer", "INTEGER"),
    (pl.Int64(), "long", "BIGINT"),
    (pl.Float32(), "float", "FLOAT"),
    (pl.Float64(), "double", "DOUBLE"),
    (pl.Boolean(), "boolean", "BOOLEAN"),
    (pl.Date(), "date", "DATE"),
    (INSTANT, "timestamp", "TIMESTAMPTZ"),
    (WALL_TIME, "timestamp_ntz", "TIMESTAMP"),
    # Only a source has these, and bronze keeps them as text.
    (pl.Binary(), "binary", "BLOB"),
    (pl.Time(), "time", "TIME"),
    (pl.Duration("us"), "interval", "INTERVAL"),
]


def to_delta(columns: Columns) -> dict[str, Any]:
    return {name: _delta_type(kind) for name, kind in columns.items()}


def from_delta(columns: Mapping[str, Any]) -> Columns:
    return {name: _polars_type(kind) for name, kind in columns.items()}


def delta_struct(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return Delta's struct type for columns that already have Delta types."""
    common = {"nullable": True, "metadata": {}}
    fields = [{"name": name, "type": kind, **common} for name, kind in columns.items()]
    return {"type": "struct", "fields": fields}


def layout_of(columns: Columns) -> str:
    """Return a short hash of column names and types, whatever their order."""
    return _layout(tuple(columns.items()))


@cache
def _layout(columns: tuple[tuple[str, pl.DataType], ...]) -> str:
    return hash_of(sorted(to_delta(dict(columns)).items()))[:12]


def sql_type(kind: Any) -> str:
    """Return DuckDB's name for a Polars type."""
    if isinstance(kind, pl.Decimal):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if isinstance(kind, pl.List):
        return f"{sql_type(kind.inner)}[]"
    if isinstance(kind, pl.Map):
        return f"MAP({sql_type(kind.key)}, {sql_type(kind.value)})"
    if isinstance(kind, pl.Struct):
        fields = (f"{identifier(field.name)} {sql_type(field.dtype)}" for field in kind.fields)
        return f"STRUCT({', '.join(fields)})"
    return next(sql for polars, _, sql in _SCALARS if polars == kind)


def _delta_type(kind: Any) -> Any:
    if isinstance(kind, pl.Decimal):
        return f"decimal({kind.precision},{kind.scale})"
    if isinstance(kind, pl.List):
        return {"type": "array", "elementType": _delta_type(kind.inner), "containsNull": True}
    if isinstance(kind, pl.Map):
        key, value = _delta_type(kind.key), _delta_type(kind.value)
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if isinstance(kind, pl.Struct):
        return delta_struct({field.name: _delta_type(field.dtype) for field in kind.fields})
    return next(delta for polars, delta, _ in _SCALARS if polars == kind)


def _polars_type(kind: Any) -> pl.DataType:
    if isinstance(kind, dict):
        if kind["type"] == "array":
            return pl.List(_polars_type(kind["elementType"]))
        if kind["type"] == "map":
            return pl.Map(_polars_type(kind["keyType"]), _polars_type(kind["valueType"]))
        return pl.Struct({field["name"]: _polars_type(field["type"]) for field in kind["fields"]})
    if decimal := re.fullmatch(r"decimal\((\d+),(\d+)\)", kind):
        return pl.Decimal(int(decimal[1]), int(decimal[2]))
    return next(polars for polars, delta, _ in _SCALARS if delta == kind)
