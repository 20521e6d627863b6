"""Finding files that are missing or altered, and building again all that may rest on them."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.commit.packs import rewrite_broken_packs
from lakehouse.engine.ingest.redactor import restore_redacted
from lakehouse.engine.plan.scope import NO_DAYS, Scope
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DamagedFileError
from lakehouse.operations.recovery import keep_unrecorded, with_later_deliveries
from lakehouse.operations.repair_earlier import repair_earlier
from lakehouse.progress import Progress, no_progress
from lakehouse.sources.connectors import connector_for
from lakehouse.storage.metadata.inventory import Damage, StoredFile, damaged_record, find_damage
from lakehouse.storage.metadata.log import DAMAGED, require_published
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.salvage import damaged_pages, last_whole_release, set_aside_damaged
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import DataFile
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.windows import is_in_runs

_Partition = tuple[str, PartitionKey]  # with its table


def repair(
    workspace: Workspace, progress: Progress = no_progress
) -> tuple[BuildResult, list[Damage], list[Damage]]:
    """Rebuild what is damaged. Returns the build, the damage found, and what is left of it."""
    log = workspace.log
    if not log.latest_number():
        require_published(log.latest())
    with log.lease():
        records = set_aside_damaged(log, workspace.clock())
        notes = [f"{name} is kept in {log.store.url(DAMAGED)}." for name in records]
        newest, whole = log.release(log.latest_number()), last_whole_release(log)
        if whole.number == newest.number:
            result, found, left = _rebuild(workspace, progress, is_recovery=False)
        else:
            records += damaged_pages(newest)
            start, how = with_later_deliveries(workspace, whole)
            with log.assuming(start):
                result, found, left = _rebuild(workspace, progress, is_recovery=True)
            unrecorded = [damaged_record(name, "unrecorded") for name in keep_unrecorded(log)]
            notes += how
            found, left = found + unrecorded, left + unrecorded
    notes += result.notes
    try:
        repointed = repair_earlier(workspace)
        notes += [f"Pointed {name} at undamaged copies of its rows." for name in repointed]
    except DamagedFileError as error:  # a pin, without which it is unknown which releases are kept
        notes.append(f"Earlier releases were left as they are. {error}")
        pin = damaged_record(str(error.value).removeprefix(log.store.url("")), "altered")
        found, left = [*found, pin], [*left, pin]
    result = dataclasses.replace(result, notes=tuple(notes))
    return result, [*(damaged_record(name, "altered") for name in records), *found], left


def _rebuild(
    workspace: Workspace, progress: Progress, *, is_recovery: bool
) -> tuple[BuildResult, list[Damage], list[Damage]]:
    """Rebuild the current release's damaged files. A recovery builds all that is stale too."""
    tables = tuple(workspace.tables)
    scope = Scope(tables) if is_recovery else Scope(tables, NO_DAYS, quiet_for=None)
    found = find_damage(workspace.published_release(), tables, progress)
    # A pack that lost a range while it was damaged, and was then restored, is yet to be copied.
    states = map(workspace.published_release().table, tables)
    parts = (file for state in states for file in state.rows(workspace.log.store).files)
    if not (found or is_recovery or any(file.pack_rows for file in parts)):
        return BuildResult(run_id=""), [], []
    files, url = [damage.item for damage in found], workspace.log.store.url
    untried = {url(file.path) for file in files}
    beyond_repair: list[StoredFile] = []
    while True:
        change = partial(_change, workspace, files, beyond_repair, is_recovery)
        try:
            result, _ = apply_change(workspace, change, scope, progress)
            break
        except DamagedFileError as error:  # its partition is held, so its readers have to wait
            if error.value not in untried:
                raise
            untried.remove(str(error.value))
            beyond_repair += [file for file in files if url(file.path) == error.value]
    affected = {file.table for file in files}
    return result, found, find_damage(workspace.current_release(), affected)


def _change(
    workspace: Workspace,
    damaged: Sequence[StoredFile],
    beyond_repair: Sequence[StoredFile],
    is_recovery: bool,
    release: Release,
) -> Change:
    """Return the change that rebuilds what is damaged, and whatever read it."""
    edit, paths = Transaction(release, release.store), {file.path for file in damaged}
    lost = {f.path for f in damaged if f.role == "raw" and not _restore_raw(workspace, release, f)}
    rebuild: dict[str, set[PartitionKey]] = defaultdict(set)
    for file in damaged:
        if file.role == "rows":
            rebuild[file.table].add(file.partition)
        elif file.role != "raw":  # a ledger's partitions are found below
            rebuild.setdefault(file.table, set())
    subject = ", ".join(sorted(rebuild))

    # Earlier versions verified nothing, so whatever read a damaged file may be wrong.
    suspects = set(_readers(workspace, release, damaged))
    for name in workspace.tables:
        rewrite_broken_packs(edit, name)
        _expire_lost(edit, name, paths, lost)
        suspects |= {(name, key) for key in _forget_ledger(edit, name, paths)}
    for name, key in suspects.difference(_readers(workspace, release, beyond_repair)):
        part = release.table(name).partition(key)
        if (part.published or part.hold) and not part.rolled_back_from:
            rebuild[name].add(key)

    if is_recovery:  # Delta may show the lost release, so every table counts as changed
        subject = f"release {release.number}"
        for name in release.manifest.tables:
            edit.update(name, header=replace(edit.table(name).header, release=edit.number))
    return Change(
        tables=edit.tables,
        rebuild=dict(rebuild),
        reread={name: rebuild[name] for name in rebuild.keys() & workspace.project.sources},
        notes=edit.notes,
        decision=workspace.decide("repair", subject, "damaged files") if subject else None,
    )


def _readers(
    workspace: Workspace, release: Release, files: Iterable[StoredFile]
) -> Iterator[_Partition]:
    """Yield the partitions that have any of these files' rows in a window."""
    calendar = workspace.calendar(release)
    damaged = {(file.table, file.partition) for file in files if file.role == "rows"}
    for name, table in workspace.tables.models().items():
        windows = (*table.windows.inputs, table.windows.previous)
        for window in (w for w in windows if w and w.name not in table.declared.sources):
            read = window.name
            keys = calendar.partitioning(grain := workspace.tables[read].grain).keys
            if hits := [at for at, key in enumerate(keys) if (read, key) in damaged]:
                for key, runs in window.positions(table.grain, grain, calendar).items():
                    if any(is_in_runs(at, runs) for at in hits):
                        yield name, key


def _any_of(paths: set[str], *files: DataFile | None) -> bool:
    return any(file and file.path in paths for file in files)


def _expire_lost(edit: Transaction, table: str, damaged: set[str], lost: set[str]) -> None:
    """Treat a delivery that has neither its bytes nor its rows as one that has expired."""
    deliveries = edit.table(table).deliveries
    gone = [d for d in deliveries.values() if d.raw_path in lost and _any_of(damaged, *d.files)]
    edit.notes += [f"{table}: {d.name} is lost, and can no longer be replayed." for d in gone]
    expired = {delivery.key: replace(delivery, files=(), expired=True) for delivery in gone}
    edit.update(table, deliveries={**deliveries, **expired})


def _forget_ledger(edit: Transaction, table: str, damaged: set[str]) -> set[PartitionKey]:
    """Drop the ledger records that rest on damaged files, and return the partitions they fed."""
    state = edit.table(table)
    deliveries = Sources(edit, state.header.sources).deliveries
    unread = {key for key, e in state.entries.items() if _any_of(damaged, *e.files, *e.index)}
    unread |= {
        k for k, d in deliveries.items() if k in state.entries and _any_of(damaged, *d.files)
    }
    unmerged = {key for key, merged in state.merged.items() if _any_of(damaged, merged.exceptions)}
    if unread or unmerged:
        entries = {  # none counts yet, so every partition is merged again
            key: replace(entry, counts=False, code="" if key in unread else entry.code)
            for key, entry in state.entries.items()
        }
        edit.update(table, entries=entries, merged={})
    return unmerged.union(*(state.entries[key].partitions for key in unread))


def _restore_raw(workspace: Workspace, release: Release, damaged: StoredFile) -> bool:
    """Copy a delivery's bytes from the landing folder again, and say if they were still there."""
    deliveries, store = release.table(damaged.table).deliveries.values(), release.store
    for delivery in deliveries:
        if delivery.redaction and delivery.raw_path == damaged.path:
            return restore_redacted(store, delivery)  # the landed file has the person
    names = {delivery.name for delivery in deliveries if delivery.sha256 == damaged.sha256}
    connector = connector_for(workspace.project.sources[damaged.table], workspace.settings)
    for file in (file for file in connector.list_files() if file.name in names):
        with store.temporary() as copy:
            if file.copy_to(copy) == damaged.sha256:
                store.create(damaged.path, copy)
                store.sync()
                return True
    return False
