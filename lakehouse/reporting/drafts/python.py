"""A first project file for a new source, generated from the profile of one delivery."""

from datetime import date
from pathlib import Path

from lakehouse.quoting import identifier
from lakehouse.reporting.drafts.guesses import (
    by_plain_name,
    days_of,
    keeping_every_row,
    source_name,
    time_column,
)
from lakehouse.reporting.profile import ColumnProfile, Profile

_PYTHON_TYPES = {"String": "str", "Int64": "int", "Float64": "float", "Boolean": "bool"}
_PYTHON_TYPES |= {"Date": "date", "Datetime": "datetime"}

_PROJECT = '''\
"""Drafted from one delivery. Put it and its kind in landing/{name}/, and check each guess."""

from datetime import date, datetime

import pandera.polars as pa
import polars as pl

import lakehouse as lh

deliveries = lh.Source(
    "bronze.{name}",
    columns={{
        {delivered}
    }},{settings}
)

table = lh.Table(
    "silver.{name}",
    schema=pa.DataFrameSchema(
        {{
            {schema}
        }}
    ),
    # key=["..."],  # with a key, a later version of a row replaces the earlier one
    {partitioning},
    inputs=[deliveries],
    sql="""
        SELECT
            {select}
        FROM bronze.{quoted}
    """,
)

# Rows outside this calendar are quarantined. With no end, it runs through today.
project = lh.Project([table], {calendar}, timezone={zone!r})
'''


def draft_project(profile: Profile, path: Path, zone: str, today: date) -> str:
    """Return the Python source of a project that builds the profiled file without edits."""
    columns = [keeping_every_row(column, _type(column)) for column in profile.columns]
    names = by_plain_name(columns)
    schema = [
        f"{name!r}: pa.Column({_type(c)}{', nullable=True' if c.null_share else ''}),"
        for name, c in names.items()
    ]
    select = [f"deliveries.{identifier(c.name)} AS {identifier(name)}" for name, c in names.items()]
    partitioning, calendar = "grain=None", f'start="{today}"'
    if time := time_column(names):
        partitioning = f"partition_by={time!r}"
        calendar = 'start="{}", end="{}"'.format(*days_of(names[time]))
    name = source_name(path)
    in_python = [line.replace("\\", "\\\\").replace('"""', '\\"\\"\\"') for line in select]
    return _PROJECT.format(
        name=name,
        quoted=f"{identifier(name)} AS deliveries",
        delivered=("\n" + " " * 8).join(map(_delivered, columns)),
        settings="".join(f"\n    {line}" for line in _settings(profile)),
        schema=("\n" + " " * 12).join(schema),
        select=(",\n" + " " * 12).join(in_python),
        partitioning=partitioning,
        calendar=calendar,
        zone=zone,
    )


def _delivered(column: ColumnProfile) -> str:
    """Return a column's line in the source's `columns`."""
    aliases = [column.delivered_as] if column.delivered_as else []
    options = {"aliases": aliases, "nulls": column.nulls}
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    kind = f"lh.Column({_type(column)}{given})" if given else _type(column)
    return f"{column.name!r}: {kind}," + (f"  # {column.remark}" if column.remark else "")


def _settings(profile: Profile) -> list[str]:
    """Return the source's lines after its columns: what to check, and the settings it needs."""
    notes = (f"# In this file, {' '.join(note.split())}." for note in profile.notes)
    return [*notes, *(f"{name}={value!r}," for name, value in profile.settings.items())]


def _type(column: ColumnProfile) -> str:
    return _PYTHON_TYPES.get(column.type) or f"pl.{column.type}"
