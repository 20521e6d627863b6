"""Working out which of a ledger's rows count in each partition. Only key columns are read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from lakehouse.concurrency import batches
from lakehouse.digests import digest
from lakehouse.engine.compile.placement import in_partitions, keys_in, split_by_partition
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.merge.index import may_have
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.merge.resolve import KEY_COLUMNS, resolve
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.links import link
from lakehouse.hashing import hash_of
from lakehouse.sources.deliveries import in_order
from lakehouse.storage.data.parquet import FileSet, ledger_folder, write_rows
from lakehouse.storage.data.ranges import gathered
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, LedgerEntry, MergedPartition
from lakehouse.tables.partitioning import Partitioning, PartitionKey

_KEY_ROWS_PER_ROW = 4  # key columns are narrow, so more of them fit in a batch


Move = tuple[PartitionKey, PartitionKey]  # a partition that lost a key, and one that has it now


def merge_by_key(context: Context, table: CompiledModel, before: TableState) -> None:
    """Update the partitions that a ledger's changes since `before` affect, and link any moves."""
    now, runtime = context.state(table.name), context.runtime
    merge = _Merge(context, table, Ledger(before, context.store), Ledger(now, context.store))
    affected, moves = merge.affected(), set[Move]()
    merged = {key: each for key, each in now.merged.items() if key not in affected}
    groups = list(batches(sorted(affected), merge.size, runtime.batch_rows * _KEY_ROWS_PER_ROW))
    for found, moved in runtime.map(merge.run, groups):
        merged |= {each.key: each for each in found}
        moves |= moved
    context.transaction.update(table.name, merged=merged)
    # Only a partition that readers can see, or that waits on one, has anything to lose.
    seen = {key for key, part in now.partitions.items() if part.published or part.links}
    link(context.transaction, table.name, [move for move in moves if seen.intersection(move)])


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


class _Tally(NamedTuple):
    delivery: str
    outcome: str
    rows: int
    invalid: int


@dataclass(frozen=True)
class _Merge:
    context: Context
    table: CompiledModel
    old: Ledger
    new: Ledger

    @property
    def partitioning(self) -> Partitioning:
        return self.context.calendar.partitioning(self.table.grain)

    @cached_property
    def deliveries(self) -> dict[str, Delivery]:
        delivered = self.context.state(self.table.declared.source).deliveries
        return {delivery.key: delivery for delivery in in_order(delivered.values())}

    def size(self, key: PartitionKey) -> int:
        return max(self.old.size(key), self.new.size(key))

    def affected(self) -> set[PartitionKey]:
        """Return the partitions of the rows that came or went, and of all that share their keys."""
        merged, limit = self.old.state.merged, self.context.runtime.batch_rows * _KEY_ROWS_PER_ROW
        crossed = {key for key in merged if merged[key].inside != (key in self.partitioning)}
        old, new = ({e.key: e for e in ledger.entries} for ledger in (self.old, self.new))
        went = [e for e in old.values() if new.get(e.key) != e or crossed & e.partitions.keys()]
        came = [e for e in new.values() if old.get(e.key) != e or crossed & e.partitions.keys()]
        affected = crossed | self._partitions([*went, *came])
        if not self.table.declared.is_keyed or len(came) == len(new):
            return affected
        for ledger, entries in ((self.old, went), (self.new, came)):
            for batch in batches(entries, lambda e: e.rows, limit):
                rows = ledger.scan(batch)
                assert rows is not None
                keys = rows.select("_key").collect()
                if (rivals := self._sharing_keys(keys, ["_partition", "_delivery"])) is None:
                    continue
                affected |= keys_in(rivals["_partition"])
                if self.table.declared.books_corrections:
                    affected.update(new[key].arrival for key in rivals["_delivery"].unique())
        return affected

    def run(self, batch: list[PartitionKey]) -> tuple[list[MergedPartition], set[Move]]:
        """Merge some partitions, and return their records and the moves that they show."""
        were = self.were_accepted(batch)
        if (resolved := self.resolve(batch, were)) is None:
            return [], set()
        return list(self.merged(batch, resolved)), _moves(were, resolved)

    def were_accepted(self, batch: list[PartitionKey]) -> pl.DataFrame:
        """Return which delivery gave each key to each of these partitions, before this merge."""
        columns, is_keyed = ["_key", "_partition", "_delivery"], self.table.declared.is_keyed
        rows = self.old.accepted(batch, self.old.exceptions(batch)) if is_keyed else None
        if rows is None:
            return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        return rows.select(columns).unique().collect()

    def resolve(self, batch: list[PartitionKey], were: pl.DataFrame) -> pl.DataFrame | None:
        """Decide the outcome of each row of these partitions, and of each row that shares a key."""
        own = self.new.rows(batch)
        parts = [] if own is None else [own.select(KEY_COLUMNS).collect()]
        if self.table.declared.is_keyed and self.new.by_partition.keys() - set(batch):
            keys = [part.select("_key") for part in (were, *parts)]
            if self.table.declared.books_corrections:  # these book their reversals here
                arrived = self.new.scan(e for e in self.new.entries if e.arrival in batch)
                keys += [] if arrived is None else [arrived.select("_key").collect()]
            rivals = self._sharing_keys(pl.concat(keys), KEY_COLUMNS, apart_from=batch)
            parts += [] if rivals is None else [rivals]
        if not parts:
            return None
        return resolve(
            pl.concat(parts), self.table.declared, list(self.deliveries.values()), self.partitioning
        )

    def merged(
        self, batch: list[PartitionKey], resolved: pl.DataFrame
    ) -> Iterator[MergedPartition]:
        rows = resolved.filter(in_partitions(batch))
        counts = rows.group_by("_partition", "_delivery", "outcome").agg(
            pl.len(), pl.sum("_invalid")
        )
        tallies = defaultdict(list)
        for key, *tally in counts.sort("_delivery", "outcome").rows():
            tallies[PartitionKey.parse(key)].append(_Tally(*tally))
        exceptions = split_by_partition(
            self._exceptions(rows.filter(pl.col("outcome") != "accepted")), "partition"
        )
        for key, tally in tallies.items():
            yield self._record(key, tally, exceptions.get(key))

    def _record(
        self, key: PartitionKey, tally: list[_Tally], exceptions: pl.DataFrame | None
    ) -> MergedPartition:
        totals: Counter[str] = Counter()
        for each in tally:
            totals[each.outcome] += each.rows
        live = [each for each in tally if each.outcome not in ("superseded", "tombstone")]
        deliveries = list(dict.fromkeys(each.delivery for each in live))
        file, left_out = None, ""
        if exceptions is not None:
            relevant = exceptions.filter(pl.col("_delivery").is_in(deliveries))
            left_out = digest(relevant.select("_delivery", "line", "outcome"))
            folder = ledger_folder(self.table.name, "exceptions")
            file = write_rows(self.context.store, folder, exceptions)
        hashes = [self.deliveries[delivery].content for delivery in deliveries]
        return MergedPartition(
            key,
            basis=hash_of(live, hashes, left_out) if live else "",
            deliveries=tuple(deliveries),
            inside=key in self.partitioning,
            accepted=totals["accepted"],
            reversals=totals["reversal"],
            superseded=totals["superseded"],
            tombstones=totals["tombstone"],
            quarantined=totals["quarantined"],
            invalid={
                t.delivery: t.invalid for t in tally if t.invalid and t.outcome == "quarantined"
            },
            exceptions=file,
        )

    def _partitions(self, entries: Iterable[LedgerEntry]) -> set[PartitionKey]:
        books = self.table.declared.books_corrections
        return {key for e in entries for key in (*e.partitions, *([e.arrival] if books else []))}

    def _sharing_keys(
        self, keys: pl.DataFrame, columns: list[str], apart_from: Iterable[PartitionKey] = ()
    ) -> pl.DataFrame | None:
        skipped = set(apart_from)
        others = (entry for entry in self.new.entries if entry.partitions.keys() - skipped)
        rows = self.new.scan(may_have(self.context.store, others, keys["_key"]))
        if rows is None:
            return None
        rows = rows.filter(~in_partitions(skipped)) if skipped else rows
        found = rows.join(keys.unique().lazy(), on="_key", how="semi").select(columns)
        return found.collect(engine="streaming")

    def _exceptions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return rows as `meta.quarantine` has them, the quarantined ones with raw values."""
        quarantined = pl.col("outcome") == "quarantined"
        rejected = rows.filter(quarantined).select(ROW)
        deliveries = [self.deliveries[key] for key in rejected["_delivery"].unique()]
        text = {name: pl.String() for delivery in deliveries for name in delivery.columns}
        files = tuple(gathered(file for delivery in deliveries for file in delivery.files))
        raw = (
            FileSet(self.context.store, files, {**text, **rejected.schema})
            .lazy()
            .join(rejected.lazy(), on=ROW, how="semi")
            .select(*ROW, raw=pl.struct(list(text)).struct.json_encode() if text else pl.lit(""))
        )
        names = {key: delivery.name for key, delivery in self.deliveries.items()}
        return (
            rows.join(raw.collect(engine="streaming"), on=ROW, how="left")
            .with_columns(
                table_name=pl.lit(self.table.name),
                partition="_partition",
                delivery=pl.col("_delivery").replace(names),
                line="_line",
                reason=pl.when(quarantined).then("_reason"),
            )
            .sort("_rank", "_line")
            .select(list(EXCEPTIONS))
        )
