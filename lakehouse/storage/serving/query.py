"""Read-only SQL over one release."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import duckdb
from duckdb.sqltypes import TIMESTAMP_TZ

from lakehouse.errors import NotFoundError, StorageError, UsageError, one_line
from lakehouse.settings import read_settings
from lakehouse.storage.data.parquet import HOW_TO_REPAIR
from lakehouse.storage.io.connection import Connection, limited_to, memory_errors
from lakehouse.storage.metadata.log import require_published
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.read_only import forbid_changes, refuse_writes
from lakehouse.storage.serving.scanned import narrow_views
from lakehouse.storage.serving.views import create_views, has_damage, view_names
from lakehouse.tables.names import short_name

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Answer:
    """A query's column names, and its rows as they are fetched."""

    columns: list[str]
    rows: Iterator[Row]


@contextmanager
def query(release: Release, sql: str) -> Iterator[Answer]:
    """Run one SELECT on a release. Its rows can be read until the context ends."""
    identity = require_published(release).manifest.identity
    assert identity is not None
    known = view_names(release)
    # Defining a view reads its table's records, so leave out those that cannot be meant.
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in sql.lower()).split())
    headers, views = release.manifest.tables, release.manifest.views
    behind = {table for n in views if short_name(n) in words for table in views[n].tables}
    named = [name for name in known if short_name(name) in words or name in behind]
    # Tables that it reads directly are narrowed to the days that it asks for. The rest are not.
    whole = [name for name in named if name not in headers or name in behind]
    scanned = [n for n in named if n not in whole and headers[n].columns and not headers[n].retired]
    damaged: list[str] = []
    lists_tables = any(word.startswith(("show", "information_schema", "duckdb_")) for word in words)
    memory = read_settings().memory
    limits = limited_to(memory)
    with Connection(identity.timezone, release.store, **limits) as db:
        try:
            refuse_writes(db, sql)
            others = [name for name in (known if lists_tables else named) if name not in scanned]
            damaged = create_views(db, release, others, verified=whole)
            narrow_views(db, release, scanned, sql)
            forbid_changes(db)
            with memory_errors(None, memory), db.storage_errors():
                result = db.duckdb.execute(sql)
                described = result.description or ()
                rows: Iterator[Row] = chain.from_iterable(iter(lambda: result.fetchmany(4096), []))
                if instants := {n for n, c in enumerate(described) if c[1] == TIMESTAMP_TZ}:
                    rows = (_with_last_day(row, instants, db, identity.timezone) for row in rows)
                yield Answer([column[0] for column in described], rows)
        except duckdb.Error as error:
            message = one_line(error)
            if isinstance(error, duckdb.IOException) and limits["temp_directory"] in message:
                fix = "Free some space, set TMPDIR, or raise LAKEHOUSE_MEMORY."
                raise StorageError(f"The query cannot spill. {message}. {fix}") from error
            if isinstance(error, duckdb.IOException) and has_damage(release, named):
                raise StorageError(f"{message.rstrip('.')}. {HOW_TO_REPAIR}") from error
            if isinstance(error, duckdb.InvalidInputException) and set(damaged) & set(named):
                raise StorageError(message, table=damaged[0]) from error
            if isinstance(error, duckdb.CatalogException) and (table := _missing_table(db, sql)):
                raise NotFoundError("table", table, known) from error
            raise UsageError(message) from error


def query_rows(release: Release, sql: str) -> list[Row]:
    """Run one SELECT on a release, and return all of its rows."""
    with query(release, sql) as answer:
        return list(answer.rows)


def _missing_table(db: Connection, sql: str) -> str | None:
    with suppress(duckdb.Error):  # for a statement whose tables DuckDB cannot list
        for name in sorted(db.duckdb.get_table_names(sql, qualified=True)):
            try:
                db.rows(f"DESCRIBE FROM {name}")
            except duckdb.CatalogException:
                return name.partition(" AS ")[0]
    return None


def _with_last_day(row: Row, instants: set[int], db: Connection, zone: str) -> Row:
    """Convert the instants that come as text, being past year 9999 in UTC but not in this zone."""

    def local(text: str) -> object:
        with db.duckdb.cursor() as cursor:
            ((wall,),) = cursor.execute("SELECT ?::TIMESTAMPTZ::TIMESTAMP", [text]).fetchall()
        return text if isinstance(wall, str) else wall.replace(tzinfo=ZoneInfo(zone))

    if not (late := {n for n in instants if isinstance(row[n], str) and row[n][0].isdigit()}):
        return row
    return tuple(local(cell) if n in late else cell for n, cell in enumerate(row))
