"""Cutting a long backfill into releases of a bounded size."""

from collections import Counter

from lakehouse.engine.context import Context
from lakehouse.engine.plan import Planner
from lakehouse.engine.scope import Scope
from lakehouse.tables.calendar import Period

_CHUNK_ROWS = 20_000_000


def first_chunk(context: Context, scope: Scope, *, force: bool) -> Period:
    """The start of a scope's period. Only days with something to build count towards its size."""
    workspace, calendar, draft = context.workspace, context.calendar, context.draft
    grid, most_days = calendar.grid("day"), workspace.settings.chunk_days
    days = grid.within(scope.period)
    rows: Counter[str] = Counter()
    for name in workspace.project.upstream(scope.tables):
        for key, feed in draft.table(name).feeds.items():
            rows[key[:10]] += feed.accepted  # an hour's key starts with its day's
    if len(days) <= most_days and sum(rows[day] for day in days) <= _CHUNK_ROWS:
        return scope.period

    planner = Planner(workspace.tables, calendar)
    steps = (step for name in scope.tables for step in planner.stale(name, draft).values())
    due = {step.partition[:10] for step in steps if step.action == "build"}
    total = 0
    for count, day in enumerate(day for day in days if force or day in due):
        total += rows[day]
        if count and (count == most_days or total > _CHUNK_ROWS):
            return Period(scope.period.start, grid.period(day).start)
    return scope.period
