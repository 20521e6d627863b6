"""DuckDB's types that the lake lacks. Such a column is kept as text, and cast back when read."""

import re
from collections.abc import Mapping

from lakehouse.quoting import identifier

_LACKED = re.compile(
    r"\b(JSON|ENUM|UUID|INTERVAL|TIME(?!STAMP| ZONE)|BLOB|BIT|MAP|UNION|VARIANT|GEOMETRY|BIGNUM"
    r"|TIMESTAMP_NS|UHUGEINT)\b|\[\d+\]"
)


def as_stored(sql: str, types: Mapping[str, str]) -> str:
    """Return a query with those of its columns that must be kept as text cast to that."""
    casts = _casts(dict.fromkeys(_lacked(types), "VARCHAR"))
    return f"SELECT * REPLACE ({casts}) FROM (\n{sql}\n)" if casts else sql


def as_read(table: str, types: Mapping[str, str]) -> str:
    """Return what follows FROM to read a table with the types that dbt gives it."""
    casts = _casts(_lacked(types))
    return f"(SELECT * REPLACE ({casts}) FROM {table})" if casts else table


def stored_type(kind: str) -> str:
    return "VARCHAR" if _LACKED.search(kind) else kind


def _lacked(types: Mapping[str, str]) -> dict[str, str]:
    return {name: kind for name, kind in types.items() if stored_type(kind) != kind}


def _casts(types: Mapping[str, str]) -> str:
    return ", ".join(f"{identifier(n)}::{kind} AS {identifier(n)}" for n, kind in types.items())
