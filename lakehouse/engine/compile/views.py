"""Checking a view's query, and putting it in the form that a release records."""

from collections.abc import Mapping

from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.linking import Expanded
from lakehouse.engine.compile.query import QueryError
from lakehouse.engine.compile.sql_query import read_syntax
from lakehouse.engine.compile.syntax import DeclaredSql
from lakehouse.engine.compile.tables import CompiledSource, CompiledTable
from lakehouse.errors import DeclarationError
from lakehouse.storage.records import StoredView
from lakehouse.tables.view import View


def compile_view(
    view: View, expanded: Expanded, tables: Mapping[str, CompiledTable], db: EmptyTables
) -> StoredView:
    """Run a view on no rows, and return its record. Raises DeclarationError."""
    inputs = {name: tables[name].columns for name in expanded.inputs}
    try:
        read_syntax(DeclaredSql(view.name, expanded.sql, expanded.inputs), db)
        db.columns(f"SELECT 1 FROM ({expanded.sql})", inputs, {})
    except QueryError as error:
        problem = f"its query cannot run: {str(error).rstrip('.')}. Fix it."
        raise DeclarationError(view.name, problem).at(view.declared_at) from error
    except DeclarationError as error:
        raise error.at(view.declared_at) from None
    reads_source = any(isinstance(tables[name], CompiledSource) for name in inputs)
    return StoredView(expanded.sql, tuple(inputs), view.description, reads_source)
