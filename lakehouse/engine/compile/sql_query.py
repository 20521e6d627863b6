"""Queries in DuckDB SQL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import polars as pl

from lakehouse.engine.compile.copies import by_position, run_with_copies
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.query import Budget, QueryError, Relations, query_errors
from lakehouse.engine.compile.row_order import RowOrder, settle_row_order
from lakehouse.engine.compile.syntax import DeclaredSql, Syntax
from lakehouse.engine.compile.unnesting import allow_for_lists
from lakehouse.engine.compile.windows.analysis import Shown, bound_plan
from lakehouse.engine.compile.windows.expressions import Node
from lakehouse.errors import DeclarationError, one_line
from lakehouse.quoting import identifier, qualified
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.sizes import mean_width, rebatched
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.names import layer_of
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns

_FETCHED_BYTES = 4 << 20  # at a time, if the output's rows are as wide as the input's


class SqlQuery:
    """A DuckDB SELECT that reads its inputs by name."""

    def __init__(self, table: Table, empty: EmptyTables) -> None:
        sql = DeclaredSql.of(table)
        self._empty = empty
        self.syntax = syntax = read_syntax(sql, empty)
        self.code, self.reads_partitions = syntax.code, syntax.reads_partitions
        self.keeps_together, self.may_repeat_rows = syntax.keeps_together, syntax.may_repeat_rows
        self.may_read_origin, self.unnests = syntax.may_read_origin, syntax.unnests == "yes"
        self._name, self._group = table.name, table.group
        self._text, self._reads_source = sql.text, sql.reads_source
        self._runnable, self.row_order = syntax.runnable, RowOrder(sql.text)
        self.plans: list[Node | None] = []
        self._spellings = {str(name).lower(): name for name in table.pandera.columns}
        self._params = {n: value for n, value in table.params.items() if n in syntax.params}

    def bind(self, inputs: Mapping[str, Shown]) -> Node | None:
        """Settle the order of its rows, given its inputs' columns, and return DuckDB's plan."""
        db = self._empty
        plan = bound_plan(self._with_values(self.syntax.analysed), inputs, db)
        columns = {name.lower() for shown in inputs.values() for name in shown.columns}
        found = settle_row_order(self._runnable, plan, columns, db, reads_source=self._reads_source)
        ordered = bound_plan(self._with_values(found.sql), inputs, db) if found.settled else None
        if found.settled and not ordered:
            found = RowOrder(self._runnable, [], found.unsettled + found.settled)
        self.plans = [plan, ordered] if ordered else [plan]  # breaking ties reads more columns
        self._runnable, self.row_order = found.sql, found
        if self.syntax.unnests != "no":
            self._allow_for_lists({name: shown.columns for name, shown in inputs.items()})
        return plan

    def _allow_for_lists(self, inputs: Mapping[str, Columns]) -> None:
        """Find whether it unnests a list, and have it mark the groups that have no items left."""
        sql, empty = self._runnable, self._empty

        def names(other: str) -> list[str]:
            params = {n: v for n, v in self._params.items() if re.search(rf"\${n}\b", other)}
            with suppress(QueryError):
                return empty.columns(other, inputs, params).columns
            return []

        def allow() -> str:
            return allow_for_lists(sql, self._group, empty, names) or ""

        try:
            allowing = empty.recall(str, ["lists", sql, self._group], inputs, allow)
        except QueryError as error:
            raise DeclarationError(self._name, f"its SQL cannot be used: {error}.") from error
        if allowing:
            self._runnable, self.unnests = allowing, True
        if self.unnests:  # the items of one line tie on it
            order = self.row_order
            self.row_order = RowOrder(sql, [], order.unsettled + order.settled)

    def _with_values(self, text: str) -> str:
        """Put each parameter's value in its place, since DuckDB plans no query without."""
        if not self._params:
            return text
        from duckdb import ConstantExpression

        kind, key = list[tuple[str, int, int]], ["placeholders", text]
        places = self._empty.memo.recall(kind, key, partial(_placeholders, text))
        for name, start, end in reversed(places):
            if name in self._params:
                text = f"{text[:start]}({ConstantExpression(self._params[name])}){text[end:]}"
        return text

    def output_types(self, inputs: Mapping[str, Columns]) -> Columns:
        found = self._empty.columns(self._runnable, inputs, self._params)
        try:
            return self._as_declared(found).schema
        except pl.exceptions.PolarsError as error:
            raise QueryError(one_line(error)) from error

    def run(self, inputs: Relations, db: Connection) -> pl.DataFrame:
        with query_errors(db):
            return self._as_declared(self._run(self._named(inputs), db))

    def _run(self, inputs: Relations, db: Connection) -> pl.DataFrame:
        if copies := self.syntax.copies:
            ((name, rows),) = inputs.items()
            if isinstance(rows, pl.DataFrame) and (numbered := by_position(rows)) is not None:
                with _views(db, {name: numbered}):
                    return run_with_copies(db, self._runnable, self._params, copies, rows)
        with _views(db, inputs):
            return db.frame(self._runnable, self._params)

    def run_each(self, inputs: Sequence[Relations], db: Connection) -> list[pl.DataFrame]:
        return [self.run(each, db) for each in inputs]

    def stream(
        self, inputs: Relations, db: Connection, budget: Budget, order: str | None = None
    ) -> Iterator[pl.DataFrame]:
        sql = f"FROM ({self._runnable}\n)"  # which also numbers a name that comes twice
        if order:
            sql += f" ORDER BY {identifier(order)}"
        widths = (mean_width(rows.files) for rows in inputs.values() if isinstance(rows, FileSet))
        rows = 1 + _FETCHED_BYTES // max(widths, default=mean_width([]))
        batches = db.batches(sql, self._params, rows)
        with query_errors(db), _views(db, self._named(inputs)), closing(batches):
            chunks = map(pl.DataFrame, batches)
            yield from map(self._as_declared, rebatched(chunks, budget.batch_bytes))

    def _named(self, inputs: Relations) -> Relations:
        """Leave out `partitions` unless the query may read it."""
        return {n: rows for n, rows in inputs.items() if "." in n or n in self._text.lower()}

    def _as_declared(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Spell each column's name as the schema does, since SQL ignores letter case."""
        names = {name: self._spellings.get(name.lower(), name) for name in rows.columns}
        return rows if list(names.values()) == rows.columns else rows.rename(names)


def run_sql(sql: str, inputs: Relations, db: Connection) -> pl.DataFrame:
    """Run SQL over some named inputs. Raises QueryError if the SQL or its rows are at fault."""
    with query_errors(db), _views(db, inputs):
        return db.frame(sql)


@dataclass(frozen=True)
class _ArrowStream:
    """A frame that DuckDB reads in place. Given the frame itself, it would copy all its text."""

    rows: pl.DataFrame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__()


@contextmanager
def _views(db: Connection, inputs: Relations) -> Iterator[None]:
    if not inputs:
        yield
        return
    frames = {f"rows of {n}": rows for n, rows in inputs.items() if not isinstance(rows, FileSet)}
    for name, frame in frames.items():
        db.duckdb.register(name, _ArrowStream(frame))
    layers = {layer_of(name) for name in inputs if "." in name}
    statements = [f"CREATE SCHEMA IF NOT EXISTS {identifier(layer)}" for layer in layers]
    for name, rows in inputs.items():
        query = rows.sql() if isinstance(rows, FileSet) else f"FROM {identifier(f'rows of {name}')}"
        statements.append(f"CREATE OR REPLACE VIEW {qualified(name)} AS {query}")
    db.rows("; ".join(statements))
    try:
        yield
    finally:  # or a later query could read what it did not declare
        db.rows("; ".join(f"DROP VIEW {qualified(name)}" for name in inputs))
        for name in frames:
            db.duckdb.unregister(name)


def read_syntax(sql: DeclaredSql, empty: EmptyTables) -> Syntax:
    """Parse and check some SQL, unless that has been done before. Raises DeclarationError."""

    def read() -> Syntax:
        from lakehouse.engine.compile import parsing

        return parsing.read_syntax(sql)

    return empty.memo.recall(Syntax, sql, read)


def _placeholders(text: str) -> list[tuple[str, int, int]]:
    from lakehouse.engine.compile.parsing import placeholders

    return placeholders(text)
