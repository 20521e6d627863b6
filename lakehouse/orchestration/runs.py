"""The body of a Dagster run, which turns a selection into a scope and calls the engine."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.build import BuildResult, build
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.lineage.emit import emit_openlineage
from lakehouse.operations.check import check, check_and_diagnose
from lakehouse.orchestration.asset_checks import by_check, outcome, worst
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.branches import refuse_production_instance
from lakehouse.orchestration.changes import report_changes
from lakehouse.orchestration.compat.private import awaited_assets
from lakehouse.orchestration.events import Reporter
from lakehouse.orchestration.job import MEASURING_JOB, fail_on, listed, plain_failures
from lakehouse.orchestration.keys import asset_key, prefixed, table_name
from lakehouse.orchestration.run_report import VerdictsByKey
from lakehouse.orchestration.run_tags import read_bookmark
from lakehouse.storage.records import CheckResult
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey, Period
from lakehouse.tables.verdict import Verdict


@dataclass
class _Findings:
    """The verdicts and problems that a run has collected so far."""

    verdicts: dict[str, dict[PartitionKey, Sequence[Verdict]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def run_assets(context: dg.AssetExecutionContext, workspace: Workspace) -> Iterator[Any]:
    """Build the selected assets, and check those of which only the checks are selected."""
    to_build = {table_name(key) for key in context.selected_asset_keys}
    to_check = {table_name(key.asset_key) for key in context.selected_asset_check_keys} - to_build
    reporter = Reporter(context.op_execution_context, workspace.project.key_prefix)
    found = _Findings()
    with plain_failures():
        refuse_production_instance(context.instance, workspace)
        period = _period(context, workspace, to_build | to_check)
        select = workspace.project.select
        result = BuildResult("")
        requested: dict[str, set[PartitionKey]] = {}
        if to_build:
            scope = Scope(select(to_build), period)
            result, requested = _build(context, workspace, scope, found)
        if to_check:
            _check(workspace, Scope(select(to_check), period), found)
        recorded = read_bookmark(context.instance, bookmark_key(workspace))
        report = report_changes(workspace, recorded, result, requested)
        if not report.problems:
            # A user's step waits for an output. It marks the whole range; each day's event follows.
            assets = (asset_key(name, report.prefix) for name in requested)
            awaited = awaited_assets(context)
            yield from (dg.MaterializeResult(asset_key=key) for key in assets if key in awaited)
        yield from reporter.changes(report)
        for name in to_check & found.verdicts.keys():
            own = {key: each for key, each in found.verdicts[name].items() if key != TABLE_WIDE}
            yield from reporter.evaluations(name, own)
    for key in context.selected_asset_check_keys:
        name = table_name(key.asset_key)
        for summary in _summary(key, found.verdicts.get(name, {})):
            # Dagster cannot take a result for an asset that a run with no range does not build.
            is_refused = name in to_check and period == Period()
            yield reporter.as_evaluation(name, summary) if is_refused else summary
    yield from reporter.standing(report)
    fail_on([*report.problems, *found.problems], is_transient=report.is_transient)


def _build(
    context: dg.AssetExecutionContext, workspace: Workspace, scope: Scope, found: _Findings
) -> tuple[BuildResult, dict[str, set[PartitionKey]]]:
    """Build a scope, and return the result with the partitions that were asked for."""
    result = emit_openlineage(workspace, build(workspace, scope, run_id=context.run.run_id))
    release = workspace.current_release()
    requested = {}
    for name in scope.tables:
        state, grain = release.table(name), workspace.project.tables[name].grain
        requested[name] = set(workspace.calendar(release).partitioning(grain).within(scope.period))
        found.verdicts[name] = {key: state.partition(key).verdicts for key in requested[name]}
    for name, verdicts in _by_partition(audit_release(workspace, release, scope.tables)).items():
        found.verdicts[name] |= verdicts
    return result, requested


def _check(workspace: Workspace, scope: Scope, found: _Findings) -> None:
    report = check(workspace, scope)
    if not report.passed():
        found.problems += report.problems
    found.verdicts |= {name: dict(own) for name, own in _by_partition(report.results).items()}


def _shown_as_failed(reporter: Reporter, workspace: Workspace) -> dict[str, set[PartitionKey]]:
    """Return each table's partitions that Dagster shows as failed."""
    calendar = workspace.calendar(workspace.current_release())
    failed = {}
    for name, table in workspace.project.tables.items():
        shown = reporter.statuses(name, table.grain, calendar)
        failed[name] = {key for key, status in shown.items() if status == "FAILED"}
    return failed


def measuring_job(workspace: Workspace) -> dg.JobDefinition:
    """Return the job that records each table's state and time-based clauses. It reads no rows."""
    prefix = workspace.project.key_prefix

    @dg.op(name=prefixed("measure_each_table", prefix), out={})
    def measure(context: dg.OpExecutionContext) -> Iterator[Any]:
        reporter = Reporter(context, prefix)
        with plain_failures():
            refuse_production_instance(context.instance, workspace)
            # Dagster is read before the lake, or a partition held in between would turn green.
            recorded = read_bookmark(context.instance, bookmark_key(workspace))
            failed = _shown_as_failed(reporter, workspace)
            everything = Scope(tuple(workspace.tables))
            checked, diagnosis = check_and_diagnose(workspace, everything, rows=False)
            # A run that was killed leaves good partitions shown as failed.
            good = {name: keys - diagnosis.marks[name].keys() for name, keys in failed.items()}
            report = report_changes(workspace, recorded, BuildResult(""), good, diagnosis)
        yield from reporter.changes(report)
        for name, verdicts in _by_partition(checked.results).items():
            yield from reporter.evaluations(name, verdicts)
        yield from reporter.standing(report)

    @dg.job(
        name=prefixed(MEASURING_JOB, prefix),
        description="Records each table's state, and the clauses that go by the clock.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        measure()

    return job


def _period(context: dg.AssetExecutionContext, workspace: Workspace, tables: Set[str]) -> Period:
    """Return the period of a run's partition range, or all time if it has none."""
    grains = {workspace.project.tables[name].grain for name in tables} - {None}
    tags = context.run.tags
    single = tags.get("dagster/partition")
    first = tags.get("dagster/asset_partition_range_start", single)
    last = tags.get("dagster/asset_partition_range_end", single)
    if not grains or not first or not last:
        return Period()
    if len(grains) > 1:
        raise UsageError("A partition range has one grain. Select tables that share it.")
    calendar = workspace.calendar(workspace.current_release())
    partitioning = calendar.partitioning(grains.pop())
    periods = {str(key): partitioning.period(key) for key in partitioning.keys}
    for text in (first, last):
        if text not in periods:
            raise UsageError(f"{text} is outside the calendar, {calendar}.", value=text)
    if periods[last].start < periods[first].start:
        raise UsageError(f"The range {first}...{last} is reversed. Swap its ends.")
    return Period(periods[first].start, periods[last].end)


def _summary(key: dg.AssetCheckKey, verdicts: VerdictsByKey) -> Iterator[dg.AssetCheckResult]:
    """Yield a check's result for the whole run, with the evidence of its worst failure."""
    own = {p: each for p in sorted(verdicts) if (each := by_check(verdicts[p], p).get(key.name))}
    if not own:
        return
    severest = worst(verdict for each in own.values() for verdict in each)
    found = outcome(next(each for each in own.values() if severest in each))
    if failed := [p for p, each in own.items() if p != TABLE_WIDE and worst(each).failed]:
        found["description"] = f"Failed on {listed(failed, ', ')}: {found['description']}"
    elif len(own) > 1:
        found["metadata"] = {"partitions": len(own)}
    yield dg.AssetCheckResult(asset_key=key.asset_key, check_name=key.name, **found)


def _by_partition(results: Iterable[CheckResult]) -> dict[str, dict[PartitionKey, list[Verdict]]]:
    """Group verdicts by table, and then by partition."""
    found: dict[str, dict[PartitionKey, list[Verdict]]] = {}
    for result in results:
        found.setdefault(result.table, {}).setdefault(result.partition, []).append(result.verdict)
    return found
