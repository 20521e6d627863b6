"""Reading a table's rows in cursor order from PostgreSQL or SQLite. No error shows a secret."""

import json
import math
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lakehouse.errors import LakehouseError, OutageError, UsageError, one_line
from lakehouse.installation import missing_extra
from lakehouse.quoting import identifier
from lakehouse.sources.formats.rows import as_text
from lakehouse.tables.durations import seconds_of
from lakehouse.tables.names import quoted_database_name
from lakehouse.tables.source import Database

Records = Iterator[dict[str, Any]]

_LOCK_SECONDS = 15

# Unless the URL has its own. With these, a server that has vanished is noticed in two minutes.
CONNECTION = {"connect_timeout": 15, "keepalives_idle": 60, "keepalives_interval": 10}
_SESSION = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres';
    SELECT set_config('statement_timeout', '1h', false)
    WHERE current_setting('statement_timeout') = '0'
"""
_TIME_TYPES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
_TEXT_TYPES = (0, "text", "varchar", "bpchar", "name", '"char"')  # 0 is any type with no loader


class UnreachableError(OutageError):
    """A database failed in a way that may pass at once."""


class OutOfRange(str):
    """A time that Python cannot hold, such as `infinity`, as the database writes it."""

    __slots__ = ()


@dataclass(frozen=True)
class OpenTable:
    """A table on an open connection."""

    records: Callable[[Any], Records]  # the rows from a floor on, and those with no place in order
    zone: tzinfo = UTC  # in which the server writes its own local times
    now: datetime | None = None  # by the server's clock


def open_table(name: str, database: Database) -> AbstractContextManager[OpenTable]:
    """Connect, to read only, for the source `name`."""
    url = os.getenv(database.url_env, "")
    scheme = url.partition(":")[0].partition("+")[0]
    if scheme in ("postgresql", "postgres"):
        return _postgresql(name, database, re.sub(r"^(\w+)\+\w+", r"\1", url))
    if url.startswith("sqlite:///"):
        return _sqlite(name, database, Path(url.removeprefix("sqlite:///")))
    problem = f"{name}: set {database.url_env} to a postgresql://... or sqlite:///... URL."
    raise UsageError(problem, table=name)


def _select(table: str, position: str, floor: str | None, unordered: str = "false") -> str:
    where = f"WHERE {position} >= {floor} OR {position} IS NULL OR {unordered}" if floor else ""
    return f"SELECT * FROM {table} AS pulled {where} ORDER BY {position}"


def _decoded(database: Database, text: bytes | memoryview) -> str:
    """Decode text that the database has not checked. Bytes that fit no encoding are marked."""
    for encoding in ("utf-8", database.encoding or "utf-8"):
        with suppress(UnicodeError):
            return str(text, encoding)
    return str(text, "utf-8", "surrogateescape")


@contextmanager
def _sqlite(name: str, database: Database, path: Path) -> Iterator[OpenTable]:
    # SQLite keeps times as text in any of several forms, which do not sort together.
    form = "julianday({})" if isinstance(database.overlap, timedelta) else "CAST({} AS NUMERIC)"
    table = quoted_database_name(database.table)
    position = form.format(f"pulled.{identifier(database.cursor)}")

    def records(floor: Any) -> Records:
        sql = _select(table, position, None if floor is None else form.format("?"), "0")
        rows = db.execute(sql, [] if floor is None else [as_text(floor)])
        columns = [column[0] for column in rows.description]
        return (dict(zip(columns, row, strict=True)) for row in rows)

    url = f"{path.absolute().as_uri()}?mode=ro"
    wait = seconds_of(database.lock_timeout, name)
    try:
        with closing(sqlite3.connect(url, wait or _LOCK_SECONDS, uri=True)) as db:
            db.text_factory = partial(_decoded, database)
            yield OpenTable(records)
    except sqlite3.Error as error:
        if (code := getattr(error, "sqlite_errorcode", None)) == sqlite3.SQLITE_BUSY:
            raise _locked(name, database) from None
        is_bad_sql = code == sqlite3.SQLITE_ERROR
        raise _failure(name, database, f"{error}.", is_transient=not is_bad_sql) from None


@contextmanager
def _postgresql(name: str, database: Database, url: str) -> Iterator[OpenTable]:
    try:
        import psycopg
    except ImportError:
        raise missing_extra("postgres", name) from None
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message would quote the URL
        problem = f"{name}: the URL in {database.url_env} is not well formed."
        raise UsageError(problem, table=name) from None
    table = quoted_database_name(database.table).replace("%", "%%")
    position = identifier(database.cursor).replace("%", "%%")
    # It sorts first, so no floor would let it in.
    lowest = f"{position} = '-infinity'" if isinstance(database.overlap, timedelta) else "false"

    def records(floor: Any) -> Records:
        sql = _select(table, position, None if floor is None else "%s", lowest)
        # psycopg's own named cursors and column names must be ASCII on a SQL_ASCII connection.
        declare = f"DECLARE pull NO SCROLL CURSOR FOR {sql}".encode(encoding)
        db.execute(declare, [] if floor is None else [floor])
        while (rows := db.execute("FETCH 10000 FROM pull", prepare=False)).rowcount:
            fields: Any = rows.pgresult
            columns = [fields.fname(n).decode(encoding, "replace") for n in range(fields.nfields)]
            yield from (dict(zip(columns, row, strict=True)) for row in rows.fetchall())

    options: dict[str, Any] = {key: given.get(key, value) for key, value in CONNECTION.items()}
    try:
        with psycopg.connect(url, **options) as db:
            db.read_only = True
            zone = db.info.timezone  # the server's own, before the session sets UTC
            encoding = _read_any_text(db, database)
            _read_any_time(db)
            _limit_lock_waits(db, seconds_of(database.lock_timeout, name))
            db.execute(_SESSION)
            ((now,),) = db.execute("SELECT now()")
            yield OpenTable(records, zone, now)
    except psycopg.errors.LockNotAvailable:
        raise _locked(name, database) from None
    except psycopg.Error as error:
        message = without_secrets(one_line(error).partition(" LINE ")[0], url, given)
        if isinstance(error, psycopg.errors.QueryCanceled):  # another try would take as long
            raise OutageError(name, f"cannot pull from {database.url_env}: {message}") from None
        is_transient = not isinstance(error, psycopg.ProgrammingError)
        raise _failure(name, database, message, is_transient=is_transient) from None


def _limit_lock_waits(db: Any, seconds: float | None) -> None:
    """Set the declared limit. With none, keep the server's own, if it has one."""
    sql = "SELECT set_config('lock_timeout', %s, false)"
    unless_set = "" if seconds else " WHERE current_setting('lock_timeout') = '0'"
    db.execute(sql + unless_set, [f"{math.ceil((seconds or _LOCK_SECONDS) * 1000)}ms"])


def _read_any_text(db: Any, database: Database) -> str:
    """Make all text arrive as str, and return the encoding of the connection's names and SQL."""
    from psycopg.adapt import Loader
    from psycopg.types import json as psycopg_json

    def decode_json_with(decode: Callable[[Any], str]) -> None:
        psycopg_json.set_json_loads(lambda text: json.loads(decode(text)), db)

    class UncheckedText(Loader):
        def load(self, data: Any) -> str:
            return _decoded(database, data)

    server = db.pgconn.parameter_status(b"server_encoding")
    client = db.pgconn.parameter_status(b"client_encoding")
    if server != b"SQL_ASCII":
        db.execute(b"SET client_encoding = 'UTF8'")
    elif client not in (b"SQL_ASCII", b"UTF8"):  # the URL says what the bytes are
        decode_json_with(partial(str, encoding=db.info.encoding))
        return str(db.info.encoding)
    else:  # such a server holds any bytes, and would fail the pull on one that is not UTF-8
        db.execute(b"SET client_encoding = 'SQL_ASCII'")
        decode_json_with(partial(_decoded, database))
        for kind in _TEXT_TYPES:
            db.adapters.register_loader(kind, UncheckedText)
    return "utf-8"


def _read_any_time(db: Any) -> None:
    """Make a time that Python cannot hold arrive as text, where psycopg would fail the pull."""
    from psycopg import DataError, adapters, pq
    from psycopg.adapt import Loader

    class AnyTime(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            usual: Any = adapters.get_loader(oid, pq.Format.TEXT)
            self._load = usual(oid, context).load

        def load(self, data: Any) -> object:
            try:
                return self._load(data)
            except (DataError, OverflowError):
                return OutOfRange(data, "ascii")

    for kind in _TIME_TYPES:
        db.adapters.register_loader(kind, AnyTime)


def _locked(name: str, database: Database) -> OutageError:
    fix = "Build again once it is free, or raise the Database's lock_timeout=."
    return OutageError(
        name, f"cannot pull from {database.url_env}: {database.table} is locked. {fix}"
    )


def _failure(name: str, database: Database, cause: str, *, is_transient: bool) -> LakehouseError:
    problem = f"cannot pull from {database.url_env}: {cause}"
    if is_transient:
        return UnreachableError(name, problem)
    return UsageError(f"{name}: {problem}", table=name)


def without_secrets(message: str, url: str, given: dict[str, Any]) -> str:
    """Mask every piece of the URL's login in a message.

    An unescaped `@` or `/` in a password turns pieces of it into the host or the database.
    """
    login = url.partition("://")[2].rpartition("@")[0]
    pieces = [*re.split("[:@/?#]", login), given.get("user"), given.get("password")]
    secrets = {form for piece in pieces if piece for form in (piece, unquote(piece))}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message
