"""The interface between the engine and wherever a source's deliveries come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from lakehouse.errors import OutageError
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import RAW, Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.source import Source

State = Collection[Delivery]  # all that the lake has of a source, with its etags and cursors


@dataclass(frozen=True)
class LandedFile(ABC):
    """A file that a connector can see, and has not read."""

    name: str  # its path within the source's folder
    size: int
    etag: str  # changes whenever the bytes may have
    modified_at: datetime
    landed_at: datetime

    @abstractmethod
    def copy_to(self, target: Path) -> str | None:
        """Copy the file and return its SHA-256, or None if it changed or vanished meanwhile."""

    def is_stable(self, quiet_for: timedelta) -> bool:
        """Return whether its writer seems to have finished."""
        return True

    @property
    def has_final_etag(self) -> bool:
        """Whether any further write is sure to change the etag."""
        return True


@dataclass(frozen=True)
class Lag:
    """What a log has that the lake does not."""

    messages: int = 0
    oldest: datetime | None = None  # the time of the first of those
    held_bytes: int | None = None  # of its log, that a database is keeping for our sake


@dataclass
class Poll:
    """What one poll found. Its deliveries are the next state, and commit with the release."""

    deliveries: list[Delivery] = field(default_factory=list)  # new, or known under a new etag
    notes: list[str] = field(default_factory=list)
    outages: list[OutageError] = field(default_factory=list)
    listed: list[LandedFile] = field(default_factory=list)  # kept, to spare a second listing
    lag: Lag | None = None  # of a log, before this poll
    # Tells a log how far it has been read. Call it only once the deliveries are in a release.
    acknowledge: Callable[[], None] | None = None


class Connector(ABC):
    """Fetches one source's deliveries."""

    # Seconds between a watcher's calls to `list_files`. None if only a poll can find what is new.
    list_every: float | None = None

    def __init__(self, source: Source, location: str) -> None:
        self.source, self.location = source, location

    @abstractmethod
    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        """Copy to the store what is new since `state`, and has not changed for `quiet`."""

    @abstractmethod
    def probe(self) -> str:
        """Test that the source can be reached, and say what was found."""

    def resync(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        """Poll with no regard to how far earlier polls got. A listing of files always does."""
        return self.poll(state, store, calendar, timedelta())

    def peek(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        """Poll only far enough to tell whether anything is new. Never commit what it returns."""
        return self.poll(state, store, calendar, timedelta())

    def version(self) -> object:
        """Return a value that changes when a log grows, at little cost. Files have none."""
        return None

    def exists(self) -> bool:
        """Return False if `location` is known not to be there."""
        return True

    def list_files(self, quiet: timedelta = timedelta()) -> list[LandedFile]:
        """List the source's stable files, new or not, without reading any."""
        return []


def keep_raw(store: ObjectStore, file: Path) -> str:
    """Move a delivery's bytes into the lake, and return their path there."""
    name = store.new_name()
    # The names of one build end alike, so it has one folder to make and to sync.
    store.create(path := f"{RAW}/{name[-2:]}/{name}", file)
    return path
