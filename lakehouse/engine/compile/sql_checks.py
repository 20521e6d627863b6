"""Refusing SQL that cannot work, before it meets a row."""

from collections.abc import Iterator
from itertools import chain

from sqlglot import exp

from lakehouse.engine.compile.source_shape import shape_problems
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
    shape = shape_problems(tree) if table.reads_source else ()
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
            if table.reads_previous and name == "previous":
                meant.append(table.name)
            fix = f"Write {meant[0]}." if meant else "Add it to inputs, or fix the name."
            yield f"its SQL reads {name}, which is not one of its inputs. {fix}"
    for name in sorted(declared - used):
        yield f"its SQL never reads the input {name}. Remove it from inputs."
    mentioned = {column.name.lower() for column in tree.find_all(exp.Column)}
    if "known_from" not in mentioned:
        for name in table.as_known:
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
