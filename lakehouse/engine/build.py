"""`plan` and `build`: the same walk, over a scratch copy or over the lake."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import uuid4

from lakehouse.engine.chunks import first_chunk
from lakehouse.engine.clauses.meaning import refuse_breaking_changes
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.draft import Draft
from lakehouse.engine.follow import finish, recover
from lakehouse.engine.plan import Planner, Step
from lakehouse.engine.publish import has_news, manifest_of
from lakehouse.engine.reshape import drop_misfits
from lakehouse.engine.result import BuildResult, outcome, warnings_among
from lakehouse.engine.retries import patiently
from lakehouse.engine.scope import Scope
from lakehouse.engine.turns import Turns
from lakehouse.engine.walk import Walk
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import DeclarationError, Refused, ServiceError, UsageError, one_line
from lakehouse.storage.leases import Confirm, leased
from lakehouse.storage.records import CheckResult, Decision, Failure, Manifest, Usage
from lakehouse.storage.store import Store
from lakehouse.tables.calendar import Period

# Changes the draft before anything is planned. It is called again if the build plans again.
Amendment = Callable[[Context], Decision | None]


def plan(
    workspace: Workspace, scope: Scope, *, force: bool = False, progress: Progress = no_progress
) -> list[Step]:
    with planned(workspace, scope, force=force, progress=progress) as walk:
        return walk.steps


@contextmanager
def planned(
    workspace: Workspace, scope: Scope, *, force: bool = False, progress: Progress = no_progress
) -> Iterator[Walk]:
    """What a build would do. New deliveries are read, to see which partitions they affect."""
    job = _Build(workspace, scope, force, atomic=True, progress=progress)
    with workspace.log.store.scratch() as store, job.walking(store, pretend=True) as (walk, _):
        yield walk


def build(
    workspace: Workspace,
    scope: Scope,
    *,
    force: bool = False,
    atomic: bool = False,
    candidate: str | None = None,
    amend: Amendment | None = None,
    run_id: str | None = None,
    progress: Progress = no_progress,
) -> BuildResult:
    """Publish what is stale and passes, or with `candidate`, only stage it under that name."""
    atomic = atomic or bool(candidate or amend)
    job = _Build(
        workspace, scope, force, atomic, progress, candidate, amend, run_id or str(uuid4())
    )
    refuse_breaking_changes(workspace, workspace.current_release(), scope.tables)
    with leased(workspace.log) as confirm, _counting_failures(workspace, scope):
        patiently(lambda: recover(workspace))
        while True:
            published = len(job.releases)
            with job.turns.taken() if job.has_lost else nullcontext():
                result = patiently(lambda: job.attempt(confirm))
            if len(job.releases) > published:
                patiently(lambda: finish(workspace))
                time.sleep(0 if result else workspace.settings.throttle)
            if result:
                if result.outages:
                    _record_outages(workspace, result.outages)
                return result


@contextmanager
def _counting_failures(workspace: Workspace, scope: Scope) -> Iterator[None]:
    try:
        yield
    except (UsageError, DeclarationError, Refused):  # such a build was never begun
        raise
    except Exception as error:
        _record_failure(workspace, scope.tables, f"{type(error).__name__}: {one_line(error)}")
        raise


def _record_outages(workspace: Workspace, outages: Sequence[str]) -> None:
    """Each starts with the name of its source."""
    sources = {outage.partition(":")[0] for outage in outages}
    _record_failure(workspace, tuple(workspace.project.downstream(sources)), outages[0])


def _record_failure(workspace: Workspace, tables: tuple[str, ...], message: str) -> None:
    with suppress(OSError, ServiceError):  # the fault may be the lake's own
        workspace.log.journal.record_failure(Failure(workspace.clock(), tables, message))


@dataclass
class _Build:
    workspace: Workspace
    scope: Scope
    force: bool
    atomic: bool
    progress: Progress
    candidate: str | None = None
    amend: Amendment | None = None
    run_id: str = ""

    releases: list[int] = field(default_factory=list)
    has_lost: bool = False
    _steps: list[Step] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _done: dict[Hashable, Any] = field(default_factory=dict)
    _usage: dict[str, Usage] = field(default_factory=dict)
    _verdicts: dict[tuple[str, str, str], CheckResult] = field(default_factory=dict)
    _reached: Period | None = None  # what is left of the scope, once a chunk is published

    def attempt(self, confirm_lease: Confirm) -> BuildResult | None:
        """Try for one release. None if more is to come, or another writer got there first."""
        with self.walking(self.workspace.log.store) as (walk, chunk):
            context = walk.context
            is_news = has_news(context)
            if is_news:
                manifest = manifest_of(
                    context, walk.steps, self.run_id, staged=bool(self.candidate)
                )
                confirm_lease()
                if self.candidate:
                    self.workspace.log.stage(self.candidate, manifest)
                elif self._commit(manifest):
                    self.releases.append(manifest.release)
                else:
                    return None
                self._verdicts |= {
                    (c.table, c.partition, c.verdict.check): c for c in manifest.check_results()
                }
            elif self.candidate:  # what was staged under this name is no longer what a build gives
                self.workspace.log.discard(self.candidate)
            self._steps += walk.steps
            self._notes = context.notes
            self._done.clear()
            self._usage.clear()
            if chunk.end < self.scope.period.end:
                self._reached = Period(chunk.end, self.scope.period.end)
                return None
            return replace(
                outcome(context, self.scope, self._steps, self.run_id),
                release=self.releases[-1] if self.releases else None,
                releases=tuple(self.releases),
                warnings=warnings_among(self._verdicts.values()),
                candidate=self.candidate if is_news else None,
            )

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.workspace.settings)

    def _commit(self, manifest: Manifest) -> bool:
        self.turns.wait()
        try:
            self.has_lost = not self.workspace.log.commit(manifest)
        except OSError:  # a second sync can succeed though the bytes are lost, so write them again
            self._done.clear()
            raise
        return not self.has_lost

    @contextmanager
    def walking(self, store: Store, *, pretend: bool = False) -> Iterator[tuple[Walk, Period]]:
        """A draft on the current release, taken through the next chunk of the scope."""
        workspace, release = self.workspace, self.workspace.current_release()
        workspace.tables.check(self.scope.tables)  # before any delivery is read
        calendar, draft = workspace.calendar(release), Draft(release, store)
        if self.scope.tables and drop_misfits(workspace.tables, draft, calendar, force=self.force):
            self.scope = replace(self.scope, tables=tuple(workspace.tables), period=Period())
        scope = replace(self.scope, period=self._reached or self.scope.period)
        planner = Planner(workspace.tables, calendar)
        context = Context(
            workspace,
            draft,
            calendar,
            self.progress,
            notes=[*self._notes],
            done=self._done,
            usage=self._usage,
        )
        with closing(context):
            if self.amend and (decision := self.amend(context)):
                context.decisions.append(decision)
            if self.force and self._reached is None:
                context.reread = planner.requested(scope, draft)
            walk = Walk(context, pretend, scope.follows is not None, steps=[*context.adopted])
            walk.take_in(scope.tables, scope.settle)
            chunk = scope.period if self.atomic else first_chunk(context, scope, force=self.force)
            requested = planner.requested(replace(scope, period=chunk), draft)
            if self.force:
                context.forced = requested
            walk.build(
                {name: {*keys, *context.forced.get(name, ())} for name, keys in requested.items()}
            )
            yield walk, chunk
