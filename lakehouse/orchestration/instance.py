"""The Dagster instance that keeps a lake's runs. Configuration files name these classes."""

from typing import Any

import dagster as dg
from filelock import FileLock

from lakehouse.orchestration.event_log import BulkEventLog
from lakehouse.orchestration.home import prepare_home
from lakehouse.orchestration.internals import (
    DagsterSqliteStorage,
    InstanceRef,
    SqliteEventLogStorage,
)
from lakehouse.settings import Settings, read_settings


class BulkInstance(dg.DagsterInstance):
    """Swaps Dagster's SQLite event log for ours. Any other storage is left as it is."""

    def __init__(self, *, event_storage: Any, **arguments: Any) -> None:
        if type(event_storage) is SqliteEventLogStorage:
            event_storage = BulkEventLog(event_storage._base_dir)
        super().__init__(event_storage=event_storage, **arguments)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def config_defaults(cls, base_dir: str) -> Any:
        return InstanceRef.config_defaults(base_dir)


class HomeStorage(DagsterSqliteStorage):
    """Gives Dagster the storage under LAKEHOUSE_HOME when DAGSTER_HOME is not set."""

    @classmethod
    def config_type(cls) -> Any:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "HomeStorage":
        return cls(str(prepare_home(read_settings())), inst_data)


def open_instance(settings: Settings) -> dg.DagsterInstance:
    """For a run in this process, whose output the terminal already shows."""
    reference = InstanceRef.from_dir(
        str(prepare_home(settings)),
        overrides={
            "compute_logs": {
                "module": "dagster._core.storage.noop_compute_log_manager",
                "class": "NoOpComputeLogManager",
            },
        },
    )
    with FileLock(settings.dagster_home / ".opening"):  # Dagster creates its tables without one
        return dg.DagsterInstance.from_ref(reference)
