"""Releases as OpenLineage run events: a job for each table, and a run for each build of it."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit
from uuid import NAMESPACE_URL, uuid5

from openlineage.client import OpenLineageClient, event_v2
from openlineage.client import facet_v2 as facets
from openlineage.client.event_v2 import OutputDataset
from openlineage.client.transport import Transport
from openlineage.client.transport.file import FileConfig, FileTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.lineage.columns.origin import Column, Origin
from lakehouse.lineage.columns.project import origins
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult

_PRODUCER = "urn:lakehouse"
_SECONDS = 3
_SUBTYPES = {
    "filter": "FILTER",
    "key": "FILTER",
    "join": "JOIN",
    "group": "GROUP_BY",
    "window": "WINDOW",
    "sort": "SORT",
}


def send(workspace: Workspace, target: str, releases: list[Release]) -> None:
    logging.getLogger("openlineage").setLevel(logging.ERROR)
    event_v2.set_producer(_PRODUCER)
    client = (
        OpenLineageClient() if target == "env" else OpenLineageClient(transport=_transport(target))
    )
    try:
        for release in releases:
            results = release.manifest.check_results()
            for table in workspace.tables:
                if table in release.manifest.built or table in release.manifest.held:
                    for event in _Run(workspace, release, table, results).events():
                        client.emit(event)
    finally:
        client.close(_SECONDS)


def _transport(target: str) -> Transport:
    if urlsplit(target).scheme in ("http", "https"):
        return HttpTransport(HttpConfig(target, timeout=_SECONDS, retry={"total": 0}))
    return FileTransport(FileConfig(target, append=True))


class _Run:
    def __init__(
        self, workspace: Workspace, release: Release, table: str, results: list[CheckResult]
    ) -> None:
        self._results = results
        self._workspace, self._release, self._name = workspace, release, table
        self._table = workspace.tables[table]

    def events(self) -> Iterator[event_v2.RunEvent]:
        manifest, name = self._release.manifest, self._name
        usage, held = manifest.usage.get(name), manifest.held.get(name)
        assert manifest.published_at is not None
        sql = self._table.declared.sql
        job = event_v2.Job(
            self._workspace.project.name or "lakehouse",
            name,
            {"sql": facets.sql_job.SQLJobFacet(sql)} if sql else {},
        )
        run_id = str(uuid5(NAMESPACE_URL, f"{manifest.run_id}/{manifest.release}/{name}"))
        inputs = [
            event_v2.InputDataset(*self._identity(parent), facets=self._facets(parent))
            for parent in self._workspace.project.parents(name)
        ]
        started_at = manifest.published_at - timedelta(seconds=usage.seconds if usage else 0)
        common: dict[str, Any] = {"job": job, "inputs": inputs}
        yield event_v2.RunEvent(
            eventType=event_v2.RunState.START,
            eventTime=started_at.isoformat(),
            run=event_v2.Run(run_id),
            **common,
        )
        error = facets.error_message_run.ErrorMessageRunFacet(
            f"Held: {', '.join(map(str, held or ()))}", "python"
        )
        yield event_v2.RunEvent(
            eventType=event_v2.RunState.FAIL if held else event_v2.RunState.COMPLETE,
            eventTime=manifest.published_at.isoformat(),
            run=event_v2.Run(run_id, {"errorMessage": error} if held else {}),
            outputs=[self._output()],
            **common,
        )

    def _identity(self, table: str) -> tuple[str, str]:
        """As the specification names a dataset: by where it is stored."""
        place = urlsplit(self._release.store.url(table_folder(table)))
        if place.scheme == "s3":
            return f"s3://{place.netloc}", place.path.lstrip("/")
        return "file", self._release.store.url(table_folder(table))

    def _facets(self, table: str) -> dict[str, Any]:
        schema = facets.schema_dataset
        fields = [
            schema.SchemaDatasetFacetFields(column.name, column.type, column.description)
            for column in self._workspace.tables[table].dictionary
        ]
        header = self._release.manifest.tables.get(table)
        version = facets.dataset_version_dataset.DatasetVersionDatasetFacet(
            str(header.release if header else 0)
        )
        return {"schema": schema.SchemaDatasetFacet(fields), "version": version}

    def _output(self) -> OutputDataset:
        manifest, name = self._release.manifest, self._name
        own = self._facets(name)
        known = {
            column: facets.column_lineage_dataset.Fields(self._input_fields(origin))
            for column, origin in origins(self._table, self._workspace.tables).items()
            if not origin.unknown and column in self._table.columns
        }
        own["columnLineage"] = facets.column_lineage_dataset.ColumnLineageDatasetFacet(known)
        assertions = _assertions([result for result in self._results if result.table == name])
        own["dataQualityAssertions"] = (
            facets.data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet(assertions)
        )
        files = (
            self._release.table(name).rows(self._release.store, manifest.built.get(name, ())).files
        )
        statistics = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
            sum(file.rows for file in files), sum(file.size for file in files), len(files)
        )
        return OutputDataset(
            *self._identity(name), facets=own, outputFacets={"outputStatistics": statistics}
        )

    def _input_fields(self, origin: Origin) -> list[Any]:
        lineage = facets.column_lineage_dataset
        found: dict[Column, list[Any]] = {
            c: [lineage.Transformation("DIRECT")] for c in sorted(origin.feeds)
        }
        for column, subtype in sorted(
            {(column, _SUBTYPES[role]) for column, role in origin.steers}
        ):
            found.setdefault(column, []).append(lineage.Transformation("INDIRECT", subtype))
        return [
            lineage.InputField(*self._identity(c.table), c.name, ways) for c, ways in found.items()
        ]


def _assertions(results: list[CheckResult]) -> list[Any]:
    """One for each check that was measured, by its worst partition."""
    measured = (result.verdict for result in results if result.verdict.passed is not None)
    worst = {verdict.check: verdict for verdict in sorted(measured, key=lambda v: v.failed)}
    return [
        facets.data_quality_assertions_dataset.Assertion(
            name,
            success=not verdict.failed,
            severity="error" if verdict.blocking else "warn",
            description=verdict.message or None,
            expected=None if verdict.threshold is None else f"<= {verdict.threshold:g}",
            actual=None if verdict.observed is None else f"{verdict.observed:g}",
        )
        for name, verdict in worst.items()
    ]
