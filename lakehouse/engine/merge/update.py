"""Working out which of a ledger's rows count in each partition. Only key columns are read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from lakehouse.concurrency import batches
from lakehouse.digests import RunningDigest, digests
from lakehouse.engine.compile.placement import in_partitions, keys_in, split_by_partition
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.ingest.stored import raw_values
from lakehouse.engine.merge.index import may_have
from lakehouse.engine.merge.ledger import ITEM, Ledger
from lakehouse.engine.merge.log_rows import NO_WIPES, latest_wipes
from lakehouse.engine.merge.resolve import KEY_COLUMNS, resolve
from lakehouse.engine.merge.runs import runs_of
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.executor import run_each
from lakehouse.engine.state.links import link
from lakehouse.hashing import hash_of
from lakehouse.sources.deliveries import in_order
from lakehouse.storage.data.packs import Packer
from lakehouse.storage.data.parquet import are_intact, ledger_folder, write_stream
from lakehouse.storage.data.sizes import mean_width, rebatched
from lakehouse.storage.data.spill import in_shares
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import DataFile, Delivery, LedgerEntry, MergedPartition
from lakehouse.tables.partitioning import WHOLE, Partitioning, PartitionKey

_KEY_SHARE = 4  # key columns are a small part of a row, so those of so many batches fit in one
_WERE = dict.fromkeys(["_key", "_partition", "_delivery"], pl.String())
_LEFT_OUT = cs.by_name("_delivery", "line", "outcome", ITEM, require_all=False)
# Rows with no key compete with none, so they go anywhere.
_KEY_HASH = pl.coalesce("_key", pl.col("_line").cast(pl.String)).hash()


Move = tuple[PartitionKey, PartitionKey]  # a partition that lost a key, and one that has it now


def merge_by_key(context: Context, table: CompiledModel, before: TableState) -> None:
    """Update the partitions that a ledger's changes since `before` affect, and link any moves."""
    now, affected = context.state(table.name), _Merge.of(context, table.name, before).affected()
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
    merge, merged, moves = (
        _Merge.of(context, table, before),
        dict[PartitionKey, MergedPartition](),
        set[Move](),
    )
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


class _Tally(NamedTuple):
    delivery: str
    outcome: str
    rows: int
    invalid: int

    @property
    def is_live(self) -> bool:
        return self.outcome not in ("superseded", "tombstone")


def _live_deliveries(tally: Iterable[_Tally]) -> list[str]:
    return list(dict.fromkeys(each.delivery for each in tally if each.is_live))


def _left_out(
    exceptions: pl.DataFrame, tallies: Mapping[PartitionKey, list[_Tally]]
) -> dict[PartitionKey, str]:
    """Return a digest of the rows that each partition leaves out of its live deliveries."""
    if exceptions.is_empty():
        return {}
    pairs = [(str(key), each) for key, own in tallies.items() for each in _live_deliveries(own)]
    live = pl.DataFrame(pairs, dict.fromkeys(["partition", "_delivery"], pl.String), orient="row")
    rows = exceptions.join(live, on=live.columns, how="semi").sort("partition")
    sizes = {key: part.height for key, part in split_by_partition(rows, "partition").items()}
    return dict(zip(sizes, digests(rows.select(_LEFT_OUT), sizes.values()), strict=True))


def _counts(rows: pl.DataFrame) -> pl.DataFrame:
    by, size = ["_partition", "_delivery", "outcome"], pl.col("len")
    runs = runs_of(rows, *by, "_invalid")
    return runs.group_by(by).agg(size.sum(), _invalid=size.filter("_invalid").sum())


def _added_up(parts: Iterable[tuple[str, str, int, int]]) -> list[_Tally]:
    """Return one tally for each delivery and outcome that has rows, in order."""
    rows, invalid = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for delivery, outcome, count, faulty in parts:
        rows[delivery, outcome] += count
        invalid[delivery, outcome] += faulty
    return [_Tally(*each, rows[each], invalid[each]) for each in sorted(rows) if rows[each]]


@dataclass(frozen=True)
class _Merge:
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
        return self.context.runtime.batch_bytes * _KEY_SHARE

    def size(self, key: PartitionKey) -> int:
        return max(self.old.memory(key), self.new.memory(key))

    def affected(self) -> set[PartitionKey]:
        """Return the partitions of the rows that came or went, and of all that share their keys."""
        merged = self.old.state.merged
        crossed = {key for key in merged if merged[key].inside != (key in self.partitioning)}
        old, new = ({e.key: e for e in ledger.entries} for ledger in (self.old, self.new))
        went = [e for e in old.values() if new.get(e.key) != e or crossed & e.partitions.keys()]
        came = [e for e in new.values() if old.get(e.key) != e or crossed & e.partitions.keys()]
        affected = crossed | self._partitions([*went, *came])
        if len(came) == len(new) or affected >= self._partitions(new.values()):
            return affected
        affected |= self._wiped(went, came)
        if not self.table.declared.is_keyed:
            return affected
        for ledger, entries in ((self.old, went), (self.new, came)):
            pieces = (rows.select("_key").collect() for rows in ledger.pieces(entries, self.limit))
            for keys in rebatched(pieces, self.limit):
                if (rivals := self._sharing_keys(keys, ["_partition", "_delivery"])) is None:
                    continue
                affected |= keys_in(rivals["_partition"])
                if self.table.declared.books_corrections:
                    affected.update(new[key].arrival for key in rivals["_delivery"].unique())
        return affected

    def _wiped(self, went: list[LedgerEntry], came: list[LedgerEntry]) -> set[PartitionKey]:
        """Return the partitions that the wipes among some entries reach, and their keys' others."""
        pairs = ((self.old, went), (self.new, came))
        scans = [own.scan(entry for entry in entries if entry.wipes) for own, entries in pairs]
        found = [rows.filter("_wipes").select("_identity") for rows in scans if rows is not None]
        if not found or (rows := self.new.scan(self.new.entries)) is None:
            return set()
        if (identities := pl.concat(found).collect().to_series()).has_nulls():  # a truncate
            return self._partitions(self.new.entries)
        reached = rows.filter(pl.col("_identity").is_in(identities.implode()))
        keys = reached.select("_partition", "_key").unique().collect(engine="streaming")
        rivals = self._sharing_keys(keys.select("_key"), ["_partition"])
        return keys_in(keys["_partition"]) | (
            set() if rivals is None else keys_in(rivals["_partition"])
        )

    def run(self, batch: list[PartitionKey]) -> tuple[list[MergedPartition], set[Move]]:
        """Merge some partitions, and return their records and the moves that they show."""
        if len(batch) == 1 and (self.settled or self.size(batch[0]) > self.limit):
            return self.run_in_shares(batch[0])
        were, own = self.were_accepted(batch), self.new.rows(batch)
        parts = [] if own is None else [own.select(self.columns).collect()]
        if (resolved := self.resolve(batch, parts, were)) is None:
            return [], set()
        return list(self.merged(batch, resolved)), _moves(were, resolved)

    @cached_property
    def settled(self) -> set[str]:
        """The snapshots whose rows keep their outcomes. Only those of one moment share keys."""
        history, merged = self.table.declared.history, self.old.state.merged.get(WHOLE)
        if not (history and history.snapshots and merged):
            return set()
        old, new = ({e.key: e for e in ledger.entries} for ledger in (self.old, self.new))
        changed = {key for key in {*old, *new} if old.get(key) != new.get(key)}
        files = self.old.exception_files([WHOLE]).files
        if not (
            changed and changed <= self.deliveries.keys() and are_intact(self.context.store, files)
        ):
            return set()
        moments = {self.deliveries[key].arrived_at for key in changed}
        return {key for key in new if self.deliveries[key].arrived_at not in moments}

    def run_in_shares(self, key: PartitionKey) -> tuple[list[MergedPartition], set[Move]]:
        """Merge one partition, a share of its keys at a time. Its exceptions wait on disk."""
        runtime, moves = self.context.runtime, set[Move]()
        ranks = {delivery: rank for rank, delivery in enumerate(self.deliveries)}
        rank = pl.col("_delivery").replace_strict(ranks, return_dtype=pl.Int64)
        place, counts = rank * 2**40 + pl.col("line") // runtime.batch_rows, []
        with runtime.spill() as exceptions:
            for resolved, were in self._shares(key):
                moves |= _moves(were, resolved)
                rows = resolved.filter(in_partitions([key]))
                counts += _counts(rows).drop("_partition").rows()
                left_out = rows.filter(pl.col("outcome") != "accepted")
                for some in rebatched([left_out], runtime.batch_bytes):
                    exceptions.scatter(self._exceptions(some), place)
            for rows in self._settled_exceptions():
                exceptions.scatter(rows, place)
            ordered = (exceptions.whole(each).sort("line") for each in sorted(exceptions.sizes))
            tally = _added_up([*counts, *self._settled_counts()])
            frames = rebatched(ordered, runtime.batch_bytes)
            return [self._streamed(key, tally, frames)] if tally else [], moves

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
            parts, is_own = [rows] if rows.height else [], _KEY_HASH % count == n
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
                keys += (
                    [] if arrived is None else [arrived.filter(in_share).select("_key").collect()]
                )
            rivals = self._sharing_keys(pl.concat(keys), self.columns, apart_from=batch)
            parts += [] if rivals is None else [rivals]
        if not parts:
            return None
        return resolve(
            pl.concat(parts),
            self.table.declared,
            list(self.deliveries.values()),
            self.partitioning,
            self.wipes,
        )

    def merged(
        self, batch: list[PartitionKey], resolved: pl.DataFrame
    ) -> Iterator[MergedPartition]:
        """Yield the record of each partition that has rows. Their exceptions share packs."""
        rows = resolved.filter(in_partitions(batch))
        tallies = defaultdict(list)
        for key, *tally in _counts(rows).sort("_delivery", "outcome").rows():
            tallies[PartitionKey.parse(key)].append(_Tally(*tally))
        exceptions = self._exceptions(rows.filter(pl.col("outcome") != "accepted"))
        parts, packer = split_by_partition(exceptions, "partition"), Packer(*self._folder)
        for part in parts.values():
            packer.add(part)
        packer.flush()
        files, left_out = (
            dict(zip(parts, packer.files, strict=True)),
            _left_out(exceptions, tallies),
        )
        for key, tally in tallies.items():
            yield self._record(key, tally, files.get(key), left_out.get(key, ""))

    @property
    def _folder(self) -> tuple[ObjectStore, str]:
        return self.context.store, ledger_folder(self.table.name, "exceptions")

    def _streamed(
        self, key: PartitionKey, tally: list[_Tally], exceptions: Iterable[pl.DataFrame]
    ) -> MergedPartition:
        """Return the record of a partition whose exceptions need not fit in memory."""
        left_out, is_live = RunningDigest(), pl.col("_delivery").is_in(_live_deliveries(tally))

        def noted(rows: pl.DataFrame) -> pl.DataFrame:
            left_out.add(rows.filter(is_live).select(_LEFT_OUT))
            return rows

        file = write_stream(*self._folder, map(noted, exceptions))
        return self._record(key, tally, file, left_out.value)

    def _record(
        self, key: PartitionKey, tally: list[_Tally], file: DataFile | None, left_out: str
    ) -> MergedPartition:
        totals: Counter[str] = Counter()
        for each in tally:
            totals[each.outcome] += each.rows
        live, deliveries = [each for each in tally if each.is_live], _live_deliveries(tally)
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
        sources, store = self.context.sources(self.table.name), self.context.store
        raw = raw_values(sources, store, rows.filter(quarantined).select(ROW))
        names = {key: delivery.name for key, delivery in self.deliveries.items()}
        return (
            rows.join(raw, on=ROW, how="left")
            .with_columns(
                table_name=pl.lit(self.table.name),
                partition="_partition",
                delivery=pl.col("_delivery").replace(names),
                line="_line",
                reason=pl.when(quarantined).then("_reason"),
            )
            .sort("_rank", "_line", *self.new.item)
            .select(*EXCEPTIONS, *self.new.item)
        )
