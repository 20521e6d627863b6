"""Reading a table's rows in cursor order from PostgreSQL or SQLite. No error shows a secret."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lakehouse.errors import LakehouseError, OutageError, UsageError, one_line
from lakehouse.installation import missing_extra
from lakehouse.quoting import identifier, qualified
from lakehouse.sources.formats.rows import as_text
from lakehouse.tables.source import Database

Records = Iterator[dict[str, Any]]

_CONNECT_SECONDS = 15


def read_records(name: str, database: Database, floor: Any) -> Records:
    """Yield the rows whose cursor is at least `floor`, or is null, for the source `name`."""
    url = os.getenv(database.url_env, "")
    scheme = url.partition(":")[0].partition("+")[0]
    if scheme in ("postgresql", "postgres"):
        return _from_postgresql(name, database, floor, re.sub(r"^(\w+)\+\w+", r"\1", url))
    if url.startswith("sqlite:///"):
        return _from_sqlite(name, database, floor, Path(url.removeprefix("sqlite:///")))
    problem = f"{name}: set {database.url_env} to a postgresql://... or sqlite:///... URL."
    raise UsageError(problem, table=name)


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
        is_bad_sql = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
        raise _failure(name, database, f"{error}.", is_transient=not is_bad_sql) from None


def _from_postgresql(name: str, database: Database, floor: Any, url: str) -> Records:
    try:
        import psycopg
        from psycopg.rows import dict_row
    except ImportError:
        raise missing_extra("postgres", name) from None
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message would quote the URL
        problem = f"{name}: the URL in {database.url_env} is not well formed."
        raise UsageError(problem, table=name) from None
    table = qualified(database.table).replace("%", "%%")
    position = identifier(database.cursor).replace("%", "%%")
    sql = _select(table, position, None if floor is None else "%s")
    timeout = given.get("connect_timeout", _CONNECT_SECONDS)
    try:
        with psycopg.connect(url, connect_timeout=timeout) as db:
            db.read_only = True
            db.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'")
            with db.cursor("pull", row_factory=dict_row) as rows:
                rows.itersize = 10_000
                yield from rows.execute(sql, [] if floor is None else [floor])
    except psycopg.Error as error:
        is_transient = not isinstance(error, psycopg.ProgrammingError)
        message = _without_secrets(one_line(error).partition(" LINE ")[0], url, given)
        raise _failure(name, database, message, is_transient=is_transient) from None


def _failure(name: str, database: Database, cause: str, *, is_transient: bool) -> LakehouseError:
    problem = f"cannot pull from {database.url_env}: {cause}"
    if is_transient:
        return OutageError(name, problem)
    return UsageError(f"{name}: {problem}", table=name)


def _without_secrets(message: str, url: str, given: dict[str, Any]) -> str:
    """Mask every piece of the URL's login in a message.

    An unescaped `@` or `/` in a password turns pieces of it into the host or the database.
    """
    login = url.partition("://")[2].rpartition("@")[0]
    pieces = [*re.split("[:@/?#]", login), given.get("user"), given.get("password")]
    secrets = {form for piece in pieces if piece for form in (piece, unquote(piece))}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message
