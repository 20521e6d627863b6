"""Bronze, silver and gold tables on Dagster: build what is stale, publish what passed.

These names are the whole public API. They load on first use, so `lakehouse --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lakehouse.engine.workspace.loading import load_project
    from lakehouse.errors import LakehouseError
    from lakehouse.operations.trial import Trial, trial
    from lakehouse.orchestration.definitions import dagster_definitions
    from lakehouse.reporting.published import PublishedRelease, open_release
    from lakehouse.tables.contract import Contract, Cost, Latency, Reconcile
    from lakehouse.tables.indicator import indicator
    from lakehouse.tables.inputs import as_known, covering, previous, to_date, trailing, whole
    from lakehouse.tables.logs import Changes, Dlt, Kafka
    from lakehouse.tables.project import Project
    from lakehouse.tables.source import Column, Database, Source
    from lakehouse.tables.subjects import Link
    from lakehouse.tables.table import Table
    from lakehouse.tables.time import History, Lateness
    from lakehouse.tables.view import View

__all__ = [
    "Changes",
    "Column",
    "Contract",
    "Cost",
    "Database",
    "Dlt",
    "History",
    "Kafka",
    "LakehouseError",
    "Latency",
    "Lateness",
    "Link",
    "Project",
    "PublishedRelease",
    "Reconcile",
    "Source",
    "Table",
    "Trial",
    "View",
    "as_known",
    "covering",
    "dagster_definitions",
    "indicator",
    "load_project",
    "open_release",
    "previous",
    "to_date",
    "trailing",
    "trial",
    "whole",
]

_MODULES = {
    "errors": ["LakehouseError"],
    "engine.workspace.loading": ["load_project"],
    "reporting.published": ["PublishedRelease", "open_release"],
    "operations.trial": ["Trial", "trial"],
    "orchestration.definitions": ["dagster_definitions"],
    "tables.contract": ["Contract", "Cost", "Latency", "Reconcile"],
    "tables.indicator": ["indicator"],
    "tables.inputs": ["as_known", "covering", "previous", "to_date", "trailing", "whole"],
    "tables.logs": ["Changes", "Dlt", "Kafka"],
    "tables.project": ["Project"],
    "tables.source": ["Column", "Database", "Source"],
    "tables.subjects": ["Link"],
    "tables.table": ["Table"],
    "tables.time": ["History", "Lateness"],
    "tables.view": ["View"],
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
