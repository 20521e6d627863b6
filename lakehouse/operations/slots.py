"""Looking at the replication slot that a source's database keeps for the lake, and dropping it."""

from dataclasses import dataclass

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.sources.connectors.logs.changes import change_log


@dataclass(frozen=True)
class Slot:
    """A replication slot, as `lakehouse slot` shows it."""

    name: str
    sources: list[str]  # that share it
    held_bytes: int | None  # None if there is no such slot
    dropped: bool


def slot(workspace: Workspace, name: str, *, drop: bool) -> Slot:
    """Return a source's slot as it was found, and with `drop` drop it."""
    project, source = workspace.project, workspace.project.source(name)
    if not source.changes:
        problem = f"{source.name} does not read a database's changes, so it has no slot."
        raise UsageError(problem, table=source.name)
    log = change_log(project, source, workspace.current_release().table, workspace.settings)
    with log.open() as server:
        held, names = server.held_bytes(), [each.name for each in log.states]
        return Slot(log.slot, names, held, drop and server.drop_slot())
