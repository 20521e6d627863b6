"""Checking that the columns that a query gives fit those that its table declares."""

import re

import polars as pl

from lakehouse.contracts.conform import fits, resolve_type
from lakehouse.contracts.options import check_options
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.tables import DELIVERY_COLUMNS, added_columns
from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns, plain_type, stored_type

# Any name with a leading underscore is the engine's. Another tool's table must avoid only these.
_ENGINE_COLUMNS = {
    *(*DELIVERY_COLUMNS, "_problem", "_partition", "_partition_end", "_reason", "_file", "_newest"),
    *("_key", "_version", "_deleted", "_event", "_known", "_late", "_oldest"),
}


def control_columns(table: Table) -> dict[str, str]:
    """Return the columns that steer the engine and need not be in the schema, by argument."""
    named = {"version": table.version, "deleted": table.deleted}
    if table.history:
        named |= {"changed_at": table.history.changed_at, "known_at": table.history.known_at}
    return {argument: column for argument, column in named.items() if column}


def declared_columns(table: Table) -> Columns:
    """Return a schema's columns as they are stored. Refuses a schema that cannot be honoured."""
    if table.inferred:  # its schema was looked at before that
        return table.inferred
    check_options(table)
    columns = table.pandera.columns.items()
    return {name: stored_type(c.dtype.type, table.name, name) for name, c in columns if c.dtype}


def resolve_columns(table: Table, declared: Columns, output: Columns) -> Columns:
    """Return the schema's columns as they are stored, once the query's output is seen to fit."""
    expected = {*declared, *control_columns(table).values()}
    for name in output:
        if name not in expected and not (table.source and name in DELIVERY_COLUMNS):
            problem = (
                f"its query gives a column {name} that its strict schema lacks. Add it there, or "
                f"rename or drop it. {suggest(name, declared)}"
            )
            if table.pandera.strict == "filter":
                problem += " strict='filter' drops nothing here: use EXCLUDE in the query."
            raise DeclarationError(table.name, problem, column=name)
    if table.source and not all(name in output for name in ROW):
        problem = "its query must keep the columns _delivery and _line of its source."
        raise DeclarationError(table.name, problem)
    return {name: _resolve(table, name, kind, output.get(name)) for name, kind in declared.items()}


def _resolve(
    table: Table, name: str, wanted: pl.DataType, given: pl.DataType | None
) -> pl.DataType:
    is_reserved = name in _ENGINE_COLUMNS if table.is_imported else name.startswith("_")
    if is_reserved or name in added_columns(table):
        problem = f"the engine uses the name {name}. Choose another."
    elif re.fullmatch(r"\*|\^.*\$", name):
        problem = f"Polars and Pandera take the name {name} for a pattern. Choose another."
    elif given is None:
        problem = (
            f"its schema has a column {name} that its query does not give. "
            "Select it, or remove it from the schema."
        )
        if table.pandera.add_missing_columns or not table.pandera.columns[name].required:
            problem += (
                " A table has no optional columns: select a NULL of its type for an empty one."
            )
    elif fits(given, resolved := resolve_type(wanted, given)):
        return resolved
    else:
        problem = (
            f"its query gives {name} as {plain_type(given)}, which does not fit the "
            f"schema's {plain_type(wanted)}. Cast it in the query, or change the schema."
        )
    raise DeclarationError(table.name, problem, column=name)


def check_named_columns(table: Table, columns: Columns, output: Columns) -> None:
    """Refuse an argument such as `key=` that names a missing column, or one of the wrong type."""
    in_schema: list[tuple[str, str | None]] = [
        *(("key", name) for name in table.key),
        *(("group", name) for name in table.group),
        *(("partition_by", table.partition_by), ("event_time", table.event_time)),
        *(("reverse", name) for name in (table.lateness.reverse if table.lateness else ())),
    ]
    for known, named in ((columns, in_schema), (output, control_columns(table).items())):
        for argument, name in named:
            if name and name not in known:
                fix = " For no partitions, set grain=None." if argument == "partition_by" else ""
                problem = f"{argument} names no column {name}. {suggest(name, known)}{fix}"
                raise DeclarationError(table.name, problem, column=name)
            if name and (needed := _unmet_need(table, argument, known[name])):
                problem = f"{argument} needs {needed}, but {name} is {plain_type(known[name])}."
                raise DeclarationError(table.name, f"{problem} Cast it.", column=name)


def _unmet_need(table: Table, argument: str, kind: pl.DataType) -> str | None:
    match argument:
        case "partition_by" if table.grain == "hour" and kind == pl.Date:
            return "a time"
        case "partition_by" | "event_time" | "changed_at" | "known_at":
            return None if kind in (pl.Date, pl.Datetime) else "a date or a time"
        case "deleted":
            return None if kind == pl.Boolean else "a boolean"
        case "reverse":
            return None if kind.is_numeric() else "a number"
    return "a single value" if kind.is_nested() else None
