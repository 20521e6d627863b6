"""Parquet's values as text that loses nothing. Structs become columns, and lists become JSON."""

import json
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.formats import limits
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import interval_text

_MAX_PRECISION = 38
_MAX_DAYS = 90_000_000  # from 1970. Polars panics a little beyond
_TICKS_IN_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@dataclass(frozen=True)
class Field:
    """A value in each of a file's rows that becomes a column."""

    name: str
    path: tuple[int, ...]  # its position among the file's columns, and then in each struct
    arrow_type: pa.DataType
    leaves: tuple[str, ...]  # Parquet's own type for each value within it, which Arrow forgets
    top_leaves: range  # the Parquet columns to read for it

    @property
    def type(self) -> pl.DataType | None:
        """The type to declare it with, or None if only its values can show that."""
        kind = self.arrow_type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if (
            pa.types.is_string(kind)
            or pa.types.is_large_string(kind)
            or pa.types.is_string_view(kind)
        ):
            return pl.String()
        if pa.types.is_decimal(kind) and kind.precision <= _MAX_PRECISION:
            return pl.Decimal(kind.precision, kind.scale)
        if pa.types.is_integer(kind):
            return pl.Decimal(20, 0) if kind == pa.uint64() else pl.Int64()
        return pl.Float64() if pa.types.is_floating(kind) else None

    def text(self, array: pa.Array, declared: pl.DataType | None) -> pl.Series:
        """Return it as text, given the file's column that holds it."""
        for position in self.path[1:]:
            array = children_of(array)[position]
        if not children_of(array):
            return _text(array, self.leaves[0], declared)
        values = _values(array, iter(self.leaves))
        texts = [
            None if value is None else json.dumps(value, ensure_ascii=False) for value in values
        ]
        return pl.Series(texts, dtype=pl.String)


def fields_of(schema: pa.Schema, leaves: Sequence[Any], names: Names) -> list[Field]:
    """Return a file's fields. A struct gives its own, unless it is declared whole."""
    kinds = ["INT96" if c.physical_type == "INT96" else str(c.logical_type).upper() for c in leaves]
    starts = [0, *accumulate(_count_leaves(column.type, 1) for column in schema)]
    found: list[Field] = []
    for n, (column, (start, end)) in enumerate(zip(schema, pairwise(starts), strict=True)):
        top = Field(column.name, (n,), column.type, tuple(kinds[start:end]), range(start, end))
        found += _flattened(top, names)
    times = Counter(field.name for field in found)
    for n, field in enumerate(found):
        if len(field.path) > 1 and times[field.name] > 1:  # a column has its dotted name too
            found[n] = replace(field, name=f"{field.name} (nested)")
    return found


def _flattened(field: Field, names: Names) -> Iterator[Field]:
    if not pa.types.is_struct(field.arrow_type):
        yield field
        return
    if names.candidates(field.name):
        yield field
        if not names.has_fields(field.name):
            return
    start = 0
    for n, child in enumerate(field.arrow_type):
        end = start + _count_leaves(child.type, 1)
        name, path, leaves = f"{field.name}.{child.name}", (*field.path, n), field.leaves[start:end]
        yield from _flattened(Field(name, path, child.type, leaves, field.top_leaves), names)
        start = end


def _count_leaves(kind: pa.DataType, depth: int) -> int:
    limits.check_nesting(depth)
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(n).type, depth + 1) for n in range(kind.num_fields)) or 1


def children_of(array: pa.Array) -> list[pa.Array]:
    """Return a struct's fields or a list's items, and nothing for a plain array."""
    array = _as_list(getattr(array, "storage", array))
    if pa.types.is_struct(array.type):
        return list(array.flatten())
    return [array.flatten()] if array.type.num_fields else []


def _as_list(array: pa.Array) -> pa.Array:
    return array.view(pa.list_(array.type.field(0))) if pa.types.is_map(array.type) else array


def _values(array: pa.Array, leaves: Iterator[str]) -> list[Any]:
    """Return an array's values as JSON can hold them."""
    array = getattr(array, "storage", array)
    kind = array.type
    children = [_values(child, leaves) for child in children_of(array)]
    if pa.types.is_struct(kind):
        found: list[Any] = [
            dict(zip(kind.names, row, strict=True)) for row in zip(*children, strict=True)
        ]
    elif children:
        ends = accumulate(pc.list_value_length(_as_list(array)).fill_null(0).to_pylist(), initial=0)
        found = [children[0][start:end] for start, end in pairwise(ends)]
        if pa.types.is_map(kind):
            found = [{str(k): v for k, v in map(dict.values, pairs)} for pairs in found]
    else:
        leaf = next(leaves)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return list(array.to_pylist())
        text = _text(array, leaf, None if leaf != "NONE" else pl.Binary())
        return (text.str.replace(" ", "T") if pa.types.is_timestamp(kind) else text).to_list()
    valid = array.is_valid().to_pylist()
    return [value if is_valid else None for value, is_valid in zip(found, valid, strict=True)]


def _text(array: pa.Array, leaf: str, declared: pl.DataType | None) -> pl.Series:
    array = getattr(array, "storage", array)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_date32(kind):
        return _moments_text(array, leaf)
    if pa.types.is_duration(kind):
        values = array.cast(pa.duration("us"), safe=False).view(pa.int64()).to_pylist()
        return pl.Series(
            [None if n is None else interval_text(0, 0, n) for n in values], dtype=pl.String
        )
    if pa.types.is_time(kind):
        text = pl.Series(array).dt.to_string("%T%.f")  # null for the end of the day
        return text.set(text.is_null() & pl.Series(array.is_valid()), "24:00:00")
    if pa.types.is_decimal(kind):
        if kind.precision <= _MAX_PRECISION and kind.scale >= 0:
            return pl.Series(array.cast(pa.decimal128(kind.precision, kind.scale))).cast(pl.String)
        return pl.Series(
            [None if n is None else f"{n:f}" for n in array.to_pylist()], dtype=pl.String
        )
    if kind == pa.float16() or (kind == pa.float32() and declared == pl.Float64):
        array = array.cast(pa.float64())
    column = pl.Series(array)
    if column.dtype != pl.Binary:
        return column.cast(pl.String)
    if declared == pl.Binary and leaf not in ("UUID", "INTERVAL"):
        return column.bin.encode("hex")
    return pl.Series([None if b is None else _bytes_text(b, leaf) for b in column], dtype=pl.String)


def _moments_text(array: pa.Array, leaf: str) -> pl.Series:
    """Return dates or timestamps as text. DuckDB writes infinity as the largest number."""
    kind = array.type
    is_date = pa.types.is_date32(kind)
    ticks = array.view(pa.int32() if is_date else pa.int64())
    limit = min(_MAX_DAYS * (1 if is_date else _TICKS_IN_A_DAY[kind.unit]), 2**63 - 2)
    if any(abs(end or 0) > limit for end in pc.min_max(ticks).as_py().values()):
        given = pl.Series(ticks)
        near = given.clip(-limit, limit).to_arrow().view(kind)
        text = _moments_text(near, leaf)
        return text.set(given > limit, "infinity").set(given < -limit, "-infinity")
    if is_date:
        return pl.Series(array).cast(pl.String)
    # INT96 is an instant in UTC. Polars knows no zone that is only an offset.
    zone = "UTC" if leaf == "INT96" or str(kind.tz)[0] in "+-" else kind.tz
    moments = pl.Series(array.view(pa.timestamp(kind.unit, zone)))
    return moments.dt.to_string("%F %T%.f%:z" if zone else "%F %T%.f")


def _bytes_text(value: bytes, leaf: str) -> str:
    if leaf == "UUID":
        return str(UUID(bytes=value))
    if leaf == "INTERVAL":
        months, days, milliseconds = struct.unpack("<III", value)
        return interval_text(months, days, milliseconds * 1000)
    return value.decode(errors="backslashreplace")  # older writers store text without saying so
