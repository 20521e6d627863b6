"""Pulling what has changed from a database table, into a file of JSON Lines."""

import gzip
import json
import os
import re
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from xxhash import xxh3_128_intdigest

from lakehouse.errors import ServiceError, UsageError, one_line
from lakehouse.installation import missing_extra
from lakehouse.quoting import identifier, qualified
from lakehouse.sources.formats.rows import as_text
from lakehouse.tables.source import Database

Records = Iterator[dict[str, Any]]

_CONNECT_SECONDS = 15
_FUTURE = timedelta(days=1)  # more than any zone is ahead


@dataclass(frozen=True)
class Pull:
    rows: str  # a hash of all that came
    cursor: str | None  # the highest value so far
    overlap: str  # a hash of what the next pull gets, if nothing changes


def pull(name: str, database: Database, cursor: str | None, target: Path, now: datetime) -> Pull:
    overlap: Any = database.overlap
    highest = _position(cursor, overlap)
    floor = None if highest is None else highest - overlap
    everything = unordered = 0
    recent: deque[tuple[Any, int]] = deque()
    with target.open("wb") as file, gzip.GzipFile("", "wb", 4, file, mtime=0) as lines:
        for record in _records(name, database, floor):
            if database.cursor not in record:
                raise UsageError(
                    f"{name}: {database.table} has no column {database.cursor}. Mend cursor=."
                )
            value = record[database.cursor]
            position = _position(value, overlap)
            if position is None and value is not None:
                kind = "a time" if isinstance(overlap, timedelta) else "a number"
                raise UsageError(
                    f"{name}: the cursor {database.cursor} has the value {value!r}, but its "
                    f"overlap is for {kind}. Give a duration for a time, or else a whole number."
                )
            if position is not None and floor is not None and _order(position) < _order(floor):
                continue
            line = json.dumps(record, default=as_text, ensure_ascii=False).encode(
                errors="surrogateescape"
            )
            lines.write(line + b"\n")
            everything += (hashed := xxh3_128_intdigest(line))
            # One row dated years ahead must not move the cursor past all that is still to come.
            if position is None or (
                isinstance(position, datetime) and _order(position) > now + _FUTURE
            ):
                unordered += hashed
                continue
            highest = position if highest is None else max(highest, position, key=_order)
            recent.append((position, hashed))
            while recent and _order(recent[0][0]) < _order(highest - overlap):
                recent.popleft()
    again = unordered + sum(hashed for _, hashed in recent)
    return Pull(f"{everything:x}", as_text(highest), f"{again:x}")


def ping(name: str, database: Database) -> None:
    """Ask for the rows after any that there can be."""
    is_time = isinstance(database.overlap, timedelta)
    next(
        _records(name, database, datetime(9000, 1, 1, tzinfo=UTC) if is_time else Decimal(2**62)),
        None,
    )


def _position(value: object, overlap: object) -> Any:
    try:
        if not isinstance(overlap, timedelta):
            return Decimal(str(value)) if Decimal(str(value)).is_finite() else None
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        return (
            datetime.combine(value, time())
            if type(value) is date
            else value
            if isinstance(value, datetime)
            else None
        )
    except (ValueError, ArithmeticError):
        return None


def _order(position: Any) -> Any:
    is_naive = isinstance(position, datetime) and position.tzinfo is None
    return position.replace(tzinfo=UTC) if is_naive else position


def _records(name: str, database: Database, floor: Any) -> Records:
    """In the cursor's order. A row with no cursor value comes every time."""
    url = os.getenv(database.url_env, "")
    scheme = url.partition(":")[0].partition("+")[0]
    if scheme in ("postgresql", "postgres"):
        return _from_postgresql(name, database, floor, re.sub(r"^(\w+)\+\w+", r"\1", url))
    if url.startswith("sqlite:///"):
        return _from_sqlite(name, database, floor, Path(url.removeprefix("sqlite:///")))
    raise UsageError(f"{name}: set {database.url_env} to a postgresql://... or sqlite:///... URL.")


def _select(table: str, position: str, floor: str | None) -> str:
    where = f"WHERE {position} >= {floor} OR {position} IS NULL" if floor else ""
    return f"SELECT * FROM {table} AS pulled {where} ORDER BY {position}"


def _from_sqlite(name: str, database: Database, floor: Any, path: Path) -> Records:
    # SQLite keeps times as text in any of several forms, which do not sort together.
    form = "julianday({})" if isinstance(database.overlap, timedelta) else "CAST({} AS NUMERIC)"
    position = form.format(f"pulled.{identifier(database.cursor)}")
    sql = _select(qualified(database.table), position, None if floor is None else form.format("?"))
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.text_factory = lambda text: text.decode(errors="surrogateescape")
            rows = db.execute(sql, [] if floor is None else [as_text(floor)])
            columns = [column[0] for column in rows.description]
            yield from (dict(zip(columns, row, strict=True)) for row in rows)
    except sqlite3.Error as error:
        kind = UsageError if "no such" in str(error) else ServiceError
        raise kind(f"{name}: cannot pull from {database.url_env}: {error}.") from None


def _from_postgresql(name: str, database: Database, floor: Any, url: str) -> Records:
    try:
        import psycopg
        from psycopg.rows import dict_row
    except ImportError:
        raise missing_extra("postgres", name) from None
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message would quote the URL
        raise UsageError(f"{name}: the URL in {database.url_env} is not well formed.") from None
    table, position = qualified(database.table), identifier(database.cursor)
    sql = _select(
        table.replace("%", "%%"), position.replace("%", "%%"), None if floor is None else "%s"
    )
    try:
        with psycopg.connect(
            url, connect_timeout=given.get("connect_timeout", _CONNECT_SECONDS)
        ) as db:
            db.read_only = True
            db.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'")
            with db.cursor("pull", row_factory=dict_row) as rows:
                rows.itersize = 10_000
                yield from rows.execute(sql, [] if floor is None else [floor])
    except psycopg.Error as error:
        kind = UsageError if isinstance(error, psycopg.ProgrammingError) else ServiceError
        message = _without_secrets(one_line(error).partition(" LINE ")[0], url, given)
        raise kind(f"{name}: cannot pull from {database.url_env}: {message}") from None


def _without_secrets(message: str, url: str, given: dict[str, Any]) -> str:
    """An unescaped `@` or `/` in a password turns pieces of it into the host or the database."""
    login = url.partition("://")[2].rpartition("@")[0]
    pieces = [*re.split("[:@/?#]", login), given.get("user"), given.get("password")]
    for secret in sorted(
        {form for p in pieces if p for form in (p, unquote(p))}, key=len, reverse=True
    ):
        message = message.replace(secret, "***")
    return message
