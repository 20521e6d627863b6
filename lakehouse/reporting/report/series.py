"""What an indicator's chart shows: the values of `meta.indicators`, with gaps, and their unit."""

from collections import defaultdict
from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp

from lakehouse.diagnosis import Diagnosis, State
from lakehouse.diagnosis.states import worst
from lakehouse.monitoring.indicators import Window
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.indicator import Indicator
from lakehouse.tables.names import INDICATORS
from lakehouse.tables.partitioning import Grain, Period

_WINDOWS = """
    SELECT indicator, window_start, value, lower, upper, in_band, previous_value
    FROM meta.indicators
"""
# The aggregates whose result is in the unit of their argument.
_KEEP_UNIT = (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.PercentileCont, exp.Stddev)


@dataclass(frozen=True)
class Series:
    """An indicator's windows in order, with none left out. A gap has no value."""

    windows: list[Window]
    states: list[State]  # for each window
    grain: Grain
    zone: str
    unit: str


def all_series(diagnosis: Diagnosis) -> dict[str, Series]:
    """Return the series of each indicator that has a window, by its table's name."""
    declared = {n: t for n, t in diagnosis.project.tables.items() if isinstance(t, Indicator)}
    if not declared:
        return {}
    found = defaultdict(list)
    for name, *row in query_rows(diagnosis.release, _WINDOWS):
        found[f"{INDICATORS}.{name}"].append(Window(*row))
    return {n: _series(diagnosis, each, found[n]) for n, each in declared.items() if n in found}


def _series(diagnosis: Diagnosis, indicator: Indicator, windows: list[Window]) -> Series:
    """Return an indicator's windows with their gaps and states.

    A held window is a gap, though a query may give an old value. So is a zero that is not sound,
    since it may stand for rows that have not been built.
    """
    published = {each.window_start.timestamp(): each for each in windows}
    calendar = diagnosis.calendar
    (table,) = diagnosis.project.parents(indicator.name)
    watched = diagnosis.project.models[table]
    marked = [
        (calendar.partitioning(each.grain), keys)
        for each in (indicator, watched)
        if (keys := diagnosis.unsound(each.name))
    ]
    grid, first = calendar.partitioning(indicator.limits.window), min(published)
    windows, states = [], list[State]()
    for start, end in zip(grid.starts, grid.ends, strict=True):
        period = Period(start, end)
        state = worst(keys.get(key, "good") for cut, keys in marked for key in cut.within(period))
        if start.timestamp() < first and not windows and state != "held":
            continue
        gap = Window(start.astimezone(calendar.zone), None, None, None, None, None)
        window = replace(published.get(start.timestamp(), gap), window_start=gap.window_start)
        windows.append(gap if state == "held" or (state != "good" and not window.value) else window)
        states.append(state)
    while len(windows) > 1 and windows[-1].value is None and states[-1] != "held":  # yet to come
        del windows[-1], states[-1]
    unit = _unit(indicator.aggregate, watched.units)
    return Series(windows, states, indicator.limits.window, calendar.zone.key, unit)


def _unit(aggregate: str, units: dict[str, str]) -> str:
    """Return what an aggregate measures, such as "rows" or "sum(amount), in GBP"."""
    node = sqlglot.parse_one(aggregate, "duckdb", error_level=sqlglot.ErrorLevel.IGNORE)
    call = node.this if isinstance(node, exp.Filter) else node
    if isinstance(call, exp.Count) and not isinstance(call.this, exp.Distinct):
        return "rows"
    if isinstance(call, _KEEP_UNIT) and isinstance(call.this, exp.Column):
        unit = units.get(call.this.name)
        return f"{aggregate}, in {unit}" if unit else aggregate
    return aggregate
