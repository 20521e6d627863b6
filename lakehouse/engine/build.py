"""`plan` and `build`: the same walk, over a scratch copy or over the lake."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from msgspec.structs import replace

from lakehouse.engine.check import describe_problems
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.draft import Draft
from lakehouse.engine.gaps import mark_gaps
from lakehouse.engine.plan import Planner, Step
from lakehouse.engine.publish import commit, finish
from lakehouse.engine.reshape import drop_misfits
from lakehouse.engine.scope import Scope
from lakehouse.engine.walk import Walk
from lakehouse.engine.workspace import Workspace
from lakehouse.storage.records import CheckResult, Identity
from lakehouse.storage.store import Store

Partitions = Mapping[str, tuple[str, ...]]  # by table


@dataclass(frozen=True)
class BuildResult:
    run_id: str
    release: int | None = None  # None if there was nothing to record
    built: Partitions = field(default_factory=dict)
    rechecked: Partitions = field(default_factory=dict)
    held: Partitions = field(default_factory=dict)  # by this build, or still, within its scope
    failed: tuple[CheckResult, ...] = ()  # blocking checks, those on bronze among them
    incomplete: Partitions = field(default_factory=dict)  # of those built: inputs are missing
    notes: tuple[str, ...] = ()
    held_because: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.held and not self.failed

    @property
    def problems(self) -> list[str]:
        reasons = {t: {k: self.held_because[t][k] for k in keys} for t, keys in self.held.items()}
        return describe_problems(reasons, self.failed)


def plan(
    workspace: Workspace, scope: Scope, *, force: bool = False, progress: Progress = no_progress
) -> list[Step]:
    """What a build would do. New deliveries are read, to see which partitions they affect."""
    with (
        workspace.log.store.scratch() as store,
        _walk(workspace, scope, store, force, progress, pretend=True) as walk,
    ):
        return walk.steps


def build(
    workspace: Workspace,
    scope: Scope,
    *,
    force: bool = False,
    run_id: str | None = None,
    progress: Progress = no_progress,
) -> BuildResult:
    run_id = run_id or str(uuid4())
    workspace.current_release()
    finish(workspace.log, workspace.settings)
    while True:  # a writer that loses the race for a release plans again
        with _walk(workspace, scope, workspace.log.store, force, progress) as walk:
            if result := _publish(walk, scope, run_id):
                break
    if result.release:
        finish(workspace.log, workspace.settings)
    return result


@contextmanager
def _walk(
    workspace: Workspace,
    scope: Scope,
    store: Store,
    force: bool,
    progress: Progress,
    pretend: bool = False,
) -> Iterator[Walk]:
    release = workspace.current_release()
    calendar, draft = workspace.calendar(release), Draft(release, store)
    if drop_misfits(workspace.tables, draft, calendar, force=force):
        scope = Scope(tuple(workspace.tables))
    requested = Planner(workspace.tables, calendar).requested(scope, draft)
    forced = requested if force else {}
    with closing(Context(workspace, draft, calendar, progress, forced, scope.settle)) as context:
        yield Walk(context, pretend).through(requested)


def _publish(walk: Walk, scope: Scope, run_id: str) -> BuildResult | None:
    context, draft = walk.context, walk.context.draft
    workspace, calendar = context.workspace, context.calendar

    def is_held(step: Step) -> bool:
        return draft.table(step.table).partition(step.partition).hold is not None

    def has_gaps(step: Step) -> bool:
        return not is_held(step) and draft.table(step.table).partition(step.partition).gaps

    done = [step for step in walk.steps if step.action != "leave"]
    checks = [
        CheckResult(step.table, step.partition, verdict)
        for step in done
        for verdict in draft.table(step.table).partition(step.partition).verdicts
    ]
    built = _by_table(step for step in done if step.action == "build" and not is_held(step))
    recorded = draft.base.manifest.identity
    is_news = draft.changed or _calendar_differs(recorded, workspace.identity(draft.base))
    if is_news:
        mark_gaps(workspace.tables, draft, calendar)
        if not commit(context, run_id, built, _by_table(filter(is_held, done)), checks):
            return None

    held = _by_table(filter(is_held, walk.steps))
    covered = {(step.table, step.partition) for step in walk.steps}
    for name in scope.tables:
        grid = calendar.grid(workspace.tables[name].declared.grain)
        covered.update((name, key) for key in grid.within(scope.period))
    return BuildResult(
        run_id,
        release=draft.number if is_news else None,
        built=built,
        rechecked=_by_table(
            step for step in done if step.action == "recheck" and not is_held(step)
        ),
        held=held,
        held_because={
            name: {
                key: hold.reason for key in keys if (hold := draft.table(name).partition(key).hold)
            }
            for name, keys in held.items()
        },
        incomplete=_by_table(step for step in done if has_gaps(step)),
        notes=tuple(context.notes),
        failed=tuple(
            CheckResult(name, key, verdict)
            for name, key in sorted(covered)
            for verdict in draft.table(name).partition(key).verdicts
            if verdict.blocks
        ),
    )


def _calendar_differs(old: Identity | None, new: Identity) -> bool:
    return old is not None and old != replace(new, location=old.location, landing=old.landing)


def _by_table(steps: Iterable[Step]) -> Partitions:
    keys: dict[str, list[str]] = {}
    for step in steps:
        keys.setdefault(step.table, []).append(step.partition)
    return {table: tuple(partitions) for table, partitions in keys.items()}
