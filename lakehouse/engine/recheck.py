"""Judging published rows again, as they are on disk. Nothing is built."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import polars as pl

from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.checks import (
    Evidence,
    as_warnings,
    audit,
    broken_after_publication,
)
from lakehouse.contracts.rules import reasons
from lakehouse.digests import digests
from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.ledger.produce import FromLedger
from lakehouse.engine.produce import rejects_of
from lakehouse.errors import one_line
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import FileSet, raise_unless_damaged
from lakehouse.storage.records import Version
from lakehouse.tables.verdict import Verdict

Verdicts = tuple[Verdict, ...]


def recheck(context: Context, table: Compiled, keys: Sequence[str]) -> Iterator[Verdicts]:
    """The verdicts on each of these published partitions, in order."""
    state = context.draft.table(table.name)
    published = state.published
    if isinstance(table, CompiledSource):
        yield from (published[key].verdicts for key in keys)
        return
    fed = FromLedger(context, table) if table.declared.source else None
    done = 0
    for batch in batches(keys, lambda key: published[key].rows, context.batch_rows):
        if fed:
            exceptions = pl.DataFrame(schema=dict(EXCEPTIONS))
            with suppress(pl.exceptions.PolarsError, OSError):  # they only explain a verdict
                exceptions = fed.ledger.exceptions(batch)
            evidence = fed.evidence(batch, exceptions)
        else:
            evidence = {key: _recorded_evidence(context, published[key]) for key in batch}
        verdicts = _judge(context, table, {key: published[key] for key in batch}, evidence)
        for key in batch:
            is_approved = state.partition(key).approved == published[key].recipe.fingerprint
            yield as_warnings(verdicts[key]) if is_approved else verdicts[key]
        done += len(batch)
        context.progress(f"{table.name}: checks", done, len(keys))


def _recorded_evidence(context: Context, version: Version) -> Evidence:
    files = (version.rejects,) if version.rejects else ()
    rejects = FileSet(context.store, files, EXCEPTIONS).lazy().collect()
    return Evidence(version.rows + version.rejected, version.rejected, rejects)


def _judge(
    context: Context,
    table: CompiledTable,
    versions: Mapping[str, Version],
    evidence: Mapping[str, Evidence],
) -> dict[str, Verdicts]:
    parts, overruled = {}, {}
    for key, version in versions.items():
        rows = FileSet(context.store, version.files, table.columns).lazy
        try:
            parts[key] = rows().with_columns(_partition=pl.lit(key)).collect()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise_unless_damaged(context.store, version.files, error)
            overruled[key] = SCHEMA.failure(f"its rows cannot be read: {one_line(error)}")
    nothing = pl.DataFrame(schema={**table.columns, "_partition": pl.String})
    batch = pl.concat([nothing, *parts.values()], rechunk=True)

    found = digests(batch.drop("_partition"), [part.height for part in parts.values()])
    for key, digest in zip(parts, found, strict=True):
        if versions[key].recipe.code == table.code and digest != versions[key].digest:
            overruled[key] = SCHEMA.failure("its rows were altered. Run `lakehouse repair`")
    judged = batch
    if table.declared.books_corrections:  # a reversal is negative on purpose
        judged = batch.filter(pl.col("correction").ne_missing("reversal"))
    judged = judged.with_columns(_reason=reasons(table.rules.broken_by(judged, "_partition")))
    for key, rejects in rejects_of(judged, list(table.columns)).items():
        overruled[key] = broken_after_publication(rejects)

    verdicts = audit(table.declared, table.rules, batch, evidence)
    return {key: (overruled.get(key, schema), *rest) for key, (schema, *rest) in verdicts.items()}
