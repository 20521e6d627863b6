"""Column lineage of one SQL expression."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import duckdb
from sqlglot import exp

from lakehouse.engine.compile.lineage.names import Names
from lakehouse.engine.compile.lineage.origin import UNKNOWN, Origin, Relation, merged

Subquery = Callable[[exp.Expr], Relation]
_NOT_OF_ONE_ROW = (exp.Window, exp.Query, exp.Placeholder, exp.Explode, exp.Unnest, exp.Lambda)
_NOT_SURELY_OF_ONE_ROW = (exp.Anonymous, exp.Dot)  # a macro may aggregate or unnest


def origin_of(node: exp.Expr, names: Names, subquery: Subquery) -> Origin:
    """Return an expression's origin, with formulas if it is computed from a single row."""
    found = _origin(node, names, subquery)
    may_span_rows = aggregates(node) or node.find(*_NOT_OF_ONE_ROW, *_NOT_SURELY_OF_ONE_ROW)
    if isinstance(node, exp.Column) or may_span_rows:
        return found
    return replace(found, formulas=_formulas(node, names))


def _origin(node: exp.Expr, names: Names, subquery: Subquery) -> Origin:
    def of(*nodes: exp.Expr | None) -> Origin:
        return merged(_origin(each, names, subquery) for each in nodes if each is not None)

    match node:
        case exp.Star() if isinstance(node.parent, exp.Count):
            return Origin()
        case exp.Star() | exp.Column() if node.is_star:
            alias = node.text("table")
            unlisted = [UNKNOWN] if names.unlisted(alias) else []
            return merged([*(origin for _, _, origin in names.star(alias)), *unlisted])
        case exp.Column():
            return names.find([part.name for part in node.parts])
        case exp.Identifier() | exp.Dot() if receiver := _receiver(node):
            return names.find(receiver)
        case exp.WithinGroup():
            return of(node.this, *node.expression.expressions)
        case exp.Columns():
            matches = names.matching(node.this)
            return UNKNOWN if matches is None else merged(origin for _, origin in matches)
        case exp.PositionalColumn():
            return UNKNOWN
        case exp.Exists():
            return merged([subquery(node.this).rows])
        case exp.Query():
            result = subquery(node)
            unlisted = [UNKNOWN] if result.others else []
            return merged([result.rows, *(origin for _, origin in result.columns), *unlisted])
        case exp.Window():
            frame = [n for n in node.iter_expressions() if n is not node.this]
            base = names.windows.get(node.alias.lower())
            own = of(*frame, base if base is not node else None).steering("window")
            return merged([of(node.this), own])
        case exp.Filter():
            return merged([of(node.this), of(node.expression).steering("filter")])
        case exp.Order():
            return merged([of(node.this), of(*node.expressions).steering("sort")])
        case exp.Comprehension():
            inner = replace(names, bound={*names.bound, node.expression.name.lower()})
            parts = (node.this, node.args.get("condition"))
            bodies = (_origin(part, inner, subquery) for part in parts if part)
            return merged([of(node.args["iterator"]), *bodies])
        case exp.PropertyEQ() | exp.Kwarg():
            return of(node.expression)
        case _:
            return of(*node.iter_expressions())


def _receiver(node: exp.Expr) -> list[str]:
    """Return the parts of the column in `column.function()`, which is parsed as plain names."""
    parts = list(node.flatten()) if isinstance(node, exp.Dot) else [node]
    call = node.find_ancestor(exp.Dot)
    is_called = call and isinstance(call.expression, exp.Func) and _contains(call.this, node)
    if not is_called or not all(isinstance(part, exp.Identifier) for part in parts):
        return []
    lambdas = (each for each in node.root().find_all(exp.Lambda) if _contains(each, node))
    bound = {parameter.name for each in lambdas for parameter in each.expressions}
    return [] if parts[0].name in bound else [part.name for part in parts]


def _contains(tree: exp.Expr, node: exp.Expr) -> bool:
    return any(each is node for each in tree.walk())


def _formulas(node: exp.Expr, names: Names) -> dict[str, exp.Expr]:
    """Return an expression as SQL on one input row, for each input that has all its columns."""

    def formulas_of(column: exp.Column) -> Mapping[str, exp.Expr]:
        return names.find([part.name for part in column.parts]).formulas

    def substitute(part: exp.Expr, table: str) -> exp.Expr:
        return exp.paren(formulas_of(part)[table]) if isinstance(part, exp.Column) else part

    own = [formulas_of(column) for column in node.find_all(exp.Column)]
    tables = set(own[0]).intersection(*own) if own and not node.find(exp.Columns) else ()
    return {table: node.transform(substitute, table) for table in tables}


def aggregates(node: exp.Expr) -> bool:
    """Return whether an expression calls an aggregate function outside its subqueries."""
    own = node.walk(prune=lambda each: isinstance(each, exp.Query))
    return any(
        isinstance(each, exp.AggFunc)
        or (isinstance(each, exp.Anonymous) and each.name.lower() in _duckdb_aggregates())
        for each in own
    )


@cache
def _duckdb_aggregates() -> set[str]:
    """Return the names of all DuckDB's aggregates, since sqlglot knows only the common ones."""
    with duckdb.connect() as db:
        listing = "SELECT function_name, function_type, macro_definition FROM duckdb_functions()"
        functions = db.execute(listing).fetchall()
    names = {name for name, kind, _ in functions if kind == "aggregate"}
    calls = [(name, re.findall(r'(\w+)"?\(', body or "")) for name, _, body in functions]
    for _ in range(2):  # a macro may be another's alias
        names |= {name for name, called in calls if names.intersection(called)}
    return names
