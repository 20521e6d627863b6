"""Keeping a branch deployment's runs out of production's history."""

import dagster as dg

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.run_tags import read_bookmark


def refuse_production_instance(instance: dg.DagsterInstance, workspace: Workspace) -> None:
    """Raise UsageError if an environment's run would be recorded in production's history."""
    env = workspace.settings.env
    if env and read_bookmark(instance, bookmark_key(workspace.in_environment(None))):
        raise UsageError(
            f"This Dagster instance has production's history, which {env} would be mixed into. "
            f"Serve it from a branch deployment, or with `lakehouse ui --env {env}`."
        )
