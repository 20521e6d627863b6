"""Reading indicators: their series, and where they have lately left their band."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError, suggest
from lakehouse.quoting import literal
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.names import INDICATORS, short_name

_LATELY = 3  # days, up to the newest window


@dataclass(frozen=True)
class Window:
    window_start: datetime
    value: float | None
    lower: float | None
    upper: float | None
    in_band: bool | None
    previous_value: float | None


@dataclass(frozen=True)
class Departure:
    indicator: str
    windows: int
    day: date  # of the first
    value: float
    bound: float

    def __str__(self) -> str:
        side, others = "below" if self.value < self.bound else "above", self.windows - 1
        more = (
            f", and out of its band in {others:,} more window{'s' * (others > 1)}" if others else ""
        )
        return (
            f"{self.indicator} is {self.value:,.6g} on {self.day}, {side} {self.bound:,.6g}{more}"
        )


def chosen(workspace: Workspace, subject: str | None) -> tuple[str, ...]:
    """One indicator by its name, all of a table's by that, or all."""
    project = workspace.project
    every = [name for name, table in project.tables.items() if table.thresholds]
    own = [n for n in every if subject in (None, n, short_name(n), *project.parents(n))]
    if not own:
        hint = (
            suggest(subject, map(short_name, every))
            if subject and every
            else "Declare one with lh.indicator."
        )
        raise UsageError(
            f"There is no indicator{f' of or named {subject}' if subject else ''}. {hint}"
        )
    return tuple(own)


def series(
    release: Release, name: str, first: date = date.min, last: date = date.max
) -> list[Window]:
    sql = f"""
        SELECT window_start, value, lower, upper, in_band, previous_value FROM meta.indicators
        WHERE indicator = {literal(short_name(name))} AND day BETWEEN '{first}' AND '{last}'
        ORDER BY window_start
    """
    return [Window(*row) for row in _rows(release, sql)]


def departures(workspace: Workspace, release: Release) -> dict[str, list[Departure]]:
    """By the table that is watched."""
    sql = f"""
        SELECT table_name, indicator, count(*), min(day), arg_min(value, window_start),
            arg_min(if(value < lower, lower, upper), window_start)
        FROM (FROM meta.indicators QUALIFY day > max(day) OVER (PARTITION BY indicator) - {_LATELY})
        WHERE NOT in_band GROUP BY ALL ORDER BY ALL
    """
    found = defaultdict(list)
    for table, name, *rest in _rows(release, sql):
        if f"{INDICATORS}.{name}" in workspace.project.tables:
            found[table].append(Departure(name, *rest))
    return found


def latest_values(release: Release) -> dict[str, float | None]:
    sql = """
        SELECT indicator, arg_max_null(value, window_start) FROM (
            FROM meta.indicators
            QUALIFY window_start < max(window_start) OVER (PARTITION BY indicator)
        ) GROUP BY ALL
    """
    return dict(_rows(release, sql))


def _rows(release: Release, sql: str) -> list[Any]:
    has_any = any(header.thresholds for header in release.manifest.tables.values())
    return query_rows(release, sql) if has_any else []
