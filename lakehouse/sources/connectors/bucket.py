"""A landing folder on S3, where an object appears whole and so is stable at once."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lakehouse.sources.arrival import is_ignored
from lakehouse.sources.connectors.base import LandedFile
from lakehouse.sources.connectors.files import FileConnector, copy_blocks
from lakehouse.storage.io.s3_client import S3Client, S3Object
from lakehouse.tables.source import Source


@dataclass(frozen=True)
class _BucketFile(LandedFile):
    client: S3Client
    found: S3Object

    def copy_to(self, target: Path) -> str | None:
        with suppress(FileNotFoundError):
            return copy_blocks(self.client.blocks(self.found.name, etag=self.found.etag), target)
        return None


class BucketConnector(FileConnector):
    """Fetches the objects under a source's prefix."""

    list_every = 1  # S3 charges for each listing

    def __init__(self, source: Source, landing: str) -> None:
        super().__init__(source, f"{landing}/{source.path}")
        self._landing = landing

    def walk(self) -> Iterator[LandedFile]:
        client, prefix = S3Client(self._landing), "/".join(self.source.path.parts)
        for found in client.list(prefix):
            name = found.name.removeprefix(prefix).lstrip("/")
            is_folder_marker = not found.size and "." not in name.rpartition("/")[2]
            if not is_folder_marker and not any(map(is_ignored, name.split("/"))):
                etag, at = f"{found.size}:{found.etag}", found.modified_at
                yield _BucketFile(name, found.size, etag, at, at, client, found)
