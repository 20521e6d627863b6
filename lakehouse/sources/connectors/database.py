"""Pulling what has changed from a database table, into a file of JSON Lines."""

import gzip
import json
import logging
from collections import deque
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_intdigest

from lakehouse.errors import OutageError, UsageError
from lakehouse.hashing import hash_of
from lakehouse.retries import with_retries
from lakehouse.sources.connectors.base import Connector, Poll, State, keep_raw
from lakehouse.sources.connectors.drivers import read_records
from lakehouse.sources.formats.rows import as_text
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Cursor, Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.source import Database, Source

logger = logging.getLogger(__name__)

_FUTURE = timedelta(days=1)  # more than any zone is ahead


class DatabaseConnector(Connector):
    """Pulls a table's changed rows, as one delivery for each pull.

    The delivery holds the cursor, so the cursor moves on only when a release commits.
    """

    def __init__(self, source: Source, database: Database) -> None:
        super().__init__(source, database.table)
        self._database = database

    def probe(self) -> str:
        is_time = isinstance(self._database.overlap, timedelta)
        beyond_all = datetime(9000, 1, 1, tzinfo=UTC) if is_time else Decimal(2**62)
        next(read_records(self.source.name, self._database, beyond_all), None)
        return f"{self.location} answers"

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        origin, now = hash_of(self._database.table, self._database.cursor), calendar.now
        cursors = (d.cursor for d in sorted(state, key=lambda d: d.name) if not d.withdrawn)
        *_, last = Cursor(origin, None, "0"), *(c for c in cursors if c and c.origin == origin)
        with store.temporary() as file:
            try:
                digest, cursor = with_retries(lambda: self._pull(last, file, now), OutageError)
            except OutageError as error:
                return Poll(outages=[error])
            if digest in (last.overlap, "0"):
                logger.debug("%s: nothing has changed in %s", self.source.name, self.location)
                return Poll()
            arrived_at = max([now, *(delivery.arrived_at for delivery in state)])
            delivery = Delivery(
                name=f"pull-{len(state) + 1:08d}.jsonl.gz",
                revision=1,
                sha256=sha256_of(file),
                size=file.stat().st_size,
                arrived_at=arrived_at,
                seen_at=now,
                raw_path=keep_raw(store, file),
                day=calendar.partitioning("day").nearest(arrived_at),
                cursor=cursor,
            )
        return Poll([delivery])

    def _pull(self, last: Cursor, target: Path, now: datetime) -> tuple[str, Cursor]:
        """Write the rows since `last`, less the overlap. Return their hash and the next cursor."""
        overlap: Any = self._database.overlap
        highest = _position(last.value, overlap)
        floor = None if highest is None else highest - overlap
        everything = unordered = 0
        recent: deque[tuple[Any, int]] = deque()
        with target.open("wb") as file, gzip.GzipFile("", "wb", 4, file, mtime=0) as lines:
            for record in read_records(self.source.name, self._database, floor):
                position = self._position_of(record)
                if position is not None and floor is not None and _order(position) < _order(floor):
                    continue
                text = json.dumps(record, default=as_text, ensure_ascii=False)
                lines.write((line := text.encode(errors="surrogateescape")) + b"\n")
                everything += (hashed := xxh3_128_intdigest(line))
                # One row dated years ahead must not move the cursor past all that is to come.
                is_future = isinstance(position, datetime) and _order(position) > now + _FUTURE
                if position is None or is_future:
                    unordered += hashed
                    continue
                highest = position if highest is None else max(highest, position, key=_order)
                recent.append((position, hashed))
                while recent and _order(recent[0][0]) < _order(highest - overlap):
                    recent.popleft()
        again = unordered + sum(hashed for _, hashed in recent)
        return f"{everything:x}", Cursor(last.origin, as_text(highest), f"{again:x}")

    def _position_of(self, record: dict[str, Any]) -> Any:
        name, column, overlap = self.source.name, self._database.cursor, self._database.overlap
        if column not in record:
            problem = f"{name}: {self.location} has no column {column}. Fix cursor=."
            raise UsageError(problem, table=name, column=column)
        if (position := _position(value := record[column], overlap)) is None and value is not None:
            kind = "a time" if isinstance(overlap, timedelta) else "a number"
            problem = (
                f"{name}: the cursor {column} has the value {value!r}, but its overlap is for "
                f"{kind}. Give a duration for a time, or else a whole number."
            )
            raise UsageError(problem, table=name, column=column, value=value)
        return position


def _position(value: object, overlap: object) -> Any:
    """Return a cursor's value as the time or number that its overlap implies, or None."""
    with suppress(ValueError, ArithmeticError):
        if not isinstance(overlap, timedelta):
            return Decimal(str(value)) if Decimal(str(value)).is_finite() else None
        if isinstance(value, str | date):
            return value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    return None


def _order(position: Any) -> Any:
    """Return a position in a form that can be compared. A time with no zone is UTC."""
    is_naive = isinstance(position, datetime) and position.tzinfo is None
    return position.replace(tzinfo=UTC) if is_naive else position
