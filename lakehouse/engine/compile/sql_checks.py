"""Refusing SQL that cannot work, before it meets a row."""

from collections.abc import Iterator
from itertools import chain

from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from lakehouse.engine.compile.syntax import DeclaredSql
from lakehouse.errors import DeclarationError
from lakehouse.tables.windows import PARTITIONS

_CLOCK = {
    *("now", "today", "current_date", "current_time", "current_timestamp", "localtime"),
    *("localtimestamp", "current_localtime", "current_localtimestamp", "get_current_time"),
    *("get_current_timestamp", "transaction_timestamp"),
}
_CHANCE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval"}
GENERATORS = {"range", "generate_series", "unnest", "json_each", "json_tree"}


def check_sql(table: DeclaredSql, tree: exp.Query) -> None:
    """Raise DeclarationError for the first thing that is wrong with a table's SQL."""
    shape = _across_deliveries(tree) if table.reads_source else ()
    for problem in chain(_inputs(table, tree), _parameters(table, tree), _chance(tree), shape):
        raise DeclarationError(table.name, problem)


def full_name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts).lower()


def function_name(call: exp.Expr) -> str:
    return call.sql("duckdb", comments=False).partition("(")[0].lower()


def _inputs(table: DeclaredSql, tree: exp.Query) -> Iterator[str]:
    declared = set(table.inputs)
    local = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    if table.has_partitions and not table.reads_source:
        local.add(PARTITIONS)
    used = set()
    for node in tree.find_all(exp.Table):
        if isinstance(node.this, exp.Func):
            if (function := function_name(node.this)) not in GENERATORS:
                yield f"its SQL calls {function}(), an undeclared input. Make it a source."
        elif (name := full_name(node)) in declared:
            used.add(name)
        elif name == table.name:
            yield "its SQL reads its own table. Add lh.previous() to inputs."
        elif name not in local:
            meant = [full for full in declared if full.endswith(f".{name}")]
            meant += [table.name] if table.reads_previous and name == "previous" else []
            fix = f"Write {meant[0]}." if meant else "Add it to inputs, or fix the name."
            yield f"its SQL reads {name}, which is not one of its inputs. {fix}"
    for name in sorted(declared - used):
        yield f"its SQL never reads the input {name}. Remove it from inputs."
    mentioned = {column.name.lower() for column in tree.find_all(exp.Column)}
    for name in () if "known_from" in mentioned else table.as_known:
        yield f"join {name} with an ASOF join on its key and `time >= known_from`."


def _parameters(table: DeclaredSql, tree: exp.Query) -> Iterator[str]:
    for node in tree.find_all(exp.Placeholder):
        if node.name not in table.params:
            yield f"its SQL uses ${node.name}. Give it a value in params."


def _chance(tree: exp.Query) -> Iterator[str]:
    for call in tree.find_all(exp.Func):
        name = function_name(call)
        if name in _CLOCK or (name == "age" and len(list(call.iter_expressions())) == 1):
            yield (
                f"its SQL uses {name}, so a rebuild would give other rows. Use a time from the "
                "data, `partitions.ends_at`, or a parameter."
            )
        if name in _CHANCE:
            yield (
                f"its SQL uses {name}(), so a rebuild would give other rows. Derive the value from "
                "the row's key and a seed, as in md5_number_lower(id || $seed)."
            )
    if tree.find(exp.TableSample):
        yield (
            "a sample is random, so a rebuild would give other rows. "
            "Filter on md5_number_lower(id || $seed) instead."
        )


def _columns_in(nodes: list[exp.Expr]) -> set[str]:
    return {column.name.lower() for node in nodes for column in node.find_all(exp.Column)}


def _window_partition(window: exp.Window) -> set[str]:
    """Return the columns that partition a window, or the named window that it builds on."""
    select = window.find_ancestor(exp.Select)
    named = {w.name: w for w in (select.args.get("windows") or [] if select else [])}
    base = named.get(window.alias)
    inherited = _window_partition(base) if base and base is not window else set()
    parts = window.args.get("partition_by") or []
    return _columns_in(parts) | inherited


def _own_windows(select: exp.Select) -> list[exp.Window]:
    windows = select.find_all(exp.Window)
    return [w for w in windows if w.find_ancestor(exp.Select) is select and w.arg_key != "windows"]


def _across_deliveries(tree: exp.Query) -> Iterator[str]:
    """Yield what would keep a row of the result from standing for one delivered row."""
    fix = "A table that reads a source goes row by row: do that in a table downstream."
    if sum(node.db.lower() == "bronze" for node in tree.find_all(exp.Table)) > 1:
        yield f"its SQL reads its source twice. {fix}"
    for select in _selects_over(tree, {"bronze"}):
        for clause, words in (("group", "GROUP BY"), ("distinct", "DISTINCT"), ("limit", "LIMIT")):
            if select.args.get(clause):
                yield f"its SQL uses {words}. {fix} To drop repeats, declare a key."
        if any("_delivery" not in _window_partition(window) for window in _own_windows(select)):
            yield "its SQL has a window across deliveries. Add _delivery to its PARTITION BY."
    if isinstance(tree, exp.SetOperation):
        yield f"its SQL uses {tree.key.upper()}. {fix}"


def _selects_over(tree: exp.Query, names: set[str]) -> list[exp.Select]:
    """Return the SELECTs whose rows come, directly or not, from these tables or layers."""
    found: list[exp.Expr] = []
    for scope in traverse_scope(tree):
        sources = [source for _, source in scope.selected_sources.values()]
        tables = [source for source in sources if isinstance(source, exp.Table)]
        below = [s.expression for s in sources if not isinstance(s, exp.Table)]
        if isinstance(scope.expression, exp.SetOperation):
            below += [scope.expression.left.unnest(), scope.expression.right.unnest()]
        if any({full_name(table), table.db.lower()} & names for table in tables) or any(
            node is other for node in below for other in found
        ):
            found.append(scope.expression)
    return [node for node in found if isinstance(node, exp.Select)]
