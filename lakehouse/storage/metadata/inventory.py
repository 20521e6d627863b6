"""Every file that a release rests on, and whether each is still what was written."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from lakehouse.concurrency import in_parallel
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import DataFile
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey

Role = Literal["rows", "raw", "ledger", "record"]
Problem = Literal["missing", "altered", "unrecorded"]
_LEDGER = PartitionKey.parse("ledger")  # in place of a partition, since its files serve many


class StoredFile(Struct, frozen=True, gc=False):
    """A file that a release refers to, with its recorded hash and what it belongs to."""

    path: str
    sha256: str
    role: Role
    table: str
    partition: PartitionKey
    size: int = 0


@dataclass(frozen=True)
class Damage:
    """A file that is no longer as it was written."""

    item: StoredFile
    problem: Problem

    def __str__(self) -> str:
        owner = f"{self.item.table} {self.item.partition}: " if self.item.table else ""
        return f"{owner}{self.item.path} is {self.problem}"


def damaged_record(path: str, problem: Problem) -> Damage:
    """Return the damage to a file that belongs to no table, such as a manifest."""
    return Damage(StoredFile(path, "", "record", "", TABLE_WIDE), problem)


def inventory(release: Release, table: str) -> Iterator[StoredFile]:
    """Yield every data file and raw delivery that a table has in a release."""
    state = release.table(table)

    def items(role: Role, key: PartitionKey, *files: DataFile | None) -> Iterator[StoredFile]:
        return (StoredFile(f.path, f.sha256, role, table, key, f.size) for f in files if f)

    for key, part in state.partitions.items():
        if version := part.published:
            timeline = version.timeline.file if version.timeline else None
            yield from items("rows", key, *version.files, version.rejects)
            yield from items("rows", key, timeline, version.earlier)
        yield from items("rows", key, part.hold.rejects if part.hold else None)
    for each in state.deliveries.values():
        yield from items("rows", each.day, *each.files)
        if not each.expired:
            own = each.stored
            yield StoredFile(each.raw_path, own.sha256, "raw", table, each.day, own.size)
    for entry in state.entries.values():
        yield from items("ledger", _LEDGER, *entry.files, *entry.index)
    for merge in state.merged.values():
        yield from items("ledger", _LEDGER, merge.exceptions)


def find_damage(
    release: Release, tables: Iterable[str], progress: Progress = no_progress
) -> list[Damage]:
    """Hash these tables' files, and return those that are missing or altered."""
    return _hash(release, _files_of(release, tables), progress)


def evident_damage(release: Release, tables: Iterable[str], suspects: Set[str]) -> list[Damage]:
    """Return the damage that a listing shows, or that the caller or an earlier reader has seen."""
    files, store = _files_of(release, tables), release.store
    folders, suspects = {f.path.partition("/")[0] for f in files}, suspects | store.suspects()
    sizes = {each.name: each.size for folder in folders for each in store.walk(folder)}
    return _hash(release, [f for f in files if sizes.get(f.path) != f.size or f.path in suspects])


def _files_of(release: Release, tables: Iterable[str]) -> list[StoredFile]:
    """Return each file once for each partition that has rows in it."""
    return list(dict.fromkeys(file for table in tables for file in inventory(release, table)))


def _hash(
    release: Release, files: list[StoredFile], progress: Progress = no_progress
) -> list[Damage]:
    store, hashes = release.store, {file.path: file.sha256 for file in files}
    intact = in_parallel(lambda path: store.is_intact(path, hashes[path]), hashes)
    problems: dict[str, Problem] = {}
    for done, (path, is_intact) in enumerate(zip(hashes, intact, strict=True), start=1):
        if not is_intact:
            problems[path] = "altered" if store.exists(path) else "missing"
        progress("hashing files", done, len(hashes))
    return [Damage(file, problems[file.path]) for file in files if file.path in problems]
