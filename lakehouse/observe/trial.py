"""Trying one table on a few rows, for a user's tests. It is a real build, of a throwaway lake."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from lakehouse.contracts.conform import as_instant
from lakehouse.digests import digest
from lakehouse.engine.build import build
from lakehouse.engine.compiled import CompiledTable, offered
from lakehouse.engine.context import Context
from lakehouse.engine.placing import place, split
from lakehouse.engine.scope import Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import UsageError, one_line, suggest
from lakehouse.observe.quarantine import rejects
from lakehouse.settings import Settings
from lakehouse.sources.formats.rows import as_text
from lakehouse.storage.parquet import partition_folder, write_rows
from lakehouse.storage.records import Partition, Recipe, Timeline, Version
from lakehouse.tables.calendar import WHOLE
from lakehouse.tables.inputs import Input, Named, name_of
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, Columns

Rows = pl.DataFrame | Sequence[Mapping[str, Any]]
_VERDICTS = {
    **dict.fromkeys(["partition", "check"], pl.String),
    "passed": pl.Boolean,
    **dict.fromkeys(["observed", "threshold"], pl.Float64),
    "message": pl.String,
}


@dataclass(frozen=True)
class Trial:
    """What came of some rows.

    Attributes:
        rows: What would be published, so none of a held partition, in
            the order of its columns' values.
        verdicts: Each check on each partition that has rows or is held.
        quarantine: The rejected rows, with `line` (the first row is 1), `reason` and `raw`.
        held: The reason, by partition.
    """

    rows: pl.DataFrame
    verdicts: pl.DataFrame
    quarantine: pl.DataFrame
    held: dict[str, str]


def trial(project: Project, table: Named | str, inputs: Mapping[Any, Rows]) -> Trial:
    """Build one table from the given rows alone.

    Args:
        project: It gives the calendar, and any table that is named by its name alone.
        table: One of the project's, or a variant of one.
        inputs: Rows by table, as dicts or a Polars frame. Text does for dates and decimals. A
            source's rows are one delivery. An input that is left out is empty, and a column that
            is left out is null.
    """
    project = project.with_table(table) if isinstance(table, Table) else project
    name, given = name_of(table), {name_of(key): rows for key, rows in inputs.items()}
    if not isinstance(declared := project.tables.get(name), Table):
        raise UsageError(f"The project builds no table {name}. {suggest(name, project.tables)}")
    reads = [*declared.reads, *map(Input, set(declared.contract.dimensions.values()) - {name})]
    for other in given.keys() - {read.name for read in reads}:
        raise UsageError(f"{name} does not read {other}. {suggest(other, [r.name for r in reads])}")
    with TemporaryDirectory(prefix="lakehouse-") as home:
        if isinstance(source := project.tables.get(declared.source or ""), Source):
            source = replace(source, database=None, files="*", records=None, encoding=None)
            project = project.with_table(source)
            _land(Path(home), source, given.get(source.name, []))
        workspace = Workspace(project, Settings.model_construct(home=Path(home)))

        def amend(context: Context) -> None:
            for read in (read for read in reads if read.name != declared.source):
                _put(context, read, given.get(read.name, []))

        build(workspace, Scope((*filter(None, [declared.source]), name)), amend=amend)
        release = workspace.published_release()
        state = release.table(name)
        rows = state.rows(release.store).lazy().collect()
        parts = [
            p for p in state.partitions.values() if p.hold or (p.published and p.published.files)
        ]
        verdicts = [
            (part.key, v.check, v.passed, v.observed, v.threshold, v.message)
            for part in parts
            for v in part.verdicts
        ]
        return Trial(
            rows.sort(name for name, kind in rows.schema.items() if not kind.is_nested()),
            pl.DataFrame(verdicts, _VERDICTS, orient="row"),
            rejects(release, [name], ("", "~"), "").select("line", "reason", "raw"),
            {part.key: part.hold.reason for part in parts if part.hold},
        )


def _land(home: Path, source: Source, rows: Rows) -> None:
    folder = home / "landing" / source.path
    folder.mkdir(parents=True)
    records = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
    lines = (
        json.dumps({**dict.fromkeys(source.columns), **row}, default=as_text) for row in records
    )
    (folder / "trial.jsonl").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _put(context: Context, read: Input, given: Rows) -> None:
    """Stand rows in for an input, as if it had published them."""
    table, calendar = context.workspace.tables[read.name], context.calendar
    assert isinstance(table, CompiledTable)
    rows, recipe = _typed(given, offered(read, table), context, read.name), Recipe("", "", "")
    grid = calendar.grid(table.declared.grain)
    parts = split(place(rows, table.declared, calendar.zone))
    for key in parts.keys() - set(grid.keys):
        raise UsageError(f"A row of {read.name} is for {key}, outside the calendar, {calendar}.")
    versions = dict.fromkeys(grid.keys, Version(recipe))
    for key, part in parts.items():
        folder, own = partition_folder(read.name, table.header, key), part.select(rows.columns)
        file = write_rows(context.store, folder, own)
        versions[key] = Version(recipe, digest(own), (file,))
        if read.reach == "as_known":
            hours = ((own["known_from"].min(), digest(own)),)
            versions[WHOLE] = Version(recipe, timeline=Timeline(file, hours))  # type: ignore[arg-type]
    context.draft.describe(read.name, table.header)
    context.draft.put(read.name, [Partition(key, version) for key, version in versions.items()])


def _typed(given: Rows, columns: Columns, context: Context, table: str) -> pl.DataFrame:
    rows = (
        given if isinstance(given, pl.DataFrame) else pl.DataFrame(given, infer_schema_length=None)
    )
    for name in set(rows.columns) - {*columns}:
        raise UsageError(f"{table} has no column {name}. {suggest(name, columns)}")
    typed = []
    for name, kind in columns.items():
        column = rows.get_column(name, default=pl.Series(name, [None] * rows.height, kind))
        try:
            if column.dtype == pl.String and kind.is_temporal():
                column = column.str.to_datetime() if kind == INSTANT else column.str.to_date()
            typed.append(
                as_instant(column, context.calendar.zone) if kind == INSTANT else column.cast(kind)
            )
        except pl.exceptions.PolarsError as error:
            raise UsageError(
                f"{table}.{name} cannot hold what it is given: {one_line(error)}"
            ) from error
    return pl.DataFrame(typed)
