"""Producing the rows of a batch of partitions from the ledger."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse.contracts.checks import Evidence, Suspect
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import usable
from lakehouse.engine.ledger.history import changes_of, timeline, valid_periods
from lakehouse.engine.ledger.reading import Ledger, suspects
from lakehouse.engine.placing import grouped, partition_value, split
from lakehouse.engine.produce import Batch
from lakehouse.engine.queries.base import ROW
from lakehouse.engine.spilling import repeating, spill
from lakehouse.storage.records import Feed
from lakehouse.tables.calendar import WHOLE


@dataclass(frozen=True)
class FromLedger:
    context: Context
    table: CompiledTable

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.context.draft.table(self.table.name), self.context.store)

    @cached_property
    def suspects(self) -> dict[str, list[Suspect]]:
        source = self.context.draft.table(str(self.table.declared.source))
        return suspects(self.ledger.state, source.deliveries)

    def size(self, key: str) -> int:
        return self.ledger.size(key)

    def produce(self, keys: Sequence[str]) -> Iterator[Batch]:
        exceptions = self.ledger.exceptions(keys)
        evidence = self.evidence(keys, exceptions)
        nothing = pl.DataFrame(schema={**self.table.columns, "_partition": pl.String})
        if self.table.declared.history:
            rows, known = self._history() or (nothing, None)
            yield Batch(rows.with_columns(_partition=pl.lit(WHOLE)), evidence, known)
            return
        found = (self.ledger.accepted(keys, exceptions), self._reversals(exceptions))
        frames = [rows.select(nothing.columns) for rows in found if rows is not None]
        is_large = len(keys) == 1 and self.size(keys[0]) > self.context.most_rows
        if frames and is_large and not self.table.rules.for_partitions:  # those see all its rows
            spilled = spill(self.context, self.table, keys[0], pl.concat(frames))
            repeats = repeating(self.context, self.table, spilled)
            yield Batch(repeats.with_columns(_partition=pl.lit(keys[0])), evidence, spilled=spilled)
            return
        yield Batch(grouped(pl.concat(frames).collect()) if frames else nothing, evidence)

    def evidence(self, keys: Sequence[str], exceptions: pl.DataFrame) -> dict[str, Evidence]:
        rejects = split(exceptions.filter(outcome="quarantined"), "partition")
        found = {}
        for key in keys:
            feed = self.ledger.state.feeds.get(key) or Feed(key, "")
            invalid = sum(feed.invalid.values())
            own = rejects.get(key, pl.DataFrame())
            found[key] = Evidence(feed.accepted + invalid, invalid, own, self.suspects.get(key, ()))
        return found

    def _history(self) -> tuple[pl.DataFrame, pl.DataFrame] | None:
        rows = self.ledger.scan(self.ledger.state.entries.values())
        if rows is None:
            return None
        source = self.context.draft.table(str(self.table.declared.source))
        changes = changes_of(self.table, rows.collect(), usable(source.deliveries.values()))
        return valid_periods(self.table, changes), timeline(self.table, changes)

    def _reversals(self, exceptions: pl.DataFrame) -> pl.LazyFrame | None:
        declared, calendar = self.table.declared, self.context.calendar
        booked = exceptions.filter(outcome="reversal")
        rows = self.ledger.rows(set(booked["_origin"]))
        if rows is None or declared.lateness is None:
            return None
        column, grid = str(declared.partition_by), calendar.grid(declared.grain)
        kind = self.table.columns[column]
        starts = {
            key: partition_value(grid.period(key).start, kind, calendar.zone)
            for key in set(booked["partition"])
        }
        lines = booked.lazy().select("_delivery", _line="line", _booked_in="partition")
        return rows.join(lines, on=ROW).with_columns(
            -pl.col(declared.lateness.reverse),
            pl.col("_booked_in").replace_strict(starts, return_dtype=kind).alias(column),
            correction=pl.lit("reversal"),
            corrects=pl.coalesce("corrects", "_partition"),
            _partition="_booked_in",
        )
