"""What each change to the code does: to its table, to those that read it, and to the next build."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

from lakehouse.engine.audit.schema import broken_promises
from lakehouse.engine.build import Plan
from lakehouse.engine.compile.code_changes import changed_columns
from lakehouse.engine.compile.lineage.origin import Column
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.engine.plan.steps import Step, by_table
from lakehouse.engine.workspace.provenance import recorded_code
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.lineage.columns.graph import Graph
from lakehouse.lineage.columns.project import project_graph
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import StoredView, Usage

Kind = Literal["breaking", "additive", "none"]


@dataclass(frozen=True)
class CodeChange:
    """One table's change. It breaks if a column goes, or may get other values than it has."""

    table: str
    kind: Kind
    added: list[str]
    removed: list[str]
    changed: list[str]
    refused: list[str]  # what its contract's compatibility does not allow
    affected: dict[str, list[str]]  # the columns downstream that rest on those, by table
    consumers: list[str]  # of it and of those, by their contracts and by pins
    partitions: int  # to build or check, in it and in those
    seconds: float | None  # at each table's measured rate


def review(workspace: Workspace, plan: Plan) -> list[CodeChange]:
    """Return a change for each table or view whose declaration differs from production's."""
    release = plan.lake.base
    if not release.number:
        return []
    graph = cache(lambda: project_graph(workspace.tables))
    work = defaultdict(list)
    for step in plan.steps:
        if step.is_work:
            work[step.table].append(step)

    found = []
    for name in work:
        table, was = workspace.tables[name], release.table(name).header.columns
        if (edited := _edited(workspace, release, table, work[name])) is None:
            continue
        is_model = isinstance(table, CompiledModel)
        now = table.columns if is_model else workspace.project.sources[name].types
        added = [column for column in now if column not in was]
        removed = [column for column in was if column not in now] if is_model else []
        changed = [column for column in now if column in edited and column in was]
        refused = broken_promises(table, release)
        affected = _downstream(graph(), name, [*added, *changed]) if added or changed else {}
        steps = [step for each in (name, *affected) for step in work.get(each, ())]
        kind: Kind = "none"
        if removed or changed or refused:
            kind = "breaking"
        elif added:
            kind = "additive"
        consumers = _consumers(workspace, [name, *affected]) if kind != "none" else []
        costs = len(steps), _seconds(release, steps)
        found.append(
            CodeChange(name, kind, added, removed, changed, refused, affected, consumers, *costs)
        )
    for name in changed_views(release.manifest.views, workspace.tables.views):
        kind = "breaking" if name in release.manifest.views else "additive"
        found.append(CodeChange(name, kind, [], [], [], [], {}, [], 0, None))
    return found


def changed_views(old: Mapping[str, StoredView], new: Mapping[str, StoredView]) -> list[str]:
    """Return the views that are new, gone, or have another query."""
    was, now = ({name: view.sql for name, view in own.items()} for own in (old, new))
    return [name for name in {**was, **now} if was.get(name) != now.get(name)]


def _edited(
    workspace: Workspace, release: Release, table: CompiledTable, steps: list[Step]
) -> set[str] | None:
    """Return the columns that new code may give other values, or None if it has no edit."""
    state = release.table(table.name)
    versions = {}  # by the old code's hash and the new: a release with the old, and the new table
    is_edited = False
    for step in steps:
        part, one = step.record_in(release), table.as_of(step.partition)
        if last := part.hold or part.published:
            is_edited |= last.fingerprint.contract != table.contract_hash
            is_edited |= not one.is_its_code(last.fingerprint.code)
        if part.published and not one.is_its_code(code := part.published.fingerprint.code):
            versions[code, one.code_hash] = part.published.release, one
    if state.header.columns and not is_edited:
        return None
    edited = set[str]()
    for (code, _), (number, one) in versions.items():
        if isinstance(one, CompiledModel):
            old = recorded_code(workspace.log, release, table.name, number)
            edited |= changed_columns(old and old.having(code), state.header, one)
        elif workspace.project.sources[one.name].types.keys() <= state.header.columns.keys():
            edited |= one.columns.keys()  # the source has no new column, so it is read another way
    return edited


def _downstream(graph: Graph, table: str, columns: list[str]) -> dict[str, list[str]]:
    reached = (graph.reach(Column(table, name), downstream=True) for name in columns)
    names = {name for each in reached for name in (*each.feeds, *each.filters, *each.unknown)}
    found = defaultdict(list)
    for column in (c for c in graph.columns if str(c) in names and c.table != table):
        found[column.table].append(column.name)
    return dict(found)


def _consumers(workspace: Workspace, tables: list[str]) -> list[str]:
    declared = (who for name in tables for who in workspace.tables[name].contract.consumers)
    pins = workspace.log.consumers().items()
    pinned = (name for name, pin in pins if not pin.tables or {*pin.tables} & {*tables})
    return list(dict.fromkeys([*declared, *pinned]))


def _seconds(release: Release, steps: list[Step]) -> float | None:
    """Estimate some steps by their partitions' rows. None if a table is yet to be built."""
    total = 0.0
    for name, keys in by_table(steps).items():
        state = release.table(name)
        usage = sum((day.usage for day in state.activity.values()), Usage())
        if not usage.rows_built:
            return None
        rows = sum(state.published[key].rows for key in keys if key in state.published)
        total += usage.seconds * rows / usage.rows_built
    return round(total, 3)
