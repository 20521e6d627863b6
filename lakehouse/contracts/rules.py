"""A Pandera schema as rules about single rows and rules about whole partitions.

Each `Check` is called by itself. `schema.validate` would judge a batch, so a verdict would depend
on which days were built together, and an environment variable can switch it off.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.errors import DeclarationError, one_line, suggest
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns


@dataclass(frozen=True)
class Rule:
    column: str | None
    check: Any  # a pandera.Check

    @property
    def name(self) -> str:
        return f"{self.column or 'row'}: fails {self.check.error or self.check.name}"

    def passes(self, rows: pl.DataFrame) -> pl.Series:
        output: pl.LazyFrame = self.check(rows.lazy(), self.column).check_output
        return output.collect().to_series()


class Rules:
    def __init__(self, table: Table, columns: Columns, zone: ZoneInfo) -> None:
        self._table, self._columns, self._zone = table, columns, zone
        schema = table.pandera
        declared = [
            Rule(n, check) for n, column in schema.columns.items() for check in column.checks
        ]
        self.all = declared + [Rule(None, check) for check in schema.checks]

        self.for_rows: list[Rule] = []
        self.for_partitions: list[Rule] = []  # those that give one answer, and those that only warn
        nothing = self._as_declared(pl.DataFrame(schema=dict(columns)))
        for rule in self.all:
            is_per_row = not rule.check.raise_warning and self._answers(rule, nothing) == 0
            (self.for_rows if is_per_row else self.for_partitions).append(rule)

        keys = {*table.key, *table.group}
        self.required = [n for n, c in schema.columns.items() if n in keys or not c.nullable]
        self.unique = [(name,) for name, column in schema.columns.items() if column.unique]
        if schema.unique:
            self.unique.append(tuple(schema.unique))
        self._check_supported()

    def broken_by(self, rows: pl.DataFrame) -> dict[str, pl.Series]:
        """For each rule that some row breaks, which rows do."""
        broken = {f"{name}: is empty": rows[name].is_null() for name in self.required}
        declared = self._as_declared(rows)
        for name in declared.columns:
            if declared[name].null_count() > rows[name].null_count():
                lost = declared[name].is_null() & rows[name].is_not_null()
                broken[f"{name}: is not a value of its type"] = lost
        broken |= {rule.name: ~rule.passes(declared) for rule in self.for_rows}
        return {reason: mask for reason, mask in broken.items() if mask.any()}

    def broken_by_partition(self, rows: pl.DataFrame) -> Iterator[Rule]:
        if self.for_partitions and rows.height:
            declared = self._as_declared(rows)
            yield from (rule for rule in self.for_partitions if not rule.passes(declared).all())

    def _as_declared(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Checks are written against the schema's own types, in which a plain time is local."""
        columns = []
        for name, stored in self._columns.items():
            kind, column = self._table.pandera.columns[name].dtype.type, pl.col(name)
            if stored == pl.Datetime:
                own_zone = getattr(kind, "time_zone", None)
                column = column.dt.convert_time_zone(own_zone or self._zone.key)
                column = column if own_zone else column.dt.replace_time_zone(None)
            elif isinstance(kind, pl.Enum) or kind.is_unsigned_integer():
                column = column.cast(kind, strict=False)
            columns.append(column)
        return rows.select(columns)

    def _answers(self, rule: Rule, nothing: pl.DataFrame) -> int:
        try:
            return len(rule.passes(nothing))
        except (TypeError, ZeroDivisionError, IndexError):  # plain Python on a total of no rows
            return 1
        except Exception as error:
            raise DeclarationError(
                self._table.name,
                f"the Pandera check {rule.check.name} cannot run: {one_line(error)}. Mend it.",
            ) from error

    def _check_supported(self) -> None:
        name, schema = self._table.name, self._table.pandera
        for column, declared in schema.columns.items():
            if declared.regex or declared.default is not None:
                raise DeclarationError(
                    name, f"column {column}: set values in the query, not with default= or regex=."
                )
        for column in {column for columns in self.unique for column in columns} - {*self._columns}:
            raise DeclarationError(
                name, f"unique names no column {column}. {suggest(column, self._columns)}"
            )


def reasons(broken: Mapping[str, pl.Series]) -> pl.Expr:
    """For each row, all that it breaks, or null."""
    if not broken:
        return pl.lit(None, pl.String)
    found = [pl.when(mask).then(pl.lit(reason)) for reason, mask in broken.items()]
    return pl.concat_str(found, separator="; ", ignore_nulls=True).replace("", None)
