"""Completing a declaration from the columns that its query gives."""

import polars as pl

from lakehouse.engine.compile.columns import control_columns
from lakehouse.engine.compile.tables import DELIVERY_COLUMNS
from lakehouse.tables.schemas import grain_of
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns, stored_type

_WHOLE_SUM = pl.Decimal(38, 0)  # as DuckDB's sum of integers comes out


def completed(table: Table, declared: Columns, output: Columns) -> Table:
    """Return a table with a type for each column, and a grain. If it has them, that is itself."""
    values: dict[str, object] = {}
    columns = _columns(table, declared, output)
    if columns.keys() - declared.keys():
        values["inferred"] = columns
    if table.awaits_grain:
        values["grain"] = grain_of(columns)
    return table.changed(**values) if values else table


def _columns(table: Table, declared: Columns, output: Columns) -> Columns:
    """Return the query's columns in its order, apart from those that only steer the engine."""
    schema, steering = table.pandera, {*control_columns(table).values()}
    given = [name for name in output if not (table.source and name in DELIVERY_COLUMNS)]
    if schema.strict or {*schema.columns, *steering} >= {*given}:
        names = list(schema.columns)
    else:
        left_out = steering - {*schema.columns, table.version}
        names = [name for name in dict.fromkeys([*given, *schema.columns]) if name not in left_out]
    return {n: declared.get(n) or _stored(table, n, output.get(n, pl.String())) for n in names}


def _stored(table: Table, name: str, kind: pl.DataType) -> pl.DataType:
    return pl.Int64() if kind == _WHOLE_SUM else stored_type(kind, table.name, name)
