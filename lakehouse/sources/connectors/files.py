"""Files as deliveries, wherever they land. The landing folder is only ever read."""

import hashlib
import logging
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from lakehouse.concurrency import in_parallel
from lakehouse.errors import OutageError
from lakehouse.sources.arrival import arrival_time
from lakehouse.sources.connectors.base import Connector, LandedFile, Poll, State, keep_raw
from lakehouse.sources.deliveries import latest_revisions
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery
from lakehouse.tables.calendar import Calendar

logger = logging.getLogger(__name__)


class FileConnector(Connector):
    """Fetches each file as a delivery. New bytes under a known name are a new revision."""

    @abstractmethod
    def walk(self) -> Iterable[LandedFile]:
        """List all files in the source's folder that are not hidden or temporary."""

    def list_files(self, quiet: timedelta = timedelta()) -> list[LandedFile]:
        pattern = self.source.files.lower()
        own = (file for file in self.walk() if fnmatchcase(file.name.lower(), pattern))
        return sorted((file for file in own if file.is_stable(quiet)), key=lambda file: file.name)

    def probe(self) -> str:
        return f"{len(list(self.walk())):,} files in {self.location}"

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        latest = latest_revisions(state)
        found = Poll(listed=_touched(self.list_files(), latest))

        def fetch(file: LandedFile) -> Delivery | None:
            earlier = latest.get(file.name)
            etag = file.etag if file.has_final_etag else ""
            with store.temporary() as copy:
                if (sha256 := self._copy(file, copy, found)) is None:
                    return None
                if earlier and earlier.sha256 == sha256:
                    return replace(earlier, etag=etag)
                logger.debug("%s: fetched %r, %d bytes", self.source.name, file.name, file.size)
                named_time = arrival_time(file.name, self.source.arrival, calendar.zone)
                arrived_at = earlier.arrived_at if earlier else named_time or file.modified_at
                return Delivery(
                    name=file.name,
                    revision=earlier.revision + 1 if earlier else 1,
                    sha256=sha256,
                    size=file.size,
                    arrived_at=arrived_at,
                    seen_at=calendar.now,
                    raw_path=keep_raw(store, copy),
                    day=calendar.partitioning("day").nearest(arrived_at),
                    etag=etag,
                )

        stable = (file for file in found.listed if file.is_stable(quiet))
        found.deliveries += filter(None, in_parallel(fetch, stable))
        return found

    def _copy(self, file: LandedFile, target: Path, found: Poll) -> str | None:
        """Copy a file and return its SHA-256, or else record in `found` why it has to wait."""
        try:
            sha256 = file.copy_to(target)
        except PermissionError as error:
            if not str(error.filename).endswith(file.name):
                raise
            problem = f"there is no permission to read {error.filename}."
            found.outages.append(OutageError(self.source.name, problem))
            return None
        if sha256 is None:
            found.notes.append(f"{file.name} is still being written. It can wait.")
        return sha256


def new_files(files: Iterable[LandedFile], state: State) -> Iterator[LandedFile]:
    """Yield the files whose bytes a poll would take. One that was only touched is hashed."""
    latest = latest_revisions(state)
    for file in _touched(files, latest):
        known = latest.get(file.name)
        is_new = not known or known.size != file.size
        if is_new or (known and file.copy_to(Path(os.devnull)) not in (None, known.sha256)):
            yield file


def _touched(files: Iterable[LandedFile], latest: Mapping[str, Delivery]) -> list[LandedFile]:
    """Return the files that are new to the lake, or whose etags have changed."""
    return [f for f in files if f.name not in latest or latest[f.name].etag != f.etag]


def copy_blocks(blocks: Iterable[bytes], target: Path) -> str:
    """Write blocks to a file, and return their SHA-256."""
    sha256 = hashlib.sha256()
    with target.open("wb") as copy:
        for block in blocks:
            sha256.update(block)
            copy.write(block)
    return sha256.hexdigest()
