"""Column-by-column summaries of a file or a table."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.errors import UsageError
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import LINE, PROBLEM, Names
from lakehouse.sources.formats.reader import read_delivery
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.parsing.column_faults import AMBIGUOUS_VALUE
from lakehouse.sources.parsing.numbers import TOO_LARGE, too_precise
from lakehouse.sources.parsing.times import HAS_TIME_OF_DAY
from lakehouse.sources.parsing.values import Converter, tidy
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.source import Source

_MAX_CELLS = 20_000_000
_NULL_WORDS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "-", r"\N"]
_TRUTH_WORDS = ["true", "false", "yes", "no"]
_MAX_PLACES = 4  # more than money has
_MAX_MISFIT_SHARE = 0.01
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


@dataclass(frozen=True)
class Profile:
    """What `lakehouse profile` shows of a file or a table."""

    rows: int
    columns: list[ColumnProfile]
    unclear_rows: int = 0  # ragged or not valid
    is_partial: bool = False  # only the first rows of a large file


def profile_table(release: Release, table: str) -> Profile:
    """Summarise a table's published rows."""
    rows = release.table(table).rows(release.store)
    columns = [_describe(rows.lazy().select(name)) for name in rows.columns]
    return Profile(rows.row_count, columns)


def profile_file(path: Path, zone: ZoneInfo) -> Profile:
    """Summarise a file, inferring each column's type. Only the start of a large file is read."""
    reading = Reading(Names(Source("bronze.file", columns={})))
    chunks, cells = [], 0
    try:
        for chunk in read_delivery(path, path.name, reading):
            chunks.append(chunk)
            if (cells := cells + chunk.height * chunk.width) >= _MAX_CELLS:
                break
    except UnreadableError as error:
        raise UsageError(f"{path} cannot be read: {error}.") from error
    if not chunks:
        raise UsageError(f"{path} has no rows to profile.")
    everything = pl.concat(chunks, how="diagonal")
    rows = everything.filter(pl.col(PROBLEM).is_null())
    names = [name for name in rows.columns if not name.startswith("_")]
    columns = [_infer(rows[name], rows[LINE], reading.point, zone) for name in names]
    return Profile(everything.height, columns, everything.height - rows.height, cells >= _MAX_CELLS)


def _infer(column: pl.Series, lines: pl.Series, point: str, zone: ZoneInfo) -> ColumnProfile:
    """Profile a text column as the first type that a build could convert nearly all of it to."""
    text = tidy(column, ())
    words = [word for word in _NULL_WORDS if word in text]
    values, remark = text.replace(words, None).drop_nulls(), ""
    cells = pl.DataFrame({"value": text, LINE: lines}).with_columns(
        _delivery=pl.lit(""), **{PROBLEM: pl.lit(None, pl.String)}
    )
    for kind in _candidates(values):
        source = Source("bronze.file", columns={"value": kind}, nulls=words)
        converter = Converter(source, zone, {"": point}, lambda: [cells])
        typed = converter.typed(cells)
        faults, misfits = converter.faults, typed[PROBLEM].count()
        if AMBIGUOUS_VALUE in faults.problems:
            example, setting = faults.example("", "value"), faults.setting("value")
            remark = f"The value {example}. Set {setting}, then its type."
            break
        is_too_narrow = faults.problems & {too_precise(kind), HAS_TIME_OF_DAY, TOO_LARGE}
        if misfits <= _MAX_MISFIT_SHARE * len(values) and not is_too_narrow:
            found = _describe(typed.lazy().select(pl.col("value").alias(column.name)))
            return replace(found, misfits=misfits, nulls=words)
    return replace(_describe(text.to_frame().lazy()), remark=remark)


def _candidates(values: pl.Series) -> list[pl.DataType]:
    """Return the types to try for some text values, likeliest first."""
    if values.is_empty():
        return []
    if values.str.to_lowercase().is_in(_TRUTH_WORDS).all():
        return [pl.Boolean()]
    times = [pl.Date(), pl.Datetime()]
    if values.str.contains("^0[0-9]+$|^[0-9]{16,}$|^[A-Za-z][0-9]+$|^[0-9]+[A-Za-z]$").any():
        return []  # codes, though some look like numbers
    decimals = [pl.Decimal(18, places) for places in range(2, _MAX_PLACES + 1)]
    looks_like_time = values.str.contains("[0-9][-/:][0-9]|[A-Za-z]{3}|[.].*[.]").mean()
    numbers = [pl.Int64(), *decimals, pl.Float64()]
    return [*times, *numbers] if looks_like_time == 1 else [*numbers, *times]


def _describe(column: pl.LazyFrame) -> ColumnProfile:
    ((name, kind),) = column.collect_schema().items()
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
