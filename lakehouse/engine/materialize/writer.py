"""Validating a batch of partitions, and writing those that pass. Each row has its `_partition`.

It works on a whole batch where it can, since a call into Polars costs as much as 1,000 rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
from msgspec.structs import replace

from lakehouse.column_digests import Digests, digests_by_column
from lakehouse.contracts.catalog import UNIQUE_KEY
from lakehouse.contracts.conform import as_instant
from lakehouse.contracts.validation import Rejections, as_warnings, unique_keys
from lakehouse.engine.compile.placement import in_partitions, sort_by_partition, split_by_partition
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.packs import Packer
from lakehouse.storage.data.parquet import ledger_folder, table_folder, write_stream
from lakehouse.storage.data.types import layout_of
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.records import DataFile, Fingerprint, Hold, Outcome, Version
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import INSTANT
from lakehouse.tables.verdict import Verdict, Verdicts

RejectionsByKey = Mapping[PartitionKey, Rejections]


def empty_batch(table: CompiledModel) -> pl.DataFrame:
    """Return a batch that has no rows."""
    return pl.DataFrame(schema={**table.columns, "_partition": pl.String})


def hold_for(
    fingerprint: Fingerprint, verdicts: Sequence[Verdict], rejects: DataFile | None = None
) -> Hold | None:
    """Return a hold if any verdict blocks."""
    reason = "; ".join(verdict.message for verdict in verdicts if verdict.blocks)
    return Hold(fingerprint, "check", reason, tuple(verdicts), rejects) if reason else None


def write_batch(
    context: Context,
    table: CompiledModel,
    steps: Sequence[Step],
    rows: pl.DataFrame,
    rejections: RejectionsByKey,
    if_approved: pl.DataFrame | None = None,
) -> list[Outcome]:
    """Return each step's outcome. Invalid rows in `if_approved` are published if someone did."""
    rows, state = sort_by_partition(rows), context.state(table.name)
    verdicts = table.validate(rows, rejections)
    approved = [s.partition for s in steps if state.partition(s.partition).approves(s.fingerprint)]
    if approved and if_approved is not None:
        rows = sort_by_partition(pl.concat([rows, if_approved.filter(in_partitions(approved))]))
    parts, layout = split_by_partition(rows, drop=True), layout_of(table.columns)
    sizes = [part.height for part in parts.values()]
    digests = digests_by_column(rows.drop("_partition"), sizes, digest_key(table))
    hashed = dict(zip(parts, digests, strict=True))
    statistics = statistics_of(table, rows, context.calendar.zone)

    outcomes = {
        s.partition: outcome_of(context, table, s, verdicts[s.partition], rejections[s.partition])
        for s in steps
    }
    passed = {k: o for k, o in outcomes.items() if not isinstance(o, Hold) and k in parts}
    kept = {
        step.partition: last.files
        for step in steps
        if (last := state.published.get(step.partition)) and not step.is_forced
        if step.partition in hashed and last.digest == hashed[step.partition].whole
        if last.files[0].layout == layout
    }
    new = {key: parts[key] for key in passed if key not in kept}
    files = kept | _write(context, table, new, empty=outcomes.keys() - parts.keys())
    for key, version in passed.items():
        newest, nulls = statistics[key]
        version = with_digests(table, version, hashed[key], verdicts[key], key in approved)
        outcomes[key] = replace(version, files=files[key], nulls=nulls, newest_event=newest)
    return list(outcomes.values())


def digest_key(table: CompiledModel) -> tuple[str, ...]:
    """Return the columns that are checked to tell a partition's rows apart, if there are any."""
    is_checked = table.has(UNIQUE_KEY) and not table.declared.books_corrections
    return next(iter(unique_keys(table.declared, table.rules)), ()) if is_checked else ()


def with_digests(
    table: CompiledModel, version: Version, digests: Digests, verdicts: Verdicts, is_approved: bool
) -> Version:
    """Give a version its digests. Its columns get none if the key that they rest on may repeat."""
    # An approval can add rows that no check saw.
    is_unique = not is_approved and all(v.passed for v in verdicts if v.check == UNIQUE_KEY.name)
    is_sound = is_unique or not digest_key(table)
    return version.with_digests(digests.whole, digests.columns if is_sound else {})


def _write(
    context: Context,
    table: CompiledModel,
    parts: Mapping[PartitionKey, pl.DataFrame],
    empty: set[PartitionKey],
) -> dict[PartitionKey, tuple[DataFile, ...]]:
    """Write partitions to packs. Only neighbours share one, so that readers can skip by date.

    A replay keeps apart what different releases built, so that each of those can take whole files.
    """
    partitioning = context.calendar.partitioning(table.grain)
    replayed = context.state(table.name).published if context.request.mode == "replay" else {}
    packer, places = Packer(context.store, table_folder(table.name)), {}
    after, last_release = 0, 0
    for key in sorted(parts, key=partitioning.positions.__getitem__):
        position = partitioning.positions[key]
        release = replayed[key].release if key in replayed else 0
        if release != last_release or not empty.issuperset(partitioning.keys[after:position]):
            packer.flush()
        places[key] = packer.add(parts[key])
        after, last_release = position + 1, release
    packer.flush()
    return {key: (packer.files[place],) for key, place in places.items()}


def outcome_of(
    context: Context,
    table: CompiledModel,
    step: Step,
    verdicts: Verdicts,
    rejections: Rejections,
    all_rejects: Iterable[pl.DataFrame] | None = None,
) -> Outcome:
    """Return a hold, or else a version that has yet to be given its rows."""
    state, key, rejects = context.state(table.name), step.partition, None
    if state.partition(key).approves(step.fingerprint):
        verdicts = as_warnings(verdicts)
    merged = state.merged.get(key)
    if rejections.rejects.height and table.declared.quarantines and not merged:  # it has no ledger
        known = {"table_name": table.name, "partition": str(key), "outcome": "quarantined"}
        columns = [
            pl.col(name)
            if name in rejections.rejects
            else pl.lit(known.get(name), kind).alias(name)
            for name, kind in EXCEPTIONS.items()
        ]
        frames = (rows.select(columns) for rows in all_rejects or [rejections.rejects])
        rejects = write_stream(context.store, ledger_folder(table.name, "exceptions"), frames)
    rejected = merged.quarantined if merged else rejects.rows if rejects else 0
    version = Version(
        step.fingerprint, rejected=rejected, rejects=rejects, has_derived_windows=True
    )
    return hold_for(step.fingerprint, verdicts, rejects) or version.with_verdicts(verdicts)


def statistics_of(
    table: CompiledModel, rows: pl.DataFrame, zone: ZoneInfo
) -> dict[PartitionKey, tuple[datetime | None, dict[str, int]]]:
    """Return each partition's newest event, and its nulls by column."""
    column, nullable = table.declared.time_column, table.rules.nullable
    newest = pl.max(column) if column else pl.lit(None, INSTANT)
    found = rows.group_by("_partition").agg(newest.alias("_newest"), pl.col(nullable).null_count())
    return {
        PartitionKey.parse(key): (at, {n: c for n, c in zip(nullable, counts, strict=True) if c})
        for key, at, *counts in found.with_columns(as_instant(found["_newest"], zone)).rows()
    }
