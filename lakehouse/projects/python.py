"""The loader for Python projects: it finds and imports the module that declares one."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from lakehouse.errors import DeclarationError, LakehouseError, UsageError, combine, one_line
from lakehouse.tables.faults import collecting
from lakehouse.tables.project import Project

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Gives the errors of a project's faulty tables, and the tables that it cannot check without them.
FindFaults = Callable[[Project], tuple[list[DeclarationError], list[str]]]


def is_path(location: str) -> bool:
    """Return whether a location names a file or folder rather than a module."""
    return location.endswith(".py") or "/" in location or "\\" in location


def import_project(location: str, find_faults: FindFaults = lambda _: ([], [])) -> Project:
    """Import a module or .py file, and return the project named `project`, or its only one.

    If a declaration is faulty, the error reports all that are, with those that `find_faults` finds
    in the rest of the project.
    """
    module = with_all_faults(location, lambda: _import(location), find_faults)
    logger.debug("Imported the project module %s", module.__name__)
    projects = {name: value for name, value in vars(module).items() if isinstance(value, Project)}
    if "project" not in projects and len(projects) != 1:
        raise DeclarationError(location, "it must define `project = lh.Project([...], start=...)`.")
    return projects.get("project") or projects.popitem()[1]


def with_all_faults(location: str, load: Callable[[], T], find_faults: FindFaults) -> T:
    """Load a project. If that fails, load it again past its faults, and raise them as one error."""
    try:
        return load()
    except DeclarationError as error:
        if error.subject == location:  # Python cannot go on from there
            raise
        raise _all_faults(load, error, find_faults) from None


def _all_faults(
    load: Callable[[], object], first: DeclarationError, find_faults: FindFaults
) -> DeclarationError:
    with collecting() as found:
        try:
            load()
        except DeclarationError as error:
            found.faults.append(error)
    faults, unchecked = find_faults(found.sound_part) if found.sound_part else ([], [])
    # SQL that names a faulty table finds it missing from the rest of the project.
    missing = {*found.unchecked, *(fault.subject for fault in found.faults)}
    waiting = [fault for fault in faults if fault.value in missing]
    faults = [fault for fault in faults if fault not in waiting]
    unchecked = [*found.unchecked, *unchecked, *(fault.subject for fault in waiting)]
    return combine([*(found.faults or [first]), *faults], unchecked)


def _import(location: str) -> ModuleType:
    with importing(location):
        return _import_file(Path(location)) if is_path(location) else _import_module(location)


@contextmanager
def importing(location: str) -> Iterator[None]:
    """Raise any error of a user's Python as one that says where it was."""
    try:
        yield
    except LakehouseError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise DeclarationError(
            location, f"it fails to load{where}: {type(error).__name__}: {one_line(error)}"
        ) from error


def _import_module(name: str) -> ModuleType:
    add_to_path(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise _not_found(name) from None
        raise


def _import_file(path: Path) -> ModuleType:
    file = (path / "__init__.py" if path.is_dir() else path).absolute()
    if not file.is_file():
        raise _not_found(str(path))
    # A file inside a package is imported as part of it, so that its relative imports work.
    root = file.parent
    parts = [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    add_to_path(root)
    if root != file.parent:
        module = importlib.import_module(".".join(parts))
        if Path(str(module.__file__)).samefile(file):
            return module
    spec = importlib.util.spec_from_file_location("_lakehouse_project", file)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode misses an edit made within the second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _not_found(location: str) -> UsageError:
    fix = (
        "Set LAKEHOUSE_PROJECT to a module, a .py file, or a folder that has a lakehouse.yaml or "
        "a dbt_project.yml."
    )
    return UsageError(f"There is no project at {location}. {fix}", value=location)
