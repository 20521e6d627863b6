"""The body of a Dagster run, which turns a selection into a scope and calls the engine."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.build import build
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.lineage.emit import emit_openlineage
from lakehouse.operations.check import check
from lakehouse.orchestration.asset_checks import by_check, outcome, worst
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.changes import report_changes
from lakehouse.orchestration.compat.private import awaited_assets
from lakehouse.orchestration.events import Reporter
from lakehouse.orchestration.job import fail_on, listed, plain_failures
from lakehouse.orchestration.keys import asset_key, prefixed, table_name
from lakehouse.orchestration.run_report import VerdictsByKey
from lakehouse.orchestration.run_tags import read_bookmark
from lakehouse.storage.records import CheckResult
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey, Period
from lakehouse.tables.verdict import Verdict

RETRIES = dg.RetryPolicy(max_retries=3, delay=10, backoff=dg.Backoff.EXPONENTIAL)


@dataclass
class _Findings:
    """The verdicts and problems that a run has collected so far."""

    verdicts: dict[str, dict[PartitionKey, Sequence[Verdict]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    is_transient: bool = False


def run_assets(context: dg.AssetExecutionContext, workspace: Workspace) -> Iterator[Any]:
    """Build the selected assets, and check those of which only the checks are selected."""
    to_build = {table_name(key) for key in context.selected_asset_keys}
    to_check = {table_name(key.asset_key) for key in context.selected_asset_check_keys} - to_build
    reporter = Reporter(context.op_execution_context, workspace.project.key_prefix)
    found = _Findings()
    with plain_failures():
        period = _period(context, workspace, to_build | to_check)
        select = workspace.project.select
        if to_build:
            yield from _build(context, workspace, Scope(select(to_build), period), found)
        if to_check:
            yield from _check(reporter, workspace, Scope(select(to_check), period), found)
    for key in context.selected_asset_check_keys:
        yield from _summary(key, found.verdicts.get(table_name(key.asset_key), {}))
    fail_on(found.problems, is_transient=found.is_transient)


def _build(
    context: dg.AssetExecutionContext, workspace: Workspace, scope: Scope, found: _Findings
) -> Iterator[Any]:
    result = emit_openlineage(workspace, build(workspace, scope, run_id=context.run.run_id))
    found.problems += result.problems
    found.is_transient = bool(result.outages)
    release, requested = workspace.current_release(), {}
    for name in scope.tables:
        state, grain = release.table(name), workspace.project.tables[name].grain
        requested[name] = set(workspace.calendar(release).partitioning(grain).within(scope.period))
        found.verdicts[name] = {key: state.partition(key).verdicts for key in requested[name]}
        # A run must not end well without a partition that it was asked for.
        for key in result.rolled_back.get(name, ()):
            if key in requested[name] and key not in state.published:
                found.problems.append(f"{name} {key} is rolled back. Build it with --force.")
    for name, verdicts in _by_partition(audit_release(workspace, release, scope.tables)).items():
        found.verdicts[name] |= verdicts
    if not found.problems:
        # A user's step waits for an output. It marks the whole range; each day's event follows.
        awaited = awaited_assets(context)
        assets = (asset_key(name, workspace.project.key_prefix) for name in scope.tables)
        yield from (dg.MaterializeResult(asset_key=key) for key in assets if key in awaited)
    recorded = read_bookmark(context.instance, bookmark_key(workspace))
    report = report_changes(workspace, release, recorded, result, requested)
    yield from Reporter(context.op_execution_context, report.prefix).events(report)


def _check(
    reporter: Reporter, workspace: Workspace, scope: Scope, found: _Findings
) -> Iterator[Any]:
    report = check(workspace, scope)
    found.problems += [] if report.passed() else report.problems
    for name, verdicts in _by_partition(report.results).items():
        found.verdicts[name] = dict(verdicts)
        partitioned = {key: own for key, own in verdicts.items() if key != TABLE_WIDE}
        yield from reporter.evaluations(name, partitioned)


def measuring_job(workspace: Workspace) -> dg.JobDefinition:
    """Return the job that measures each table's time-based clauses, without reading rows."""
    prefix = workspace.project.key_prefix

    @dg.op(name=prefixed("measure_each_table", prefix), out={})
    def measure(context: dg.OpExecutionContext) -> Iterator[Any]:
        with plain_failures():
            report = check(workspace, Scope(tuple(workspace.tables)), rows=False)
        for name, verdicts in _by_partition(report.results).items():
            yield from Reporter(context, prefix).evaluations(name, verdicts)

    @dg.job(
        name=prefixed("measure_contracts", prefix),
        description="Measures freshness and the other clauses that go by the clock.",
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
