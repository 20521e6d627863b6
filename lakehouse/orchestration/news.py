"""Which partitions Dagster has to be told about, to show a release as it is."""

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from lakehouse.engine.build import plan
from lakehouse.engine.plan import Step
from lakehouse.engine.scope import Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import LakehouseError
from lakehouse.orchestration.home import bookmark, bookmark_key
from lakehouse.orchestration.specs import follows_periods
from lakehouse.storage.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.table import Table


@dataclass(frozen=True)
class News:
    keys: list[str]  # in the calendar's order
    stale: Set[str]  # of those, the ones whose inputs have moved on


def last_reported(
    instance: dg.DagsterInstance, workspace: Workspace, now: Release
) -> Release | None:
    key = bookmark_key(now)
    noted = instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "0")
    with suppress(LakehouseError):
        release = workspace.log.readable(int(noted.split()[0]))
        if bookmark(release) == noted:
            return release
    return None


def set_reported(instance: dg.DagsterInstance, release: Release) -> None:
    instance.daemon_cursor_storage.set_cursor_values({bookmark_key(release): bookmark(release)})


def news(
    workspace: Workspace, since: Release | None, now: Release, requested: Mapping[str, Set[str]]
) -> dict[str, News]:
    """What changed since Dagster last heard, what it asked for, and what it would misjudge."""
    calendar, found = workspace.calendar(now), {}
    rewritten: dict[str, set[str]] = {}
    for name, table in workspace.project.tables.items():
        state, was = now.table(name), since.table(name).published if since else {}
        keys = {
            k for k, p in state.partitions.items() if p.release > (since.number if since else 0)
        }
        rewritten[name] = {
            key
            for key, v in state.published.items()
            if key not in was or was[key].digest != v.digest
        }
        keys |= requested.get(name, set())
        stale: set[str] = set()
        if isinstance(table, Table) and (keys or any(rewritten[read.name] for read in table.reads)):
            steps = plan(workspace, Scope((name,)))
            stale = {
                s.partition for s in steps if s.partition in state.published and _moved(s, now)
            }
            # Dagster calls a partition stale when its own idea of an input changes. Ours is exact.
            suspected = _suspected(table, rewritten, workspace, calendar) & state.published.keys()
            missed = stale - suspected if table.source and rewritten[table.source] else set()
            keys |= {key for key in (suspected - stale) | missed if not state.partitions[key].hold}
        known = (k for k in calendar.grid(table.grain).keys if k in keys and k in state.partitions)
        found[name] = News(list(known), stale)
    return found


def _moved(step: Step, release: Release) -> bool:
    version = release.table(step.table).partition(step.partition).published
    return version is not None and version.recipe.inputs != step.recipe.inputs


def _suspected(
    table: Table, rewritten: Mapping[str, Set[str]], workspace: Workspace, calendar: Calendar
) -> set[str]:
    grid, found = calendar.grid(table.grain), set()
    for read in table.reads:
        grain, changed = workspace.project.tables[read.name].grain, rewritten[read.name]
        if changed and grain is None:
            return set(grid.keys)
        if changed and table.grain and follows_periods(table, read):
            upstream = calendar.grid(grain)
            periods = {key: read.period(grid.period(key), calendar) for key in grid.keys}
            found |= {k for k, p in periods.items() if not changed.isdisjoint(upstream.within(p))}
    return found
