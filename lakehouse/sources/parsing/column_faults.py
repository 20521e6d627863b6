"""Telling a delivery that has a bad column from one that has some bad values."""

from collections import Counter

import polars as pl

from lakehouse.tables.source import Source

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
            if problem == AMBIGUOUS_VALUE:
                found[delivery] = f"{example}. Set {self.setting(column)} on {name}"
            elif many_failed and not self._converted[delivery, column]:
                fix = f"Change its type, format or nulls on {name}"
                found.setdefault(delivery, f"no value of {column} converts: {example}. {fix}")
        return found

    def example(self, delivery: str, column: str) -> str:
        """Describe one value that did not convert, an ambiguous one if there is any."""
        line, text, problem = self._examples[delivery, column]
        return f"on line {line} is {text[:40]!r}, which {problem}"

    def setting(self, column: str) -> str:
        """Name the setting that says how to read a column's ambiguous values."""
        is_number = self._source.types[column].is_numeric()
        return "decimal='.' or ','" if is_number else "dates='day-first' or 'month-first'"
