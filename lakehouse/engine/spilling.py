"""What is recorded of a partition's rows, also of one that is too large to hold in memory."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.conform import as_instant
from lakehouse.digests import digest_of, row_hashes
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.placing import grouped
from lakehouse.quoting import identifier
from lakehouse.storage.duck import lake_faults
from lakehouse.storage.parquet import FileSet, partition_folder, write_rows
from lakehouse.storage.records import DataFile
from lakehouse.tables.types import INSTANT


@dataclass(frozen=True)
class Spilled:
    files: tuple[DataFile, ...]
    digest: str
    newest_event: datetime | None
    nulls: dict[str, int]


def spill(context: Context, table: CompiledTable, key: str, rows: pl.LazyFrame) -> Spilled:
    """Write a partition as a file for each batch."""
    folder, zone = partition_folder(table.name, table.header, key), context.calendar.zone
    files, total, times, nulls = [], 0, list[datetime](), Counter[str]()
    for piece in rows.collect_batches(chunk_size=context.batch_rows):
        if piece.height:
            files.append(write_rows(context.store, folder, piece.drop("_partition")))
            total += int(row_hashes(piece.drop("_partition")).sum())
            newest, empty = profile(table, grouped(piece), zone)
            times += filter(None, newest.values())
            nulls.update(empty[key])
    digest = digest_of(pl.Schema(table.columns), total, sum(file.rows for file in files))
    return Spilled(tuple(files), digest, max(times, default=None), dict(nulls))


def repeating(context: Context, table: CompiledTable, spilled: Spilled) -> pl.DataFrame:
    """The rows that share a key with another. DuckDB finds them on disk."""
    rows = FileSet(context.store, spilled.files, table.columns).sql()
    tests = ["false"]
    for key in filter(None, dict.fromkeys([tuple(table.declared.key), *table.rules.unique])):
        own = ", ".join(map(identifier, key))
        tests.append(
            f"hash({own}) IN (SELECT hash({own}) FROM ({rows}) GROUP BY 1 HAVING count(*) > 1)"
        )
    with lake_faults():
        found: pl.DataFrame = context.db.sql(f"FROM ({rows}) WHERE {' OR '.join(tests)}").pl()
    return found.cast(pl.Schema(table.columns))


def profile(
    table: CompiledTable, rows: pl.DataFrame, zone: ZoneInfo
) -> tuple[dict[str, datetime | None], dict[str, dict[str, int]]]:
    """Each partition's newest event, and its nulls by column."""
    column, nullable = table.declared.time_column, table.nullable
    found = rows.group_by("_partition").agg(
        *(pl.col(name).null_count() for name in nullable),
        _newest=pl.max(column) if column else pl.lit(None, INSTANT),
    )
    keys, newest = found["_partition"], as_instant(found["_newest"], zone)
    nulls = {
        row["_partition"]: {name: row[name] for name in nullable if row[name]}
        for row in found.select("_partition", *nullable).to_dicts()
    }
    return dict(zip(keys, newest, strict=True)), nulls
