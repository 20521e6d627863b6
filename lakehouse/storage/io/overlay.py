"""A store that reads another, and keeps its own writes apart: for a plan, replay or environment."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import polars as pl

from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.store import ObjectStore, OnError, StoredObject

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class OverlayStore(LocalStore):
    """Reads a file from its own folder if it has one of that name, and else from `base`."""

    is_shared = False

    def __init__(self, root: Path, base: ObjectStore) -> None:
        super().__init__(root)
        self._base, self._own = base, LocalStore(root)
        self.options = base.options

    def url(self, name: str) -> str:
        return self._holder(name).url(name)

    def etag(self, name: str) -> str | None:
        return self._holder(name).etag(name)

    def sha256(self, name: str) -> str:
        return self._holder(name).sha256(name)

    def is_intact(self, name: str, sha256: str) -> bool:
        return self._holder(name).is_intact(name, sha256)

    def is_known_intact(self, name: str, sha256: str) -> bool:
        return self._holder(name).is_known_intact(name, sha256)

    def mark_intact(self, name: str, sha256: str) -> None:
        self._own.mark_intact(name, sha256)

    def read(self, name: str) -> bytes:
        return self._holder(name).read(name)

    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        return self._holder(name).local_copy(name)

    def scan_parquet(self, names: Sequence[str]) -> pl.LazyFrame:
        runs = groupby(names, self._holder)
        return pl.concat(store.scan_parquet(list(run)) for store, run in runs)

    def attach(self, db: "DuckDBPyConnection", on_error: OnError) -> None:
        self._base.attach(db, on_error)

    def has_folder(self, name: str) -> bool:
        return self._own.has_folder(name) or self._base.has_folder(name)

    def walk(self, folder: str) -> Iterator[StoredObject]:
        both = chain(self._base.walk(folder), self.walk_own(folder))
        return iter({each.name: each for each in both}.values())

    def walk_own(self, folder: str) -> Iterator[StoredObject]:
        return self._own.walk(folder)

    def owns(self, name: str) -> bool:
        return self._own.exists(name)

    def _holder(self, name: str) -> ObjectStore:
        return self._own if self.owns(name) else self._base


class ScratchStore(OverlayStore):
    """An overlay that need not survive a power cut."""

    def write(self, name: str, content: bytes) -> None:
        self.create(name, content)

    def sync(self) -> None:
        """Do nothing."""

    def start_sync(self) -> None:
        """Do nothing."""


@contextmanager
def overlay(base: ObjectStore) -> Iterator[ObjectStore]:
    """Provide a temporary overlay on a store. What is written to it is thrown away."""
    with TemporaryDirectory(prefix="lakehouse-") as folder:
        yield ScratchStore(Path(folder), base)
