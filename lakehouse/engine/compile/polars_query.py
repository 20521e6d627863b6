"""Queries that are Polars functions."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from zoneinfo import ZoneInfo

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compile.content import Content
from lakehouse.engine.compile.feed import Feed
from lakehouse.engine.compile.query import Budget, QueryError, Relations
from lakehouse.errors import DeclarationError, StorageError, one_line
from lakehouse.storage.data.file_sets import FileSet, no_rows
from lakehouse.storage.data.sizes import rebatched
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns
from lakehouse.tables.windows import PARTITIONS

_CLOCK_OR_CHANCE = re.compile(
    r"(^|\.)(now|utcnow|today|uuid1|uuid4|urandom|time_ns)$|^time\.time$"
    r"|(^|\.)random\.(?!Random$|default_rng$|seed$)\w+$"
)
_NEEDS_SEED = re.compile(r"(^|\.)(sample|shuffle|Random|default_rng)$")


class PolarsQuery:
    """A user's function of one LazyFrame for each input."""

    def __init__(
        self, table: Table, function: Callable[..., pl.LazyFrame | pl.DataFrame], zone: ZoneInfo
    ) -> None:
        if not callable(function):
            raise DeclarationError(table.name, "give polars= a function of its inputs.")
        self._table, self._function, self._zone = table, function, zone
        self._content = Content(function, getattr(function, "__name__", "polars"))
        self.reads_partitions = PARTITIONS in inspect.signature(function).parameters
        self._check_repeatable()

    @property
    def code(self) -> str:
        return self._content.text

    @property
    def keeps_together(self) -> None:
        return None

    @property
    def may_repeat_rows(self) -> bool:
        return True

    @property
    def unnests(self) -> bool:
        return False

    @property
    def may_read_origin(self) -> bool:
        return True

    def output_types(self, inputs: Mapping[str, Columns]) -> Columns:
        empty = {name: no_rows(columns) for name, columns in inputs.items()}
        with _failures():
            return self._lazy(empty).collect().schema

    def run(self, inputs: Relations, db: Connection) -> pl.DataFrame:
        with _failures():
            return self._lazy(inputs).collect()

    def run_each(self, inputs: Sequence[Relations], db: Connection) -> list[pl.DataFrame]:
        with _failures():
            # Streaming saves memory only on files, and takes longer to start.
            scans = any(isinstance(rows, FileSet) for each in inputs for rows in each.values())
            queries = [self._lazy(each) for each in inputs]
            return pl.collect_all(queries, engine="auto" if scans else "in-memory")

    def stream(
        self, inputs: Relations, db: Connection, budget: Budget, order: str | None = None
    ) -> Iterator[pl.DataFrame]:
        with Feed(self._table.name, budget) as feed, _failures():
            output = self._lazy({name: feed.lazy(rows) for name, rows in inputs.items()})
            yield from rebatched(output.collect_batches(chunk_size=feed.rows), budget.batch_bytes)

    def _lazy(self, inputs: Mapping[str, FileSet | pl.DataFrame | pl.LazyFrame]) -> pl.LazyFrame:
        local = cs.datetime().dt.convert_time_zone(self._zone.key)
        frames = {name: rows.lazy().with_columns(local) for name, rows in inputs.items()}
        keywords = dict(self._table.params)
        if self.reads_partitions and PARTITIONS in frames:
            keywords[PARTITIONS] = frames[PARTITIONS]
        result = self._function(*(frames[read.name] for read in self._table.arguments), **keywords)
        if not isinstance(result, pl.LazyFrame | pl.DataFrame):
            raise TypeError(f"it returns {type(result).__name__}, not a Polars frame")
        return result.lazy()

    def _check_repeatable(self) -> None:
        calls = (n for t in self._content.trees for n in ast.walk(t) if isinstance(n, ast.Call))
        for call in calls:
            name = ast.unparse(call.func)
            seeded = any(keyword.arg == "seed" for keyword in call.keywords) or (
                call.args and not name.endswith("sample")
            )
            if _CLOCK_OR_CHANCE.search(name) or (_NEEDS_SEED.search(name) and not seeded):
                raise DeclarationError(
                    self._table.name,
                    f"its function calls {name.rpartition('.')[2]}(), so a rebuild would give "
                    "other rows. Take the value from the data or from params.",
                )


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError, StorageError):
        raise
    except Exception as error:
        raise QueryError(f"{type(error).__name__}: {one_line(error)}") from error
