"""Stage and audit: building partitions in batches, and writing those that pass.

Files land in their table's folder, where no reader looks until a release names them.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

import polars as pl

from lakehouse.contracts.checks import SCHEMA, audit, readable
from lakehouse.contracts.conform import as_instant
from lakehouse.engine.compiled import CompiledSource, CompiledTable
from lakehouse.engine.context import Context, batches, in_parallel
from lakehouse.engine.plan import Step
from lakehouse.engine.produce import FromLedger, FromTables, Product
from lakehouse.engine.recipes import deliveries_by_day
from lakehouse.engine.scan import latest_revisions
from lakehouse.hashing import digest, hash_of
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import partition_folder, write_rows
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
        errors = {name: d.error for name, d in latest_revisions(deliveries).items() if d.error}
        yield Version(
            step.recipe,
            digest=hash_of([(d.key, d.sha256, d.code) for d in deliveries]) if deliveries else "",
            files=tuple(file for delivery in deliveries for file in delivery.files),
            verdicts=(readable(errors),),
            newest_event=max((delivery.arrived_at for delivery in deliveries), default=None),
            release=context.draft.number,
        )


def stage_table(context: Context, table: CompiledTable, steps: Sequence[Step]) -> Iterator[Outcome]:
    """An outcome for each step, in order."""
    producer = (FromLedger if table.declared.source else FromTables)(context, table)
    recipes = {step.partition: step.recipe for step in steps}
    limit, done = -1 if context.one_at_a_time else context.batch_rows, 0
    for keys in batches(recipes, producer.size, limit):
        products = list(producer.produce(keys))
        yield from in_parallel(lambda p: _judge(context, table, recipes[p.key], p), products)
        done += len(keys)
        context.progress(table.name, done, len(steps))


def _judge(context: Context, table: CompiledTable, recipe: Recipe, product: Product) -> Outcome:
    if product.failure:
        return Hold(recipe, "check", product.failure, (SCHEMA.failure(product.failure),))
    verdicts = audit(table.declared, table.rules, product.rows, product.evidence)
    rejects = _write_rejects(context, table, product)
    if hold := hold_for(recipe, verdicts, rejects):
        return hold

    state, number = context.draft.table(table.name), context.draft.number
    last, feed = state.partition(product.key).published, state.feeds.get(product.key)
    first_published = last.first_published if last else {}
    rows_digest = digest(product.rows)
    return Version(
        recipe,
        digest=rows_digest,
        files=_write_rows(
            context, table, product, last if last and last.digest == rows_digest else None
        ),
        verdicts=verdicts,
        rejected=feed.quarantined if feed else product.evidence.invalid,
        rejects=rejects,
        timeline=_write_timeline(context, table, product.timeline),
        newest_event=_newest_event(context, table, product.rows),
        first_published={
            d: first_published.get(d, number) for d in (feed.deliveries if feed else ())
        },
        release=number,
    )


def _write_rows(
    context: Context, table: CompiledTable, product: Product, same: Version | None
) -> tuple[DataFile, ...]:
    if product.rows.is_empty():
        return ()
    is_forced = product.key in context.forced.get(table.name, ())
    if same and not is_forced and same.files[0].layout == layout_of(product.rows.schema):
        return same.files
    folder = partition_folder(table.name, table.header, product.key)
    return (write_rows(context.store, folder, product.rows),)


def _write_rejects(context: Context, table: CompiledTable, product: Product) -> DataFile | None:
    """The quarantine of a table that has no ledger to keep it."""
    declared, rejects = table.declared, product.evidence.rejects
    if rejects.is_empty() or declared.source or not declared.quarantines:
        return None
    known = {"table_name": table.name, "partition": product.key, "outcome": "quarantined"}
    rows = rejects.select(
        pl.col(name) if name in rejects else pl.lit(known.get(name), kind).alias(name)
        for name, kind in EXCEPTIONS.items()
    )
    return write_rows(context.store, f"_ledgers/{table.name}/exceptions", rows)


def _write_timeline(
    context: Context, table: CompiledTable, rows: pl.DataFrame | None
) -> Timeline | None:
    if rows is None or rows.is_empty():
        return None
    hour = pl.col("known_from").dt.convert_time_zone(context.calendar.zone.key).dt.truncate("1h")
    news = rows.sort("known_from").group_by(
        hour.dt.convert_time_zone("UTC").alias("_hour"), maintain_order=True
    )
    hours = tuple((start, digest(part)) for (start,), part in news)
    return Timeline(write_rows(context.store, f"_ledgers/{table.name}/timeline", rows), hours)


def _newest_event(context: Context, table: CompiledTable, rows: pl.DataFrame) -> datetime | None:
    declared = table.declared
    column = "valid_from" if declared.history else declared.event_time or declared.partition_by
    if column is None or rows.is_empty():
        return None
    newest: datetime | None = as_instant(rows[column].top_k(1), context.calendar.zone)[0]
    return newest
