"""Finding the days that a query may read, so that only their files are verified and opened."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb

from lakehouse.quoting import identifier, literal, literal_list, qualified
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import verify_files
from lakehouse.storage.data.ranges import gathered
from lakehouse.storage.data.types import from_delta, sql_type
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import PartitionKey

# These move filters into scans. Others would drop the scan of a table that has no rows.
_PRUNING = ("filter_pushdown", "expression_rewriter", "cte_inlining")

# A plan is written for people, so only its plainest filters are taken at their word.
_PLAIN = re.compile(r"(?:c\d+|'\d{4}-\d\d-\d\d'(?:::DATE)?|AND|OR|IN|BETWEEN|[<=>(), ])+")

Scan = dict[str, Any]  # what DuckDB's plan says of one


def narrow_views(db: Connection, release: Release, tables: Sequence[str], sql: str) -> None:
    """Define views of the files that a query may read. Raises if one of those is damaged.

    The query is planned on empty stand-ins, so that no file has a say in whether it is read.
    """
    states = {f"stand_in_{n}": (name, release.table(name)) for n, name in enumerate(tables)}
    for stand_in, (name, state) in states.items():
        _create_stand_in(db, name, stand_in, state)
    scans: list[Scan] = []
    with suppress(duckdb.Error):  # running it will say why
        scans = _scans(db, sql)
    for stand_in, (name, state) in states.items():
        own = [scan for scan in scans if str(scan.get("Table")).rpartition(".")[2] == stand_in]
        days = {key for scan in own for key in _days_kept(db, scan, state)} if own else None
        rows = state.rows(release.store, None if days is None else sorted(days))
        verify_files(release.store, files := gathered(rows.files))
        view = FileSet(release.store, tuple(files), rows.columns).sql()
        db.rows(
            f"CREATE OR REPLACE VIEW {qualified(name)} AS {view}; DROP TABLE internal.{stand_in}"
        )


def _create_stand_in(db: Connection, name: str, stand_in: str, state: TableState) -> None:
    """Define a view with no rows. Its table's columns are numbered, as a plan quotes no names."""
    columns = from_delta(state.header.columns)
    types = ", ".join(f"c{n} {sql_type(kind)}" for n, kind in enumerate(columns.values()))
    names = ", ".join(f"c{n} AS {identifier(column)}" for n, column in enumerate(columns))
    db.rows(
        f"CREATE SCHEMA IF NOT EXISTS {identifier(layer_of(name))}; "
        f"CREATE TABLE internal.{stand_in} ({types}); "
        f"CREATE OR REPLACE VIEW {qualified(name)} AS SELECT {names} FROM internal.{stand_in}"
    )


def _scans(db: Connection, sql: str) -> list[Scan]:
    """Return each of a query's scans of a table, without running it."""

    def under(nodes: list[dict[str, Any]]) -> Iterator[Scan]:
        for node in nodes:
            if "Table" in node["extra_info"]:
                yield node["extra_info"]
            yield from under(node["children"])

    if [statement.type.name for statement in db.duckdb.extract_statements(sql)] != ["SELECT"]:
        return []
    others = (name for (name,) in db.rows("FROM duckdb_optimizers()") if name not in _PRUNING)
    db.rows(f"SET disabled_optimizers = {literal(','.join(others))}")
    try:
        ((_, plan),) = db.rows(f"EXPLAIN (FORMAT json) {sql}")
    finally:
        db.rows("RESET disabled_optimizers")
    return list(under(json.loads(plan)))


def _days_kept(db: Connection, scan: Scan, state: TableState) -> set[PartitionKey]:
    """Return the partitions that pass those of a scan's filters which are on the day alone."""
    keys, header, filters = set(state.filled), state.header, scan.get("Filters", [])
    if header.day_column is None:
        return keys
    column = f"c{list(header.columns).index(header.day_column)}"
    days = f"SELECT unnest({literal_list(map(str, keys))}::DATE[]) AS {column}"
    for text in [filters] if isinstance(filters, str) else filters:
        with suppress(duckdb.Error):  # it is on another column
            condition = text.removeprefix("optional: ")
            if _PLAIN.fullmatch(condition):
                passing = db.rows(f"SELECT {column}::TEXT FROM ({days}) WHERE {condition}")
                keys &= {PartitionKey.parse(key) for (key,) in passing}
    return keys
