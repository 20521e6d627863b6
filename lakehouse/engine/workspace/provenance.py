"""What each published partition was built from, by the lake's records alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from zoneinfo import ZoneInfo

from lakehouse.engine.plan.fingerprints import (
    InputHashes,
    history_hashes,
    ledger_hashes,
    window_hashes,
    with_lookups,
)
from lakehouse.engine.state.transaction import LakeState
from lakehouse.errors import LakehouseError, UsageError
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Code, CodeArchive, Delivery, Manifest, TableHeader
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.windows import Window


@dataclass(frozen=True)
class BuildRecord:
    """Partitions of one table that one release built."""

    table: str
    keys: tuple[PartitionKey, ...]
    manifest: Manifest
    home: Release | None  # has them, and their inputs as they were. None if all such have expired
    code_hash: str

    @property
    def code(self) -> Code:
        return self.manifest.code[self.table].having(self.code_hash)

    @property
    def checkout(self) -> CodeArchive:
        assert self.manifest.checkout is not None
        return self.manifest.checkout

    @property
    def sources(self) -> tuple[str, ...]:
        return self.manifest.tables[self.table].sources

    @property
    def inputs(self) -> list[Window]:
        """Its windows on the other tables that it read, apart from sources."""
        return [window for window in self.code.inputs if window.name not in self.sources]

    @property
    def earlier(self) -> list[PartitionKey]:
        """The table's own partitions that these rest on, if each reads the one before."""
        if not (self.home and self.code.reads_previous):
            return []
        return sorted(key for key in self.home.table(self.table).published if key < self.keys[-1])

    def read(self, window: Window) -> list[PartitionKey]:
        """Return the partitions of an input that these were shown, and that had rows."""
        assert self.home is not None
        state, own = self.home.table(window.name), self.manifest.tables[self.table].grain
        keys = window.keys(self.keys, own, state.header.grain, calendar_of(self.home))
        return sorted(key for key in keys if key in state.published and state.published[key].digest)


def calendar_of(release: Release) -> Calendar:
    """Return the calendar as it stood when a release was made."""
    identity, published_at = release.manifest.identity, release.manifest.published_at
    assert identity is not None
    assert published_at is not None
    start, end = release.manifest.days or (None, None)
    if start is None:
        raise UsageError(f"Release {release.number} records no code. Choose a later one.")
    return Calendar(start, end, ZoneInfo(identity.timezone), published_at)


def recorded_code(log: ReleaseLog, release: Release, table: str, number: int) -> Code | None:
    """Return the code with which an earlier release built some of a table, if that can be read."""
    with suppress(LakehouseError):
        built_in = release if number == release.number else log.release(number)
        return built_in.manifest.code.get(release.table(table).header.name_in(number) or table)
    return None


class Provenance:
    """Follows partitions back through the releases that built them."""

    def __init__(self, log: ReleaseLog) -> None:
        self._log = log
        self._release = cache(log.release)
        self._hashes: dict[tuple[int, str, str], InputHashes] = {}

    def build_records(
        self, release: Release, table: str, keys: Iterable[PartitionKey]
    ) -> Iterator[BuildRecord]:
        """Group some published partitions by the release that built them, and its name for them."""
        groups = defaultdict(list)
        for key in sorted(keys):
            version = release.table(table).published[key]
            home = self._home(release, table, key)
            groups[version.release, home, version.fingerprint.code].append(key)
        for (number, home, code), own in groups.items():
            name = release.table(table).header.name_in(number) or table
            yield BuildRecord(
                name, tuple(own), self._built_in(release, number).manifest, home, code
            )

    def ancestry(
        self, release: Release, table: str, keys: Iterable[PartitionKey]
    ) -> Iterator[BuildRecord]:
        """Yield records of some partitions and of all that they read, as far as bronze."""
        waiting, seen = [(release, table, set(keys))], set[tuple[int, str, PartitionKey]]()
        for release, table, wanted in waiting:
            published = release.table(table).published
            new = {key for key in wanted if (published[key].release, table, key) not in seen}
            seen |= {(published[key].release, table, key) for key in new}
            for record in self.build_records(release, table, new):
                yield record
                if record.home:
                    waiting += [(record.home, r.name, set(record.read(r))) for r in record.inputs]
                    waiting.append((record.home, record.table, set(record.earlier)))

    def _built_in(self, release: Release, number: int) -> Release:
        return release if number == release.number else self._release(number)

    def _home(self, release: Release, table: str, key: PartitionKey) -> Release | None:
        """Return a release that has a partition with the inputs that it was built from."""
        part, version = release.table(table).partition(key), release.table(table).published[key]
        built_in = self._built_in(release, version.release)
        former = release.table(table).header.name_in(version.release)
        if (code := built_in.manifest.code.get(former or table)) is None:
            problem = (
                f"Release {built_in.number} records no code of {table}. Build it with --force."
            )
            raise UsageError(problem, table=table)
        code = code.having(version.fingerprint.code)
        if built_in is release or code.language == "source":
            return release
        if former or not all(read.table in release.manifest.tables for read in code.reads):
            return self._if_kept(built_in)  # its code has names that `release` does not
        if (identity := (release.number, table, code.hash)) not in self._hashes:
            self._hashes[identity] = input_hashes(
                table, code, built_in.manifest.tables[table], release, calendar_of(release)
            )
        is_current = self._hashes[identity].get(key, "") == version.fingerprint.inputs
        if is_current and not part.hold and part.rolled_back_from is None:
            return release
        return self._if_kept(built_in) or (release if is_current else None)

    def _if_kept(self, release: Release) -> Release | None:
        with suppress(UsageError):
            self._log.readable(release.number)
            return release
        return None


def deliveries_behind(record: BuildRecord, release: Release) -> list[tuple[str, Delivery]]:
    """Return each delivery with a row that counts or was rejected in a build, with its source."""
    lake = record.home or release
    published = lake.table(record.table).published
    keys = {delivery for key in record.keys for delivery in published[key].first_published}
    if record.code.has_history:  # what was known once may have been replaced since
        keys |= {key for key, entry in lake.table(record.table).entries.items() if entry.files}
    return list(map(Sources(lake, record.sources).origin, sorted(keys)))


def input_hashes(
    table: str, code: Code, header: TableHeader, lake: LakeState, calendar: Calendar
) -> InputHashes:
    """Hash a table's inputs by its recorded code and header, rather than its declaration."""
    windows = [window for window in code.windows if window.name not in header.sources]
    read = window_hashes(windows, header.grain, lake, calendar)
    if not header.sources:
        return read
    hashes = history_hashes if code.has_history else ledger_hashes
    return with_lookups(hashes(lake.table(table), Sources(lake, header.sources)), read)
