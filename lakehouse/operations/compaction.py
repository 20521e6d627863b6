"""Rewriting files: many small ones as one, and any without the deliveries that have expired."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.engine.compile.placement import sort_by_partition
from lakehouse.engine.merge.index import write_index
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.deliveries import deliveries_by_day
from lakehouse.storage.data.parquet import (
    ledger_folder,
    partition_folder,
    scan,
    write_rows,
)
from lakehouse.storage.records import DataFile

_SMALL_ROWS = 50_000


def compact_bronze(context: Context, source: str, expiring: Set[str]) -> int:
    """Merge each day's small files, drop expiring rows, and return how many files that saves."""
    state, saved, store = context.state(source), 0, context.store
    deliveries, parts = dict(state.deliveries), []
    for day, filed in deliveries_by_day(state).items():
        kept = [delivery for delivery in filed if delivery.key not in expiring]
        tainted = {file for d in filed if d.key in expiring for file in d.files}
        files = dict.fromkeys(file for delivery in kept for file in delivery.files)
        small = (file for file in files if file.rows < _SMALL_ROWS or file in tainted)
        merged: dict[DataFile, DataFile] = {}
        for batch in batches(small, lambda file: file.rows, context.runtime.batch_rows):
            if len(batch) > 1 or batch[0] in tainted:
                rows = pl.concat([scan(store, [file]).collect() for file in batch], how="diagonal")
                rows = rows.filter(~pl.col("_delivery").is_in(list(expiring)))
                file = write_rows(store, partition_folder(source, state.header, day), rows)
                merged |= dict.fromkeys(batch, file)
                saved += len(batch) - 1
        if merged or len(kept) < len(filed):
            deliveries |= {d.key: replace(d, files=(), expired=True) for d in filed}
            deliveries |= {d.key: replace(d, files=_substituted(d.files, merged)) for d in kept}
            if (part := state.partition(day)).published:
                version = replace(part.published, files=_substituted(files, merged))
                parts.append(replace(part, published=version))
    context.transaction.update(source, deliveries=deliveries)
    context.transaction.put(source, parts)
    return saved


def _substituted(
    files: Iterable[DataFile], merged: dict[DataFile, DataFile]
) -> tuple[DataFile, ...]:
    return tuple(dict.fromkeys(merged.get(file, file) for file in files))


def compact_ledger(context: Context, table: str) -> int:
    """Merge a ledger's small files, and return how many files that saves."""
    state, sharing = context.state(table), defaultdict(list)
    for entry in state.entries.values():
        if len(entry.files) == 1 and entry.files[0].rows < _SMALL_ROWS:
            sharing[entry.files[0]].append(entry)
    ledger, entries, saved = Ledger(state, context.store), dict(state.entries), 0
    for batch in batches(sharing, lambda file: file.rows, context.runtime.batch_rows):
        moving = [entry for file in batch for entry in sharing[file]]
        if len(batch) > 1 and (rows := ledger.scan(moving)) is not None:
            kept = sort_by_partition(rows.collect())
            file = write_rows(context.store, ledger_folder(table), kept)
            index = tuple(write_index(context, context.tables.model(table), kept, kept.height))
            entries |= {entry.key: replace(entry, files=(file,), index=index) for entry in moving}
            saved += len(batch) - 1
    context.transaction.update(table, entries=entries)
    return saved


def forget_raw_values(context: Context, table: str, expiring: Collection[str]) -> None:
    """Remove expiring deliveries' values from quarantine. Their lines and reasons stay."""
    merged = dict(context.state(table).merged)
    is_expiring = pl.col("_delivery").is_in(list(expiring))
    for key, merge in merged.items():
        if expiring and merge.quarantined and merge.exceptions:
            rows = scan(context.store, [merge.exceptions]).collect()
            if rows.filter(is_expiring).height:
                rows = rows.with_columns(raw=pl.when(~is_expiring).then("raw"))
                file = write_rows(context.store, ledger_folder(table, "exceptions"), rows)
                merged[key] = replace(merge, exceptions=file)
    context.transaction.update(table, merged=merged)
