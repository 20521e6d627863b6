"""Column-by-column summaries of rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Dialect

_COMMON = 3


@dataclass(frozen=True)
class ColumnProfile:
    """The type, range and most common values of one column."""

    name: str
    type: str
    null_share: float
    distinct: int
    min: Any
    max: Any
    common: list[tuple[Any, int]]
    misfits: int = 0  # values that are not of the type
    nulls: list[str] = field(default_factory=list)  # words that seem to mean no value
    remark: str = ""
    delivered_as: str = ""  # its name in the file, if bronze gives it another


@dataclass(frozen=True)
class Profile:
    """What `lakehouse profile` shows of a file or a table."""

    rows: int
    columns: list[ColumnProfile]
    unclear_rows: int = 0  # ragged or not valid
    is_partial: bool = False  # only the first rows of a large file
    dialect: Dialect | None = None
    notes: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)  # that a source needs for it


def profile_table(release: Release, table: str) -> Profile:
    """Summarise a table's published rows."""
    rows = release.table(table).rows(release.store)
    columns = [describe(name, rows.lazy().select(pl.nth(n))) for n, name in enumerate(rows.columns)]
    return Profile(rows.row_count, columns)


def describe(name: str, column: pl.LazyFrame) -> ColumnProfile:
    """Summarise a frame's one column."""
    (kind,) = column.collect_schema().dtypes()
    counts = column.select(value=pl.first()).group_by("value").len().collect(engine="streaming")
    total, present = int(counts["len"].sum()), counts.drop_nulls()
    is_ordered = not kind.is_nested()
    order = ["len", "value"] if is_ordered else ["len"]
    common = present.sort(order, descending=[by == "len" for by in order])
    return ColumnProfile(
        name,
        type="Datetime" if kind == pl.Datetime else re.sub(r"precision=|scale=", "", str(kind)),
        null_share=1 - int(present["len"].sum()) / total if total else 0.0,
        distinct=present.height,
        min=present["value"].min() if is_ordered else None,
        max=present["value"].max() if is_ordered else None,
        common=common.head(_COMMON).rows(),
    )
