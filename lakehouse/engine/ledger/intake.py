"""Entering deliveries in a table's ledger: from bronze's text, through the table's query."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.conform import as_instant
from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import DELIVERY_COLUMNS, CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import counting, in_order, usable
from lakehouse.engine.ledger.index import merge_indexes, write_index
from lakehouse.engine.ledger.judging import Judge
from lakehouse.engine.ledger.large import run_in_pieces
from lakehouse.engine.placing import EARLIEST, LATEST, grouped
from lakehouse.engine.queries.base import ROW, QueryFailed
from lakehouse.hashing import hash_of
from lakehouse.sources.naming import PROBLEM
from lakehouse.sources.values import Converter
from lakehouse.storage.parquet import FileSet, ledger_folder, write_rows
from lakehouse.storage.records import DataFile, Delivery, Entry
from lakehouse.storage.store import Store
from lakehouse.tables.types import Columns

_EXPIRED = (
    "its raw rows have expired, so it cannot be read with the new code. Deliver it under a new name"
)


def enter_deliveries(context: Context, table: CompiledTable) -> None:
    intake = _Intake.of(context, table.name)
    deliveries = in_order(context.draft.table(intake.source.name).deliveries.values())
    counts = counting(deliveries, is_keyed=table.declared.is_keyed)
    # What was known at a past moment includes deliveries that have since been replaced.
    wanted = {d.key for d in usable(deliveries)} if table.declared.history else counts
    entries, unread = dict(context.draft.table(table.name).entries), []
    for delivery in deliveries:
        entry = entries.get(delivery.key)
        if entry and intake.is_current(entry, delivery):
            continue
        if delivery.key in wanted and not delivery.expired:
            unread.append(delivery)
        elif entry or delivery.key in wanted:  # where its rows were is still worth knowing
            entry = entry or intake.entry(delivery)
            entries[delivery.key] = replace(
                entry, code="", files=(), index=(), fault=_EXPIRED * delivery.expired
            )

    todo = [delivery for delivery in unread if intake.identity(delivery) not in context.done]
    groups = list(batches(todo, lambda delivery: delivery.rows, context.batch_limit))
    entered: list[Entry] = []
    for found in context.each(_enter, table.name, groups):
        entered += found
        context.progress(f"{table.name}: deliveries", len(entered), len(todo))
    merged = merge_indexes(context, table.name, entered)
    context.done.update(zip(map(intake.identity, todo), merged, strict=True))
    entries |= {delivery.key: context.done[intake.identity(delivery)] for delivery in unread}
    entries = {key: replace(entry, counts=key in counts) for key, entry in entries.items()}
    context.draft.update(table.name, entries=entries)


def _enter(context: Context, table: str, batch: list[Delivery]) -> list[Entry]:
    return list(_Intake.of(context, table).enter(batch))


def entry_code(table: CompiledTable, delivery: Delivery, arrival: str) -> str:
    return hash_of(table.code, delivery.code, arrival)


@dataclass(frozen=True)
class _Intake:
    context: Context
    table: CompiledTable
    source: CompiledSource

    @classmethod
    def of(cls, context: Context, name: str) -> "_Intake":
        table = context.workspace.tables[name]
        assert isinstance(table, CompiledTable)
        source = context.workspace.tables[str(table.declared.source)]
        assert isinstance(source, CompiledSource)
        return cls(context, table, source)

    def entry(self, delivery: Delivery) -> Entry:
        arrival = self.context.calendar.grid(self.table.declared.grain).nearest(delivery.arrived_at)
        return Entry(delivery.key, entry_code(self.table, delivery, arrival), arrival=arrival)

    def identity(self, delivery: Delivery) -> tuple[object, ...]:
        return "ledger", self.table.name, delivery.key, delivery.sha256, self.entry(delivery).code

    def is_current(self, entry: Entry, delivery: Delivery) -> bool:
        forced = self.context.reread.get(self.table.name, set())
        is_forced = not delivery.expired and not forced.isdisjoint(
            [*entry.partitions, entry.arrival]
        )
        return entry.code == self.entry(delivery).code and not is_forced

    def enter(self, batch: list[Delivery]) -> Iterator[Entry]:
        """An entry for each delivery, in order."""
        try:
            yield from self._enter(batch) if any(d.rows for d in batch) else map(self.entry, batch)
        except QueryFailed as failure:
            if len(batch) == 1:
                yield replace(self.entry(batch[0]), fault=f"the query fails on it: {failure}")
            else:  # find the deliveries that it fails on
                yield from self.enter(batch[: len(batch) // 2])
                yield from self.enter(batch[len(batch) // 2 :])

    def _enter(self, batch: list[Delivery]) -> list[Entry]:
        context, declared = self.context, self.table.declared
        points = {delivery.key: delivery.point for delivery in batch}
        converter = Converter(
            self.source.declared, context.calendar.zone, points, lambda: self._text(batch)
        )
        judge = Judge(self.table, context.calendar, batch)
        files: dict[str, list[DataFile]] = defaultdict(list)
        indexes: dict[str, list[DataFile]] = defaultdict(list)
        booked: dict[str, Counter[str]] = defaultdict(Counter)
        happened: dict[str, Counter[str]] = defaultdict(Counter)
        oldest: dict[str, dict[str, datetime]] = defaultdict(dict)
        with context.store.temporary() as scratch:
            for output in self._query(batch, converter, Store(scratch, base=context.store)):
                rows = judge.ledger_rows(output)
                tallies = self._tallies(rows)
                file = write_rows(context.store, ledger_folder(self.table.name), grouped(rows))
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
                        happened[key][partition] += count
        faults = converter.faults.by_delivery()
        return [
            replace(
                self.entry(delivery),
                files=tuple(files[delivery.key]),
                index=tuple(indexes[delivery.key]),
                partitions=dict(booked[delivery.key]),
                events=dict(happened[delivery.key]),
                oldest=oldest[delivery.key],
                fault=self._missing_columns(delivery) or faults.get(delivery.key, ""),
            )
            for delivery in batch
        ]

    def _tallies(self, rows: pl.DataFrame) -> list[tuple[str, str, int, datetime | None]]:
        """Each delivery's rows in each partition, and the oldest of them."""
        declared, own = self.table.declared, ["_delivery", "_partition"]
        column = "_event" if declared.history else declared.time_column or "_event"
        found = rows.group_by(own).agg(pl.len(), _oldest=pl.min(column)).sort(own)
        events = as_instant(found["_oldest"], self.context.calendar.zone).clip(EARLIEST, LATEST)
        return found.with_columns(events).rows()

    def _missing_columns(self, delivery: Delivery) -> str:
        described = self.source.declared.described
        missing = [n for n, c in described.items() if not c.optional and n not in delivery.columns]
        if not missing or not delivery.rows:
            return ""
        return f"it has no column {', '.join(missing)}. Send it again, or declare an alias"

    def _is_large(self, batch: list[Delivery]) -> bool:
        return sum(delivery.rows for delivery in batch) > self.context.most_rows

    def _text(self, batch: list[Delivery]) -> Iterator[pl.DataFrame]:
        """In one chunk, unless it is a lone delivery that is too large for that."""
        columns = {
            **dict.fromkeys([*self.source.declared.types, PROBLEM], pl.String()),
            **DELIVERY_COLUMNS,
        }
        files = dict.fromkeys(file for delivery in batch for file in delivery.files)
        is_own = pl.col("_delivery").is_in([delivery.key for delivery in batch])
        chunks = (
            batches(files, lambda file: file.rows, self.context.batch_rows)
            if self._is_large(batch)
            else [files]
        )
        for chunk in chunks:
            yield FileSet(self.context.store, tuple(chunk), columns).lazy().filter(is_own).collect()

    def _query(
        self, batch: list[Delivery], converter: Converter, scratch: Store
    ) -> Iterator[pl.DataFrame]:
        """The query's output, each row with the `_problem` that its delivered row had."""
        context, name, found = self.context, self.source.name, []

        def typed() -> Iterator[pl.DataFrame]:
            for rows in map(converter.typed, self._text(batch)):
                found.append(rows.filter(pl.col(PROBLEM).is_not_null()).select(*ROW, PROBLEM))
                yield rows.select(list(self.source.columns))

        outputs: Iterable[pl.DataFrame]
        if not self._is_large(batch):
            outputs = [self.table.query.run({name: next(typed())}, context.db)]
        else:
            outputs = run_in_pieces(context, self.table.query, self.source, typed(), scratch)
        if self.table.query.may_repeat_rows:
            outputs = map(_one_for_each_row, outputs)
        return _with_problems(outputs, pl.concat(found), self.table.output_columns)


def _one_for_each_row(output: pl.DataFrame) -> pl.DataFrame:
    origins = output.select(ROW)
    if origins.n_unique() < output.height or any(column.has_nulls() for column in origins):
        raise QueryFailed("it must give at most one row for each delivered row")
    return output


def _with_problems(
    outputs: Iterable[pl.DataFrame], problems: pl.DataFrame, columns: Columns
) -> Iterator[pl.DataFrame]:
    for output in (output for output in outputs if output.height):
        if problems.height:
            yield output.join(problems, on=ROW, how="left", maintain_order="left")
            problems = problems.join(output.select(ROW), on=ROW, how="anti")
        else:
            yield output.with_columns(pl.lit(None, pl.String).alias(PROBLEM))
    if problems.height:  # a bad value must not get its row filtered out unseen
        yield pl.concat([pl.DataFrame(schema=dict(columns)), problems], how="diagonal_relaxed")
