"""Validating published rows again, as they are on disk. Nothing is built."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.rules import reasons
from lakehouse.contracts.validation import as_warnings, broken_after_publication
from lakehouse.digests import digests
from lakehouse.engine.compile.placement import split_by_partition
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.materialize.writer import RejectionsByKey, empty_batch
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import one_line
from lakehouse.storage.data.parquet import FileSet, are_intact, load_together, raise_unless_damaged
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdict, Verdicts

_FIX = "Run `lakehouse repair`"
_ALTERED = f"its rows were altered. {_FIX}"


def recheck(
    context: Context, table: CompiledModel, rejections: RejectionsByKey
) -> Iterator[Verdicts]:
    """Yield the verdicts on each published partition in `rejections`."""
    state, (parts, failures) = context.state(table.name), _read(context, table, rejections)
    labelled = (rows.with_columns(_partition=pl.lit(str(key))) for key, rows in parts.items())
    rows = batch = pl.concat([empty_batch(table), *labelled], rechunk=True)
    found = digests(batch.drop("_partition"), [part.height for part in parts.values()])
    for key, digest in zip(parts, found, strict=True):
        version = state.published[key]
        if table.is_its_code(version.fingerprint.code) and digest != version.digest:
            failures[key] = SCHEMA.failure(_ALTERED)
    if table.declared.books_corrections:  # a reversal is negative on purpose
        rows = rows.filter(pl.col("correction").ne_missing("reversal"))
    rows = rows.with_columns(_reason=reasons(table.rules.broken_by(rows, "_partition")))
    for key, rejects in rejects_of(rows, list(table.columns)).items():
        failures[key] = broken_after_publication(rejects)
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
    rejected, raw = (
        rows.filter(pl.col("_reason").is_not_null()),
        pl.struct(columns).struct.json_encode(),
    )
    return split_by_partition(rejected.select("_partition", reason="_reason", raw=raw))
