"""A type 2 dimension: a merged table whose ledger is folded into periods of validity."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.validation import as_warnings
from lakehouse.digests import digests
from lakehouse.engine.materialize.strategies.merged import MergedStrategy
from lakehouse.engine.materialize.writer import empty_batch, hold_for, write_batch
from lakehouse.engine.merge.history import changes_of, timeline, valid_periods
from lakehouse.engine.merge.snapshots import Snapshots
from lakehouse.engine.plan.fingerprints import InputHashes, history_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.sources.deliveries import usable
from lakehouse.storage.data.parquet import ledger_folder, write_rows
from lakehouse.storage.records import Outcome, Timeline, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import WHOLE, PartitionKey
from lakehouse.tables.verdict import Verdicts


class HistoryStrategy(MergedStrategy):
    """Besides its rows it writes a timeline of what was known when, which `as_known` reads."""

    builds_in_plan = True

    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        return history_hashes(lake.table(self.table.name), lake.table(self.table.reads[0].name))

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        part, fingerprint = context.state(self.table.name).partition(WHOLE), steps[0].fingerprint
        (outcome,) = self._fold(context, steps)
        volume = self._volume(context, part.published.first_published if part.published else ())
        verdicts = (*outcome.verdicts, *volume)
        verdicts = as_warnings(verdicts) if part.approves(fingerprint) else verdicts
        if hold := hold_for(fingerprint, verdicts, outcome.rejects):
            return [hold]
        return [outcome.with_verdicts(verdicts) if isinstance(outcome, Version) else outcome]

    def recheck(self, context: Context, keys: Sequence[PartitionKey]) -> Iterator[Verdicts]:
        for verdicts in super().recheck(context, keys):
            version = context.state(self.table.name).published[WHOLE]
            earlier = [key for key, at in version.first_published.items() if at < version.release]
            yield (*verdicts, *self._volume(context, earlier))

    def _volume(self, context: Context, judged_before: Collection[str]) -> Verdicts:
        state, source = context.state(self.table.name), context.state(self.table.declared.source)
        verdict = Snapshots.of(self.table, state, source).verdict(judged_before)
        return (verdict,) if verdict else ()

    def _fold(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        table, ledger = self.table, self.ledger(context)
        rejections = self.rejections(context, [WHOLE], ledger.exceptions([WHOLE]))
        if (entered := ledger.scan(ledger.state.entries.values())) is None:
            return write_batch(context, table, steps, empty_batch(table), rejections)
        skipped = {key for key, entry in ledger.state.entries.items() if entry.skipped}
        delivered = context.state(table.declared.source).deliveries.values()
        deliveries = usable(delivery for delivery in delivered if delivery.key not in skipped)
        changes = changes_of(table, entered.collect(), deliveries)
        rows = valid_periods(table, changes).with_columns(_partition=pl.lit(str(WHOLE)))
        (outcome,) = write_batch(context, table, steps, rows, rejections)
        if isinstance(outcome, Version) and (known := timeline(table, changes)).height:
            return [
                replace(outcome, timeline=self._write_timeline(context, known.sort("known_from")))
            ]
        return [outcome]

    def _write_timeline(self, context: Context, rows: pl.DataFrame) -> Timeline:
        local = rows["known_from"].dt.convert_time_zone(context.calendar.zone.key)
        runs = local.dt.truncate("1h").dt.convert_time_zone("UTC").rle().struct.unnest()
        file = write_rows(context.store, ledger_folder(self.table.name, "timeline"), rows)
        return Timeline(file, tuple(zip(runs["value"], digests(rows, runs["len"]), strict=True)))
