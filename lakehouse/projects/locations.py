"""Where a project is: a module's name, a .py file, a folder of SQL files or a dbt project."""

import os
import tomllib
from pathlib import Path

from lakehouse.errors import UsageError
from lakehouse.projects.dbt import is_dbt_project
from lakehouse.projects.folder import SETTINGS, settings_file
from lakehouse.projects.python import is_path


def configured_location(folder: Path) -> str | None:
    """Return the project that a folder's pyproject.toml names, or the folder if it is one."""
    file = folder / "pyproject.toml"
    try:
        configuration = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    location: str | None = configuration.get("tool", {}).get("lakehouse", {}).get("project")
    return location or (str(folder) if _is_project(folder) else None)


def resolved(location: str, root: Path) -> str:
    """Return a module's name as it is, and a path as an absolute one, starting from `root`."""
    path = root.absolute() / os.path.expanduser(location)
    if path.name in (*SETTINGS, "dbt_project.yml") and path.is_file():
        return str(path.parent)
    return str(path) if is_path(location) or _is_project(path) else location


def _is_project(folder: Path) -> bool:
    return is_dbt_project(folder) or settings_file(folder) is not None
