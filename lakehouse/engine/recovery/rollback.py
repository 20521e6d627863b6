"""Going back to an earlier release's rows, as a new release that copies no data."""

from collections.abc import Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.build import build
from lakehouse.engine.compiled import CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.decisions import decision
from lakehouse.engine.links import link
from lakehouse.engine.placing import place
from lakehouse.engine.recipes import recipes
from lakehouse.engine.result import BuildResult
from lakehouse.engine.scope import NOTHING
from lakehouse.engine.settle import hand_down
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import Refused, UsageError
from lakehouse.storage.parquet import is_intact
from lakehouse.storage.records import Decision, Version
from lakehouse.storage.release import Release, TableState


def rollback(
    workspace: Workspace, number: int, reason: str
) -> tuple[BuildResult, Mapping[str, Sequence[str]]]:
    """Also gives the partitions that went back. Bronze stays: it is the record of what came."""
    workspace.published_release()
    restored: dict[str, list[str]] = {}

    def amend(context: Context) -> Decision | None:
        target = workspace.log.readable(number)
        restored.clear()
        for name, table in workspace.tables.items():
            if isinstance(table, CompiledTable) and (keys := _restore(context, table, target)):
                restored[name] = keys
        return decision(context, "rollback", f"release {number}", reason) if restored else None

    return build(workspace, NOTHING, amend=amend), restored


def _restore(context: Context, table: CompiledTable, target: Release) -> list[str]:
    draft, name = context.draft, table.name
    now, then = draft.table(name), target.table(name)
    if then.published and now.published and now.header.grain != then.header.grain:
        raise UsageError(
            f"{name} had another grain in release {target.number}. Change its code and build."
        )
    before, wanted = (recipes(table, lake, context.calendar) for lake in (draft.base, draft))
    parts, keys = [], []
    for key, part in sorted(now.partitions.items()):
        current, earlier = part.published, then.partition(key).published
        if current is None or key not in wanted:
            continue
        # Rows that came out the same are left, unless their inputs have just gone back.
        is_made_stale = current.recipe.inputs == before[key].inputs != wanted[key].inputs
        if _same_rows(current, earlier) and not is_made_stale:
            continue
        if earlier and not all(is_intact(context.store, file) for file in earlier.files):
            raise Refused(
                f"Release {target.number} has a damaged file in {name} {key}. Choose another."
            )
        # The code that is rolled back from is the code that last built it, not today's.
        held_back = replace(wanted[key], code=current.recipe.code)
        is_current = earlier is not None and earlier.recipe.fingerprint == held_back.fingerprint
        parts.append(
            replace(
                part,
                published=earlier,
                hold=None,
                approved=then.partition(key).approved,
                rolled_back_from=None if is_current else held_back.fingerprint,
                release=draft.number,
            )
        )
        keys.append(key)
    draft.put(name, parts)
    if keys and then.header.columns:
        draft.describe(name, then.header)
    if table.declared.source and table.declared.is_keyed and table.declared.grain:
        moves = _moves(context, table, now, draft.table(name), keys)
        link(draft, name, moves)
        for move in moves:
            hand_down(context, table, set(move))
    return keys


def _same_rows(current: Version, earlier: Version | None) -> bool:
    if earlier is None:
        return not current.files
    known = [version.timeline and version.timeline.hours for version in (current, earlier)]
    return current.digest == earlier.digest and known[0] == known[1]


def _moves(
    context: Context, table: CompiledTable, one: TableState, other: TableState, keys: list[str]
) -> list[tuple[str, str]]:
    """A move that is undone must be redone whole, or its key would stand in both partitions."""
    declared = table.declared
    key = list(declared.group or declared.key)
    needed = list(dict.fromkeys([*key, str(declared.partition_by)]))
    if not keys or any(one.header.columns.get(n) != other.header.columns.get(n) for n in needed):
        return []
    was, now = (
        place(
            state.rows(context.store, keys).lazy().select(needed).unique().collect(),
            declared,
            context.calendar.zone,
        )
        for state in (one, other)
    )
    pairs = was.join(now, on=key).filter(pl.col("_partition") != pl.col("_partition_right"))
    return pairs.select("_partition", "_partition_right").unique().rows()
