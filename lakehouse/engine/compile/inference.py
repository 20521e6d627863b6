"""Completing a declaration from the columns that its query gives."""

import polars as pl

from lakehouse.engine.compile.columns import control_columns
from lakehouse.engine.compile.tables import DELIVERY_COLUMNS
from lakehouse.tables.schemas import grain_of
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT, WALL_TIME, Columns, inferred_type


def completed(table: Table, declared: Columns, output: Columns) -> Table:
    """Return a table with a type for each column, and a grain. If it has them, that is itself."""
    values: dict[str, object] = {}
    columns = _columns(table, declared, output)
    grain = grain_of(columns) if table.awaits_grain else table.grain
    placed_by = table.partition_by or grain or ""
    if columns.get(placed_by) == WALL_TIME and (grain == "hour" or table.lateness):
        columns[placed_by] = INSTANT  # a clock shows one hour twice
    if columns.keys() - declared.keys():
        values["inferred"] = columns
    if table.awaits_grain:
        values |= {"grain": grain, "has_inferred_grain": True}
    return table.changed(**values) if values else table


def _columns(table: Table, declared: Columns, output: Columns) -> dict[str, pl.DataType]:
    """Return the query's columns in its order, apart from those that only steer the engine."""
    schema, steering = table.pandera, {*control_columns(table).values()}
    given = [name for name in output if not (table.source and name in DELIVERY_COLUMNS)]
    if schema.strict or {*declared, *steering} >= {*given}:
        names = list(schema.columns)
    else:
        left_out = steering - {*schema.columns, table.version}
        names = [name for name in dict.fromkeys([*given, *schema.columns]) if name not in left_out]
    return {
        n: declared.get(n) or inferred_type(output.get(n, pl.String()), table.name, n)
        for n in names
    }
