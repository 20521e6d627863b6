"""Importing Dagster quickly, for the process that does nothing but record runs.

This changes other libraries for the whole process, so no process that loads a project calls it.
"""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any

# Mako and structlog would import these to colour tracebacks, and do without them if they must.
_OPTIONAL = ("pygments", "rich")


def import_dagster() -> None:
    """Import Dagster's storage without its daemons or anything else that a recording never uses."""
    hidden: dict[str, Any] = {name: None for name in _OPTIONAL if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        _defer("dagster._daemon")  # the storage wants only its `types`
        import dagster._core.storage.sqlite_storage  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]
    from dagster._core.instance.ref import InstanceRef

    # Only a process that loads definitions needs their stored state, which imports fsspec.
    InstanceRef.defs_state_storage = None  # type: ignore[assignment,method-assign]
    _read_migrations_once()


def _read_migrations_once() -> None:
    """Each database would load them all, to check its revision, and again if it is new."""
    from alembic.script import ScriptDirectory

    scripts: Any = ScriptDirectory
    load, known = scripts.from_config, dict[str, Any]()

    def from_config(config: Any) -> Any:
        folder = config.get_main_option("script_location")
        return known.get(folder) or known.setdefault(folder, load(config))

    scripts.from_config = from_config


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
