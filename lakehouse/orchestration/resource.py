"""The `duckdb` resource, through which a user's assets read the published tables."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
from dagster_duckdb import DuckDBResource

from lakehouse.engine.workspace import Workspace
from lakehouse.storage.duck import OFFLINE
from lakehouse.storage.views import refresh_views_file


def published_tables(workspace: Workspace) -> DuckDBResource:
    path = workspace.settings.views_path

    class PublishedTables(DuckDBResource):
        """The current release, also where the lake is on S3 or another machine built it."""

        @contextmanager
        def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
            refresh_views_file(path, workspace.log, workspace.published_release())
            with super().get_connection() as db:
                workspace.log.store.attach(db)
                yield db

    return PublishedTables(
        database=str(path), connection_config={**OFFLINE, "access_mode": "READ_ONLY"}
    )
