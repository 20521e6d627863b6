"""A folder of SQL and YAML that builds a user's own files as it stands."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
import yaml

from lakehouse.errors import UsageError
from lakehouse.quoting import identifier
from lakehouse.reporting.drafts.guesses import (
    by_plain_name,
    days_of,
    keeping_every_row,
    time_column,
)
from lakehouse.reporting.drafts.sources import by_source, files_in, profile_source
from lakehouse.reporting.profile import ColumnProfile, Profile
from lakehouse.storage.io.connection import Connection

_TYPE_NAMES = {
    "String": "text",
    "Int64": "bigint",
    "Int32": "int32",
    "Int16": "smallint",
    "Int8": "tinyint",
    "Float64": "double",
    "Float32": "real",
    "Datetime": "timestamp",
}
_CASTS = {"Time": "{}::VARCHAR", "Binary": "hex({})", "Duration": "epoch({})"}  # no table has them
_MAX_DAYS = 3 * 366  # by which a table is partitioned, before it goes by month
_STILL_ARRIVING = 366  # days since the last row, within which the calendar has no end


@dataclass
class Draft:
    """A project's files, the user's files to land in it, and what to tell the user."""

    files: dict[str, str] = field(default_factory=dict)  # by path in the project
    deliveries: dict[str, Path] = field(default_factory=dict)  # by path in the landing folder
    notes: list[str] = field(default_factory=list)


def draft_folder(paths: Sequence[Path], zone: str, today: date) -> Draft:
    """Return a project with a source, a silver table and a gold one for each kind of file."""
    files, others = files_in(paths)
    if not files:
        raise UsageError("There is no CSV, JSON, Parquet or Excel file there.")
    draft = Draft(notes=[f"Left out {path}, which is not data." for path in others])
    days: list[date] = []
    keywords = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
    reserved = {word for (word,) in Connection(zone).rows(keywords)}
    for name, own in by_source(files).items():
        tables = _Tables(name, profile_source(own, ZoneInfo(zone)), reserved)
        draft.deliveries |= {f"{name}/{delivery}": path for delivery, path in own.items()}
        draft.files |= dict(tables.files())
        draft.notes += tables.notes
        days += tables.days
    draft.files["lakehouse.yaml"] = _settings(days or [today], zone, today)
    return draft


def _settings(days: list[date], zone: str, today: date) -> str:
    is_open = 0 <= (today - max(days)).days <= _STILL_ARRIVING
    return _lines(
        _modeline("project", ""),
        "# Rows outside this calendar are quarantined. With no end, it runs through today.",
        f"start: {min(days)}",
        *([] if is_open else [f"end: {max(days)}"]),
        f"timezone: {zone}",
    )


class _Tables:
    """One source's bronze, silver and gold."""

    def __init__(self, name: str, profile: Profile, reserved: set[str]) -> None:
        self.name, self._profile, self._reserved = name, profile, reserved
        self._columns = by_plain_name(keeping_every_row(c, _type(c)) for c in profile.columns)
        self._time = time_column(self._columns)
        self.days = days_of(self._columns[self._time]) if self._time else ()
        is_long = self.days and (self.days[1] - self.days[0]).days > _MAX_DAYS
        self._grain = "month" if is_long else "day"

    @property
    def notes(self) -> list[str]:
        remarks = ((c.name, c.remark) for c in self._columns.values() if c.remark)
        return [f"bronze.{self.name} has {name!r} as text. {remark}" for name, remark in remarks]

    def files(self) -> Iterator[tuple[str, str]]:
        yield f"bronze/{self.name}.yaml", _lines(*self._bronze())
        yield f"silver/{self.name}.sql", _lines(*self._silver())
        yield f"silver/{self.name}.yaml", _lines(*self._silver_settings())
        gold = f"gold/{self.name}_{f'by_{self._grain}' if self._time else 'count'}"
        yield f"{gold}.sql", _lines(*self._gold())
        totals = "{sum(records): count(*)}"
        check = f"  reconcile: {{table: silver.{self.name}, totals: {totals}, tolerance: 0}}"
        yield f"{gold}.yaml", _lines(_modeline("table"), "contract:", check)

    def _bronze(self) -> Iterator[str]:
        yield _modeline("source")
        yield f"# The files in data/landing/{self.name}/. Each type is a guess, so check it."
        yield from (f"# In a file, {' '.join(note.split())}." for note in self._profile.notes)
        yield "cadence: null # how often files come, such as 1d. Later ones then warn"
        yield from (f"{name}: {_inline(value)}" for name, value in self._profile.settings.items())
        yield "columns:"
        for column in self._columns.values():
            kind = _type(column)
            aliases = [column.delivered_as] if column.delivered_as else []
            options = {"aliases": aliases, "nulls": column.nulls, "optional": column.is_optional}
            given = {name: value for name, value in options.items() if value}
            value = _inline({"type": kind, **given}) if given else _alone(kind)
            remark = f" # {' '.join(column.remark.split())}" if column.remark else ""
            yield f"  {_inline(column.name)}: {value}{remark}"

    def _silver(self) -> Iterator[str]:
        selected = []
        for name, column in self._columns.items():
            cast = _CASTS.get(column.type.partition("(")[0], "{}")
            value = cast.format(self._quoted(column.name))
            selected.append(
                value if value == self._quoted(name) else f"{value} AS {self._quoted(name)}"
            )
        yield "SELECT"
        yield ",\n".join(f"    {each}" for each in selected)
        yield f"FROM bronze.{self._quoted(self.name)}"

    def _silver_settings(self) -> Iterator[str]:
        yield _modeline("table")
        yield "# key: [id] # with a key, a later version of a row replaces the earlier one"
        yield f"grain: {self._grain if self._time else 'null'}"
        if self._time:
            yield f"partition_by: {_inline(self._time)}"

    def _gold(self) -> Iterator[str]:
        period = ""
        if self._time:
            period = (
                f"date_trunc('{self._grain}', {self._quoted(self._time)})::DATE AS {self._grain}, "
            )
        yield f"SELECT {period}count(*) AS records"
        yield f"FROM silver.{self._quoted(self.name)}"
        if period:
            yield "GROUP BY ALL"

    def _quoted(self, name: str) -> str:
        is_bare = name.isascii() and name.isidentifier() and name.lower() not in self._reserved
        return name if is_bare else identifier(name)


def _nested_type(kind: Any) -> str:
    if kind == pl.Map:
        return f"map(text, {_nested_type(kind.value)})"
    if kind == pl.List:
        return f"{_nested_type(kind.inner)}[]"
    if kind == pl.Struct:
        names = (n if re.fullmatch(r"\w+", n) else identifier(n) for n in kind.to_schema())
        types = (_nested_type(each.dtype) for each in kind.fields)
        return f"struct({', '.join(map('{} {}'.format, names, types))})"
    if kind == pl.Decimal:
        return f"decimal({kind.precision}, {kind.scale})"
    name = "String" if kind == pl.Null else str(kind.base_type())
    return _TYPE_NAMES.get(name, name.lower())


def _type(column: ColumnProfile) -> str:
    if column.nested is not None:
        return _nested_type(column.nested)
    other = {"Binary": "blob", "Duration": "interval"}.get(column.type.partition("(")[0])
    return other or _TYPE_NAMES.get(column.type) or column.type.lower()


def _inline(value: object) -> str:
    """Return a value as YAML on one line."""
    if isinstance(value, str) and not value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=10**6
    )
    return text.strip()[1:-1]


def _alone(type_name: str) -> str:
    """Return a type as YAML outside braces, where only a quoted field name can upset it."""
    return _inline(type_name) if '"' in type_name else type_name


def _modeline(kind: str, up: str = "../") -> str:
    return f"# yaml-language-server: $schema={up}.schemas/{kind}.json"


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
