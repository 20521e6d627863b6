"""Publishing a candidate that `build --stage` left, without building it again."""

import dataclasses

from msgspec.structs import replace

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.state.change import Change
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import RefusedError
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Partition


def publish(workspace: Workspace, name: str, reason: str) -> BuildResult:
    """Publish a candidate as the next release. Raises RefusedError if its inputs have changed."""

    def change(current: Release) -> Change:
        candidate, project = workspace.log.candidate(name), workspace.project
        headers, staged_as = candidate.manifest.tables, candidate.number
        changed = [table for table in headers if headers[table].release == staged_as]
        inputs = {parent for t in changed if t in project.tables for parent in project.parents(t)}
        renamed = {t for t, number in candidate.manifest.dropped.items() if number == staged_as}
        for table in sorted(
            {*changed, *inputs, *renamed}
        ):  # releases since may have changed other tables
            dropped_in = 0 if table in current.renaming else current.manifest.dropped.get(table, 0)
            if (number := current.table(table).header.release or dropped_in) >= staged_as:
                fix = f"Stage it again with `lakehouse build --stage {name}`."
                problem = f"{table} has changed, in release {number}, since {name} was staged."
                raise RefusedError(f"{problem} {fix}", table=table, value=name)
        tables = {
            t: _renumbered(candidate.table(t), staged_as, current.number + 1) for t in changed
        }
        decision = workspace.decide("publish", f"candidate {name}", reason)
        return Change(
            tables=tables, dropped=renamed, candidate=candidate.manifest, decision=decision
        )

    result, _ = apply_change(workspace, change)
    workspace.log.discard(name)
    return result


def _renumbered(state: TableState, old: int, new: int) -> TableState:
    def number(release: int) -> int:
        return new if release == old else release

    def renumber(part: Partition) -> Partition:
        version = part.published
        if version and version.release == old:
            shown = {key: number(release) for key, release in version.first_published.items()}
            version = replace(version, release=new, published_at=None, first_published=shown)
        return replace(part, release=number(part.release), published=version)

    partitions = {key: renumber(part) for key, part in state.partitions.items()}
    deliveries = {key: replace(d, release=number(d.release)) for key, d in state.deliveries.items()}
    renames = tuple(replace(each, release=number(each.release)) for each in state.header.renames)
    header = replace(state.header, renames=renames)
    return dataclasses.replace(state, header=header, partitions=partitions, deliveries=deliveries)
