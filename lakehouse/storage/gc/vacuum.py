"""Removing the files that no kept, pinned or staged release, and no running writer, can need."""

import logging
import re
from contextlib import suppress
from itertools import chain

from lakehouse.errors import UsageError
from lakehouse.storage.data.parquet import LEDGERS
from lakehouse.storage.metadata.inventory import inventory
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.pages import PAGES
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import RAW
from lakehouse.tables.names import INDICATORS

logger = logging.getLogger(__name__)

# The lake's own files. No name is used twice, so one that nothing needs never will be needed.
# Whatever else someone has put there is not ours to remove.
_OURS = re.compile(r"[0-9a-f]{32}(\.parquet|\.json\.gz)?")
_FOLDERS = (PAGES, RAW, LEDGERS, "bronze", "silver", "gold", INDICATORS)


def vacuum(log: ReleaseLog, kept_from: int | None, *, dry_run: bool) -> tuple[int, int]:
    """Delete the files that nothing needs, and return their number and their bytes.

    Releases are kept from `kept_from` on, which is by default what the current release records.
    """
    with log.lease():
        # In this order: a writer that has ended by now has put its files in a release.
        leases = log.store.live_leases()
        cut_off = min(lease.since for lease in leases)
        needed = _needed(log, kept_from, min(lease.release for lease in leases))
        files = size = 0
        for folder in _FOLDERS:
            for each in log.store.walk(folder):
                is_ours = _OURS.fullmatch(each.name.rpartition("/")[2])
                if is_ours and each.name not in needed and each.modified < cut_off:
                    files, size = files + 1, size + each.size
                    logger.debug("%s is no longer needed", each.name)
                    if not dry_run:
                        log.store.delete(each.name)
    return files, size


def _needed(log: ReleaseLog, kept_from: int | None, oldest_in_use: int) -> set[str]:
    # Candidates first: one that is published meanwhile is then among the releases.
    releases: list[Release] = []
    for name in log.candidates():
        with suppress(UsageError, FileNotFoundError):
            releases.append(log.candidate(name))
    latest = log.latest()
    first = max(kept_from or latest.manifest.kept_from, 1)
    numbers = {*range(first, latest.number + 1), *log.pins().values()}
    needed: set[str] = set()
    for release in chain(releases, map(log.release, sorted(numbers))):
        _add_files(release, needed)
    for number in range(max(min(oldest_in_use, log.finished_number()), 1), first):
        with suppress(FileNotFoundError):  # it has expired, so an earlier vacuum may have had it
            _add_files(log.release(number), needed)
    return needed


def _add_files(release: Release, needed: set[str]) -> None:
    for table, header in release.manifest.tables.items():
        if not header.page_names <= needed:
            needed |= header.page_names | {item.path for item in inventory(release, table)}
