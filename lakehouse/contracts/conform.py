"""Fitting a query's output to its schema's types, without ever changing a value."""

from collections.abc import Container
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.nested import lost_by_cast
from lakehouse.contracts.rule import Breach
from lakehouse.tables.types import INSTANT, OPEN_DECIMAL, Columns


def resolve_type(declared: pl.DataType, given: pl.DataType) -> pl.DataType:
    """Return the type to store. A bare `Decimal` takes its decimal places from the query."""
    if declared == OPEN_DECIMAL and isinstance(given, pl.Decimal):
        return pl.Decimal(38, given.scale)
    return declared


def fits(given: Any, wanted: Any) -> bool:
    """Return whether a cast is lossless. Overflow is allowed here: `conform` finds those rows."""
    if given in (wanted, pl.Null):
        return True
    whole = given.is_integer() or (isinstance(given, pl.Decimal) and given.scale == 0)
    if isinstance(wanted, pl.Decimal):
        return whole or (isinstance(given, pl.Decimal) and given.scale <= wanted.scale)
    if isinstance(wanted, pl.List):
        return isinstance(given, pl.List | pl.Array) and fits(given.inner, wanted.inner)
    if isinstance(wanted, pl.Map):
        return given == pl.Map and given.key == wanted.key and fits(given.value, wanted.value)
    if isinstance(wanted, pl.Struct):
        inner = wanted.to_schema()
        theirs = given.to_schema() if given == pl.Struct else {}
        return list(inner) == list(theirs) and all(fits(theirs[n], inner[n]) for n in inner)
    return bool(
        (wanted.is_integer() and whole)
        or (wanted.is_float() and given.is_numeric())
        or (wanted == pl.Datetime and given == pl.Datetime)
        or (wanted == pl.String and isinstance(given, pl.Categorical | pl.Enum))
    )


def conform(
    rows: pl.DataFrame, columns: Columns, zone: ZoneInfo, untyped: Container[str] = ()
) -> tuple[pl.DataFrame, dict[Breach, pl.Series]]:
    """Cast rows to their stored types. Return them, and a mask of the rows for each breach.

    A float must be finite, unless its column is among those declared with no type.
    """
    stored, broken = [], {}
    for name, kind in columns.items():
        given = rows[name]
        if kind == INSTANT:
            value, rule = as_instant(given, zone), f"is a time that never happened in {zone.key}"
        else:
            value, rule = given.cast(kind, strict=False), f"is too large for {kind}"
        stored.append(value)
        if value.null_count() > given.null_count():
            broken[Breach(name, rule)] = value.is_null() & given.is_not_null()
        elif kind.is_nested() and given.dtype != kind:
            if (lost := lost_by_cast(given, value)).any():
                broken[Breach(name, rule)] = lost
        elif kind.is_float() and name not in untyped and not value.is_finite().all():
            broken[Breach(name, "is not a finite number")] = ~value.is_finite()
    return rows.with_columns(stored), broken


def as_instant(times: pl.Series, zone: ZoneInfo) -> pl.Series:
    """Convert dates or times to UTC.

    A date is its midnight. A time with no zone is local: the earlier one if it happened twice, and
    null if it never did.
    """
    if not (isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone):
        times = times.cast(pl.Datetime("us")).dt.replace_time_zone(
            zone.key, ambiguous="earliest", non_existent="null"
        )
    return times.dt.convert_time_zone("UTC").cast(INSTANT)
