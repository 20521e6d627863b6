"""The `landing` sensor, which has every delivery built without a command.

The lake says what is left to build. The cursor only spaces out the attempts, so a run that fails,
is killed or is never launched loses nothing.
"""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import dagster as dg
import msgspec
from msgspec.structs import replace

from lakehouse.engine.build import plan
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import ServiceError
from lakehouse.hashing import hash_of
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key
from lakehouse.orchestration.keys import prefixed
from lakehouse.orchestration.run_tags import read_bookmark
from lakehouse.orchestration.supervision import end_dead_runs
from lakehouse.sources.connectors import connector_for
from lakehouse.sources.connectors.files import new_files
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.release import Release

logger = logging.getLogger(__name__)

_QUIET_FOR = timedelta(seconds=15)
_QUIET_TAG = "lakehouse/wait_for_files"
_RETRY_AFTER = (0, 60, 120, 300, 600, 1800, 3600)  # seconds, after each attempt at the same work
_AFTER_CANCEL = 600  # seconds
_TO_START = 60  # seconds in which a launched run is expected to take its lease
_Status = dg.DagsterRunStatus


class _Cursor(msgspec.Struct, frozen=True):
    landed: str = ""  # a hash of what the sources had at the last request
    attempts: int = 0  # requests for that same work
    requested_at: float = 0
    built: str = ""  # a hash of the lake's deliveries, when nothing was last found stale


@dataclass
class _Landed:
    """What the sources have."""

    everything: list[tuple[str, str, str]] = field(default_factory=list)  # source, name, version
    has_new: bool = False  # to the lake
    outages: list[str] = field(default_factory=list)


def landing(workspace: Workspace, job: dg.JobDefinition, *, running: bool) -> dg.SensorDefinition:
    """Return the sensor that requests builds until all that has landed is built."""

    @dg.sensor(
        name=prefixed("landing", workspace.project.key_prefix),
        job=job,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus["RUNNING" if running else "STOPPED"],
        description="Builds whatever is stale when a file has landed, or a database has changed.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        answer, cursor = _tick(workspace, context.instance, job.name, _decoded(context.cursor))
        context.update_cursor(msgspec.json.encode(cursor).decode())
        return answer

    return sensor


def settling_time(run: dg.DagsterRun) -> timedelta:
    """Return how long a file must have been unchanged for a run to take it."""
    return _QUIET_FOR if _QUIET_TAG in run.tags else timedelta()


def is_stale(workspace: Workspace) -> bool:
    """Return whether the deliveries that the lake already has leave work for a build."""
    steps = plan(workspace, Scope(tuple(workspace.tables), quiet_for=None)).steps
    return any(step.is_work for step in steps)


def _tick(
    workspace: Workspace, instance: dg.DagsterInstance, job: str, cursor: _Cursor
) -> tuple[dg.RunRequest | dg.SkipReason, _Cursor]:
    """Decide whether to request a run, and return that with the next cursor."""
    alive = end_dead_runs(workspace, instance)
    if any(_is_under_way(record, alive) for record in _unfinished(instance, job)):
        return dg.SkipReason("A build is under way. Any new delivery is next."), cursor
    own = dg.RunsFilter(job_name=job, tags={_QUIET_TAG: "true"})
    last = next(iter(instance.get_run_records(own, limit=1)), None)
    release = workspace.current_release()
    landed, ingested = _look(workspace, release), _deliveries_hash(workspace, release)

    # A run may ingest a delivery, and then die or leave the delivery's days out of its range.
    if not landed.has_new and not _is_unrecorded(workspace, instance, release, last, cursor):
        if alive:
            return dg.SkipReason("Nothing new is ready, and a run is under way."), cursor
        if not release.number or ingested == cursor.built or not is_stale(workspace):
            reason = " ".join(["Nothing new is ready.", *landed.outages])
            return dg.SkipReason(reason), _Cursor(built=ingested)

    if (version := hash_of(landed.everything)) != cursor.landed:
        cursor = _Cursor(version, built=cursor.built)
    elif (due := _next_attempt(cursor, last)) > time.time():
        when = f"{datetime.fromtimestamp(due, UTC):%H:%M:%S} UTC"
        reason = f"The last build did not finish. The next is at {when}, or on a new delivery."
        return dg.SkipReason(reason), cursor
    logger.info("Requesting a build, attempt %d", cursor.attempts + 1)
    cursor = replace(cursor, attempts=cursor.attempts + 1, requested_at=time.time())
    return dg.RunRequest(tags={_QUIET_TAG: "true"}), cursor


def _decoded(text: str | None) -> _Cursor:
    try:
        return msgspec.json.decode(text or "{}", type=_Cursor)
    except msgspec.DecodeError:  # version 0.1 wrote a hash, and a person can type anything
        return _Cursor()


def _unfinished(instance: dg.DagsterInstance, job: str) -> Iterator[dg.RunRecord]:
    statuses = [_Status.QUEUED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
    yield from instance.get_run_records(dg.RunsFilter(job_name=job, statuses=statuses))


def _is_under_way(record: dg.RunRecord, alive: list[str]) -> bool:
    """Return whether to wait for an unfinished run. Two builds at once would only waste work."""
    run, age = record.dagster_run, time.time() - record.update_timestamp.timestamp()
    return run.status == _Status.QUEUED or run.run_id in alive or age < _TO_START


def _look(workspace: Workspace, release: Release) -> _Landed:
    """List each source's files, or else peek at it. One that is down does not stop the others."""
    found = _Landed()
    for name, source in workspace.project.sources.items():
        connector = connector_for(source, workspace.settings)
        state = release.table(name).deliveries.values()
        try:
            if connector.list_every is None:
                with overlay(workspace.log.store) as store:
                    poll = connector.peek(state, store, workspace.calendar(release))
                found.everything += [(name, each.name, each.sha256) for each in poll.deliveries]
                found.has_new |= bool(poll.deliveries)
                found.outages += map(str, poll.outages)
            else:
                files = connector.list_files(_QUIET_FOR)
                found.everything += [(name, file.name, file.etag) for file in files]
                found.has_new |= any(new_files(files, state))
        except (ServiceError, OSError) as error:
            found.outages.append(f"{name} cannot be read: {error}")
    return found


def _deliveries_hash(workspace: Workspace, release: Release) -> str:
    sources = workspace.project.sources
    return hash_of([(name, sorted(release.table(name).deliveries)) for name in sources])


def _is_unrecorded(
    workspace: Workspace,
    instance: dg.DagsterInstance,
    release: Release,
    last: dg.RunRecord | None,
    cursor: _Cursor,
) -> bool:
    """Return whether the run that was requested ended between publishing and telling Dagster."""
    if not (cursor.attempts and release.number and last) or last.dagster_run.is_success:
        return False
    return read_bookmark(instance, bookmark_key(workspace)) != bookmark(release)


def _next_attempt(cursor: _Cursor, last: dg.RunRecord | None) -> float:
    """Return the time at which the same work may be requested again."""
    wait = _RETRY_AFTER[min(cursor.attempts, len(_RETRY_AFTER)) - 1]
    if last and last.dagster_run.status == _Status.CANCELED:
        wait = max(wait, _AFTER_CANCEL)
    return max(cursor.requested_at, (last and last.end_time) or 0) + wait
