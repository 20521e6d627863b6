"""Which partition a row belongs to. In a frame, a row's key is text in the column `_partition`."""

from collections.abc import Iterable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.conform import as_instant
from lakehouse.tables.partitioning import WHOLE, PartitionKey, key_of, period_of
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, WALL_TIME

# Python's own dates end at years 1 and 9999. Times beyond these are outside any calendar anyway.
EARLIEST, LATEST = datetime(1000, 1, 2, tzinfo=UTC), datetime(9998, 1, 2, tzinfo=UTC)


def assign_partitions(rows: pl.DataFrame, table: Table, zone: ZoneInfo) -> pl.DataFrame:
    """Add `_partition`, and the instant `_partition_end`. Both are null for a row with no time."""
    if table.grain is None or table.partition_by is None:
        return rows.with_columns(
            _partition=pl.lit(str(WHOLE)), _partition_end=pl.lit(None, INSTANT)
        )
    times = rows[table.partition_by]
    if times.dtype == WALL_TIME:  # which may be one that never happened
        times = times.dt.date()
    if times.dtype == pl.Datetime:  # every zone's hours start on a quarter of an hour
        times = times.dt.truncate("15m")
    distinct = times.drop_nulls().unique()
    moments = (
        distinct.cast(pl.Datetime("us")).dt.offset_by("12h") if times.dtype == pl.Date else distinct
    )
    instants = as_instant(moments, zone).clip(EARLIEST, LATEST).to_list()
    keys = pl.Series(
        [str(key_of(table.grain, instant, zone)) for instant in instants], dtype=pl.String
    )
    ends = pl.Series(
        [period_of(table.grain, instant, zone).end for instant in instants], dtype=INSTANT
    )
    position = times.replace_strict(
        distinct, range(len(distinct)), default=None, return_dtype=pl.UInt32
    )
    return rows.with_columns(_partition=keys.gather(position), _partition_end=ends.gather(position))


def partition_value(start: datetime, kind: pl.DataType, zone: ZoneInfo) -> object:
    """Return the partition column's value for a row that is booked at a partition's start."""
    return start.astimezone(zone).date() if kind == pl.Date else start


def sort_by_partition(rows: pl.DataFrame, column: str = "_partition") -> pl.DataFrame:
    """Put each partition's rows together, keeping their order."""
    is_sorted = rows[column].is_sorted()
    return rows.set_sorted(column) if is_sorted else rows.sort(column, maintain_order=True)


def split_by_partition(
    rows: pl.DataFrame, column: str = "_partition", *, drop: bool = False
) -> dict[PartitionKey, pl.DataFrame]:
    """Return each partition's rows, without copying them. `drop` leaves out their key."""
    rows, parts, offset = sort_by_partition(rows, column), {}, 0
    kept = rows.drop(column) if drop else rows
    for size, key in rows[column].rle().struct.unnest().rows():
        parts[PartitionKey.parse(key)] = kept.slice(offset, size)
        offset += size
    return parts


def in_partitions(keys: Iterable[PartitionKey]) -> pl.Expr:
    """Return a filter for the rows of these partitions."""
    return pl.col("_partition").is_in(list(map(str, keys)))


def keys_in(column: pl.Series) -> set[PartitionKey]:
    """Return the keys that a column holds."""
    return set(map(PartitionKey.parse, column.unique()))
