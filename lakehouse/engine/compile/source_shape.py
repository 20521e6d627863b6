"""The way from a source to a query's result, on which each row must keep to one delivered row."""

from collections.abc import Callable, Iterator
from typing import Literal

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

_FIX = "A table that reads a source goes row by row: do that in a table downstream."

Relation = Scope | exp.Expr


def carries_rows(relation: Relation) -> bool:
    """Return whether a relation's rows come from a source's, directly or not."""
    return bool(_sources(relation, _selected))


def carrying_selects(tree: exp.Expr) -> list[Scope]:
    """Return the SELECTs whose rows come from a source's."""
    scopes = traverse_scope(tree)
    return [s for s in scopes if isinstance(s.expression, exp.Select) and carries_rows(s)]


def shape_problems(tree: exp.Query) -> Iterator[str]:
    """Yield what would make a row of the result depend on more than one delivery."""
    scopes = traverse_scope(tree)
    read = _sources(scopes[-1], _read)
    if len(set(read)) < len(read):
        yield f"its SQL reads its source twice. {_FIX}"
    for scope in filter(carries_rows, scopes):
        if isinstance(node := scope.expression, exp.SetOperation):
            if not isinstance(node, exp.Union) or node.args.get("distinct"):
                yield f"its SQL uses {node.key.upper()}. {_FIX} Sources add up with UNION ALL."
            if not all(map(carries_rows, scope.set_operation_scopes)):
                yield f"its SQL adds rows that no source delivered. {_FIX}"
        elif sum(map(carries_rows, _selected(scope))) > 1:
            yield "its SQL joins two sources. Make a silver table of the lookup, and join that."
        for clause, words in (("group", "GROUP BY"), ("limit", "LIMIT")):
            if node.args.get(clause):
                yield f"its SQL uses {words}. {_FIX} To drop repeats, declare a key."
        if isinstance(node, exp.Select) and node.args.get("distinct"):
            yield f"its SQL uses DISTINCT. {_FIX} To drop repeats, declare a key."
        if any("_delivery" not in _window_partition(window) for window in _own_windows(node)):
            yield "its SQL has a window across deliveries. Add _delivery to its PARTITION BY."
    for name in sorted({*read} - {*_sources(scopes[-1], _selected)}):
        yield f"its SQL looks rows up in {name}. Make a silver table of that, and read it instead."


def spans_lines(tree: exp.Query) -> bool:
    """Return whether a window function may see several of a source's rows."""
    windows = (w for scope in carrying_selects(tree) for w in _own_windows(scope.expression))
    return any("_line" not in _window_partition(window) for window in windows)


def unnesting(tree: exp.Query) -> Literal["no", "if a list", "yes"]:
    """Return whether a query makes several rows of one of a source's."""
    found: Literal["no", "if a list"] = "no"
    for select in (scope.expression for scope in carrying_selects(tree)):
        for call in select.find_all(exp.Explode, exp.Unnest, exp.Table):
            is_function = not isinstance(call, exp.Table) or isinstance(call.this, exp.Func)
            if is_function and _multiplies(call, select):
                if not isinstance(call, exp.Explode):
                    return "yes"
                found = "if a list"  # among the columns, it may only spread a struct
    return found


def _multiplies(call: exp.Expr, select: exp.Expr) -> bool:
    """Return whether a call's rows become a SELECT's own. A lateral subquery's do."""
    owner = call.find_ancestor(exp.Select)
    if owner is select:
        return isinstance(call, exp.Explode) or call.find(exp.Column) is not None
    join = call.find_ancestor(exp.Join, exp.Lateral)
    reads_a_table = owner and any(
        not isinstance(t.this, exp.Func) for t in owner.find_all(exp.Table)
    )
    is_joined = join is not None and join.find_ancestor(exp.Select) is select
    return is_joined and not reads_a_table and call.find(exp.Column) is not None


def _selected(scope: Scope) -> list[Relation]:
    return [*scope.set_operation_scopes, *(source for _, source in scope.selected_sources.values())]


def _read(scope: Scope) -> list[Relation]:
    """Return what a scope reads in any way, semi-joins and subqueries included."""
    named = (scope.sources.get(name) for name, _ in scope.references)
    return [*scope.set_operation_scopes, *filter(None, named), *scope.subquery_scopes]


def _sources(relation: Relation, below: Callable[[Scope], list[Relation]]) -> list[str]:
    """Return a source's name for each way that leads to it."""
    if isinstance(relation, Scope):
        return [name for each in below(relation) for name in _sources(each, below)]
    is_source = isinstance(relation, exp.Table) and relation.db.lower() == "bronze"
    return [f"bronze.{relation.name.lower()}"] if is_source else []


def _window_partition(window: exp.Window) -> set[str]:
    """Return the columns that partition a window, or the named window that it builds on."""
    select = window.find_ancestor(exp.Select)
    named = {w.name: w for w in (select.args.get("windows") or [] if select else [])}
    base = named.get(window.alias)
    inherited = _window_partition(base) if base and base is not window else set()
    parts = window.args.get("partition_by") or []
    return {c.name.lower() for part in parts for c in part.find_all(exp.Column)} | inherited


def _own_windows(select: exp.Expr) -> list[exp.Window]:
    windows = select.find_all(exp.Window)
    return [w for w in windows if w.find_ancestor(exp.Select) is select and w.arg_key != "windows"]
