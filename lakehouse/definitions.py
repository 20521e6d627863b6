"""The Dagster definitions of the configured project, which `workspace.yaml` loads."""

from lakehouse.cli.session import current_settings, open_workspace
from lakehouse.orchestration.definitions import lazy_definitions

defs = lazy_definitions(lambda: open_workspace(current_settings().for_dagster()))
