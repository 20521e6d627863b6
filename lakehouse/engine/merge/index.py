"""Which deliveries have a key, without reading all the keys of a large ledger.

An index is a sorted file of keys and deliveries, which entries share. Small deliveries have none.
"""

from collections.abc import Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.parquet import ledger_folder, scan, write_rows
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, LedgerEntry

_FEWEST_ROWS = 20_000
_GROUP = 8_192
_KEY_BYTES = 120  # of a key and its delivery, where the width is not recorded
_FEW_KEYS = 200  # are looked for by the bounds of each group


def write_index(
    context: Context, table: CompiledModel, rows: pl.DataFrame, of: int
) -> list[DataFile]:
    """Index some rows' keys. `of` is how many were read together, as all or none are indexed."""
    if not table.declared.is_keyed or of < _FEWEST_ROWS:
        return []
    keys = rows.select("_key", "_delivery")
    starts_run = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))  # as a group's rows do
    return [_write(context.store, table.name, keys.filter(starts_run).unique())]


def merge_indexes(
    context: Context, table: str, entries: Sequence[LedgerEntry]
) -> list[LedgerEntry]:
    """Return the same entries with as few index files as memory allows."""
    files, store = dict.fromkeys(file for entry in entries for file in entry.index), context.store
    merged: dict[DataFile, DataFile] = {}
    for batch in batches(files, _memory, context.runtime.max_bytes):
        if len(batch) > 1:
            merged |= dict.fromkeys(batch, _write(store, table, scan(store, batch).collect()))
    return [
        replace(e, index=tuple(dict.fromkeys(merged.get(f, f) for f in e.index))) for e in entries
    ]


def may_have(
    store: ObjectStore, entries: Iterable[LedgerEntry], keys: pl.Series
) -> list[LedgerEntry]:
    """Return the entries that may have any of these keys."""
    entries, keys = list(entries), keys.drop_nulls().unique()
    if not (files := {file for entry in entries for file in entry.index}) or keys.is_empty():
        return entries if len(keys) else []
    rows = scan(store, files).filter(
        pl.col("_key").is_between(pl.lit(keys.min()), pl.lit(keys.max()))
    )
    if len(keys) <= _FEW_KEYS:
        rows = rows.filter(pl.col("_key").is_in(keys.to_list()))
    else:
        rows = rows.join(keys.to_frame("_key").lazy(), on="_key", how="semi")
    found = set(rows.select("_delivery").unique().collect(engine="streaming")["_delivery"])
    return [entry for entry in entries if entry.key in found or not entry.index]


def _write(store: ObjectStore, table: str, keys: pl.DataFrame) -> DataFile:
    return write_rows(store, ledger_folder(table, "index"), keys.sort("_key"), group=_GROUP)


def _memory(file: DataFile) -> int:
    return file.rows * (file.width or _KEY_BYTES)
