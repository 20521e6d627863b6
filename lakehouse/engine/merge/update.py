"""Working out which of a ledger's rows count in each partition. Only key columns are read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse.concurrency import batches
from lakehouse.engine.compile.placement import in_partitions
from lakehouse.engine.compile.query import MAX_LINES
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.merge.affected import affected_partitions, sharing_keys
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.merge.log_rows import NO_WIPES, latest_wipes
from lakehouse.engine.merge.outcomes import OutcomeWriter, added_up, count_outcomes
from lakehouse.engine.merge.resolve import KEY_COLUMNS, resolve
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.executor import run_each
from lakehouse.engine.state.links import link
from lakehouse.sources.deliveries import in_order
from lakehouse.storage.data.parquet import are_intact
from lakehouse.storage.data.sizes import mean_width, rebatched
from lakehouse.storage.data.spill import in_shares
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, MergedPartition
from lakehouse.tables.partitioning import WHOLE, Partitioning, PartitionKey

_KEY_SHARE = 4  # key columns are a small part of a row, so those of so many batches fit in one
_WERE = dict.fromkeys(["_key", "_partition", "_delivery"], pl.String())
# Rows with no key compete with none, so they go anywhere.
_KEY_HASH = pl.coalesce("_key", pl.col("_line").cast(pl.String)).hash()


Move = tuple[PartitionKey, PartitionKey]  # a partition that lost a key, and one that has it now


def merge_by_key(context: Context, table: CompiledModel, before: TableState) -> None:
    """Update the partitions that a ledger's changes since `before` affect, and link any moves."""
    now, merge = context.state(table.name), _Merge.of(context, table.name, before)
    affected = affected_partitions(
        table.declared, merge.old, merge.new, merge.partitioning, merge.limit
    )
    found, moves = merge_partitions(context, table.name, before, affected)
    kept = {key: each for key, each in now.merged.items() if key not in affected}
    context.transaction.update(table.name, merged=kept | found)
    # Only a partition that readers can see, or that waits on one, has anything to lose.
    seen = {key for key, part in now.partitions.items() if part.published or part.links}
    link(context.transaction, table.name, [move for move in moves if seen.intersection(move)])


def merge_partitions(
    context: Context, table: str, before: TableState, keys: Iterable[PartitionKey]
) -> tuple[dict[PartitionKey, MergedPartition], set[Move]]:
    """Merge some partitions. Returns the record of each that has rows, and any moves."""
    merge = _Merge.of(context, table, before)
    merged: dict[PartitionKey, MergedPartition] = {}
    moves: set[Move] = set()
    groups = [(before, own) for own in batches(sorted(keys), merge.size, merge.limit)]
    for found, moved in run_each(context, table, _merge, groups):
        merged |= {each.key: each for each in found}
        moves |= moved
    return merged, moves


def _merge(
    context: Context, table: str, group: tuple[TableState, list[PartitionKey]]
) -> tuple[list[MergedPartition], set[Move]]:
    before, keys = group
    return _Merge.of(context, table, before).run(keys)


def moves_between(was: pl.DataFrame, now: pl.DataFrame, key: Sequence[str]) -> set[Move]:
    """Return the pairs of different partitions in which two sets of rows have the same key."""
    pairs = was.join(now, on=key).select("_partition", "_partition_right").unique().rows()
    return {(PartitionKey.parse(old), PartitionKey.parse(new)) for old, new in pairs if old != new}


def _moves(were: pl.DataFrame, resolved: pl.DataFrame) -> set[Move]:
    reversed_in = resolved.filter(outcome="reversal").select(were.columns)
    if were.is_empty() and reversed_in.is_empty():
        return set()
    are = resolved.filter(outcome="accepted").select(were.columns).unique()
    left = pl.concat([were.join(are, on=were.columns, how="anti"), reversed_in])
    return moves_between(left, are, ["_key"])


@dataclass(frozen=True)
class _Merge:
    """Decides the outcomes of a ledger's rows. `old` is the ledger as it was last merged."""

    context: Context
    table: CompiledModel
    old: Ledger
    new: Ledger

    @classmethod
    def of(cls, context: Context, name: str, before: TableState) -> "_Merge":
        old, new = (Ledger(state, context.store) for state in (before, context.state(name)))
        return cls(context, context.tables.model(name), old, new)

    @property
    def partitioning(self) -> Partitioning:
        return self.context.calendar.partitioning(self.table.grain)

    @cached_property
    def deliveries(self) -> dict[str, Delivery]:
        delivered = self.context.sources(self.table.name).deliveries
        return {delivery.key: delivery for delivery in in_order(delivered.values())}

    @property
    def writer(self) -> OutcomeWriter:
        return OutcomeWriter(self.context, self.table, self.new, self.deliveries)

    @property
    def columns(self) -> list[str]:
        """Those of the ledger that decide a row's outcome."""
        return [*KEY_COLUMNS, *self.new.item, *self.new.log]

    @cached_property
    def wipes(self) -> pl.DataFrame | None:
        """The tombstones and truncates that count, if the table reads a log."""
        if not self.new.log:
            return None
        rows = self.new.scan(entry for entry in self.new.entries if entry.wipes)
        ranks = {key: rank for rank, key in enumerate(self.deliveries)}
        return NO_WIPES if rows is None else latest_wipes(rows, ranks)

    @property
    def limit(self) -> int:
        """The bytes of whole rows whose key columns make one batch.

        Once a ledger has rows, each new one may replace another, which is then read along with it.
        """
        whole = self.context.runtime.batch_bytes * _KEY_SHARE
        return whole // 2 if self.old.entries else whole

    def size(self, key: PartitionKey) -> int:
        return max(self.old.memory(key), self.new.memory(key))

    def run(self, batch: list[PartitionKey]) -> tuple[list[MergedPartition], set[Move]]:
        """Merge some partitions, and return their records and the moves that they show."""
        if len(batch) == 1 and (self.settled or self.size(batch[0]) > self.limit):
            return self.run_in_shares(batch[0])
        were, own = self.were_accepted(batch), self.new.rows(batch)
        parts = [] if own is None else [own.select(self.columns).collect()]
        if (resolved := self.resolve(batch, parts, were)) is None:
            return [], set()
        return list(self.writer.write(batch, resolved)), _moves(were, resolved)

    @cached_property
    def settled(self) -> set[str]:
        """The snapshots whose rows keep their outcomes. Only those of one moment share keys."""
        history, merged = self.table.declared.history, self.old.state.merged.get(WHOLE)
        if not (history and history.snapshots and merged):
            return set()
        old, new = ({e.key: e for e in ledger.entries} for ledger in (self.old, self.new))
        changed = {key for key in {*old, *new} if old.get(key) != new.get(key)}
        if not changed or not changed <= self.deliveries.keys():
            return set()
        if not are_intact(self.context.store, self.old.exception_files([WHOLE]).files):
            return set()
        moments = {self.deliveries[key].arrived_at for key in changed}
        return {key for key in new if self.deliveries[key].arrived_at not in moments}

    def run_in_shares(self, key: PartitionKey) -> tuple[list[MergedPartition], set[Move]]:
        """Merge one partition, a share of its keys at a time. Its exceptions wait on disk."""
        runtime, moves = self.context.runtime, set[Move]()
        ranks = {delivery: rank for rank, delivery in enumerate(self.deliveries)}
        rank = pl.col("_delivery").replace_strict(ranks, return_dtype=pl.Int64)
        place = rank * MAX_LINES + pl.col("line") // runtime.batch_rows  # to sort them in groups
        counts = []
        with runtime.spill() as exceptions:
            for resolved, were in self._shares(key):
                moves |= _moves(were, resolved)
                rows = resolved.filter(in_partitions([key]))
                counts += count_outcomes(rows).drop("_partition").rows()
                left_out = rows.filter(pl.col("outcome") != "accepted")
                for some in rebatched([left_out], runtime.batch_bytes):
                    exceptions.scatter(self.writer.exceptions(some), place)
            for rows in self._settled_exceptions():
                exceptions.scatter(rows, place)
            ordered = (exceptions.whole(each).sort("line") for each in sorted(exceptions.sizes))
            tally = added_up([*counts, *self._settled_counts()])
            frames = rebatched(ordered, runtime.batch_bytes)
            return [self.writer.write_streamed(key, tally, frames)] if tally else [], moves

    def _shares(self, key: PartitionKey) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield a share's rows with their outcomes, and its keys as `were_accepted` has them."""
        runtime, table = self.context.runtime, self.table
        entries = [e for e in self.new.by_partition.get(key, ()) if e.key not in self.settled]
        pieces = self.new.pieces(entries, self.limit)
        own = (rows.filter(in_partitions([key])).select(self.columns).collect() for rows in pieces)
        can_move = table.grain and table.declared.is_keyed
        were = self.old.accepted_pieces(key, self.limit, [*_WERE, "_line"]) if can_move else ()
        size = sum(entry.partitions[key] * mean_width(entry.files) for entry in entries)
        count = 1 + (size + (self.old.memory(key) if can_move else 0)) // self.limit
        streams = [rebatched(own, self.limit), were]
        for n, (rows, was) in enumerate(in_shares(streams, _KEY_HASH, count, runtime.spill_folder)):
            keys = was.select(list(_WERE)).unique() if was.height else pl.DataFrame(schema=_WERE)
            parts = [rows] if rows.height else []
            is_own = _KEY_HASH % count == n
            if (resolved := self.resolve([key], parts, keys, is_own)) is not None:
                yield resolved, keys

    def _settled_exceptions(self) -> Iterator[pl.DataFrame]:
        files = self.old.exception_files([WHOLE] if self.settled else [])
        for rows in files.pieces(self.context.runtime.batch_bytes):
            yield rows.filter(pl.col("_delivery").is_in(self.settled)).collect()

    def _settled_counts(self) -> Iterator[tuple[str, str, int, int]]:
        """Yield the parts of the settled snapshots' tallies. What is no exception was accepted."""
        for key in self.settled:
            yield key, "accepted", self.new.state.entries[key].rows, 0
            yield key, "quarantined", 0, self.old.state.merged[WHOLE].invalid.get(key, 0)
        for rows in self._settled_exceptions():
            for key, outcome, count in rows.group_by("_delivery", "outcome").len().rows():
                yield from ((key, outcome, count, 0), (key, "accepted", -count, 0))

    def were_accepted(self, batch: list[PartitionKey]) -> pl.DataFrame:
        """Return which delivery gave each key to each of these partitions, before this merge."""
        is_keyed = self.table.declared.is_keyed
        rows = self.old.accepted(batch, self.old.exceptions(batch)) if is_keyed else None
        if rows is None:
            return pl.DataFrame(schema=_WERE)
        return rows.select(list(_WERE)).unique().collect()

    def resolve(
        self,
        batch: list[PartitionKey],
        parts: list[pl.DataFrame],
        were: pl.DataFrame,
        in_share: pl.Expr | bool = True,
    ) -> pl.DataFrame | None:
        """Decide the outcome of some rows of these partitions, and of each that shares a key."""
        if self.table.declared.is_keyed and self.new.by_partition.keys() - set(batch):
            keys = [part.select("_key") for part in (were, *parts)]
            if self.table.declared.books_corrections:  # these book their reversals here
                arrived = self.new.scan(e for e in self.new.entries if e.arrival in batch)
                if arrived is not None:
                    keys.append(arrived.filter(in_share).select("_key").collect())
            rivals = sharing_keys(self.new, pl.concat(keys), self.columns, apart_from=batch)
            if rivals is not None:
                parts = [*parts, rivals]
        if not parts:
            return None
        return resolve(
            pl.concat(parts),
            self.table.declared,
            list(self.deliveries.values()),
            self.partitioning,
            self.wipes,
        )
