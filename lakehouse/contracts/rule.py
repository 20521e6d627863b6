"""One Pandera check, and the rows that break it."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
from pandera.api.function_dispatch import Dispatcher
from pandera.api.polars.types import PolarsData

from lakehouse.contracts.blame import failing_rows
from lakehouse.contracts.nested import Path, value_at


class Breach(NamedTuple):
    """A way in which a row can be invalid. Its text is stored as the reason for quarantine."""

    column: str | None
    rule: str

    def __str__(self) -> str:
        return f"{self.column or 'row'}: {self.rule}"


@dataclass(frozen=True)
class Rule:
    """One Pandera check, on a column or on whole rows, of a table or of a struct in it."""

    key: str | None  # the column or field that it is given
    check: Any  # a pandera.Check
    within: Path = ()  # the struct whose schema has it

    @property
    def column(self) -> str | None:
        """Its column's name, or a dotted path for a field. None for a check on whole rows."""
        return ".".join(filter(None, (*self.within, self.key))) or None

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

    def frame(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return what the check is shown: the rows, or the fields of the structs that are there."""
        if not self.within:
            return rows
        return rows.select(value_at(self.within)).to_series().drop_nulls().struct.unnest()

    def passes(self, frame: pl.DataFrame) -> pl.Series:
        """Return the check's answers, which need not be one for each row, or in their order."""
        output: pl.LazyFrame = self.check(frame.lazy(), self.key).check_output
        return output.collect().to_series()

    def wrong_result(self, frame: pl.DataFrame) -> str | None:
        """Describe what a user's check returns, if that is not an answer that Pandera can use."""
        if not self.function or self.check.element_wise:
            return None
        try:
            data = PolarsData(frame.lazy(), self.key or "*")
            result = self.check._check_fn(data, **self.check._check_kwargs)
            columns = result.collect_schema() if isinstance(result, pl.LazyFrame) else None
        except Exception:  # `passes` raises it too
            return None
        if columns is None:  # None is what an aggregate of no rows can give
            return None if isinstance(result, bool | None) else type(result).__name__
        return next((f"{n} as {kind}" for n, kind in columns.items() if kind != pl.Boolean), None)

    def broken_by(self, rows: pl.DataFrame) -> tuple[Breach, pl.Series]:
        """Return the breach, and a mask of the rows that fail. If the check raises, all do."""
        breach = self.breach
        frame = self.frame(rows)
        try:
            if self.function and not self.check.element_wise:
                failed = failing_rows(lambda some: ~self.passes(some), frame)
            else:
                failed = ~self.passes(frame)
        except Exception as error:
            breach = self._raised(error)
            failed = pl.repeat(True, frame.height, eager=True)
        if failed is None:
            breach = Breach(self.column, f"{breach.rule}, together with other rows")
            failed = pl.repeat(True, frame.height, eager=True)
        if not self.within:
            return breach, failed
        places = rows.select(value_at(self.within).is_not_null()).to_series().arg_true()
        return breach, pl.repeat(False, rows.height, eager=True).scatter(places, failed)

    def broken_by_all(self, rows: pl.DataFrame) -> Breach | None:
        """Return the breach if the rows fail the check, without finding which of them do."""
        try:
            return None if self.passes(self.frame(rows)).all() else self.breach
        except Exception as error:
            return self._raised(error)

    def _raised(self, error: Exception) -> Breach:
        return Breach(self.column, f"its check {self.check.name} raises {type(error).__name__}")
