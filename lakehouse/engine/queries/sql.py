"""Queries in DuckDB SQL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import duckdb
import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from lakehouse.engine.queries.base import CARRIED, QueryFailed, Relations
from lakehouse.engine.queries.sql_checks import check_sql
from lakehouse.errors import DeclarationError, one_line
from lakehouse.quoting import identifier, qualified
from lakehouse.storage.parquet import FileSet
from lakehouse.tables.names import layer_of
from lakehouse.tables.table import Table

_MACHINE_FAULTS = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.InterruptException)


class SqlQuery:
    def __init__(
        self, table: Table, text: str, partition_columns: Mapping[str, str | None]
    ) -> None:
        self.tree = _parse(table.name, text)
        check_sql(table, self.tree, partition_columns)
        self._text = text
        self._runnable = _carry_provenance(self.tree) if table.source else text.rstrip("; \n\t")
        used = {node.name for node in self.tree.find_all(exp.Placeholder)}
        self._params = {name: value for name, value in table.params.items() if name in used}

    @property
    def code(self) -> str:
        """Tokens as they were typed, so that no version of the parser can change the result."""
        words = []
        for token in sqlglot.tokenize(self._text, "duckdb"):
            typed = self._text[token.start : token.end + 1]
            if typed != ";":
                is_quoted = any(quote in typed for quote in "'\"$")
                words.append(typed if is_quoted else " ".join(typed.lower().split()))
        return " ".join(words)

    def run(self, inputs: Relations, db: duckdb.DuckDBPyConnection) -> pl.DataFrame:
        try:
            with _views(db, inputs):
                rows: pl.DataFrame = db.sql(self._runnable, params=self._params or None).pl()
                return rows
        except _MACHINE_FAULTS:
            raise
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            raise QueryFailed(one_line(error)) from error


@contextmanager
def _views(db: duckdb.DuckDBPyConnection, inputs: Relations) -> Iterator[None]:
    frames = {f"rows of {n}": rows for n, rows in inputs.items() if not isinstance(rows, FileSet)}
    for name, frame in frames.items():
        db.register(name, frame)
    for name, rows in inputs.items():
        query = rows.sql() if isinstance(rows, FileSet) else f"FROM {identifier(f'rows of {name}')}"
        if "." in name:
            db.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(layer_of(name))}")
        db.execute(f"CREATE OR REPLACE VIEW {qualified(name)} AS {query}")
    try:
        yield
    finally:
        for name in frames:
            db.unregister(name)


def _parse(table: str, text: str) -> exp.Query:
    try:
        parsed = sqlglot.parse(text, "duckdb")
    except SqlglotError as error:
        detail = one_line(error)
        if isinstance(error, ParseError) and error.errors:
            at = error.errors[0]
            detail = f"line {at['line']}, near {at['highlight']!r}"
        raise DeclarationError(table, f"its SQL does not parse ({detail}). Mend it.") from None
    statements = [node for node in parsed if node and not isinstance(node, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query):
        raise DeclarationError(table, "its SQL must be one SELECT statement.")
    return statements[0]


def _carry_provenance(tree: exp.Query) -> str:
    """Add `_delivery` and `_line` to each SELECT between the source and the result."""
    tree = tree.copy()
    carriers: set[int] = set()
    for scope in traverse_scope(tree):
        select = scope.expression
        reads_source = any(
            id(source) in carriers if isinstance(source, Scope) else source.db == "bronze"
            for _, source in scope.selected_sources.values()
        )
        if isinstance(select, exp.Select) and reads_source and not scope.is_subquery:
            carriers.add(id(scope))
            if not select.is_star:
                missing = [name for name in CARRIED if name not in select.named_selects]
                select.select(*missing, copy=False)
    return tree.sql("duckdb")
