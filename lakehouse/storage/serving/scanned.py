"""Verifying the files that a query may open."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb

from lakehouse.quoting import identifier, literal, literal_list
from lakehouse.storage.data.parquet import verify_files
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile

# These skip files by their folders. Others may answer from a file's footer, and drop its scan.
_PRUNING = ("filter_pushdown", "expression_rewriter", "cte_inlining")


def verify_scanned(db: Connection, release: Release, tables: list[str], sql: str) -> None:
    """Raise DamagedFileError if a query may read a damaged file of these tables.

    Days are left out only if every scan in DuckDB's plan says which days it leaves out.
    """
    states = list(map(release.table, tables))
    files = [file for state in states for file in state.rows(release.store).files]
    if any(state.header.folder_column for state in states):
        with suppress(duckdb.Error):
            each = [_files_of(db, scan, states) for scan in _scans(db, sql)]
            files = [file for found in each for file in found] if each and all(each) else files
    verify_files(release.store, list(dict.fromkeys(files)))


def _scans(db: Connection, sql: str) -> list[dict[str, Any]]:
    """Return what DuckDB's plan says of each of a query's scans, without running it."""

    def under(nodes: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for node in nodes:
            yield from [node["extra_info"]] if "Function" in node["extra_info"] else ()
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


def _files_of(db: Connection, scan: dict[str, Any], states: Sequence[TableState]) -> list[DataFile]:
    """Return the files that a scan keeps, or none if that is not known."""
    found: list[DataFile] = []
    if not isinstance(filters := scan.get("File Filters"), str):
        return found
    condition = filters.replace(")(", ") AND (")  # the plan puts nothing between them
    for state in (state for state in states if state.header.folder_column):
        files = {str(key): version.files for key, version in state.filled.items()}
        day = identifier(str(state.header.folder_column))
        days = f"SELECT unnest({literal_list(files)}::DATE[]) AS {day}"
        passing = db.rows(f"SELECT {day}::TEXT FROM ({days}) WHERE {condition}")
        kept = [file for (key,) in passing for file in files[key]]
        # The plan names no table, so it may be any for which the counts agree.
        if scan.get("Scanning Files") == f"{len(kept)}/{sum(map(len, files.values()))}":
            found += kept
    return found
