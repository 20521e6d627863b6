"""A build from start to end: attempts at one release each, until all of its scope is done."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast
from uuid import uuid4

from lakehouse.engine.audit.schema import refuse_breaking_changes
from lakehouse.engine.build.environment import follow_production
from lakehouse.engine.build.rename import check_renames, move_files
from lakehouse.engine.build.repartition import drop_misfits
from lakehouse.engine.build.result import BuildResult, result_of
from lakehouse.engine.build.runner import BuildRunner
from lakehouse.engine.commit.lock import CommitLock
from lakehouse.engine.commit.manifest import has_changes, prepare_manifest
from lakehouse.engine.commit.serving import recover, update_serving
from lakehouse.engine.materialize.strategies import planner_for
from lakehouse.engine.plan.chunks import first_chunk
from lakehouse.engine.plan.scope import NOTHING, Scope
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import open_context
from lakehouse.engine.runtime.request import BuildRequest
from lakehouse.engine.runtime.resources import WorkCache
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DeclarationError, RefusedError, ServiceError, UsageError, one_line
from lakehouse.progress import Progress, no_progress
from lakehouse.retries import with_retries
from lakehouse.storage.gc.vacuum import vacuum_outside
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.io.store import ConfirmLease, ObjectStore
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Failure, Manifest
from lakehouse.tables.partitioning import Period
from lakehouse.tables.project import Project

logger = logging.getLogger(__name__)

C = TypeVar("C", bound=Change)


@dataclass(frozen=True)
class Plan:
    """What a build would do, and the records that it would leave. Their files are not kept."""

    steps: Sequence[Step]
    lake: Transaction


def plan(
    workspace: Workspace, scope: Scope, *, force: bool = False, progress: Progress = no_progress
) -> Plan:
    """Work out what is stale. New deliveries are read into an overlay, to see what they affect."""
    job = _Build(workspace, BuildRequest(scope, "plan", force, atomic=True), progress)
    with overlay(workspace.log.store) as store, job.run_chunk(store) as (runner, _):
        return Plan(runner.steps, runner.context.transaction)


def build(
    workspace: Workspace,
    scope: Scope,
    *,
    force: bool = False,
    atomic: bool = False,
    candidate: str | None = None,
    run_id: str | None = None,
    progress: Progress = no_progress,
) -> BuildResult:
    """Publish what is stale and passes, in production or in the workspace's environment.

    With `candidate` it stages: it builds an environment of that name, with the new deliveries.
    """
    workspace = workspace.in_environment(candidate, in_lake=True) if candidate else workspace
    is_environment, run_id = bool(workspace.settings.env), run_id or str(uuid4())
    request = BuildRequest(scope, "build", force, atomic or is_environment, bool(candidate), run_id)
    if is_environment:
        return _Build(
            workspace, request, progress, partial(follow_production, workspace, request)
        ).run()
    return _Build(workspace, request, progress).run()


def apply_change(
    workspace: Workspace,
    operation: Callable[[Release], C],
    scope: Scope = NOTHING,
    progress: Progress = no_progress,
) -> tuple[BuildResult, C]:
    """Publish an operation's change, and what it makes stale within a scope, as one release.

    The operation is given the current release, and again the next one if another writer commits.
    """
    request = BuildRequest(scope, atomic=True, run_id=str(uuid4()))
    job = _Build(workspace, request, progress, operation)
    return job.run(), cast(C, job.change)


class _Build:
    """What one build keeps between its attempts."""

    def __init__(
        self,
        workspace: Workspace,
        request: BuildRequest,
        progress: Progress,
        operation: Callable[[Release], Change] = lambda release: Change(),
    ) -> None:
        self._workspace, self._request, self._progress = workspace, request, progress
        self._operation, self.change = operation, Change()
        self._cache, self._lock, self._has_lost = WorkCache(), CommitLock(workspace.settings), False
        self._published: list[Manifest] = []
        self._steps: list[Step] = []
        self._notes: list[str] = []
        self._acknowledgements: list[Callable[[], None]] = []
        self._request = _with_whole_transactions(workspace.project, request)
        self._remaining: Period | None = None  # of the scope, once a chunk is published

    def run(self) -> BuildResult:
        workspace = self._workspace
        if not workspace.settings.env or self._request.is_staging:
            refuse_breaking_changes(workspace, self._request.scope.tables)
        with workspace.log.lease() as confirm_lease, self._recording_failures():
            with_retries(lambda: recover(workspace))
            while True:
                published = len(self._published)
                with self._lock.taken() if self._has_lost else nullcontext():
                    result = with_retries(lambda: self._attempt(confirm_lease))
                if len(self._published) > published:
                    with_retries(self._after_commit)
                    time.sleep(0 if result else workspace.settings.throttle)
                if result:
                    return replace(result, notes=(*result.notes, *self._acknowledge()))

    def _after_commit(self) -> None:
        log = self._workspace.log
        vacuum_outside(log) if isinstance(log, EnvironmentLog) else update_serving(self._workspace)

    def _acknowledge(self) -> list[str]:
        """Tell each log how far the lake has it, now that that is durable. Returns any failures."""
        failures = []
        for acknowledge in self._acknowledgements:
            try:
                acknowledge()
            except (OSError, ServiceError) as error:
                failures.append(f"{one_line(error)} The next build will say how far it has read.")
        return failures

    @contextmanager
    def run_chunk(self, store: ObjectStore) -> Iterator[tuple[BuildRunner, Period]]:
        """Take a new transaction on the current release through the next chunk of the scope."""
        workspace, request = self._workspace, self._request
        release = (
            workspace.current_release() if request.mode == "plan" else workspace.base_release()
        )
        workspace.tables.check(request.scope.tables)  # before any delivery is read
        self.change = self._operation(release)
        transaction = Transaction(release, store, self.change)
        if request.scope.tables:
            check_renames(workspace.project, transaction)
        if request.mode == "build":
            move_files(transaction)
        with open_context(workspace, transaction, request, self._progress, self._cache) as context:
            if request.scope.tables and drop_misfits(context):
                scope = replace(request.scope, tables=tuple(workspace.tables), period=Period())
                request = self._request = replace(request, scope=scope)
            scope = replace(request.scope, period=self._remaining or request.scope.period)
            runner, planner = BuildRunner(context), planner_for(context)
            rereads = request.force and self._remaining is None
            also = self.change.requested
            runner.ingest(
                [name for name in workspace.tables if name in scope.tables or name in also],
                planner.requested(scope, transaction) if rereads else self.change.reread,
            )
            if not request.atomic:
                upstream, days = (
                    workspace.project.upstream(scope.tables),
                    workspace.settings.chunk_days,
                )
                chunk = first_chunk(planner, transaction, scope, upstream, days, request.force)
                scope = replace(scope, period=chunk)
            requested = planner.requested(scope, transaction)
            for name, keys in also.items():
                own = context.calendar.partitioning(context.tables[name].grain)
                requested.setdefault(name, set()).update(key for key in keys if key in own)
            runner.build(requested, requested if request.force else self.change.rebuild)
            yield runner, scope.period

    def _attempt(self, confirm_lease: ConfirmLease) -> BuildResult | None:
        """Try for one release. Returns None if more is to come, or another writer won the race."""
        log, environment = self._workspace.log, self._workspace.settings.env
        with self.run_chunk(log.store) as (runner, chunk):
            context, scope = runner.context, self._request.scope
            # An environment is there to be read, even if it differs in nothing.
            if has_changed := has_changes(context) or context.is_trial:
                manifest = prepare_manifest(context, runner.steps)
                confirm_lease()
                if not self._commit(manifest):
                    return None
            elif environment:  # what was staged under this name is no longer what a build gives
                log.discard(environment)
            transaction = context.transaction
            if transaction.outages and log.latest_number() > transaction.base.number + has_changed:
                return None  # a log may only seem to have lost what another build has just read
            polls = () if environment else transaction.polls.values()
            self._acknowledgements = [poll.acknowledge for poll in polls if poll.acknowledge]
            self._steps += runner.steps
            renamed = context.transaction.base.renaming.items()
            self._notes += [f"{old} is renamed to {new}." for old, new in renamed]
            self._notes += context.transaction.notes
            self._cache = WorkCache()
            if chunk.end < scope.period.end:
                self._remaining = Period(chunk.end, scope.period.end)
                return None
            if outages := context.transaction.outages:
                sources = (str(outage.table) for outage in outages)
                self._record_failure(self._workspace.project.downstream(sources), str(outages[0]))
            return result_of(context, scope, self._steps, self._notes, self._published)

    def _commit(self, manifest: Manifest) -> bool:
        self._lock.wait()
        try:
            self._has_lost = not self._workspace.log.commit(manifest)
        except OSError:  # a second sync can succeed though the bytes are lost, so write them again
            self._cache.results.clear()
            raise
        if self._has_lost:
            logger.info("Another writer took release %d; planning again", manifest.release)
        else:
            logger.info("Committed release %d", manifest.release)
            self._published.append(manifest)
        return not self._has_lost

    @contextmanager
    def _recording_failures(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, DeclarationError, RefusedError):  # such a build was never begun
            raise
        except Exception as error:
            message = f"{type(error).__name__}: {one_line(error)}"
            self._record_failure(self._request.scope.tables, message)
            raise

    def _record_failure(self, tables: Iterable[str], message: str) -> None:
        failure = Failure(self._workspace.clock(), tuple(tables), message)
        with suppress(OSError, ServiceError):  # the fault may be the lake's own
            self._workspace.log.journal.record_failure(failure)


def _with_whole_transactions(project: Project, request: BuildRequest) -> BuildRequest:
    """Widen a request for one of a database's tables to all of them, in one release."""
    scope, added = request.scope, project.with_whole_transactions(request.scope.tables)
    if request.mode == "replay" or not added:
        return request
    polled = project.with_whole_transactions(project.sources.keys() & scope.tables)
    added = (added - project.sources.keys()) | polled
    tables = tuple(name for name in project.tables if name in added or name in scope.tables)
    return replace(request, scope=replace(scope, tables=tables), atomic=True)
