"""Making a project's declarations from its translation."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import ClassVar

import msgspec
import pandera.polars as pa

from lakehouse.errors import DeclarationError, FileLine
from lakehouse.projects.dbt.translation import Model, Translation
from lakehouse.projects.folder import settings_file
from lakehouse.projects.folder.loader import Folder
from lakehouse.quoting import qualified
from lakehouse.tables.contract import Contract
from lakehouse.tables.durations import parse_day
from lakehouse.tables.extract import Extract
from lakehouse.tables.faults import declaring_at
from lakehouse.tables.project import Project
from lakehouse.tables.source import Column, Source
from lakehouse.tables.subjects import Link
from lakehouse.tables.table import Table
from lakehouse.tables.table_test import TableTest
from lakehouse.tables.view import View

RECORD = "dbt.json"  # a translation, among the files that a release keeps


@dataclass(frozen=True, eq=False, kw_only=True)
class DbtTable(Table):
    """A table that must equal dbt's."""

    model: Model
    is_imported: ClassVar[bool] = True

    @property
    def nickname(self) -> str:
        return self.model.nickname or super().nickname

    @property
    def tests(self) -> Sequence[TableTest]:
        return self.model.tests


@dataclass(frozen=True, eq=False, kw_only=True)
class _ExtractSource(Source):
    """A source that DuckDB reads. It has no partitions, since most days bring nothing."""

    extract: Extract  # type: ignore[misc]
    grain = None

    @property
    def nickname(self) -> str:
        return self.name  # its short name is that of the table which reads it


class _DbtView(View):
    is_imported = True


def declare(translation: Translation, start: date, own: Folder | None) -> Project:
    """Return the project, with a calendar that begins by a day. `own` adds a folder's tables."""
    read = {name for model in translation.models.values() for name in model.inputs}
    extracts = translation.extracts.items()
    views = [_DbtView(n, sql=f"FROM {qualified(table)}") for n, table in translation.views.items()]
    declared: list[Table | Source | View] = [
        *(_source(name, extract, translation) for name, extract in extracts if name in read),
        *map(_table, translation.models.values()),
        *views,
    ]
    files = {RECORD: msgspec.json.encode(translation)}
    if own is None:
        project = Project(declared, start=start, timezone=translation.zone, name=translation.name)
        return project.loaded_from(RECORD, files, None)
    declared += own.declarations()
    with own.settings() as given:
        if given.get("timezone", translation.zone) != translation.zone:
            problem = f"dbt's profile has the time zone {translation.zone}. Use that timezone."
            raise DeclarationError("Project", problem)
        start = min(start, parse_day(given["start"], "Project", "start"))
        settings = {"name": translation.name, **given, "timezone": translation.zone, "start": start}
        return Project(declared, **settings).loaded_from(RECORD, files | own.contents, own.path)


def declare_recorded(folder: Path) -> Project:
    """Return the project that a release was built with. The release has its calendar."""
    translation = msgspec.json.decode((folder / RECORD).read_bytes(), type=Translation)
    return declare(translation, date.min, Folder(folder) if settings_file(folder) else None)


def _source(name: str, extract: Extract, translation: Translation) -> Source:
    personal = translation.personal.get(name, ())
    columns = {
        n: Column(str, optional=extract.once, personal=n in personal) for n in extract.values
    }
    subjects = {
        kind: Link(column, *link) if link else column
        for kind, (column, *link) in translation.subjects.get(name, {}).items()
    }
    return _ExtractSource(name, columns=columns, extract=extract, cadence=None, subjects=subjects)


def _table(model: Model) -> Table:
    described = {
        name: pa.Column(
            nullable=True,
            description=model.columns.get(name),
            metadata={"personal": model.personal[name]} if name in model.personal else None,
        )
        for name in {**model.columns, **model.personal}
    }
    contract = Contract(
        owner=model.owner,
        consumers=model.consumers,
        freshness=timedelta(minutes=model.freshness) if model.freshness else None,
        wait=True,  # as dbt skips what follows a failure
        volume=None,
        allow_personal=model.allows_personal,
        compatibility="backward" if model.has_contract else None,
        severity={"event_lag": "error"} if model.is_lateness_an_error else {},
    )
    with declaring_at(FileLine(model.file or "dbt_project.yml", 1)):
        return DbtTable(
            model.name,
            model=model,
            sql=model.sql,
            inputs=model.inputs,
            schema=pa.DataFrameSchema(described),
            grain=model.grain,
            partition_by=model.time if model.grain else None,
            event_time=None if model.grain else model.time,
            description=model.description,
            tags=model.tags,
            contract=contract,
        )
