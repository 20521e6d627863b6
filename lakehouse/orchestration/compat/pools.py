"""Connection pools for Dagster's storage, which otherwise connects for each statement."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.runs import SqliteRunStorage

from lakehouse.orchestration.compat.event_log import BulkEventLog


@contextmanager
def pooled(instance: dg.DagsterInstance) -> Iterator[None]:
    """Reuse the connections to PostgreSQL that store events and runs."""
    with ExitStack() as stack:
        for storage in filter(
            _connects_each_time, (instance.event_log_storage, instance.run_storage)
        ):
            stack.enter_context(_pooled(storage))
        yield


@contextmanager
def kept_open(instance: dg.DagsterInstance, *, is_large: bool) -> Iterator[None]:
    """Keep the SQLite files of events and runs open, for the length of one short run."""
    events, runs = instance.event_log_storage, instance.run_storage
    with ExitStack() as stack:
        if isinstance(events, BulkEventLog):
            stack.enter_context(events.keeping_connections(is_large=is_large))
        if type(runs) is SqliteRunStorage:
            engine = sqlalchemy.create_engine(runs._conn_string, connect_args={"timeout": 60})
            stack.callback(engine.dispose)
            vars(runs)["connect"] = engine.begin
            stack.callback(vars(runs).pop, "connect")
        yield


def _connects_each_time(storage: Any) -> bool:
    is_postgres = type(storage).__module__.startswith("dagster_postgres.")
    return is_postgres and isinstance(storage._engine.pool, sqlalchemy.NullPool)


@contextmanager
def _pooled(storage: Any) -> Iterator[None]:
    from dagster_postgres.utils import create_pg_engine  # there, since the storage is its own

    original = storage._engine
    storage._engine = engine = create_pg_engine(
        storage.postgres_url,
        storage._token_provider,
        isolation_level="AUTOCOMMIT",
        pool_size=2,  # Dagster runs some statements while it holds a connection
        max_overflow=-1,  # no thread waits for another's
        pool_pre_ping=True,  # a long build may outlast an idle connection
    )
    try:
        yield
    finally:
        storage._engine = original
        engine.dispose()
