"""The ways to read a text like `1.234` or `01/02/2011`, and which of them a delivery uses."""

from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.sources.parsing import numbers, times
from lakehouse.storage.records import Dialect
from lakehouse.tables.source import NUMBERED_TIMES, Source

# "first" is a decimal point, or the day before the month. "second" is the other way.
Way = Literal["first", "second", "numbered"]

_WAYS: dict[str | None, Way] = {
    "numbered": "numbered",
    ".": "first",
    ",": "second",
    "day-first": "first",
    "month-first": "second",
}


@dataclass(frozen=True)
class Readings:
    """A column's distinct texts, each with what it means in each way, or null."""

    table: pl.DataFrame  # text, first, second, numbered
    is_ambiguous = (pl.col("first") != pl.col("second")).fill_null(False)

    @classmethod
    def of(cls, texts: pl.Series, name: str, source: Source, zone: ZoneInfo) -> "Readings":
        """Parse a column's distinct texts in each way."""
        table = texts.to_frame("text").with_columns(numbered=pl.lit(None, pl.String))
        declared = source.described[name]
        if source.types[name].is_numeric():
            first, second = numbers.readings(pl.col("text"), declared)
            return cls(table.with_columns(first=first, second=second))
        written = times.in_english(texts, source.language) if source.language else texts
        if form := declared.format:
            is_numbered = form in NUMBERED_TIMES
            plain = (
                times.numbered(texts, form) if is_numbered else times.formatted(written, form, zone)
            )
            return cls(table.with_columns(first=plain, second=plain))
        if source.dates == "month-first":  # even with dots, which otherwise put the day first
            written = written.str.replace(r"^([0-9]{1,2})\. ?([0-9]{1,2})\. ?", "$1/$2/")
        day_first, month_first = times.readings(written)
        table = table.with_columns(first=day_first, second=month_first)
        if day_first.has_nulls():
            table = table.with_columns(numbered=times.numbered(texts, None))
        return cls(table)

    @property
    def is_plain(self) -> bool:
        """Whether each text has one meaning, whatever else its delivery holds."""
        return self.table.filter(self.is_ambiguous | pl.col("numbered").is_not_null()).is_empty()

    def signs(self) -> pl.DataFrame:
        """Return each text with its `sign`: what it shows about how its delivery is written."""
        has_first, has_second = pl.col("first").is_not_null(), pl.col("second").is_not_null()
        conditions = {  # the first that holds is the sign
            "dotted": self.is_ambiguous & pl.col("text").str.contains(".", literal=True),
            "either": has_first & has_second,
            "first": has_first,
            "second": has_second,
            "numbered": pl.col("numbered").is_not_null(),
        }
        signs = (pl.when(holds).then(pl.lit(sign)) for sign, holds in conditions.items())
        return self.table.select("text", sign=pl.coalesce(signs))


def way_of(name: str, source: Source, dialect: Dialect) -> Way | None:
    """Return the way to read a column of a delivery, or None if nothing shows it."""
    is_number = source.types[name].is_numeric()
    found = (dialect.decimal if is_number else dialect.dates).get(name)
    declared = source.decimal if is_number else source.dates
    return _WAYS.get(found if found == "numbered" else declared or found)
