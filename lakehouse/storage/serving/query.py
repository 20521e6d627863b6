"""Read-only SQL over one release."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import duckdb

from lakehouse.errors import NotFoundError, StorageError, UsageError, one_line
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.metadata.log import require_published
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.views import HOW_TO_REPAIR, create_views, has_damage, view_names
from lakehouse.tables.names import short_name

_COMMENTS = r"(?:\s|--[^\n]*|/\*.*?\*/)*"
_EXPLAIN = re.compile(rf"{_COMMENTS}EXPLAIN\s+(ANALYZE\s+)?", re.IGNORECASE | re.DOTALL)
_PIVOT = re.compile(rf"{_COMMENTS}(PIVOT|SELECT|FROM|WITH)\b", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Answer:
    """A query's column names, and its rows as they are fetched."""

    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def query(release: Release, sql: str) -> Iterator[Answer]:
    """Run one SELECT on a release. Its rows can be read until the context ends."""
    identity = require_published(release).manifest.identity
    assert identity is not None
    known = view_names(release)
    # Defining a view reads its table's records, so leave out those that cannot be meant.
    words = set(re.findall(r"\w+", sql.lower()))
    named, damaged = [name for name in known if short_name(name) in words], []
    lists_tables = any(re.match("show|information_schema|duckdb_", word) for word in words)
    with Connection(identity.timezone, release.store) as db:
        try:
            _check_read_only(db, sql)
            damaged = create_views(db, release, known if lists_tables else named)
            with db.storage_errors():
                result = db.duckdb.execute(sql)
                columns = [column[0] for column in result.description or ()]
                batches = iter(lambda: result.fetchmany(4096), [])
                yield Answer(columns, chain.from_iterable(batches))
        except duckdb.Error as error:
            message = one_line(error)
            if isinstance(error, duckdb.IOException) and has_damage(release, named):
                raise StorageError(f"{message.rstrip('.')}. {HOW_TO_REPAIR}") from error
            if isinstance(error, duckdb.InvalidInputException) and set(damaged) & set(named):
                raise StorageError(message, table=damaged[0]) from error
            if isinstance(error, duckdb.CatalogException) and (table := _missing_table(db, sql)):
                raise NotFoundError("table", table, known) from error
            raise UsageError(message) from error


def query_rows(release: Release, sql: str) -> list[tuple[Any, ...]]:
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


def _check_read_only(db: Connection, sql: str) -> None:
    explained = _EXPLAIN.match(sql)
    sql = sql[explained.end() :] if explained else sql
    kinds = [statement.type.name for statement in db.duckdb.extract_statements(sql)]
    if kinds != ["SELECT"] and not (kinds == ["MULTI"] and _PIVOT.match(sql)):
        raise UsageError("`query` is read-only. Give it one SELECT statement.")
