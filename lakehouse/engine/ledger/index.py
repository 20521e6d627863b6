"""Which deliveries have a key, without reading all the keys of a large ledger.

An index is a sorted file of keys and deliveries, which entries share. Small deliveries have none.
"""

from collections.abc import Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.storage.parquet import ledger_folder, scan, write_rows
from lakehouse.storage.records import DataFile, Entry
from lakehouse.storage.store import Store

_FEWEST_ROWS = 20_000
_GROUP = 8_192
_KEYS_PER_ROW = 8  # so many fit in the memory that a row of a batch takes
_FEW_KEYS = 200  # are looked for by the bounds of each group


def write_index(
    context: Context, table: CompiledTable, rows: pl.DataFrame, of: int
) -> list[DataFile]:
    """The rows are some `of` those read together, which must all be indexed if any are."""
    if not table.declared.is_keyed or of < _FEWEST_ROWS:
        return []
    keys = rows.select("_key", "_delivery")
    starts_run = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))  # as a group's rows do
    return [_write(context.store, table.name, keys.filter(starts_run).unique())]


def merge_indexes(context: Context, table: str, entries: Sequence[Entry]) -> list[Entry]:
    """The same entries with as few indexes as memory allows."""
    files, merged = (
        dict.fromkeys(file for entry in entries for file in entry.index),
        dict[DataFile, DataFile](),
    )
    for batch in batches(files, lambda file: file.rows, context.batch_rows * _KEYS_PER_ROW):
        if len(batch) > 1:
            merged |= dict.fromkeys(
                batch, _write(context.store, table, scan(context.store, batch).collect())
            )
    return [
        replace(e, index=tuple(dict.fromkeys(merged.get(f, f) for f in e.index))) for e in entries
    ]


def may_have(store: Store, entries: Iterable[Entry], keys: pl.Series) -> list[Entry]:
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


def _write(store: Store, table: str, keys: pl.DataFrame) -> DataFile:
    return write_rows(store, ledger_folder(table, "index"), keys.sort("_key"), group=_GROUP)
