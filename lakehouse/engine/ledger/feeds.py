"""Bringing each partition's feed up to date with the ledger. Only key columns are read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from lakehouse.digests import digest
from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import in_order
from lakehouse.engine.ledger.index import may_have
from lakehouse.engine.ledger.reading import Ledger
from lakehouse.engine.ledger.resolve import KEY_COLUMNS, resolve
from lakehouse.engine.links import link
from lakehouse.engine.placing import split
from lakehouse.engine.queries.base import ROW
from lakehouse.hashing import hash_of
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import FileSet, ledger_folder, write_rows
from lakehouse.storage.records import Delivery, Entry, Feed
from lakehouse.storage.release import TableState
from lakehouse.tables.calendar import Grid

_KEY_ROWS_PER_ROW = 4  # key columns are narrow, so more of them fit in a batch


def update_feeds(context: Context, table: CompiledTable, before: TableState) -> None:
    now = context.draft.table(table.name)
    update = _Update(context, table, Ledger(before, context.store), Ledger(now, context.store))
    affected = update.affected()
    feeds = {key: feed for key, feed in now.feeds.items() if key not in affected}
    moves: set[tuple[str, str]] = set()
    groups = list(batches(sorted(affected), update.size, context.batch_rows * _KEY_ROWS_PER_ROW))
    for found, moved in context.side_by_side(update.settled, groups):
        feeds |= {feed.key: feed for feed in found}
        moves |= moved
    context.draft.update(table.name, feeds=feeds)
    # Only a partition that readers can see, or that waits on one, has anything to lose.
    seen = {key for key, part in now.partitions.items() if part.published or part.links}
    link(context.draft, table.name, [move for move in moves if seen.intersection(move)])


def _moves(were: pl.DataFrame, resolved: pl.DataFrame) -> set[tuple[str, str]]:
    """Pairs of a partition that loses rows of a key, and one that holds that key now."""
    reversed_in = resolved.filter(outcome="reversal").select(were.columns)
    if were.is_empty() and reversed_in.is_empty():
        return set()
    are = resolved.filter(outcome="accepted").select(were.columns).unique()
    left = pl.concat([were.join(are, on=were.columns, how="anti"), reversed_in])
    pairs = left.join(are, on="_key").select("_partition", "_partition_right").unique()
    return {(old, new) for old, new in pairs.rows() if old != new}


class _Tally(NamedTuple):
    delivery: str
    outcome: str
    rows: int
    invalid: int


@dataclass(frozen=True)
class _Update:
    context: Context
    table: CompiledTable
    old: Ledger
    new: Ledger

    @property
    def grid(self) -> Grid:
        return self.context.calendar.grid(self.table.declared.grain)

    @cached_property
    def deliveries(self) -> dict[str, Delivery]:
        delivered = self.context.draft.table(str(self.table.declared.source)).deliveries
        return {delivery.key: delivery for delivery in in_order(delivered.values())}

    def size(self, key: str) -> int:
        return max(self.old.size(key), self.new.size(key))

    def affected(self) -> set[str]:
        """The partitions of the rows that came or went, and of all rows that share their keys."""
        crossed = {k for k, f in self.old.state.feeds.items() if f.inside != (k in self.grid)}
        old, new = ({e.key: e for e in ledger.entries} for ledger in (self.old, self.new))
        went = [e for e in old.values() if new.get(e.key) != e or crossed & e.partitions.keys()]
        came = [e for e in new.values() if old.get(e.key) != e or crossed & e.partitions.keys()]
        affected = crossed | self._partitions([*went, *came])
        if not self.table.declared.is_keyed or len(came) == len(new):
            return affected
        for ledger, entries in ((self.old, went), (self.new, came)):
            for batch in batches(
                entries, lambda e: e.rows, self.context.batch_rows * _KEY_ROWS_PER_ROW
            ):
                rows = ledger.scan(batch)
                assert rows is not None
                rivals = self._sharing_keys(
                    rows.select("_key").collect(), ["_partition", "_delivery"]
                )
                if rivals is None:
                    continue
                affected.update(rivals["_partition"].unique())
                if self.table.declared.books_corrections:
                    affected.update(new[key].arrival for key in rivals["_delivery"].unique())
        return affected

    def settled(self, batch: list[str]) -> tuple[list[Feed], set[tuple[str, str]]]:
        """These partitions' feeds, and the moves that they show."""
        were = self.were_accepted(batch)
        if (resolved := self.resolve(batch, were)) is None:
            return [], set()
        return list(self.feeds(batch, resolved)), _moves(were, resolved)

    def were_accepted(self, batch: list[str]) -> pl.DataFrame:
        """Which delivery gave each key to each of these partitions, before this update."""
        columns = ["_key", "_partition", "_delivery"]
        rows = (
            self.old.accepted(batch, self.old.exceptions(batch))
            if self.table.declared.is_keyed
            else None
        )
        if rows is None:
            return pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        return rows.select(columns).unique().collect()

    def resolve(self, batch: list[str], were: pl.DataFrame) -> pl.DataFrame | None:
        """The outcome of each row of these partitions, and of each row that shares a key."""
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
            pl.concat(parts), self.table.declared, list(self.deliveries.values()), self.grid
        )

    def feeds(self, batch: list[str], resolved: pl.DataFrame) -> Iterator[Feed]:
        rows = resolved.filter(pl.col("_partition").is_in(batch))
        counts = rows.group_by("_partition", "_delivery", "outcome").agg(
            pl.len(), pl.sum("_invalid")
        )
        tallies = defaultdict(list)
        for key, *tally in counts.sort("_delivery", "outcome").rows():
            tallies[key].append(_Tally(*tally))
        exceptions = split(
            self._exceptions(rows.filter(pl.col("outcome") != "accepted")), "partition"
        )
        for key, tally in tallies.items():
            yield self._feed(key, tally, exceptions.get(key))

    def _feed(self, key: str, tally: list[_Tally], exceptions: pl.DataFrame | None) -> Feed:
        totals: Counter[str] = Counter()
        for each in tally:
            totals[each.outcome] += each.rows
        live = [each for each in tally if each.outcome not in ("superseded", "tombstone")]
        deliveries = list(dict.fromkeys(each.delivery for each in live))
        file, left_out = None, ""
        if exceptions is not None:
            relevant = exceptions.filter(pl.col("_delivery").is_in(deliveries))
            left_out = digest(relevant.select("_delivery", "line", "outcome"))
            file = write_rows(
                self.context.store, ledger_folder(self.table.name, "exceptions"), exceptions
            )
        return Feed(
            key,
            basis=hash_of(live, [self.deliveries[d].sha256 for d in deliveries], left_out)
            if live
            else "",
            deliveries=tuple(deliveries),
            inside=key in self.grid,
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

    def _partitions(self, entries: Iterable[Entry]) -> set[str]:
        books = self.table.declared.books_corrections
        return {key for e in entries for key in (*e.partitions, *([e.arrival] if books else []))}

    def _sharing_keys(
        self, keys: pl.DataFrame, columns: list[str], apart_from: Iterable[str] = ()
    ) -> pl.DataFrame | None:
        skipped = set(apart_from)
        others = (entry for entry in self.new.entries if entry.partitions.keys() - skipped)
        rows = self.new.scan(may_have(self.context.store, others, keys["_key"]))
        if rows is None:
            return None
        rows = rows.filter(~pl.col("_partition").is_in(skipped)) if skipped else rows
        found = rows.join(keys.unique().lazy(), on="_key", how="semi").select(columns)
        return found.collect(engine="streaming")

    def _exceptions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows in the layout of `meta.quarantine`, the quarantined ones with their raw values."""
        quarantined = pl.col("outcome") == "quarantined"
        rejected = rows.filter(quarantined).select(ROW)
        deliveries = [self.deliveries[key] for key in rejected["_delivery"].unique()]
        text = {name: pl.String() for delivery in deliveries for name in delivery.columns}
        files = tuple({file for delivery in deliveries for file in delivery.files})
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
