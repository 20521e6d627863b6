"""Comparing two versions of a query. sqlglot is slow to import, so import this only to call it."""

from sqlglot import exp

from lakehouse.engine.compile.parsing import parse

_MULTIPLYING = (exp.Explode, exp.Unnest, exp.Anonymous)  # a macro may unnest
_ORDERLESS = (exp.Sum, exp.Count, exp.Min, exp.Max, exp.Avg)


def changed_expressions(old: str, new: str) -> set[str] | None:
    """Return the output columns that two queries work out differently, in lower case.

    Returns None unless they surely give the same rows apart from those.
    """
    trees = [parse("", text)[0] for text in (old, new)]
    if trees[0] == trees[1]:
        return set()
    if not all(isinstance(tree, exp.Select) for tree in trees):
        return None
    was, now = (_outputs(tree) for tree in trees)
    rest = [tree.copy() for tree in trees]
    for each in rest:
        each.set("expressions", [])
    changed = {name for name in {**was, **now} if was.get(name) != now.get(name)}
    edits = [own[name] for own in (was, now) for name in changed if name in own]
    if rest[0] != rest[1] or any(e.is_star or e.find(exp.Columns, *_MULTIPLYING) for e in edits):
        return None
    if _rests_on_its_columns(rest[0], changed, edits):
        return None
    if not rest[0].args.get("group") and _is_one_row(was) != _is_one_row(now):
        return None
    if any(map(_may_take_order, edits)):  # all such columns share one order of the rows
        changed |= {name for name, expression in now.items() if _may_take_order(expression)}
    for name, expression in now.items():  # one column may be worked out from an earlier one
        if not changed.isdisjoint(_names_in(expression)):
            changed.add(name)
    return changed


def _outputs(select: exp.Query) -> dict[str, exp.Expr]:
    return {(each.alias_or_name or each.sql()).lower(): each.unalias() for each in select.selects}


def _is_one_row(outputs: dict[str, exp.Expr]) -> bool:
    totals = (total for each in outputs.values() for total in each.find_all(exp.AggFunc))
    return any(not total.find_ancestor(exp.Window, exp.Subquery) for total in totals)


def _may_take_order(expression: exp.Expr) -> bool:
    calls = expression.find_all(exp.AggFunc, exp.Window, exp.Anonymous)
    return any(not isinstance(call, _ORDERLESS) for call in calls)


def _names_in(node: exp.Expr) -> set[str]:
    return {column.name.lower() for column in node.find_all(exp.Column) if not column.table}


def _rests_on_its_columns(rest: exp.Query, changed: set[str], edits: list[exp.Expr]) -> bool:
    """Return whether a query's other clauses may choose rows by a column that was edited."""
    clauses = [rest.args.get(name) for name in ("where", "group", "having", "qualify")]
    if any(clause and not changed.isdisjoint(_names_in(clause)) for clause in clauses):
        return True
    group = rest.args.get("group")
    goes_by_list = group and (group.args.get("all") or group.find(exp.Literal))
    are_totals = all(
        each.find(exp.AggFunc, exp.Window) or not each.find(exp.Column) for each in edits
    )
    return bool(
        rest.args.get("distinct") or rest.args.get("limit") or (goes_by_list and not are_totals)
    )
