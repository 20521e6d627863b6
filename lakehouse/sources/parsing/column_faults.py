"""Telling a delivery that has a bad column from one that has some bad values."""

import re
from collections import Counter

import polars as pl

from lakehouse.sources.parsing.numbers import TOO_LARGE
from lakehouse.sources.parsing.times import states_zone
from lakehouse.tables.languages import COMMON_LANGUAGES, english_names
from lakehouse.tables.source import Source
from lakehouse.tables.types import leaves_of

AMBIGUOUS_VALUE = "could be read two ways"
_ENOUGH_TO_BLAME_THE_COLUMN = 3


class ColumnFaults:
    """Counts the values that do and do not convert, by delivery and column."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._converted: Counter[tuple[str, str]] = Counter()
        self._failed: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], tuple[int, str, str]] = {}
        self.problems: set[str] = set()  # each kind that any value had

    def count_converted(self, delivery: str, column: str, values: int) -> None:
        self._converted[delivery, column] += values

    def count(self, column: str, cells: pl.DataFrame) -> None:
        """Count cells, each with its `_delivery`, `_line`, `text`, and `value` or `problem`."""
        totals = cells.group_by("_delivery").agg(pl.col("value", "problem").count())
        for delivery, converted, failed in totals.rows():
            self._converted[delivery, column] += converted
            self._failed[delivery, column] += failed
        failures = cells.drop_nulls("problem").select("_delivery", "_line", "text", "problem")
        firsts = failures.unique(["_delivery", "problem"], keep="first", maintain_order=True)
        for delivery, line, text, problem in firsts.rows():
            self.problems.add(problem)
            known = self._examples.get((delivery, column))
            if known is None or (problem == AMBIGUOUS_VALUE and known[2] != AMBIGUOUS_VALUE):
                self._examples[delivery, column] = line, text, problem

    def by_delivery(self) -> dict[str, str]:
        """Return what is wrong with a whole column of each delivery, and the fix."""
        found, name = {}, self._source.name
        for (delivery, column), (_, _, problem) in self._examples.items():
            example = f"{column} {self.example(delivery, column)}"
            many_failed = self._failed[delivery, column] >= _ENOUGH_TO_BLAME_THE_COLUMN
            if problem.endswith(AMBIGUOUS_VALUE):
                found[delivery] = f"{example}. Set {self.setting(column)} on {name}"
            elif many_failed and not self._converted[delivery, column]:
                fix = "" if ". " in problem else f". {self._fix(delivery, column)} on {name}"
                found.setdefault(delivery, f"no value of {column} converts: {example}{fix}")
        return found

    def example(self, delivery: str, column: str) -> str:
        """Describe one value that did not convert, an ambiguous one if there is any."""
        line, text, problem = self._examples[delivery, column]
        return f"on line {line} is {text[:40]!r}, which {problem}"

    def setting(self, column: str) -> str:
        """Name the setting that says how to read a column's ambiguous values."""
        is_number = not any(kind.is_temporal() for kind in leaves_of(self._source.types[column]))
        return "decimal='.' or ','" if is_number else "dates='day-first' or 'month-first'"

    def _fix(self, delivery: str, column: str) -> str:
        if self._source.types[column] not in (pl.Date, pl.Datetime):
            return "Change its type or nulls"
        words = set(re.findall(r"[^\W\d]{3,}", self._examples[delivery, column][1].lower()))
        is_english = not words or self._source.language or words & english_names("en").keys()
        known = (code for code in COMMON_LANGUAGES if words & english_names(code).keys())
        language = None if is_english else next(known, None)
        return f"Set language={language!r}" if language else "Change its type, format or nulls"


def with_advice(problem: pl.Series, text: pl.Series, name: str, source: Source) -> pl.Series:
    """Return a column's problems, naming the setting that would fix each where there is one."""
    column, kind = source.described[name], source.types[name]
    if kind.is_numeric() and not column.percent:
        is_percentage = text.str.contains(r"[0-9]\s?%\s*$") & problem.is_not_null()
        problem = problem.set(is_percentage, "is a percentage. Set percent='fraction' or 'number'")
    if column.type == pl.UInt64:
        advice = "is too large, since UInt64 is kept as Int64. Declare pl.Decimal(20, 0)"
        problem = problem.replace(TOO_LARGE, advice)
    if column.format and states_zone(column.format):
        has_name = (
            text.str.contains("[A-Z]{3,5}") & ~text.str.contains("UTC|GMT") & problem.is_not_null()
        )
        advice = (
            "has a zone that %Z cannot be sure of. It takes UTC, a name like Europe/Paris, and the "
            "project's own abbreviations. Declare it as str, and convert it in the query"
        )
        problem = problem.set(has_name, advice)
    return problem
