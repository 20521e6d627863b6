"""Stage and audit: building partitions in batches, and writing those that pass.

Files land in their table's folder, where no reader looks until a release names them.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.checks import as_warnings, audit, readable
from lakehouse.digests import digests
from lakehouse.engine.batching import batches, in_parallel
from lakehouse.engine.compiled import CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import unreadable
from lakehouse.engine.earlier_values import keep_earlier
from lakehouse.engine.ledger.produce import FromLedger
from lakehouse.engine.placing import grouped, split
from lakehouse.engine.plan import Step
from lakehouse.engine.produce import Batch, FailedQuery, FromTables
from lakehouse.engine.recipes import deliveries_by_day
from lakehouse.engine.spilling import profile
from lakehouse.hashing import hash_of
from lakehouse.storage.indicators import seen_until
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import ledger_folder, partition_folder, write_rows
from lakehouse.storage.records import DataFile, Hold, Recipe, Timeline, Version
from lakehouse.storage.types import layout_of
from lakehouse.tables.verdict import Verdict

Outcome = Version | Hold


def hold_for(
    recipe: Recipe, verdicts: Sequence[Verdict], rejects: DataFile | None = None
) -> Hold | None:
    reason = "; ".join(verdict.message for verdict in verdicts if verdict.blocks)
    return Hold(recipe, "check", reason, tuple(verdicts), rejects) if reason else None


def stage_source(
    context: Context, source: CompiledSource, steps: Sequence[Step]
) -> Iterator[Version]:
    """The scan wrote the files. Bronze is never held: it is the record of what came."""
    days = deliveries_by_day(source, context.draft)
    for step in steps:
        deliveries = days.get(step.partition, [])
        yield Version(
            step.recipe,
            digest=hash_of([(d.key, d.sha256, d.code) for d in deliveries]) if deliveries else "",
            files=tuple(dict.fromkeys(file for delivery in deliveries for file in delivery.files)),
            newest_event=max((delivery.arrived_at for delivery in deliveries), default=None),
        ).with_verdicts([readable(unreadable(deliveries))])


def stage_table(context: Context, table: CompiledTable, steps: Sequence[Step]) -> Iterator[Outcome]:
    """An outcome for each step, in order."""
    state, recipes = context.draft.table(table.name), {s.partition: s.recipe for s in steps}

    def identity(key: str) -> Hashable:
        return "stage", table.name, key, recipes[key], state.partition(key).approved

    todo, done = [key for key in recipes if identity(key) not in context.done], 0
    groups = batches(todo, _producer(context, table).size, context.batch_limit)
    for found in context.each(
        _stage, table.name, [{k: recipes[k] for k in keys} for keys in groups]
    ):
        context.done.update((identity(key), outcome) for key, outcome in found.items())
        done += len(found)
        context.progress(table.name, done, len(todo))
    return (context.done[identity(key)] for key in recipes)


def _producer(context: Context, table: CompiledTable) -> FromLedger | FromTables:
    return FromLedger(context, table) if table.declared.source else FromTables(context, table)


def _stage(context: Context, name: str, recipes: Mapping[str, Recipe]) -> dict[str, Outcome]:
    table, outcomes = context.workspace.tables[name], dict[str, Outcome]()
    assert isinstance(table, CompiledTable)
    for product in _producer(context, table).produce(list(recipes)):
        if isinstance(product, FailedQuery):
            outcomes[product.partition] = _failed(product, recipes[product.partition])
        else:
            found = _Staging(context, table, product).outcomes(recipes)
            outcomes.update(zip(product.evidence, found, strict=True))
    return outcomes


def _failed(failure: FailedQuery, recipe: Recipe) -> Hold:
    verdicts = (SCHEMA.failure(failure.message),)
    return Hold(recipe, "check", failure.message, verdicts, query_failed=True)


@dataclass(frozen=True)
class _Staging:
    """It works on a whole batch where it can: a call into Polars costs as much as 1,000 rows."""

    context: Context
    table: CompiledTable
    batch: Batch

    def outcomes(self, recipes: Mapping[str, Recipe]) -> Iterator[Outcome]:
        table, batch = self.table, self.batch
        verdicts = audit(table.declared, table.rules, batch.rows, batch.evidence)
        state = self.context.draft.table(table.name)
        approved = [
            k for k in batch.evidence if state.partition(k).approved == recipes[k].fingerprint
        ]
        verdicts |= {key: as_warnings(verdicts[key]) for key in approved}
        rows = batch.rows
        if approved and batch.broken is not None:  # gold has no quarantine to leave them in
            rows = grouped(
                pl.concat([rows, batch.broken.filter(pl.col("_partition").is_in(approved))])
            )
        parts = split(rows)
        sizes = [part.height for part in parts.values()]
        hashed = dict(zip(parts, digests(rows.drop("_partition"), sizes), strict=True))
        newest, nulls = profile(table, rows, self.context.calendar.zone)
        written: dict[str, tuple[DataFile, ...]] = {}
        if spilled := batch.spilled:
            (key,) = batch.evidence
            parts, written, hashed = {}, {key: spilled.files}, {key: spilled.digest}
            newest, nulls = {key: spilled.newest_event}, {key: spilled.nulls}
        if table.declared.band:  # its rows are every window, so they do not say how far it has seen
            seen = seen_until(
                self.context.draft.table(table.declared.reads[0].name), self.context.calendar.zone
            )
            newest = dict.fromkeys(newest, seen) if seen else {}

        def outcome(key: str) -> Outcome:
            rejects = self._write_rejects(key)
            if hold := hold_for(recipes[key], verdicts[key], rejects):
                return hold
            last, feed = state.partition(key).published, state.feeds.get(key)
            return Version(
                recipes[key],
                digest=hashed.get(key, ""),
                files=self._write(key, parts[key], hashed[key], last)
                if key in parts
                else written.get(key, ()),
                nulls=nulls.get(key, {}),
                rejected=feed.quarantined if feed else rejects.rows if rejects else 0,
                rejects=rejects,
                timeline=self._write_timeline(),
                earlier=keep_earlier(self.context, table, parts.get(key), last),
                newest_event=newest.get(key),
            ).with_verdicts(verdicts[key])

        return in_parallel(outcome, batch.evidence)

    def _write(
        self, key: str, rows: pl.DataFrame, digest: str, last: Version | None
    ) -> tuple[DataFile, ...]:
        is_forced = key in self.context.forced.get(self.table.name, ())
        layout = layout_of(self.table.columns)
        if last and last.digest == digest and last.files[0].layout == layout and not is_forced:
            return last.files
        folder = partition_folder(self.table.name, self.table.header, key)
        return (write_rows(self.context.store, folder, rows.drop("_partition")),)

    def _write_rejects(self, key: str) -> DataFile | None:
        """The quarantine of a table that has no ledger to keep it."""
        declared, rejects = self.table.declared, self.batch.evidence[key].rejects
        if rejects.is_empty() or declared.source or not declared.quarantines:
            return None
        known = {"table_name": declared.name, "partition": key, "outcome": "quarantined"}
        rows = rejects.select(
            pl.col(name) if name in rejects else pl.lit(known.get(name), kind).alias(name)
            for name, kind in EXCEPTIONS.items()
        )
        return write_rows(self.context.store, ledger_folder(declared.name, "exceptions"), rows)

    def _write_timeline(self) -> Timeline | None:
        if self.batch.timeline is None or self.batch.timeline.is_empty():
            return None
        rows = self.batch.timeline.sort("known_from")
        local = rows["known_from"].dt.convert_time_zone(self.context.calendar.zone.key)
        runs = local.dt.truncate("1h").dt.convert_time_zone("UTC").rle().struct.unnest()
        hours = zip(runs["value"], digests(rows, runs["len"]), strict=True)
        file = write_rows(self.context.store, ledger_folder(self.table.name, "timeline"), rows)
        return Timeline(file, tuple(hours))
