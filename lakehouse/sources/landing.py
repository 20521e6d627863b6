"""Finding files in a landing folder, which is only ever read."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Protocol

_IGNORED = re.compile(
    r"^[._]|^~\$|~$|^#.*#$|^(thumbs\.db|desktop\.ini)$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|lock)$",
    re.IGNORECASE,
)
_CLOCK_TICK_NS = 20_000_000
_BLOCK = 1 << 20


class LandedFile(Protocol):
    @property
    def name(self) -> str:
        """Its path within the source's folder."""

    @property
    def size(self) -> int: ...

    @property
    def stamp(self) -> str:
        """Changes whenever the bytes may have."""

    @property
    def modified_at(self) -> datetime: ...

    @property
    def landed_at(self) -> datetime: ...

    @property
    def is_brand_new(self) -> bool: ...

    def has_settled(self, quiet: timedelta) -> bool: ...

    def copy_to(self, target: Path) -> str | None:
        """Copy it and give its SHA-256, or None if it changed or vanished meanwhile."""


@dataclass(frozen=True)
class _OnDisk:
    name: str
    path: str
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size

    @property
    def stamp(self) -> str:
        """The change time gives away a copy that keeps the modification time."""
        return _stamp(self.status)

    @property
    def modified_at(self) -> datetime:
        return datetime.fromtimestamp(self.status.st_mtime, UTC)

    @property
    def landed_at(self) -> datetime:
        """A copy or a rename may keep the modification time, but sets this one."""
        return datetime.fromtimestamp(self.status.st_ctime, UTC)

    @property
    def is_brand_new(self) -> bool:
        """Another write within the same tick of the clock would leave the stamp as it is."""
        return time.time_ns() - self.status.st_ctime_ns < _CLOCK_TICK_NS

    def has_settled(self, quiet: timedelta) -> bool:
        """A write sets both of a file's times. A rename into place sets the change time alone."""
        was_renamed = self.status.st_ctime_ns > self.status.st_mtime_ns
        return (
            not quiet or was_renamed or time.time() - self.status.st_ctime >= quiet.total_seconds()
        )

    def copy_to(self, target: Path) -> str | None:
        try:
            with open(self.path, "rb") as source:
                sha256 = copy_blocks(iter(lambda: source.read(_BLOCK), b""), target)
            return sha256 if _stamp(os.stat(self.path)) == self.stamp else None
        except FileNotFoundError:
            return None


def copy_blocks(blocks: Iterable[bytes], target: Path) -> str:
    """Gives their SHA-256."""
    sha256 = hashlib.sha256()
    with target.open("wb") as copy:
        for block in blocks:
            sha256.update(block)
            copy.write(block)
    return sha256.hexdigest()


def is_ignored(name: str) -> bool:
    return bool(_IGNORED.search(name))


def list_files(landing: Path | str, folder: PurePosixPath) -> list[LandedFile]:
    if isinstance(landing, str):
        from lakehouse.sources.bucket_landing import list_objects

        files: Iterable[LandedFile] = list_objects(landing, folder)
    elif (landing / folder).is_dir():
        files = _walk(landing / folder, "", frozenset())
    else:
        return []
    return sorted(files, key=lambda file: file.name)


def is_there(landing: Path | str, folder: PurePosixPath | str = "") -> bool:
    """S3 has no folders, so there a missing one cannot be told from an empty one."""
    return isinstance(landing, str) or (landing / folder).is_dir()


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[LandedFile]:
    if (real := folder.resolve()) in above:  # a link that loops
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_ignored(entry.name)]
    for entry in entries:
        name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
        try:
            if entry.is_dir():
                yield from _walk(Path(entry.path), f"{name}/", above | {real})
            elif entry.is_file():
                yield _OnDisk(name, entry.path, entry.stat())
        except FileNotFoundError:
            continue


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
