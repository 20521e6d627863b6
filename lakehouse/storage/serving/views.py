"""A release as DuckDB views: in memory for one query, or in the file that any client opens."""

import logging
import shutil
from collections.abc import Container, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lakehouse.quoting import identifier, literal, qualified
from lakehouse.storage.data.parquet import HOW_TO_REPAIR
from lakehouse.storage.data.types import from_delta, sql_type
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.io.local import sync_path
from lakehouse.storage.metadata.inventory import find_damage
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import StoredView, TableHeader
from lakehouse.storage.serving import meta
from lakehouse.tables.names import layer_of, short_name

logger = logging.getLogger(__name__)


def view_names(release: Release) -> list[str]:
    """Return all that a query may name, each after those that it reads."""
    manifest = release.manifest
    return list(dict.fromkeys([*manifest.tables, *manifest.views, *meta.VIEWS]))


def create_views(
    db: Connection, release: Release, names: list[str], verified: Container[str] = ()
) -> list[str]:
    """Create a view for each name. Returns those that are damaged, whose views raise when read.

    A view reads no rows, so only the files behind `verified` are hashed. Their damage is raised.
    """
    import duckdb  # slow to import, and not needed while the file is up to date

    damaged = []
    unverified = Release(release.store.unverified(), release.manifest, release.pages)
    for schema in {"internal", *map(layer_of, names)}:
        db.rows(f"CREATE SCHEMA IF NOT EXISTS {identifier(schema)}")
    for name in names:
        if view := release.manifest.views.get(name):
            _create_declared(db, name, view)
            continue
        header = release.manifest.tables.get(name, TableHeader())
        try:
            query = _definition(db, release if name in verified else unverified, name)
            db.rows(f"CREATE VIEW {qualified(name)} AS {query}")
        except duckdb.Error:  # a damaged footer raises no particular kind
            if not has_damage(release, [name]):
                raise
            # One damaged table must not keep the others, or its own repair, from being published.
            logger.info("%s has a damaged file, so its view raises an error", name)
            query = _refusing(f"A file of {name} is damaged. {HOW_TO_REPAIR}", header.columns)
            db.rows(f"CREATE VIEW {qualified(name)} AS {query}")
            damaged.append(name)
    return damaged


def _create_declared(db: Connection, name: str, view: StoredView) -> None:
    """Create one of the project's own views, or one that says why it cannot be read."""
    import duckdb

    problem = f"{name} reads a source, so only a table's query can read it."
    if not view.reads_source:
        try:
            db.rows(f"CREATE VIEW {qualified(name)} AS {view.sql}")
            db.rows(f"COMMENT ON VIEW {qualified(name)} IS {literal(view.description)}")
            return
        except (duckdb.CatalogException, duckdb.BinderException):
            problem = f"{name} does not fit what is published. Build {', '.join(view.tables)}."
    db.rows(f"CREATE VIEW {qualified(name)} AS {_refusing(problem, {})}")


def _definition(db: Connection, release: Release, name: str) -> str:
    """Return a view's query, having copied into the database any records that it needs."""
    if name in meta.COPIES:
        db.duckdb.register("records", meta.COPIES[name](release))
        db.rows(f"CREATE TABLE internal.{identifier(short_name(name))} AS FROM records")
        db.duckdb.unregister("records")
    if name in meta.VIEWS:
        return meta.VIEWS[name](release)
    if (header := release.manifest.tables[name]).retired:
        return _refusing(header.retired, header.columns)
    if not header.columns:  # as a source is while its deliveries are being recovered
        return _refusing(f"{name} is not built yet.", {})
    return release.table(name).rows(release.store).sql()


def has_damage(release: Release, names: list[str]) -> bool:
    """Return whether a file behind these views is damaged. A meta table may read any table's."""
    tables = release.manifest.tables
    return bool(find_damage(release, names if tables.keys() >= set(names) else tables))


def _refusing(message: str, columns: Mapping[str, Any]) -> str:
    """Return SQL for a view that has these columns, and raises `message` when it is read."""
    error = f"error({literal(message)})"  # in each column too, or a filter could skip it
    listed = (f"{error}::{sql_type(t)} AS {identifier(n)}" for n, t in from_delta(columns).items())
    return f"SELECT {', '.join(listed) or 1} WHERE {error}"


def refresh_views_file(path: Path, log: ReleaseLog, release: Release) -> None:
    """Make the file show this release or a later one, if it does not already."""
    note = path.with_name(f".{path.name}.shows")

    def shows(release: Release) -> bool:
        return (
            path.exists()
            and note.exists()
            and note.read_text(errors="replace") == _identify(path, release)
        )

    if not shows(release):
        from filelock import FileLock

        path.parent.mkdir(parents=True, exist_ok=True)
        # Writers take turns, so that a slow one cannot put an older release back.
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not shows(latest := log.latest()):
                logger.debug("Pointing the views in %s at release %d", path, latest.number)
                _swap_in(path, latest)
                note.write_text(_identify(path, latest))


def _identify(path: Path, release: Release) -> str:
    published_at = release.manifest.published_at
    return f"{release.store.location} {release.number} {published_at} {path.stat().st_mtime_ns}"


def _swap_in(path: Path, release: Release) -> None:
    """Write a new views file, and rename it into place. Open readers keep the old one."""
    fresh = path.with_name(f".next-{path.name}")
    # A journal is left by a writer that was killed, or by a reader that wrote to the old file.
    for leftover in (fresh, Path(f"{fresh}.wal"), Path(f"{path}.wal")):
        leftover.unlink(missing_ok=True)
    with TemporaryDirectory(prefix="lakehouse-") as folder:  # DuckDB misreads `?` in a path
        made = f"{folder}/{fresh.name}"
        with Connection("UTC", release.store, made) as db:
            create_views(db, release, view_names(release))
        shutil.move(made, fresh)
    sync_path(fresh)
    fresh.replace(path)
