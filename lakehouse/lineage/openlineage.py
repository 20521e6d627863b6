"""Releases as OpenLineage run events: a job for each table, and a run for each build of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from uuid import NAMESPACE_URL, uuid5

from openlineage.client import event_v2
from openlineage.client import facet_v2 as facets
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState

from lakehouse.engine.compile.lineage.origin import Origin
from lakehouse.engine.compile.lineage.origins import origins
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.installation import BUCKET_EXTRAS
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult

_PRODUCER = "urn:lakehouse"

_SUBTYPES = {"key": "FILTER", "group": "GROUP_BY"}  # any other role is its own name in capitals


def events_of(workspace: Workspace, release: Release) -> Iterator[RunEvent]:
    """Yield the events of each table that a release built or held."""
    event_v2.set_producer(_PRODUCER)
    results = release.manifest.check_results()
    for name in workspace.tables:
        if name in release.manifest.built or name in release.manifest.held:
            own = [result for result in results if result.table == name]
            yield from _Build(workspace, release, workspace.tables[name], own).events()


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
        yield from self._check_events(job, ended_at)

    def _check_events(self, build: Job, at: str) -> Iterator[RunEvent]:
        """Yield a run of the table's checks. The specification has assertions only on an input."""
        manifest, name = self.release.manifest, self.table.name
        run = Run(str(uuid5(NAMESPACE_URL, f"{manifest.run_id}/{manifest.release}/{name}/checks")))
        event = partial(RunEvent, eventTime=at, run=run, job=Job(build.namespace, f"{name}.checks"))
        checked = partial(InputDataset, *self._identity(name))
        yield event(eventType=RunState.START, inputs=[checked()])
        state = RunState.FAIL if any(r.verdict.blocks for r in self.results) else RunState.COMPLETE
        quality = {"dataQualityAssertions": _assertions(self.results)}
        yield event(eventType=state, inputs=[checked(inputFacets=quality)])

    def _identity(self, table: str) -> tuple[str, str]:
        """Return a dataset's namespace and name, which the specification bases on its location."""
        url = self.release.store.url(table_folder(table))
        if (place := urlsplit(url)).scheme in BUCKET_EXTRAS:
            return f"{place.scheme}://{place.netloc}", place.path.lstrip("/")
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

        built = self.release.manifest.built.get(name, ())
        rows = self.release.table(name).rows(self.release.store, built)
        facet = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
        size = sum(file.own_size for file in rows.files)
        stats = facet(rows.row_count, size, len({file.path for file in rows.files}))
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
