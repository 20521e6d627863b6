"""Which partitions Dagster has to be told about, to show a release as it is."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

from lakehouse.engine.build import plan
from lakehouse.engine.problems import summarise
from lakehouse.engine.recipes import recipes
from lakehouse.engine.result import BuildResult
from lakehouse.engine.scope import Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import LakehouseError
from lakehouse.hashing import hash_of
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key
from lakehouse.orchestration.bulletin import Bulletin, Materialized, TableNews
from lakehouse.storage.records import TABLE_WIDE
from lakehouse.storage.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.inputs import Input
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict

Partitions = Mapping[str, Set[str]]  # by table


def code_version(code: str, contract: str) -> str:
    """A changed contract leaves work to do, so Dagster should call the table stale too."""
    return hash_of(code, contract)[:16]


def follows_periods(table: Table, read: Input) -> bool:
    """Whether Dagster has a mapping that says exactly which partitions this input reads."""
    return read.reach == "same" or (read.reach == "trailing" and read.grain == table.grain)


def bulletin(
    workspace: Workspace, now: Release, noted: str, result: BuildResult, requested: Partitions
) -> Bulletin:
    """`noted` is Dagster's bookmark. It also tells of any earlier release that Dagster missed."""
    since, calendar, tables = _bookmarked(workspace, noted), workspace.calendar(now), []
    wanted = {n: {*requested.get(n, ()), *result.held.get(n, ())} for n in workspace.project.tables}
    overall = _measured_since(workspace, since, now)
    for name, keys, stale in _news(workspace, since, now, wanted):
        parts = [now.table(name).partitions[key] for key in keys]
        materialized = {
            part.key: Materialized(
                version.digest,
                code_version(version.recipe.code, version.recipe.contract),
                {
                    "dagster/row_count": version.rows,
                    "quarantined": version.rejected,
                    "release": version.release,
                    "incomplete": part.is_incomplete(calendar.now),
                },
                part.key in stale,
            )
            for part in parts
            if (version := part.published) and not part.hold
        }
        verdicts = {part.key: part.verdicts for part in parts}
        tables.append(
            TableNews(
                name,
                workspace.project.tables[name].grain,
                workspace.project.parents(name),
                materialized,
                verdicts | ({TABLE_WIDE: tuple(overall[name])} if name in overall else {}),
                [key for key in result.held.get(name, ()) if key not in requested.get(name, ())],
                [part.key for part in parts if part.hold and part.key not in wanted[name]],
            )
        )
    is_newer = since is None or since.number < now.number
    return Bulletin(
        calendar,
        tables,
        {bookmark_key(now): bookmark(now)} if is_newer else {},
        [*result.notes, *summarise(result.warnings)],
        result.problems,
        may_pass=bool(result.outages),
    )


def _bookmarked(workspace: Workspace, noted: str) -> Release | None:
    """Its records may have expired, if Dagster has not been told for long."""
    with suppress(LakehouseError):
        release = workspace.log.readable(int(noted.partition(" ")[0] or 0))
        if bookmark(release) == noted:
            return release
    return None


def _measured_since(
    workspace: Workspace, since: Release | None, now: Release
) -> dict[str, list[Verdict]]:
    """What was found of each table as a whole, when it last changed."""
    known, found = since.number if since else 0, dict[str, list[Verdict]]()
    last = {name: header.release for name, header in now.manifest.tables.items()}
    for number in {number for number in last.values() if number > known}:
        release = now if number == now.number else workspace.log.release(number)
        for result in release.manifest.check_results():
            if result.partition == TABLE_WIDE and last.get(result.table) == number:
                found.setdefault(result.table, []).append(result.verdict)
    return found


def _news(
    workspace: Workspace, since: Release | None, now: Release, requested: Partitions
) -> Iterator[tuple[str, list[str], set[str]]]:
    """What changed since Dagster last heard, what it asked for, and what it would misjudge.

    Each table comes with those partitions in order, and with all of its that are stale.
    """
    calendar, known = workspace.calendar(now), since.number if since else 0
    rewritten: dict[str, set[str]] = {}
    for name, table in workspace.project.tables.items():
        header, rewritten[name] = now.manifest.tables.get(name), set()
        has_new_input = any(rewritten[parent] for parent in workspace.project.parents(name))
        if not header or not (header.release > known or requested[name] or has_new_input):
            continue
        state, was = now.table(name), since.table(name).published if since else {}
        published, stale = state.published, set()
        keys = {key for key, p in state.partitions.items() if p.release > known} | requested[name]
        rewritten[name] = {
            k for k, v in published.items() if k not in was or was[k].digest != v.digest
        }
        if isinstance(table, Table) and (keys or has_new_input):
            inputs = _current_inputs(workspace, now, table)
            stale = {
                k for k, v in published.items() if v.recipe.inputs != inputs.get(k, v.recipe.inputs)
            }
            # Dagster calls a partition stale when its own idea of an input changes. Ours is exact.
            suspected = _suspected(table, rewritten, workspace, calendar) & published.keys()
            missed = stale - suspected if table.source and rewritten[table.source] else set()
            keys |= {key for key in (suspected - stale) | missed if not state.partitions[key].hold}
        yield (
            name,
            [k for k in calendar.grid(table.grain).keys if k in keys and k in state.partitions],
            stale,
        )


def _current_inputs(workspace: Workspace, now: Release, table: Table) -> dict[str, str]:
    headers = now.manifest.tables
    if table.source in headers and headers[table.source].release > headers[table.name].release:
        steps = plan(workspace, Scope((table.name,)))  # its ledger is behind bronze
        return {step.partition: step.recipe.inputs for step in steps}
    wanted = recipes(workspace.tables[table.name], now, workspace.calendar(now))
    return {key: recipe.inputs for key, recipe in wanted.items()}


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
