"""A table that reads a source: its query over each delivery alone, merged by key."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import polars as pl

from lakehouse.contracts.validation import Rejections, summarised
from lakehouse.engine.compile.placement import keys_in, partition_value, split_by_partition
from lakehouse.engine.materialize.large_partition import write_large
from lakehouse.engine.materialize.strategies.base import ModelStrategy
from lakehouse.engine.materialize.writer import empty_batch, write_batch
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.merge.load import load_deliveries
from lakehouse.engine.merge.repeats import counting
from lakehouse.engine.merge.update import merge_by_key
from lakehouse.engine.plan.fingerprints import (
    InputHashes,
    ledger_hashes,
    window_hashes,
    with_lookups,
)
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.plan.strategy import Explain
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.deliveries import delivery_faults, has_other_source
from lakehouse.engine.state.transaction import LakeState
from lakehouse.errors import DamagedFileError
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Fingerprint, MergedPartition, Outcome
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey


class MergedStrategy(ModelStrategy):
    """Ingesting runs the query and fills the ledger. Building copies out the rows that count."""

    hash_deliveries = staticmethod(ledger_hashes)

    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        table = self.table
        own = self.hash_deliveries(lake.table(table.name), Sources(lake, table.declared.sources))
        return with_lookups(own, window_hashes(table.lookups, table.grain, lake, calendar))

    def explainer(self, lake: LakeState, calendar: Calendar) -> Explain:
        def explain(key: PartitionKey, old: Fingerprint, new: Fingerprint) -> str:
            was, now = (each.inputs.partition(",")[2] for each in (old, new))
            lookups = " or ".join(self.table.declared.lookups)
            return "its deliveries changed" if was == now else f"its input {lookups} changed"

        return explain

    def ingest(self, context: Context, reread: Set[PartitionKey]) -> None:
        for window in self.table.lookups:
            made_up = context.transaction.pretended.get(window.name)
            if made_up and (not window.columns or made_up.intersection(window.columns)):
                return  # a plan has only pretended to build it, and so made every partition stale
        before = context.state(self.table.name)
        load_deliveries(context, self.table, reread)
        merge_by_key(context, self.table, before)

    def sizes(self, context: Context) -> Callable[[PartitionKey], int]:
        return self.ledger(context).memory

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        table, ledger, keys = self.table, self.ledger(context), [step.partition for step in steps]
        if len(keys) == 1 and ledger.memory(keys[0]) > context.runtime.max_bytes:
            own = self.rejections(context, keys)[keys[0]]
            return [write_large(context, table, steps[0], self._pieces(context, keys[0]), own)]
        exceptions, nothing = ledger.exceptions(keys), empty_batch(table)
        rejections = self.rejections(context, keys, exceptions)
        found = ledger.accepted(keys, exceptions), self._reversals(context, ledger, exceptions)
        frames = [rows.select(nothing.columns) for rows in found if rows is not None]
        rows = pl.concat(frames).collect() if frames else nothing
        return write_batch(context, table, steps, rows, rejections)

    def _pieces(self, context: Context, key: PartitionKey) -> Iterator[pl.DataFrame]:
        """Yield the rows that count in one partition, a batch at a time."""
        ledger, limit = self.ledger(context), context.runtime.batch_bytes
        columns = empty_batch(self.table).columns
        yield from ledger.accepted_pieces(key, limit, columns)
        for piece in ledger.exception_files([key]).pieces(limit):
            booked = piece.filter(outcome="reversal").collect()
            if (rows := self._reversals(context, ledger, booked)) is not None:
                yield rows.select(columns).collect(engine="streaming")

    def rejections(
        self, context: Context, keys: Sequence[PartitionKey], exceptions: pl.DataFrame | None = None
    ) -> dict[PartitionKey, Rejections]:
        state, rejects, found = context.state(self.table.name), {}, {}
        # They only explain a verdict.
        with suppress(pl.exceptions.PolarsError, OSError, DamagedFileError):
            rejects = self._rejects(context, keys, exceptions)
        faults = delivery_faults(state, context.sources(self.table.name))
        for key in keys:
            merged = state.merged.get(key) or MergedPartition(key, "")
            invalid, own = sum(merged.invalid.values()), rejects.get(key, Rejections(0))
            found[key] = replace(
                own, checked=merged.accepted + invalid, invalid=invalid, faults=faults.get(key, ())
            )
        return found

    def _rejects(
        self, context: Context, keys: Sequence[PartitionKey], exceptions: pl.DataFrame | None
    ) -> dict[PartitionKey, Rejections]:
        """Return the quarantined rows of some partitions. If they are many, they are summarised."""
        ledger, limit = self.ledger(context), context.runtime.batch_bytes
        if exceptions is None and ledger.exception_files(keys).memory > limit:
            pieces = {key: ledger.exception_files([key]).pieces(limit) for key in keys}
            return {
                key: summarised(rows.filter(outcome="quarantined").collect() for rows in own)
                for key, own in pieces.items()
            }
        exceptions = ledger.exceptions(keys) if exceptions is None else exceptions
        parts = split_by_partition(exceptions.filter(outcome="quarantined"), "partition")
        return {key: Rejections(0, rejects=rows) for key, rows in parts.items()}

    def waiting_since(self, context: Context) -> Iterator[datetime]:
        state, behind = context.state(self.table.name), self.behind(context)
        deliveries = context.sources(self.table.name).deliveries
        entries = {} if has_other_source(state, deliveries) else state.entries
        counts = counting(self.table, deliveries.values(), entries)
        yield from (deliveries[key].seen_at for key in counts - entries.keys())
        for entry in (entry for entry in entries.values() if entry.counts and behind):
            versions = (behind[key] for key in (*entry.partitions, entry.arrival) if key in behind)
            if any(not version or entry.key not in version.first_published for version in versions):
                yield deliveries[entry.key].seen_at

    def ledger(self, context: Context) -> Ledger:
        return Ledger(context.state(self.table.name), context.store)

    def _reversals(
        self, context: Context, ledger: Ledger, exceptions: pl.DataFrame
    ) -> pl.LazyFrame | None:
        """Return the negated rows that cancel what a late row replaced in a closed partition."""
        declared, calendar = self.table.declared, context.calendar
        booked, column = exceptions.filter(outcome="reversal"), str(declared.partition_by)
        if (rows := ledger.rows(keys_in(booked["_origin"]))) is None or declared.lateness is None:
            return None
        kind, partitioning = self.table.columns[column], calendar.partitioning(declared.grain)
        starts = {
            str(key): partition_value(partitioning.period(key).start, kind, calendar.zone)
            for key in keys_in(booked["partition"])
        }
        lines = ledger.rows_of(booked.lazy(), _booked_in="partition").unique()
        return rows.join(lines, on=ledger.row).with_columns(
            -pl.col(declared.lateness.reverse),
            pl.col("_booked_in").replace_strict(starts, return_dtype=kind).alias(column),
            correction=pl.lit("reversal"),
            corrects=pl.coalesce("corrects", "_partition"),
            _partition="_booked_in",
        )
