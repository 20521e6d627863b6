"""A first project file for a new source, generated from the profile of one delivery."""

import re
import unicodedata
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from lakehouse.quoting import identifier
from lakehouse.reporting.profile import ColumnProfile, Profile

_PYTHON_TYPES = {"String": "str", "Int64": "int", "Float64": "float", "Boolean": "bool"}
_PYTHON_TYPES |= {"Date": "date", "Datetime": "datetime"}
_YEARS = range(1900, 2200)  # of a column to partition by
_MAX_DAYS = 20 * 365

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
    names: dict[str, ColumnProfile] = {}
    columns = [_keeping_every_row(column) for column in profile.columns]
    for position, column in enumerate(columns, start=1):
        name = _snake_case(column.name) or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = column
    schema = [
        f"{name!r}: pa.Column({_type(c)}{', nullable=True' * bool(c.null_share)}),"
        for name, c in names.items()
    ]
    select = [f"deliveries.{identifier(c.name)} AS {identifier(name)}" for name, c in names.items()]
    partitioning, calendar = "grain=None", f'start="{today}"'
    if time := next((name for name, column in names.items() if _can_partition(column)), None):
        partitioning = f"partition_by={time!r}"
        calendar = f'start="{_day(names[time].min)}", end="{_day(names[time].max)}"'
    name = _source_name(path)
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


def _keeping_every_row(column: ColumnProfile) -> ColumnProfile:
    """Return a column as text if any of its values would be quarantined otherwise."""
    if not column.misfits:
        return column
    remark = f"All but {column.misfits} of its values fit {_type(column)}."
    return replace(column, type="String", nulls=[], remark=remark)


def _delivered(column: ColumnProfile) -> str:
    """Return a column's line in the source's `columns`."""
    options = {"aliases": [column.delivered_as] * bool(column.delivered_as), "nulls": column.nulls}
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    kind = f"lh.Column({_type(column)}{given})" if given else _type(column)
    return f"{column.name!r}: {kind}," + (f"  # {column.remark}" if column.remark else "")


def _settings(profile: Profile) -> list[str]:
    """Return the source's lines after its columns: what to check, and the settings it needs."""
    notes = (f"# In this file, {' '.join(note.split())}." for note in profile.notes)
    return [*notes, *(f"{name}={value!r}," for name, value in profile.settings.items())]


def _type(column: ColumnProfile) -> str:
    return _PYTHON_TYPES.get(column.type) or f"pl.{column.type}"


def _can_partition(column: ColumnProfile) -> bool:
    if column.type not in ("Date", "Datetime") or column.null_share:
        return False
    first, last = _day(column.min), _day(column.max)
    return first.year in _YEARS and (last - first).days < _MAX_DAYS


def _day(value: date) -> date:
    return value.date() if isinstance(value, datetime) else value


def _source_name(path: Path) -> str:
    """Return the file's name without its date, or else the name of its folder."""
    stem = re.sub(r"[0-9][0-9T:._-]*", "", path.name.partition(".")[0])
    return _snake_case(stem) or _snake_case(path.absolute().parent.name) or "deliveries"


def _snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKD", name))
    words = re.findall(r"[a-z0-9]+", spaced.encode("ascii", "ignore").decode().lower())
    return "_".join(words).lstrip("0123456789_")
