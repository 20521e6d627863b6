"""The schedules, the `health` sensor, and the build of whatever is stale."""

from dataclasses import replace
from functools import partial

import dagster as dg

from lakehouse.diagnosis import Diagnosis
from lakehouse.engine.build import build
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.hashing import hash_of
from lakehouse.lineage.emit import emit_openlineage
from lakehouse.monitoring.monitor import monitor
from lakehouse.monitoring.probes import probe
from lakehouse.orchestration.asset_checks import outcome
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.branches import refuse_production_instance
from lakehouse.orchestration.changes import report_changes
from lakehouse.orchestration.compat.daemon import daemon_alive
from lakehouse.orchestration.compat.private import last_evaluations
from lakehouse.orchestration.keys import asset_key, prefixed
from lakehouse.orchestration.landing import is_stale, settling_time
from lakehouse.orchestration.run_report import RunReport
from lakehouse.orchestration.run_tags import read_bookmark
from lakehouse.orchestration.state_check import STATE, state_verdict
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.files import new_files


def build_stale(workspace: Workspace, context: dg.OpExecutionContext) -> RunReport:
    """Build whatever is stale, and return the report for Dagster.

    A partition that an earlier run held does not fail this one.
    """
    refuse_production_instance(context.instance, workspace)
    scope = Scope(tuple(workspace.tables), quiet_for=settling_time(context.run))
    result = emit_openlineage(workspace, build(workspace, scope, run_id=context.run_id))
    manifests = [workspace.log.release(number).manifest for number in result.releases]
    held = {}
    for name, keys in result.held.items():
        held_now = {key for manifest in manifests for key in manifest.held.get(name, ())}
        if own := tuple(key for key in keys if key in held_now):
            held[name] = own
    blocked = [c for manifest in manifests for c in manifest.check_results() if c.verdict.blocks]
    failed = tuple(check for check in result.failed if check in blocked)
    result = replace(result, held=held, failed=failed)
    recorded = read_bookmark(context.instance, bookmark_key(workspace))
    return report_changes(workspace, recorded, result, {})


def nightly(
    workspace: Workspace, job: dg.JobDefinition, cron: str, *, running: bool
) -> dg.ScheduleDefinition:
    """Return the schedule that builds whatever is stale. It skips a run that has no work."""

    @dg.schedule(
        name=prefixed("nightly", workspace.project.key_prefix),
        job=job,
        cron_schedule=cron,
        execution_timezone=workspace.project.zone.key,
        default_status=dg.DefaultScheduleStatus["RUNNING" if running else "STOPPED"],
        description="Builds whatever is stale, however old.",
    )
    def schedule() -> dg.RunRequest | dg.SkipReason:
        if workspace.settings.env or _has_work(workspace):
            return dg.RunRequest()
        return dg.SkipReason("Nothing is stale, apart from any held partition.")

    return schedule


def hourly(workspace: Workspace, job: dg.JobDefinition, *, running: bool) -> dg.ScheduleDefinition:
    """Return the schedule that measures the contracts each hour."""

    @dg.schedule(
        name=prefixed("contracts", workspace.project.key_prefix),
        job=job,
        cron_schedule="30 * * * *",
        execution_timezone=workspace.project.zone.key,
        default_status=dg.DefaultScheduleStatus["RUNNING" if running else "STOPPED"],
        description="Finds a table that has gone stale because nothing is building.",
    )
    def schedule() -> dg.RunRequest | dg.SkipReason:
        is_published = workspace.current_release().number
        return dg.RunRequest() if is_published else dg.SkipReason("Nothing is published yet.")

    return schedule


def health(workspace: Workspace, job: dg.JobDefinition, *, running: bool) -> dg.SensorDefinition:
    """Return the sensor that monitors the lake, and runs `job` if Dagster shows another state."""

    @dg.sensor(
        name=prefixed("health", workspace.project.key_prefix),
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus["RUNNING" if running else "STOPPED"],
        description="Runs the probes, counts the objectives, sends alerts and updates the states.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        found = monitor(workspace, probe(workspace, partial(daemon_alive, context.instance)))
        difference = _states_not_shown(context.instance, found.diagnosis)
        if difference and difference != context.cursor:
            context.update_cursor(difference)
            return dg.RunRequest()
        if found.undelivered:
            raise dg.Failure("An alert could not be sent. See LAKEHOUSE_ALERTS.")
        broken = [f"not {p.name}" for p in found.probes if p.ok is False]
        problems = [alert.key for alert in found.firing] + broken
        return dg.SkipReason("; ".join(problems) or "All is well.")

    return sensor


def _states_not_shown(instance: dg.DagsterInstance, diagnosis: Diagnosis) -> str:
    """Return a hash of how the `state` checks differ from a diagnosis, or "" if they do not."""
    project = diagnosis.project
    different = []
    published = project.tables.keys() & diagnosis.release.manifest.tables.keys()
    keys = {dg.AssetCheckKey(asset_key(n, project.key_prefix), STATE): n for n in sorted(published)}
    evaluations = last_evaluations(instance, list(keys))
    for key, name in keys.items():
        number, shown = evaluations.get(key, (0, None))
        wanted = outcome([state_verdict(diagnosis, name)])["description"]
        if shown is None or shown.description != wanted:
            different.append((number, wanted))
    return hash_of(different) if different else ""


def _has_work(workspace: Workspace) -> bool:
    """Return whether a build may have work. No delivery is read, as a schedule has one minute."""
    release = workspace.current_release()
    for name, source in workspace.project.sources.items():
        connector = connector_for(source, workspace.settings)
        known = release.table(name).deliveries.values()
        if connector.list_every is None or any(new_files(connector.list_files(), known)):
            return True
    return is_stale(workspace)
