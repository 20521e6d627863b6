"""Dagster's SQLite event log, writing a backfill's thousands of events in a few transactions.

The files and their schema are Dagster's own. Asset and check events wait in memory until this
process next touches the log for anything else, which at the latest is the end of the step.
"""

import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from uuid import uuid4

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME

from lakehouse.concurrency import in_parallel
from lakehouse.orchestration.compat.event_rows import (
    EVALUATION,
    MATERIALIZATION,
    Evaluation,
    EventRow,
    Materialization,
    StepEvents,
    Target,
    row_of,
)

_Type = dg.DagsterEventType
_ASSET_EVENTS = {MATERIALIZATION, _Type.ASSET_MATERIALIZATION_PLANNED.value}
_PLANNED_CHECK = _Type.ASSET_CHECK_EVALUATION_PLANNED.value
_BUFFERED = {*_ASSET_EVENTS, EVALUATION, _PLANNED_CHECK}
_COLUMNS = {
    "event_logs": "run_id step_key event dagster_event_type timestamp asset_key partition",
    "asset_event_tags": "event_id asset_key key value event_timestamp",
    "asset_check_executions": """
        asset_key check_name run_id partition execution_status evaluation_event
        evaluation_event_timestamp evaluation_event_storage_id materialization_event_storage_id
    """,
}
# An event takes half of a usual page, so large ones save 40% of the time. An empty file has 26.
_USUAL_PAGE, LARGE_PAGE = 4096, 16384
_Stored = tuple[int, EventRow, str]  # an event's id, the event, and its time as SQLite has it


def in_bulk(storage: Any) -> Any:
    """Return a `BulkEventLog` in place of Dagster's SQLite log. Any other is left as it is."""
    return BulkEventLog(storage._base_dir) if type(storage) is SqliteEventLogStorage else storage


def store_events(
    context: dg.OpExecutionContext, events: Iterable[Materialization | Evaluation]
) -> None:
    """Write an op's events to the event log. Yielding them also logs them, and takes far longer."""
    step, log = StepEvents(context), context.instance.event_log_storage
    for event in events:
        if isinstance(log, BulkEventLog):
            log.store_row(step.row(event))
        else:
            context.instance.handle_new_event(step.entry(event))


class BulkEventLog(SqliteEventLogStorage):
    """An SQLite event log that buffers one run's asset and check events."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._write_lock = threading.RLock()
        self._pending: list[EventRow] = []
        self._transaction: sqlalchemy.Connection | None = None
        self._kept: dict[str, sqlalchemy.Connection] | None = None
        self._page_size = _USUAL_PAGE  # of a new run's file
        self._known_tables: set[str] = set()
        self._written: dict[str, dict[str | None, Target]] = defaultdict(dict)  # asset, partition
        # Dagster makes an engine for each event, and a new engine compiles each statement anew.
        self._engine = lru_cache(maxsize=4)(self._new_engine)
        super().__init__(base_dir, inst_data)

    def store_event(self, event: dg.EventLogEntry) -> None:
        with self._write_lock:
            if (
                event.run_id
                and (made := event.dagster_event)
                and made.event_type_value in _BUFFERED
            ):
                self.store_row(row_of(event))
            else:
                super().store_event(event)

    def store_row(self, row: EventRow) -> None:
        """Buffer an asset or check event."""
        with self._write_lock:
            if self._pending and self._pending[0].run_id != row.run_id:
                self.flush()
            self._pending.append(row)

    def flush(self) -> None:
        """Write the buffered events: one transaction for the run's shard, one for the index."""
        with self._write_lock:
            rows, self._pending = self._pending, []
            if not rows:
                return
            times = [_as_stored(row.timestamp) for row in rows]
            values = [_event_values(row, at) for row, at in zip(rows, times, strict=True)]
            with self.run_connection(rows[0].run_id) as connection:
                _insert(connection, "event_logs", values)
            with self.index_connection() as connection:
                _insert(connection, "event_logs", values)
                # The transaction has the only write lock, so its ids are the last, in a row.
                last = connection.exec_driver_sql("SELECT max(id) FROM event_logs").scalar_one()
                stored = list(zip(range(last + 1 - len(rows), last + 1), rows, times, strict=True))
                self._transaction = connection
                try:
                    self._index_assets(
                        connection, [s for s in stored if s[1].type in _ASSET_EVENTS]
                    )
                    for id_, row, _ in stored:
                        if row.type == _PLANNED_CHECK:
                            self.store_asset_check_event(_entry(row), id_)
                    _index_evaluations(connection, [s for s in stored if s[1].type == EVALUATION])
                finally:
                    self._transaction = None

    def materializations(self, run_id: str, asset: dg.AssetKey) -> dict[str | None, Target]:
        """Return the newest that a run has stored here for each partition, without a query."""
        with self._write_lock:
            self.flush()
            written = self._written[asset.to_string()]
            return {key: target for key, target in written.items() if target.run_id == run_id}

    @contextmanager
    def keeping_connections(self, *, is_large: bool) -> Iterator[None]:
        """Keep the files open, since SQLite syncs and removes its journal each time one closes.

        This is for a short run. Dagster's UI notices new events only when their file closes.
        """
        self._kept = kept = dict[str, sqlalchemy.Connection]()
        self._page_size = LARGE_PAGE if is_large else _USUAL_PAGE
        try:
            yield
        finally:
            with self._write_lock:
                self._kept, self._page_size = None, _USUAL_PAGE
                list(in_parallel(sqlalchemy.Connection.close, kept.values()))

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._known_tables and super().has_table(table_name):
            self._known_tables.add(table_name)
        return table_name in self._known_tables

    def dispose(self) -> None:
        self.flush()
        super().dispose()
        self._engine.cache_clear()

    def _index_assets(self, connection: sqlalchemy.Connection, stored: Sequence[_Stored]) -> None:
        """Update the tables of assets and of their events' tags."""
        indexed = self.get_asset_tags_to_index({key for _, row, _ in stored for key in row.tags})
        if indexed and self.has_table("asset_event_tags"):
            tags = [
                (id_, row.asset, key, row.tags[key], at)
                for id_, row, at in stored
                for key in indexed & row.tags.keys()
            ]
            _insert(connection, "asset_event_tags", tags)
        # An asset's own row keeps only the newest event of each type.
        for id_, row in sorted({(r.asset, r.type): (id_, r) for id_, r, _ in stored}.values()):
            self._store_asset_event(connection, _entry(row), id_)
        for id_, row, _ in stored:
            if row.type == MATERIALIZATION:
                self._written[row.asset][row.partition] = Target(id_, row.run_id, row.timestamp)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        """Yield the connection of the flush in progress, or else flush and begin a transaction."""
        with self._write_lock:
            if self._transaction is not None:
                yield self._transaction
                return
            self.flush()
            if self._kept is not None and shard not in self._kept:
                self._kept[shard] = self._open(shard)
            kept = (self._kept or {}).get(shard)
            if kept is not None and not kept.in_transaction():
                with kept.begin():
                    yield kept
            else:
                with self._engine(shard).begin() as connection:
                    yield connection

    def _open(self, shard: str) -> sqlalchemy.Connection:
        """Open a file to keep. A run's is synced when it closes, and the index at each commit."""
        connection = self._engine(shard).connect()
        if shard != INDEX_SHARD_NAME:  # a bookmark vouches only for the index
            with connection.begin():
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        return connection

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard),
            connect_args={"timeout": 60, "check_same_thread": False},
            poolclass=sqlalchemy.NullPool,
        )
        if shard not in self._initialized_dbs:
            if not self._has_tables(shard):
                self._initdb(engine)
            self._initialized_dbs.add(shard)
        return engine

    def _has_tables(self, shard: str) -> bool:
        """Return whether a shard is set up, having given a new one the index's schema.

        Dagster would read all its migrations twice for each, which takes longer than a small run.
        """
        path = self.path_for_shard(shard)
        with suppress(sqlite3.Error, OSError):  # Dagster's own way then says what is wrong
            if not os.path.exists(path):
                _copy_schema(self.path_for_shard(INDEX_SHARD_NAME), path, self._page_size)
            with closing(sqlite3.connect(path)) as database:
                return bool(database.execute("SELECT * FROM alembic_version").fetchall())
        return False


def _copy_schema(source: str, path: str, page_size: int) -> None:
    """Create a database with another's tables and revision, and no rows. It appears whole."""
    with closing(sqlite3.connect(source)) as old:
        revisions = old.execute("SELECT version_num FROM alembic_version").fetchall()
        schema = old.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'")
        statements = [sql for (sql,) in schema]
    temporary = f"{path}.{uuid4().hex}"
    try:
        with closing(sqlite3.connect(temporary)) as new:
            new.executescript(f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL")
            new.executescript(";".join(["BEGIN", *statements]))
            new.executemany("INSERT INTO alembic_version VALUES (?)", revisions)
            new.commit()
        os.link(temporary, path)  # which fails if another process has made it
    finally:
        os.unlink(temporary)


def _index_evaluations(connection: sqlalchemy.Connection, stored: Sequence[_Stored]) -> None:
    """Store each check evaluation, replacing any row that its run has for it already."""
    executions = {
        (row.asset, row.check, row.run_id, row.partition): (
            "SUCCEEDED" if row.passed else "FAILED",
            row.json,
            at,
            id_,
            row.target_id,
        )
        for id_, row, at in stored
    }
    of_check = "FROM asset_check_executions WHERE asset_key = ? AND check_name = ? AND run_id = ?"
    for check in {identity[:3] for identity in executions}:
        earlier = connection.exec_driver_sql(f"SELECT partition {of_check}", check).scalars()
        if replaced := [(*check, key) for key in earlier if (*check, key) in executions]:
            connection.exec_driver_sql(f"DELETE {of_check} AND partition IS ?", replaced)
    _insert(connection, "asset_check_executions", [k + rest for k, rest in executions.items()])


def _event_values(row: EventRow, at: str) -> tuple[Any, ...]:
    place = (row.asset, row.partition or None) if row.type in _ASSET_EVENTS else (None, None)
    return row.run_id, row.step_key, row.json, row.type, at, *place


def _as_stored(timestamp: float) -> str:
    at = datetime.fromtimestamp(timestamp, UTC)
    return at.isoformat(" ", "microseconds").removesuffix("+00:00")


def _entry(row: EventRow) -> dg.EventLogEntry:
    return dg.deserialize_value(row.json, dg.EventLogEntry)


def _insert(connection: sqlalchemy.Connection, table: str, rows: list[tuple[Any, ...]]) -> None:
    """Insert rows through the driver, which takes less time than SQLAlchemy does to bind them."""
    columns = [f'"{name}"' for name in _COLUMNS[table].split()]
    names, marks = ", ".join(columns), ", ".join("?" * len(columns))
    if rows:
        connection.exec_driver_sql(f"INSERT INTO {table} ({names}) VALUES ({marks})", rows)
