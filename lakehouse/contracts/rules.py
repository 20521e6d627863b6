"""A Pandera schema as rules about single rows and rules about whole partitions.

Each `Check` is called by itself. `schema.validate` would judge a batch, so a verdict would depend
on which days were built together, and an environment variable can switch it off.
"""

import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
from pandera.api.function_dispatch import Dispatcher

from lakehouse.errors import DeclarationError, one_line, suggest
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns


class Breach(NamedTuple):
    """A way in which a row can be invalid. Its text is stored as the reason for quarantine."""

    column: str | None
    rule: str

    def __str__(self) -> str:
        return f"{self.column or 'row'}: {self.rule}"


@dataclass(frozen=True)
class Rule:
    """One Pandera check, on a column or on whole rows."""

    column: str | None
    check: Any  # a pandera.Check

    @cached_property
    def description(self) -> str:
        """Pandera's own text for the check, the same in every process."""
        name, text = self.check.name, self.check.error or self.check.name
        given = next(iter((self.check.statistics or {}).values()), None)
        # The order of a set of whole numbers is fixed, and is part of stored fingerprints.
        is_unordered = isinstance(given, set | frozenset) and {*map(type, given)} != {int}
        if text.startswith(f"{name}(") and (is_unordered or isinstance(given, Iterator)):
            values = next(iter(self.check._check_kwargs.values()))
            return f"{name}({{{', '.join(sorted(map(repr, values)))}}})"
        return str(text)

    @property
    def breach(self) -> Breach:
        return Breach(self.column, f"fails {self.description}")

    @property
    def function(self) -> Callable[..., object] | None:
        """The user's own code, or None for one of Pandera's checks."""
        function: Callable[..., object] = self.check._check_fn
        if "to_check" in getattr(function, "__qualname__", ""):  # a model's method, wrapped
            function = inspect.getclosurevars(function).nonlocals["self"].check_fn
        return None if isinstance(function, Dispatcher) else function

    def passes(self, rows: pl.DataFrame) -> pl.Series:
        output: pl.LazyFrame = self.check(rows.lazy(), self.column).check_output
        return output.collect().to_series()

    def broken_by(self, rows: pl.DataFrame) -> tuple[Breach, pl.Series]:
        """Return the breach, and a mask of the rows that fail. If the check raises, all do."""
        try:
            return self.breach, ~self.passes(rows)
        except Exception as error:
            problem = f"its check {self.check.name} raises {type(error).__name__}"
            return Breach(self.column, problem), pl.repeat(True, rows.height, eager=True)


class Rules:
    """A table's Pandera checks, sorted into those on single rows and those on partitions."""

    def __init__(self, table: Table, columns: Columns, zone: ZoneInfo) -> None:
        self._table, self._columns, self._zone = table, columns, zone
        schema = table.pandera
        self.all = [Rule(n, check) for n, c in schema.columns.items() for check in c.checks]
        self.all += [Rule(None, check) for check in schema.checks]

        self.for_rows: list[Rule] = []
        self.for_partitions: list[Rule] = []  # those that give one answer, and those that only warn
        for rule in self.all:
            is_per_row = not rule.check.raise_warning and self._answers_to_no_rows(rule) == 0
            (self.for_rows if is_per_row else self.for_partitions).append(rule)

        keys = {*table.key, *table.group}
        self.required = [n for n, c in schema.columns.items() if n in keys or not c.nullable]
        # Those whose nulls are counted. An indicator's nulls are only its empty windows.
        self.nullable = [n for n in columns if n not in self.required and not table.thresholds]
        self.unique = [(name,) for name, column in schema.columns.items() if column.unique]
        if schema.unique:
            self.unique.append(tuple(schema.unique))
        self._check_supported()

    def broken_by(self, rows: pl.DataFrame, apart: str) -> dict[Breach, pl.Series]:
        """Return a mask of the failing rows for each rule that any row breaks.

        A user's check may look at other rows, so it sees those of one value of `apart` at a time.
        """
        broken = {Breach(name, "is empty"): rows[name].is_null() for name in self.required}
        own = [rule for rule in self.for_rows if rule.function]
        checked = {rule.column for rule in self.for_rows}
        declared = self._as_declared(rows, None if own or None in checked else checked)
        for name in declared.columns:
            if declared[name].null_count() > rows[name].null_count():
                lost = declared[name].is_null() & rows[name].is_not_null()
                broken[Breach(name, "is not a value of its type")] = lost
        broken |= dict(rule.broken_by(declared) for rule in self.for_rows if not rule.function)
        if own:
            nobody = pl.repeat(False, rows.height, eager=True)
            for group in rows.select(apart).with_row_index().group_by(apart).agg("index")["index"]:
                for breach, mask in (rule.broken_by(declared[group]) for rule in own):
                    if mask.any():
                        broken.setdefault(breach, nobody.clone()).scatter(group.filter(mask), True)
        return {breach: mask for breach, mask in broken.items() if mask.any()}

    def broken_by_partition(self, rows: pl.DataFrame) -> Iterator[tuple[Rule, Breach]]:
        """Yield each partition rule that one partition's rows break."""
        if self.for_partitions and rows.height:
            declared = self._as_declared(rows)
            for rule in self.for_partitions:
                breach, mask = rule.broken_by(declared)
                if mask.any():
                    yield rule, breach

    def _as_declared(
        self, rows: pl.DataFrame, checked: Container[str | None] | None = None
    ) -> pl.DataFrame:
        """Cast rows to the schema's own types, which checks expect. A plain time is local."""
        columns = []
        for name, stored in self._columns.items():
            kind, column = self._table.pandera.columns[name].dtype.type, pl.col(name)
            if stored == pl.Datetime and (checked is None or name in checked):
                own_zone = getattr(kind, "time_zone", None)
                column = column.dt.convert_time_zone(own_zone or self._zone.key)
                column = column if own_zone else column.dt.replace_time_zone(None)
            elif isinstance(kind, pl.Enum) or kind.is_unsigned_integer():
                column = column.cast(kind, strict=False)
            columns.append(column)
        return rows.select(columns)

    def _answers_to_no_rows(self, rule: Rule) -> int:
        """Count a check's answers on an empty frame: 0 if it is per row, 1 if it aggregates."""
        nothing = self._as_declared(pl.DataFrame(schema=dict(self._columns)))
        try:
            return len(rule.passes(nothing))
        except (TypeError, ZeroDivisionError, IndexError):  # plain Python on a total of no rows
            return 1
        except Exception as error:
            problem = f"the Pandera check {rule.check.name} cannot run: {one_line(error)}. Fix it."
            raise DeclarationError(self._table.name, problem, column=rule.column) from error

    def _check_supported(self) -> None:
        name, schema = self._table.name, self._table.pandera
        for column, declared in schema.columns.items():
            if declared.regex or declared.default is not None:
                problem = f"column {column}: set values in the query, not with default= or regex=."
                raise DeclarationError(name, problem, column=column)
        for column in {column for columns in self.unique for column in columns} - {*self._columns}:
            problem = f"unique names no column {column}. {suggest(column, self._columns)}"
            raise DeclarationError(name, problem, column=column)


def reasons(broken: Mapping[Breach, pl.Series]) -> pl.Expr:
    """Return an expression that lists each row's breaches, and is null for a valid row."""
    if not broken:
        return pl.lit(None, pl.String)
    found = [pl.when(mask).then(pl.lit(str(breach))) for breach, mask in broken.items()]
    return pl.concat_str(found, separator="; ", ignore_nulls=True).replace("", None)
