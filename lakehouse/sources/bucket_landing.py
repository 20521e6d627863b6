"""A landing folder on S3, where an object appears whole and so need not settle."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath

from lakehouse.buckets import Bucket, Object
from lakehouse.sources.landing import copy_blocks, is_ignored


@dataclass(frozen=True)
class _InBucket:
    name: str
    bucket: Bucket
    found: Object
    is_brand_new: bool = False

    @property
    def size(self) -> int:
        return self.found.size

    @property
    def stamp(self) -> str:
        return f"{self.found.size}:{self.found.tag}"

    @property
    def modified_at(self) -> datetime:
        return self.found.modified_at

    @property
    def landed_at(self) -> datetime:
        return self.found.modified_at

    def has_settled(self, quiet: timedelta) -> bool:
        return True

    def copy_to(self, target: Path) -> str | None:
        try:
            return copy_blocks(self.bucket.blocks(self.found.name, tag=self.found.tag), target)
        except FileNotFoundError:
            return None


def list_objects(landing: str, folder: PurePosixPath) -> Iterator[_InBucket]:
    bucket, prefix = Bucket(landing), "/".join(folder.parts)
    for found in bucket.under(prefix):
        name = found.name.removeprefix(prefix).lstrip("/")
        is_folder_mark = not found.size and "." not in name.rpartition("/")[2]
        if not is_folder_mark and not any(map(is_ignored, name.split("/"))):
            yield _InBucket(name, bucket, found)
