"""The Dagster instance that keeps a lake's runs. Configuration files name these classes."""

from typing import Any

import dagster as dg
from filelock import FileLock

from lakehouse.orchestration.compat.event_log import in_bulk
from lakehouse.orchestration.compat.private import (
    DagsterSqliteStorage,
    InstanceRef,
    NoOpComputeLogManager,
)
from lakehouse.orchestration.home import prepare_home
from lakehouse.settings import Settings, read_settings


class BulkInstance(dg.DagsterInstance):
    """Swaps Dagster's SQLite event log for ours. Any other storage is left as it is."""

    def __init__(self, *, event_storage: Any, **arguments: Any) -> None:
        super().__init__(event_storage=in_bulk(event_storage), **arguments)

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
    """Open the instance for a run in this process, whose output the terminal already shows."""
    no_logs = {"module": NoOpComputeLogManager.__module__, "class": NoOpComputeLogManager.__name__}
    reference = InstanceRef.from_dir(
        str(prepare_home(settings)), overrides={"compute_logs": no_logs}
    )
    with FileLock(settings.dagster_home / ".opening"):  # Dagster creates its tables without one
        return dg.DagsterInstance.from_ref(reference)
