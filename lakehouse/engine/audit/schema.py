"""Checks that a table's columns are explained, and stay what its readers were promised."""

from collections.abc import Iterable, Iterator

from lakehouse.contracts.catalog import COMPATIBLE, DICTIONARY, RETIRED
from lakehouse.contracts.compatibility import breaking_changes
from lakehouse.engine.compile.tables import CompiledTable, shape_of
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import RefusedError
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.verdict import Verdict


def schema(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check a table's compatibility, its descriptions and its last day."""
    if table.has(COMPATIBLE):
        changes = broken_promises(table, context.transaction.base)
        yield COMPATIBLE.judge(len(changes), 0, f"its declaration breaks it: {'; '.join(changes)}")
    if table.has(DICTIONARY):
        declared = context.tables.model(table.name).declared.pandera.columns
        bare = [name for name, column in declared.items() if not column.description]
        yield DICTIONARY.judge(len(bare), 0, f"no description is given of {', '.join(bare)}")
    if last_day := table.contract.last_day:
        fault = f"it was to be kept until {last_day}. Remove it from the project"
        yield RETIRED.judge(max(0, (context.calendar.today - last_day).days), 0, fault)


def refuse_breaking_changes(workspace: Workspace, names: Iterable[str]) -> None:
    """Raise RefusedError if a declaration breaks the columns that are published."""
    release = workspace.base_release()
    for name, table in workspace.tables.models(names).items():
        if changes := broken_promises(table, release):
            raise RefusedError(refusal(name, table.contract.compatibility, changes), table=name)


def refusal(name: str, rule: str | None, changes: list[str]) -> str:
    """Say how some changes break a table's compatibility, and what to do instead."""
    return (
        f"{name} would break its {rule} compatibility: {'; '.join(changes)}. Declare the new "
        f"columns as {name}_v2, and keep {name} as a view of that: its old schema, a query of "
        f'{name}_v2, and Contract(until="YYYY-MM-DD"). If nobody relies on it yet, set '
        "compatibility=None."
    )


def broken_promises(table: CompiledTable, release: Release) -> list[str]:
    """Describe each change to a table's published columns that its compatibility rules out."""
    published = release.manifest.tables.get(table.name)
    if published is None or not published.columns:
        return []
    rule = table.contract.compatibility
    return breaking_changes(shape_of(published), shape_of(table.header), rule)
