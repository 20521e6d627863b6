"""Reading a table's ledger."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

import polars as pl

from lakehouse.engine.compile.placement import in_partitions
from lakehouse.engine.compile.query import ROW
from lakehouse.storage.data.parquet import FileSet, scan
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import DataFile, LedgerEntry
from lakehouse.tables.partitioning import PartitionKey


class Ledger:
    """The delivered rows of one table, whatever became of them."""

    def __init__(self, state: TableState, store: ObjectStore) -> None:
        self.state, self._store = state, store
        self.entries = [entry for entry in state.entries.values() if entry.counts and entry.files]

    @cached_property
    def by_partition(self) -> dict[PartitionKey, list[LedgerEntry]]:
        entries = defaultdict(list)
        for entry in self.entries:
            for key in entry.partitions:
                entries[key].append(entry)
        return dict(entries)

    def size(self, key: PartitionKey) -> int:
        return sum(entry.partitions[key] for entry in self.by_partition.get(key, ()))

    def scan(self, entries: Iterable[LedgerEntry]) -> pl.LazyFrame | None:
        """Return the rows of some entries, or None if they have none."""
        sharing: dict[DataFile, list[str]] = defaultdict(list)
        for entry in entries:
            for file in entry.files:
                sharing[file].append(entry.key)
        if not sharing:
            return None
        # A delivery that was read again is also still in the file that it used to share.
        outdated = {file for file in sharing if file in self._partly_outdated}
        groups = [[file] for file in outdated] + [[f for f in sharing if f not in outdated]]
        return pl.concat(
            scan(self._store, files).filter(
                pl.col("_delivery").is_in({key for file in files for key in sharing[file]})
            )
            for files in groups
            if files
        )

    def rows(self, keys: Collection[PartitionKey]) -> pl.LazyFrame | None:
        """Return every row that is kept under these partitions, whatever became of it."""
        entries = {e.key: e for key in keys for e in self.by_partition.get(key, ())}
        rows = self.scan(entries.values())
        if rows is None:
            return None
        within = pl.col("_partition").is_between(pl.lit(str(min(keys))), pl.lit(str(max(keys))))
        return rows.filter(within, in_partitions(keys))

    def exceptions(self, keys: Iterable[PartitionKey]) -> pl.DataFrame:
        """Return each row of these partitions that was not simply accepted, and why."""
        merged = filter(None, map(self.state.merged.get, keys))
        files = tuple(merge.exceptions for merge in merged if merge.exceptions)
        return FileSet(self._store, files, EXCEPTIONS).lazy().collect()

    def accepted(
        self, keys: Collection[PartitionKey], exceptions: pl.DataFrame
    ) -> pl.LazyFrame | None:
        """Return the rows that count in these partitions, apart from reversals."""
        rows = self.rows(keys)
        left_out = exceptions.filter(pl.col("outcome") != "reversal")
        if rows is None or left_out.is_empty():
            return rows
        lines = left_out.lazy().select("_delivery", _line="line")
        return rows.join(lines, on=ROW, how="anti", maintain_order="left")

    @cached_property
    def _partly_outdated(self) -> set[DataFile]:
        sharing = defaultdict(list)
        for entry in self.state.entries.values():
            if len(entry.files) == 1:
                sharing[entry.files[0]].append(entry.rows)
        return {file for file, rows in sharing.items() if sum(rows) != file.rows}
