"""What `repair` starts from when the current release's manifest or pages cannot be read."""

import dataclasses

from msgspec.structs import replace

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import StorageError, UsageError
from lakehouse.storage.metadata.inventory import inventory
from lakehouse.storage.metadata.log import DAMAGED, ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.salvage import later_deliveries, raw_paths
from lakehouse.storage.records import RAW, Delivery

_UNREAD = "unread"  # no source has this code, so the delivery is verified and read again


def with_later_deliveries(workspace: Workspace, whole: Release) -> tuple[Release, list[str]]:
    """Return a whole release plus the deliveries since, under the newest number, with notes."""
    log, sources = workspace.log, workspace.project.sources
    number, tables = log.latest_number(), dict(whole.manifest.tables)
    start = f"release {whole.number}" if whole.number else "an empty lake"
    notes = [
        f"Release {number} cannot be read, so it is built again from {start} and the deliveries. "
        "Repeat any rollback, approval or drop that came after that."
    ]
    for source, later in later_deliveries(log, whole, sources).items():
        if source not in sources and not whole.number:
            problem = f"The lake has deliveries of {source}, which this project lacks."
            raise UsageError(f"{problem} Set LAKEHOUSE_PROJECT to the lake's own.", table=source)
        former = sources[source].renamed_from if source in sources else None
        name = former if former and former in tables and source not in tables else source
        state = whole.table(name)
        deliveries = {
            key: _recovered(name, delivery, state.deliveries.get(key), number + 1)
            for key, delivery in later.items()
        }
        if new := sorted(deliveries.keys() - state.deliveries.keys()):
            shown = [*new[:20], "..."] if len(new) > 20 else new
            notes.append(f"{name}: recovered {', '.join(shown)}.")
        state = dataclasses.replace(state, deliveries={**state.deliveries, **deliveries})
        tables[name] = replace(state.header, pages=whole.write_pages(state))
    settings = log.last_readable().manifest  # its calendar and retention are the more recent
    manifest = replace(settings, release=number, tables=tables, dropped=whole.manifest.dropped)
    return Release(log.store, manifest, whole.pages), notes


def _recovered(source: str, found: Delivery, known: Delivery | None, release: int) -> Delivery:
    if known:
        return replace(known, withdrawn=known.withdrawn or found.withdrawn)
    if found.expired:
        raise StorageError(
            f"{source} cannot be built again, since {found.name} has expired and no whole release "
            "has its rows. Restore the damaged file from a backup.",
            table=source,
            value=found.name,
        )
    return replace(found, files=(), rows=0, code=_UNREAD, release=release)


def keep_unrecorded(log: ReleaseLog) -> list[str]:
    """Copy to `_damaged/` the raw files whose bytes no record accounts for, and name the copies."""
    release, store = log.latest(), log.store
    recorded = raw_paths(log)
    kept = []
    states = map(release.table, release.manifest.tables)
    hashes = {d.sha256 for state in states for d in state.deliveries.values()}
    hashes |= {item.sha256 for name in release.manifest.tables for item in inventory(release, name)}
    for name in (each.name for each in store.walk(RAW) if each.name not in recorded):
        if store.sha256(name) not in hashes:
            store.write(copy := f"{DAMAGED}/{name}", store.read(name))
            kept.append(copy)
    store.sync()
    return kept
