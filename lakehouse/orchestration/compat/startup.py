"""Importing Dagster quickly, for the process that does nothing but record runs.

This changes other libraries for the whole process, so no process that loads a project calls it.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import sqlalchemy

# What Dagster imports of Alembic, which it needs only to set up a database.
_ALEMBIC = {
    "alembic.command": ["downgrade", "stamp", "upgrade"],
    "alembic.config": ["Config"],
    "alembic.runtime.environment": ["EnvironmentContext"],
    "alembic.runtime.migration": ["MigrationContext"],
    "alembic.script": ["ScriptDirectory"],
}


def import_dagster() -> None:
    """Import Dagster's storage without its daemons or anything else that a recording never uses."""
    # Mako and structlog would import these to colour tracebacks, and do without them if they must.
    with _standing_in(dict.fromkeys(["pygments", "rich"])):
        _defer("dagster._daemon")  # the storage wants only its `types`
        _import_sql_without_alembic()
        import dagster._core.storage.sqlite_storage  # noqa: F401
    from dagster._core.instance.ref import InstanceRef

    # Only a process that loads definitions needs their stored state, which imports fsspec.
    InstanceRef.defs_state_storage = None  # type: ignore[assignment,method-assign]


class _Later:
    """Stands in for a value, which is made when it is first called or asked for an attribute."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = cache(make)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._make()(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)


def _import_sql_without_alembic() -> None:
    """Have Dagster import Alembic only when it finds a database that has no revision yet."""
    modules = {name: ModuleType(name) for name in _ALEMBIC}
    for module, names in _ALEMBIC.items():
        vars(modules[module]).update(
            {name: _Later(partial(resolve_name, f"{module}:{name}")) for name in names}
        )
    with _standing_in(modules):
        sql: Any = import_module("dagster._core.storage.sql")
    get_config, check_revision = sql.get_alembic_config, sql.check_alembic_revision

    def check_revision_quickly(config: Any, connection: sqlalchemy.Connection) -> Any:
        """Return a database's revision in place of the newest too. A recording compares neither."""
        is_set_up = sqlalchemy.inspect(connection).has_table("alembic_version")
        query = sqlalchemy.text("SELECT version_num FROM alembic_version")
        if is_set_up and (revision := connection.execute(query).scalar()):
            return revision, revision
        _read_migrations_once()
        return check_revision(config, connection)

    sql.check_alembic_revision = check_revision_quickly
    sql.get_alembic_config = lambda *a, **options: _Later(partial(get_config, *a, **options))


@cache
def _read_migrations_once() -> None:
    """Each new database would load them all twice."""
    with _standing_in({"pygments": None}):
        from alembic.script import ScriptDirectory

    scripts: Any = ScriptDirectory
    load, known = scripts.from_config, dict[str, Any]()

    def from_config(config: Any) -> Any:
        folder = config.get_main_option("script_location")
        return known.get(folder) or known.setdefault(folder, load(config))

    scripts.from_config = from_config


@contextmanager
def _standing_in(modules: Mapping[str, Any]) -> Iterator[None]:
    """Answer imports of modules with these, unless they are loaded. None makes an import fail."""
    missing = {name: module for name, module in modules.items() if name not in sys.modules}
    sys.modules.update(missing)
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]


def _defer(package: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only if a name is needed."""
    spec: Any = find_spec(package)
    if package in sys.modules:
        return
    module = sys.modules[package] = module_from_spec(spec)

    def load(name: str) -> Any:
        del vars(module)["__getattr__"]
        spec.loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = load
    parent, _, own = package.rpartition(".")
    setattr(sys.modules[parent], own, module)
