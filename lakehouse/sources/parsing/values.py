"""Turning bronze's text into typed values. A value that does not fit is reported, never altered."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.sources.chunk import PROBLEM, TYPED, text_of
from lakehouse.sources.parsing import exact, numbers, times
from lakehouse.sources.parsing.column_faults import AMBIGUOUS_VALUE, ColumnFaults, with_advice
from lakehouse.sources.parsing.nested import NestedConverter
from lakehouse.sources.parsing.notation import Readings, way_of
from lakehouse.sources.parsing.text import nulls_of, split_typed, tidy
from lakehouse.storage.records import Dialect
from lakehouse.tables.source import Source

Converted = tuple[pl.Series, pl.Series | None]  # values, and their problems if there may be any

_LONG_EPOCH, _SHORT_EPOCH = r"^[0-9]{12,19}$", r"^[0-9]{9,10}(\.[0-9]+)?$"
_MONEY = "has a currency. Declare it as text, or as a column by itself"
_SECONDS = "may be epoch seconds. Declare it as a number, or as a column by itself"


@dataclass
class Converter:
    """Types the rows of some deliveries, which may come in several chunks."""

    source: Source
    zone: ZoneInfo
    dialects: Mapping[str, Dialect]  # by delivery

    def __post_init__(self) -> None:
        self.faults = ColumnFaults(self.source)

    def typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return rows with their declared types. `_problem` names any value that does not fit."""
        values, problems = [], []
        for name in self.source.types:
            value, problem = self._column(rows, name)
            values.append(value.alias(name))
            if problem is not None and problem.count():
                problems.append(pl.lit(f"{name}: ") + problem)
                text = text_of(rows, name).str.strip_chars()
                cells = rows.select("_delivery", "_line", text=text, value=value, problem=problem)
                self.faults.count(name, cells.filter(rows[PROBLEM].is_null()))
            elif len(self.dialects) == 1:  # a lone delivery's next chunk may do worse
                self.faults.count_converted(next(iter(self.dialects)), name, value.count())
        found = pl.concat_str(problems or [pl.lit("")], separator="; ", ignore_nulls=True)
        return rows.with_columns(*values, pl.coalesce(PROBLEM, found.replace("", None)))

    def nested(self, texts: pl.Series, kind: pl.DataType) -> tuple[pl.Series, pl.Series]:
        """Return each JSON text as a list, struct or map, or else its problem."""
        return NestedConverter(self._inside).convert(texts, kind)

    def _column(self, rows: pl.DataFrame, name: str) -> Converted:
        kind = self.source.types[name]
        if kind.is_nested():
            text = text_of(rows, name).str.strip_chars()
            text = text.replace(["", *nulls_of(name, self.source)], None)
            return self.nested(text, kind)
        text, typed = split_typed(rows, name, self.source)
        if kind == pl.String:
            text = tidy(text, nulls_of(name, self.source))
            return text if typed is None else typed.fill_null(text), None
        value, problem = self._from_text(text, name, rows["_delivery"])
        if typed is not None:
            found = exact.convert(typed, kind, self.zone)
            value = found["value"].cast(value.dtype).zip_with(typed.is_not_null(), value)
            problem = found["problem"] if problem is None else problem.fill_null(found["problem"])
        if problem is not None and problem.count():
            problem = with_advice(problem, text_of(rows, name), name, self.source)
        return value, problem

    def _inside(self, text: pl.Series, kind: pl.DataType) -> Converted:
        """Convert the values inside a list, struct or map, as if they were a column."""
        if kind == pl.String:
            return text, None
        if kind in (pl.Date, pl.Datetime) and (is_long := text.str.contains(_LONG_EPOCH)).any():
            text = times.numbered(text, None).fill_null(text).zip_with(is_long, text)
        is_exact = text.str.contains(exact.FLOAT) & kind.is_numeric()  # as JSON writes a number
        mark = pl.when(is_exact).then(pl.lit('["value"]')).alias(TYPED)
        cells = text.to_frame("value").with_columns(mark, _delivery=pl.lit(""))
        source = replace(self.source, columns={"value": kind}, subjects={})
        value, problem = Converter(source, self.zone, {"": Dialect()})._column(cells, "value")
        # What only a whole column's values could decide is not guessed from one.
        if kind.is_numeric() and (text.is_not_null() & ~is_exact).any():
            is_money = numbers.currencies(pl.lit(text), source.described["value"]).is_not_null()
            problem = pl.select(
                pl.when(is_money).then(pl.lit(_MONEY)).otherwise(problem)
            ).to_series()
        elif kind in (pl.Date, pl.Datetime) and problem is not None:
            is_epoch = problem.is_not_null() & text.str.contains(_SHORT_EPOCH)
            problem = pl.select(
                pl.when(is_epoch).then(pl.lit(_SECONDS)).otherwise(problem)
            ).to_series()
        return value, problem

    def _from_text(self, text: pl.Series, name: str, deliveries: pl.Series) -> Converted:
        kind, nulls = self.source.types[name], nulls_of(name, self.source)
        if kind.is_integer() and not nulls:
            value = text.cast(kind, strict=False)
            if value.null_count() == text.null_count():
                return value, None
        given = text.unique().drop_nulls()
        # Numbers and times are seldom untidy, so their distinct values are tried first.
        if not (distinct := tidy(given, nulls)).equals(given):
            text, distinct = tidy(text, nulls), distinct.drop_nulls().unique()
        if not (kind.is_numeric() or kind in (pl.Date, pl.Datetime)):
            found = exact.convert(text, kind, self.zone)
            return found["value"], found["problem"]
        if kind.is_integer() and not distinct.cast(kind, strict=False).has_nulls():
            return text.cast(kind), None
        if isinstance(kind, pl.Decimal) and self._are_plain(distinct, name, kind):
            return text.cast(kind), None
        return self._from_written(text, distinct, name, deliveries)

    def _are_plain(self, texts: pl.Series, name: str, kind: pl.Decimal) -> bool:
        """Return whether numbers fit a type, and have too few decimal places to be thousands."""
        column = self.source.described[name]
        if column.percent or column.currency or way_of(name, self.source, Dialect()) == "second":
            return False
        fraction = rf"(\.[0-9]{{1,{min(kind.scale, 2)}}})?" if kind.scale else ""
        is_written_so = texts.str.contains(f"^-?[0-9]+{fraction}$").all()
        return is_written_so and not texts.cast(kind, strict=False).has_nulls()

    def _from_written(
        self, text: pl.Series, distinct: pl.Series, name: str, deliveries: pl.Series
    ) -> Converted:
        """Convert numbers or times, parsing each distinct text once for each way it is read."""
        source, kind = self.source, self.source.types[name]
        declared = way_of(name, source, Dialect())
        readings = Readings.of(distinct, name, source, self.zone)
        cells = text.to_frame("text")
        meanings = readings.table
        if readings.is_plain:
            meanings = meanings.with_columns(way=pl.lit(declared or "", pl.String))
        else:
            ways = {key: way_of(name, source, each) or "" for key, each in self.dialects.items()}
            cells = cells.with_columns(way=deliveries.replace_strict(ways, return_dtype=pl.String))
            meanings = cells.unique().join(meanings, on="text")
        way, either = pl.col("way"), pl.coalesce("first", "second")
        is_unresolved = readings.is_ambiguous & ~way.is_in(["first", "second"])
        plain = meanings.select(
            pl.when(is_unresolved)
            .then(None)
            .when(way == "numbered")
            .then(pl.coalesce("numbered", either))
            .when(way == "second")
            .then("second" if declared else pl.coalesce("second", "first"))
            .otherwise("first" if declared else either)
        ).to_series()
        problem = pl.when(is_unresolved).then(pl.lit(AMBIGUOUS_VALUE)).otherwise("problem")
        if not kind.is_numeric():
            converted = times.convert(plain, kind, self.zone)
        else:
            converted = numbers.convert(plain, kind)
            column = source.described[name]
            if column.currency:
                is_other = numbers.currencies(pl.col("text"), column) != column.currency[0]
                problem = (
                    pl.when(is_other)
                    .then(pl.lit(f"is not in {column.currency[0]}"))
                    .otherwise(problem)
                )
        value = pl.when(problem.is_null()).then("value")
        meanings = meanings.hstack(converted).select(*cells.columns, value=value, problem=problem)
        if not meanings["problem"].count():
            meanings = meanings.drop("problem")
        if readings.is_plain:  # a third of the cost of a join
            places = text.cast(pl.Enum(meanings["text"])).to_physical()
            found = meanings.drop("text").select(pl.all().gather(places))
        else:
            found = cells.join(meanings, on=cells.columns, how="left", maintain_order="left")
        return found["value"], found.get_column("problem", default=None)
