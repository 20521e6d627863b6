"""The columns that the engine adds to a chunk of delivered rows, and how to find the others.

On its way to bronze a chunk is an Arrow table, since one call to Polars costs as much as parsing
200 lines, and most deliveries need nothing that Arrow cannot do.
"""

import json
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    import pyarrow as pa

LINE, PROBLEM = "_line", "_problem"
TEXT = "_text"  # of a row that has no clear cells
TYPED = "_typed"  # a JSON list of the row's columns whose values came with a type
ADDED = (LINE, PROBLEM, TEXT, TYPED)

# What bronze has of each message or change in a log, besides its values.
OP, KEY, TIME, ORDER, SEQUENCE = "_op", "_key", "_time", "_order", "_sequence"
LOG_COLUMNS: dict[str, pl.DataType] = {
    OP: pl.String(),  # one of those below, or null for a message that only has values
    KEY: pl.String(),  # a message's key, or a row's primary key
    TIME: pl.Datetime("us", "UTC"),
    ORDER: pl.Int64(),  # the time in microseconds, kept from running back within a partition
    SEQUENCE: pl.Int64(),  # a database's own order, where a message relays it
    "_topic_partition": pl.Int32(),
    "_offset": pl.Int64(),
    "_headers": pl.String(),
}
COPY, INSERT, UPDATE, DELETE = CHANGES = "copy", "insert", "update", "delete"  # of a key's row
TOMBSTONE, TRUNCATE = WIPES = "tombstone", "truncate"  # of all before: with its key, or at all
ERASED = "erased"  # among a log's raw rows: one that is gone, and only keeps the others' numbers
VALUE, SCHEMA = "_value", "_schema"  # only among a log's raw rows
FIELD = "."  # what the name of a database's column starts with there
LOG_SUFFIX = ".log.parquet"


def frame_of(chunk: "pa.Table") -> pl.DataFrame:
    """Return a chunk as a frame, column by column, since a table's names would end at a NUL."""
    return pl.DataFrame(list(map(pl.Series, chunk.column_names, chunk.columns)))


def column(rows: pl.DataFrame, name: str) -> pl.Expr:
    """Refer to a column by its position, since Polars takes a name like `*` for a pattern."""
    return pl.nth(rows.get_column_index(name))


def text_of(rows: pl.DataFrame, name: str) -> pl.Series:
    """Return a column under the name `text`, for the same reason."""
    return rows[name].alias("text")


def is_typed(rows: pl.DataFrame, name: str) -> pl.Series | None:
    """Return which of a column's values came with a type, or None if none did."""
    if TYPED not in rows or not rows[TYPED].count():
        return None
    own = [mark for mark in rows[TYPED].drop_nulls().unique() if name in json.loads(mark)]
    return rows[TYPED].is_in(own).fill_null(False) if own else None
