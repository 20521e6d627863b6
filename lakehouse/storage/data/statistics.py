"""The bounds of a file's columns, by which a Delta reader skips it.

A wrong bound hides rows, so one that some reader could take wrongly is left out.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import polars as pl
from msgspec import Raw, json

from lakehouse.storage.data.types import to_delta
from lakehouse.tables.types import WALL_TIME

_MAX_COLUMNS = 32  # Delta's own default
_MAX_CHARACTERS = 32
_LAST_CHARACTER = "\U0010ffff"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NULL = Raw(b"null")

# Delivered text has no useful order, and must not outlive its `keep` in a Delta log.
_BRONZE_COLUMNS = ("_delivery", "_line", "_arrived_at", "_arrival_day")

_encode = json.Encoder(decimal_format="number").encode
_decode = json.Decoder(dict[str, tuple[str, Raw, Raw, int]]).decode


def measured_columns(path: str, columns: Mapping[str, pl.DataType]) -> list[str]:
    """Return the columns that have statistics in a file at this path in the lake."""
    layer = path.partition("/")[0]
    if layer == "bronze":
        return [name for name in _BRONZE_COLUMNS if name in columns]
    flat = [name for name, kind in columns.items() if not kind.is_nested()]
    return flat[:_MAX_COLUMNS] if not layer.startswith("_") else []


def measure(path: str, rows: pl.DataFrame) -> str:
    """Return each column's type, minimum, maximum and number of nulls, as JSON."""
    columns = [rows.get_column(name) for name in measured_columns(path, rows.schema)]
    types = to_delta({column.name: column.dtype for column in columns})
    found = {c.name: (types[c.name], *_bounds(c), c.null_count()) for c in columns}
    return _encode(found).decode() if found else ""


def delta_statistics(measured: str, rows: int, columns: Mapping[str, Any]) -> str:
    """Return an add action's `stats`, for the columns that still have the type that they had."""
    found = {n: v for n, v in _decode(measured or "{}").items() if columns.get(n) == v[0]}
    statistics = {
        "numRecords": rows,
        "minValues": {name: low for name, (_, low, _, _) in found.items() if low != _NULL},
        "maxValues": {name: high for name, (_, _, high, _) in found.items() if high != _NULL},
        "nullCount": {name: nulls for name, (_, _, _, nulls) in found.items()},
    }
    return _encode(statistics).decode()


def _bounds(column: pl.Series) -> tuple[object, object]:
    """Return two values that all others lie between, or None for both."""
    kind = column.dtype
    values = column.to_physical() if kind.is_temporal() else column
    low: Any = values.min()
    high: Any = values.nan_max() if kind.is_float() else values.max()
    if low is None or kind in (pl.Boolean, WALL_TIME):
        return None, None
    if isinstance(low, str):
        if len(high) > _MAX_CHARACTERS:
            kept = len(high) - len(high[_MAX_CHARACTERS:].lstrip(_LAST_CHARACTER))
            high = high[:kept] + _LAST_CHARACTER
        return low[:_MAX_CHARACTERS], high
    if isinstance(low, Decimal):  # str() would write a small one with an exponent
        return Raw(f"{low:f}"), Raw(f"{high:f}")
    if not kind.is_temporal():
        return (low, high) if math.isfinite(low) and math.isfinite(high) else (None, None)
    with suppress(OverflowError):  # outside the years 1 to 9999
        if kind == pl.Date:
            return _day(low), _day(high)
        return _instant(low // 1000), _instant(-(-high // 1000))  # Delta's are in milliseconds
    return None, None


def _day(number: int) -> date:
    return _EPOCH.date() + timedelta(days=number)


def _instant(milliseconds: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
