"""Inferring what `1.234` or `01/02/2011` means in one delivery, from the values around it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl
from msgspec.structs import replace

from lakehouse.sources.chunk import PROBLEM
from lakehouse.sources.parsing import numbers, times
from lakehouse.sources.parsing.text import nulls_of, split_typed, tidy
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
# Most columns have only these, which need no second reading.
_PLAIN_NUMBER = r"^-?(?:[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?|0\.[0-9]+)$"
_PLAIN_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ANY_ZONE = ZoneInfo("UTC")  # a notation does not depend on it
_CLEAR_MAJORITY = 9  # a few strays are bad rows. More than that is a file that says two things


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


class Notation:
    """Works out how one delivery writes its numbers and times, from each of its chunks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._signs: dict[str, Counter[str]] = defaultdict(Counter)  # see `Readings.signs`
        self._currencies: dict[str, set[str]] = defaultdict(set)
        self._written: set[str] = set()  # columns with more than plain values
        self._are_epochs: set[str] = set()  # columns whose digits can be nothing else

    def add(self, rows: pl.DataFrame) -> None:
        """Take in a chunk of bronze's rows."""
        source, texts, summaries = self._source, dict[str, pl.Series](), list[pl.Expr]()
        rows = rows.filter(pl.col(PROBLEM).is_null()) if rows[PROBLEM].count() else rows
        for name, kind in source.types.items():
            if name in rows and (kind.is_numeric() or kind in (pl.Date, pl.Datetime)):
                summaries += _summary(len(texts), is_number=kind.is_numeric())
                texts[name] = split_typed(rows, name, source)[0]
        found = iter(pl.DataFrame(texts).select(summaries).row(0) if texts else ())
        for (name, text), is_plain, points in zip(texts.items(), found, found, strict=True):
            if is_plain:
                self._signs[name].update(first=points, either=text.count() - points)
            else:
                self._add_written(name, tidy(text, nulls_of(name, source)).drop_nulls())

    def added_to(self, dialect: Dialect, point: str | None = None) -> Dialect:
        """Return a dialect with what was found. `point` is as in `Delivery.point`."""
        source, decimal, dates = self._source, dict[str, str](), dict[str, str]()
        usual = (
            "always"
            if dialect.format != "csv"
            else "unsure"
            if dialect.separator == ";"
            else "usually"
        )
        for name, way in _infer_ways(self._signs, point or usual, source).items():
            is_number = source.types[name].is_numeric()
            if way == "numbered":
                dates |= {name: way} if name in self._are_epochs else {}
            elif not (self._signs[name]["first"] or name in self._written):
                continue  # no way would change it
            elif way and is_number:
                decimal[name] = source.decimal or ("." if way == "first" else ",")
            elif way:
                dates[name] = source.dates or ("day-first" if way == "first" else "month-first")
        currencies = {
            name: tuple(sorted(found)) for name, found in self._currencies.items() if found
        }
        return replace(dialect, decimal=decimal, dates=dates, currencies=currencies)

    def _add_written(self, name: str, text: pl.Series) -> None:
        self._written.add(name)
        counts, declared = text.value_counts(), self._source.described[name]
        readings = Readings.of(counts["text"], name, self._source, _ANY_ZONE)
        signs = readings.signs().with_columns(counts["count"]).drop_nulls("sign")
        self._signs[name].update(dict(signs.group_by("sign").agg(pl.sum("count")).rows()))
        if self._source.types[name].is_numeric():
            found = signs.select(numbers.currencies(pl.col("text"), declared)).to_series()
            accepted = {*found.drop_nulls().unique()}
            self._currencies[name] |= (
                accepted & {*declared.currency} if declared.currency else accepted
            )
        elif len(digits := signs.filter(sign="numbered")["text"]) and not times.could_be_written(
            digits
        ):
            self._are_epochs.add(name)


@cache
def _summary(position: int, *, is_number: bool) -> tuple[pl.Expr, pl.Expr]:
    """Return whether a column has only plain values, and how many have a point."""
    text = pl.nth(position)
    is_plain = text.unique().str.contains(_PLAIN_NUMBER if is_number else _PLAIN_TIME).all()
    points = text.str.contains(".", literal=True).sum() * is_number
    return is_plain.alias(f"plain {position}"), points.alias(f"points {position}")


def _infer_ways(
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
