"""What an indicator's chart shows: the values of `meta.indicators`, with gaps, and their unit."""

from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.indicators import Window, series
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.indicators import days_behind
from lakehouse.tables.indicator import Indicator
from lakehouse.tables.partitioning import Grain, Period

# The aggregates whose result is in the unit of their argument.
_KEEP_UNIT = (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.PercentileCont, exp.Stddev)


@dataclass(frozen=True)
class Series:
    """An indicator's windows in order, with none left out. A gap has no value."""

    windows: list[Window]
    held: list[bool]  # for each window
    grain: Grain
    zone: str
    unit: str


def indicator_series(workspace: Workspace, release: Release, indicator: Indicator) -> Series | None:
    """Return an indicator's series, or None if it has no window yet.

    A window is a gap if its rows are held or not built, though a query may give 0 or an old value.
    """
    published = {each.window_start.timestamp(): each for each in series(release, indicator.name)}
    if not published:
        return None
    calendar, (table,) = workspace.calendar(release), workspace.project.parents(indicator.name)
    own, watched = release.table(indicator.name), release.table(table)
    behind, parts = days_behind(own, watched), calendar.partitioning(watched.header.grain)
    grid, first = calendar.partitioning(indicator.limits.window), min(published)
    days, windows, held = calendar.partitioning("day"), list[Window](), list[bool]()
    for start, end in zip(grid.starts, grid.ends, strict=True):
        read = [watched.partition(key) for key in parts.within(Period(start, end))]
        day = own.partition(days.nearest(start))
        is_held = any(part.hold for part in (day, *read))
        if start.timestamp() < first and not (windows or is_held):
            continue
        gap = Window(start.astimezone(calendar.zone), None, None, None, None, None)
        window = replace(published.get(start.timestamp(), gap), window_start=gap.window_start)
        lacks_rows = str(day.key) in behind or any(p.gaps or not p.published for p in read)
        windows.append(gap if is_held or (lacks_rows and window.value == 0) else window)
        held.append(is_held)
    while len(windows) > 1 and windows[-1].value is None and not held[-1]:  # yet to come
        del windows[-1], held[-1]
    unit = _unit(indicator.aggregate, workspace.project.models[table].units)
    return Series(windows, held, indicator.limits.window, calendar.zone.key, unit)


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
