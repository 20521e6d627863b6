"""How long until the data is usable: backlog / (capacity - arrivals) + publication time."""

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
    """In delivered rows, and seconds."""

    backlog: float
    arrivals: float
    capacity: float
    publish: float

    @property
    def seconds(self) -> float | None:
        """None is never."""
        spare = self.capacity - self.arrivals
        return self.backlog / spare + self.publish if spare > 0 else None

    def capacity_for(self, deadline: float) -> float | None:
        """None if publication alone takes too long."""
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
                todo |= {
                    (origin.name, k)
                    for k in calendar.partitioning(origin.grain).within_any(periods)
                }
    merged = (plan.lake.table(name).merged.get(key) for name, key in todo)
    return sum(each.accepted + each.quarantined for each in merged if each)


def measured_arrivals(workspace: Workspace, release: Release) -> float:
    since = workspace.clock() - _RECENT
    deliveries = (
        d for name in release.manifest.tables for d in release.table(name).deliveries.values()
    )
    return sum(d.rows for d in deliveries if d.arrived_at > since) / _RECENT.total_seconds()


def measured_speed(workspace: Workspace, release: Release) -> tuple[float, float] | None:
    """Capacity by the largest recent build, and publication time by the quickest."""
    numbers = {*range(release.number, 0, -1)[:_RECENT_RELEASES], *[1] * bool(release.number)}
    builds = [_work(workspace.log.release(number).manifest) for number in numbers]
    if not (builds := [(rows, seconds) for rows, seconds in builds if rows and seconds]):
        return None
    rows, seconds = max(builds)
    quickest = min(seconds for _, seconds in builds)
    publish = quickest if quickest < seconds / 2 else 0  # or it cannot be told from the rest
    return rows / (seconds - publish), publish


def _work(manifest: Manifest) -> tuple[int, float]:
    fed = (usage for name, usage in manifest.usage.items() if manifest.tables[name].source)
    return sum(usage.rows_built for usage in fed), sum(u.seconds for u in manifest.usage.values())


def estimate(workspace: Workspace, plan: Plan) -> Flow | None:
    """Return the flow of a plan's work, or None until a build has been measured."""
    speed = measured_speed(workspace, release := workspace.current_release())
    return speed and Flow(
        measured_backlog(workspace, plan), measured_arrivals(workspace, release), *speed
    )
