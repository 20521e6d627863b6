"""Inferring what `1.234` or `01/02/2011` means in one delivery, from the values around it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl

from lakehouse.sources.parsing import numbers, times
from lakehouse.tables.source import NUMBERED_TIMES, Source

# "first" is a decimal point, or the day before the month. "second" is the other way.
Way = Literal["first", "second", "numbered"]

_DECLARED: dict[str | None, Way] = {
    ".": "first",
    ",": "second",
    "day-first": "first",
    "month-first": "second",
}
_CLEAR_MAJORITY = 9  # a few strays are bad rows. More than that is a file that says two things


@dataclass(frozen=True)
class Readings:
    """A column's distinct texts, each with what it means in each way, or null."""

    table: pl.DataFrame  # text, first, second, numbered
    is_ambiguous = (pl.col("first") != pl.col("second")).fill_null(False)

    @classmethod
    def of(cls, texts: pl.Series, column: str, source: Source) -> "Readings":
        """Parse a column's distinct texts in each way."""
        table = texts.to_frame("text").with_columns(numbered=pl.lit(None, pl.String))
        form = source.described[column].format
        if source.types[column].is_numeric():
            first, second = numbers.readings(pl.col("text"))
            return cls(table.with_columns(first=first, second=second))
        if form:
            parse = times.numbered if form in NUMBERED_TIMES else times.formatted
            plain = parse(texts, form)
            return cls(table.with_columns(first=plain, second=plain))
        written = texts
        if source.dates == "month-first":  # even with dots, which otherwise put the day first
            written = texts.str.replace(r"^([0-9]{1,2})\. ?([0-9]{1,2})\. ?", "$1/$2/")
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


def declared_way(column: str, source: Source) -> Way | None:
    """Return the way that the source's `decimal=` or `dates=` sets for a column, if any."""
    return _DECLARED.get(source.decimal if source.types[column].is_numeric() else source.dates)


def infer_format(
    signs: Mapping[str, Counter[str]], point: str, source: Source
) -> dict[str, Way | None]:
    """Return the way to read each column of one delivery, or None where it is unclear.

    `signs` counts each column's values by their sign: see `Readings.signs`.
    """
    ways: dict[str, Way | None] = {}
    for column, own in signs.items():
        is_number = source.types[column].is_numeric()
        if own["numbered"] > own["first"] + own["second"] + own["either"] + own["dotted"]:
            ways[column] = "numbered"
            continue
        kin = (c for name, c in signs.items() if source.types[name].is_numeric() == is_number)
        evidence = own if own["first"] or own["second"] else sum(kin, Counter())
        first, second = evidence["first"], evidence["second"]
        if is_number and point != "unsure":
            first += own["dotted"]
        has_sure_points = is_number and point == "always" and own["dotted"]
        if first > second * _CLEAR_MAJORITY:
            ways[column] = "first"
        elif second > first * _CLEAR_MAJORITY and not has_sure_points:
            ways[column] = "second"
        else:
            ways[column] = None
    return ways
