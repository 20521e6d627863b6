"""Rewriting files: many small ones as one, and any without the deliveries that have expired."""

from collections import defaultdict
from collections.abc import Collection, Set

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.ledger.index import write_index
from lakehouse.engine.ledger.reading import Ledger
from lakehouse.engine.placing import grouped
from lakehouse.errors import StorageError
from lakehouse.storage.parquet import is_intact, ledger_folder, partition_folder, scan, write_rows
from lakehouse.storage.records import DataFile, Delivery

_SMALL_ROWS = 50_000


def compact_bronze(context: Context, source: str, expiring: Set[str]) -> int:
    """Gives how many fewer files there are. Silver and gold have one for each partition already."""
    state, saved = context.draft.table(source), 0
    days: dict[str, list[Delivery]] = defaultdict(list)
    for delivery in state.deliveries.values():
        days[delivery.day].append(delivery)
    deliveries, parts = dict(state.deliveries), []
    for day, all_filed in days.items():
        kept = [delivery for delivery in all_filed if delivery.key not in expiring]
        tainted = {file for d in all_filed if d.key in expiring for file in d.files}
        files = dict.fromkeys(file for delivery in kept for file in delivery.files)
        small = (file for file in files if file.rows < _SMALL_ROWS or file in tainted)
        merged: dict[DataFile, DataFile] = {}
        for batch in batches(small, lambda file: file.rows, context.batch_rows):
            if len(batch) > 1 or batch[0] in tainted:
                _require_intact(context, batch)
                rows = pl.concat(
                    [scan(context.store, [file]).collect() for file in batch], how="diagonal"
                )
                rows = rows.filter(~pl.col("_delivery").is_in(list(expiring)))
                folder = partition_folder(source, state.header, day)
                merged |= dict.fromkeys(batch, write_rows(context.store, folder, rows))
                saved += len(batch) - 1
        if merged or len(kept) < len(all_filed):
            for delivery in all_filed:
                own = tuple(dict.fromkeys(merged.get(file, file) for file in delivery.files))
                is_expiring = delivery.key in expiring
                deliveries[delivery.key] = (
                    replace(delivery, files=(), expired=True)
                    if is_expiring
                    else replace(delivery, files=own)
                )
            part = state.partition(day)
            if part.published:
                now = tuple(dict.fromkeys(merged.get(file, file) for file in files))
                parts.append(replace(part, published=replace(part.published, files=now)))
    context.draft.update(source, deliveries=deliveries)
    context.draft.put(source, parts)
    return saved


def compact_ledger(context: Context, table: str) -> int:
    state = context.draft.table(table)
    sharing = defaultdict(list)
    for entry in state.entries.values():
        if len(entry.files) == 1 and entry.files[0].rows < _SMALL_ROWS:
            sharing[entry.files[0]].append(entry)
    ledger, entries, saved = Ledger(state, context.store), dict(state.entries), 0
    for batch in batches(sharing, lambda file: file.rows, context.batch_rows):
        moving = [entry for file in batch for entry in sharing[file]]
        if len(batch) > 1 and (rows := ledger.scan(moving)) is not None:
            _require_intact(context, batch)
            kept, compiled = grouped(rows.collect()), context.workspace.tables[table]
            assert isinstance(compiled, CompiledTable)
            file = write_rows(context.store, ledger_folder(table), kept)
            index = tuple(write_index(context, compiled, kept, kept.height))
            entries |= {entry.key: replace(entry, files=(file,), index=index) for entry in moving}
            saved += len(batch) - 1
    context.draft.update(table, entries=entries)
    return saved


def forget_raw_values(context: Context, table: str, expiring: Collection[str]) -> None:
    """Quarantine keeps the line and the reason of an expired delivery's rejects, and no more."""
    feeds = dict(context.draft.table(table).feeds)
    is_expiring = pl.col("_delivery").is_in(list(expiring))
    for key, feed in feeds.items():
        if expiring and feed.quarantined and feed.exceptions:
            _require_intact(context, [feed.exceptions])
            rows = scan(context.store, [feed.exceptions]).collect()
            if rows.filter(is_expiring).height:
                rows = rows.with_columns(raw=pl.when(~is_expiring).then("raw"))
                file = write_rows(context.store, ledger_folder(table, "exceptions"), rows)
                feeds[key] = replace(feed, exceptions=file)
    context.draft.update(table, feeds=feeds)


def _require_intact(context: Context, files: list[DataFile]) -> None:
    """A rewrite would give damage a good hash, and nothing could find it again."""
    for file in files:
        if not is_intact(context.store, file):
            raise StorageError(f"{file.path} is damaged. Run `lakehouse repair` first.")
