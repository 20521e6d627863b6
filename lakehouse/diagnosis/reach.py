"""Following partitions through the windows that read them, downstream and upstream."""

from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import accumulate

from lakehouse.diagnosis.evidence import Evidence
from lakehouse.storage.metadata.sources import Sources
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.project import Project


def reach(
    evidence: Evidence, table: str, keys: Iterable[PartitionKey]
) -> dict[str, set[PartitionKey]]:
    """Return some partitions of a table, and all that read them at any distance, by table."""
    found = {table: set(keys)}
    for name in evidence.tables[evidence.tables.index(table) :]:
        compiled = evidence.workspace.tables[name]
        own = found.get(name, set()) | _readers(evidence, name, found)
        if compiled.windows.previous and (dated := own - {TABLE_WIDE}):
            first = min(dated)
            every = evidence.calendar.partitioning(compiled.grain).keys
            own |= {key for key in every if key > first}
        if own:
            found[name] = own
    return found


def _readers(
    evidence: Evidence, name: str, reached: dict[str, set[PartitionKey]]
) -> set[PartitionKey]:
    """Return a table's partitions that have any of the reached ones in a window."""
    tables, calendar = evidence.workspace.tables, evidence.calendar
    found: set[PartitionKey] = set()
    for window in (window for window in tables[name].windows.inputs if window.name in reached):
        keys, theirs = reached[window.name], tables[window.name].grain
        inside = (TABLE_WIDE in keys or key in keys for key in calendar.partitioning(theirs).keys)
        totals = [0, *accumulate(inside)]  # so a window has a reached one if the total rises in it
        runs = window.positions(tables[name].grain, theirs, calendar)
        found.update(k for k in runs if any(totals[r.stop] > totals[r.start] for r in runs[k]))
        found |= _fed_by(evidence, name, window.name, keys)
    return found


def _fed_by(
    evidence: Evidence, name: str, source: str, days: Set[PartitionKey]
) -> set[PartitionKey]:
    """Return the partitions with rows that were delivered on some days, whatever their own days."""
    deliveries = evidence.release.table(source).deliveries
    filed = {key for key, delivery in deliveries.items() if delivery.day in days}
    merged = evidence.release.table(name).merged.values()
    return {each.key for each in merged if each.inside and not filed.isdisjoint(each.deliveries)}


def delivered_to(
    evidence: Evidence, table: str, keys: Iterable[PartitionKey], since: int
) -> tuple[str, ...]:
    """Return the deliveries behind some partitions that were taken after a release."""
    tables, release = evidence.workspace.tables, evidence.release
    found: set[str] = set()
    needed = defaultdict[str, set[PartitionKey]](set, {table: set(keys)})
    for name in (name for name in reversed(evidence.tables) if name in needed):
        state, grain = release.table(name), tables[name].grain
        sources = Sources(release, state.header.sources)
        merged = filter(None, map(state.merged.get, needed[name]))
        behind = {key for each in merged for key in each.deliveries} & sources.deliveries.keys()
        found.update(f"{n}/{d.key}" for n, d in map(sources.origin, behind) if d.release > since)
        for window in (w for w in tables[name].windows.inputs if w.name not in sources.names):
            theirs = tables[window.name].grain
            needed[window.name] |= window.keys(needed[name], grain, theirs, evidence.calendar)
    return tuple(sorted(found))


def consumers_of(project: Project, tables: Iterable[str]) -> tuple[str, ...]:
    """Return the consumers that some tables' contracts name, each once."""
    contracts = (project.tables[name].contract for name in project.contracted(tables))
    return tuple(dict.fromkeys(who for contract in contracts for who in contract.consumers))
