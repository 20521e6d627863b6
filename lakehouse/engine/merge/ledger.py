"""Reading a table's ledger."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

import polars as pl

from lakehouse.engine.compile.placement import in_partitions
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.merge.log_rows import IN_LEDGER
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import in_pieces, scan
from lakehouse.storage.data.sizes import mean_width, rebatched
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import DataFile, LedgerEntry
from lakehouse.tables.partitioning import PartitionKey

ITEM = "_item"  # a hash of a row's values, which tells it from the others of its line


class Ledger:
    """The delivered rows of one table, whatever became of them."""

    def __init__(self, state: TableState, store: ObjectStore) -> None:
        self.state, self.store = state, store
        self.entries = [entry for entry in state.entries.values() if entry.counts and entry.files]
        # Equal items of one line have the same outcome, so they need not be told apart.
        self.item = [ITEM] if any(entry.unnested is not None for entry in self.entries) else []
        self.row = [*ROW, *self.item]  # identifies one of its rows
        self.log = IN_LEDGER if any(entry.wipes is not None for entry in self.entries) else []

    def rows_of(self, exceptions: pl.LazyFrame, **others: str) -> pl.LazyFrame:
        """Return what identifies the rows that some exceptions are about."""
        return exceptions.select("_delivery", *self.item, _line="line", **others)

    @cached_property
    def by_partition(self) -> dict[PartitionKey, list[LedgerEntry]]:
        entries = defaultdict(list)
        for entry in self.entries:
            for key in entry.partitions:
                entries[key].append(entry)
        return dict(entries)

    def size(self, key: PartitionKey) -> int:
        return sum(entry.partitions[key] for entry in self.by_partition.get(key, ()))

    def memory(self, key: PartitionKey) -> int:
        """Return the bytes that a partition's rows take once they are read."""
        entries = self.by_partition.get(key, ())
        return sum(entry.partitions[key] * self._widths[entry.key] for entry in entries)

    def pieces(self, entries: Iterable[LedgerEntry], limit: int) -> Iterator[pl.LazyFrame]:
        """Yield the rows of some entries, as queries that each read at most `limit` bytes."""
        for file, keys in _sharing(entries).items():
            for ranges in in_pieces([file], limit):
                yield scan(self.store, ranges).filter(pl.col("_delivery").is_in(keys))

    def accepted_pieces(
        self, key: PartitionKey, limit: int, columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        """Yield what `accepted` gives for one partition, in frames of at most `limit` bytes."""
        files = self.exception_files([key])
        lines = self.rows_of(files.lazy().filter(pl.col("outcome") != "reversal"))
        own = (
            rows.filter(in_partitions([key]))
            .select(list(dict.fromkeys([*columns, *self.row])))
            .collect()
            for rows in self.pieces(self.by_partition.get(key, ()), limit)
        )
        for rows in rebatched(own, limit):
            if files.files:
                first, last = rows.select(a=pl.min("_line"), b=pl.max("_line")).row(0)
                near = lines.filter(
                    pl.col("_delivery").is_in(rows["_delivery"].unique().to_list()),
                    pl.col("_line").is_between(first, last),
                )
                among = near.join(rows.lazy().select(self.row), on=self.row, how="semi")
                left_out = among.collect(engine="streaming")
                rows = rows.join(left_out, self.row, "anti", maintain_order="left")
            yield rows.select(columns)

    def scan(self, entries: Iterable[LedgerEntry]) -> pl.LazyFrame | None:
        """Return the rows of some entries, or None if they have none."""
        if not (sharing := _sharing(entries)):
            return None
        # A delivery that was read again is also still in the file that it used to share.
        outdated = {file for file in sharing if file in self._partly_outdated}
        groups = [[file] for file in outdated] + [[f for f in sharing if f not in outdated]]
        return pl.concat(
            scan(self.store, files).filter(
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
        return self.exception_files(keys).lazy().collect()

    def exception_files(self, keys: Iterable[PartitionKey]) -> FileSet:
        merged = filter(None, map(self.state.merged.get, keys))
        files = tuple(merge.exceptions for merge in merged if merge.exceptions)
        return FileSet(self.store, files, {**EXCEPTIONS, **dict.fromkeys(self.item, pl.Int64())})

    def accepted(
        self, keys: Collection[PartitionKey], exceptions: pl.DataFrame
    ) -> pl.LazyFrame | None:
        """Return the rows that count in these partitions, apart from reversals."""
        rows = self.rows(keys)
        left_out = exceptions.filter(pl.col("outcome") != "reversal")
        if rows is None or left_out.is_empty():
            return rows
        lines = self.rows_of(left_out.lazy())
        return rows.join(lines, on=self.row, how="anti", maintain_order="left")

    @cached_property
    def _partly_outdated(self) -> set[DataFile]:
        sharing = defaultdict(list)
        for entry in self.state.entries.values():
            if len(entry.files) == 1:
                sharing[entry.files[0]].append(entry.rows)
        return {file for file, rows in sharing.items() if sum(rows) != file.rows}

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {entry.key: mean_width(entry.files) for entry in self.entries}


def _sharing(entries: Iterable[LedgerEntry]) -> dict[DataFile, list[str]]:
    """Return the files of some entries, each with the keys of those that have rows in it."""
    sharing = defaultdict(list)
    for entry in entries:
        for file in entry.files:
            sharing[file].append(entry.key)
    return sharing
