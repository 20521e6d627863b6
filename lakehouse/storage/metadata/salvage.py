"""Setting damaged records aside, and finding what is left of a release that cannot be read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from lakehouse.errors import DamagedFileError, UsageError
from lakehouse.storage.metadata.checksums import AnyRecord, read_record, with_checksum
from lakehouse.storage.metadata.journal import CHECKS, JOURNAL_FOLDERS
from lakehouse.storage.metadata.log import DAMAGED, ReleaseLog, manifest_name
from lakehouse.storage.metadata.pages import PAGES, Pages
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import FORMAT_VERSION, Delivery, Manifest

# A source's name and its pages of deliveries, in a manifest that may no longer be JSON.
_LISTED = re.compile(r'"(bronze\.\w+)":\{(?:(?!"bronze\.).)*?"deliveries":\[([^]]*)]')
_UNREADABLE = (DamagedFileError, FileNotFoundError)


def set_aside_damaged(log: ReleaseLog, now: datetime) -> list[str]:
    """Move each damaged manifest and journal record to `_damaged/`, and return their names."""
    store, stand_ins = log.store, dict[str, object]()
    for number in range(1, log.latest_number() + 1):
        try:
            log.release(number)
        except DamagedFileError:  # its number stays taken, since readers may have seen it
            stand_ins[manifest_name(number)] = Manifest(FORMAT_VERSION, number, now, is_lost=True)
    for folder in JOURNAL_FOLDERS:
        for name in (each.name for each in store.walk(folder) if each.name.endswith(".json")):
            try:
                with suppress(FileNotFoundError):
                    read_record(store, name, AnyRecord)
            except DamagedFileError:  # the view of the verdicts needs a file to match
                stand_ins[name] = {"release": 0} if folder == CHECKS else None
    for name, stand_in in stand_ins.items():
        store.write_if_absent(f"{DAMAGED}/{name}", store.read(name))
        if stand_in:
            store.write(name, with_checksum(stand_in))
        else:
            store.delete(name)
    store.sync()
    return list(stand_ins)


def damaged_pages(release: Release) -> list[str]:
    """Return the names of a release's pages that cannot be read."""
    found = []
    for table, header in release.manifest.tables.items():
        for kind, names in header.pages.items():
            for name in names:
                try:
                    Pages(release.store).read(table, kind, [name])
                except _UNREADABLE:
                    found.append(name)
    return found


def last_whole_release(log: ReleaseLog) -> Release:
    """Return the newest release whose manifest and pages can all be read, or else release 0."""
    for release in map(log.release, range(log.latest_number(), 0, -1)):
        if not release.manifest.is_lost and not damaged_pages(release):
            return release
    return log.empty()


def later_deliveries(
    log: ReleaseLog, whole: Release, sources: Collection[str]
) -> dict[str, dict[str, Delivery]]:
    """Return the records of deliveries that were written after a release, by source and key.

    They are in the pages that the newest manifest lists, where that much of it is left. Otherwise
    they are looked for in the pages that no earlier release has.
    """
    found = dict(_listed(log, sources))
    if found.keys() >= set(sources):
        return found
    known = {
        d.raw_path: t for t in whole.manifest.tables for d in whole.table(t).deliveries.values()
    }
    guessed: dict[str, dict[str, Delivery]] = defaultdict(dict)
    for page in _unclaimed_pages(log, whole):
        folders = (".".join(file.path.split("/")[:2]) for d in page for file in d.files)
        owners = (known[d.raw_path] for d in page if d.raw_path in known)
        only = [*sources] if len(sources) == 1 else []
        if source := next(iter([*owners, *folders, *only]), None):
            for each in (d for d in page if d.raw_path in known or d.release > whole.number):
                rival = guessed[source].get(each.key, each)
                guessed[source][each.key] = _later(each, rival)
    return guessed | found


def raw_paths(log: ReleaseLog) -> set[str]:
    """Return the raw files that any readable page of any release has a record of."""
    names = {
        name
        for number in range(1, log.latest_number() + 1)
        for header in log.release(number).manifest.tables.values()
        for name in header.pages.get("deliveries", ())
    }
    return {delivery.raw_path for name in names for delivery in _page(log, name)}


def _later(one: Delivery, other: Delivery) -> Delivery:
    """Choose between two records with one key. A withdrawal is never undone."""
    if one.raw_path != other.raw_path:  # the earlier is of a build that did not commit
        return max(one, other, key=lambda delivery: (delivery.release, delivery.seen_at))
    return replace(
        one, withdrawn=one.withdrawn or other.withdrawn, expired=one.expired or other.expired
    )


def _listed(log: ReleaseLog, sources: Collection[str]) -> Iterator[tuple[str, dict[str, Delivery]]]:
    """Yield each source whose pages the newest manifest still lists, if they can be read."""
    newest = log.release(log.latest_number()).manifest
    name = manifest_name(newest.release)
    if newest.is_lost:
        name = f"{DAMAGED}/{name}"
    with suppress(FileNotFoundError):
        for source, listed in _LISTED.findall(log.store.read(name).decode(errors="replace")):
            pages = [_page(log, page.strip('"')) for page in listed.split(",")]
            if source in sources and all(pages):
                yield source, {delivery.key: delivery for page in pages for delivery in page}


def _unclaimed_pages(log: ReleaseLog, whole: Release) -> Iterator[list[Delivery]]:
    """Yield the pages of deliveries that no environment has, and no release up to this one."""
    owners = [log.release(number).manifest for number in range(1, whole.number + 1)]
    for name in log.environments():
        with suppress(UsageError, *_UNREADABLE):
            owners.append(log.environment(name).manifest)
    claimed = {n for each in owners for header in each.tables.values() for n in header.page_names}
    names = {each.name for each in log.store.walk(PAGES)} - claimed
    return filter(None, (_page(log, name) for name in sorted(names)))


def _page(log: ReleaseLog, name: str) -> list[Delivery]:
    """Return a page's deliveries, or none if it is of another kind or cannot be read."""
    if re.fullmatch(rf"{PAGES}/\w+\.json\.gz", name, re.ASCII):
        with suppress(*_UNREADABLE):
            return list(Pages(log.store).read("", "deliveries", [name]).values())
    return []
