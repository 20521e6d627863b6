"""A catalog of empty tables, on which SQL is typed and planned before it meets a row."""

from collections.abc import Mapping
from functools import lru_cache

import duckdb

from lakehouse.quoting import identifier, qualified
from lakehouse.storage.data.types import sql_type
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.names import layer_of
from lakehouse.tables.types import Columns


def with_empty_tables(tables: Mapping[str, Columns], db: Connection) -> duckdb.DuckDBPyConnection:
    """Return a cursor that finds each of some tables with these columns, and no rows."""
    cursor, known = _catalog(db)
    for name, columns in tables.items():
        if list(known.get(name, {}).items()) != list(columns.items()):
            listed = ", ".join(f"{identifier(n)} {sql_type(t)}" for n, t in columns.items())
            is_new = "." in name and not any(n.startswith(f"{layer_of(name)}.") for n in known)
            schema = f"CREATE SCHEMA IF NOT EXISTS {identifier(layer_of(name))}; " * is_new
            cursor.execute(f"{schema}CREATE OR REPLACE TABLE {qualified(name)} ({listed})")
            known[name] = columns
    return cursor


@lru_cache(maxsize=4)
def _catalog(db: Connection) -> tuple[duckdb.DuckDBPyConnection, dict[str, Columns]]:
    """Return a cursor on a catalog of its own, and the columns of each table in that."""
    cursor = db.duckdb.cursor()
    cursor.execute("ATTACH IF NOT EXISTS ':memory:' AS empty_tables; USE empty_tables")
    return cursor, {}
