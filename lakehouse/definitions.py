"""The Dagster definitions of the configured project, which `workspace.yaml` loads."""

from lakehouse.cli.session import open_workspace
from lakehouse.orchestration.definitions import lazy_definitions

defs = lazy_definitions(open_workspace)
