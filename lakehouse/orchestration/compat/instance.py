"""The Dagster instance that keeps a lake's runs. `orchestration.instance` exports it."""

import sqlite3
from contextlib import ExitStack
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.noop_compute_log_manager import NoOpComputeLogManager
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from filelock import FileLock

from lakehouse.orchestration.compat.event_log import LARGE_PAGE, in_bulk
from lakehouse.orchestration.compat.pools import pooled
from lakehouse.orchestration.home import prepare_home
from lakehouse.settings import Settings, read_settings


class BulkInstance(dg.DagsterInstance):
    """A Dagster instance that writes to SQLite in bulk, or pools PostgreSQL's connections."""

    def __init__(self, *, event_storage: Any, **arguments: Any) -> None:
        super().__init__(event_storage=in_bulk(event_storage), **arguments)
        self._pools = ExitStack()
        self._pools.enter_context(pooled(self))

    def dispose(self) -> None:
        super().dispose()
        self._pools.close()

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def config_defaults(cls, base_dir: str) -> Any:
        return InstanceRef.config_defaults(base_dir)


class HomeStorage(DagsterSqliteStorage):
    """Dagster's SQLite storage under LAKEHOUSE_HOME, for when DAGSTER_HOME is not set."""

    @classmethod
    def config_type(cls) -> Any:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "HomeStorage":
        return cls(str(prepare_home(read_settings().for_dagster())), inst_data)


def open_instance(settings: Settings) -> dg.DagsterInstance:
    """Open the instance for a run in this process, whose output the terminal already shows."""
    no_logs = {"module": NoOpComputeLogManager.__module__, "class": NoOpComputeLogManager.__name__}
    home = prepare_home(settings)
    reference = InstanceRef.from_dir(str(home), overrides={"compute_logs": no_logs})
    with FileLock(home / ".opening"):  # Dagster takes no lock while it creates its tables
        sqlalchemy.event.listen(sqlalchemy.Pool, "connect", _choose_page_size)
        try:
            return dg.DagsterInstance.from_ref(reference)
        finally:
            sqlalchemy.event.remove(sqlalchemy.Pool, "connect", _choose_page_size)


def _choose_page_size(connection: object, _: object) -> None:
    """Give a new SQLite file large pages. One that exists keeps its own."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute(f"PRAGMA page_size = {LARGE_PAGE}")
