"""dbt's tests, and the constraints of its contracts, as checks on our tables."""

from collections.abc import Iterator, Sequence

from lakehouse.projects.dbt.compilation import Json, Node
from lakehouse.quoting import qualified
from lakehouse.tables.table_test import TableTest


def as_test(node: Node, sql: str, others: Sequence[str]) -> TableTest:
    """Return a test with dbt's severity and thresholds."""
    config = node.config
    limit = f"\nLIMIT {config['limit']}" if config.get("limit") is not None else ""
    error_if = config["error_if"] if config["severity"].lower() == "error" else None
    measure, warn_if = config["fail_calc"], config["warn_if"]
    return TableTest(node.name, sql + limit, tuple(others), measure, warn_if, error_if)


def constraints_of(node: Node, table: str) -> Iterator[TableTest]:
    """Yield a test for each constraint that DuckDB would enforce, apart from foreign keys."""
    by_column = [
        {**each, "columns": [name]}
        for name, column in node.columns.items()
        for each in column.get("constraints", ())
    ]
    for n, constraint in enumerate([*by_column, *node.constraints], 1):
        name = "_".join([constraint["type"], *(constraint.get("columns") or [str(n)])])
        if sql := _breaches(constraint, f"FROM {qualified(table)}"):
            yield TableTest(constraint.get("name") or name, sql)


def _breaches(constraint: Json, rows: str) -> str:
    columns = constraint.get("columns") or ()
    listed = ", ".join(columns)
    is_empty = " OR ".join(f"{name} IS NULL" for name in columns)
    match constraint["type"]:
        case "not_null":
            return f"SELECT * {rows} WHERE {is_empty}"
        case "check":
            return f"SELECT * {rows} WHERE NOT ({constraint['expression']})"
        case "unique":
            return f"SELECT {listed} {rows} WHERE NOT ({is_empty}) GROUP BY ALL HAVING count(*) > 1"
        case "primary_key":
            return f"SELECT {listed} {rows} GROUP BY ALL HAVING count(*) > 1 OR {is_empty}"
    return ""
