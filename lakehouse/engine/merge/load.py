"""Entering deliveries in a table's ledger: from bronze's text, through the table's query."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

import polars as pl
import polars.selectors as cs
from msgspec.structs import replace

from lakehouse.contracts.conform import as_instant
from lakehouse.engine.compile.placement import EARLIEST, LATEST, sort_by_partition
from lakehouse.engine.compile.query import ROW, QueryError, Relations
from lakehouse.engine.compile.tables import CompiledModel, CompiledSource
from lakehouse.engine.ingest.stored import bronze_text, dialect_of
from lakehouse.engine.merge.counts import LineCount, LogCount
from lakehouse.engine.merge.index import merge_indexes, write_index
from lakehouse.engine.merge.large_delivery import run_in_pieces
from lakehouse.engine.merge.ledger_rows import RowPreparer
from lakehouse.engine.merge.log_rows import ABSENT, FROM_BRONZE, IS_BARE, facts_of
from lakehouse.engine.merge.repeats import counting, output_sums, sets_of_copies, tells_copies_apart
from lakehouse.engine.merge.snapshots import Snapshots
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.executor import run_in_batches
from lakehouse.engine.state.deliveries import has_other_source
from lakehouse.engine.state.transaction import LakeState
from lakehouse.hashing import hash_of
from lakehouse.sources.chunk import OP, PROBLEM
from lakehouse.sources.deliveries import FEW, effective, in_order, usable
from lakehouse.sources.parsing.values import Converter
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import ROW_GROUP, ledger_folder, write_rows
from lakehouse.storage.data.sizes import mean_width
from lakehouse.storage.io.overlay import ScratchStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import DataFile, Delivery, LedgerEntry
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import Columns

_SMALL_GROUP, _FEW_GROUPS = 4_096, 4
_EXPIRED = (
    "its raw rows have expired, so it cannot be read with the new code. Deliver it under a new name"
)


def load_deliveries(context: Context, table: CompiledModel, reread: Set[PartitionKey]) -> None:
    """Bring a table's ledger up to date with its source's deliveries."""
    _forget_other_sources(context, table)
    loader = _Loader.of(context, table.name)
    deliveries = in_order(loader.sources.deliveries.values())
    copies = {d.key for each in sets_of_copies(table, deliveries) for d in each if not d.expired}
    current = effective(deliveries, is_keyed=table.declared.is_keyed) | copies
    # What was known at a past moment includes deliveries that have since been replaced.
    wanted = {d.key for d in usable(deliveries)} if table.declared.history else current
    known = loader.sources.deliveries  # which lacks those that another has absorbed
    entries = {key: e for key, e in context.state(table.name).entries.items() if key in known}
    wanted |= counting(table, deliveries, entries)
    todo: dict[Hashable, Delivery] = {}
    for delivery in deliveries:
        entry, blank = entries.get(delivery.key), loader.entry(delivery)
        is_forced = entry and not reread.isdisjoint([*entry.partitions, entry.arrival])
        is_forced = is_forced or (entry and delivery.key in copies and not entry.output)
        if entry and entry.code == blank.code and (delivery.expired or not is_forced):
            continue
        if delivery.key in wanted and (reused := loader.reused(delivery, blank)):
            entries[delivery.key] = reused
        elif delivery.key in wanted and not delivery.expired:
            todo[delivery.key, delivery.sha256, blank.code] = delivery
        elif entry or delivery.key in wanted:  # where its rows were is still worth knowing
            fault = _EXPIRED if delivery.expired else ""
            entries[delivery.key] = replace(
                entry or blank, code="", files=(), index=(), fault=fault
            )
    entries |= load_entries(context, table.name, todo)
    entries = _skip_failed_snapshots(context, table, entries)
    counts = counting(table, deliveries, entries)
    entries = {key: replace(entry, counts=key in counts) for key, entry in entries.items()}
    context.transaction.update(table.name, entries=entries)


def load_entries(
    context: Context,
    table: str,
    deliveries: Mapping[Hashable, Delivery],
    kind: Callable[[str], object] = lambda key: None,
) -> dict[str, LedgerEntry]:
    """Return a new entry for each of some deliveries, which come by all that goes into one.

    Only deliveries whose keys are of one `kind` share files.
    """
    loaded = run_in_batches(
        context,
        table,
        _load,
        deliveries,
        size=_memory,
        kind=lambda delivery: kind(delivery.key),
        label=": deliveries",
    )
    alike = (list(own) for _, own in groupby(loaded, lambda entry: kind(entry.key)))
    return {entry.key: entry for own in alike for entry in merge_indexes(context, table, own)}


def _forget_other_sources(context: Context, table: CompiledModel) -> None:
    """Begin the ledger again if it holds deliveries of a source that the table no longer reads."""
    if has_other_source(context.state(table.name), context.sources(table.name).deliveries):
        context.transaction.update(table.name, entries={}, merged={})


def _skip_failed_snapshots(
    context: Context, table: CompiledModel, entries: dict[str, LedgerEntry]
) -> dict[str, LedgerEntry]:
    """Mark the snapshots that never take effect, and leave a note on each new one."""
    before = context.state(table.name)
    state = dataclasses.replace(before, entries=entries)
    source = context.state(table.declared.source)  # snapshots have only one
    skipped = (snapshots := Snapshots.of(table, state, source)).skipped
    known = {key for key, entry in before.entries.items() if entry.skipped}
    context.transaction.notes += [
        f"{table.name}: {snapshots.verdicts[key].message}. A good one follows, so it is skipped."
        for key in sorted(skipped - known)
    ]
    return {
        key: entry if entry.skipped == (key in skipped) else replace(entry, skipped=key in skipped)
        for key, entry in entries.items()
    }


def _memory(delivery: Delivery) -> int:
    return delivery.rows * mean_width(delivery.files)


def _load(context: Context, table: str, batch: list[Delivery]) -> list[LedgerEntry]:
    return _Loader.of(context, table).load(batch)


def entry_code(
    table: CompiledModel, delivery: Delivery, arrival: PartitionKey, lookups: Sequence[str] = ()
) -> str:
    """Hash all but its bytes that shapes a delivery's ledger rows. `lookups` are digests."""
    unnests = ["unnests"] if table.query.unnests else []
    return hash_of(table.code_hash, delivery.reading, str(arrival), *lookups, *unnests)


def lookup_digests(table: CompiledModel, lake: LakeState) -> list[str]:
    """Hash the columns that a table uses of each table that it joins to a source's rows."""
    return [lake.table(window.name).digest_of(window.columns) for window in table.lookups]


@dataclass(frozen=True)
class _Loader:
    context: Context
    table: CompiledModel
    sources: Sources
    lookups: list[str]  # their digests

    @classmethod
    def of(cls, context: Context, name: str) -> "_Loader":
        table = context.tables.model(name)
        return cls(
            context, table, context.sources(name), lookup_digests(table, context.transaction)
        )

    def entry(self, delivery: Delivery) -> LedgerEntry:
        arrival = self.context.calendar.partitioning(self.table.grain).nearest(delivery.arrived_at)
        code = entry_code(self.table, delivery, arrival, self.lookups)
        return LedgerEntry(delivery.key, code, arrival, output=self._output(0))

    def reused(self, delivery: Delivery, blank: LedgerEntry) -> LedgerEntry | None:
        """Return the entry that an environment made of the same delivery with the same code."""
        reusable = self.context.reusable
        if not reusable.has_work_on(self.table.name):
            return None
        entry = reusable.table(self.table.name).entries.get(delivery.key)
        theirs = Sources(reusable, self.sources.names).deliveries.get(delivery.key)
        if not (
            entry and theirs and entry.code == blank.code and (entry.output or not blank.output)
        ):
            return None
        if (theirs.content, theirs.arrived_at) != (delivery.content, delivery.arrived_at):
            return None
        files, index = reusable.take(entry.files), reusable.take(entry.index)
        return None if files is None else replace(entry, files=files, index=index or ())

    def _output(self, total: int) -> str:
        return f"{total % 2**64:x}" if tells_copies_apart(self.table) else ""

    def load(self, batch: list[Delivery]) -> list[LedgerEntry]:
        """Return an entry for each delivery. One that the query fails on gets a fault."""
        by_source = defaultdict(list)
        for delivery in batch:
            by_source[self.sources.source_of(delivery.key)].append(delivery)
        if len(by_source) > 1:
            found = {entry.key: entry for own in by_source.values() for entry in self.load(own)}
            return [found[delivery.key] for delivery in batch]
        try:
            return self._load(batch) if any(d.rows for d in batch) else list(map(self.entry, batch))
        except QueryError as failure:
            if half := len(batch) // 2:
                return self.load(batch[:half]) + self.load(batch[half:])
            fault = self.table.masked_text(f"the query fails on it: {failure}")
            return [replace(self.entry(batch[0]), fault=fault, output=self._output(-1))]

    def _load(self, batch: list[Delivery]) -> list[LedgerEntry]:
        context, declared = self.context, self.table.declared
        source = context.tables.source(self.sources.source_of(batch[0].key))
        filed = {d.key: self.sources.origin(d.key)[1] for d in batch}
        dialects = {key: dialect_of(context, source.declared, d) for key, d in filed.items()}
        converter = Converter(source.declared, context.calendar.zone, dialects)
        preparer = RowPreparer(self.table, context.calendar, batch)
        files: dict[str, list[DataFile]] = defaultdict(list)
        indexes: dict[str, list[DataFile]] = defaultdict(list)
        booked: dict[str, Counter[PartitionKey]] = defaultdict(Counter)
        happened: dict[str, Counter[PartitionKey]] = defaultdict(Counter)
        oldest: dict[str, dict[PartitionKey, datetime]] = defaultdict(dict)
        sums, lines, log = Counter[str](), LineCount(), LogCount()
        # Each piece of a large delivery may have rows of every partition. Small groups skip well.
        group = _SMALL_GROUP if self._is_large(batch) else ROW_GROUP
        with context.store.temporary() as scratch:
            spill = ScratchStore(scratch, context.store)
            for output in self._query(source, list(filed.values()), converter, spill):
                rows = preparer.ledger_rows(output)
                if self.table.query.unnests:
                    lines.add(rows)
                if self.table.reads_log:
                    log.add(rows)
                if tells_copies_apart(self.table):  # before lateness makes a later copy differ
                    sums.update(output_sums(self.table, output, context.calendar.zone))
                tallies = self._tallies(rows)
                # With few groups there is little to skip, and sorting costs more than it saves.
                ordered = sort_by_partition(rows) if rows.height > _FEW_GROUPS * group else rows
                file = write_rows(context.store, ledger_folder(declared.name), ordered, group=group)
                index = write_index(context, self.table, rows, sum(d.rows for d in batch))
                for key in {key for key, *_ in tallies}:
                    files[key].append(file)
                    indexes[key] += index
                for key, partition, count, event in tallies:
                    booked[key][partition] += count
                    if event:
                        oldest[key][partition] = min(event, oldest[key].get(partition, event))
                if declared.books_corrections:
                    events = rows.group_by("_delivery", pl.coalesce("corrects", "_partition"))
                    for key, partition, count in sorted(events.len().rows()):
                        happened[key][PartitionKey.parse(partition)] += count
        faults = converter.faults.by_delivery()
        for d in batch:
            if d.position and d.rows < FEW:  # a few messages say little of a column
                faults.pop(d.key, None)
            whole = log.fault(declared, d) if d.position else _missing_columns(source, d)
            faults[d.key] = whole or faults.get(d.key, "")
        return [
            replace(
                self.entry(delivery),
                files=tuple(files[delivery.key]),
                index=tuple(indexes[delivery.key]),
                partitions=dict(booked[delivery.key]),
                events=dict(happened[delivery.key]),
                oldest=oldest[delivery.key],
                output=self._output(sums[delivery.key]),
                fault=self.table.masked_text(faults[delivery.key]),
                wipes=log.wipes[delivery.key] if self.table.reads_log else None,
                unnested=lines.repeats[delivery.key] if self.table.query.unnests else None,
            )
            for delivery in batch
        ]

    def _tallies(self, rows: pl.DataFrame) -> list[tuple[str, PartitionKey, int, datetime | None]]:
        """Count each delivery's rows in each partition, and find the oldest of them."""
        declared, own = self.table.declared, ["_delivery", "_partition"]
        column = "_event" if declared.history else declared.time_column or "_event"
        found = rows.group_by(own).agg(pl.len(), _oldest=pl.min(column)).sort(own)
        events = as_instant(found["_oldest"], self.context.calendar.zone).clip(EARLIEST, LATEST)
        tallies = found.with_columns(events).rows()
        return [(d, PartitionKey.parse(key), count, at) for d, key, count, at in tallies]

    def _is_large(self, batch: list[Delivery]) -> bool:
        return sum(map(_memory, batch)) > self.context.runtime.max_bytes

    def _others(self, source: CompiledSource) -> Relations:
        """Return the query's other inputs: each lookup whole, and no rows of any other source."""
        context, found = self.context, {}
        for name in (read.name for read in self.table.reads if read.name != source.name):
            is_lookup = name not in self.sources.names
            files = context.state(name).rows(context.store).files if is_lookup else ()
            found[name] = FileSet(context.store, files, context.tables[name].columns)
        return found

    def _query(
        self,
        source: CompiledSource,
        batch: list[Delivery],
        converter: Converter,
        spill: ObjectStore,
    ) -> Iterator[pl.DataFrame]:
        """Return the query's output, each row with the `_problem` that its delivered row had."""
        context, query, is_large, found = self.context, self.table.query, self._is_large(batch), []
        prefix, others = self.sources.prefix(source.name), self._others(source)
        also = FROM_BRONZE if self.table.reads_log else {}

        def typed() -> Iterator[pl.DataFrame]:
            # In one chunk, unless it is a lone delivery too large for that.
            for text in bronze_text(context, source.declared, batch, also, in_chunks=is_large):
                text = text.with_columns(_delivery=prefix + pl.col("_delivery")) if prefix else text
                rows = converter.typed(text)
                if also:
                    found.append(facts_of(rows, self.sources.names.index(source.name)))
                    rows = rows.filter(~IS_BARE)
                else:
                    found.append(rows.select(*ROW, PROBLEM).drop_nulls(PROBLEM))
                yield pl.DataFrame([rows[name] for name in source.columns])

        outputs: Iterable[pl.DataFrame]
        if is_large:
            outputs = run_in_pieces(context, query, source, typed(), others, spill)
        else:
            outputs = [query.run({**others, source.name: next(typed())}, context.runtime.db)]
        if query.may_repeat_rows:
            outputs = (_with_one_origin(output, may_share=query.unnests) for output in outputs)
        return _with_facts(outputs, pl.concat(found), self.table.output_columns)


def _missing_columns(source: CompiledSource, delivery: Delivery) -> str:
    described = source.declared.described
    missing = [n for n, c in described.items() if not c.optional and n not in delivery.columns]
    if not missing or not delivery.rows:
        return ""
    return f"it has no column {', '.join(missing)}. Send it again, or declare an alias"


def _with_one_origin(output: pl.DataFrame, *, may_share: bool) -> pl.DataFrame:
    origins = output.select(ROW)
    if any(column.has_nulls() for column in origins):
        raise QueryError("it gives a row that comes from no delivered row. Join from the source")
    if not may_share and (repeated := origins.filter(origins.is_duplicated())).height:
        raise QueryError(
            f"it must give at most one row for each delivered row, unless its SQL unnests, and "
            f"gives several for line {repeated['_line'].min()!r}. Join on a key that is unique"
        )
    return output


def _with_facts(
    outputs: Iterable[pl.DataFrame], facts: pl.DataFrame, columns: Columns
) -> Iterator[pl.DataFrame]:
    """Join to a query's rows what is known of their delivered rows, such as a problem."""
    # Neither a bad value nor a change must get its row filtered out unseen.
    unseen = facts.filter(
        pl.any_horizontal(cs.by_name(PROBLEM, OP, require_all=False).is_not_null())
    )
    for output in (output for output in outputs if output.height):
        if not facts.height:
            output = output.with_columns(pl.lit(None, pl.String).alias(PROBLEM))
        elif output.select(ROW).equals(facts.select(ROW)):  # as from most queries on a log
            output, unseen = output.hstack(facts.drop(ROW)), unseen.clear()
        else:
            unseen = unseen.join(output.select(ROW), on=ROW, how="anti")
            output = output.join(facts, on=ROW, how="left", maintain_order="left")
        yield output.with_columns(pl.lit(False).alias(ABSENT))
    if unseen.height:
        unseen = unseen.with_columns(pl.lit(True).alias(ABSENT))
        yield pl.concat([pl.DataFrame(schema=dict(columns)), unseen], how="diagonal_relaxed")
