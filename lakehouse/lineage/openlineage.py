"""Releases as OpenLineage run events: a job for each table, and a run for each build of it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from uuid import NAMESPACE_URL, uuid5

from openlineage.client import OpenLineageClient, event_v2
from openlineage.client import facet_v2 as facets
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.transport import Transport
from openlineage.client.transport.file import FileConfig, FileTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport

from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.lineage.columns.origin import Origin
from lakehouse.lineage.columns.project import origins
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult

_PRODUCER = "urn:lakehouse"
_TIMEOUT = 3  # seconds
_SUBTYPES = {"key": "FILTER", "group": "GROUP_BY"}  # any other role is its own name in capitals


def send(workspace: Workspace, target: str, releases: list[Release]) -> None:
    """Send the events of some releases to a URL or a file.

    With the target "env", the client configures itself from its own environment variables.
    """
    logging.getLogger("openlineage").setLevel(logging.ERROR)
    event_v2.set_producer(_PRODUCER)
    client = OpenLineageClient(transport=None if target == "env" else _transport(target))
    try:
        for release in releases:
            results = release.manifest.check_results()
            for name in workspace.tables:
                if name in release.manifest.built or name in release.manifest.held:
                    own = [result for result in results if result.table == name]
                    for event in _Build(workspace, release, workspace.tables[name], own).events():
                        client.emit(event)
    finally:
        client.close(_TIMEOUT)


def _transport(target: str) -> Transport:
    if urlsplit(target).scheme in ("http", "https"):
        return HttpTransport(HttpConfig(target, timeout=_TIMEOUT, retry={"total": 0}))
    return FileTransport(FileConfig(target, append=True))


@dataclass(frozen=True)
class _Build:
    """The build of one table in one release, which OpenLineage calls a run."""

    workspace: Workspace
    release: Release
    table: CompiledTable
    results: list[CheckResult]

    def events(self) -> Iterator[RunEvent]:
        """Yield a START event, then COMPLETE, or FAIL if any partition was held."""
        manifest, project, name = self.release.manifest, self.workspace.project, self.table.name
        assert manifest.published_at is not None
        sql, usage = self.table.declared.sql, manifest.usage.get(name)
        job_facets: dict[str, Any] = {"sql": facets.sql_job.SQLJobFacet(sql)} if sql else {}
        job = Job(project.name or "lakehouse", name, job_facets)
        parents = project.parents(name)
        inputs = [InputDataset(*self._identity(p), facets=self._facets(p)) for p in parents]
        event = partial(RunEvent, job=job, inputs=inputs)
        run_id = str(uuid5(NAMESPACE_URL, f"{manifest.run_id}/{manifest.release}/{name}"))
        started_at = manifest.published_at - timedelta(seconds=usage.seconds if usage else 0)
        yield event(eventType=RunState.START, eventTime=started_at.isoformat(), run=Run(run_id))

        state, run = RunState.COMPLETE, Run(run_id)
        if held := manifest.held.get(name):
            message = f"Held: {', '.join(map(str, held))}"
            error = facets.error_message_run.ErrorMessageRunFacet(message, "python")
            state, run = RunState.FAIL, Run(run_id, {"errorMessage": error})
        ended_at = manifest.published_at.isoformat()
        yield event(eventType=state, eventTime=ended_at, run=run, outputs=[self._output()])

    def _identity(self, table: str) -> tuple[str, str]:
        """Return a dataset's namespace and name, which the specification bases on its location."""
        url = self.release.store.url(table_folder(table))
        if (place := urlsplit(url)).scheme == "s3":
            return f"s3://{place.netloc}", place.path.lstrip("/")
        return "file", url

    def _facets(self, table: str) -> dict[str, Any]:
        """Return the schema and version facets, which both inputs and outputs have."""
        schema, columns = facets.schema_dataset, self.workspace.tables[table].dictionary
        fields = [schema.SchemaDatasetFacetFields(c.name, c.type, c.description) for c in columns]
        header = self.release.manifest.tables.get(table)
        number = str(header.release if header else 0)
        version = facets.dataset_version_dataset.DatasetVersionDatasetFacet(number)
        return {"schema": schema.SchemaDatasetFacet(fields), "version": version}

    def _output(self) -> OutputDataset:
        name, lineage = self.table.name, facets.column_lineage_dataset
        known = {
            column: lineage.Fields(self._input_fields(origin))
            for column, origin in origins(self.table, self.workspace.tables).items()
            if not origin.unknown and column in self.table.columns
        }
        own = self._facets(name)
        own["columnLineage"] = lineage.ColumnLineageDatasetFacet(known)
        own["dataQualityAssertions"] = _assertions(self.results)
        built = self.release.manifest.built.get(name, ())
        rows = self.release.table(name).rows(self.release.store, built)
        facet = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
        stats = facet(rows.row_count, sum(file.size for file in rows.files), len(rows.files))
        namespace, path = self._identity(name)
        return OutputDataset(namespace, path, facets=own, outputFacets={"outputStatistics": stats})

    def _input_fields(self, origin: Origin) -> list[Any]:
        lineage = facets.column_lineage_dataset
        ways = {column: [lineage.Transformation("DIRECT")] for column in sorted(origin.feeds)}
        indirect = {(column, _SUBTYPES.get(role, role.upper())) for column, role in origin.steers}
        for column, subtype in sorted(indirect):
            ways.setdefault(column, []).append(lineage.Transformation("INDIRECT", subtype))
        return [lineage.InputField(*self._identity(c.table), c.name, ways[c]) for c in ways]


def _assertions(results: list[CheckResult]) -> Any:
    """Return a facet with an assertion for each measured check, from its worst partition."""
    measured = (result.verdict for result in results if result.verdict.passed is not None)
    worst = {verdict.check: verdict for verdict in sorted(measured, key=lambda v: v.failed)}
    quality = facets.data_quality_assertions_dataset
    assertions = [
        quality.Assertion(
            name,
            success=not verdict.failed,
            severity="error" if verdict.blocking else "warn",
            description=verdict.message or None,
            expected=None if verdict.threshold is None else f"<= {verdict.threshold:g}",
            actual=None if verdict.observed is None else f"{verdict.observed:g}",
        )
        for name, verdict in worst.items()
    ]
    return quality.DataQualityAssertionsDatasetFacet(assertions)
