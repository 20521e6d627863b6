"""The interface to a lake's files, wherever they are."""

import copy
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, Self
from uuid import uuid4

import polars as pl

from lakehouse.errors import ServiceError
from lakehouse.storage.records import Usage

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TEMPORARY = "_tmp"
LEASES = "_running"
SUSPECTS = "_suspects"  # an empty file for each one that was found altered, under the same path
_OWNER_DIGITS = 8
_MOST_REMEMBERED = 200_000  # hashes, so that a watcher does not grow for ever

ConfirmLease = Callable[[], None]  # raises if the lease may have lapsed
OnError = Callable[[Exception], None]


class StoredObject(NamedTuple):
    """One file in a listing."""

    name: str
    size: int
    modified: float  # by the store's own clock


class Lease(NamedTuple):
    """A running writer's claim on files. It locks nobody out: it tells `vacuum` what to spare."""

    release: int  # its holder may read this release, and any later one
    since: float  # by the store's clock, which may be wrong
    owner: str  # how the names of its holder's files end. Earlier versions recorded none

    def may_own(self, name: str, modified: float) -> bool:
        """Return whether its holder may have written a file. A time only ever adds to the doubt."""
        stem = name.rpartition("/")[2].partition(".")[0]
        return stem.endswith(self.owner) or modified >= self.since


class Traffic:
    """Counts the bytes and files that go through a store. A file that is opened counts whole."""

    def __init__(self) -> None:
        self._totals, self._lock = Usage(), Lock()

    def count(self, usage: Usage) -> None:
        with self._lock:
            self._totals += usage

    def take(self) -> Usage:
        """Return the counts, and start again from zero."""
        with self._lock:
            totals, self._totals = self._totals, Usage()
        return totals


class ObjectStore(ABC):
    """Files by name. Each is whole and durable before any release refers to it."""

    is_shared = True  # other processes see what is written here
    verifies = True  # a file is compared with its hash before its rows are read

    def __init__(self, location: str, local_root: Path) -> None:
        self.location, self.local_root = location, local_root
        self.options: dict[str, str] = {}  # for libraries that reach it by URL
        self.traffic = Traffic()
        self.owner = ""  # of its leases. Those that overlap share one
        self._leases = 0
        self._lock = Lock()
        self._intact: dict[str, tuple[str, str | None]] = {}  # each file's hash and version

    @abstractmethod
    def etag(self, name: str) -> str | None:
        """Return a value that changes when a file is rewritten, or None if it is missing."""

    @abstractmethod
    def sha256(self, name: str) -> str:
        """Hash a file. Like `read`, it raises FileNotFoundError if there is none."""

    @abstractmethod
    def has_folder(self, name: str) -> bool: ...

    @abstractmethod
    def walk(self, folder: str) -> Iterator[StoredObject]:
        """List the files under a folder, at any depth."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        """Provide a file as a path on this machine."""

    @abstractmethod
    def scan_parquet(self, names: Sequence[str]) -> pl.LazyFrame: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Write or replace a file atomically."""

    @abstractmethod
    def create(self, name: str, content: bytes | Path) -> None:
        """Add a file that nothing refers to before the next `sync`. A path may be moved."""

    @abstractmethod
    def write_if_absent(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of any number of racing writers, one gets True."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def _lease(self, release: int) -> AbstractContextManager[ConfirmLease]:
        """Record a lease for `owner`."""

    @abstractmethod
    def live_leases(self) -> list[Lease]:
        """List the leases, removing those of dead writers. The caller must hold one."""

    @contextmanager
    def lease(self, release: int) -> Iterator[ConfirmLease]:
        """Hold a lease. Confirm it before relying on any file that was written under it."""
        with self._lock:
            if not self._leases:
                self.owner = uuid4().hex[:_OWNER_DIGITS]
            self._leases += 1
        try:
            with self._lease(release) as confirm:
                yield confirm
        finally:
            with self._lock:
                self._leases -= 1

    def copy_from(self, other: "ObjectStore", theirs: str, name: str) -> None:
        """Create a file as a copy of one in another store."""
        with other.local_copy(theirs) as original, self.temporary() as copy:
            self.create(name, Path(shutil.copyfile(original, copy)))

    def new_name(self) -> str:
        """Return a name that no file has had. Its ending tells clean-up whose lease it is under."""
        return uuid4().hex[len(self.owner) :] + self.owner

    def delete_folder(self, folder: str) -> None:
        """Delete a folder's files, in the order of their names."""
        for name in sorted(each.name for each in self.walk(folder)):
            self.delete(name)

    def sync(self) -> None:  # noqa: B027
        """Make all that was written so far survive a power cut."""

    def start_sync(self) -> None:  # noqa: B027
        """Begin what `sync` will wait for, so that the disk works while the build does."""

    def attach(self, db: "DuckDBPyConnection", on_error: OnError) -> None:  # noqa: B027
        """Let DuckDB read what `url` names. `on_error` is given the errors that DuckDB hides."""

    @contextmanager
    def delta_folder(self, folder: str) -> Iterator[str]:
        """Provide a URL at which to commit to a Delta table, and then make the commit durable."""
        yield self.url(folder)

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self, name: str) -> bool:
        return self.etag(name) is not None

    def is_intact(self, name: str, sha256: str) -> bool:
        """Hash a file, and return whether it exists and has this hash.

        An altered file is noted among the suspects, so that commands which hash nothing know of it.
        """
        self._intact.pop(name, None)
        version = self._version(name)  # first, so that a change during the hashing shows
        with suppress(FileNotFoundError):
            if self.sha256(name) == sha256:
                self._remember(name, sha256, version)
                return True
            with suppress(OSError, ServiceError):  # a reader may not be allowed to write
                self.write(f"{SUSPECTS}/{name}", b"")
        return False

    def suspects(self) -> set[str]:
        """Return the names of the files that have been found altered, and may be so still."""
        return {each.name.removeprefix(f"{SUSPECTS}/") for each in self.walk(SUSPECTS)}

    def is_known_intact(self, name: str, sha256: str) -> bool:
        """Return whether this process wrote or hashed a file, and has no sign of a change since."""
        return self._intact.get(name) == (sha256, self._version(name))

    def mark_intact(self, name: str, sha256: str) -> None:
        """Note the hash of a file that was just written, so that it is not hashed again."""
        self._remember(name, sha256, self._version(name))

    def unverified(self) -> Self:
        """Return this store, for a caller that only names files or wants them as they are."""
        same = copy.copy(self)
        same.verifies = False
        return same

    def _version(self, name: str) -> str | None:
        """Return a file's etag if that costs next to nothing, or else None."""
        return None

    def _remember(self, name: str, sha256: str, version: str | None) -> None:
        if len(self._intact) >= _MOST_REMEMBERED:
            self._intact.clear()
        self._intact[name] = sha256, version

    def names(self, folder: str) -> list[str]:
        """List the files directly in a folder, in order, without hidden ones."""
        names = (each.name.removeprefix(f"{folder}/") for each in self.walk(folder))
        return sorted(name for name in names if "/" not in name and not name.startswith("."))

    def json_names(self, folder: str) -> list[str]:
        """List a folder's JSON files, without their extension."""
        return sorted(n.removesuffix(".json") for n in self.names(folder) if n.endswith(".json"))

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """Provide a local path for a file or folder, which is removed afterwards."""
        if not os.path.isdir(folder := f"{self.local_root}/{TEMPORARY}"):
            os.makedirs(folder, exist_ok=True)
        path = Path(folder, self.new_name())
        try:
            yield path
        finally:
            _remove(path)

    def remove_abandoned_temporaries(self) -> None:
        """Remove the temporary files of writers that died. The caller must hold a lease."""
        if paths := list((self.local_root / TEMPORARY).glob("*")):
            leases = self.live_leases()
            for path in paths:
                with suppress(FileNotFoundError):
                    if not any(each.may_own(path.name, path.stat().st_mtime) for each in leases):
                        _remove(path)

    def _count_write(self, content: bytes | Path) -> None:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        self.traffic.count(Usage(bytes_written=size, files_written=1))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
