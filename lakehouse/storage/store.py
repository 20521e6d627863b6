"""Files under one root. Each is whole, and on disk, before any release names it."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

from lakehouse.storage.records import Usage

if TYPE_CHECKING:
    import duckdb

TEMPORARY = "_tmp"
_SYNCED_AT_ONCE = 32


class Stored(NamedTuple):
    name: str
    size: int
    modified: float  # by the store's own clock


class Traffic:
    """What has gone through a store. A file that is opened counts whole."""

    def __init__(self) -> None:
        self._totals = Usage()
        self._turn = Lock()

    def count(self, usage: Usage) -> None:
        with self._turn:
            self._totals += usage

    def take(self) -> Usage:
        """All since it was last taken."""
        with self._turn:
            totals, self._totals = self._totals, Usage()
        return totals


class Store:
    """A store with a `base` reads what the base has, and keeps its own writes apart from it."""

    def __init__(self, root: Path, base: "Store | None" = None) -> None:
        self.root, self.location = root, str(root)
        self.options: dict[str, str] = base.options if base else {}  # for libraries that reach it
        self.polars_options: dict[str, Any] = base.polars_options if base else {}
        self.traffic = Traffic()
        self._base = base
        self._unsynced: set[Path] = set()

    def url(self, name: str) -> str:
        base = self._holder(name)
        return base.url(name) if base else f"{self.root}/{name}"

    def attach(self, db: "duckdb.DuckDBPyConnection") -> None:
        """Let a connection read what `url` names."""
        if self._base:
            self._base.attach(db)

    def exists(self, name: str) -> bool:
        base = self._holder(name)
        return base.exists(name) if base else (self.root / name).exists()

    def stamp(self, name: str) -> str | None:
        """Changes if the file is written again. None if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (self.root / name).stat()
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        return None

    def has_folder(self, name: str) -> bool:
        return (self.root / name).is_dir()

    def holds(self, name: str, sha256: str) -> bool:
        if base := self._holder(name):
            return base.holds(name, sha256)
        return self.exists(name) and sha256_of(self.root / name) == sha256

    def names(self, folder: str) -> list[str]:
        """The files directly in a folder, in order."""
        return sorted(path.name for path in (self.root / folder).glob("[!.]*"))

    def labels(self, folder: str) -> list[str]:
        """Its JSON files, without their extension."""
        return sorted(n.removesuffix(".json") for n in self.names(folder) if n.endswith(".json"))

    def walk(self, folder: str) -> Iterator[Stored]:
        for parent, _, names in os.walk(self.root / folder):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield Stored(
                        path.relative_to(self.root).as_posix(), status.st_size, status.st_mtime
                    )

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def read(self, name: str) -> bytes:
        base = self._holder(name)
        return base.read(name) if base else (self.root / name).read_bytes()

    @contextmanager
    def local(self, name: str) -> Iterator[Path]:
        """It as a file on this machine."""
        base = self._holder(name)
        with base.local(name) if base else nullcontext(self.root / name) as path:
            yield path

    def write(self, name: str, content: bytes) -> None:
        with self.temporary() as draft:
            draft.write_bytes(content)
            draft.replace(self._prepare(draft, name))

    def create(self, name: str, content: bytes) -> None:
        """For a name that is new, and that nothing refers to before the next `sync`."""
        path = self._place(name, len(content))
        path.write_bytes(content)
        self._unsynced.update([path] if self._base is None else [])

    def write_if_absent(self, name: str, content: bytes) -> bool:
        """Of any number of racing writers, exactly one gets True."""
        with self.temporary() as draft:
            draft.write_bytes(content)
            try:
                os.link(draft, self._prepare(draft, name))
            except FileExistsError:
                return False
        self.sync()
        return True

    def adopt(self, draft: Path, name: str) -> None:
        """As `create`, from a finished temporary file."""
        path = draft.replace(self._place(name, draft.stat().st_size))
        self._unsynced.update([path] if self._base is None else [])

    def sync(self) -> None:
        """Make all that was written so far survive a power cut."""
        paths, self._unsynced = self._unsynced, set()
        if len(paths) < _SYNCED_AT_ONCE:
            list(map(_sync_unless_swept, paths))
        else:  # a file system commits them together
            with ThreadPoolExecutor(_SYNCED_AT_ONCE) as pool:
                list(pool.map(_sync_unless_swept, paths))

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        """A path to write a file or folder at. What is not adopted is removed."""
        draft = self.root / TEMPORARY / uuid4().hex
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator["Store"]:
        """This store as it would be after some writes, which are then thrown away."""
        with TemporaryDirectory(prefix="lakehouse-") as folder:
            yield Store(Path(folder), base=self)

    def _holder(self, name: str) -> "Store | None":
        return self._base if self._base and not (self.root / name).exists() else None

    def _prepare(self, draft: Path, name: str) -> Path:
        if self._base is None:
            sync_path(draft)
        return self._place(name, draft.stat().st_size)

    def _place(self, name: str, size: int) -> Path:
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        self.traffic.count(Usage(bytes_written=size, files_written=1))
        if self._base is None:
            self._unsynced.update(self.root / folder for folder in Path(name).parents)
        return target


def _sync_unless_swept(path: Path) -> None:
    with suppress(FileNotFoundError):  # it was of an earlier build, which published nothing
        sync_path(path)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
