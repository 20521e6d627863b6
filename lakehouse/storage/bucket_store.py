"""A lake on S3. An object is whole and durable once it is put, so there is nothing to sync."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import duckdb

from lakehouse.buckets import Bucket
from lakehouse.errors import StorageError, UsageError
from lakehouse.storage.bucket_files import BucketFiles
from lakehouse.storage.records import Usage
from lakehouse.storage.store import TEMPORARY, Store, Stored

_PUTS = 3


class BucketStore(Store):
    """Its `root` is a local folder, for temporary files alone."""

    def __init__(self, url: str) -> None:
        self._scratch = TemporaryDirectory(prefix="lakehouse-")
        super().__init__(Path(self._scratch.name))
        self.bucket, self.location = Bucket(url), url
        self.options, self.polars_options = self.bucket.options, self.bucket.polars_options

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def attach(self, db: duckdb.DuckDBPyConnection) -> None:
        db.register_filesystem(BucketFiles(self.bucket))

    def exists(self, name: str) -> bool:
        return self.bucket.find(name) is not None

    def stamp(self, name: str) -> str | None:
        found = self.bucket.find(name)
        return found.tag if found else None

    def has_folder(self, name: str) -> bool:
        return next(self.bucket.under(name), None) is not None

    def holds(self, name: str, sha256: str) -> bool:
        found = hashlib.sha256()
        with suppress(FileNotFoundError):
            for block in self.bucket.blocks(name):
                found.update(block)
            return found.hexdigest() == sha256
        return False

    def names(self, folder: str) -> list[str]:
        names = (each.name.removeprefix(f"{folder}/") for each in self.bucket.under(folder))
        return sorted(name for name in names if "/" not in name)

    def walk(self, folder: str) -> Iterator[Stored]:
        for each in self.bucket.under(folder):
            yield Stored(each.name, each.size, each.modified_at.timestamp())

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.bucket.delete(name)

    def read(self, name: str) -> bytes:
        return b"".join(self.bucket.blocks(name))

    @contextmanager
    def local(self, name: str) -> Iterator[Path]:
        with self.temporary() as copy:
            with copy.open("wb") as file:
                file.writelines(self.bucket.blocks(name))
            yield copy

    def write(self, name: str, content: bytes) -> None:
        self.traffic.count(Usage(bytes_written=len(content), files_written=1))
        self.bucket.put(name, content)

    create = write

    def adopt(self, draft: Path, name: str) -> None:
        self.traffic.count(Usage(bytes_written=draft.stat().st_size, files_written=1))
        self.bucket.put(name, draft)

    def write_if_absent(self, name: str, content: bytes) -> bool:
        if not self._has_conditional_put:
            raise UsageError(
                f"{self.location} lets a conditional put overwrite an object, so two builds could "
                "both take one release. Use a store that honours If-None-Match."
            )
        fault = StorageError(f"{self.url(name)} is refused, yet not there. Try again.")
        # A put can fail and still be made, or be refused for a rival's that then is not.
        for attempt in range(_PUTS):
            time.sleep(attempt / 4)
            try:
                if self.bucket.put_if_absent(name, content):
                    return True
            except StorageError as error:
                fault = error
            with suppress(FileNotFoundError):
                return self.read(name) == content
        raise fault

    @cached_property
    def _has_conditional_put(self) -> bool:
        name = f"{TEMPORARY}/{uuid4().hex}"
        self.bucket.put(name, b"")
        try:
            return not self.bucket.put_if_absent(name, b"again")
        finally:
            self.delete(name)
