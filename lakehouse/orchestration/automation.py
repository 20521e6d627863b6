"""The schedules and sensors, which build whatever is stale and measure the contracts."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

import dagster as dg

from lakehouse.engine.build import build, plan
from lakehouse.engine.scan import landed_files, new_files
from lakehouse.engine.scope import Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.hashing import hash_of
from lakehouse.observe.announce import announce
from lakehouse.observe.health.monitor import monitor
from lakehouse.observe.health.probes import probe
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.bulletin import Bulletin
from lakehouse.orchestration.daemon import daemon_alive
from lakehouse.orchestration.events import read_bookmark
from lakehouse.orchestration.news import bulletin
from lakehouse.orchestration.telling import STALE_JOB
from lakehouse.sources.landing import LandedFile
from lakehouse.tables.source import Source

_SETTLE = timedelta(seconds=15)
_SETTLE_TAG = "lakehouse/wait_for_files"
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


def build_stale(workspace: Workspace, context: dg.OpExecutionContext) -> Bulletin:
    """A partition that an earlier run held has failed once already. It does not fail this one."""
    settle = _SETTLE if _SETTLE_TAG in context.run.tags else timedelta()
    result = build(workspace, Scope(tuple(workspace.tables), settle=settle), run_id=context.run_id)
    result = announce(workspace, result)
    manifests = [workspace.log.release(number).manifest for number in result.releases]
    new = {
        (name, key)
        for manifest in manifests
        for name in manifest.held
        for key in manifest.held[name]
    }
    held = {name: tuple(k for k in keys if (name, k) in new) for name, keys in result.held.items()}
    judged = [c for manifest in manifests for c in manifest.check_results() if c.verdict.blocks]
    failed = tuple(check for check in result.failed if check in judged)
    result = replace(
        result, held={name: keys for name, keys in held.items() if keys}, failed=failed
    )
    release = workspace.current_release()
    return bulletin(
        workspace, release, read_bookmark(context.instance, bookmark_key(release)), result, {}
    )


def nightly(
    workspace: Workspace, job: dg.JobDefinition, cron: str, *, running: bool
) -> dg.ScheduleDefinition:
    @dg.schedule(
        name="nightly",
        job=job,
        cron_schedule=cron,
        execution_timezone=workspace.project.zone.key,
        default_status=dg.DefaultScheduleStatus["RUNNING" if running else "STOPPED"],
        description="Builds whatever is stale, however old.",
    )
    def schedule() -> dg.RunRequest | dg.SkipReason:
        if _has_work(workspace):
            return dg.RunRequest()
        return dg.SkipReason("Nothing is stale, apart from any held partition.")

    return schedule


def hourly(workspace: Workspace, job: dg.JobDefinition, *, running: bool) -> dg.ScheduleDefinition:
    @dg.schedule(
        name="contracts",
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


def landing(workspace: Workspace, job: dg.JobDefinition, *, running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name="landing",
        job=job,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus["RUNNING" if running else "STOPPED"],
        description="Builds whatever is stale when a file has landed and settled.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        files = [(file.name, file.stamp) for file in _new_files(workspace, _SETTLE)]
        if not files or hash_of(files) == context.cursor:
            return dg.SkipReason("No new file has settled.")
        if context.instance.get_runs(
            dg.RunsFilter(job_name=STALE_JOB, statuses=_UNFINISHED), limit=1
        ):
            return dg.SkipReason("A build is under way. The new files are next.")
        context.update_cursor(hash_of(files))
        return dg.RunRequest(tags={_SETTLE_TAG: "true"})

    return sensor


def health(workspace: Workspace, *, running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name="health",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus["RUNNING" if running else "STOPPED"],
        description="Runs the probes, counts the objectives, and sends alerts.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        found = monitor(workspace, probe(workspace, partial(daemon_alive, context.instance)))
        if found.undelivered:
            raise dg.Failure("An alert could not be sent. See LAKEHOUSE_ALERTS.")
        wrong = [alert.key for alert in found.firing] + [
            f"not {p.name}" for p in found.probes if p.ok is False
        ]
        return dg.SkipReason("; ".join(wrong) or "All is well.")

    return sensor


def _new_files(workspace: Workspace, settle: timedelta) -> Iterator[LandedFile]:
    release = workspace.current_release()
    for name, source in workspace.project.tables.items():
        if isinstance(source, Source):
            deliveries = release.table(name).deliveries.values()
            yield from new_files(landed_files(source, workspace.settings, settle), deliveries)


def _has_work(workspace: Workspace) -> bool:
    """New deliveries are not read here, since a schedule has only a minute to answer."""
    pulls = any(isinstance(t, Source) and t.database for t in workspace.project.tables.values())
    if pulls or any(_new_files(workspace, timedelta())):
        return True
    steps = plan(workspace, Scope(tuple(workspace.tables), settle=None))
    return any(step.is_work for step in steps)
