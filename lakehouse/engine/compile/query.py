"""What the engine asks of a query, whatever its language."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

import polars as pl

from lakehouse.errors import one_line
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.types import Columns

ROW = ["_delivery", "_line"]  # identifies a delivered row, and goes with it through a query
MAX_LINES = 2**40  # so `rank * MAX_LINES + line` orders rows by delivery, and then by line
EMPTIED = "_emptied"  # marks the row that stands for a group whose list has no item

Relations = Mapping[str, FileSet | pl.DataFrame]


class Budget(Protocol):
    """The bytes that a query may take: in all, and for one batch of its rows."""

    memory: int
    batch_bytes: int


class QueryError(Exception):
    """The query broke on the rows it was given. Other rows may do better."""


@contextmanager
def query_errors(db: Connection) -> Iterator[None]:
    """Raise QueryError for a failure that some SQL or its rows caused. I/O errors pass."""
    import duckdb  # slow to import, and a build with nothing to do runs no query

    try:
        with db.storage_errors():
            yield
    except (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (duckdb.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise QueryError(one_line(error)) from error


class Query(Protocol):
    """A table's query, in SQL or Polars."""

    @property
    def code(self) -> str:
        """Its text without comments or layout, so that it changes only when its meaning may."""

    @property
    def keeps_together(self) -> tuple[str, ...] | None:
        """The source's columns whose equal rows it must see at once, or None if that is unknown."""

    @property
    def may_repeat_rows(self) -> bool:
        """False if it surely gives at most one row for each row of its source."""

    @property
    def unnests(self) -> bool:
        """Whether it makes a row of each item in a list that a source's row has."""

    @property
    def may_read_origin(self) -> bool:
        """False if it surely reads neither the name nor the time of a row's delivery."""

    @property
    def reads_partitions(self) -> bool:
        """Whether it uses the `partitions` table."""

    def output_types(self, inputs: Mapping[str, Columns]) -> Columns:
        """Run it on no rows, and return the columns that it gives."""

    def run(self, inputs: Relations, db: Connection) -> pl.DataFrame: ...

    def run_each(self, inputs: Sequence[Relations], db: Connection) -> list[pl.DataFrame]:
        """Run it once on each set of inputs."""

    def stream(
        self, inputs: Relations, db: Connection, budget: Budget, order: str | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield an output that may be larger than memory in batches. SQL sorts it by `order`."""
