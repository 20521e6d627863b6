"""Loading a project of any kind. The loaders compile nothing, so they are lent a compiler."""

from pathlib import Path

from lakehouse.engine.compile.project import CompiledProject
from lakehouse.errors import DeclarationError
from lakehouse.projects.dbt import is_dbt_project
from lakehouse.projects.folder import settings_file
from lakehouse.projects.locations import resolved
from lakehouse.projects.python import import_project
from lakehouse.quoting import identifier
from lakehouse.settings import Settings, read_settings
from lakehouse.storage.data.types import sql_type
from lakehouse.storage.metadata.opening import open_log
from lakehouse.tables.project import Project


def load_project(location: str | Path = ".") -> Project:
    """Return a project of any kind, for `trial` or `dagster_definitions`.

    Args:
        location: A folder of SQL files, a dbt project, a .py file or a module's name.
    """
    return project_at(resolved(str(location), Path.cwd()), read_settings())


def project_at(location: str, settings: Settings) -> Project:
    """Load the project that a module's name or an absolute path stands for."""
    compiler = _Compiler()
    if is_dbt_project(Path(location)):
        from lakehouse.projects.dbt.loader import load_dbt_project

        days = open_log(settings).last_readable().manifest.days
        return load_dbt_project(Path(location), settings, compiler, days and days[0])
    if settings_file(Path(location)):
        from lakehouse.projects.folder.loader import load_folder

        return load_folder(Path(location), compiler.faults)
    return import_project(location, compiler.faults)


class _Compiler:
    def faults(self, project: Project) -> tuple[list[DeclarationError], list[str]]:
        return CompiledProject(project).faults

    def empty_tables(self, project: Project) -> dict[str, str]:
        found = {}
        for name, table in CompiledProject(project).models().items():
            nulls = (f"NULL::{sql_type(t)} AS {identifier(n)}" for n, t in table.columns.items())
            found[name] = f"(SELECT {', '.join(nulls)} WHERE false)"
        return found
