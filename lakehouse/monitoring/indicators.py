"""Queries on indicators: their series, and their recent values outside the thresholds."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DamagedFileError, NotFoundError, UsageError
from lakehouse.quoting import literal
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.names import INDICATORS, short_name

_RECENT_DAYS = 3  # up to the newest window


@dataclass(frozen=True)
class Window:
    """An indicator's value and thresholds in one window of time."""

    window_start: datetime
    value: float | None
    lower: float | None
    upper: float | None
    in_band: bool | None
    previous_value: float | None


@dataclass(frozen=True)
class Departure:
    """An indicator's recent windows outside its thresholds, described by the first of them."""

    indicator: str
    windows: int
    day: date  # of the first
    value: float
    bound: float

    def __str__(self) -> str:
        side = "below" if self.value < self.bound else "above"
        text = f"{self.indicator} is {self.value:,.6g} on {self.day}, {side} {self.bound:,.6g}"
        if others := self.windows - 1:
            noun = "windows" if others > 1 else "window"
            text += f", and out of its band in {others:,} more {noun}"
        return text


def chosen(workspace: Workspace, subject: str | None) -> tuple[str, ...]:
    """Return the indicator named `subject`, those that watch that table, or all for None."""
    project = workspace.project
    every = [name for name, table in project.tables.items() if table.thresholds]
    own = [n for n in every if subject in (None, n, short_name(n), *project.parents(n))]
    if not every:
        named = f" of or named {subject}" if subject else ""
        raise UsageError(f"There is no indicator{named}. Declare one with lh.indicator.")
    if not own:
        raise NotFoundError("indicator of or named", str(subject), map(short_name, every))
    return tuple(own)


def series(
    release: Release, name: str, first: date = date.min, last: date = date.max
) -> list[Window]:
    """Return an indicator's windows from one day to another, in order."""
    sql = f"""
        SELECT window_start, value, lower, upper, in_band, previous_value FROM meta.indicators
        WHERE indicator = {literal(short_name(name))} AND day BETWEEN '{first}' AND '{last}'
        ORDER BY window_start
    """
    return [Window(*row) for row in _rows(release, sql)]


def departures(workspace: Workspace, release: Release) -> dict[str, list[Departure]]:
    """Return the indicators that recently left their thresholds, by the table that they watch."""
    is_recent = f"day > max(day) OVER (PARTITION BY indicator) - {_RECENT_DAYS}"
    sql = f"""
        SELECT table_name, indicator, count(*), min(day), arg_min(value, window_start),
            arg_min(if(value < lower, lower, upper), window_start)
        FROM (FROM meta.indicators QUALIFY {is_recent})
        WHERE NOT in_band GROUP BY ALL ORDER BY ALL
    """
    found = defaultdict(list)
    for table, name, *rest in _rows_unless_damaged(release, sql):
        if f"{INDICATORS}.{name}" in workspace.project.tables:
            found[table].append(Departure(name, *rest))
    return found


def latest_values(release: Release) -> dict[str, float | None]:
    """Return each indicator's value in its last window but one, since the last may be partial."""
    sql = """
        SELECT indicator, arg_max_null(value, window_start) FROM (
            FROM meta.indicators
            QUALIFY window_start < max(window_start) OVER (PARTITION BY indicator)
        ) GROUP BY ALL ORDER BY ALL
    """
    return dict(_rows_unless_damaged(release, sql))


def _rows_unless_damaged(release: Release, sql: str) -> list[Any]:
    """Query meta.indicators, or return no rows if a file is damaged.

    Damage has its own alert, which a failure here would keep from being sent.
    """
    with suppress(DamagedFileError):
        return _rows(release, sql)
    return []


def _rows(release: Release, sql: str) -> list[Any]:
    """Query meta.indicators, or return no rows if the release has no indicator."""
    has_any = any(header.thresholds for header in release.manifest.tables.values())
    return query_rows(release, sql) if has_any else []
