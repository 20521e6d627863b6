"""Cutting a long backfill into releases of a bounded size."""

from collections import Counter
from collections.abc import Set
from datetime import date

from lakehouse.engine.plan.planner import Planner
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.transaction import LakeState
from lakehouse.tables.partitioning import Period

_CHUNK_ROWS, _CHUNK_PARTITIONS = 20_000_000, 20_000
_LEAST_DAYS = 400  # however many partitions they have. A table that reads all days is built in each


def first_chunk(
    planner: Planner,
    lake: LakeState,
    scope: Scope,
    upstream: Set[str],
    max_days: int | None,
    force: bool,
) -> Period:
    """Return the part of a scope's period to build first. Only days with work to do count."""
    partitioning = planner.calendar.partitioning("day")
    rows = Counter[date | None]()
    for name in upstream:
        for key, merged in lake.table(name).merged.items():
            rows[key.day] += merged.accepted
    days = partitioning.within(scope.period)
    least = max_days or _LEAST_DAYS
    grains = (planner.tables[name].grain for name in scope.tables)
    most = sum(max(len(planner.calendar.partitioning(g).keys), len(days)) for g in grains)
    is_short = len(days) <= least or (not max_days and most <= _CHUNK_PARTITIONS)
    if is_short and sum(rows[key.day] for key in days) <= _CHUNK_ROWS:
        return scope.period
    steps = (step for name in scope.tables for step in planner.stale(name, lake).values())
    due = Counter(step.partition.day for step in steps if step.action == "build")
    total = partitions = 0
    for count, key in enumerate(key for key in days if force or key.day in due):
        total += rows[key.day]
        partitions += due[key.day] or len(scope.tables)
        is_long = count >= least and (max_days or partitions > _CHUNK_PARTITIONS)
        if count and (is_long or total > _CHUNK_ROWS):
            return Period(scope.period.start, partitioning.period(key).start)
    return scope.period
