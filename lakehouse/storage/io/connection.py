"""DuckDB connections that act the same on every machine."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

import polars as pl

from lakehouse.errors import MemoryLimitError, StorageError, one_line
from lakehouse.quoting import literal
from lakehouse.storage.io.store import ObjectStore

if TYPE_CHECKING:
    import pyarrow as pa

# An extension that cannot be downloaded should fail at once, not after a time-out.
_CONFIG = {"autoinstall_known_extensions": "false", "python_enable_replacements": "false"}
_LEAST_BYTES = 192 << 20
_BYTES_PER_THREAD = 96 << 20
# An error reaches the reader of a stream as text, which starts with its kind.
_STREAM_ERRORS = {
    "out of memory": "OutOfMemoryException",
    "io error": "IOException",
    "interrupt": "InterruptException",
}


def limited_to(memory: int, spill: Path | None = None, sharing: int = 1) -> dict[str, Any]:
    """Return the settings with which DuckDB keeps to some bytes, and spills the rest to a folder.

    DuckDB makes the folder if it needs one, and removes it. It is a temporary one by default.
    `sharing` is how many connections work at once. They divide the memory and the cores, since
    more threads than cores only cost CPU.
    """
    limit = max(memory // sharing * 3 // 4, _LEAST_BYTES)  # it does not count all that it holds
    return {
        "memory_limit": f"{limit}B",
        "threads": min(max(1, (os.cpu_count() or 1) // sharing), limit // _BYTES_PER_THREAD),
        "temp_directory": str(spill or Path(gettempdir(), f"lakehouse-{uuid4().hex}")),
    }


@contextmanager
def memory_errors(table: str | None, memory: int) -> Iterator[None]:
    """Raise an error that names the table and the setting, if DuckDB runs out of room."""
    try:
        yield
    except Exception as error:
        from duckdb import OutOfMemoryException

        if not isinstance(error, OutOfMemoryException):
            raise
        if "max_temp_directory_size" in str(error):
            fix = "Free some space, or raise LAKEHOUSE_MEMORY, and run it again."
            raise StorageError(f"The disk is too full to spill to. {fix}", table=table) from error
        problem = "a step of its query" if table else "A step of the query"
        fix = "avoid what DuckDB cannot spill: list, string_agg, median, or sorting very wide rows"
        raise MemoryLimitError(table, problem, memory, fix) from error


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

    def batches(
        self, sql: str, params: Mapping[str, object] | None, rows: int
    ) -> Generator["pa.RecordBatch", None, None]:
        """Run a query, and yield so many rows at a time. No other can run until this is closed."""
        import duckdb

        with self.storage_errors():
            try:
                with self.duckdb.sql(sql, params=params or None).to_arrow_reader(rows) as reader:
                    yield from reader
            except OSError as error:
                text = str(error).lower()
                kinds = (kind for start, kind in _STREAM_ERRORS.items() if text.startswith(start))
                raise getattr(duckdb, next(kinds, "Error"))(str(error)) from error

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
