"""Pulling what has changed from a database table, into a file of JSON Lines."""

import gzip
import json
import logging
from collections import deque
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from xxhash import xxh3_128_intdigest

from lakehouse.errors import OutageError, UsageError
from lakehouse.hashing import hash_of
from lakehouse.retries import with_retries
from lakehouse.sources.connectors.base import Connector, Poll, State, keep_raw
from lakehouse.sources.connectors.drivers import OpenTable, OutOfRange, UnreachableError, open_table
from lakehouse.sources.connectors.positions import Position, Positions, comparable
from lakehouse.sources.formats.limits import MAX_ROW_BYTES, MIB
from lakehouse.sources.formats.rows import as_text
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Cursor, Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.source import Database, Source

logger = logging.getLogger(__name__)

_NOT_FINITE = {"inf", "-inf", "nan", "infinity", "-infinity", "Infinity", "-Infinity", "NaN"}


@dataclass
class _Pull:
    """What one pull wrote."""

    digest: str  # of all its rows
    cursor: Cursor
    notes: list[str]


class DatabaseConnector(Connector):
    """Pulls a table's changed rows, as one delivery for each pull.

    The delivery holds the cursor, so the cursor moves on only when a release commits.
    """

    def __init__(self, source: Source, database: Database) -> None:
        super().__init__(source, database.table)
        self._database = database
        # Text that is decoded another way must be pulled again.
        encoding = [database.encoding] if database.encoding else []
        self._origin = hash_of(database.table, database.cursor, *encoding)

    def probe(self) -> str:
        is_time = isinstance(self._database.overlap, timedelta)
        beyond_all = datetime(9000, 1, 1, tzinfo=UTC) if is_time else Decimal(2**62)
        with open_table(self.source.name, self._database) as table:
            next(table.records(beyond_all), None)
        return f"{self.location} answers"

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        return self._poll(state, store, calendar, is_whole=False)

    def resync(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        return self._poll(state, store, calendar, is_whole=True)

    def peek(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        return self._poll(state, store, calendar, is_whole=False, peeks=True)

    def _poll(
        self,
        state: State,
        store: ObjectStore,
        calendar: Calendar,
        *,
        is_whole: bool,
        peeks: bool = False,
    ) -> Poll:
        pulls = sorted(state, key=lambda delivery: (delivery.name, delivery.revision))
        base = _last_unbroken(pulls, self._origin)
        # The next pull has all the rows of an unreadable one, so it takes its place.
        failed = pulls[-1] if pulls and pulls[-1].error and not pulls[-1].withdrawn else None
        if failed:
            peeks = False  # it is compared with all the bytes of this one
            if failed.cursor and failed.cursor.follows == "":  # it had the whole table
                is_whole = True
        with store.temporary() as file:
            try:
                attempt = partial(self._pull, base, file, calendar, is_whole, peeks)
                pull = attempt() if peeks else with_retries(attempt, UnreachableError)
            except OutageError as error:
                return Poll(outages=[error])
            sha256 = sha256_of(file)
            if failed or is_whole:
                is_same = (last := failed or base) is not None and sha256 == last.sha256
            else:
                is_same = pull.digest in ("0", base and base.cursor and base.cursor.overlap)
            if is_same:
                logger.debug("%s: nothing has changed in %s", self.source.name, self.location)
                return Poll(notes=pull.notes if failed else [])
            latest = max([calendar.now, *(delivery.arrived_at for delivery in pulls)])
            arrived_at = failed.arrived_at if failed else latest
            delivery = Delivery(
                name=failed.name if failed else f"pull-{len(pulls) + 1:08d}.jsonl.gz",
                revision=failed.revision + 1 if failed else 1,
                sha256=sha256,
                size=file.stat().st_size,
                arrived_at=arrived_at,
                seen_at=calendar.now,
                raw_path=keep_raw(store, file),
                day=calendar.partitioning("day").nearest(arrived_at),
                cursor=pull.cursor,
            )
        return Poll([delivery], pull.notes)

    def _pull(
        self, base: Delivery | None, target: Path, calendar: Calendar, is_whole: bool, peeks: bool
    ) -> _Pull:
        """Write the rows from where `base` left the cursor, less the overlap, or else all rows."""
        with (
            open_table(self.source.name, self._database) as table,
            target.open("wb") as file,
            gzip.GzipFile("", "wb", 4, file, mtime=0) as lines,
        ):
            positions = self._positions(table, calendar)
            start = _start(base, positions)
            floor = None if start is None else positions.floor(start)
            tally = _Tally(positions, None if is_whole else start)
            notes: dict[str, str] = {}
            passed: tuple[int, int] | None = None  # the first and last lines behind the cursor
            for record in table.records(None if is_whole else floor):
                position = self._position_of(record, positions)
                if None not in (position, floor) and comparable(position) < comparable(floor):
                    if not is_whole:
                        continue
                    passed = (passed[0] if passed else tally.rows + 1, tally.rows + 1)
                lines.write((line := self._line(record, notes)) + b"\n")
                tally.add(position, xxh3_128_intdigest(line))
                if peeks and tally.highest != start:
                    break
        follows = base.key if base and not is_whole else ""
        again = f"{tally.pulled_again():x}"
        cursor = Cursor(self._origin, as_text(tally.highest), again, follows, passed)
        return _Pull(f"{tally.everything:x}", cursor, list(notes.values()))

    def _positions(self, table: OpenTable, calendar: Calendar) -> Positions:
        database, source = self._database, self.source
        likely = {UTC, calendar.zone, table.zone}
        zones = {ZoneInfo(database.cursor_zone)} if database.cursor_zone else likely
        is_time = source.types.get(database.cursor) == pl.Datetime
        form = source.described[database.cursor].format if is_time else None
        is_epoch = is_time and (not form or form.startswith("epoch"))
        now = min(calendar.now, table.now or calendar.now)
        return Positions(database.overlap, zones, now, is_epoch)

    def _line(self, record: dict[str, Any], notes: dict[str, str]) -> bytes:
        """Return a row as JSON. Note the first that is too large, and the first with bad text."""
        try:
            line = json.dumps(record, default=as_text, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # escaped, so that no reader guesses at the other rows' encoding
            line = json.dumps(record, default=as_text).encode()
            fix = "Set the Database's encoding=, withdraw this pull, and build."
            notes.setdefault(
                "text", f"{self._which(record)} is not UTF-8, so it is rejected. {fix}"
            )
        if len(line) > MAX_ROW_BYTES:
            column = max(record, key=lambda name: len(as_text(record[name]) or ""))
            fix = f"Shorten its {column}, or pull from a view without it, and build."
            notes.setdefault(
                "size", f"{self._which(record)} is over {MAX_ROW_BYTES // MIB} MiB. {fix}"
            )
        return line

    def _which(self, record: dict[str, Any]) -> str:
        return f"the row whose {self._database.cursor} is {record[self._database.cursor]}"

    def _position_of(self, record: dict[str, Any], positions: Positions) -> Position | None:
        """Return where a row is in the cursor's order, or None if it is null or has no place."""
        name, column, overlap = self.source.name, self._database.cursor, self._database.overlap
        if column not in record:
            problem = f"{name}: {self.location} has no column {column}. Fix cursor=."
            raise UsageError(problem, table=name, column=column)
        position = positions.parse(value := record[column])
        if position is None and not _is_unordered(value):
            kind = "a time" if isinstance(overlap, timedelta) else "a number"
            problem = (
                f"{name}: the cursor {column} has the value {value!r}, but its overlap is for "
                f"{kind}. Give a duration for a time, or else a whole number."
            )
            raise UsageError(problem, table=name, column=column, value=value)
        return position


class _Tally:
    """Follows a pull's rows, in cursor order, to find where it leaves the cursor."""

    def __init__(self, positions: Positions, start: Position | None) -> None:
        self.highest = start
        self.rows = 0
        self.everything = 0  # the sum of all rows' hashes
        self._positions = positions
        self._unordered = 0  # the sum of the hashes of those that come with every pull
        self._recent: deque[tuple[Position, int]] = deque()

    def add(self, position: Position | None, hashed: int) -> None:
        self.rows += 1
        self.everything += hashed
        if position is None or self._positions.capped(position) != position:
            self._unordered += hashed
            return
        if self.highest is None or comparable(position) > comparable(self.highest):
            self.highest = position
        self._recent.append((position, hashed))
        while self._recent and self._positions.is_far_behind(self._recent[0][0], self.highest):
            self._recent.popleft()

    def pulled_again(self) -> int:
        """Return the hash of the rows that the next pull gets if nothing changes."""
        floor = comparable(self._positions.floor(self.highest)) if self._recent else None
        recent = (hashed for at, hashed in self._recent if floor is None or comparable(at) >= floor)
        return self._unordered + sum(recent)


def _is_unordered(value: object) -> bool:
    return value is None or isinstance(value, OutOfRange) or str(value) in _NOT_FINITE


def _last_unbroken(pulls: list[Delivery], origin: str) -> Delivery | None:
    """Return the last pull that counts, along with each one that it follows on from."""
    unbroken: dict[str, Delivery | None] = {"": None}
    previous = ""
    for pull in pulls:
        if pull.cursor and pull.cursor.origin == origin:
            follows = previous if pull.cursor.follows is None else pull.cursor.follows
            if follows in unbroken and not pull.error and not pull.withdrawn:
                unbroken[pull.key] = pull
            previous = pull.key
    return next(reversed(unbroken.values()))


def _start(base: Delivery | None, positions: Positions) -> Position | None:
    """Return where a pull left the cursor. An earlier version may have left it in the future."""
    if not base or not base.cursor or (position := positions.parse(base.cursor.value)) is None:
        return None
    return replace(positions, now=base.seen_at).capped(position)
