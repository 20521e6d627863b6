"""The `duckdb` resource, through which a user's assets read the published tables."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
from dagster_duckdb import DuckDBResource

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.quoting import literal
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.serving.views import refresh_views_file


def published_tables(workspace: Workspace) -> DuckDBResource:
    """Return a DuckDB resource whose connections see the current release, read-only."""
    path = workspace.settings.views_path

    class PublishedTables(DuckDBResource):
        """The current release, also where the lake is a bucket or another machine built it."""

        @contextmanager
        def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
            refresh_views_file(path, workspace.log, workspace.published_release())
            # Attached, since a process that has the file open would be given the old one again.
            with Connection(workspace.project.zone.key, workspace.log.store) as db:
                db.rows(f"ATTACH {literal(str(path))} AS lakehouse (READ_ONLY); USE lakehouse")
                yield db.duckdb

    return PublishedTables(database=str(path))
