"""Trying one table on a few rows, for a user's tests. It is a real build, of a throwaway lake."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.conform import as_instant
from lakehouse.digests import digest
from lakehouse.engine.build import apply_change
from lakehouse.engine.compile.placement import assign_partitions, split_by_partition
from lakehouse.engine.compile.project import compiled
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.change import Change
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError, one_line, suggest
from lakehouse.settings import Settings
from lakehouse.sources.formats.rows import as_text
from lakehouse.storage.data.parquet import table_folder, write_rows
from lakehouse.storage.metadata.quarantine import quarantine_files
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Fingerprint, Partition, Timeline, Version
from lakehouse.tables.inputs import Input, Named, name_of
from lakehouse.tables.partitioning import WHOLE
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


_UNSET_FOR_A_TRIAL: dict[str, Any] = dict.fromkeys(
    ["folder", "database", "kafka", "changes", "dlt", "format", "records", "encoding"]
)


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
    project = compiled(project.with_table(table) if isinstance(table, Table) else project).project
    name, given = name_of(table), {name_of(key): rows for key, rows in inputs.items()}
    if (declared := project.models.get(name)) is None:
        raise UsageError(f"The project builds no table {name}. {suggest(name, project.tables)}")
    reads = [*declared.reads, *map(Input, set(declared.contract.dimensions.values()) - {name})]
    known = [read.name for read in reads]
    for other in given:
        if other not in known:
            raise UsageError(f"{name} does not read {other}. {suggest(other, known)}")
    with TemporaryDirectory(prefix="lakehouse-") as home:
        for source in map(project.sources.__getitem__, declared.sources):
            source = replace(source, files="*", **_UNSET_FOR_A_TRIAL)
            project = project.with_table(source)
            _land(Path(home), source, given.get(source.name, []))
        workspace = Workspace(project, Settings.model_construct(home=Path(home)))

        def stand_ins(empty: Release) -> Change:
            others = (read for read in reads if read.name not in declared.sources)
            states = {r.name: _stand_in(workspace, empty, r, given.get(r.name, [])) for r in others}
            return Change(tables=states)

        apply_change(workspace, stand_ins, Scope((*declared.sources, name)))
        release = workspace.published_release()
        state = release.table(name)
        rows = state.rows(release.store).lazy().collect()
        rejects = quarantine_files(release).lazy().filter(table_name=name, outcome="quarantined")
        verdicts = [
            (str(key), v.check, v.passed, v.observed, v.threshold, v.message)
            for key in sorted({*state.filled, *state.holds})
            for v in state.partition(key).verdicts
        ]
        return Trial(
            rows.sort(name for name, kind in rows.schema.items() if not kind.is_nested()),
            pl.DataFrame(verdicts, _VERDICTS, orient="row"),
            rejects.sort("line").select("line", "reason", "raw").collect(),
            {str(key): hold.reason for key, hold in state.holds.items()},
        )


def _land(home: Path, source: Source, rows: Rows) -> None:
    folder = home / "landing" / source.path
    folder.mkdir(parents=True)
    records = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
    lines = (
        json.dumps({**dict.fromkeys(source.columns), **row}, default=as_text) for row in records
    )
    (folder / "trial.jsonl").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _stand_in(workspace: Workspace, empty: Release, read: Input, given: Rows) -> TableState:
    """Write rows for an input, and return records as if it had published them."""
    table, calendar = workspace.tables.model(read.name), workspace.calendar(empty)
    rows = _typed(given, table.columns_for(read), calendar.zone, read.name)
    blank = Fingerprint("", "", "")
    versions = dict.fromkeys(calendar.partitioning(table.grain).keys, Version(blank))
    assigned = assign_partitions(rows, table.declared, calendar.zone)
    for key, part in split_by_partition(assigned).items():
        if key not in versions:
            problem = f"A row of {read.name} is for {key}, outside the calendar, {calendar}."
            raise UsageError(problem, table=read.name, value=str(key))
        folder, own = table_folder(read.name), part.select(rows.columns)
        file = write_rows(empty.store, folder, own)
        versions[key] = Version(blank, digest(own), (file,))
        if read.window == "as_known":
            hours = ((cast(datetime, own["known_from"].min()), digest(own)),)
            versions[WHOLE] = Version(blank, timeline=Timeline(file, hours))
    return TableState(table.header, {key: Partition(key, versions[key]) for key in versions})


def _typed(given: Rows, columns: Columns, zone: ZoneInfo, table: str) -> pl.DataFrame:
    rows = pl.DataFrame(given, infer_schema_length=None)
    for name in rows.columns:
        if name not in columns:
            problem = f"{table} has no column {name}. {suggest(name, columns)}"
            raise UsageError(problem, table=table, column=name)
    typed = []
    for name, kind in columns.items():
        column = rows.get_column(name, default=pl.Series(name, [None] * rows.height, kind))
        try:
            if column.dtype == pl.String and kind.is_temporal():
                column = column.str.to_datetime() if kind == INSTANT else column.str.to_date()
            typed.append(as_instant(column, zone) if kind == INSTANT else column.cast(kind))
        except pl.exceptions.PolarsError as error:
            problem = f"{table}.{name} cannot hold what it is given: {one_line(error)}"
            raise UsageError(problem, table=table, column=name) from error
    return pl.DataFrame(typed)
