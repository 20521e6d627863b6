"""DuckDB connections that act the same on every machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import polars as pl

from lakehouse.errors import StorageError, one_line
from lakehouse.quoting import literal
from lakehouse.storage.io.store import ObjectStore

# An extension that cannot be downloaded should fail at once, not after a time-out.
_CONFIG = {"autoinstall_known_extensions": "false", "python_enable_replacements": "false"}


class Connection:
    """A DuckDB connection that can read a store's files. Use it as a context manager."""

    def __init__(
        self, timezone: str, store: ObjectStore | None = None, file: str = ":memory:", **config: Any
    ) -> None:
        import duckdb  # slow to import, and a build with nothing to do opens no connection

        self.duckdb = duckdb.connect(file, config=_CONFIG | config)
        self._store_errors: list[Exception] = []
        self.rows(  # text comes out as Polars keeps it
            f"SET GLOBAL TimeZone = {literal(timezone)}; SET enable_progress_bar = false; "
            "SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true"
        )
        if store:
            store.attach(self.duckdb, self._store_errors.append)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.duckdb.close()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run SQL, and return its last statement's rows."""
        with self.storage_errors():
            return self.duckdb.execute(sql).fetchall()

    def frame(self, sql: str, params: Mapping[str, object] | None = None) -> pl.DataFrame:
        """Run a query, and return its rows as a frame."""
        with self.storage_errors():
            rows: pl.DataFrame = self.duckdb.sql(sql, params=params or None).pl()
            return rows

    @contextmanager
    def storage_errors(self) -> Iterator[None]:
        """Raise what went wrong in the store, where DuckDB would raise a plain error."""
        import duckdb

        self._store_errors.clear()
        try:
            yield
        except duckdb.Error as error:
            match self._store_errors:
                case [*_, FileNotFoundError() as missing]:
                    raise duckdb.IOException(f"A parquet file is missing: {missing}") from error
                case [*_, cause]:
                    raise StorageError(f"The lake is out of reach. {one_line(cause)}") from error
            raise
