"""The time until data is usable: backlog / (capacity - arrivals) + publication time."""

from dataclasses import dataclass
from datetime import timedelta

from lakehouse.engine.build import Plan
from lakehouse.engine.plan.steps import by_table
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Manifest
from lakehouse.tables.partitioning import PartitionKey

_RECENT_RELEASES = 50
_RECENT = timedelta(days=7)


@dataclass(frozen=True)
class Flow:
    """A backlog in delivered rows, two rates in rows a second, and the seconds to publish."""

    backlog: float
    arrivals: float
    capacity: float
    publish: float

    @property
    def seconds(self) -> float | None:
        """The time to clear the backlog and publish, or None if it never clears."""
        spare = self.capacity - self.arrivals
        return self.backlog / spare + self.publish if spare > 0 else None

    def capacity_for(self, deadline: float) -> float | None:
        """Return the capacity that meets a deadline, or None if publishing alone misses it."""
        left = deadline - self.publish
        return self.arrivals + self.backlog / left if left > 0 else None


def measured_backlog(workspace: Workspace, plan: Plan) -> int:
    """Count the delivered rows of the periods that a plan would build."""
    tables, calendar = workspace.project.tables, workspace.calendar(workspace.current_release())
    todo: set[tuple[str, PartitionKey]] = set()
    for name, keys in by_table(step for step in plan.steps if step.action == "build").items():
        periods = list(map(calendar.partitioning(tables[name].grain).period, keys))
        for origin in map(tables.__getitem__, workspace.project.ancestry(name)):
            # A table with no partitions reads everything, but seldom from so far upstream.
            if origin.name == name or (tables[name].grain and origin.grain):
                own = calendar.partitioning(origin.grain).within_any(periods)
                todo |= {(origin.name, key) for key in own}
    merged = (plan.lake.table(name).merged.get(key) for name, key in todo)
    return sum(each.accepted + each.quarantined for each in merged if each)


def measured_arrivals(workspace: Workspace, release: Release) -> float:
    """Return the rows delivered per second over the last week, or since a log was first read."""
    now = workspace.clock()
    rate = 0.0
    for deliveries in (release.table(name).deliveries.values() for name in release.manifest.tables):
        began = min((d.arrived_at for d in deliveries if d.position), default=now - _RECENT)
        since = max(began, now - _RECENT)  # so a log's first backlog is not taken for its pace
        if since < now:
            rows = sum(d.rows for d in deliveries if d.arrived_at > since)
            rate += rows / (now - since).total_seconds()
    return rate


def measured_speed(workspace: Workspace, release: Release) -> tuple[float, float] | None:
    """Return the capacity and the publication time, or None if no build has been measured.

    The capacity comes from the largest recent build, and the publication time from the quickest.
    """
    if not release.number:
        return None
    numbers = {1, *range(release.number, 0, -1)[:_RECENT_RELEASES]}  # the first is often largest
    builds = [_work(workspace.log.release(number).manifest) for number in numbers]
    if not (builds := [(rows, seconds) for rows, seconds in builds if rows and seconds]):
        return None
    rows, seconds = max(builds)
    quickest = min(seconds for _, seconds in builds)
    publish = quickest if quickest < seconds / 2 else 0  # else it cannot be measured apart
    return rows / (seconds - publish), publish


def _work(manifest: Manifest) -> tuple[int, float]:
    """Return the rows that a release merged from sources, and the seconds that it took in all."""
    merged = (usage for name, usage in manifest.usage.items() if manifest.tables[name].source)
    return sum(u.rows_built for u in merged), sum(u.seconds for u in manifest.usage.values())


def estimate(workspace: Workspace, plan: Plan) -> Flow | None:
    """Return the flow of a plan's work, or None until a build has been measured."""
    release = workspace.current_release()
    if (speed := measured_speed(workspace, release)) is None:
        return None
    return Flow(measured_backlog(workspace, plan), measured_arrivals(workspace, release), *speed)
