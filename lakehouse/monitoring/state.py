"""The monitor's state between evaluations. It is kept in the lake, so any machine can resume."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from lakehouse.errors import DamagedFileError
from lakehouse.storage.io.store import ObjectStore

WINDOW = timedelta(days=30)
_FOLDER = "_health"
_KEPT = 10  # states, so that a slow evaluation finds its number taken
_RETRY_FOR = timedelta(days=2)
_BY_THE_MINUTE = timedelta(hours=7)

Sample = tuple[int, float, float]  # its minute since 1970, how many were good, and of how many


class Alert(Struct, frozen=True):
    """A problem with a table, the people it affects, and the command to run next."""

    kind: str
    table: str
    summary: str
    command: str
    owner: str | None
    consumers: tuple[str, ...]
    downstream: tuple[str, ...]
    since: datetime

    @property
    def key(self) -> str:
        return f"{self.kind} {self.table}"


class Notice(Struct, frozen=True):
    """A message that an alert began or ended."""

    alert: Alert
    is_resolved: bool
    at: datetime
    sent_to: tuple[str, ...] = ()  # hashes of the addresses that have had it
    claimed_at: datetime | None = None  # by an evaluation that is sending it


class State(Struct):
    """The samples, alerts and notices that one evaluation hands to the next."""

    number: int = 0
    at: datetime | None = None
    release: int = 0  # the last whose builds are counted
    samples: dict[str, list[Sample]] = {}
    ready: dict[str, str] = {}  # by table: the last day that was counted, in time or not
    firing: dict[str, Alert] = {}
    unsent: list[Notice] = []
    history: list[Notice] = []

    def add(self, series: str, at: datetime, good: float, total: float = 1) -> None:
        """Record that `good` of `total` events in a series were good."""
        self.samples.setdefault(series, []).append((minute_of(at), good, total))

    def prune(self, now: datetime) -> None:
        """Merge older samples by the hour, and drop expired samples and notices."""
        merged = {name: _merged(samples, now) for name, samples in self.samples.items()}
        self.samples = {name: samples for name, samples in merged.items() if samples}
        self.unsent = [notice for notice in self.unsent if notice.at > now - _RETRY_FOR]
        self.history = [notice for notice in self.history if notice.at > now - WINDOW]


def minute_of(moment: datetime) -> int:
    """Return the whole minutes since 1970."""
    return int(moment.timestamp() // 60)


def _merged(samples: Iterable[Sample], now: datetime) -> list[Sample]:
    first, by_minute = minute_of(now - WINDOW), minute_of(now - _BY_THE_MINUTE)
    totals: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for minute, good, total in samples:
        if minute > first:
            own = totals[minute if minute > by_minute else minute - minute % 60]
            own[0] += good
            own[1] += total
    return [(minute, good, total) for minute, (good, total) in sorted(totals.items())]


def load(store: ObjectStore) -> State:
    """Return the latest saved state, or an empty one if there is none."""
    if not (names := store.names(_FOLDER)):
        return State()
    path = f"{_FOLDER}/{names[-1]}"
    try:
        return msgspec.json.decode(gzip.decompress(store.read(path)), type=State)
    except (msgspec.DecodeError, gzip.BadGzipFile, EOFError, zlib.error):
        raise DamagedFileError(store.url(path), "Delete it.") from None


def save(store: ObjectStore, state: State) -> bool:
    """Save the state. Return False if another evaluation has saved since this one loaded."""
    state.number += 1
    content = gzip.compress(msgspec.json.encode(state), 1)
    if not store.write_if_absent(f"{_FOLDER}/{state.number:012d}.json.gz", content):
        return False
    for name in store.names(_FOLDER)[:-_KEPT]:
        store.delete(f"{_FOLDER}/{name}")
    return True
