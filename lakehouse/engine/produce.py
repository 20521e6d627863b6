"""Producing the rows of a batch of partitions, from other tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse.contracts.checks import Evidence
from lakehouse.contracts.conform import conform
from lakehouse.contracts.rules import reasons
from lakehouse.engine.compiled import PARTITION_COLUMNS, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.placing import grouped, place, split
from lakehouse.engine.queries.base import PARTITIONS, QueryFailed
from lakehouse.engine.spilling import Spilled
from lakehouse.storage.parquet import FileSet
from lakehouse.tables.calendar import WHOLE, Grid, is_coarser
from lakehouse.tables.inputs import Input


@dataclass(frozen=True)
class Batch:
    """The valid rows of some partitions, before the audit. Each names its own in `_partition`."""

    rows: pl.DataFrame
    evidence: Mapping[str, Evidence]  # for every partition, whether or not it has rows
    timeline: pl.DataFrame | None = None
    broken: pl.DataFrame | None = None  # the other rows, where they cannot be quarantined
    spilled: Spilled | None = None  # a lone partition's rows. `rows` is then those that may repeat


@dataclass(frozen=True)
class FailedQuery:
    partition: str
    message: str


def rejects_of(rows: pl.DataFrame, columns: Sequence[str]) -> dict[str, pl.DataFrame]:
    """The rows that have a `_reason`, as evidence, by partition."""
    rejected = rows.filter(pl.col("_reason").is_not_null())
    raw = pl.struct(columns).struct.json_encode()
    return split(rejected.select("_partition", reason="_reason", raw=raw))


@dataclass(frozen=True)
class FromTables:
    context: Context
    table: CompiledTable

    @property
    def grid(self) -> Grid:
        return self.context.calendar.grid(self.table.declared.grain)

    def size(self, key: str) -> int:
        """Input rows in the partition's own period. Neighbours share the rest of a window."""
        period, total = self.grid.period(key), 0
        for read in self.table.declared.reads:
            state = self.context.draft.table(read.name)
            if state.header.grain:
                keys = self.context.calendar.grid(state.header.grain).within(period)
                versions = filter(None, (state.partition(key).published for key in keys))
                total += sum(version.rows for version in versions) * read.count
        return total

    def produce(self, keys: Sequence[str]) -> Iterator[Batch | FailedQuery]:
        try:
            rows = self._query(keys)
        except QueryFailed as failure:
            if len(keys) == 1:
                yield FailedQuery(keys[0], f"the query fails: {failure}")
            else:  # find the partitions that it fails on
                yield from self.produce(keys[: len(keys) // 2])
                yield from self.produce(keys[len(keys) // 2 :])
            return
        columns = list(self.table.columns)
        sizes = dict(rows["_partition"].value_counts().rows())
        evidence = {key: Evidence(sizes.get(key, 0)) for key in keys}
        for key, rejects in rejects_of(rows, columns).items():
            evidence[key] = Evidence(sizes[key], rejects.height, rejects)
        valid = rows.filter(pl.col("_reason").is_null()).select(*columns, "_partition")
        broken = rows.filter(pl.col("_reason").is_not_null()).select(valid.columns)
        yield Batch(
            grouped(valid), evidence, broken=None if self.table.declared.quarantines else broken
        )

    def _query(self, keys: Sequence[str]) -> pl.DataFrame:
        declared, zone = self.table.declared, self.context.calendar.zone
        inputs = {read.name: self.input(read, keys) for read in declared.reads}
        if declared.grain:
            periods = [self.grid.period(key) for key in keys]
            listed = [(p.start.astimezone(zone).date(), p.start, p.end) for p in periods]
            inputs[PARTITIONS] = pl.DataFrame(listed, schema=dict(PARTITION_COLUMNS), orient="row")
        output = self.table.query.run(inputs, self.context.db)
        rows, broken = conform(output, self.table.columns, zone)
        rows = place(rows, declared, zone)
        rows = rows.with_columns(
            _reason=reasons(broken | self.table.rules.broken_by(rows, "_partition"))
        )

        strays = rows.filter(~pl.col("_partition").is_in(keys).fill_null(False))["_partition"]
        if strays.has_nulls():
            raise QueryFailed(f"it gives rows whose {declared.partition_by} is empty")
        if len(strays) and self._reads_own_period_only:
            raise QueryFailed(
                f"from one {declared.grain}'s input it gives rows for another ({strays[0]}). "
                "Declare how far it looks, with lh.trailing, lh.to_date or lh.whole"
            )
        is_bound_to_input = self._reads_own_period_only and PARTITIONS not in self.table.query.code
        if (
            len(keys) > 1
            and is_bound_to_input
            and not all(map(self.size, rows["_partition"].unique()))
        ):
            raise QueryFailed("it gives rows for a partition that has no input")
        return rows.filter(pl.col("_partition").is_in(keys))

    @property
    def _reads_own_period_only(self) -> bool:
        """A query that is shown more than its partitions may well answer for more."""
        tables, own = self.context.workspace.tables, self.table.declared
        return all(
            read.reach == "same" and not is_coarser(tables[read.name].declared.grain, own.grain)
            for read in own.reads
            if read.reach != "as_known"
        )

    def input(self, read: Input, keys: Sequence[str]) -> FileSet | pl.DataFrame:
        context, calendar = self.context, self.context.calendar
        upstream, state = context.workspace.tables[read.name], context.draft.table(read.name)
        periods = {read.period(self.grid.period(key), calendar) for key in keys}
        if read.reach == "as_known":
            assert isinstance(upstream, CompiledTable)
            version = state.partition(WHOLE).published
            file = version.timeline.file if version and version.timeline else None
            known = FileSet(
                context.store, (file,) if file else (), upstream.timeline_columns
            ).lazy()
            if self.table.declared.grain:
                known = known.filter(pl.col("known_from") < max(p.end for p in periods))
            return known.sort("known_from").collect()
        grid = calendar.grid(upstream.declared.grain)
        needed = sorted({key for period in periods for key in grid.within(period)})
        published = state.rows(context.store, needed)
        return FileSet(context.store, published.files, upstream.columns, published.folder_column)
