"""Which deliveries have a key, without reading all the keys of a large ledger.

An index is a sorted file of keys' hashes and their deliveries, which entries share. Two keys with
one hash only cost a needless read. Small deliveries have no index.
"""

from collections.abc import Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.digests import row_hashes
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.merge.runs import starts_run
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.parquet import ledger_folder, scan, write_rows
from lakehouse.storage.data.types import layout_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, LedgerEntry

_LAYOUT = layout_of({"_hash": pl.Int64(), "_delivery": pl.String()})
_FEWEST_ROWS = 20_000
_GROUP = 32_768
_ROW_BYTES = 48  # to sort one row of an index


def write_index(
    context: Context, table: CompiledModel, rows: pl.DataFrame, of: int
) -> list[DataFile]:
    """Index some rows' keys. `of` is how many were read together, as all or none are indexed."""
    if not table.declared.is_keyed or of < _FEWEST_ROWS:
        return []
    keys = rows.select("_key", "_delivery")
    keys = keys.filter(starts_run("_key", "_delivery")).drop_nulls()
    return [_write(context.store, table.name, keys.select(_hashes(keys["_key"]), "_delivery"))]


def merge_indexes(
    context: Context, table: str, entries: Sequence[LedgerEntry]
) -> list[LedgerEntry]:
    """Return the same entries with as few index files as memory allows."""
    files, store = dict.fromkeys(file for entry in entries for file in entry.index), context.store
    merged: dict[DataFile, DataFile] = {}
    for batch in batches(files, lambda file: file.rows * _ROW_BYTES, context.runtime.max_bytes):
        if len(batch) > 1:
            merged |= dict.fromkeys(batch, _write(store, table, scan(store, batch).collect()))
    return [
        replace(e, index=tuple(dict.fromkeys(merged.get(f, f) for f in e.index))) for e in entries
    ]


def may_have(
    store: ObjectStore, entries: Iterable[LedgerEntry], keys: pl.Series
) -> list[LedgerEntry]:
    """Return the entries that may have any of these keys."""
    entries = list(entries)
    if not keys.count():
        return []
    files = {file for entry in entries if _has_index(entry) for file in entry.index}
    if not files:
        return entries
    distinct = keys.to_frame("_key").filter(starts_run("_key")).drop_nulls().to_series()
    wanted = _hashes(distinct)
    rows = scan(store, files).filter(pl.col("_hash").is_in(wanted.implode()))
    found = set(rows.select("_delivery").unique().collect(engine="streaming")["_delivery"])
    return [entry for entry in entries if entry.key in found or not _has_index(entry)]


def _has_index(entry: LedgerEntry) -> bool:
    """Return whether an entry has an index of hashes. Format 1's, of whole keys, saves no time."""
    return bool(entry.index) and entry.index[0].layout == _LAYOUT


def _hashes(keys: pl.Series) -> pl.Series:
    return row_hashes(keys.to_frame()).reinterpret(signed=True).alias("_hash")


def _write(store: ObjectStore, table: str, keys: pl.DataFrame) -> DataFile:
    return write_rows(store, ledger_folder(table, "index"), keys.sort("_hash"), group=_GROUP)
