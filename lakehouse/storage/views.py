"""A release as DuckDB views: in memory for one query, or in the file that any client opens."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from lakehouse.quoting import identifier, literal, qualified
from lakehouse.storage import meta
from lakehouse.storage.duck import connect, lake_faults
from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.records import TableHeader
from lakehouse.storage.release import Release
from lakehouse.storage.store import sync_path
from lakehouse.storage.types import from_delta, sql_type
from lakehouse.tables.names import layer_of, short_name

HOW_TO_MEND = "`lakehouse repair` mends the current release. An earlier one needs a backup."


def view_names(release: Release) -> list[str]:
    return [*release.manifest.tables, *meta.VIEWS]


def create_views(db: duckdb.DuckDBPyConnection, release: Release, names: list[str]) -> None:
    release.store.attach(db)
    for schema in {"internal", *map(layer_of, names)}:
        db.execute(f"CREATE SCHEMA {identifier(schema)}")
    for name in names:
        if name in meta.COPIES:
            db.register("records", meta.COPIES[name](release))
            db.execute(f"CREATE TABLE internal.{identifier(short_name(name))} AS FROM records")
            db.unregister("records")
        if name in meta.VIEWS:
            query = meta.VIEWS[name](release)
        elif retired := release.manifest.tables[name].retired:
            query = _refusing(retired, release.manifest.tables[name].columns)
        else:
            query = release.table(name).rows(release.store).sql()
        try:
            with lake_faults():
                db.execute(f"CREATE VIEW {qualified(name)} AS {query}")
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            if "parquet" not in str(error).lower():
                raise
            # One damaged table must not keep the others, or its own repair, from being published.
            problem = f"A file of {name} is damaged. {HOW_TO_MEND}"
            query = _refusing(problem, release.manifest.tables.get(name, TableHeader()).columns)
            db.execute(f"CREATE VIEW {qualified(name)} AS {query}")


def _refusing(message: str, columns: Mapping[str, Any]) -> str:
    """A view that any query can bind to, and none can read."""
    error = f"error({literal(message)})"  # in each column too, or a filter could skip it
    listed = (f"{error}::{sql_type(t)} AS {identifier(n)}" for n, t in from_delta(columns).items())
    return f"SELECT {', '.join(listed) or 1} WHERE {error}"


def refresh_views_file(path: Path, log: ReleaseLog, release: Release) -> None:
    """Make the file show this release or a later one, if it does not already."""
    note = path.with_name(f".{path.name}.shows")

    def shows(release: Release) -> bool:
        return path.exists() and note.exists() and note.read_text() == _identify(path, release)

    if not shows(release):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Writers take turns, so that a slow one cannot put an older release back.
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not shows(latest := log.latest()):
                _swap_in(path, latest)
                note.write_text(_identify(path, latest))


def _identify(path: Path, release: Release) -> str:
    published_at = release.manifest.published_at
    return f"{release.store.location} {release.number} {published_at} {path.stat().st_mtime_ns}"


def _swap_in(path: Path, release: Release) -> None:
    """A reader keeps the old file, and the release that it shows, until it closes it."""
    draft = path.with_name(f".next-{path.name}")
    # A journal is left by a writer that was killed, or by a reader that wrote to the old file.
    for leftover in (draft, Path(f"{draft}.wal"), Path(f"{path}.wal")):
        leftover.unlink(missing_ok=True)
    with closing(connect("UTC", file=draft)) as db:
        create_views(db, release, view_names(release))
    sync_path(draft)
    draft.replace(path)
