"""Service level objectives: good and bad events, error budgets and burn rates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from lakehouse.contracts.catalog import ARRIVAL_LATENCY, EVENT_LAG, INPUT_AGE
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.state import WINDOW, Sample, State, minute_of
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.contract import OBJECTIVES

# A long window, a short one, and the burn rate that both must reach. They spend 2%, 5% and 10%
# of a month's budget, and the short window lets an alert end soon after its cause.
_BURNS = [
    (timedelta(hours=1), timedelta(minutes=5), 14.4),
    (timedelta(hours=6), timedelta(minutes=30), 6),
    (timedelta(days=3), timedelta(hours=6), 1),
]


@dataclass(frozen=True)
class Budget:
    """One table's error budget for one objective, over the last 30 days."""

    table: str
    objective: str
    target: float
    achieved: float | None  # None if nothing was measured
    left: float | None  # of the budget. Below zero, it is overspent
    burn_rate: float  # over the last hour
    is_burning: bool


def targets(table: CompiledTable) -> dict[str, float]:
    """Return the target share of each objective that applies to a table. An indicator has none."""
    contract = table.contract
    applies = {
        "freshness": True,
        "latency": table.has(ARRIVAL_LATENCY),
        "builds": True,
        "ready_by": contract.ready_by is not None,
    }
    chosen = {} if table.declared.thresholds else {**OBJECTIVES, **contract.objectives}
    return {name: target for name, target in chosen.items() if target and applies[name]}


def count(
    state: State, workspace: Workspace, release: Release, measured: Sequence[CheckResult]
) -> None:
    """Add a sample to the state for each event since the last evaluation."""
    calendar = workspace.calendar(release)
    now, since = calendar.now, state.at or calendar.now - WINDOW
    for result in measured:
        verdict, has_events = result.verdict, workspace.tables[result.table].has(EVENT_LAG)
        is_lag = verdict.check == (EVENT_LAG if has_events else INPUT_AGE).name
        if is_lag and verdict.passed is not None and verdict.threshold is not None:
            state.add(f"freshness {result.table}", now, verdict.passed)
    for number in range(release.number, state.release, -1):
        manifest = workspace.log.release(number).manifest
        if manifest.published_at is None or manifest.published_at < now - WINDOW:
            break
        for name in workspace.tables:  # including those that were already up to date
            state.add(f"builds {name}", manifest.published_at, 1)
        for name, usage in manifest.usage.items():
            if rows := usage.rows_delivered:
                state.add(f"latency {name}", manifest.published_at, rows - usage.rows_late, rows)
    for failure in workspace.log.journal.failures(since):
        if since < failure.at <= now:
            for name in failure.tables:
                state.add(f"builds {name}", failure.at, 0)
    for table in workspace.tables.values():
        if table.contract.ready_by:
            _count_day(state, table, release, calendar)
    state.at, state.release = now, release.number


def overdue(table: CompiledTable, release: Release, calendar: Calendar) -> date | None:
    """Return the latest day that is past its `ready_by` time, if that day is not ready."""
    for day in (calendar.today - timedelta(days=back) for back in range(1, 9)):
        if (due := _due(table, day, calendar)) and due <= calendar.now:
            return None if _ready_at(table, day, release, calendar) else day
    return None


def _due(table: CompiledTable, day: date, calendar: Calendar) -> datetime | None:
    """Return when a day must be ready, or None for a day off or one outside the calendar."""
    ready_by = table.contract.ready_by
    if not ready_by or table.schedule.is_off(day) or not calendar.start <= day <= calendar.last_day:
        return None
    return datetime.combine(day + timedelta(days=1), time.fromisoformat(ready_by), calendar.zone)


def _ready_at(
    table: CompiledTable, day: date, release: Release, calendar: Calendar
) -> datetime | None:
    """Return when a day was published with rows, or None if it was not or part of it is held."""
    period, state = calendar.days(day, day), release.table(table.name)
    parts = [state.partition(key) for key in calendar.partitioning(table.grain).within(period)]
    times = [p.published.published_at for p in parts if p.published and p.published.files]
    newest = max(filter(None, times), default=None)
    return None if any(p.hold for p in parts) or newest is None or newest < period.start else newest


def _count_day(state: State, table: CompiledTable, release: Release, calendar: Calendar) -> None:
    """Record once whether yesterday was ready in time, as soon as that is known."""
    day = calendar.today - timedelta(days=1)
    due, ready_at = _due(table, day, calendar), _ready_at(table, day, release, calendar)
    is_in_time = due is not None and ready_at is not None and ready_at <= due
    if due and (is_in_time or due <= calendar.now) and state.ready.get(table.name) != str(day):
        state.ready[table.name] = str(day)
        state.add(f"ready_by {table.name}", calendar.now, is_in_time)


def budgets(state: State, workspace: Workspace, now: datetime) -> Iterator[Budget]:
    """Yield the error budget of each objective of each table."""
    for name, table in workspace.tables.items():
        for objective, target in targets(table).items():
            samples = sorted(state.samples.get(f"{objective} {name}", ()))
            bad = bad_share(samples, now, WINDOW)
            yield Budget(
                name,
                objective,
                target,
                achieved=None if bad is None else 1 - bad,
                left=None if bad is None else 1 - bad / (1 - target),
                burn_rate=(bad_share(samples, now, _BURNS[0][0]) or 0) / (1 - target),
                is_burning=is_burning(samples, now, 1 - target),
            )


def bad_share(samples: Sequence[Sample], now: datetime, window: timedelta) -> float | None:
    """Return the share of bad events in a window that ends now, or None if it has no events."""
    first = minute_of(now - window)
    recent = [(good, total) for minute, good, total in samples if minute > first]
    if not recent:
        return None
    return 1 - sum(good for good, _ in recent) / sum(total for _, total in recent)


def is_burning(samples: Sequence[Sample], now: datetime, budget: float) -> bool:
    """Return whether a budget is being spent fast enough to fire an alert.

    If the short window has no events, as with nightly builds, the latest sample takes its place.
    """
    if not samples:
        return False
    _, good, total = samples[-1]
    latest = 1 - good / total
    for long, short, rate in _BURNS:
        slow, quick = (bad_share(samples, now, window) for window in (long, short))
        if min(slow or 0, latest if quick is None else quick) >= rate * budget:
            return True
    return False
