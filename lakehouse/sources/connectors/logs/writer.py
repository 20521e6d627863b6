"""Cutting what is read from a log into deliveries of bounded size, each a Parquet file."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from msgspec.structs import replace
from pyarrow.parquet import write_table

from lakehouse.sources.chunk import LOG_SUFFIX
from lakehouse.sources.connectors.base import Lag, State, keep_raw
from lakehouse.sources.connectors.logs.positions import last_of
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery, LogPosition
from lakehouse.tables.calendar import Calendar

MOST_ROWS, MOST_BYTES = 100_000, 16 << 20
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TIMES = pa.timestamp("us", "UTC")


class LogWriter:
    """Takes one poll's rows in order. All its deliveries are committed together, or none is."""

    def __init__(self, state: State, store: ObjectStore, calendar: Calendar) -> None:
        self._store, self._calendar, last = store, calendar, last_of(state)
        self._first = last.position.number + 1 if last and last.position else 1
        self._arrived_at = max([calendar.now, *(delivery.arrived_at for delivery in state)])
        self._waiting: list[pa.Table] = []
        self.written: list[Delivery] = []
        self.metadata: dict[bytes, bytes] = {}  # for each file from here on
        self.rows = 0
        self.oldest: datetime | None = None

    def add(self, rows: pa.Table, oldest: int | None = None) -> None:
        """Take some rows. `oldest` is the earliest time among them, in microseconds."""
        self._waiting.append(rows)
        self.rows += rows.num_rows
        if oldest is not None:
            moment = EPOCH + timedelta(microseconds=oldest)
            self.oldest = min(moment, self.oldest or moment)
        count, size = sum(map(len, self._waiting)), sum(each.nbytes for each in self._waiting)
        if count >= MOST_ROWS or size >= MOST_BYTES:
            self.flush()

    def flush(self) -> None:
        """End the current delivery, if it has begun."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        raw_path, sha256, size = write_raw(self._store, waiting, self.metadata)
        name, calendar = f"{self._first + len(self.written):08d}{LOG_SUFFIX}", self._calendar
        day = calendar.partitioning("day").nearest(self._arrived_at)
        self.written.append(
            Delivery(name, 1, sha256, size, self._arrived_at, calendar.now, raw_path, day)
        )

    def deliveries(self, position: LogPosition) -> list[Delivery]:
        """Return all that was taken, with the position at which it ended."""
        self.flush()
        numbered = enumerate(self.written, self._first)
        return [replace(d, position=replace(position, number=n)) for n, d in numbered]

    def lag(self, held_bytes: int | None = None) -> Lag:
        return Lag(self.rows, self.oldest, held_bytes)


def write_raw(
    store: ObjectStore, parts: Sequence[pa.Table], metadata: Mapping[bytes, bytes]
) -> tuple[str, str, int]:
    """Keep some rows as a delivery's bytes. Returns their path, SHA-256 and size."""
    rows = pa.concat_tables(parts, promote_options="default").replace_schema_metadata(metadata)
    with store.temporary() as file:
        options = {"compression_level": 1, "use_dictionary": False, "write_statistics": False}
        write_table(rows, file, row_group_size=32_768, compression="zstd", **options)
        sha256, size = sha256_of(file), file.stat().st_size
        return keep_raw(store, file), sha256, size


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)
