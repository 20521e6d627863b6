"""Removing tables that the project no longer declares, as a release that can be rolled back."""

from collections.abc import Collection

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.state.change import Change
from lakehouse.engine.workspace.renames import refused_renames
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import NotFoundError, UsageError
from lakehouse.storage.metadata.release import Release


def drop(workspace: Workspace, names: Collection[str], reason: str) -> BuildResult:
    """Publish a release without some tables. Earlier releases keep them until they expire."""
    workspace.published_release()

    def change(release: Release) -> Change:
        for name in names:
            _refuse_unless_droppable(workspace, release, name, names)
        decision = workspace.decide("drop", ", ".join(names), reason)
        return Change(dropped=frozenset(names), decision=decision)

    return apply_change(workspace, change)[0]


def _refuse_unless_droppable(
    workspace: Workspace, release: Release, name: str, names: Collection[str]
) -> None:
    project, headers = workspace.project, release.manifest.tables
    readers = [n for n, header in headers.items() if header.depends_on(name) and n not in names]
    is_in_the_way = name in refused_renames(project, release)
    if name not in headers:
        if new := next((t.name for t in project.tables.values() if t.renamed_from == name), None):
            raise UsageError(f"{name} is renamed to {new}, so there is none to drop.", table=name)
        raise NotFoundError("published table", name, headers)
    if name in project.tables and not is_in_the_way:
        problem = "is still in the project, so a build would bring it back. Remove it there first."
        raise UsageError(f"{name} {problem}", table=name)
    if readers:
        fix = "Drop them together, or first build from another input."
        raise UsageError(f"{name} is read by {', '.join(readers)}. {fix}", table=name)
