"""Going back to an earlier release's rows, as a new release that copies no data."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.commit.results import link_downstream
from lakehouse.engine.compile.placement import assign_partitions
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.merge.update import Move, moves_between
from lakehouse.engine.runtime.context import Context, open_context
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.deliveries import has_other_source
from lakehouse.engine.state.links import link
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.renames import with_renames
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import RefusedError, UsageError
from lakehouse.storage.data.parquet import are_intact
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Version
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import PartitionKey


@dataclass(frozen=True, kw_only=True)
class _Rollback(Change):
    restored: dict[str, list[PartitionKey]]


def rollback(
    workspace: Workspace, number: int, reason: str
) -> tuple[BuildResult, dict[str, list[PartitionKey]]]:
    """Publish an earlier release's rows again, and return the partitions that went back.

    Bronze stays as it is, since it is the record of what came. Dropped tables come back.
    """
    workspace.published_release()

    def change(release: Release) -> _Rollback:
        target = _under_names_of(release, workspace, number)
        edit = Transaction(release, release.store)
        revived = _undo_drops(workspace, edit, target)
        restored = {}
        with open_context(workspace, edit) as context:
            for name, table in workspace.tables.models().items():
                if name not in revived and (keys := _restore(context, table, target)):
                    restored[name] = keys
        restored |= {name: sorted(edit.table(name).published) for name in revived}
        decision = workspace.decide("rollback", f"release {number}", reason) if restored else None
        return _Rollback(tables=edit.tables, decision=decision, restored=restored)

    result, done = apply_change(workspace, change)
    return result, done.restored


def _under_names_of(current: Release, workspace: Workspace, number: int) -> Release:
    """Return an earlier release, with the project's renamed tables under their present names."""
    target, headers = workspace.log.readable(number), current.manifest.tables
    names = {headers[n].name_in(number): n for n in workspace.project.tables if n in headers}
    then = target.manifest.tables
    return with_renames(target, {old: n for old, n in names.items() if old and old in then})


def _undo_drops(workspace: Workspace, edit: Transaction, target: Release) -> list[str]:
    """Put back the tables that have been dropped since the target, and return their names."""
    dropped = edit.base.manifest.dropped
    names = [n for n in target.manifest.tables if n in dropped.keys() - edit.base.manifest.tables]
    for name in names:
        edit.tables[name] = target.table(name)
        if layer_of(name) == "bronze":  # with all that it had when it was dropped
            with suppress(UsageError):
                edit.tables[name] = workspace.log.readable(dropped[name] - 1).table(name)
    for name in names:
        state = edit.table(name)
        if not are_intact(edit.store, state.rows(edit.store).files):
            problem = f"Release {target.number} has a damaged file in {name}. Choose another."
            raise RefusedError(problem, table=name)
        if has_other_source(state, Sources(edit, state.header.sources).deliveries):
            source = " or ".join(state.header.sources)
            problem = f"{name} cannot come back: {source} has been dropped and begun again."
            raise RefusedError(f"{problem} Choose a later release.", table=name)
        edit.put(name, [replace(part, release=edit.number) for part in state.partitions.values()])
    return names


def _restore(context: Context, table: CompiledModel, target: Release) -> list[PartitionKey]:
    """Put back a table's partitions that differ from the target's, and return their keys."""
    edit, name, strategy = context.transaction, table.name, strategy_for(table)
    now, then = edit.table(name), target.table(name)
    if then.published and now.published and now.header.grain != then.header.grain:
        problem = f"{name} had another grain in release {target.number}. Change its code and build."
        raise UsageError(problem, table=name)
    if table.declared.lookups:  # which have just gone back, and its ledger must follow them
        strategy.ingest(context, set())
    before, wanted = (strategy.fingerprints(lake, context.calendar) for lake in (edit.base, edit))
    parts = []
    for key in sorted(now.published.keys() & wanted.keys()):
        current, earlier = now.published[key], then.published.get(key)
        # Rows that came out the same are left, unless their inputs have just gone back.
        is_made_stale = current.fingerprint.inputs == before[key].inputs != wanted[key].inputs
        if _same_rows(current, earlier) and not is_made_stale:
            continue
        if earlier and not are_intact(context.store, earlier.files):
            problem = f"Release {target.number} has a damaged file in {name} {key}. Choose another."
            raise RefusedError(problem, table=name, value=key)
        # The code that is rolled back from is the code that last built it, not today's.
        left = replace(wanted[key], code=current.fingerprint.code).value
        left_alone_at = None if earlier and earlier.fingerprint.value == left else left
        part = replace(
            now.partition(key),
            published=earlier,
            hold=None,
            release=edit.number,
            approved=then.partition(key).approved,
            approved_snapshots=then.partition(key).approved_snapshots,
            rolled_back_from=left_alone_at,
        )
        parts.append(part)
    edit.put(name, parts)
    keys = [part.key for part in parts]
    if keys and then.header.columns:
        own = {"source": now.header.source, "other_sources": now.header.other_sources}
        edit.set_header(name, replace(then.header, **own))  # as its ledger has
    if table.declared.source and table.declared.is_keyed and table.grain:
        moves = _moves(context, table, now, edit.table(name), keys)
        link(edit, name, moves)
        for move in moves:
            link_downstream(context, table, set(move))
    return keys


def _same_rows(current: Version, earlier: Version | None) -> bool:
    if earlier is None:
        return not current.files
    return (current.digest, current.known_hours) == (earlier.digest, earlier.known_hours)


def _moves(
    context: Context,
    table: CompiledModel,
    one: TableState,
    other: TableState,
    keys: list[PartitionKey],
) -> set[Move]:
    """Return the moves that are undone. Each must be redone whole, or a key would show twice."""
    declared, key = table.declared, list(table.declared.group or table.declared.key)
    needed = list(dict.fromkeys([*key, str(declared.partition_by)]))
    if not keys or any(one.header.columns.get(n) != other.header.columns.get(n) for n in needed):
        return set()
    rows = (
        s.rows(context.store, keys).lazy().select(needed).unique().collect() for s in (one, other)
    )
    was, now = (assign_partitions(each, declared, context.calendar.zone) for each in rows)
    return moves_between(was, now, key)
