"""Making a project's declarations from its translation."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import ClassVar

import msgspec
import pandera.polars as pa

from lakehouse.errors import FileLine
from lakehouse.projects.dbt.translation import Model, Translation
from lakehouse.quoting import qualified
from lakehouse.tables.contract import Contract
from lakehouse.tables.extract import Extract
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source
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


def declare(translation: Translation, start: date) -> Project:
    """Return the project, with a calendar that begins on a day."""
    read = {name for model in translation.models.values() for name in model.inputs}
    sources = [
        _ExtractSource(name, columns=dict.fromkeys(each.values, str), extract=each, cadence=None)
        for name, each in translation.extracts.items()
        if name in read
    ]
    views = [_DbtView(n, sql=f"FROM {qualified(table)}") for n, table in translation.views.items()]
    declared: list[Table | Source | View] = [
        *sources,
        *map(_table, translation.models.values()),
        *views,
    ]
    project = Project(declared, start=start, timezone=translation.zone, name=translation.name)
    object.__setattr__(project, "module", RECORD)
    object.__setattr__(project, "recorded", {RECORD: msgspec.json.encode(translation)})
    return project


def declare_recorded(content: bytes) -> Project:
    """Return the project that a release was built with. The release has its calendar."""
    return declare(msgspec.json.decode(content, type=Translation), date.min)


def _table(model: Model) -> Table:
    described = {n: pa.Column(nullable=True, description=text) for n, text in model.columns.items()}
    contract = Contract(
        owner=model.owner,
        consumers=model.consumers,
        freshness=timedelta(minutes=model.freshness) if model.freshness else None,
        wait=True,  # as dbt skips what follows a failure
        volume=None,
        compatibility="backward" if model.has_contract else None,
        severity={"event_lag": "error"} if model.is_lateness_an_error else {},
    )
    table = DbtTable(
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
    object.__setattr__(table, "declared_at", FileLine(model.file or "dbt_project.yml", 1))
    return table
