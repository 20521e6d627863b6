"""Dagster's SQLite event log, writing a backfill's thousands of events in a few transactions.

The files and their schema are Dagster's own. Asset and check events wait in memory until this
process next touches the log for anything else, which at the latest is the end of the step.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

from lakehouse.orchestration.compat.event_json import EventSerializer
from lakehouse.orchestration.compat.private import CheckTarget

_Type = dg.DagsterEventType
_ASSET_EVENTS = {_Type.ASSET_MATERIALIZATION, _Type.ASSET_MATERIALIZATION_PLANNED}
_CHECK_EVENTS = {_Type.ASSET_CHECK_EVALUATION, _Type.ASSET_CHECK_EVALUATION_PLANNED}


def in_bulk(storage: Any) -> Any:
    """Return a `BulkEventLog` in place of Dagster's SQLite log. Any other is left as it is."""
    return BulkEventLog(storage._base_dir) if type(storage) is SqliteEventLogStorage else storage


class BulkEventLog(SqliteEventLogStorage):
    """An SQLite event log that buffers one run's asset and check events."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._write_lock = threading.RLock()
        self._pending: list[dg.EventLogEntry] = []
        self._transaction: sqlalchemy.Connection | None = None
        self._known_tables: set[str] = set()
        self._serializer = EventSerializer()
        self._written: dict[dg.AssetKey, dict[str | None, CheckTarget]] = {}  # by partition
        # Dagster makes an engine for each event, and a new engine compiles each statement anew.
        self._engine = lru_cache(maxsize=4)(self._new_engine)
        super().__init__(base_dir, inst_data)

    def store_event(self, event: dg.EventLogEntry) -> None:
        with self._write_lock:
            if not event.run_id or event.dagster_event_type not in _ASSET_EVENTS | _CHECK_EVENTS:
                super().store_event(event)
                return
            if self._pending and self._pending[0].run_id != event.run_id:
                self.flush()
            self._pending.append(event)

    def flush(self) -> None:
        """Write the buffered events: one transaction for the run's shard, one for the index."""
        with self._write_lock:
            events, self._pending = self._pending, []
            if not events:
                return
            table, rows = SqlEventLogStorageTable, list(map(self._row, events))
            with self.run_connection(events[0].run_id) as connection:
                _insert(connection, table, rows)
            with self.index_connection() as connection:
                _insert(connection, table, rows)
                # The transaction has the only write lock, so its ids are the last, in a row.
                last = connection.execute(
                    sqlalchemy.select(sqlalchemy.func.max(table.c.id))
                ).scalar()
                ids = range((last or 0) + 1 - len(rows), (last or 0) + 1)
                self._transaction = connection
                try:
                    self._index(connection, dict(zip(ids, events, strict=True)))
                    self._index_evaluations(connection, zip(ids, events, rows, strict=True))
                finally:
                    self._transaction = None

    def materializations(self, run_id: str, asset: dg.AssetKey) -> dict[str | None, CheckTarget]:
        """Return the newest that a run has stored here for each partition, without a query."""
        with self._write_lock:
            self.flush()
            return {p: t for p, t in self._written.get(asset, {}).items() if t.run_id == run_id}

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._known_tables and super().has_table(table_name):
            self._known_tables.add(table_name)
        return table_name in self._known_tables

    def dispose(self) -> None:
        self.flush()
        super().dispose()
        self._engine.cache_clear()

    def _row(self, entry: dg.EventLogEntry) -> dict[str, Any]:
        event, at = entry.get_dagster_event(), datetime.fromtimestamp(entry.timestamp, UTC)
        return {
            "run_id": entry.run_id,
            "event": self._serializer.serialize(entry),
            "dagster_event_type": event.event_type_value,
            "timestamp": at.replace(tzinfo=None).isoformat(" ", "microseconds"),
            "step_key": event.step_key,
            "asset_key": event.asset_key and _as_text(event.asset_key),
            "partition": event.partition or None,
        }

    def _index(
        self, connection: sqlalchemy.Connection, events: dict[int, dg.EventLogEntry]
    ) -> None:
        """Update the asset and planned-check tables for stored events, which are given by id."""
        assets = {id_: e for id_, e in events.items() if e.dagster_event_type in _ASSET_EVENTS}
        self._store_asset_event_tags(connection, list(assets.values()), list(assets))
        # An asset's own row keeps only the newest event of each type.
        newest = {
            (e.get_dagster_event().asset_key, e.dagster_event_type): i for i, e in assets.items()
        }
        for id_ in sorted(newest.values()):
            self._store_asset_event(connection, events[id_], id_)
        for id_, event in events.items():
            if (made := event.get_dagster_event()).is_step_materialization and made.asset_key:
                target = CheckTarget(storage_id=id_, run_id=event.run_id, timestamp=event.timestamp)
                self._written.setdefault(made.asset_key, {})[made.partition] = target
            if event.dagster_event_type == _Type.ASSET_CHECK_EVALUATION_PLANNED:
                self.store_asset_check_event(event, id_)

    def _index_evaluations(
        self, connection: sqlalchemy.Connection, stored: Iterable[tuple[int, dg.EventLogEntry, Any]]
    ) -> None:
        """Store each check evaluation, replacing any row that its run planned for it."""
        executions = {}
        for id_, event, row in stored:
            evaluation = event.get_dagster_event().event_specific_data
            if isinstance(evaluation, dg.AssetCheckEvaluation):
                target = evaluation.target_materialization_data
                identity = {
                    "asset_key": _as_text(evaluation.asset_key),
                    "check_name": evaluation.check_name,
                    "run_id": event.run_id,
                    "partition": evaluation.partition,
                }
                executions[tuple(identity.values())] = identity | {
                    "execution_status": "SUCCEEDED" if evaluation.passed else "FAILED",
                    "evaluation_event": row["event"],
                    "evaluation_event_timestamp": row["timestamp"],
                    "evaluation_event_storage_id": id_,
                    "materialization_event_storage_id": target.storage_id if target else None,
                }
        if executions:
            table = AssetCheckExecutionsTable
            same = " AND ".join(f'"{name}" IS ?' for name in identity)
            connection.exec_driver_sql(f"DELETE FROM {table.name} WHERE {same}", list(executions))
            _insert(connection, table, list(executions.values()))

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        """Yield the connection of the flush in progress, or else flush and open one."""
        with self._write_lock:
            if self._transaction is not None:
                yield self._transaction
                return
            self.flush()
            with self._engine(shard).begin() as connection:
                yield connection

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard),
            connect_args={"timeout": 60},
            poolclass=sqlalchemy.NullPool,
        )
        if shard not in self._initialized_dbs:
            self._initdb(engine)
            self._initialized_dbs.add(shard)
        return engine


_as_text = lru_cache(maxsize=1024)(dg.AssetKey.to_string)


def _insert(
    connection: sqlalchemy.Connection, table: sqlalchemy.Table, rows: list[dict[str, Any]]
) -> None:
    """Insert rows through the driver, which takes less time than SQLAlchemy does to bind them."""
    names, marks = ", ".join(f'"{name}"' for name in rows[0]), ", ".join("?" * len(rows[0]))
    values = [tuple(row.values()) for row in rows]
    connection.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks})", values)
