"""Finding files that are missing or altered, and building them again from bronze."""

from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.plan.scope import NO_DAYS, Scope
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.progress import Progress, no_progress
from lakehouse.sources.connectors import connector_for
from lakehouse.storage.metadata.inventory import Damage, StoredFile, find_damage
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import DataFile
from lakehouse.tables.partitioning import PartitionKey


def repair(
    workspace: Workspace, progress: Progress = no_progress
) -> tuple[BuildResult, list[Damage], list[Damage]]:
    """Rebuild what is damaged. Returns the build, the damage found, and what is left of it."""
    scope = Scope(tuple(workspace.tables), NO_DAYS, quiet_for=None)
    if not (found := find_damage(workspace.published_release(), scope.tables, progress)):
        return BuildResult(run_id=""), [], []
    files = [damage.item for damage in found]
    result, _ = apply_change(workspace, partial(_change, workspace, files), scope, progress)
    return result, found, find_damage(workspace.current_release(), {file.table for file in files})


def _change(workspace: Workspace, damaged: list[StoredFile], release: Release) -> Change:
    edit = Transaction(release, release.store)
    lost = {f.path for f in damaged if f.role == "raw" and not _restore_raw(workspace, release, f)}
    rebuild: dict[str, set[PartitionKey]] = defaultdict(set)
    for file in (file for file in damaged if file.role != "raw"):
        rebuild[file.table] |= {file.partition} if file.role == "rows" else set()
    for name in rebuild:
        _forget(edit, name, {file.path for file in damaged}, lost)
    subject = ", ".join(sorted(rebuild))
    return Change(
        tables=edit.tables,
        rebuild=dict(rebuild),
        reread={name: rebuild[name] for name in rebuild.keys() & workspace.project.sources},
        notes=edit.notes,
        decision=workspace.decide("repair", subject, "damaged files") if rebuild else None,
    )


def _forget(edit: Transaction, table: str, damaged: set[str], lost: set[str]) -> None:
    """Drop the records of damaged files, so that the build reads what is upstream of them."""
    state = edit.table(table)

    def is_damaged(*files: DataFile | None) -> bool:
        return any(file and file.path in damaged for file in files)

    # With neither its bytes nor its rows, a delivery is as one that has expired.
    gone = [d for d in state.deliveries.values() if d.raw_path in lost and is_damaged(*d.files)]
    edit.notes += [f"{table}: {d.name} is lost, and can no longer be replayed." for d in gone]
    expired = {delivery.key: replace(delivery, files=(), expired=True) for delivery in gone}
    edit.update(table, deliveries={**state.deliveries, **expired})

    unread = {key for key, entry in state.entries.items() if is_damaged(*entry.files, *entry.index)}
    if unread or is_damaged(*(merged.exceptions for merged in state.merged.values())):
        entries = {  # none counts yet, so every partition is merged again
            key: replace(entry, counts=False, code="" if key in unread else entry.code)
            for key, entry in state.entries.items()
        }
        edit.update(table, entries=entries, merged={})


def _restore_raw(workspace: Workspace, release: Release, damaged: StoredFile) -> bool:
    """Copy a delivery's bytes from the landing folder again, and say if they were still there."""
    deliveries, store = release.table(damaged.table).deliveries.values(), release.store
    names = {delivery.name for delivery in deliveries if delivery.sha256 == damaged.sha256}
    connector = connector_for(workspace.project.sources[damaged.table], workspace.settings)
    for file in (file for file in connector.list_files() if file.name in names):
        with store.temporary() as copy:
            if file.copy_to(copy) == damaged.sha256:
                store.create(damaged.path, copy)
                store.sync()
                return True
    return False
