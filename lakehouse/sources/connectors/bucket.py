"""A landing folder in a bucket, where an object appears whole and so is stable at once."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from lakehouse.errors import OutageError, StorageError
from lakehouse.sources.arrival import is_ignored
from lakehouse.sources.connectors.base import LandedFile, Poll, State
from lakehouse.sources.connectors.files import FileConnector, copy_blocks
from lakehouse.storage.io.bucket_client import BucketClient, BucketObject, InvalidKeyError
from lakehouse.storage.io.store import ObjectStore
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.source import Source


@dataclass(frozen=True)
class _BucketFile(LandedFile):
    client: BucketClient
    found: BucketObject

    def copy_to(self, target: Path) -> str | None:
        with suppress(FileNotFoundError):
            return copy_blocks(self.client.blocks(self.found.name, etag=self.found.etag), target)
        # It has changed or gone, unless it is still listed: then its key has a slash at the end.
        if self.found in self.client.list(self.found.name.rpartition("/")[0]):
            url = f"{self.client.url}/{self.found.name}/"
            raise InvalidKeyError(f"{url} cannot be read, since it ends in a slash. Rename it.")
        return None


class BucketConnector(FileConnector):
    """Fetches the objects under a source's prefix."""

    list_every = 1  # each listing is charged for

    def __init__(self, source: Source, landing: str) -> None:
        super().__init__(source, f"{landing}/{source.path}")
        self._landing = landing

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        try:
            found = super().poll(state, store, calendar, quiet)
        except InvalidKeyError as error:  # the other sources can still be built
            return Poll(outages=[OutageError(self.source.name, str(error))])
        for folder in self.source.path.parents:  # `landing//sales/a.csv` is outside the prefix
            with suppress(StorageError):  # there may be no permission to list it
                try:
                    self._client.check_keys_in("/".join(folder.parts))
                except InvalidKeyError as error:
                    found.notes.append(str(error))
        return found

    def walk(self) -> Iterator[LandedFile]:
        prefix, client = "/".join(self.source.path.parts), self._client
        for found in client.list(prefix):
            name = found.name.removeprefix(prefix).lstrip("/")
            if not any(map(is_ignored, name.split("/"))) and not self._is_folder_marker(found):
                etag, at = f"{found.size}:{found.etag}", found.modified_at
                yield _BucketFile(name, found.size, etag, at, at, client, found)

    @cached_property
    def _client(self) -> BucketClient:
        return BucketClient(self._landing)

    def _is_folder_marker(self, found: BucketObject) -> bool:
        """Return whether an object only stands for a folder. Listings drop its final slash."""
        if found.size or "." not in found.name.rpartition("/")[2]:
            return not found.size
        named = self._client.find(found.name)
        return named is None or named.size > 0


def has_folder(landing: str, name: str) -> bool:
    """Return whether any key is in a folder, even one that cannot be read."""
    try:
        return any(BucketClient(landing).list(name))
    except InvalidKeyError:
        return True
