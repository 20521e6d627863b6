"""Judging published rows again, as they are on disk. Nothing is built."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse.contracts.checks import SCHEMA, Evidence, audit, broken_after_publication
from lakehouse.contracts.rules import reasons
from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.context import Context, batches, in_parallel
from lakehouse.engine.produce import FromLedger, rejects_of
from lakehouse.errors import one_line
from lakehouse.hashing import digest
from lakehouse.storage.meta import EXCEPTIONS
from lakehouse.storage.parquet import FileSet
from lakehouse.storage.records import Version
from lakehouse.storage.types import layout_of
from lakehouse.tables.verdict import Verdict

Verdicts = tuple[Verdict, ...]


def recheck(context: Context, table: Compiled, keys: Sequence[str]) -> Iterator[Verdicts]:
    """The verdicts on each of these published partitions, in order."""
    published = context.draft.table(table.name).published
    if isinstance(table, CompiledSource):
        yield from (published[key].verdicts for key in keys)
        return
    fed = FromLedger(context, table) if table.declared.source else None
    done = 0
    for batch in batches(keys, lambda key: published[key].rows, context.batch_rows):
        if fed:
            evidence = fed.evidence(batch, fed.ledger.exceptions(batch))
        else:
            evidence = {key: _recorded_evidence(context, published[key]) for key in batch}
        cases = [(published[key], evidence[key]) for key in batch]
        yield from in_parallel(lambda case: _judge(context, table, *case), cases)
        done += len(batch)
        context.progress(f"{table.name}: checks", done, len(keys))


def _recorded_evidence(context: Context, version: Version) -> Evidence:
    files = (version.rejects,) if version.rejects else ()
    rejects = FileSet(context.store, files, EXCEPTIONS).lazy().collect()
    return Evidence(version.rows + version.rejected, version.rejected, rejects)


def _judge(
    context: Context, table: CompiledTable, version: Version, evidence: Evidence
) -> Verdicts:
    try:
        rows = FileSet(context.store, version.files, table.columns).lazy().collect()
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        return (SCHEMA.failure(f"its published rows cannot be read: {one_line(error)}"),)
    schema, *others = audit(table.declared, table.rules, rows, evidence)

    judged = rows
    if table.declared.books_corrections:  # a reversal is negative on purpose
        judged = rows.filter(pl.col("correction").ne_missing("reversal"))
    as_written = all(file.layout == layout_of(table.columns) for file in version.files)
    if broken := table.rules.broken_by(judged):
        rejects = rejects_of(judged.with_columns(_reason=reasons(broken)), rows.columns)
        schema = broken_after_publication(rejects)
    elif as_written and version.recipe.code == table.code and digest(rows) != version.digest:
        schema = SCHEMA.failure("its rows are not those that were published. Build it with --force")
    return (schema, *others)
