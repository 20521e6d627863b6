"""MySQL's values as text, alike whether they come from a query or from the binlog."""

import json
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from lakehouse.sources.formats.rows import as_text

Writer = Callable[[Any], str | None]

_PLAIN = {
    *("tinyint", "smallint", "mediumint", "int", "bigint", "double", "time", "enum"),
    *("char", "varchar", "tinytext", "text", "mediumtext", "longtext"),
}
_BYTES = {"varbinary", "tinyblob", "blob", "mediumblob", "longblob"}


def writer_for(kind: str, length: int | None) -> Writer | None:
    """Return the function for a type's values, or None if the binlog's cannot be matched."""
    if kind in _PLAIN:
        return as_text
    if kind in _BYTES or kind == "binary":  # the binlog drops the zeros that pad one
        width = length if kind == "binary" and length else 0
        return lambda value: _bytes(value).ljust(width, b"\0").hex()
    return _OTHERS.get(kind)


def is_decoded(whole_type: str, charset: str | None) -> bool:
    """Return whether the binlog's reader gets a column's text right. It takes labels for UTF-8."""
    is_wide = charset in ("ucs2", "utf16", "utf16le", "utf32")
    return not is_wide and (whole_type.isascii() or str(charset).startswith("utf8"))


def is_misread(value: object) -> bool:
    """Return whether a value is a negative TIME with a fraction, which that reader gets wrong."""
    return type(value) is timedelta and value.days < 0 and value.microseconds != 0


def selected(column: str, kind: str) -> str:
    """Return the SQL for a column. A query would round a FLOAT to six digits."""
    return f"{column} + 0e0" if kind == "float" else column


def _bytes(value: str | bytes) -> bytes:
    return value if isinstance(value, bytes) else value.encode()


def _float(value: float) -> str:
    """Return the shortest text that is the same FLOAT."""
    return str(pa.scalar(value, pa.float32()).cast(pa.string()))


def _moment(value: Any) -> str | None:
    return value.isoformat() if isinstance(value, date) else None  # as for 0000-00-00


def _instant(value: Any) -> str | None:
    text = _moment(value)
    return f"{text}+00:00" if text and text != "1970-01-01T00:00:00" else None


def _set(value: str | set[str]) -> str | None:
    return ",".join(sorted(value.split(",") if isinstance(value, str) else value)) or None


def _json(value: Any) -> str:
    parsed = json.loads(value) if isinstance(value, str) else _decoded(value)
    return json.dumps(parsed, ensure_ascii=False)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {_decoded(key): _decoded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal):
        return float(value)
    return value if isinstance(value, int | float | None) else as_text(value)


_OTHERS: dict[str, Writer] = {
    "decimal": lambda value: f"{value:f}",
    "float": _float,
    "date": _moment,
    "datetime": _moment,
    "timestamp": _instant,
    "year": lambda value: str(0 if value == 1900 else value),
    "bit": lambda value: str(int.from_bytes(value) if isinstance(value, bytes) else int(value, 2)),
    "set": _set,
    "json": _json,
}
