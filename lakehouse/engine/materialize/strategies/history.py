"""A type 2 dimension: a merged table whose ledger is folded into periods of validity."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.validation import as_warnings
from lakehouse.digests import RunningDigest, row_hashes
from lakehouse.engine.materialize.large_partition import write_large
from lakehouse.engine.materialize.strategies.merged import MergedStrategy
from lakehouse.engine.materialize.writer import hold_for
from lakehouse.engine.merge.history import changes_of, timeline, valid_periods
from lakehouse.engine.merge.log_rows import implied_deletes
from lakehouse.engine.merge.snapshots import Snapshots
from lakehouse.engine.plan.fingerprints import history_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.hashing import hash_of
from lakehouse.sources.deliveries import usable
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import are_intact, ledger_folder, write_stream
from lakehouse.storage.data.sizes import mean_width, rebatched
from lakehouse.storage.data.spill import hash_of_columns, in_shares
from lakehouse.storage.records import DataFile, Delivery, Outcome, Timeline, Version
from lakehouse.tables.partitioning import WHOLE, PartitionKey
from lakehouse.tables.verdict import Verdicts

_BATCHES_TO_A_SHARE = 2  # folding needs no query, so it has room for more rows


class HistoryStrategy(MergedStrategy):
    """Besides its rows it writes a timeline of what was known when, which `as_known` reads."""

    builds_in_plan = True
    hash_deliveries = staticmethod(history_hashes)

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        part, fingerprint = context.state(self.table.name).partition(WHOLE), steps[0].fingerprint
        outcome = self._fold(context, steps[0])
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

    def _fold(self, context: Context, step: Step) -> Outcome:
        """Write the periods and the timeline, building on what earlier snapshots gave."""
        table, runtime, state = self.table, context.runtime, context.state(self.table.name)
        skipped = {key for key, entry in state.entries.items() if entry.skipped}
        delivered = context.sources(table.name).deliveries.values()
        deliveries = usable(delivery for delivery in delivered if delivery.key not in skipped)
        folded = self._already_folded(context, step, deliveries)
        last = state.published[WHOLE] if folded else Version(step.fingerprint)
        before = FileSet(context.store, last.files, table.columns)
        new, limit = deliveries[folded:], runtime.batch_bytes
        # The periods that earlier snapshots left open are already in their timeline.
        is_new = pl.col("known_from") >= new[0].arrived_at if folded else pl.lit(True)
        with runtime.spill() as known:

            def periods() -> Iterator[pl.DataFrame]:
                yield from (
                    rows.filter(~pl.col("is_current")).collect() for rows in before.pieces(limit)
                )
                for changes in self._changes(context, new, before):
                    known.add(timeline(table, changes).filter(is_new))
                    yield valid_periods(table, changes)

            labelled = (rows.with_columns(_partition=pl.lit(str(WHOLE))) for rows in periods())
            rejections = self.rejections(context, [WHOLE])[WHOLE]
            outcome = write_large(context, table, step, labelled, rejections)
            if not isinstance(outcome, Version):
                return outcome
            earlier = FileSet(context.store, _timeline_files(last), table.timeline_columns)
            frames = chain(map(pl.LazyFrame.collect, earlier.pieces(limit)), known.frames())
            return replace(outcome, timeline=self._write_timeline(context, frames))

    def _changes(
        self, context: Context, deliveries: Sequence[Delivery], before: FileSet
    ) -> Iterator[pl.DataFrame]:
        """Yield some deliveries' changes and the periods still open, a share of keys at a time."""
        table, runtime, ledger = self.table, context.runtime, self.ledger(context)
        known, limit = ledger.state.entries, runtime.batch_bytes
        entries = [known[d.key] for d in deliveries if d.key in known and known[d.key].files]
        filled = [entry.key for entry in entries if entry.rows]
        entered = rebatched(map(pl.LazyFrame.collect, ledger.pieces(entries, limit)), limit)
        if ledger.log and (rows := ledger.scan(entries)) is not None:
            ranks = {delivery.key: rank for rank, delivery in enumerate(deliveries)}
            blank = rows.clear().collect()
            ends = implied_deletes(rows, list(table.declared.key), ranks)
            entered = chain(entered, [pl.concat([blank, ends], how="diagonal")])
        current = (rows.filter("is_current").collect() for rows in before.pieces(limit))
        size = before.memory + sum(entry.rows * mean_width(entry.files) for entry in entries)
        count = 1 + size // (_BATCHES_TO_A_SHARE * limit)
        hashed = hash_of_columns(table.declared.key)
        shares = in_shares([entered, current], hashed, count, runtime.spill_folder)
        for share, open_periods in shares:
            seeds = open_periods if open_periods.width else before.lazy().clear().collect()
            if share.width:
                yield changes_of(table, share, deliveries, filled, seeds)

    def _already_folded(self, context: Context, step: Step, deliveries: Sequence[Delivery]) -> int:
        """Return how many of the first snapshots the published version stands for, or 0.

        The others must be later than all that it knows, and replace none of those.
        """
        history, state = self.table.declared.history, context.state(self.table.name)
        last = None if step.is_forced else state.published.get(WHOLE)
        if not (history and history.snapshots and last) or history.known_at:
            return 0
        entered = [(d.key, d.content) for d in deliveries]
        for count in reversed(range(1, len(deliveries))):
            first, entry = deliveries[count], state.entries.get(deliveries[count].key)
            if first.revision > 1 or not (entry and entry.files and entry.rows):
                break
            is_same_code = last.fingerprint.code == step.fingerprint.code
            if is_same_code and last.fingerprint.inputs == hash_of(entered[:count]):
                is_later = max(d.known_at for d in deliveries[:count]) < first.arrived_at
                files = *last.files, *_timeline_files(last)
                return count if is_later and are_intact(context.store, files) else 0
        return 0

    def _write_timeline(self, context: Context, frames: Iterable[pl.DataFrame]) -> Timeline | None:
        hours = defaultdict[datetime, RunningDigest](RunningDigest)

        def noted(rows: pl.DataFrame) -> pl.DataFrame:
            rows, start = rows.sort("known_from"), 0
            local = rows["known_from"].dt.convert_time_zone(context.calendar.zone.key)
            hashes = row_hashes(rows)
            runs = local.dt.truncate("1h").dt.convert_time_zone("UTC").rle().struct.unnest()
            for size, hour in runs.rows():
                hours[hour].add(rows.slice(start, size), hashes.slice(start, size))
                start += size
            return rows

        pieces = map(noted, rebatched(frames, context.runtime.batch_bytes))
        file = write_stream(context.store, ledger_folder(self.table.name, "timeline"), pieces)
        digests = tuple((hour, hours[hour].value) for hour in sorted(hours))
        return Timeline(file, digests) if file else None


def _timeline_files(version: Version) -> tuple[DataFile, ...]:
    return (version.timeline.file,) if version.timeline and version.timeline.file else ()
