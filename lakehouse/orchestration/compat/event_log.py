"""Dagster's SQLite event log, writing a backfill's thousands of events in a few transactions.

The files and their schema are Dagster's own. Asset and check events wait in memory until this
process next touches the log for anything else, which at the latest is the end of the step.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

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
            table, rows = SqlEventLogStorageTable, [self._event_to_row(event) for event in events]
            with self.run_connection(events[0].run_id) as connection:
                connection.execute(table.insert(), rows)
            with self.index_connection() as connection:
                insert = table.insert().returning(table.c.id, sort_by_parameter_order=True)
                ids = connection.execute(insert, rows).scalars().all()
                self._transaction = connection
                try:
                    self._index(connection, dict(zip(ids, events, strict=True)))
                    self._index_evaluations(connection, zip(ids, events, rows, strict=True))
                finally:
                    self._transaction = None

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._known_tables and super().has_table(table_name):
            self._known_tables.add(table_name)
        return table_name in self._known_tables

    def dispose(self) -> None:
        self.flush()
        super().dispose()
        self._engine.cache_clear()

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
                    "asset_key": evaluation.asset_key.to_string(),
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
            same = (table.c[name].is_(sqlalchemy.bindparam(name)) for name in identity)
            connection.execute(table.delete().where(*same), list(executions.values()))
            connection.execute(table.insert(), list(executions.values()))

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
