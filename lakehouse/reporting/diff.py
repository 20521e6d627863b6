"""The differences between two releases. Only partitions whose digests differ are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from lakehouse.contracts.masking import hiding
from lakehouse.quoting import identifier
from lakehouse.settings import read_settings
from lakehouse.storage.data.types import from_delta, sql_type
from lakehouse.storage.io.connection import Connection, limited_to, memory_errors
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import Columns

_SAMPLES = 3
_SIDES = ("old", "new")


@dataclass(frozen=True)
class OldAndNew:
    """One value in each of two releases."""

    old: Any
    new: Any


@dataclass(frozen=True)
class TableDiff:
    """The differences in one table. Rows are counted in the changed partitions only."""

    table: str
    partitions: list[PartitionKey]
    schema: dict[str, OldAndNew]  # a column's type, or None where it is absent
    rows: OldAndNew
    added: int
    removed: int
    changed: int  # by key. With no key, a change is a removal and an addition
    samples: dict[str, list[dict[str, Any]]]  # rows that only the old has, and only the new
    columns: dict[str, dict[str, OldAndNew]]  # totals, null shares and distributions that differ
    unchanged_columns: list[str]  # whose digests show that each row has the value that it had


def diff(old: Release, new: Release, tables: Iterable[str]) -> Iterator[TableDiff]:
    """Yield a diff for each of these tables whose rows or columns differ."""
    identity = new.manifest.identity or old.manifest.identity
    zone = identity.timezone if identity else "UTC"
    memory = read_settings().memory
    current = cache(ReleaseLog(new.store).last_readable)  # whose personal columns are masked too
    with Connection(zone, new.store, **limited_to(memory)) as db:
        for name in tables:
            states = old.table(name), new.table(name)
            was, now = map(_digests, states)
            keys = sorted(key for key in {*was, *now} if was.get(key) != now.get(key))
            before, after = (state.header.columns for state in states)
            if keys or (before and after and before != after):
                with memory_errors(name, memory):
                    yield _table_diff(db, name, keys, current(), old, new)


def _digests(state: TableState) -> dict[PartitionKey, str]:
    """Return the digest of each partition that has rows."""
    return {key: version.digest for key, version in state.published.items() if version.digest}


def _table_diff(
    db: Connection, name: str, keys: list[PartitionKey], marks: Release, *releases: Release
) -> TableDiff:
    """Compare some partitions in two releases. What `marks` calls personal is masked too."""
    states = [release.table(name) for release in releases]
    # A release that lacks the table shows it as empty, with the other release's columns.
    shown = [
        state if state.header.columns else TableState(other.header)
        for state, other in zip(states, states[::-1], strict=True)
    ]
    for side, state, release in zip(_SIDES, shown, releases, strict=True):
        db.rows(f"CREATE OR REPLACE VIEW {side} AS {state.rows(release.store, keys).sql()}")
    was, now = (from_delta(state.header.columns) for state in shown)
    shared = {column: kind for column, kind in now.items() if column in was}
    listed = ", ".join(
        identifier(c)
        if was[c] == kind or (kind.is_numeric() and was[c].is_numeric())
        else f"{identifier(c)}::TEXT AS {identifier(c)}"
        for c, kind in shared.items()
    )
    for side, other in (_SIDES, _SIDES[::-1]):
        only = f"SELECT {listed or 1} FROM {side} EXCEPT ALL SELECT {listed or 1} FROM {other}"
        db.rows(f"CREATE OR REPLACE TEMP TABLE only_{side} AS {only}")

    def count(query: str) -> int:
        return int(db.rows(f"SELECT count(*) FROM ({query})")[0][0])

    key = shown[1].header.key
    by_key = ", ".join(map(identifier, key)) if key and shared.keys() >= set(key) else None
    in_both = f"SELECT {by_key} FROM only_old INTERSECT ALL SELECT {by_key} FROM only_new"
    changed = count(in_both) if by_key else 0
    types = [{c: sql_type(t) for c, t in from_delta(s.header.columns).items()} for s in states]
    first_rows = f"ORDER BY {by_key or 'ALL'} LIMIT {_SAMPLES}"
    unchanged = _unchanged_columns(states[0], states[1], keys)
    samples = {side: db.frame(f"FROM only_{side} {first_rows}").to_dicts() for side in _SIDES}
    columns = _column_changes(db, was, now, unchanged)
    if hidden := {c for each in (*releases, marks) for c in each.hidden_columns(name)}:
        samples = {side: [hiding(row, hidden) for row in rows] for side, rows in samples.items()}
        columns = {n: _only_counts(own) if n in hidden else own for n, own in columns.items()}
    return TableDiff(
        name,
        keys,
        schema=_changes(*types),
        rows=OldAndNew(count("FROM old"), count("FROM new")),
        added=count("FROM only_new") - changed,
        removed=count("FROM only_old") - changed,
        changed=changed,
        samples=samples,
        columns=columns,
        unchanged_columns=unchanged,
    )


def _only_counts(changes: dict[str, OldAndNew]) -> dict[str, OldAndNew]:
    return {name: pair for name, pair in changes.items() if name in ("null_share", "distinct")}


def _unchanged_columns(old: TableState, new: TableState, keys: list[PartitionKey]) -> list[str]:
    """Return the columns whose own digests are the same in each of these partitions."""
    pairs = [(old.published.get(key), new.published.get(key)) for key in keys]
    return [
        column
        for column, kind in new.header.columns.items()
        if pairs and old.header.columns.get(column) == kind
        if all(a and b and a.digest_of([column]) == b.digest_of([column]) for a, b in pairs)
    ]


def _column_changes(
    db: Connection, was: Columns, now: Columns, unchanged: list[str]
) -> dict[str, dict[str, OldAndNew]]:
    old, new = (
        _measures(db, side, {name: kind for name, kind in own.items() if name not in unchanged})
        for side, own in zip(_SIDES, (was, now), strict=True)
    )
    changes = {name: _changes(old.get(name, {}), new.get(name, {})) for name in {**now, **was}}
    return {column: changed for column, changed in changes.items() if changed}


def _measures(db: Connection, side: str, columns: Columns) -> dict[str, dict[str, Any]]:
    """Return summary statistics for each column of the view named `side`.

    Quantiles come from running counts, since DuckDB's own keep every value in memory.
    """
    found = {}
    for name, kind in columns.items():
        formulas = {"null_share": "round(avg(($c IS NULL)::INT), 4)"}
        if kind.is_numeric():
            formulas["total"] = "round(fsum($c), 6)" if kind.is_float() else "sum($c)"
        column = identifier(name)
        select = ", ".join(formulas.values()).replace("$c", column)
        *values, filled = db.rows(f"SELECT {select}, count({column}) FROM {side}")[0]
        found[name] = dict(zip(formulas, values, strict=True))
        present = f"SELECT {column} AS v FROM {side} WHERE {column} IS NOT NULL"
        counts = f"SELECT v, count(*) AS n FROM ({present}) GROUP BY v"
        if kind.is_numeric() or kind.is_temporal():
            counts = (
                f"SELECT v, sum(n) OVER (ORDER BY v ROWS UNBOUNDED PRECEDING) AS n FROM ({counts})"
            )
            ranks = {f"p{p}": f"min(v) FILTER (100 * n >= {p * filled})" for p in (5, 50, 95)}
            formulas = {"min": "min(v)", **ranks, "max": "max(v)"}
        else:
            formulas = {"distinct": "count(*)", "most_common": "arg_min(v, (-n, v))"}
        values = list(db.rows(f"SELECT {', '.join(formulas.values())} FROM ({counts})")[0])
        found[name] |= dict(zip(formulas, values, strict=True))
    return found


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, OldAndNew]:
    pairs = {name: OldAndNew(old.get(name), new.get(name)) for name in old | new}
    return {name: pair for name, pair in pairs.items() if pair.old != pair.new}
