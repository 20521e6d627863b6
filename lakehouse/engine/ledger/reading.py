"""Reading a table's ledger."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.checks import Suspect
from lakehouse.engine.queries.base import ROW
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import FileSet, scan
from lakehouse.storage.records import DataFile, Delivery, Entry
from lakehouse.storage.release import TableState
from lakehouse.storage.store import Store


def unplaced_key(arrival: str) -> str:
    """Where the ledger keeps rows with no time to place them by."""
    return f"unplaced {arrival}"


class Ledger:
    def __init__(self, state: TableState, store: Store) -> None:
        self.state, self._store = state, store
        self.entries = [entry for entry in state.entries.values() if entry.counts and entry.files]

    @cached_property
    def by_partition(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for entry in self.entries:
            for key in entry.partitions:
                entries[key].append(entry)
        return dict(entries)

    def size(self, key: str) -> int:
        return sum(entry.partitions[key] for entry in self.by_partition.get(key, ()))

    def scan(self, entries: Iterable[Entry]) -> pl.LazyFrame | None:
        """The rows of some entries, or None if they have none."""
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

    def rows(self, keys: Collection[str]) -> pl.LazyFrame | None:
        """Every row that is kept under these partitions, whatever became of it."""
        entries = {e.key: e for key in keys for e in self.by_partition.get(key, ())}
        rows = self.scan(entries.values())
        if rows is None:
            return None
        within = pl.col("_partition").is_between(pl.lit(min(keys)), pl.lit(max(keys)))
        return rows.filter(within, pl.col("_partition").is_in(list(keys)))

    def exceptions(self, keys: Iterable[str]) -> pl.DataFrame:
        feeds = filter(None, map(self.state.feeds.get, keys))
        files = tuple(feed.exceptions for feed in feeds if feed.exceptions)
        return FileSet(self._store, files, EXCEPTIONS).lazy().collect()

    def accepted(self, keys: Collection[str], exceptions: pl.DataFrame) -> pl.LazyFrame | None:
        """The rows that count in these partitions, reversals apart."""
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


def suspects(state: TableState, deliveries: Mapping[str, Delivery]) -> dict[str, list[Suspect]]:
    """By partition: the deliveries that feed it and have a fault, or rows with no time."""
    found = defaultdict(list)
    for key, entry in sorted(state.entries.items()):
        unplaced = state.feeds.get(unplaced_key(entry.arrival))
        count = unplaced.invalid.get(key, 0) if unplaced else 0
        if not entry.counts or not (count or entry.fault):
            continue
        feeds = filter(None, map(state.feeds.get, entry.partitions))
        fed = {feed.key for feed in feeds if feed.inside and key in feed.deliveries}
        if fed or count or not entry.files:  # else later deliveries have replaced all of it
            delivery = deliveries[key]
            fed = (fed if entry.files else set(entry.partitions)) or {entry.arrival}
            # Bad bytes under an old name must not empty the days that the old bytes fed.
            earlier = (replace(delivery, revision=n).key for n in range(1, delivery.revision))
            fed.update(
                k for old in earlier if old in state.entries for k in state.entries[old].partitions
            )
            for partition in fed:
                found[partition].append(
                    Suspect(delivery.name, count / max(entry.rows, 1), entry.fault)
                )
    return found
