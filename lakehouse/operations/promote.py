"""Publishing an environment: a production build that looks there before it computes anything."""

import dataclasses
from typing import cast

from msgspec.structs import replace

from lakehouse.engine.build.environment import (
    is_forced,
    partitions_of,
    published_code,
    undone_by,
    working_code,
)
from lakehouse.engine.build.loop import apply_change
from lakehouse.engine.build.result import BuildResult
from lakehouse.engine.plan.steps import KeysByTable
from lakehouse.engine.state.change import Change, PartitionSet
from lakehouse.engine.workspace.recorded import with_recorded_code
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import NotFoundError, RefusedError
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Environment, Manifest, ProjectIdentity


def promote(
    workspace: Workspace,
    name: str,
    reason: str,
    *,
    force: bool = False,
    progress: Progress = no_progress,
) -> BuildResult:
    """Build all that is stale as one release, with whatever an environment has computed.

    Raises RefusedError if the working code is not the environment's or, without `force`, if it
    would undo a change of code or a rollback that production has had since.
    """

    def change(current: Release) -> Change:
        log = cast(EnvironmentLog, workspace.in_environment(name).log)
        built = log.environment(name) if log.is_outside else workspace.log.environment(name)
        record = cast(Environment, built.manifest.environment)
        _refuse_other_code(workspace, record)
        if not force:
            _refuse_to_undo(workspace, built, current)
        loss, was_forced = log.loss(built), is_forced(workspace.log, built, current)
        forced = built.manifest.built if force or was_forced else {}
        return Change(
            reusable=log.empty() if log.predates_erasure(built) else built,
            rebuild=_in_calendar(workspace, current, forced),
            may_drop=was_forced,
            decision=workspace.decide("promote", f"environment {name}", reason),
            notes=[f"{loss} What it lacks is built again."] if loss else [],
        )

    return apply_change(workspace, change, workspace.scope(), progress)[0]


def _refuse_other_code(workspace: Workspace, record: Environment) -> None:
    working = working_code(workspace.tables)
    names = working.keys() | record.code.keys()
    if other := sorted(name for name in names if working.get(name) != record.code.get(name)):
        raise RefusedError(
            f"{record.name} was built with other code for {', '.join(other)}. Run "
            f"`lakehouse build --env {record.name}` with this code first, or check out that.",
            table=other[0],
            value=record.name,
        )


def _refuse_to_undo(workspace: Workspace, built: Release, current: Release) -> None:
    record = cast(Environment, built.manifest.environment)
    again = f"`lakehouse build --env {record.name}`"
    if undone := undone_by(record, published_code(workspace.log, current)):
        raise RefusedError(
            f"Production has had a change to {', '.join(undone)} since {record.name} began, which "
            f"this would undo. Merge that and run {again}, or use --force.",
            table=undone[0],
            value=record.name,
        )
    for name in (name for name in built.manifest.built if name in workspace.tables):
        parts = current.table(name).partitions.values()
        if any(part.rolled_back_from and part.release >= built.number for part in parts):
            raise RefusedError(
                f"{name} has been rolled back since {record.name} was built. Fix the code and run "
                f"{again}, or use --force to undo the rollback.",
                table=name,
                value=record.name,
            )


def _in_calendar(workspace: Workspace, release: Release, keys: KeysByTable) -> PartitionSet:
    calendar, tables = workspace.calendar(release), workspace.project.tables
    return {n: {*own} & {*calendar.partitioning(tables[n].grain).keys} for n, own in keys.items()}


def publish(workspace: Workspace, name: str, reason: str) -> BuildResult:
    """Promote a staged candidate with its own code and deliveries, and nothing that is newer.

    Raises RefusedError if a table that it built or read has changed since.
    """
    if name not in (candidates := workspace.log.candidates()):
        raise NotFoundError("candidate", name, candidates)
    manifest = workspace.log.environment(name).manifest
    if (staged_with := with_recorded_code(workspace, manifest, manifest.code)) is None:
        raise RefusedError(
            f"The code of {name} no longer loads as it did. {_again(name)}", value=name
        )
    workspace = _with_calendar_of(manifest, staged_with)

    def change(current: Release) -> Change:
        staged = workspace.log.environment(name)
        _refuse_if_moved(workspace, staged, current, name)
        sources = workspace.project.sources.keys() & staged.changed
        own = {
            n: keys for n, keys in partitions_of(staged).items() if n in workspace.project.tables
        }
        return Change(
            tables={n: _with_deliveries(current, n, staged.table(n)) for n in sources},
            reusable=staged,
            requested=own,
            rebuild={table: set(keys) for table, keys in staged.manifest.built.items()},
            may_drop=True,  # it was forced, if it had to be
            checkout=staged.manifest.checkout,
            decision=workspace.decide("publish", f"candidate {name}", reason),
        )

    result, _ = apply_change(workspace, change)
    workspace.log.discard(name)
    built = {}  # what was reused was built when it was staged, so it is reported as built
    for table in workspace.project.tables:
        if keys := {*result.built.get(table, ()), *result.reused.get(table, ())}:
            built[table] = tuple(sorted(keys))
    return dataclasses.replace(result, built=built, reused={})


def _with_calendar_of(manifest: Manifest, workspace: Workspace) -> Workspace:
    """Return a workspace with the first and last day that a manifest was told to have."""
    own = cast(ProjectIdentity, manifest.identity)
    days = {"start": own.start, "end": "open" if own.open_ended else own.end}
    return dataclasses.replace(workspace, settings=workspace.settings.model_copy(update=days))


def _refuse_if_moved(workspace: Workspace, staged: Release, current: Release, name: str) -> None:
    """Raise RefusedError if what a candidate built or read has changed since it was staged."""
    project, record = workspace.project, cast(Environment, staged.manifest.environment)
    changed = [table for table in staged.changed if table in project.tables]
    read = {parent for table in changed for parent in project.parents(table)}
    renamed = {
        table for table, number in staged.manifest.dropped.items() if number == staged.number
    }
    for table in sorted({*staged.changed, *read, *renamed}):
        dropped_in = 0 if table in current.renaming else current.manifest.dropped.get(table, 0)
        if (number := current.table(table).header.release or dropped_in) >= staged.number:
            problem = f"{table} has changed, in release {number}, since {name} was staged."
            raise RefusedError(f"{problem} {_again(name)}", table=table, value=name)
    if not record.code:
        return
    # A reader that needed no rebuild then may use other columns now. Views go with each release.
    readers = project.downstream(changed)
    for table in undone_by(record, published_code(workspace.log, current)):
        if table in readers or table in {**staged.manifest.views, **current.manifest.views}:
            problem = f"The code of {table} has changed since {name} was staged."
            raise RefusedError(f"{problem} {_again(name)}", table=table, value=name)


def _again(name: str) -> str:
    return f"Stage it again with `lakehouse build --stage {name}`."


def _with_deliveries(current: Release, source: str, staged: TableState) -> TableState:
    """Return a source with a candidate's new deliveries, as a poll would have given them."""
    state = current.table(source)
    new = {
        key: replace(delivery, code="", files=(), release=current.number + 1)
        for key, delivery in staged.deliveries.items()
        if key not in state.deliveries
    }
    return dataclasses.replace(state, deliveries={**state.deliveries, **new})
