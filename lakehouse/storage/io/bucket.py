"""A lake in a bucket. An object is whole and durable once it is put, so nothing is synced."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from uuid import uuid4

import duckdb
import polars as pl

from lakehouse.errors import StorageError, UsageError
from lakehouse.storage.io.bucket_client import BucketClient
from lakehouse.storage.io.bucket_filesystem import BucketFileSystem
from lakehouse.storage.io.store import (
    LEASES,
    TEMPORARY,
    ConfirmLease,
    Lease,
    ObjectStore,
    OnError,
    StoredObject,
)

logger = logging.getLogger(__name__)

_PUTS = 3
# Seconds. The time between the last two is for a commit that is under way, with its retries.
_RENEWED_EVERY, _TRUSTED_FOR, _LAPSES_AFTER = 60, 300, 600


class BucketStore(ObjectStore):
    """Objects under one prefix. A lease is an object that is renewed each minute, or lapses."""

    def __init__(self, url: str) -> None:
        self._scratch = TemporaryDirectory(prefix="lakehouse-")
        super().__init__(url, Path(self._scratch.name))
        self.client = BucketClient(url)
        self.options = self.client.options

    def etag(self, name: str) -> str | None:
        found = self.client.find(name)
        return found.etag if found else None

    def sha256(self, name: str) -> str:
        found = hashlib.sha256()
        for block in self.client.blocks(name):
            found.update(block)
        return found.hexdigest()

    def has_folder(self, name: str) -> bool:
        return next(self.client.list(name), None) is not None

    def walk(self, folder: str) -> Iterator[StoredObject]:
        for each in self.client.list(folder):
            yield StoredObject(each.name, each.size, each.modified_at.timestamp())

    def read(self, name: str) -> bytes:
        return b"".join(self.client.blocks(name))

    @contextmanager
    def local_copy(self, name: str) -> Iterator[Path]:
        with self.temporary() as copy:
            with copy.open("wb") as file:
                file.writelines(self.client.blocks(name))
            yield copy

    def scan_parquet(self, names: Sequence[str]) -> pl.LazyFrame:
        return pl.scan_parquet(
            list(map(self.url, names)),
            glob=False,
            hive_partitioning=False,
            storage_options=self.client.polars_options,
            credential_provider=None,
        )

    def attach(self, db: duckdb.DuckDBPyConnection, on_error: OnError) -> None:
        db.register_filesystem(BucketFileSystem(self.client, on_error))

    def create(self, name: str, content: bytes | Path) -> None:
        self._count_write(content)
        self.client.put(name, content)

    write = create

    def write_if_absent(self, name: str, content: bytes) -> bool:
        if not self._has_conditional_put:
            raise UsageError(
                f"{self.location} lets a conditional put overwrite an object, so two builds could "
                "both take one release. Use a store that can put an object only if it is absent."
            )
        failure = StorageError(f"{self.url(name)} is refused, yet not there. Try again.")
        # A put can fail and still be made, or be refused for a rival's that then is not.
        for attempt in range(_PUTS):
            time.sleep(attempt / 4)
            try:
                if self.client.put_if_absent(name, content):
                    return True
            except StorageError as error:
                logger.info("The put of %s failed, and may have been made", name)
                failure = error
            with suppress(FileNotFoundError):
                return self.read(name) == content
        raise failure

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.client.delete(name)

    @contextmanager
    def _lease(self, release: int) -> Iterator[ConfirmLease]:
        # The first object goes if the lease lapses. The second says that its holder lives.
        name = f"{LEASES}/{release}-{uuid4().hex}-{self.owner}"
        ended = Event()
        renewed = time.time()  # not monotonic, which stands still while a machine sleeps
        has_second = False

        def confirm() -> None:
            nonlocal renewed, has_second
            began = time.time()
            has_second = True
            self.write(f"{name}.alive", b"")  # first, so `live_leases` sees it or we see the lapse
            if not self.exists(name) or time.time() - renewed > _TRUSTED_FOR:
                raise StorageError(
                    f"This writer lost touch with {self.location} for minutes, so `maintain` may "
                    "have removed the files that it staged. They were not published. Run it again."
                )
            renewed = began

        def renew() -> None:
            while not ended.wait(_RENEWED_EVERY):
                with suppress(StorageError):
                    confirm()

        self.write(name, b"")
        renewing = Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield confirm
        finally:
            ended.set()
            renewing.join()
            with suppress(StorageError):  # it will lapse
                self.delete(name)
                if has_second:
                    self.delete(f"{name}.alive")

    def live_leases(self) -> list[Lease]:
        objects = list(self.walk(LEASES))
        # Another's time could be from before the clock was set back.
        now = max((each.modified for each in objects if self.owner in each.name), default=0)
        fresh = {_lease_name(each) for each in objects if each.modified >= now - _LAPSES_AFTER}
        if lapsed := [each for each in objects if _lease_name(each) not in fresh]:
            for each in (each for each in lapsed if each.name == _lease_name(each)):
                logger.info("Removing %s, since its writer no longer renews it", each.name)
                self.delete(each.name)
            objects = list(self.walk(LEASES))  # with any that was renewed just before it went
            for each in set(lapsed).intersection(objects):
                self.delete(each.name)
        leases = {}
        for each in sorted(set(objects).difference(lapsed), key=lambda each: -each.modified):
            release, _, *owner = _lease_name(each).removeprefix(f"{LEASES}/").split("-")
            leases[_lease_name(each)] = Lease(int(release), each.modified, "".join(owner))
        return list(leases.values())

    def remove_abandoned_temporaries(self) -> None:
        """Do nothing: they are in a folder that no other process uses."""

    @cached_property
    def _has_conditional_put(self) -> bool:
        """Whether the server refuses to overwrite when asked to, found by trying it."""
        name = f"{TEMPORARY}/{uuid4().hex}"
        self.client.put(name, b"")
        try:
            return not self.client.put_if_absent(name, b"again")
        finally:
            self.delete(name)


def _lease_name(found: StoredObject) -> str:
    return found.name.removesuffix(".alive")
