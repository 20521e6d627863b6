"""What workspace.yaml loads: the project that the settings name, as Dagster definitions."""

from lakehouse.cli.session import open_workspace
from lakehouse.orchestration.definitions import lazy_definitions

defs = lazy_definitions(open_workspace)
