"""A project file, drafted from a delivery's profile, that builds as it stands."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path

from lakehouse.quoting import identifier
from lakehouse.reporting.profile import ColumnProfile, Profile

_PYTHON_TYPES = {"String": "str", "Int64": "int", "Float64": "float", "Boolean": "bool"}
_PYTHON_TYPES |= {"Date": "date", "Datetime": "datetime"}
_MOST_UNTIMED = 0.01
_MOST_DAYS = 20 * 365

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
    }},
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
    names: dict[str, ColumnProfile] = {}
    for position, column in enumerate(profile.columns, start=1):
        name = _snake_case(column.name) or f"column_{position}"
        names[f"{name}_{position}" if name in names else name] = column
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
        delivered=_indented(map(_delivered, profile.columns), 8),
        schema=_indented(schema, 12),
        select=_indented((f"{line}," for line in in_python), 12).removesuffix(","),
        partitioning=partitioning,
        calendar=calendar,
        zone=zone,
    )


def _delivered(column: ColumnProfile) -> str:
    kind = f"lh.Column({_type(column)}, nulls={column.nulls!r})" if column.nulls else _type(column)
    return f"{column.name!r}: {kind}," + (f"  # {column.remark}" if column.remark else "")


def _type(column: ColumnProfile) -> str:
    return _PYTHON_TYPES.get(column.type) or f"pl.{column.type}"


def _can_partition(column: ColumnProfile) -> bool:
    if column.type not in ("Date", "Datetime") or column.null_share > _MOST_UNTIMED:
        return False
    return (_day(column.max) - _day(column.min)).days < _MOST_DAYS


def _day(value: date) -> date:
    return value.date() if isinstance(value, datetime) else value


def _source_name(path: Path) -> str:
    """The file's name without its date, or else its folder's."""
    stem = re.sub(r"[0-9][0-9T:._-]*", "", path.name.partition(".")[0])
    return _snake_case(stem) or _snake_case(path.absolute().parent.name) or "deliveries"


def _snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKD", name))
    return "_".join(
        re.findall(r"[a-z0-9]+", spaced.encode("ascii", "ignore").decode().lower())
    ).lstrip("0123456789_")


def _indented(lines: Iterable[str], spaces: int) -> str:
    return "\n".join(" " * spaces + line for line in lines)
