"""Finding files that are missing or altered, and building them again from bronze."""

import shutil
from collections import defaultdict

from lakehouse.engine.build import build
from lakehouse.engine.check import find_damage
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.decisions import decision
from lakehouse.engine.result import BuildResult
from lakehouse.engine.scope import NO_DAYS, Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.storage.inventory import Damage
from lakehouse.storage.records import Decision
from lakehouse.storage.store import sha256_of
from lakehouse.tables.source import Source


def repair(
    workspace: Workspace, progress: Progress = no_progress
) -> tuple[BuildResult, list[Damage], list[Damage]]:
    """Also gives the damage that was found, and what is left of it."""
    tables = tuple(workspace.tables)
    found = find_damage(workspace.published_release(), tables, progress)

    def amend(context: Context) -> Decision | None:
        lost = {
            d.item.partition: d.item.table
            for d in found
            if d.item.role == "raw" and not _restore_raw(context, d)
        }
        forced = defaultdict(set)
        for item in (damage.item for damage in found):
            state = context.draft.table(item.table)
            if item.role == "rows" and lost.get(item.partition) != item.table:
                forced[item.table].add(item.partition)
            elif item.role == "ledger" and not _has_expired(context, state.header.source):
                context.draft.update(item.table, entries={}, feeds={})  # it is read afresh
                forced[item.table] |= set()
        context.forced = dict(forced)
        context.reread = {name: keys for name, keys in forced.items() if name.startswith("bronze.")}
        return (
            decision(context, "repair", ", ".join(sorted(forced)), "damaged files")
            if forced
            else None
        )

    if not found:
        return BuildResult(run_id=""), [], []
    result = build(workspace, Scope(tables, NO_DAYS, settle=None), amend=amend, progress=progress)
    suspect = {damage.item.table for damage in found}
    return result, found, find_damage(workspace.current_release(), suspect)


def _has_expired(context: Context, source: str | None) -> bool:
    return any(d.expired for d in context.draft.table(str(source)).deliveries.values())


def _restore_raw(context: Context, damage: Damage) -> bool:
    """A delivery's bytes can come only from the landing folder, if they are still there."""
    item, source = damage.item, context.workspace.project.tables[damage.item.table]
    assert isinstance(source, Source)
    for delivery in context.draft.table(item.table).deliveries.values():
        landed = context.workspace.settings.landing_path / source.path / delivery.name
        if delivery.sha256 == item.sha256 and landed.is_file():
            with context.store.temporary() as copy:
                if sha256_of(shutil.copyfile(landed, copy)) == item.sha256:
                    context.store.adopt(copy, item.path)
                    context.store.sync()
                    return True
    return False
