"""Whether what a query gives fits what its table declares."""

import polars as pl

from lakehouse.contracts.conform import fits, settle_type
from lakehouse.engine.compiled import DELIVERY_COLUMNS, added_columns
from lakehouse.engine.queries.base import ROW
from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns, plain_type, stored_type


def _control_columns(table: Table) -> dict[str, str]:
    """Columns of the query that steer the engine and need not be in the schema, by argument."""
    named = {"version": table.version, "deleted": table.deleted}
    if table.history:
        named |= {"changed_at": table.history.changed_at, "known_at": table.history.known_at}
    return {argument: column for argument, column in named.items() if column}


def declared_columns(table: Table) -> Columns:
    columns = table.pandera.columns.items()
    return {
        name: stored_type(getattr(c.dtype, "type", None), table.name, name) for name, c in columns
    }


def settle_columns(table: Table, declared: Columns, output: Columns) -> Columns:
    expected = {*declared, *_control_columns(table).values()}
    for name in output:
        if name not in expected and not (table.source and name in DELIVERY_COLUMNS):
            raise DeclarationError(
                table.name,
                f"its query gives a column {name} that its schema lacks. Add it to the schema, or "
                f"rename or drop it. {suggest(name, declared)}",
            )
    if table.source and not all(name in output for name in ROW):
        raise DeclarationError(
            table.name, "its query must keep the columns _delivery and _line of its source."
        )
    columns = {}
    for name, wanted in declared.items():
        if name.startswith("_") or name in added_columns(table):
            raise DeclarationError(table.name, f"the engine uses the name {name}. Choose another.")
        if name not in output:
            raise DeclarationError(
                table.name,
                f"its schema has a column {name} that its query does not give. "
                "Select it, or remove it from the schema.",
            )
        columns[name] = settle_type(wanted, output[name])
        if not fits(output[name], columns[name]):
            raise DeclarationError(
                table.name,
                f"its query gives {name} as {plain_type(output[name])}, which does not fit the "
                f"schema's {plain_type(wanted)}. Cast it in the query, or change the schema.",
            )
    return columns


def check_named_columns(table: Table, columns: Columns, output: Columns) -> None:
    in_schema = [("key", name) for name in table.key] + [("group", name) for name in table.group]
    in_schema += [
        ("partition_by", table.partition_by or ""),
        ("event_time", table.event_time or ""),
    ]
    in_schema += [("reverse", name) for name in (table.lateness.reverse if table.lateness else ())]
    times = ("partition_by", "event_time", "changed_at", "known_at")
    for known, named in ((columns, in_schema), (output, list(_control_columns(table).items()))):
        for argument, name in named:
            if name and name not in known:
                fix = " For no partitions, set grain=None." if argument == "partition_by" else ""
                raise DeclarationError(
                    table.name, f"{argument} names no column {name}. {suggest(name, known)}{fix}"
                )
            kind = known.get(name)
            if kind is None:
                continue
            if argument in times and kind not in (pl.Date, pl.Datetime):
                needed = "a date or a time"
            elif argument == "partition_by" and table.grain == "hour" and kind == pl.Date:
                needed = "a time"
            elif argument == "deleted" and kind != pl.Boolean:
                needed = "a boolean"
            elif argument == "reverse" and not kind.is_numeric():
                needed = "a number"
            elif argument in ("key", "group", "version") and kind.is_nested():
                needed = "a single value"
            else:
                continue
            raise DeclarationError(
                table.name, f"{argument} needs {needed}, but {name} is {plain_type(kind)}. Cast it."
            )
