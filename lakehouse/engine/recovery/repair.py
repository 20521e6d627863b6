"""Finding files that are missing or altered, and building them again from bronze."""

from collections import defaultdict

from msgspec.structs import replace

from lakehouse.engine.build import build
from lakehouse.engine.check import find_damage
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.decisions import decision
from lakehouse.engine.result import BuildResult
from lakehouse.engine.scan import landed_files
from lakehouse.engine.scope import NO_DAYS, Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.storage.inventory import Damage
from lakehouse.storage.records import DataFile, Decision
from lakehouse.tables.source import Source


def repair(
    workspace: Workspace, progress: Progress = no_progress
) -> tuple[BuildResult, list[Damage], list[Damage]]:
    """Also gives the damage that was found, and what is left of it."""
    tables = tuple(workspace.tables)
    found = find_damage(workspace.published_release(), tables, progress)

    def amend(context: Context) -> Decision | None:
        paths = {damage.item.path for damage in found}
        lost = {d.item.path for d in found if d.item.role == "raw" and not _restore_raw(context, d)}
        forced: dict[str, set[str]] = defaultdict(set)
        for item in (damage.item for damage in found):
            if item.role != "raw":
                forced[item.table] |= {item.partition} if item.role == "rows" else set()
        for name in forced:
            _forget(context, name, paths, lost)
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


def _forget(context: Context, table: str, damaged: set[str], lost: set[str]) -> None:
    """Drop the records of damaged files, so that the build reads what is upstream of them."""
    state = context.draft.table(table)

    def is_damaged(*files: DataFile | None) -> bool:
        return any(file and file.path in damaged for file in files)

    # With neither its bytes nor its rows, a delivery is as one that has expired.
    gone = {
        key: replace(delivery, files=(), expired=True)
        for key, delivery in state.deliveries.items()
        if delivery.raw_path in lost and is_damaged(*delivery.files)
    }
    for delivery in gone.values():
        context.notes.append(f"{table}: {delivery.name} is lost, and can no longer be replayed.")
    context.draft.update(table, deliveries={**state.deliveries, **gone})
    files = [f for entry in state.entries.values() for f in (*entry.files, *entry.index)]
    if is_damaged(*files, *(feed.exceptions for feed in state.feeds.values())):
        entries = {  # none counts yet, so every feed is worked out again
            key: replace(
                entry,
                counts=False,
                code="" if is_damaged(*entry.files, *entry.index) else entry.code,
            )
            for key, entry in state.entries.items()
        }
        context.draft.update(table, entries=entries, feeds={})


def _restore_raw(context: Context, damage: Damage) -> bool:
    """A delivery's bytes can come only from the landing folder, if they are still there."""
    item, source = damage.item, context.workspace.project.tables[damage.item.table]
    assert isinstance(source, Source)
    deliveries = context.draft.table(item.table).deliveries.values()
    names = {delivery.name for delivery in deliveries if delivery.sha256 == item.sha256}
    for file in landed_files(source, context.workspace.settings):
        with context.store.temporary() as copy:
            if file.name in names and file.copy_to(copy) == item.sha256:
                context.store.adopt(copy, item.path)
                context.store.sync()
                return True
    return False
