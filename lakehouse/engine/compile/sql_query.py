"""Queries in DuckDB SQL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise

import duckdb
import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token

from lakehouse.engine.compile.empty_tables import with_empty_tables
from lakehouse.engine.compile.hours import has_written_units, truncate_instants
from lakehouse.engine.compile.origins import carry_origins
from lakehouse.engine.compile.query import ROW, QueryError, Relations
from lakehouse.engine.compile.row_order import RowOrder, settle_row_order
from lakehouse.engine.compile.sql_checks import check_sql, full_name
from lakehouse.engine.compile.windows.analysis import Shown, bound_plan
from lakehouse.engine.compile.windows.expressions import Node
from lakehouse.errors import DeclarationError, one_line
from lakehouse.quoting import identifier, qualified
from lakehouse.storage.data.parquet import FileSet
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.names import layer_of
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns
from lakehouse.tables.windows import PARTITIONS

_SYSTEM_ERRORS = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.InterruptException)


class SqlQuery:
    """A DuckDB SELECT that reads its inputs by name."""

    def __init__(self, table: Table, text: str) -> None:
        self.tree, tokens = _parse(table.name, text)
        check_sql(table, self.tree)
        self._text, self._reads_source = text, bool(table.source)
        self.row_order = RowOrder(text)
        self.reads_partitions = any(
            full_name(t) == PARTITIONS for t in self.tree.find_all(exp.Table)
        )
        self._tokens = [t for t in tokens if text[t.start] != ";"]
        statement = text[: self._tokens[-1].end + 1]  # a comment at its end could hide a bracket
        self._analysed = carry_origins(statement) if table.source else statement
        self._runnable = truncate_instants(self._analysed)
        self._spellings = {str(name).lower(): name for name in table.pandera.columns}
        used = {node.name for node in self.tree.find_all(exp.Placeholder)}
        self._params = {name: value for name, value in table.params.items() if name in used}

    def bind(self, inputs: Mapping[str, Shown], db: Connection) -> Node | None:
        """Settle the order of its rows, given its inputs' columns, and return DuckDB's plan."""
        plan = bound_plan(self._with_values(self._analysed), inputs, db)
        columns = {name.lower() for shown in inputs.values() for name in shown.columns}
        found = settle_row_order(self._runnable, plan, columns, db, reads_source=self._reads_source)
        if found.settled and not bound_plan(self._with_values(found.sql), inputs, db):
            found = RowOrder(self._runnable, [], found.unsettled + found.settled)
        self._runnable, self.row_order = found.sql, found
        return plan

    def _with_values(self, text: str) -> str:
        """Put each parameter's value in its place, since DuckDB plans no query without."""
        tokens = sqlglot.tokenize(text, "duckdb") if self._params else []
        for mark, name in reversed(list(pairwise(tokens))):
            if text[mark.start : mark.end + 1] == "$" and name.text in self._params:
                value = duckdb.ConstantExpression(self._params[name.text])
                text = f"{text[: mark.start]}({value}){text[name.end + 1 :]}"
        return text

    @property
    def keeps_hours_apart(self) -> bool:
        """Whether each date_trunc to the hour is rewritten, for which its unit must be written."""
        return has_written_units(self._analysed)

    @property
    def code(self) -> str:
        """Tokens as they were typed, so that no version of the parser can change the result."""
        words = []
        for token in self._tokens:
            typed = self._text[token.start : token.end + 1]
            is_quoted = any(quote in typed for quote in "'\"$")
            words.append(typed if is_quoted else " ".join(typed.lower().split()))
        return " ".join(words)

    @property
    def keeps_together(self) -> tuple[str, ...] | None:
        shared: set[str] | None = None
        for window in self.tree.find_all(exp.Window):
            select = window.find_ancestor(exp.Select)
            read = select.args.get("from_") if select else None
            is_over_source = read and isinstance(read.this, exp.Table) and read.this.db
            parts = window.args.get("partition_by") or []
            own = {
                part.name.lower()
                for part in parts
                if isinstance(part, exp.Column) and is_over_source
            }
            shared = own if shared is None else shared & own
        return () if shared is None else tuple(shared - {"_delivery"}) or None

    @property
    def may_repeat_rows(self) -> bool:
        """A function that sqlglot does not know may be a macro that unnests."""
        multiplying = (exp.Join, exp.Lateral, exp.Explode, exp.Unnest, exp.Pivot, exp.SetOperation)
        renames = any(alias.alias.lower() in ROW for alias in self.tree.find_all(exp.Alias))
        return renames or self.tree.find(*multiplying, exp.Anonymous) is not None

    def output_types(self, inputs: Mapping[str, Columns], db: Connection) -> Columns:
        with _failures(db):
            found = with_empty_tables(inputs, db).sql(self._runnable, params=self._params or None)
            return self._as_declared(found.pl()).schema

    def run(self, inputs: Relations, db: Connection) -> pl.DataFrame:
        named = {
            name: rows for name, rows in inputs.items() if "." in name or name in self._text.lower()
        }
        with _failures(db), _views(db, named):
            return self._as_declared(db.frame(self._runnable, self._params))

    def run_each(self, inputs: Sequence[Relations], db: Connection) -> list[pl.DataFrame]:
        return [self.run(each, db) for each in inputs]

    def stream(
        self, inputs: Relations, db: Connection, rows: int, order: str = "_line"
    ) -> Iterator[pl.DataFrame]:
        ordered = f"FROM ({self._runnable}\n) ORDER BY {identifier(order)}"
        with _failures(db), _views(db, inputs):
            chunks = db.duckdb.sql(ordered, params=self._params or None).to_arrow_reader(rows)
            yield from (self._as_declared(pl.DataFrame(chunk)) for chunk in chunks)

    def _as_declared(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Spell each column's name as the schema does, since SQL ignores letter case."""
        names = {name: self._spellings.get(name.lower(), name) for name in rows.columns}
        return rows if list(names.values()) == rows.columns else rows.rename(names)


def as_it_runs(text: str) -> exp.Expr:
    """Parse a table's SQL, with the rewrites that the engine makes before it runs."""
    return _parse("", truncate_instants(text))[0]


def run_sql(sql: str, inputs: Relations, db: Connection) -> pl.DataFrame:
    """Run SQL over some named inputs. Raises QueryError if the SQL or its rows are at fault."""
    with _failures(db), _views(db, inputs) if inputs else nullcontext():
        return db.frame(sql)


@contextmanager
def _failures(db: Connection) -> Iterator[None]:
    """Raise QueryError for a failure that the query or its rows caused. I/O errors pass."""
    try:
        with db.storage_errors():
            yield
    except _SYSTEM_ERRORS:
        raise
    except (duckdb.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise QueryError(one_line(error)) from error


@contextmanager
def _views(db: Connection, inputs: Relations) -> Iterator[None]:
    frames = {f"rows of {n}": rows for n, rows in inputs.items() if not isinstance(rows, FileSet)}
    for name, frame in frames.items():
        db.duckdb.register(name, frame)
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


def _parse(table: str, text: str) -> tuple[exp.Query, list[Token]]:
    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(text)
        parsed = dialect.parser().parse(tokens, text)
    except SqlglotError as error:
        detail = one_line(error)
        if isinstance(error, ParseError) and error.errors:
            at = error.errors[0]
            detail = f"line {at['line']}, near {at['highlight']!r}"
        raise DeclarationError(table, f"its SQL does not parse ({detail}). Fix it.") from None
    statements = [node for node in parsed if node and not isinstance(node, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query):
        raise DeclarationError(table, "its SQL must be one SELECT statement.")
    return statements[0], tokens
