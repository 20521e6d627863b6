"""Asking DuckDB for a query's plan, and following one partition's limits down to each input."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.windows import times
from lakehouse.engine.compile.windows.expressions import Expressions, Node, UnprovableError
from lakehouse.engine.compile.windows.limits import (
    DATE,
    INSTANT,
    SAMPLE,
    SIDES,
    WALL,
    Limit,
    Limits,
    Rule,
    Value,
    both_sides,
    implied,
    ties,
)
from lakehouse.engine.compile.windows.operators import Causes, PlanReader, Relation
from lakehouse.engine.compile.windows.times import Interval
from lakehouse.quoting import literal
from lakehouse.storage.data.types import sql_type
from lakehouse.tables.partitioning import Grain, period_of
from lakehouse.tables.spans import TICK, Moves, Side, Span, follow
from lakehouse.tables.table import Table
from lakehouse.tables.types import Columns

logger = logging.getLogger(__name__)

_TYPES = {"DATE": DATE, "TIMESTAMP": WALL, "TIMESTAMPTZ": INSTANT}
_LENGTHS = {
    "day": Interval(days=1),
    "week": Interval(days=7),
    "month": Interval(1),
    "quarter": Interval(3),
    "year": Interval(12),
}


class TimeLink(NamedTuple):
    """A limit on one of a table's columns gives a limit on another, as `ts` does on `ts::DATE`."""

    source: str
    target: str
    side: Side
    moves: Moves


@dataclass(frozen=True)
class Shown:
    """A table as a query is shown it."""

    columns: Columns
    placed_by: str | None = None  # the column by which its rows can be left out
    links: Sequence[TimeLink] = ()
    event_time: str | None = None  # an instant that is declared to lie in its row's day
    grain: Grain | None = None  # only for the `partitions` table


class Use(NamedTuple):
    """What one mention of an input in a query needs of it, and the clauses that are to blame."""

    span: Span
    causes: Causes


@dataclass(frozen=True)
class Analysis:
    """What was proved of a query."""

    uses: Mapping[str, list[Use]]  # by input
    links: list[TimeLink] = field(default_factory=list)  # between its own columns


def bound_plan(sql: str, inputs: Mapping[str, Shown], db: EmptyTables) -> Node | None:
    """Return DuckDB's plan for a query before it is optimised, or None if it gives none."""
    tables = {name: shown.columns for name, shown in inputs.items()}
    options = "optimize := false, skip_null := true, skip_empty := true"
    text = db.text(f"SELECT json_serialize_plan({literal(sql)}, {options})", tables)
    plan: Node | None = msgspec.json.decode(text).get("plans", [None])[0]
    return plan


def analyse(
    plan: Node | None,
    inputs: Mapping[str, Shown],
    table: Table,
    output: Columns,
    zone: ZoneInfo,
    *,
    keeps_hours_apart: bool,
) -> Analysis:
    """Find what a partition of a table needs of each input. `output` is its query's columns."""
    uses: dict[str, list[Use]] = defaultdict(list)

    def scan(name: str, values: Expressions) -> Relation:
        name = name if name in inputs else name.removeprefix("main.")
        return _scan(inputs[name], values, uses[name], zone)

    try:
        if plan is None or table.grain is None:
            raise UnprovableError("DuckDB gives no plan for it")
        root = PlanReader(Expressions(keeps_hours_apart=keeps_hours_apart), scan, zone).read(plan)
        columns = {
            name: _as_stored(value) for name, value in zip(output, root.columns, strict=True)
        }
        if (own := columns[str(table.partition_by)]) is None:
            raise UnprovableError(f"the type of {table.partition_by} is not analysed")
        root.ask(implied(_partition_limits(own, table.grain, zone), root.rules, zone), ())
        return Analysis(uses, _links(columns, str(table.partition_by), root.rules, zone))
    except (UnprovableError, LookupError, TypeError, ValueError, RecursionError) as error:
        # Any surprise in the plan's layout, which DuckDB may change, ends the proof.
        logger.info("%s reads its inputs whole: %r", table.name, error)
        cause = str(error) if isinstance(error, UnprovableError) else "its plan is not understood"
        return Analysis({name: [Use(Span(), (cause,))] for name in inputs})


def _as_stored(value: Value) -> Value | None:
    return value if value.type == DATE else times.cast(value, INSTANT)


def _partition_limits(value: Value, grain: Grain, zone: ZoneInfo) -> Limits:
    """Return the limits of a sample partition on a date or an instant."""
    period = period_of(grain, SAMPLE, zone)
    moves = (("date", ""),) if value.type == DATE else ()
    ends = zip(SIDES, (period.start, period.end - TICK), strict=True)
    return {(value, side): Limit(moves, follow(at, moves, side, zone) or at) for side, at in ends}


def _links(
    columns: Mapping[str, Value | None], placed_by: str, rules: list[Rule], zone: ZoneInfo
) -> list[TimeLink]:
    """Return how a table's partition column and each of its other times limit each other."""
    names = list(columns)
    return [
        TimeLink(names[source], names[target], side, moves)
        for source, target, side, moves in ties(list(columns.values()), rules, zone)
        if placed_by in (names[source], names[target])
    ]


def _scan(shown: Shown, values: Expressions, uses: list[Use], zone: ZoneInfo) -> Relation:
    if shown.grain:
        placing, columns = _partitions(shown.grain, values)
    else:
        required = {
            shown.placed_by,
            *(each.source for each in shown.links if each.target == shown.placed_by),
        }
        named = {
            name: values.column(name, _TYPES.get(sql_type(kind), ""), is_required=name in required)
            for name, kind in shown.columns.items()
        }
        # Links and partitions go by instants, even for a column that is kept as a clock shows it.
        stored = {name: _as_stored(value) or value for name, value in named.items()}
        for source, target, side, moves in shown.links:
            if source in named and target in named:
                stored[source].rules.append(Rule(stored[source], stored[target], side, moves))
        placing = stored.get(shown.placed_by or "") or values.column("", "")
        columns = list(named.values())

    def ask(limits: Limits, causes: Causes) -> None:
        found = implied(limits, (), zone)
        ends = [found.get((placing, side)) for side in SIDES]
        to_instants = (("midnight", ""),) if placing.type == DATE else ()
        span = Span(*(limit and limit.moves + to_instants for limit in ends))
        if found and None in ends and not causes:
            causes = (f"the time {next(iter(found))[0].text}, which is not tied to {placing.text}",)
        uses.append(
            Use(span, (*(limit.clause for limit in ends if limit and limit.clause), *causes))
        )

    return Relation(columns, ask)


def _partitions(grain: Grain, values: Expressions) -> tuple[Value, list[Value]]:
    """Return a time within a row of `partitions`, and that row's day, start and end."""
    inside = values.column("day", DATE if grain in _LENGTHS else INSTANT, is_required=True)
    start = times.truncate(inside, grain, keeps_hours_apart=True) if grain != "day" else inside
    assert start is not None
    end = times.shift(start, _LENGTHS.get(grain, Interval(micros=3_600_000_000)))
    columns = []
    found = (times.cast(start, DATE), times.cast(start, INSTANT), times.cast(end, INSTANT))
    for name, value in zip(("day", "starts_at", "ends_at"), found, strict=True):
        assert value is not None
        named = values.column(f"partitions.{name}", value.type, is_required=True)
        columns.append(named)
        named.rules += both_sides(named, value)
        value.rules += both_sides(value, named)
    return inside, columns
