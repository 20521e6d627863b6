"""The tables whose names differ between the project and the lake."""

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.release import Release


def undeclared_tables(workspace: Workspace, release: Release) -> list[str]:
    """Return the tables that are still published, though the project no longer has them."""
    return sorted(release.manifest.tables.keys() - workspace.project.tables.keys())


def describe_names(undeclared: list[str], renames: dict[str, str]) -> list[str]:
    """Return a line on each table that is to be renamed, and each that is no longer declared."""
    return [
        f"{old} will be renamed to {new} by the next build." for old, new in renames.items()
    ] + [
        f"{name} is no longer in the project, but its old rows are still published. "
        f'Run `lakehouse drop {name}`, or give its successor renamed_from="{name}".'
        for name in undeclared
    ]
