"""What each kind of YAML file takes. Most of it follows from the declarations' own arguments."""

from dataclasses import replace
from typing import Any

import pandera.polars as pa

from lakehouse.errors import DeclarationError
from lakehouse.projects.folder.shapes import (
    FLAG,
    NUMBER,
    TEXT,
    Choices,
    ListOf,
    MapOf,
    Nullable,
    Record,
    Scalar,
    Schema,
    Value,
    one_of,
    record_of,
)
from lakehouse.projects.folder.type_names import EXAMPLES, parse_type
from lakehouse.tables import inputs
from lakehouse.tables.contract import Contract, Reconcile
from lakehouse.tables.faults import makes_declaration
from lakehouse.tables.indicator import indicator
from lakehouse.tables.inputs import Input
from lakehouse.tables.logs import Dlt
from lakehouse.tables.partitioning import GRAINS, Grain
from lakehouse.tables.project import Project
from lakehouse.tables.schemas import for_pandera
from lakehouse.tables.source import Column, Database, Source
from lakehouse.tables.subjects import Link
from lakehouse.tables.table import Table

_WINDOWS = ("trailing", "covering", "to_date", "whole", "as_known", "previous")
_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


def _column(
    type: Any = None,
    description: str | None = None,
    unit: str | None = None,
    nullable: bool = True,
    unique: bool = False,
    personal: bool | None = None,
    **checks: object,
) -> pa.Column:
    """Return a table's column.

    Args:
        type: By default, the one that the query gives it.
        description: For Dagster, the report and the exported contract.
        unit: Such as GBP. A change of unit breaks the contract.
        nullable: Whether a row may have no value here. By default, it may.
        unique: No two rows of a partition may have the same value.
        personal: Whether its values are masked. By default, if it is made from a personal column.
        eq, ne, gt, ge, lt, le: A value that it must be equal to, other than, over and so on.
        isin, notin: The values that it may, or may not, have.
        str_matches: A regular expression that its text must start with.
    """
    metadata = {"unit": unit, "personal": personal}
    return pa.Column(
        for_pandera(type),
        [getattr(pa.Check, name)(value) for name, value in checks.items()],
        nullable=nullable,
        unique=unique,
        description=description,
        metadata={name: value for name, value in metadata.items() if value is not None} or None,
    )


@makes_declaration
def _input(
    table: str | None = None,
    window: str | None = None,
    hours: int | None = None,
    days: int | None = None,
    months: int | None = None,
    period: Grain | None = None,
    assume: bool | None = None,
) -> Input | str:
    """Return a table that a query reads.

    Args:
        table: Its name, with its layer.
        window: How much of it each partition sees. By default, what the query needs.
        hours, days, months: The length of a trailing window.
        period: What a covering window covers.
        assume: Show each partition exactly this window, whatever its query needs.
    """
    lengths = {"hours": hours, "days": days, "months": months}
    named = {"table": table, **lengths, "period": period, "assume": assume}
    given = {name: value for name, value in named.items() if value is not None}
    make = getattr(inputs, window) if window else lambda table: table
    try:
        found: Input | str = make(**given)
    except TypeError:
        form = record_of(make, table=TEXT)
        problem = f"window: {window or 'none'} goes with {', '.join(form.fields) or 'nothing'}."
        raise DeclarationError("inputs", problem, value=window or table) from None
    return found


def _subject(column: str, table: str | None = None, key: str | None = None) -> str | Link:
    if key and not table:
        raise DeclarationError("subjects", "key goes with table.", value=key)
    return Link(column, table, key) if table else column


def _table(
    columns: dict[str, pa.Column] | None = None,
    strict: bool = False,
    view: bool = False,
    **others: object,
) -> dict[str, object]:
    """Return the arguments of a table or a view, apart from its name and its query.

    Args:
        columns: Types, descriptions and checks, for some of its columns or all.
        strict: Refuse a query that gives any other column.
        view: Store it nowhere, and write its query out in each one that reads it.
    """
    schema = {"schema": pa.DataFrameSchema(columns, strict=strict)} if columns or strict else {}
    return others | schema | {"view": view}


_TYPE = Scalar(
    parse_type,
    f"a type such as {', '.join(EXAMPLES)}",
    {"type": "string", "examples": list(EXAMPLES)},
)
_COLUMN = Record(
    _column,
    {
        "type": _TYPE,
        "description": TEXT,
        "unit": TEXT,
        "nullable": FLAG,
        "unique": FLAG,
        "personal": FLAG,
        **dict.fromkeys(_COMPARISONS, Value()),
        "isin": Choices(Value()),
        "notin": Choices(Value()),
        "str_matches": TEXT,
    },
    short="type",
    documented_by=[_column],
)
_INPUT = record_of(_input, short="table", window=one_of(*_WINDOWS), period=one_of(*GRAINS))
_CONTRACT = record_of(
    Contract,
    references=MapOf(TEXT, lists=True),
    reconcile=ListOf(record_of(Reconcile, table=_INPUT)),
)
_OVERLAP = Scalar(
    lambda text: int(text) if text.isdigit() else text,
    "a duration or a whole number",
    {"type": ["string", "integer"]},
)
_TABLE = record_of(
    Table,
    **dict.fromkeys(["name", "schema", "sql", "polars", "since"]),
    inputs=ListOf(_INPUT),
    params=MapOf(Value()),
    lineage=MapOf(ListOf(TEXT)),
    contract=_CONTRACT,
)
_SOURCE = record_of(
    Source,
    name=None,
    columns=MapOf(record_of(Column, short="type", type=_TYPE)),
    database=record_of(Database, overlap=_OVERLAP),
    subjects=MapOf(
        replace(record_of(Link, short="column", table=TEXT), make=_subject, required=["column"])
    ),
    dlt=record_of(Dlt, short="source", source=TEXT),
    contract=_CONTRACT,
)
_INDICATOR = record_of(indicator, name=None, table=TEXT, bounds=ListOf(Nullable(NUMBER)))

# Each gives arguments, to which the loader adds what the file's name and its neighbours say.
FORMS = {
    "project": replace(record_of(Project, tables=None), make=dict),
    "source": replace(_SOURCE, make=dict),
    "table": Record(
        _table,
        {**_TABLE.fields, "columns": MapOf(_COLUMN), "strict": FLAG, "view": FLAG},
        documented_by=[Table, _table],
    ),
    "indicator": replace(_INDICATOR, make=dict),
}


def json_schemas() -> dict[str, Schema]:
    """Return a JSON Schema for each kind of file."""
    dialect = "http://json-schema.org/draft-07/schema#"
    return {
        kind: {"$schema": dialect, "title": f"A lakehouse {kind}", **form.schema()}
        for kind, form in FORMS.items()
    }
