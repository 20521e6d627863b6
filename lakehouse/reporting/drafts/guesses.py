"""What any draft guesses from a profile: names, and the column to partition by."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from lakehouse.reporting.profile import ColumnProfile

_YEARS = range(1900, 2200)  # of a column to partition by
_MAX_DAYS = 20 * 365


def by_plain_name(columns: Iterable[ColumnProfile]) -> dict[str, ColumnProfile]:
    """Return the columns under names that are in snake case, and differ."""
    names: dict[str, ColumnProfile] = {}
    for position, column in enumerate(columns, start=1):
        name = _column_name(column.name) or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = column
    return names


def keeping_every_row(column: ColumnProfile, type_name: str) -> ColumnProfile:
    """Return a column as text if any of its values would be quarantined otherwise."""
    if not column.misfits:
        return column
    remark = f"All but {column.misfits} of its values fit {type_name}."
    return replace(column, type="String", nulls=[], remark=remark)


def time_column(columns: Mapping[str, ColumnProfile]) -> str | None:
    """Return the first column that every row has a likely time in."""
    return next((name for name, column in columns.items() if _can_partition(column)), None)


def days_of(column: ColumnProfile) -> tuple[date, date]:
    """Return the first and the last day in a column of dates or times."""
    first, last = (v.date() if isinstance(v, datetime) else v for v in (column.min, column.max))
    return first, last


def _can_partition(column: ColumnProfile) -> bool:
    if column.type not in ("Date", "Datetime") or column.null_share:
        return False
    first, last = days_of(column)
    return first.year in _YEARS and (last - first).days < _MAX_DAYS


def source_name(path: Path) -> str:
    """Return a file's name without its date or number, or else the name of its folder."""
    stem = path.name.partition(".")[0]
    stem = re.sub(r"^part-.*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "", stem)  # as Spark has
    stem = re.sub(r"[0-9][0-9T:._-]*", "_", stem)
    return snake_case(stem) or snake_case(source_folder(path).name) or "deliveries"


def source_folder(path: Path) -> Path:
    """Return the nearest folder above a file that is not named for a date or a Hive partition."""
    folders = path.absolute().parents
    return next(each for each in folders if not re.fullmatch(r"[\d_-]+|.*=.*", each.name))


def snake_case(name: str) -> str:
    """Return a name that a table may have."""
    return "_".join(re.findall(r"[a-z0-9]+", _column_name(name))).lstrip("0123456789_")


def _column_name(name: str) -> str:
    """Return a name in snake case, without accents. It keeps its digits, and any other script."""
    composed = unicodedata.normalize("NFKC", name)
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", "".join(map(_plain_letter, composed)))
    return "_".join(spaced.casefold().split())


def _plain_letter(letter: str) -> str:
    if unicodedata.category(letter)[0] not in "LMN":
        return " "
    base = unicodedata.normalize("NFD", letter)[0]
    return base if base.isascii() else letter
