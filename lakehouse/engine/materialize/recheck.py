"""Validating published rows again, as they are on disk. Nothing is built."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.rules import reasons
from lakehouse.contracts.validation import (
    Rejections,
    as_warnings,
    broken_after_publication,
    summarised,
)
from lakehouse.digests import RunningDigest, digests
from lakehouse.engine.compile.placement import split_by_partition
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.materialize.large_partition import too_large_for, validate_files
from lakehouse.engine.materialize.writer import RejectionsByKey, empty_batch
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import one_line
from lakehouse.storage.data.file_sets import FileSet, load_together, no_rows
from lakehouse.storage.data.parquet import are_intact, raise_unless_damaged
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdict, Verdicts

_FIX = "Run `lakehouse repair`"
_ALTERED = f"its rows were altered. {_FIX}"


def recheck(
    context: Context, table: CompiledModel, rejections: RejectionsByKey
) -> Iterator[Verdicts]:
    """Yield the verdicts on each published partition in `rejections`."""
    state, runtime = context.state(table.name), context.runtime
    needs_all = table.rules.needing_all_rows(with_row_checks=True)
    size = state.rows(context.store, list(rejections)).memory
    if len(rejections) == 1 and size > (runtime.whole_bytes if needs_all else runtime.max_bytes):
        ((key, own),) = rejections.items()
        found = _recheck_large(context, table, key, own)
        is_approved = state.partition(key).approves(state.published[key].fingerprint)
        yield as_warnings(found) if is_approved else found
    else:
        yield from _recheck_batch(context, table, rejections)


def _recheck_large(
    context: Context, table: CompiledModel, key: PartitionKey, rejections: Rejections
) -> Verdicts:
    """Check a partition a piece at a time. A damaged one is not read, so it only fails."""
    version, digest = context.state(table.name).published[key], RunningDigest()
    files = FileSet(context.store, version.files, table.columns)
    if not are_intact(context.store, files.files):
        _, *others = validate_files(context, table, key, no_rows(table.columns), rejections)
        return (SCHEMA.failure(_ALTERED), *others)
    if checks := table.rules.needing_all_rows(with_row_checks=True):
        raise too_large_for(checks[0], context, table, key)

    def rejects() -> Iterator[pl.DataFrame]:
        for rows in map(pl.LazyFrame.collect, files.pieces(context.runtime.batch_bytes)):
            digest.add(rows)
            yield from _broken(table, rows.with_columns(_partition=pl.lit(str(key)))).values()

    broken = summarised(rejects())
    schema, *others = validate_files(context, table, key, files, rejections)
    if table.is_its_code(version.fingerprint.code) and digest.value != version.digest:
        schema = SCHEMA.failure(_ALTERED)
    return (table.masked(broken_after_publication(broken)) if broken.invalid else schema, *others)


def _broken(table: CompiledModel, rows: pl.DataFrame) -> dict[PartitionKey, pl.DataFrame]:
    if table.declared.books_corrections:  # a reversal is negative on purpose
        rows = rows.filter(pl.col("correction").ne_missing("reversal"))
    rows = rows.with_columns(_reason=reasons(table.rules.broken_by(rows, "_partition")))
    return rejects_of(rows, list(table.columns))


def _recheck_batch(
    context: Context, table: CompiledModel, rejections: RejectionsByKey
) -> Iterator[Verdicts]:
    state = context.state(table.name)
    parts, failures = _read(context, table, rejections)
    labelled = (rows.with_columns(_partition=pl.lit(str(key))) for key, rows in parts.items())
    batch = pl.concat([empty_batch(table), *labelled], rechunk=True)
    found = digests(batch.drop("_partition"), [part.height for part in parts.values()])
    for key, digest in zip(parts, found, strict=True):
        version = state.published[key]
        if table.is_its_code(version.fingerprint.code) and digest != version.digest:
            failures[key] = SCHEMA.failure(_ALTERED)
    for key, rejects in _broken(table, batch).items():
        failures[key] = table.masked(broken_after_publication(summarised([rejects])))
    for key, (schema, *others) in table.validate(batch, rejections).items():
        verdicts = (failures.get(key, schema), *others)
        is_approved = state.partition(key).approves(state.published[key].fingerprint)
        yield as_warnings(verdicts) if is_approved else verdicts


def _read(
    context: Context, table: CompiledModel, keys: Iterable[PartitionKey]
) -> tuple[dict[PartitionKey, pl.DataFrame], dict[PartitionKey, Verdict]]:
    """Return the rows of some partitions, and a failure for each that has a damaged file."""
    store, published = context.store, context.state(table.name).published
    sets = {key: FileSet(store.unverified(), published[key].files, table.columns) for key in keys}
    sound = {key: each for key, each in sets.items() if are_intact(store, each.files)}
    failures = dict.fromkeys(sets.keys() - sound.keys(), SCHEMA.failure(_ALTERED))
    parts = dict(zip(sound, load_together(list(sound.values()), sys.maxsize), strict=False))
    # A damaged file is read all the same, to say what is wrong with its rows.
    for key in (key for key in sets if key not in parts):
        try:
            parts[key] = sets[key].lazy().collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise_unless_damaged(store, sets[key].files, error)
            failures[key] = SCHEMA.failure(f"its rows cannot be read: {one_line(error)}. {_FIX}")
    return parts, failures


def rejects_of(rows: pl.DataFrame, columns: Sequence[str]) -> dict[PartitionKey, pl.DataFrame]:
    """Return each partition's rows that have a `_reason`, with their values as JSON in `raw`."""
    rejected = rows.filter(pl.col("_reason").is_not_null())
    raw = pl.struct(columns).struct.json_encode()
    return split_by_partition(rejected.select("_partition", reason="_reason", raw=raw))
