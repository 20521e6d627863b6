"""The interface to a lake's files, wherever they are."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple
from uuid import uuid4

import duckdb
import polars as pl

from lakehouse.storage.records import Usage

TEMPORARY = "_tmp"
LEASES = "_running"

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
    since: float  # and may own any file written from then on, by the store's clock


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

    def __init__(self, location: str, local_root: Path) -> None:
        self.location, self.local_root = location, local_root
        self.options: dict[str, str] = {}  # for libraries that reach it by URL
        self.traffic = Traffic()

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
    def lease(self, release: int) -> AbstractContextManager[ConfirmLease]:
        """Hold a lease. Confirm it before relying on any file that was written under it."""

    @abstractmethod
    def live_leases(self) -> list[Lease]:
        """List the leases, removing those of dead writers. The caller must hold one."""

    def delete_folder(self, folder: str) -> None:
        """Delete a folder's files, in the order of their names."""
        for name in sorted(each.name for each in self.walk(folder)):
            self.delete(name)

    def sync(self) -> None:  # noqa: B027
        """Make all that was written so far survive a power cut."""

    def attach(self, db: duckdb.DuckDBPyConnection, on_error: OnError) -> None:  # noqa: B027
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
        """Return whether a file exists and has this hash."""
        with suppress(FileNotFoundError):
            return self.sha256(name) == sha256
        return False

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
        path = self.local_root / TEMPORARY / uuid4().hex
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            _remove(path)

    def remove_abandoned_temporaries(self) -> None:
        """Remove the temporary files of writers that died. The caller must hold a lease."""
        if paths := list((self.local_root / TEMPORARY).glob("*")):
            cut_off = min(lease.since for lease in self.live_leases())
            for path in paths:
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < cut_off:
                        _remove(path)

    def _count_write(self, content: bytes | Path) -> None:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        self.traffic.count(Usage(bytes_written=size, files_written=1))


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
