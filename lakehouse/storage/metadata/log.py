"""The release log. Creating its next entry is the one commit point of the whole lake."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import msgspec
from msgspec.structs import replace

from lakehouse.errors import DamagedFileError, NotFoundError, UsageError
from lakehouse.settings import check_label
from lakehouse.storage.io.store import ConfirmLease, ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.metadata.journal import CHECKS, Journal
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import FORMAT_VERSION, Environment, Manifest, Pin

RELEASES = "_releases"
ENVIRONMENTS = "_candidates"  # as format 1 named them
# Each manifest as it was, for as long as a writer that read it may yet publish its files.
ORIGINALS = "_originals"
PINS = "_pins"
_FINISHED = f"{RELEASES}/finished"
DELTA_FORMAT = "2"  # how Delta logs are written. Those of another format are corrected
DAMAGED = "_damaged"  # where `repair` keeps what it replaces
_RECOVER = "Run `lakehouse repair`. Other releases can still be read, with --release."


class _AnyFormat(msgspec.Struct):
    format: int


class ReleaseLog:
    """Reads and commits a lake's releases, and keeps its pins and environments."""

    is_production = True

    def __init__(self, store: ObjectStore) -> None:
        self.store, self.journal = store, Journal(store)
        self._seen: tuple[Release, str | None] | None = None  # the latest, and its etag

    @property
    def production(self) -> "ReleaseLog":
        """The log of the published releases, on which every build starts."""
        return self

    def behind(self, release: Release) -> int:
        """Count production's releases that an environment's lacks. Production itself lacks none."""
        return 0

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
        release = _unless_lost(self.release(number))
        kept_from = self.last_readable().manifest.kept_from
        if number < kept_from and number not in self.pins().values():
            problem = f"Release {number} has expired. The oldest that is kept is {kept_from}."
            raise UsageError(problem, value=number)
        return release

    def chosen(self, name: int | str | None) -> Release:
        """Return the release that a user named, or else the current one, which must exist."""
        return require_published(self.latest()) if name is None else self.named(str(name))

    def named(self, name: str) -> Release:
        """Return a release by its number, a pin's name or an environment's name."""
        if name.isdecimal():
            return self.readable(int(name))
        pins, environments = self.pins(), self.environments()
        if name not in (known := [*pins, *environments]):
            raise NotFoundError("pin or candidate", name, known)
        return self.environment(name) if name in environments else self.readable(pins[name])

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

    def environments(self) -> list[str]:
        return self.store.json_names(ENVIRONMENTS)

    def candidates(self) -> list[str]:
        """Return the names of the environments that `build --stage` made."""
        records = (self.environment(name).manifest.environment for name in self.environments())
        return [record.name for record in records if record and record.is_staged]

    def environment(self, name: str) -> Release:
        if not self.store.exists(path := environment_name(name)):
            raise NotFoundError("environment", name, self.environments())
        release = self._read(path, "Delete it, and build it again.")
        record = release.manifest.environment or Environment(name, is_staged=True)
        return Release(self.store, replace(release.manifest, environment=record), release.pages)

    def discard(self, name: str) -> None:
        """Delete an environment's manifest."""
        self.set_aside(environment_name(name))
        self.store.delete(environment_name(name))

    def set_aside(self, name: str) -> None:
        """Copy a manifest that is about to go, so that clean-up spares a reader's files."""
        with suppress(FileNotFoundError):
            self.store.write(f"{ORIGINALS}/{self.store.new_name()}", self.store.read(name))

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


def manifest_name(number: int) -> str:
    return f"{RELEASES}/{number:010d}.json"


def environment_name(name: str) -> str:
    return _labelled(ENVIRONMENTS, name)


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


def _labelled(folder: str, name: str) -> str:
    return f"{folder}/{check_label(name)}.json"
