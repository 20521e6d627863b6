"""Turning bronze's text into typed values. A value that does not fit is reported, never altered."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.sources.formats.naming import PROBLEM
from lakehouse.sources.parsing import numbers, times
from lakehouse.sources.parsing.column_faults import AMBIGUOUS_VALUE, ColumnFaults
from lakehouse.sources.parsing.notation import Readings, Way, declared_way, infer_format
from lakehouse.tables.source import Source

_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)


def tidy(text: pl.Series, nulls: Sequence[str]) -> pl.Series:
    """Strip padding, normalise no-break spaces and accents, and turn `nulls` into null."""
    text = text.str.strip_chars()
    sizes = text.str.len_bytes()
    if len(rare := (sizes != text.str.len_chars()).arg_true()):
        plain = text[rare].str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)
        text = text.scatter(rare, plain)
    return text.replace(["", *nulls], None) if nulls or sizes.min() == 0 else text


@dataclass
class Converter:
    """Types the rows of some deliveries, which may come in several chunks."""

    source: Source
    zone: ZoneInfo
    points: Mapping[str, str]  # by delivery: how far a point is a decimal point
    every_chunk: Callable[[], Iterable[pl.DataFrame]]  # read only if a value is ambiguous

    def __post_init__(self) -> None:
        self.faults = ColumnFaults(self.source)

    def typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return rows with their declared types. `_problem` names any value that does not fit."""
        values, problems = [], []
        for name in self.source.types:
            text, distinct = self._tidied(rows, name)
            value, problem = self._convert(text, distinct, name, rows["_delivery"])
            values.append(value.alias(name))
            if problem is not None and problem.count():
                problems.append(pl.lit(f"{name}: ") + problem)
                cells = rows.select("_delivery", "_line", text=text, value=value, problem=problem)
                self.faults.count(name, cells.filter(rows[PROBLEM].is_null()))
            elif len(self.points) == 1:  # a lone delivery's next chunk may do worse
                self.faults.count_converted(next(iter(self.points)), name, value.count())
        found = pl.concat_str(problems or [pl.lit("")], separator="; ", ignore_nulls=True)
        return rows.with_columns(*values, pl.coalesce(PROBLEM, found.replace("", None)))

    def _text(self, rows: pl.DataFrame, name: str) -> pl.Series:
        return tidy(rows[name], [*self.source.nulls, *self.source.described[name].nulls])

    def _tidied(self, rows: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series]:
        """Return a column's tidy text and its distinct values.

        Numbers and times are seldom untidy, so their distinct values are tried first.
        """
        if self.source.types[name] == pl.String:
            return self._text(rows, name), pl.Series()
        given = rows[name].unique().drop_nulls()
        distinct = self._text(given.to_frame(), name)
        if distinct.equals(given):
            return rows[name], distinct
        return self._text(rows, name), distinct.drop_nulls().unique()

    def _convert(
        self, text: pl.Series, distinct: pl.Series, name: str, deliveries: pl.Series
    ) -> tuple[pl.Series, pl.Series | None]:
        """Return a column's values, and their problems if there may be any."""
        kind = self.source.types[name]
        if kind == pl.String:
            return text, None
        if kind == pl.Boolean:
            value = text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=kind)
            is_unknown = text.is_not_null() & value.is_null()
            problem = pl.when(is_unknown).then(pl.lit("is not true or false"))
            return value, pl.select(problem).to_series()
        if kind.is_integer() and not distinct.cast(kind, strict=False).has_nulls():
            return text.cast(kind), None
        return self._convert_written(text, distinct, name, deliveries)

    def _convert_written(
        self, text: pl.Series, distinct: pl.Series, name: str, deliveries: pl.Series
    ) -> tuple[pl.Series, pl.Series | None]:
        """Convert numbers or times, parsing each distinct text once for each way it is read."""
        kind, way = self.source.types[name], declared_way(name, self.source)
        readings = Readings.of(distinct, name, self.source)
        cells, meanings = text.to_frame("text"), readings.table
        if readings.is_plain:
            meanings = meanings.with_columns(way=pl.lit(way, pl.String))
        else:
            ways = {key: self._way(key, name) for key in self.points}
            row_ways = deliveries.replace_strict(ways, return_dtype=pl.String)
            cells = cells.with_columns(way=row_ways.fill_null(""))
            meanings = cells.unique().join(meanings, on="text")
        is_unresolved = readings.is_ambiguous & ~pl.col("way").is_in(["first", "second"]).fill_null(
            False
        )
        plain = meanings.select(
            pl.when(is_unresolved)
            .then(None)
            .when(pl.col("way") == "numbered")
            .then(pl.coalesce("numbered", "first", "second"))
            .when(pl.col("way") == "first")
            .then("first" if way else pl.coalesce("first", "second"))
            .when(pl.col("way") == "second")
            .then("second" if way else pl.coalesce("second", "first"))
            .otherwise(pl.coalesce("first", "second"))
        ).to_series()
        if kind.is_numeric():
            converted = numbers.convert(plain, kind)
        else:
            converted = times.convert(plain, kind, self.zone)
        problem = pl.when(is_unresolved).then(pl.lit(AMBIGUOUS_VALUE)).otherwise("problem")
        meanings = meanings.hstack(converted).select(*cells.columns, "value", problem=problem)
        meanings = meanings if meanings["problem"].count() else meanings.drop("problem")
        found = cells.join(meanings, on=cells.columns, how="left", maintain_order="left")
        return found["value"], found.get_column("problem", default=None)

    def _way(self, delivery: str, column: str) -> Way | None:
        found = self._ways.get(delivery, {}).get(column)
        return found if found == "numbered" else declared_way(column, self.source) or found

    @cached_property
    def _ways(self) -> dict[str, dict[str, Way | None]]:
        """The inferred way of each column, by delivery. It takes a pass over every chunk."""
        signs: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        types = self.source.types
        columns = [name for name, kind in types.items() if kind.is_numeric() or kind.is_temporal()]
        for rows in self.every_chunk():
            rows = rows.filter(pl.col(PROBLEM).is_null())
            for name in columns:
                text = self._text(rows, name)
                readings = Readings.of(text.drop_nulls().unique(), name, self.source)
                cells = pl.DataFrame({"delivery": rows["_delivery"], "text": text})
                shown = cells.join(readings.signs(), on="text")
                for delivery, sign, count in shown.group_by("delivery", "sign").len().rows():
                    signs[delivery][name][sign] += count
        return {key: infer_format(own, self.points[key], self.source) for key, own in signs.items()}
