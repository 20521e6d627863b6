"""What a release took and how long its rows waited, added to each table's record of the day."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from lakehouse.contracts.catalog import ARRIVAL_LATENCY
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Activity, Usage, Version
from lakehouse.tables.partitioning import PartitionKey

Arrival = tuple[int, datetime | None, datetime]  # rows, their oldest event, and when they came


def record_activity(
    context: Context, name: str, steps: Sequence[Step], now: datetime | None
) -> Usage:
    """Add a release's work to a table's record of the day, and return that work.

    `now` is when readers get its rows. It is None for an environment, which they do not get.
    """
    transaction, today = context.transaction, str(context.calendar.today)
    state, before = transaction.table(name), transaction.base.table(name)
    built = {k: v for k, v in state.published.items() if v.release == transaction.number}
    forced = {step.partition for step in steps if step.is_forced}
    reused = {step.partition for step in steps if step.is_reused}
    was = {
        key: before.published[key].fingerprint.code
        for key in built.keys() & before.published.keys()
    }
    redone = [key for key in was if key in forced or was[key] != built[key].fingerprint.code]
    day = state.activity.get(today) or Activity(today, context.calendar.now)
    born = min(each.started_at for each in (day, *state.activity.values()))
    events, waits = Counter(day.event_waits), Counter(day.arrival_waits)
    late = delivered = 0
    limits = context.tables[name].limits if name in context.tables else {}
    limit = limits.get(ARRIVAL_LATENCY.name)
    if now:
        for rows, event, arrival in _arrivals(context, name, built, born):
            delivered += rows
            if limit and (now - arrival).total_seconds() > limit:
                late += rows
            waits[_bucket(now - arrival)] += rows
            if event and event >= born:  # history that is loaded at the start is not late
                events[_bucket(now - event)] += rows
    old, new = _files(before, built), _files(state, state.published)
    usage = context.runtime.cache.usage.get(name, Usage()) + Usage(
        bytes_replaced=sum(old[path] for path in old.keys() - new.keys()),
        rows_built=sum(built[key].rows for key in built.keys() - reused),
        rows_redone=sum(built[key].rows for key in redone if key not in reused),
        rows_late=late,
        rows_delivered=delivered,
    )
    day = replace(day, usage=day.usage + usage, event_waits=dict(events), arrival_waits=dict(waits))
    transaction.update(name, activity={**state.activity, day.key: day})
    return usage


def _arrivals(
    context: Context, name: str, built: dict[PartitionKey, Version], born: datetime
) -> Iterator[Arrival]:
    """Yield the delivered rows that these partitions show for the first time."""
    calendar, project = context.calendar, context.workspace.project
    grain, was = context.state(name).header.grain, context.transaction.base.table(name).published
    filled = [key for key, version in built.items() if version.files]
    if not filled or name not in project.tables:
        return
    for origin in map(context.state, project.ancestry(name)):
        if origin.header.source is None or (grain and not origin.header.grain):
            continue
        fresh, theirs = set(), calendar.partitioning(origin.header.grain)
        for key in filled:
            shown_through = was[key].release if key in was else 0
            for own in theirs.within(calendar.partitioning(grain).period(key)):
                firsts = origin.published[own].first_published if own in origin.published else {}
                fresh |= {(own, each) for each in firsts if firsts[each] > shown_through}
        for own, delivered in fresh:
            if entry := origin.entries.get(delivered):
                delivery = Sources(context.transaction, origin.header.sources).deliveries[delivered]
                came = min(delivery.known_at, delivery.seen_at)
                if came < born:  # before the table was first built
                    came = max(delivery.seen_at, born)
                yield entry.partitions.get(own, 0), entry.oldest.get(own), came


def _files(state: TableState, keys: Iterable[PartitionKey]) -> dict[str, int]:
    """Return the size of each published file that has rows of some partitions."""
    versions = filter(None, map(state.published.get, keys))
    return {file.path: file.size for version in versions for file in version.files}


def _bucket(wait: timedelta) -> int:
    """Return milliseconds, rounded up to three digits, so that a day's record stays small."""
    exact = max(1, math.ceil(wait.total_seconds() * 1000))
    step = 10 ** max(0, len(str(exact)) - 3)
    return int(math.ceil(exact / step) * step)
