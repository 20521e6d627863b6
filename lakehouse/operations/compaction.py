"""Rewriting files: many small ones as one, and any without the deliveries that have expired."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set
from functools import cache
from itertools import groupby

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.engine.commit.packs import substitute
from lakehouse.engine.compile.placement import sort_by_partition
from lakehouse.engine.merge.index import write_index
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.packs import PACK_ROWS, repack, weight
from lakehouse.storage.data.parquet import (
    are_intact,
    in_pieces,
    ledger_folder,
    scan,
    table_folder,
    write_rows,
    write_stream,
)
from lakehouse.storage.data.ranges import by_file, whole_file
from lakehouse.storage.records import DataFile

_SMALL_ROWS = 50_000
_COMPRESSION = 4  # about how much larger rows are in memory


def expire_deliveries(context: Context, source: str, expiring: Set[str]) -> None:
    """Take some deliveries' rows out of bronze. Their packs are rewritten at the commit."""
    state, store, edit = context.state(source), context.store, context.transaction
    gone = {file for key in expiring for file in state.deliveries[key].files}
    kept = {file for d in state.deliveries.values() if d.key not in expiring for file in d.files}
    expired = {key: replace(state.deliveries[key], files=(), expired=True) for key in expiring}
    edit.update(source, deliveries={**state.deliveries, **expired})
    for day in {delivery.day for delivery in expired.values()} & state.published.keys():
        files = tuple(file for file in state.published[day].files if file in kept)
        version = replace(state.published[day], files=files)
        edit.put(source, [replace(state.partitions[day], published=version)])
    for file in gone & kept:  # format 1 merged a day's deliveries into a file with no ranges
        rows = scan(store, [file]).filter(~pl.col("_delivery").is_in(list(expiring))).collect()
        substitute(edit, source, {file: write_rows(store, table_folder(source), rows)})


def compact_table(context: Context, table: str) -> int:
    """Pack a table's neighbouring small files together, and return how many files that saves."""
    state, store = context.state(table), context.store
    groups = []
    files = by_file(file for key in sorted(state.published) for file in state.published[key].files)
    for _, alike in groupby(files.values(), lambda ranges: ranges[0].layout):
        for batch in batches(alike, _weight, PACK_ROWS):
            if len(batch) > 1 and are_intact(store, (ranges[0] for ranges in batch)):
                groups.append(batch)
    ranges = ([file for own in batch for file in own] for batch in groups)
    substitute(context.transaction, table, repack(store, table_folder(table), ranges))
    return sum(len(batch) - 1 for batch in groups)


def _weight(ranges: Iterable[DataFile]) -> int:
    return sum(
        weight(file.rows, file.rows * file.width or file.own_size * _COMPRESSION) for file in ranges
    )


def compact_ledger(context: Context, table: str) -> int:
    """Merge a ledger's small files, and return how many files that saves."""
    state = context.state(table)
    sharing = defaultdict(list)  # the entries in each small file
    for entry in state.entries.values():
        if len(entry.files) == 1 and entry.files[0].rows < _SMALL_ROWS:
            sharing[entry.files[0]].append(entry)
    ledger = Ledger(state, context.store)
    entries = dict(state.entries)
    saved = 0
    for batch in batches(sharing, lambda file: file.memory, context.runtime.batch_bytes):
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
    merged, store = dict(context.state(table).merged), context.store
    is_expiring = pl.col("_delivery").is_in(list(expiring))

    def pieces(file: DataFile) -> Iterator[pl.LazyFrame]:
        return (scan(store, cut) for cut in in_pieces([file], context.runtime.batch_bytes))

    @cache
    def holds_values(file: DataFile) -> bool:
        found = (is_expiring & pl.col("raw").is_not_null()).any()
        return any(rows.select(found).collect().item() for rows in pieces(file))

    for key, merge in merged.items():
        # A pack is kept whole, so every partition must leave one that has such a value anywhere.
        if expiring and merge.exceptions and holds_values(whole_file(merge.exceptions)):
            raw = pl.when(~is_expiring).then("raw")
            kept = (rows.with_columns(raw=raw).collect() for rows in pieces(merge.exceptions))
            file = write_stream(store, ledger_folder(table, "exceptions"), kept)
            merged[key] = replace(merge, exceptions=file)
    context.transaction.update(table, merged=merged)
