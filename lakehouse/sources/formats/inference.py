"""Inferring what `1.234` or `01/02/2011` means in one delivery, from the values around it."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from lakehouse.sources.chunk import PROBLEM, TYPED, frame_of
from lakehouse.sources.formats.survey import plain_patterns, plain_points
from lakehouse.sources.parsing import numbers, times
from lakehouse.sources.parsing.notation import Readings, Way
from lakehouse.sources.parsing.text import nulls_of, split_typed, tidy
from lakehouse.storage.records import Dialect
from lakehouse.tables.source import Source

_ANY_ZONE = ZoneInfo("UTC")  # a notation does not depend on it
_CLEAR_MAJORITY = 9  # a few strays are bad rows. More than that is a file that says two things


class Notation:
    """Works out how one delivery writes its numbers and times, from each of its chunks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._signs: dict[str, Counter[str]] = defaultdict(Counter)  # see `Readings.signs`
        self._currencies: dict[str, set[str]] = defaultdict(set)
        self._written: set[str] = set()  # columns with more than plain values
        self._are_epochs: set[str] = set()  # columns whose digits can be nothing else

    def add(self, rows: pa.Table) -> None:
        """Take in a chunk of bronze's rows."""
        if rows[PROBLEM].null_count < rows.num_rows:
            rows = rows.filter(rows[PROBLEM].is_null())
        names = set(rows.column_names)
        marks = rows[TYPED].unique().to_pylist() if TYPED in names else []
        typed = [json.loads(mark or "[]") for mark in marks]
        for name, pattern in plain_patterns(self._source).items():
            if name in names:
                self._add_column(self._untyped(rows, name, typed), name, pattern)

    def added_to(self, dialect: Dialect, point: str | None = None) -> Dialect:
        """Return a dialect with what was found. `point` is as in `Delivery.point`."""
        source = self._source
        decimal: dict[str, str] = {}
        dates: dict[str, str] = {}
        for name, way in _infer_ways(self._signs, point or _usual_point(dialect), source).items():
            is_number = source.types[name].is_numeric()
            if way == "numbered":
                if name in self._are_epochs:
                    dates[name] = way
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

    def _untyped(self, rows: pa.Table, name: str, typed: list[list[str]]) -> pa.Table:
        """Leave out a column's typed values. `typed` has each list of columns that a row marks."""
        if not any(name in columns for columns in typed):
            return rows
        if self._source.types[name].is_numeric() and all(name in columns for columns in typed):
            return rows[:0]
        text, _ = split_typed(frame_of(rows.select([name, TYPED])), name, self._source)
        return pa.table({name: text.to_arrow()})

    def _add_column(self, rows: pa.Table, name: str, pattern: str) -> None:
        text, points = rows[name], plain_points(rows, name, pattern)
        if points is None:
            self._add_written(name, pl.Series("text", text))
        else:
            self._signs[name]["first"] += points
            self._signs[name]["either"] += len(text) - text.null_count - points

    def _add_written(self, name: str, text: pl.Series) -> None:
        self._written.add(name)
        text = tidy(text, nulls_of(name, self._source)).drop_nulls()
        counts = text.value_counts()
        readings = Readings.of(counts["text"], name, self._source, _ANY_ZONE)
        signs = readings.signs().with_columns(counts["count"]).drop_nulls("sign")
        self._signs[name].update(dict(signs.group_by("sign").agg(pl.sum("count")).rows()))
        if self._source.types[name].is_numeric():
            declared = self._source.described[name]
            found = signs.select(numbers.currencies(pl.col("text"), declared)).to_series()
            accepted = {*found.drop_nulls().unique()}
            if declared.currency:
                accepted &= {*declared.currency}
            self._currencies[name] |= accepted
        else:
            digits = signs.filter(sign="numbered")["text"]
            if len(digits) and not times.could_be_written(digits):
                self._are_epochs.add(name)


def _usual_point(dialect: Dialect) -> str:
    """Return how sure it is that the dot in `1.234` is a decimal point, in a kind of file."""
    if dialect.format != "csv":
        return "always"
    return "unsure" if dialect.separator == ";" else "usually"


def _infer_ways(
    signs: Mapping[str, Counter[str]], point: str, source: Source
) -> dict[str, Way | None]:
    """Return the way to read each column of one delivery, or None where it is unclear.

    `signs` counts each column's values by their sign: see `Readings.signs`.
    """
    ways: dict[str, Way | None] = {}
    of_kind = {True: Counter[str](), False: Counter[str]()}  # all numbers' signs, and all times'
    for column, own in signs.items():
        for sign in ("first", "second"):
            of_kind[source.types[column].is_numeric()][sign] += own[sign]
    for column, own in signs.items():
        is_number = source.types[column].is_numeric()
        if own["numbered"] > own["first"] + own["second"] + own["either"] + own["dotted"]:
            ways[column] = "numbered"
            continue
        evidence = own if own["first"] or own["second"] else of_kind[is_number]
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
