"""What `lakehouse status` shows: the diagnosis, with each table's rows and lateness."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from lakehouse.diagnosis import Diagnosis, Problem, State, diagnose
from lakehouse.diagnosis.states import LogLag
from lakehouse.engine.audit.latency import percentile
from lakehouse.engine.ingest.bronze import undeclared_columns
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.sources.deliveries import in_order, unreadable
from lakehouse.storage.metadata.quarantine import quarantined_rows
from lakehouse.storage.metadata.receipts import receipts
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey, Period
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table


@dataclass(frozen=True)
class LatenessSpread:
    """The distribution of how long after its partition's end each delivered row arrived."""

    late_rows: int
    rows: int
    p50_seconds: float
    p95_seconds: float
    p99_seconds: float
    max_seconds: float


@dataclass(frozen=True)
class TableStatus:
    """The state of one table. `published` and `stale` count partitions."""

    table: str
    state: State
    states: dict[PartitionKey, State]  # of the partitions that are not good
    rows: int
    published: int
    stale: int
    quarantined: int
    incomplete: list[PartitionKey]
    rolled_back: list[PartitionKey]
    held: dict[PartitionKey, str]  # the reason, by partition
    unreadable: dict[str, str]  # the reason, by delivery
    undeclared_columns: dict[str, str]  # each with the first delivery that had it
    watermark: datetime | None  # the newest event that readers can see
    closed_through: PartitionKey | None  # the last partition that is past its lateness horizon
    lateness: LatenessSpread | None


@dataclass(frozen=True)
class Status:
    """The current release, its calendar, and the state of the selected tables."""

    release: int | None
    published_at: datetime | None
    start: str
    end: str
    timezone: str
    tables: list[TableStatus]
    undeclared_tables: list[str]  # published, but no longer in the project
    renames: dict[str, str]  # that the next build will make: the new name, by the old
    problems: list[Problem]  # worst first
    notes: list[str]  # what kept it from looking for new deliveries
    logs: list[LogLag]
    unfinished_erasures: list[str]
    environment: str | None
    behind: int  # production's releases since an environment was built


def status(workspace: Workspace, scope: Scope) -> Status:
    """Return the state of the tables in a scope. It plans a build to count what is stale."""
    diagnosis = diagnose(workspace, scope)
    if mistake := next((e for e in diagnosis.obstacles if isinstance(e, UsageError)), None):
        raise mistake
    release, calendar = diagnosis.release, diagnosis.calendar
    tables = [workspace.project.tables[name] for name in scope.tables]
    return Status(
        release.number or None,
        release.manifest.published_at,
        str(calendar.start),
        str(calendar.last_day),
        calendar.zone.key,
        [_table_status(table, diagnosis, scope.period) for table in tables],
        [problem.table for problem in diagnosis.problems if problem.state == "orphaned"],
        release.renaming,
        list(diagnosis.problems),
        list(map(str, diagnosis.obstacles)),
        list(diagnosis.logs),
        [receipt.id for receipt in receipts(release.store) if not receipt.finished_at],
        workspace.settings.env,
        workspace.log.behind(release),
    )


def _table_status(table: Table | Source, diagnosis: Diagnosis, period: Period) -> TableStatus:
    release, calendar, marks = diagnosis.release, diagnosis.calendar, diagnosis.marks[table.name]
    state, partitioning = release.table(table.name), calendar.partitioning(table.grain)
    parts = [state.partition(key) for key in partitioning.within(period)]
    versions = [part.published for part in parts if part.published]
    deliveries = in_order(state.deliveries.values())
    declared_columns = table.columns if isinstance(table, Source) else ()
    keys = {part.key for part in parts}
    steps = [s for s in diagnosis.steps if s.table == table.name and s.partition in keys]
    closed = 0  # how many partitions are past the lateness horizon
    if table.lateness:
        closed = bisect_right(partitioning.ends, calendar.now - table.lateness.horizon)
    return TableStatus(
        table.name,
        state=diagnosis.state(table.name),
        states={key: mark.state for key, mark in marks.items()},
        rows=sum(version.rows for version in versions),
        published=len(versions),
        stale=sum(step.is_work for step in steps),
        quarantined=quarantined_rows(state),
        incomplete=[
            part.key
            for part in parts
            if part.is_incomplete(calendar.now)
            or diagnosis.partition_state(table.name, part.key) == "incomplete"
        ],
        rolled_back=[step.partition for step in steps if step.action == "stay_rolled_back"],
        held={part.key: part.hold.reason for part in parts if part.hold},
        unreadable=unreadable(deliveries),
        undeclared_columns=undeclared_columns(declared_columns, deliveries),
        watermark=max(filter(None, (version.newest_event for version in versions)), default=None),
        closed_through=partitioning.keys[closed - 1] if closed else None,
        lateness=_lateness(table, release, calendar),
    )


def _lateness(table: Table | Source, release: Release, calendar: Calendar) -> LatenessSpread | None:
    if not table.source or not table.grain:
        return None
    deliveries = Sources(release, table.sources).deliveries
    partitioning = calendar.partitioning(table.grain)
    rows_by_delay: Counter[float] = Counter()
    for entry in release.table(table.name).entries.values():
        for key, rows in (entry.events or entry.partitions).items():
            if entry.counts and key in partitioning and entry.key in deliveries:
                delay = deliveries[entry.key].arrived_at - partitioning.period(key).end
                rows_by_delay[max(delay, timedelta()).total_seconds()] += rows
    if not rows_by_delay:
        return None
    total = rows_by_delay.total()
    p50, p95, p99, longest = (percentile(rows_by_delay, rank) for rank in (50, 95, 99, 100))
    return LatenessSpread(total - rows_by_delay[0.0], total, p50, p95, p99, longest)
