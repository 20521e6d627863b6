"""A table that reads other tables: its query over the windows that it declares."""

from collections.abc import Callable, Iterator, Sequence, Set
from datetime import datetime
from itertools import product

import polars as pl

from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.conform import conform
from lakehouse.contracts.rules import reasons
from lakehouse.contracts.validation import Rejections
from lakehouse.engine.compile.placement import assign_partitions, in_partitions, keys_in
from lakehouse.engine.compile.query import PARTITIONS, QueryError
from lakehouse.engine.compile.tables import PARTITION_COLUMNS, CompiledTable
from lakehouse.engine.materialize.recheck import rejects_of
from lakehouse.engine.materialize.strategies.base import ModelStrategy
from lakehouse.engine.materialize.writer import write_batch
from lakehouse.engine.plan.fingerprints import InputHashes, window_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.data.parquet import FileSet
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.records import Fingerprint, Hold, Outcome
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import WHOLE, PartitionKey, is_coarser


class DerivedStrategy(ModelStrategy):
    """Building runs the query once for each batch of partitions."""

    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        return window_hashes(self.table.reads, self.table.grain, lake, calendar)

    def explain(self, old: Fingerprint, new: Fingerprint) -> str:
        reads = self.table.reads
        was, now = (f.inputs.split(",") if f.inputs else [""] * len(reads) for f in (old, new))
        changed = [read.name for read, a, b in zip(reads, was, now, strict=False) if a != b]
        return f"its input {', '.join(changed)} changed"

    def ingest(self, context: Context, reread: Set[PartitionKey]) -> None:
        context.transaction.update(self.table.name, entries={}, merged={})  # if it read a source

    def sizes(self, context: Context) -> Callable[[PartitionKey], int]:
        def size(key: PartitionKey) -> int:  # of its own period, as neighbours share the rest
            period, total = context.calendar.partitioning(self.table.grain).period(key), 0
            for read in self.table.reads:
                if (state := context.state(read.name)).header.grain:
                    keys = context.calendar.partitioning(state.header.grain).within(period)
                    total += sum(v.rows for v in map(state.published.get, keys) if v) * read.count
            return total

        return size

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        keys, columns = [step.partition for step in steps], list(self.table.columns)
        try:
            rows = self._query(context, keys)
        except QueryError as error:
            if half := len(steps) // 2:  # find the partitions that it fails on
                return self.stage(context, steps[:half]) + self.stage(context, steps[half:])
            verdict = SCHEMA.failure(f"the query fails: {error}")
            return [
                Hold(steps[0].fingerprint, "check", verdict.message, (verdict,), query_failed=True)
            ]
        sizes = dict(rows["_partition"].value_counts().rows())
        rejections = {key: Rejections(sizes.get(str(key), 0)) for key in keys}
        for key, rejects in rejects_of(rows, columns).items():
            rejections[key] = Rejections(sizes[str(key)], rejects.height, rejects)
        is_valid = pl.col("_reason").is_null()
        valid, invalid = (
            rows.filter(m).select(*columns, "_partition") for m in (is_valid, ~is_valid)
        )
        if self.table.declared.quarantines:
            return write_batch(context, self.table, steps, valid, rejections)
        return write_batch(context, self.table, steps, valid, rejections, if_approved=invalid)

    def rejections(
        self, context: Context, keys: Sequence[PartitionKey]
    ) -> dict[PartitionKey, Rejections]:
        found, published = {}, context.state(self.table.name).published
        for key, version in ((key, published[key]) for key in keys):
            files = FileSet(
                context.store, (version.rejects,) if version.rejects else (), EXCEPTIONS
            )
            rejects = files.lazy().collect()
            found[key] = Rejections(version.rows + version.rejected, version.rejected, rejects)
        return found

    def waiting_since(self, context: Context) -> Iterator[datetime]:
        calendar, own = context.calendar, context.calendar.partitioning(self.table.grain)
        for (key, built), read in product(self.behind(context).items(), self.table.reads):
            state, period = context.state(read.name), read.period(own.period(key), calendar)
            versions = map(
                state.published.get, calendar.partitioning(state.header.grain).within(period)
            )
            since = built.release if built else 0
            yield from (v.published_at or calendar.now for v in versions if v and v.release > since)

    def _query(self, context: Context, keys: Sequence[PartitionKey]) -> pl.DataFrame:
        """Run the query, and return its rows for these partitions, each with any `_reason`."""
        table, declared, zone = self.table, self.table.declared, context.calendar.zone
        inputs = {read.name: read_input(context, table, read, keys) for read in table.reads}
        if table.grain:
            periods = map(context.calendar.partitioning(table.grain).period, keys)
            listed = [(p.start.astimezone(zone).date(), p.start, p.end) for p in periods]
            inputs[PARTITIONS] = pl.DataFrame(listed, schema=dict(PARTITION_COLUMNS), orient="row")
        rows, broken = conform(table.query.run(inputs, context.runtime.db), table.columns, zone)
        rows = assign_partitions(rows, declared, zone)
        rows = rows.with_columns(
            _reason=reasons(broken | table.rules.broken_by(rows, "_partition"))
        )
        strays = rows.filter(~in_partitions(keys).fill_null(False))["_partition"]
        if strays.has_nulls():
            raise QueryError(f"it gives rows whose {declared.partition_by} is empty")
        # A query that is shown more than its own period may well answer for more.
        is_own_period_only = all(
            read.window == "same" and not is_coarser(context.tables[read.name].grain, table.grain)
            for read in table.reads
            if read.window != "as_known"
        )
        if len(strays) and is_own_period_only:
            raise QueryError(
                f"from one {table.grain}'s input it gives rows for another ({strays[0]}). "
                "Declare how far it looks, with lh.trailing, lh.to_date or lh.whole"
            )
        is_bound = len(keys) > 1 and is_own_period_only and PARTITIONS not in table.query.code
        if is_bound and not all(map(self.sizes(context), keys_in(rows["_partition"]))):
            raise QueryError("it gives rows for a partition that has no input")
        return rows.filter(in_partitions(keys))


def read_input(
    context: Context, table: CompiledTable, read: Input, keys: Sequence[PartitionKey]
) -> FileSet | pl.DataFrame:
    """Return the rows of an input that lie in the windows of some of a table's partitions."""
    calendar, upstream, state = (
        context.calendar,
        context.tables[read.name],
        context.state(read.name),
    )
    own, columns = calendar.partitioning(table.grain), upstream.columns_for(read)
    periods = {read.period(own.period(key), calendar) for key in keys}
    if read.window == "as_known":
        version = state.partition(WHOLE).published
        file = version.timeline.file if version and version.timeline else None
        known = FileSet(context.store, (file,) if file else (), columns).lazy()
        if table.grain:
            known = known.filter(pl.col("known_from") < max(period.end for period in periods))
        return known.sort("known_from").collect()
    rows = state.rows(
        context.store, sorted(calendar.partitioning(upstream.grain).within_any(periods))
    )
    return FileSet(context.store, rows.files, columns, rows.folder_column)
