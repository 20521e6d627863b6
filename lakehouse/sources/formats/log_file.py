"""The reader for a range of a log, as a connector keeps it: messages, or a database's changes."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile, read_table, write_table

from lakehouse.sources.chunk import (
    DELETE,
    ERASED,
    FIELD,
    KEY,
    LINE,
    LOG_COLUMNS,
    OP,
    PROBLEM,
    SCHEMA,
    SEQUENCE,
    TEXT,
    TIME,
    TOMBSTONE,
    TYPED,
    VALUE,
)
from lakehouse.sources.formats.debezium import without_schema
from lakehouse.sources.formats.messages import Decoded, MessageDecoder, StoredSchema
from lakehouse.sources.formats.records import declared_columns
from lakehouse.sources.formats.rows import STRING, Reading
from lakehouse.sources.formats.unpacking import Member
from lakehouse.sources.parsing.arrays import array_as_json

SCHEMAS = b"schemas"  # in the file's metadata

_CHUNK_ROWS = 32_768
_NO_COLUMN = "row: has none of the declared columns"


def read_log(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Yield a delivery's rows as chunks of text, with `LOG_COLUMNS`. They count from 1."""
    reading.learn(format="log")
    with member.on_disk() as path, ParquetFile(path) as file:
        decoder = MessageDecoder(reading.names, schemas_of(file.schema_arrow))
        line = 1
        for batch in file.iter_batches(_CHUNK_ROWS):
            raw = pl.DataFrame(batch)
            own = (pl.lit(None, kind).alias(n) for n, kind in LOG_COLUMNS.items() if n not in raw)
            raw = raw.with_columns(*own, pl.lit(None, pl.String).alias(PROBLEM))
            is_there = raw[OP].ne_missing(ERASED)
            lines = pl.int_range(line, line + raw.height, eager=True).filter(is_there)
            line += raw.height
            if (raw := raw.filter(is_there)).height:
                rows = _messages(raw, decoder, reading) if VALUE in raw else _changes(raw, reading)
                yield _completed(rows, lines, reading)


def schemas_of(schema: pa.Schema) -> dict[str, StoredSchema]:
    stored = (schema.metadata or {}).get(SCHEMAS, b"{}")
    return msgspec.json.decode(stored, type=dict[str, StoredSchema])


def write_without(original: Path, copy: Path, lines: Collection[int]) -> None:
    """Copy a range of a log, with nothing but a mark in the place of some of its rows."""
    raw = read_table(original)
    rows = pl.DataFrame(raw).with_columns(
        pl.lit(None, pl.String).alias(OP) if OP not in raw.column_names else OP
    )
    is_gone = pl.int_range(1, pl.len() + 1).is_in(list(lines))
    kept = rows.select(pl.when(~is_gone).then(pl.nth(n)) for n in range(rows.width))
    marked = kept.with_columns(pl.when(is_gone).then(pl.lit(ERASED)).otherwise(OP).alias(OP))
    schema = raw.schema if OP in raw.column_names else raw.schema.append(pa.field(OP, STRING))
    write_table(marked.to_arrow().cast(schema), copy, compression="zstd", write_statistics=False)


def _changes(raw: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    types = reading.source.types
    given = [name for name in raw.columns if name.startswith(FIELD)]
    columns = reading.columns([name.removeprefix(FIELD) for name in given])
    values = [raw[each].alias(name) for each, name in zip(given, columns, strict=True)]
    values = [array_as_json(v) if types.get(v.name) == pl.List else v for v in values]
    return pl.DataFrame([*values, *raw.select(*LOG_COLUMNS, PROBLEM)])


def _messages(raw: pl.DataFrame, decoder: MessageDecoder, reading: Reading) -> pl.DataFrame:
    values = raw[VALUE]
    ids = raw[SCHEMA].to_list() if SCHEMA in raw and raw[SCHEMA].count() else [None] * raw.height
    found = decoder.decode(values.to_list(), ids)
    columns = [pl.Series(n, a) for n, a in declared_columns(found.records, reading.names).items()]
    is_tombstone = pl.col(VALUE).is_null() & pl.col(OP).is_null() & pl.col(KEY).is_not_null()
    rows = raw.with_columns(
        _key_text(raw[KEY]),
        pl.when(is_tombstone).then(pl.lit(TOMBSTONE)).otherwise(OP).alias(OP),
        _at(found.problems, raw.height, pl.String()).str.replace("^", "row: ").alias(PROBLEM),
    )
    if found.changes:
        rows = _with_changes(rows, found)
    is_empty = pl.all_horizontal(pl.col(OP).is_null(), *(each.is_null() for each in columns))
    is_needed = bool(reading.names.required - _from_the_log(reading).keys())
    rows = rows.with_columns(
        pl.coalesce(PROBLEM, pl.when(is_empty & is_needed).then(pl.lit(_NO_COLUMN)))
    )
    if len(broken := rows[PROBLEM].is_not_null().arg_true()):
        texts = {n: (values[n] or b"").decode(errors="backslashreplace") for n in broken}
        columns.append(_at(texts, raw.height, pl.String()).alias(TEXT))
    return pl.DataFrame([*columns, *rows.select(*LOG_COLUMNS, PROBLEM)])


def _with_changes(rows: pl.DataFrame, found: Decoded) -> pl.DataFrame:
    """Give the messages that relay a database's changes the operation, time and order of those."""

    def each(part: str, column: str) -> pl.Expr:
        given = {n: getattr(change, part) for n, change in found.changes.items()}
        values = _at(given, rows.height, pl.String() if column == OP else pl.Int64())
        return pl.coalesce(values.cast(LOG_COLUMNS[column]), column).alias(column)

    rows = rows.with_columns(each("op", OP), each("time", TIME), each("sequence", SEQUENCE))
    # The tombstone after a delete has that one's place, as both may be sent again out of order.
    deleted_at = pl.when(pl.col(OP) == DELETE).then(SEQUENCE).shift().over(KEY)
    return rows.with_columns(
        pl.when(pl.col(OP) == TOMBSTONE).then(deleted_at).otherwise(SEQUENCE).alias(SEQUENCE)
    )


def _key_text(keys: pl.Series) -> pl.Series:
    """Return keys as text: as they are if they are UTF-8, and else in hexadecimal."""
    try:
        texts = keys.cast(pl.String)
    except pl.exceptions.PolarsError:
        texts = pl.Series(KEY, [None if key is None else _as_text(key) for key in keys], pl.String)
    if texts.str.starts_with('{"schema"').any():  # which would change with the table's definition
        texts = pl.Series(KEY, [text and _payload(text) for text in texts], pl.String)
    return texts


def _as_text(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return f"0x{key.hex()}"


def _payload(key: str) -> str:
    try:
        payload, schema = without_schema(json.loads(key))
    except (ValueError, AttributeError):
        return key
    return json.dumps(payload, separators=(",", ":"), ensure_ascii=False) if schema else key


def _from_the_log(reading: Reading) -> dict[str, str]:
    """Return the declared columns that have one of the log's own as an alias, each with that."""
    return {reading.names.exact[n]: n for n in LOG_COLUMNS if n in reading.names.exact}


def _completed(rows: pl.DataFrame, lines: pl.Series, reading: Reading) -> pa.Table:
    own = [rows[given].cast(pl.String).alias(n) for n, given in _from_the_log(reading).items()]
    mark = reading.typed_mark(reading.source.columns, has_typed_text=True)
    return rows.with_columns(
        *own,
        lines.alias(LINE),
        pl.lit(mark, pl.String).alias(TYPED),
    ).to_arrow()


def _at(values: Mapping[int, object], count: int, kind: pl.DataType) -> pl.Series:
    """Return a column that has these values at their positions, and is null elsewhere."""
    return pl.repeat(None, count, dtype=kind, eager=True).scatter(
        list(values), pl.Series(list(values.values()), dtype=kind)
    )
