"""The release log. Creating its next entry is the one commit point of the whole lake."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from lakehouse.errors import DamagedFileError, NotFoundError, UsageError
from lakehouse.installation import require_bucket_extra
from lakehouse.settings import Settings
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.store import ConfirmLease, ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.metadata.journal import CHECKS, Journal
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import FORMAT_VERSION, Manifest, Pin

RELEASES = "_releases"
CANDIDATES = "_candidates"
PINS = "_pins"
_FINISHED = f"{RELEASES}/finished"
DELTA_FORMAT = "2"  # how Delta logs are written. Those of another format are corrected
DAMAGED = "_damaged"  # where `repair` keeps what it replaces
_RECOVER = "Run `lakehouse repair`. Other releases can still be read, with --release."


class _AnyFormat(msgspec.Struct):
    format: int


class ReleaseLog:
    """Reads and commits a lake's releases, and keeps its pins and candidates."""

    def __init__(self, store: ObjectStore) -> None:
        self.store, self.journal = store, Journal(store)
        self._seen: tuple[Release, str | None] | None = None  # the latest, and its etag

    def latest_number(self) -> int:
        """Return the current release's number.

        It probes on from the last finished release, so the cost does not grow with the log.
        """
        number = self.finished_number()
        while self.store.exists(manifest_name(number + 1)):
            number += 1
        return number

    def latest(self) -> Release:
        """Return the current release. Before the first, that is an empty release 0."""
        seen = self._seen
        if not seen or self.store.exists(manifest_name(seen[0].number + 1)) or not self._has(seen):
            if not (number := self.latest_number()):
                self.store.has_folder(RELEASES)  # only a listing tells that a bucket is not there
            etag = self.store.etag(manifest_name(number))
            release = _unless_lost(self._read(manifest_name(number))) if number else self.empty()
            seen = self._seen = release, etag
        return seen[0]

    def last_readable(self) -> Release:
        """Return the newest release whose manifest is whole, which as a rule is the current one."""
        with suppress(DamagedFileError):
            return self.latest()
        for number in range(self.latest_number() - 1, 0, -1):
            with suppress(DamagedFileError, UsageError):
                return _unless_lost(self.release(number))
        return self.empty()

    @contextmanager
    def assuming(self, release: Release) -> Iterator[None]:
        """Take this release for the damaged one that has its number, so as to commit the next."""
        self._seen = release, self.store.etag(manifest_name(release.number))
        try:
            yield
        finally:
            self._seen = None

    def lease(self) -> AbstractContextManager[ConfirmLease]:
        """Keep clean-up from removing the current release's files, and any written from now on."""
        return self.store.lease(self._seen[0].number if self._seen else self.latest_number())

    def _has(self, seen: tuple[Release, str | None]) -> bool:
        """Return whether a cached release is still in the lake, which may have been rebuilt."""
        return self.store.etag(manifest_name(seen[0].number)) == seen[1]

    def empty(self) -> Release:
        """Return release 0, which has no tables."""
        return Release(self.store, Manifest(FORMAT_VERSION, 0))

    def release(self, number: int) -> Release:
        """Return a release by its number, even if its files have expired."""
        if (seen := self._seen) and 0 < number == seen[0].number and self._has(seen):
            return seen[0]
        try:
            return self._read(manifest_name(number))
        except (FileNotFoundError, NotADirectoryError):
            latest = self.latest_number()
            known = f"Choose from 1 to {latest}." if latest else "Run `lakehouse build` first."
            raise UsageError(f"There is no release {number}. {known}", value=number) from None

    def readable(self, number: int) -> Release:
        """Return a release by its number. Raises UsageError if its files have expired."""
        release, kept_from = (
            _unless_lost(self.release(number)),
            self.last_readable().manifest.kept_from,
        )
        if number < kept_from and number not in self.pins().values():
            problem = f"Release {number} has expired. The oldest that is kept is {kept_from}."
            raise UsageError(problem, value=number)
        return release

    def chosen(self, name: int | str | None) -> Release:
        """Return the release that a user named, or else the current one, which must exist."""
        return require_published(self.latest()) if name is None else self.named(str(name))

    def named(self, name: str) -> Release:
        """Return a release by its number, a pin's name or a candidate's name."""
        if name.isdecimal():
            return self.readable(int(name))
        pins = self.pins()
        if name not in (known := [*pins, *self.candidates()]):
            raise NotFoundError("pin or candidate", name, known)
        return self.candidate(name) if name in self.candidates() else self.readable(pins[name])

    def pins(self) -> dict[str, int]:
        """Return the number of the release that each pin keeps."""
        return {name: pin.release for name, pin in self.consumers().items()}

    def consumers(self) -> dict[str, Pin]:
        """Return each pin's whole record, by its name."""
        names, fix = self.store.json_names(PINS), "Delete it, and pin its release again."
        return {name: read_record(self.store, _labelled(PINS, name), Pin, fix) for name in names}

    def pin(self, name: str, pin: Pin) -> None:
        """Add a pin, or merge it into one that has the same name and release."""
        if self.store.write_if_absent(_labelled(PINS, name), with_checksum(pin)):
            return
        earlier = self.consumers()[name]
        if earlier.release != pin.release:
            fix = "Remove it first, or choose another name."
            raise UsageError(f"{name} pins release {earlier.release}. {fix}", value=name)
        tables = (*earlier.tables, *pin.tables) if earlier.tables and pin.tables else ()
        both = replace(earlier, tables=tuple(dict.fromkeys(tables)), note=pin.note or earlier.note)
        self.store.write(_labelled(PINS, name), with_checksum(both))

    def unpin(self, name: str) -> None:
        self.store.delete(_labelled(PINS, name))

    def _read(self, name: str, fix: str = _RECOVER) -> Release:
        try:
            manifest = read_record(self.store, name, Manifest, fix)
        except DamagedFileError:
            with suppress(DamagedFileError):
                self._check_format(read_record(self.store, name, _AnyFormat).format)
            raise
        self._check_format(manifest.format)
        return Release(self.store, manifest, self._seen[0].pages if self._seen else None)

    def _check_format(self, written_as: int) -> None:
        if written_as > FORMAT_VERSION:
            raise UsageError(
                f"The lake at {self.store.location} has format {written_as}, and this version "
                f"of lakehouse reads up to {FORMAT_VERSION}. Upgrade lakehouse."
            )

    def stage(self, name: str, manifest: Manifest) -> None:
        """Keep a manifest as a named candidate, which no reader sees."""
        self.store.sync()
        self.store.write(_labelled(CANDIDATES, name), with_checksum(manifest))
        self.store.sync()

    def candidates(self) -> list[str]:
        return self.store.json_names(CANDIDATES)

    def candidate(self, name: str) -> Release:
        if name not in self.candidates():
            raise NotFoundError("candidate", name, self.candidates())
        return self._read(_labelled(CANDIDATES, name), "Delete it, and stage it again.")

    def discard(self, name: str) -> None:
        """Delete a candidate."""
        self.store.delete(_labelled(CANDIDATES, name))

    def commit(self, manifest: Manifest) -> bool:
        """Publish a release. Return False if another writer took its number first."""
        if manifest.release == 1:  # the view of the history needs a file here to match
            self.store.write(f"{CHECKS}/{0:010d}.json", with_checksum({"release": 0}))
        self.store.sync()
        return self.store.write_if_absent(manifest_name(manifest.release), with_checksum(manifest))

    def finished_number(self, *, in_this_format: bool = False) -> int:
        """Return the last release that the Delta tables are known to show."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            number, *form = self.store.read(_FINISHED).decode().split()
            is_usable = form == [DELTA_FORMAT] or not in_this_format
            if is_usable and self.store.exists(manifest_name(int(number))):
                return int(number)
        return 0

    def mark_finished(self, number: int) -> None:
        self.store.write(_FINISHED, f"{number} {DELTA_FORMAT}".encode())


def open_log(settings: Settings) -> ReleaseLog:
    """Open the log of the lake that the settings name. Here its store is chosen."""
    if isinstance(lake := settings.lake_path, Path):
        return ReleaseLog(LocalStore(lake))
    require_bucket_extra(lake)
    from lakehouse.storage.io.bucket import BucketStore

    return ReleaseLog(BucketStore(lake))


def manifest_name(number: int) -> str:
    return f"{RELEASES}/{number:010d}.json"


def _unless_lost(release: Release) -> Release:
    """Return a release, or raise DamagedFileError if its manifest only stands in for it."""
    if release.manifest.is_lost:
        fix = f"Release {release.number} is lost. If it is the newest, run `lakehouse repair`."
        raise DamagedFileError(release.store.url(f"{DAMAGED}/{manifest_name(release.number)}"), fix)
    return release


def require_published(release: Release) -> Release:
    """Return the release, or raise UsageError if nothing is published yet."""
    if not release.number:
        raise UsageError(
            f"Nothing is published in {release.store.location} yet. "
            "Run `lakehouse build` or `lakehouse demo`, or set LAKEHOUSE_HOME."
        )
    return release


def check_label(name: str) -> str:
    """Return the name if it is valid for a pin or a candidate, or raise UsageError."""
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,99}", name, re.ASCII):
        fix = "Start with a letter, and use letters, digits, . _ and -."
        raise UsageError(f"{name!r} is not a valid name. {fix}", value=name)
    return name


def _labelled(folder: str, name: str) -> str:
    return f"{folder}/{check_label(name)}.json"
