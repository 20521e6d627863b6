"""Which columns of its inputs a table uses, so that a change to the others leaves it up to date.

DuckDB's binder lists a column in a scan as soon as any clause names it. By then it has spelt out
`*`, `COLUMNS()`, whole rows, positions, natural joins and macros.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.windows.analysis import Shown, bound_plan
from lakehouse.engine.compile.windows.expressions import Node, name_of
from lakehouse.quoting import qualified
from lakehouse.tables.table import Table

_DESCRIBES = "LOGICAL_CHUNK_GET"  # DESCRIBE gives a table's columns as constants, with no scan


def used_columns(
    plans: Iterable[Node | None], inputs: Mapping[str, Shown]
) -> dict[str, tuple[str, ...]]:
    """Return the columns that some plans use of each input, in its order.

    An input is left out if that cannot be proved, and all its columns then count.
    """
    positions: dict[str, set[int]] = defaultdict(set)
    for plan in plans:
        if plan is None:
            return {}
        for node in _operators(plan):
            if node["type"] == _DESCRIBES:
                return {}
            if node["type"] == "LOGICAL_GET" and name_of(node) == "seq_scan":
                name = "{schema}.{table}".format(**node["function_data"])
                positions[name].update(each["index"] for each in node.get("column_indexes", []))
    return {
        name: tuple(column for n, column in enumerate(shown.columns) if n in positions[name])
        for name, shown in inputs.items()
        if name in positions
    }


def plans_of_checks(
    table: Table, inputs: Mapping[str, Shown], db: EmptyTables
) -> Iterator[Node | None]:
    """Yield a plan for each check that reads an input, as it must be run again with a change."""
    for reconcile in table.contract.reconciliations:
        totals = ", ".join(reconcile.totals.values())
        yield bound_plan(f"SELECT {totals} FROM {qualified(reconcile.name)}", inputs, db)
    for sql in table.contract.checks.values():
        if any(read.name in sql.lower().replace('"', "") for read in table.reads):
            yield bound_plan(sql, inputs, db)


def _operators(plan: Node) -> list[Node]:
    found = [plan]
    for node in found:
        found += node.get("children", [])
    return found
