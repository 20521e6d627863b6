"""A table whose query changes on some dates. Each query is compiled as if it were the only one.

A partition's fingerprint has its own query's hash, so a new one leaves earlier partitions alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from typing import cast
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.engine.compile.query import Budget, Query, Relations
from lakehouse.engine.compile.row_order import RowOrder
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.engine.compile.windows.derive import ExplainedWindow, Windows
from lakehouse.errors import DeclarationError
from lakehouse.hashing import hash_of
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.partitioning import first_day_of
from lakehouse.tables.spans import Span
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns, plain_type
from lakehouse.tables.window_shapes import shape_of_window
from lakehouse.tables.windows import Window

Dated = Sequence[tuple[date, CompiledModel]]  # in order, and the first from `date.min`
_OWN_PERIOD = Span((), ())


def compile_dated(
    table: Table,
    compile_one: Callable[[Table], CompiledTable],
    tables: Mapping[str, CompiledTable],
) -> CompiledModel:
    """Compile each of a table's queries, and return the table that they make together."""
    dated = []
    for day, one in table.queries.items():
        try:
            dated.append((day, cast(CompiledModel, compile_one(one))))
        except DeclarationError as error:
            if day == date.min:
                raise
            raise DeclarationError(table.name, f"from {day}, {error.problem}") from error
    models, first = [model for _, model in dated], dated[0][1]
    for day, model in dated[1:]:
        if problem := _misfit(first, day, model):
            raise DeclarationError(table.name, problem)

    code_hash = hash_of([(str(day), model.code_hash) for day, model in dated])
    windows = _all_windows(models, tables)
    if table.source:  # one ledger has the rows of all its queries
        dated = [(day, replace(model, windows=windows)) for day, model in dated]
    if table.books_corrections:  # so a later partition may have rows of any of them
        dated[1:] = [(day, replace(model, code_hash=code_hash)) for day, model in dated[1:]]
    return replace(
        first,
        declared=first.declared.changed(inputs=table.inputs, since=table.since),
        code_hash=code_hash,
        spelt_out_hash="",
        windows=windows,
        query=DatedQuery(dated, first.schedule.zone),
        row_order=RowOrder(
            "",
            [clause for model in models for clause in model.row_order.settled],
            [clause for model in models for clause in model.row_order.unsettled],
        ),
        dated=tuple(dated),
    )


def _misfit(first: CompiledModel, day: date, later: CompiledModel) -> str:
    """Return why a later query cannot share a table with the first, or "" if it can."""
    if first.grain is None:
        return "since= needs partitions to tell the dates apart. Give it a grain."
    if (start := first_day_of(first.grain, day)) != day:
        return (
            f"since= has {day}, which is inside the {first.grain} from {start}. Give a first day."
        )
    if first.declared.sources != later.declared.sources:
        return f"its query from {day} reads other sources. Have all its queries read the same."
    if first.query.unnests != later.query.unnests:
        return f"only one of its queries unnests, before or from {day}. Date a table downstream."
    for name in {**first.columns, **later.columns}:
        was, now = (each.columns.get(name) for each in (first, later))
        if was is None or now is None:
            return f"only some of its queries give {name}. Select a NULL of its type in the others."
        if was != now:
            kinds = f"{plain_type(was)}, and from {day} as {plain_type(now)}"
            return f"its queries give {name} as {kinds}. Cast it, or declare its type."
    if list(first.columns) != list(later.columns) or first.grain != later.grain:
        return f"its query from {day} gives the columns in another order or grain. Make them alike."
    return ""


def _all_windows(models: Sequence[CompiledModel], tables: Mapping[str, CompiledTable]) -> Windows:
    """Return windows that cover those of each query, and only the links that they all have."""
    first, by_input = models[0], dict[str, list[ExplainedWindow]]()
    for window in (window for model in models for window in model.windows.inputs):
        by_input.setdefault(window.name, []).append(window)

    def covering(own: list[ExplainedWindow]) -> ExplainedWindow:
        used = [window.columns for window in own]
        names = {name for columns in used for name in columns or ()}
        in_order = tuple(name for name in tables[own[0].name].columns if name in names)
        window = replace(own[0], columns=None if None in used else in_order)
        if all(each.spans == window.spans for each in own):
            return window
        spans = tuple(dict.fromkeys(s for each in own for s in each.spans or (_OWN_PERIOD,)))
        grains = first.grain, tables[window.name].grain
        shape = shape_of_window(Window(window.read, spans), *grains, first.schedule.zone)
        causes = tuple(dict.fromkeys(cause for each in own for cause in each.causes))
        return replace(window, spans=spans, shape=shape, causes=causes)

    return Windows(
        tuple(map(covering, by_input.values())),
        links=tuple(k for k in first.windows.links if all(k in m.windows.links for m in models)),
        runs_alone=any(model.windows.runs_alone for model in models),
        previous=next(filter(None, (model.windows.previous for model in models)), None),
    )


class DatedQuery:
    """Several queries as one: each runs on all the rows, and keeps those of its own dates.

    A table that reads a source needs that, since only a query's output says where a row belongs.
    """

    def __init__(self, dated: Dated, zone: ZoneInfo) -> None:
        self._dated, self._zone = dated, zone
        queries: list[Query] = [model.query for _, model in dated]
        self.code = " ".join(query.code for query in queries)
        self.may_repeat_rows, self.unnests = True, queries[0].unnests
        self.may_read_origin = any(query.may_read_origin for query in queries)
        self.reads_partitions = any(query.reads_partitions for query in queries)
        groups = {query.keeps_together for query in queries} - {()}
        self.keeps_together = None if len(groups) > 1 else next(iter(groups), ())

    def output_types(self, inputs: Mapping[str, Columns]) -> Columns:
        return self._dated[0][1].output_columns

    def run(self, inputs: Relations, db: Connection) -> pl.DataFrame:
        parts = (self._own(query.run(inputs, db), *days) for query, days in self._each())
        return pl.concat(parts, how="diagonal_relaxed")

    def run_each(self, inputs: Sequence[Relations], db: Connection) -> list[pl.DataFrame]:
        return [self.run(each, db) for each in inputs]

    def stream(
        self, inputs: Relations, db: Connection, budget: Budget, order: str | None = None
    ) -> Iterator[pl.DataFrame]:
        for query, days in self._each():
            yield from (self._own(rows, *days) for rows in query.stream(inputs, db, budget, order))

    def _each(self) -> Iterator[tuple[Query, tuple[date, date]]]:
        days = pairwise([*(day for day, _ in self._dated), date.max])
        return zip((model.query for _, model in self._dated), days, strict=True)

    def _own(self, rows: pl.DataFrame, first: date, end: date) -> pl.DataFrame:
        """Keep the rows of some days. The first query has those with no time, to be rejected."""
        times = rows[str(self._dated[0][1].declared.partition_by)]
        if getattr(times.dtype, "time_zone", None):
            times = times.dt.convert_time_zone(self._zone.key)
        days = times.cast(pl.Date).fill_null(date.min)
        return rows.filter(
            ((days >= first) | (first == date.min)) & ((days < end) | (end == date.max))
        )
