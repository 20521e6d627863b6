"""A landing folder on this machine."""

import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lakehouse.sources.arrival import is_ignored
from lakehouse.sources.connectors.base import LandedFile
from lakehouse.sources.connectors.files import FileConnector, copy_blocks
from lakehouse.tables.source import Source

_CLOCK_TICK_NS = 20_000_000
_BLOCK = 1 << 20


@dataclass(frozen=True)
class _LocalFile(LandedFile):
    path: str
    status: os.stat_result

    @property
    def has_final_etag(self) -> bool:
        # Another write within the same tick of the clock would leave the times as they are.
        return time.time_ns() - self.status.st_ctime_ns >= _CLOCK_TICK_NS

    def is_stable(self, quiet_for: timedelta) -> bool:
        # A write sets both of a file's times. A rename into place sets the change time alone.
        was_renamed = self.status.st_ctime_ns > self.status.st_mtime_ns
        age = time.time() - self.status.st_ctime
        return not quiet_for or was_renamed or age >= quiet_for.total_seconds()

    def copy_to(self, target: Path) -> str | None:
        step = min(_BLOCK, self.size + io.DEFAULT_BUFFER_SIZE)  # each read reserves that much
        with suppress(FileNotFoundError), open(self.path, "rb", buffering=0) as source:
            sha256 = copy_blocks(iter(lambda: source.read(step), b""), target)
            return sha256 if _etag(os.stat(self.path)) == self.etag else None
        return None


class FolderConnector(FileConnector):
    """Fetches the files under a source's folder, following links."""

    list_every = 0.05

    def __init__(self, source: Source, landing: Path) -> None:
        super().__init__(source, f"{landing}/{source.path}")

    def exists(self) -> bool:
        return Path(self.location).is_dir()

    def walk(self) -> Iterable[LandedFile]:
        return _walk(Path(self.location), "", frozenset()) if self.exists() else ()


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[LandedFile]:
    if (real := folder.resolve()) in above:  # a link that loops
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_ignored(entry.name)]
    for entry in entries:
        name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
        with suppress(FileNotFoundError):
            if entry.is_dir():
                yield from _walk(Path(entry.path), f"{name}/", above | {real})
            elif entry.is_file():
                # A copy or a rename may keep the modification time, but sets the change time.
                status = entry.stat()
                modified = datetime.fromtimestamp(status.st_mtime, UTC)
                landed = datetime.fromtimestamp(status.st_ctime, UTC)
                etag = _etag(status)
                yield _LocalFile(name, status.st_size, etag, modified, landed, entry.path, status)


def _etag(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
