"""Handing large inputs to a user's function in pieces, and stopping one that keeps too many."""

from collections.abc import Iterator
from typing import Self

import polars as pl

from lakehouse.engine.compile.query import Budget
from lakehouse.errors import MemoryLimitError
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.sizes import mean_width

_PIECE_BYTES = 1 << 20  # Polars has many of these under way for each core
_WORKING_BYTES = 128 << 20  # what reading and writing take while a function streams
_BYTES_PER_THREAD = 16 << 20


class Feed:
    """The inputs of one run of a function. Use it as a context manager.

    Nothing can tell beforehand whether a function streams, or stop Polars midway. So the
    process's memory is looked at before each piece is given, and the input fails if it has grown.
    """

    def __init__(self, table: str, budget: Budget) -> None:
        self._table, self._budget, self._is_full = table, budget, False
        # Half, since a sort or a join copies what it has kept once it has seen the last piece.
        working = _WORKING_BYTES + _BYTES_PER_THREAD * pl.thread_pool_size()
        self._limit = _resident_bytes() + working + budget.memory // 2
        self.rows = _PIECE_BYTES // mean_width([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_full:  # even if the function caught the error, and went on with some rows
            fix = "write it in SQL, which spills, or give the table smaller partitions"
            problem = "what its function keeps of its input"
            raise MemoryLimitError(self._table, problem, self._budget.memory, fix)

    def lazy(self, rows: FileSet | pl.DataFrame) -> pl.LazyFrame:
        """Return an input as the function is to see it."""
        from polars.io.plugins import register_io_source

        if not isinstance(rows, FileSet) or rows.memory <= self._budget.batch_bytes:
            return rows.lazy()
        self.rows = min(self.rows, 1 + _PIECE_BYTES // mean_width(rows.files))

        def read(
            columns: list[str] | None, test: pl.Expr | None, most: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            left = rows.row_count if most is None else most
            for piece in rows.pieces(self._budget.batch_bytes):
                if _resident_bytes() > self._limit:
                    self._is_full = True
                    raise MemoryError
                if left <= 0:
                    return
                size = piece.select(pl.len()).collect().item()
                piece = piece.head(left)
                left -= size
                piece = piece if test is None else piece.filter(test)
                piece = piece if columns is None else piece.select(pl.selectors.by_name(columns))
                yield from piece.collect().iter_slices(self.rows)

        return register_io_source(read, schema=pl.Schema(rows.columns))


def _resident_bytes() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)
