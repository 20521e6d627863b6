"""The Dagster component, with which a `defs.yaml` adds a project to a code location.

`dg` finds it here through an entry point, and users' files name it, so it must not move.
"""

import os
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from lakehouse.engine.workspace.loading import project_at
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.orchestration.definitions import NIGHTLY, definitions_for
from lakehouse.projects.locations import configured_location, resolved
from lakehouse.settings import read_settings


class _Options(BaseModel):
    project: str | None = Field(None, description="The project's module or .py file.")
    home: str | None = Field(None, description="The folder that holds its landing/ and lake/.")


class _Scaffolder(dg.Scaffolder[_Options]):
    """Writes the `defs.yaml` of `dg scaffold defs`."""

    @classmethod
    def get_scaffold_params(cls) -> type[_Options]:
        return _Options

    def scaffold(self, request: dg.ScaffoldRequest[_Options]) -> None:
        given = request.params.model_dump(exclude_none=True)
        dg.scaffold_component(request, given | {"automate": False})


@dg.scaffold_with(_Scaffolder)
class LakehouseProject(dg.Component, dg.Model, dg.Resolvable):
    """A lakehouse project's assets, checks, jobs, schedules, sensors and resource.

    A relative path starts at the root of the Dagster project. An attribute that is left out has
    the value that the `lakehouse` command would give it there.
    """

    project: str | None = Field(None, description="The project's module or .py file.")
    home: str | None = Field(None, description="In place of LAKEHOUSE_HOME.")
    landing: str | None = Field(None, description="In place of LAKEHOUSE_LANDING.")
    lake: str | None = Field(None, description="In place of LAKEHOUSE_LAKE.")
    nightly: str | None = Field(NIGHTLY, description="When to build what is stale, as cron.")
    automate: bool = Field(False, description="Start the schedules and sensors.")
    resource: str | None = Field(None, description="Another key for the duckdb resource.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        workspace = self._workspace(context.project_root)
        return definitions_for(
            workspace, nightly=self.nightly, automate=self.automate, resource=self.resource
        )

    def _workspace(self, root: Path) -> Workspace:
        defaults = read_settings()
        paths = {
            "home": self.home or str(defaults.home),
            "landing": self.landing,
            "lake": self.lake,
        }
        settings = read_settings(**{name: _under(root, p) for name, p in paths.items() if p})
        settings = settings.for_dagster()
        if not (location := self.project or defaults.project or configured_location(root)):
            raise UsageError("Name a project: set `project` in defs.yaml to its module or path.")
        location = resolved(location, root)
        project = project_at(location, settings)
        workspace = Workspace(project, settings, location)
        _ = workspace.files  # now, since the next project's file is imported under the same name
        return workspace


def _under(root: Path, path: str) -> str:
    return path if "://" in path else str(root.absolute() / os.path.expanduser(path))
