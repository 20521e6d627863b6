"""Column-by-column summaries of rows."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lakehouse.contracts.masking import MASK
from lakehouse.settings import read_settings
from lakehouse.storage.data.sizes import batch_bytes, whole_or_stream
from lakehouse.storage.data.spill import hash_of_columns, in_shares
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
    is_optional: bool = False  # some of a source's files lack it
    nested: Any = None  # the type of the lists or maps that its text stands for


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
    rows, limit = release.table(table).rows(release.store), batch_bytes(read_settings().memory)
    pieces = list(rows.pieces(limit)) or [rows.lazy()]
    columns = []
    for n, (name, kind) in enumerate(rows.columns.items()):
        counts = (_counts(piece.select(pl.nth(n))) for piece in pieces)
        found = whole_or_stream(counts, 4 * limit)  # one column is a small part of a row
        count = 1 if isinstance(found, list) else 1 + rows.memory // (4 * limit)
        shares = in_shares([found], hash_of_columns(["value"]), count)
        added = (share.group_by("value").agg(pl.sum("len")) for (share,) in shares)
        columns.append(_describe(name, kind, added))
    hidden = release.hidden_columns(table)
    return Profile(rows.row_count, [_masked(c) if c.name in hidden else c for c in columns])


def _masked(column: ColumnProfile) -> ColumnProfile:
    common = [(MASK, count) for _, count in column.common]
    return dataclasses.replace(column, min=MASK, max=MASK, common=common)


def describe(name: str, column: pl.LazyFrame) -> ColumnProfile:
    """Summarise a frame's one column."""
    (kind,) = column.collect_schema().dtypes()
    return _describe(name, kind, [_counts(column)])


def _counts(column: pl.LazyFrame) -> pl.DataFrame:
    counted = column.select(value=pl.first()).group_by("value").agg(pl.len().cast(pl.Int64))
    return counted.collect(engine="streaming")


def _describe(name: str, kind: pl.DataType, shares: Iterable[pl.DataFrame]) -> ColumnProfile:
    """Summarise a column from its values' counts, which come in shares that have none in common."""
    is_ordered = not kind.is_nested()
    order = ["len", "value"] if is_ordered else ["len"]
    value = pl.col("value")

    def most_common(counts: pl.DataFrame) -> pl.DataFrame:
        return counts.sort(order, descending=[by == "len" for by in order]).head(_COMMON)

    total = filled = distinct = 0
    notable = []  # of each share: its most common values, its least and its greatest
    for counts in shares:
        present = counts.drop_nulls()
        total += int(counts["len"].sum())
        filled += int(present["len"].sum())
        distinct += present.height
        is_end = (value == value.min()) | (value == value.max()) if is_ordered else False
        kept = pl.concat([most_common(present), present.filter(is_end)]).unique()
        notable.append(pl.read_ipc(kept.write_ipc(None).getvalue()))  # a view would keep them all
    found = pl.concat(notable)
    return ColumnProfile(
        name,
        type="Datetime" if kind == pl.Datetime else re.sub(r"precision=|scale=", "", str(kind)),
        null_share=1 - filled / total if total else 0.0,
        distinct=distinct,
        min=found["value"].min() if is_ordered else None,
        max=found["value"].max() if is_ordered else None,
        common=most_common(found).rows(),
    )
