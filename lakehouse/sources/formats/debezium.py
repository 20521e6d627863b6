"""Debezium's envelope: the change that a message relays, and values in its own encodings."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl

from lakehouse.sources.chunk import COPY, DELETE, INSERT, TRUNCATE, UPDATE
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.records import Record

Encodings = Mapping[str, tuple[str, int]]  # by field: the name of its logical type, and its scale

_OPERATIONS = {"r": COPY, "c": INSERT, "u": UPDATE, "d": DELETE, "t": TRUNCATE}
_UNSENT = "__debezium_unavailable_value"
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001, since these times are a clock's
_IN_MICROSECONDS = {"": 1000, "Micro": 1, "Nano": Decimal("0.001")}


class Change(NamedTuple):
    op: str
    row: Record
    time: int | None  # in microseconds
    sequence: int | None


def without_schema(message: Record) -> tuple[Any, Any]:
    """Return a message's payload and its schema, which Kafka Connect's JSON may have beside it."""
    is_wrapped = message.keys() == {"schema", "payload"}
    return (message["payload"], message["schema"]) if is_wrapped else (message, None)


def is_envelope(message: Any) -> bool:
    has_source = isinstance(message, dict) and isinstance(message.get("source"), dict)
    return has_source and "op" in message and ("after" in message or message["op"] in ("d", "t"))


def change_of(message: Record, encodings: Encodings, names: Names) -> Change:
    """Return the change in an envelope. Raises ValueError for one that cannot be applied."""
    if (op := _OPERATIONS.get(str(message["op"]))) is None:
        raise ValueError(f"it has the unknown operation {str(message['op'])[:20]!r}")
    row = message.get("before" if op == DELETE else "after") or {}
    source = message["source"]
    if not isinstance(row, dict) or not (row or op in (DELETE, TRUNCATE)):
        raise ValueError("it has no row")
    values = dict(row)
    for field, value in row.items():
        if value is None:
            continue
        for name in names.candidates(field):
            values[field] = _decoded(field, value, encodings.get(field), names.source.types[name])
    moment = source.get("ts_us") or (source.get("ts_ms") or 0) * 1000
    # A change can commit after a snapshot and have the lower number, so a copy goes by its place.
    sequence = source.get("lsn") if op != COPY and isinstance(source.get("lsn"), int) else None
    return Change(op, values, int(moment) or None, sequence)


def encodings_of(schema: Any) -> Encodings:
    """Return the logical types of a row's fields, from Kafka Connect's schema or from Avro's."""
    for part in schema.get("fields", ()) if isinstance(schema, dict) else ():
        row = _defined(part.get("type")) or part
        if part.get("field", part.get("name")) in ("before", "after") and "fields" in row:
            return {f.get("field") or f["name"]: _logical_type(f) for f in row["fields"]}
    return {}


def _defined(kind: Any) -> Any:
    """Return the part of an Avro type that is written out, if it has one."""
    branches = kind if isinstance(kind, list) else [kind]
    return next((branch for branch in branches if isinstance(branch, dict)), None)


def _logical_type(field: Record) -> tuple[str, int]:
    if "field" not in field:
        return (_defined(field["type"]) or {}).get("connect.name", "").rpartition(".")[2], 0
    name = field.get("name", "").rpartition(".")[2] or field["type"]
    return name, int(field.get("parameters", {}).get("scale", 0))


def _decoded(field: str, value: Any, encoding: tuple[str, int] | None, kind: pl.DataType) -> Any:
    name, scale = encoding or ("", 0)
    if value in (_UNSENT, _UNSENT.encode()):
        raise ValueError(f"its {field} was not sent. Give the table REPLICA IDENTITY FULL")
    if isinstance(value, dict) and value.keys() == {"scale", "value"}:
        return _decimal(value["value"], value["scale"])
    if type(value) is str and name == "Decimal":
        return _decimal(value, scale)
    if type(value) is str and name == "bytes":
        return b64decode(value, validate=True)
    if type(value) is str and kind.is_numeric() and not encoding and value.endswith("="):
        fix = "Enable schemas in the converter, or set decimal.handling.mode to string"
        raise ValueError(f"its {field} is a decimal with no scale. {fix}")
    if type(value) is int and (name == "Date" or (not encoding and kind == pl.Date)):
        return date(1970, 1, 1) + timedelta(days=value)
    if type(value) is int and (convert := _TIMES.get(name)):
        return convert(value)
    return value


def _decimal(unscaled: str | bytes, scale: int) -> Decimal:
    content = b64decode(unscaled, validate=True) if isinstance(unscaled, str) else unscaled
    return Decimal(f"{int.from_bytes(content, signed=True)}e{-scale}")


def _times(unit: str, factor: Any) -> dict[str, Callable[[int], object]]:
    def since(value: int) -> timedelta:
        return timedelta(microseconds=int(value * factor))

    return {
        f"{unit}Timestamp": lambda value: _EPOCH + since(value),
        f"{unit}Time": since,
        f"{unit}Duration": since,
    }


_TIMES = {n: f for unit, each in _IN_MICROSECONDS.items() for n, f in _times(unit, each).items()}
