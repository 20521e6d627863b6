"""Read-only SQL over one release."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb

from lakehouse.errors import StorageError, UsageError, one_line, suggest
from lakehouse.storage.duck import connect, lake_faults
from lakehouse.storage.log import require_published
from lakehouse.storage.release import Release
from lakehouse.storage.views import HOW_TO_MEND, create_views, view_names

_COMMENTS = r"(?:\s|--[^\n]*|/\*.*?\*/)*"
_EXPLAIN = re.compile(rf"{_COMMENTS}EXPLAIN\s+(ANALYZE\s+)?", re.IGNORECASE | re.DOTALL)
_PIVOT = re.compile(rf"{_COMMENTS}(PIVOT|SELECT|FROM|WITH)\b", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def query(release: Release, sql: str) -> Iterator[Answer]:
    identity = require_published(release).manifest.identity
    assert identity is not None
    known = view_names(release)
    with closing(connect(identity.timezone)) as db:
        try:
            _check_read_only(db, sql)
            # Defining a view reads its table's records, so leave out those that cannot be meant.
            words = set(re.findall(r"\w+", sql.lower()))
            named = [name for name in known if name.partition(".")[2] in words]
            lists_tables = any(re.match("show|information_schema|duckdb_", word) for word in words)
            create_views(db, release, known if lists_tables else named)
            with lake_faults():
                result = db.execute(sql)
                columns = [column[0] for column in result.description or ()]
                yield Answer(
                    columns,
                    (row for rows in iter(lambda: result.fetchmany(4096), []) for row in rows),
                )
        except duckdb.IOException as error:
            if release.store.location in str(error) or error.__cause__:
                raise StorageError(f"{one_line(error).rstrip('.')}. {HOW_TO_MEND}") from error
            raise UsageError(one_line(error)) from error
        except duckdb.Error as error:
            if HOW_TO_MEND in str(error):
                raise StorageError(one_line(error)) from error
            if missing := re.search(r'Table with name "?([\w.]+)"? does not exist', str(error)):
                table = next(iter(re.findall(rf"\w+\.{re.escape(missing[1])}\b", sql)), missing[1])
                raise UsageError(f"There is no table {table}. {suggest(table, known)}") from error
            raise UsageError(one_line(error)) from error


def _check_read_only(db: duckdb.DuckDBPyConnection, sql: str) -> None:
    explained = _EXPLAIN.match(sql)
    sql = sql[explained.end() :] if explained else sql
    kinds = [statement.type.name for statement in db.extract_statements(sql)]
    if kinds != ["SELECT"] and not (kinds == ["MULTI"] and _PIVOT.match(sql)):
        raise UsageError("`query` is read-only. Give it one SELECT statement.")
