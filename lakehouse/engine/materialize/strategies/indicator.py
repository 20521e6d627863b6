"""An indicator: a derived table that keeps the values that a rebuild replaces."""

from collections.abc import Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import in_parallel
from lakehouse.engine.materialize.strategies.derived import DerivedStrategy
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import are_intact, ledger_folder, write_rows
from lakehouse.storage.records import DataFile, Hold, Outcome, Version
from lakehouse.storage.serving.indicators import EARLIER, watermark
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import INSTANT


class IndicatorStrategy(DerivedStrategy):
    """It has a row for every window, so its newest event is that of the table that it watches."""

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        outcomes = DerivedStrategy(self.table).stage(context, steps)
        return self.annotated(context, [step.partition for step in steps], outcomes)

    def reuse(
        self, context: Context, found: Sequence[tuple[Step, Version]]
    ) -> dict[PartitionKey, Outcome]:
        reused = super().reuse(context, found)
        return dict(zip(reused, self.annotated(context, reused, reused.values()), strict=True))

    def annotated(
        self, context: Context, keys: Iterable[PartitionKey], outcomes: Iterable[Outcome]
    ) -> list[Outcome]:
        seen = watermark(context.state(self.table.reads[0].name), context.calendar.zone)

        def annotate(pair: tuple[PartitionKey, Outcome]) -> Outcome:
            key, built = pair
            last = context.state(self.table.name).published.get(key)
            if isinstance(built, Hold) or not built.files:
                return built
            is_replay = context.request.mode == "replay"  # which revises no value
            earlier = self._keep_earlier(context, last, built) if last and not is_replay else None
            return replace(built, newest_event=seen, earlier=earlier)

        return list(in_parallel(annotate, zip(keys, outcomes, strict=True)))

    def _keep_earlier(self, context: Context, last: Version, built: Version) -> DataFile | None:
        """Add replaced values to those kept. A window that was still filling is left out."""
        store, table, now = context.store, self.table, context.calendar.now
        kept = (last.earlier,) if last.earlier and are_intact(store, [last.earlier]) else ()
        seen = watermark(context.transaction.base.table(table.reads[0].name), context.calendar.zone)
        if seen and last.digest != built.digest and are_intact(store, last.files):
            old, new = (FileSet(store, v.files, table.columns).lazy() for v in (last, built))
            changed = (
                old.filter(pl.col("window_end") <= seen)
                .join(new, on=["window_start", "value"], how="anti", nulls_equal=True)
                .with_columns(
                    release=pl.lit(last.release, pl.Int64), replaced_at=pl.lit(now, INSTANT)
                )
                .select(list(EARLIER))
                .collect()
            )
            if changed.height:
                both = pl.concat([FileSet(store, kept, EARLIER).lazy().collect(), changed])
                return write_rows(store, ledger_folder(table.name, "earlier"), both)
        return kept[0] if kept else None
