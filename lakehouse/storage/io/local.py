"""A lake on a POSIX file system."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import polars as pl

from lakehouse.paths import is_plain_path
from lakehouse.storage.io.store import LEASES, ConfirmLease, Lease, ObjectStore, StoredObject

_SYNCED_AT_ONCE = 32


class LocalStore(ObjectStore):
    """Files under one folder. A lease is a locked file, so it ends with its holder's process."""

    def __init__(self, root: Path) -> None:
        super().__init__(str(root), root)
        self._unsynced: set[str] = set()
        self._syncing: list[Future[None]] = []

    def etag(self, name: str) -> str | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (self.local_root / name).stat()
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        return None

    def sha256(self, name: str) -> str:
        return sha256_of(self.local_root / name)

    def has_folder(self, name: str) -> bool:
        return (self.local_root / name).is_dir()

    def walk(self, folder: str) -> Iterator[StoredObject]:
        for parent, _, names in os.walk(self.local_root / folder):
            within = Path(parent).relative_to(self.local_root)  # paths are slow, so one for all
            prefix = "".join(f"{part}/" for part in within.parts)
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.stat(f"{parent}/{name}")
                    yield StoredObject(prefix + name, status.st_size, status.st_mtime)

    def read(self, name: str) -> bytes:
        return (self.local_root / name).read_bytes()

    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        return nullcontext(self.local_root / name)

    def scan_parquet(self, names: Sequence[str]) -> pl.LazyFrame:
        return pl.scan_parquet(list(map(self.url, names)), glob=False, hive_partitioning=False)

    def write(self, name: str, content: bytes) -> None:
        with self._durable_copy(content) as copy:
            copy.replace(self._prepare(name, content))

    def create(self, name: str, content: bytes | Path) -> None:
        path = self._prepare(name, content)
        if isinstance(content, Path):
            content.replace(path)
        else:
            path.write_bytes(content)
        self._unsynced.add(str(path))

    def write_if_absent(self, name: str, content: bytes) -> bool:
        with self._durable_copy(content) as copy:
            try:
                os.link(copy, self._prepare(name, content))
            except FileExistsError:
                return False
        self.sync()
        return True

    def delete(self, name: str) -> None:
        (self.local_root / name).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with self.temporary() as away, suppress(FileNotFoundError):  # so it goes all at once
            (self.local_root / folder).rename(away)

    def start_sync(self) -> None:
        if len(self._unsynced) >= _SYNCED_AT_ONCE:  # a file system commits them together
            paths, self._unsynced = list(self._unsynced), set()
            pool = ThreadPoolExecutor(_SYNCED_AT_ONCE)
            shares = (paths[n::_SYNCED_AT_ONCE] for n in range(_SYNCED_AT_ONCE))
            self._syncing += [pool.submit(_sync_each, share) for share in shares]
            pool.shutdown(wait=False)

    def sync(self) -> None:
        self.start_sync()
        paths, self._unsynced = self._unsynced, set()
        _sync_each(paths)
        syncing, self._syncing = self._syncing, []
        wait(syncing)
        for each in syncing:
            each.result()

    @contextmanager
    def delta_folder(self, folder: str) -> Iterator[str]:
        log = self.local_root / folder / "_delta_log"
        log.mkdir(parents=True, exist_ok=True)
        if is_plain_path(log.resolve()):
            yield self.url(folder)
        else:  # delta-rs resolves a link to a table's folder, but not one to its log
            with TemporaryDirectory(prefix="lakehouse-") as stand_in:
                Path(stand_in, log.name).symlink_to(log)
                yield stand_in
        sync_path(max(log.glob("[0-9]" * 20 + ".json")))
        sync_path(log)

    @contextmanager
    def _lease(self, release: int) -> Iterator[ConfirmLease]:
        path = self.local_root / LEASES / f"{uuid4().hex}-{self.owner}"
        path.parent.mkdir(parents=True, exist_ok=True)
        hidden = path.with_name(f".{path.name}")  # until it is locked
        try:
            with hidden.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                print(release, file=file, flush=True)
                hidden.replace(path)
                yield lambda: None
        finally:
            hidden.unlink(missing_ok=True)
            path.unlink(missing_ok=True)

    def live_leases(self) -> list[Lease]:
        leases = []
        for path in (self.local_root / LEASES).glob("[!.]*"):
            with suppress(FileNotFoundError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    owner = path.name.partition("-")[2]
                    leases.append(Lease(int(file.read()), os.fstat(file.fileno()).st_mtime, owner))
        return leases

    def _version(self, name: str) -> str | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(f"{self.location}/{name}")
            return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        return None

    @contextmanager
    def _durable_copy(self, content: bytes) -> Iterator[Path]:
        with self.temporary() as copy:
            copy.write_bytes(content)
            sync_path(copy)
            yield copy

    def _prepare(self, name: str, content: bytes | Path) -> Path:
        """Make the folder for a file that is about to be written, and return the file's path."""
        # As text, since paths are slow and deliveries may be many.
        folders = list(accumulate(name.split("/")[:-1], "{}/{}".format, initial=self.location))
        if not os.path.isdir(folders[-1]):
            os.makedirs(folders[-1], exist_ok=True)
        self._count_write(content)
        self._unsynced.update(folders)
        return self.local_root / name


def _sync_each(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):  # vacuumed, since its build published nothing
            sync_path(path)


def sync_path(path: Path | str) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
