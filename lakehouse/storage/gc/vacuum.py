"""Removing the files that no kept release, pin, environment or running writer can need."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from lakehouse.errors import DamagedFileError, UsageError
from lakehouse.storage.data.parquet import LEDGERS, ledger_folder, table_folder
from lakehouse.storage.io.overlay import OverlayStore
from lakehouse.storage.io.store import SUSPECTS
from lakehouse.storage.metadata.checksums import read_record
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.inventory import inventory
from lakehouse.storage.metadata.log import ORIGINALS, ReleaseLog
from lakehouse.storage.metadata.pages import PAGES
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import RAW, Manifest
from lakehouse.tables.names import INDICATORS, layer_of

logger = logging.getLogger(__name__)

# The lake's own files. No name is used twice, so one that nothing needs never will be needed.
# Whatever else someone has put there is not ours to remove.
_OURS = re.compile(r"[0-9a-f]{32}(\.parquet|\.json\.gz)?")
_FOLDERS = (ORIGINALS, PAGES, RAW, LEDGERS, "bronze", "silver", "gold", INDICATORS)


def vacuum(log: ReleaseLog, kept_from: int | None, *, dry_run: bool) -> tuple[int, int]:
    """Delete the files that nothing needs, and return their number and their bytes.

    Releases are kept from `kept_from` on, which is by default what the current release records.
    """
    with log.lease():
        # In this order: a listed file's writer has a lease, or has put it in a release, or is dead.
        manifest = log.latest().manifest  # a dbt project has layers of its own
        folders = {*_FOLDERS, *map(layer_of, (*manifest.tables, *manifest.dropped))}
        listed = [each for folder in sorted(folders) for each in log.store.walk(folder)]
        leases = log.store.live_leases()
        needed = _needed(log, kept_from, min(lease.release for lease in leases))
        is_alone = [lease.owner for lease in leases] == [log.store.owner]
        writers = [] if is_alone else leases
        # Whoever read a manifest before it was rewritten is done, if no other writer is running.
        _add_originals(log, needed, but={each.name for each in listed if is_alone})
        files = size = 0
        for each in listed:
            is_ours = _OURS.fullmatch(each.name.rpartition("/")[2])
            is_staged = any(lease.may_own(each.name, each.modified) for lease in writers)
            if is_ours and not is_staged and each.name not in needed:
                files, size = files + 1, size + each.size
                logger.debug("%s is no longer needed", each.name)
                if not dry_run:
                    log.store.delete(each.name)
        for name in () if dry_run else log.store.suspects():
            if not log.store.exists(name):
                log.store.delete(f"{SUSPECTS}/{name}")
    return files, size


def vacuum_outside(log: EnvironmentLog) -> None:
    """Delete what an environment outside the lake no longer needs. The caller must hold a lease."""
    store = log.store
    if not isinstance(store, OverlayStore):
        return
    listed = [each.name for each in store.walk_own("")]
    if len(store.live_leases()) == 1 and (release := log.own()):
        needed = {item.path for name in release.changed for item in inventory(release, name)}
        needed.update(*(header.page_names for header in release.manifest.tables.values()))
        for name in listed:
            if _OURS.fullmatch(name.rpartition("/")[2]) and name not in needed:
                store.delete(name)


@dataclass
class _Needed:
    """The files of some releases."""

    names: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)  # of tables whose files cannot be listed

    def __contains__(self, name: str) -> bool:
        return name in self.names or name.startswith(tuple(self.folders))

    def add(self, release: Release, *, is_kept: bool) -> None:
        for table, header in release.manifest.tables.items():
            if header.page_names <= self.names:
                continue
            try:
                self.names |= {item.path for item in inventory(self._unread(release, table), table)}
            except (DamagedFileError, FileNotFoundError) as error:
                if not is_kept and isinstance(error, FileNotFoundError):
                    continue  # it has expired, and an earlier vacuum has had it
                for name in (table, *header.former_names):
                    self.folders |= {f"{table_folder(name)}/", f"{ledger_folder(name)}/"}
                self.folders |= {f"{RAW}/"} if "deliveries" in header.pages else set()
            self.names |= header.page_names

    def _unread(self, release: Release, table: str) -> Release:
        """Return a release that has only those of a table's pages that no other has had."""
        header = release.manifest.tables[table]
        pages = {kind: tuple({*names} - self.names) for kind, names in header.pages.items()}
        manifest = replace(release.manifest, tables={table: replace(header, pages=pages)})
        return Release(release.store, manifest, release.pages)


def _needed(log: ReleaseLog, kept_from: int | None, oldest_in_use: int) -> _Needed:
    # Environments first: one that is promoted meanwhile is then among the releases.
    releases: list[Release] = []
    for name in log.environments():
        with suppress(UsageError, FileNotFoundError):
            releases.append(log.environment(name))
    latest = log.latest()
    first = max(kept_from or latest.manifest.kept_from, 1)
    numbers = {*range(first, latest.number + 1), *log.pins().values()}
    needed = _Needed()
    for release in chain(releases, map(log.release, sorted(numbers))):
        needed.add(release, is_kept=True)
    for number in range(max(min(oldest_in_use, log.finished_number()), 1), first):
        needed.add(log.release(number), is_kept=False)
    return needed


def _add_originals(log: ReleaseLog, needed: _Needed, but: set[str]) -> None:
    """Spare what manifests named before they were rewritten, which a rollback may be publishing."""
    for name in {each.name for each in log.store.walk(ORIGINALS)} - but:
        needed.names.add(name)
        with suppress(DamagedFileError, FileNotFoundError):
            needed.add(Release(log.store, read_record(log.store, name, Manifest)), is_kept=False)
