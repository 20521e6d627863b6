"""A catalog of empty tables, on which SQL is typed and planned before it meets a row."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from io import BytesIO
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from lakehouse.engine.compile.memo import Memo
from lakehouse.engine.compile.query import query_errors
from lakehouse.quoting import identifier, qualified
from lakehouse.storage.data.types import sql_type
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.names import layer_of
from lakehouse.tables.types import Columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
Tables = Mapping[str, Columns]


class EmptyTables:
    """Answers questions about one table's SQL. DuckDB is opened only for one that is new."""

    def __init__(self, zone: str, connect: Callable[[], Connection], memo: Memo) -> None:
        self._zone, self.connect, self.memo = zone, connect, memo

    def text(self, sql: str, tables: Tables) -> str:
        """Return the one value that some SQL selects."""

        def ask() -> str:
            ((found,),) = self._cursor(tables).execute(sql).fetchall()
            return str(found)

        return self.recall(str, ["text", sql], tables, ask)

    def columns(self, sql: str, tables: Tables, params: Mapping[str, object]) -> pl.DataFrame:
        """Run a query, and return its columns with no rows. Raises QueryError."""

        def ask() -> bytes:
            with query_errors(self.connect()):
                rows: pl.DataFrame = self._cursor(tables).sql(sql, params=params or None).pl()
            return rows.clear().serialize()

        # A parameter may be any object, so it cannot be part of a key.
        found = ask() if params else self.recall(bytes, ["columns", sql], tables, ask)
        return pl.DataFrame.deserialize(BytesIO(found))

    def recall(self, kind: type[T], question: object, tables: Tables, ask: Callable[[], T]) -> T:
        """Return the answer to a question that depends only on some tables' columns."""
        shown = [(name, [(n, str(t)) for n, t in own.items()]) for name, own in tables.items()]
        return self.memo.recall(kind, [question, shown, self._zone], ask)

    def _cursor(self, tables: Tables) -> "DuckDBPyConnection":
        """Return a cursor that finds each of some tables with these columns, and no rows."""
        cursor, known = _catalog(self.connect())
        for name, columns in tables.items():
            if list(known.get(name, {}).items()) != list(columns.items()):
                listed = ", ".join(f"{identifier(n)} {sql_type(t)}" for n, t in columns.items())
                is_new = "." in name and not any(n.startswith(f"{layer_of(name)}.") for n in known)
                schema = ""
                if is_new:
                    schema = f"CREATE SCHEMA IF NOT EXISTS {identifier(layer_of(name))}; "
                cursor.execute(f"{schema}CREATE OR REPLACE TABLE {qualified(name)} ({listed})")
                known[name] = columns
        return cursor


@lru_cache(maxsize=4)
def _catalog(db: Connection) -> tuple["DuckDBPyConnection", dict[str, Columns]]:
    """Return a cursor on a catalog of its own, and the columns of each table in that."""
    cursor = db.duckdb.cursor()
    cursor.execute("ATTACH IF NOT EXISTS ':memory:' AS empty_tables; USE empty_tables")
    return cursor, {}
