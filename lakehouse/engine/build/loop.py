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
    if candidate:
        workspace = workspace.in_environment(candidate, in_lake=True)
    is_production = workspace.log.is_production
    request = BuildRequest(
        scope,
        force=force,
        atomic=atomic or not is_production,  # an environment has only one release
        is_staging=bool(candidate),
        run_id=run_id or str(uuid4()),
    )
    if is_production:
        return _Build(workspace, request, progress).run()
    operation = partial(follow_production, workspace, request)
    return _Build(workspace, request, progress, operation).run()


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
        self._workspace, self._progress, self._operation = workspace, progress, operation
        self._request = _with_whole_transactions(workspace.project, request)
        self.change = Change()  # that the operation last returned
        self._cache = WorkCache()
        self._lock = CommitLock(workspace.settings)
        self._has_lost = False  # its last commit, to another writer
        self._published: list[Manifest] = []
        self._steps: list[Step] = []
        self._notes: list[str] = []
        self._acknowledgements: list[Callable[[], None]] = []
        self._remaining: Period | None = None  # of the scope, once a chunk is published

    def run(self) -> BuildResult:
        workspace = self._workspace
        if workspace.log.is_production or self._request.is_staging:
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
        if isinstance(log, EnvironmentLog):
            vacuum_outside(log)
        else:
            update_serving(self._workspace)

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
        transaction = self._begin(store)
        with open_context(workspace, transaction, request, self._progress, self._cache) as context:
            if request.scope.tables and drop_misfits(context):  # then everything is built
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
                upstream = workspace.project.upstream(scope.tables)
                days = workspace.settings.chunk_days
                chunk = first_chunk(planner, transaction, scope, upstream, days, request.force)
                scope = replace(scope, period=chunk)
            requested = planner.requested(scope, transaction)
            for name, keys in also.items():
                own = context.calendar.partitioning(context.tables[name].grain)
                requested.setdefault(name, set()).update(key for key in keys if key in own)
            runner.build(requested, requested if request.force else self.change.rebuild)
            yield runner, scope.period

    def _begin(self, store: ObjectStore) -> Transaction:
        """Begin a transaction that has the operation's change, and any renamed tables."""
        workspace, request = self._workspace, self._request
        is_plan = request.mode == "plan"
        release = workspace.current_release() if is_plan else workspace.base_release()
        workspace.tables.check(request.scope.tables)  # before any delivery is read
        self.change = self._operation(release)
        transaction = Transaction(release, store, self.change)
        if request.scope.tables:
            check_renames(workspace.project, transaction)
        if request.mode == "build":
            move_files(transaction)
        return transaction

    def _attempt(self, confirm_lease: ConfirmLease) -> BuildResult | None:
        """Try for one release. Returns None if more is to come, or another writer won the race."""
        log = self._workspace.log
        with self.run_chunk(log.store) as (runner, chunk):
            context, scope = runner.context, self._request.scope
            transaction = context.transaction
            last_known = transaction.base.number
            # An environment is there to be read, even if it differs in nothing.
            if has_changes(context) or context.is_trial:
                manifest = prepare_manifest(context, runner.steps)
                confirm_lease()
                if not self._commit(manifest):
                    return None
                last_known = manifest.release
            elif candidate := self._workspace.settings.env:
                log.discard(candidate)  # what was staged is no longer what a build gives
            if transaction.outages and log.latest_number() > last_known:
                return None  # a log may only seem to have lost what another build has just read
            self._end_chunk(runner)
            if chunk.end < scope.period.end:
                self._remaining = Period(chunk.end, scope.period.end)
                return None
            if outages := transaction.outages:
                sources = (str(outage.table) for outage in outages)
                self._record_failure(self._workspace.project.downstream(sources), str(outages[0]))
            return result_of(context, scope, self._steps, self._notes, self._published)

    def _end_chunk(self, runner: BuildRunner) -> None:
        """Keep what the result needs of an attempt that will not be repeated."""
        transaction = runner.context.transaction
        polls = transaction.polls.values() if self._workspace.log.is_production else ()
        self._acknowledgements = [poll.acknowledge for poll in polls if poll.acknowledge]
        self._steps += runner.steps
        self._notes += [
            f"{old} is renamed to {new}." for old, new in transaction.base.renaming.items()
        ]
        self._notes += transaction.notes
        self._cache = WorkCache()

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
