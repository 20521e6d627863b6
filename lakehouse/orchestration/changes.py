"""Which partitions Dagster has to be told about, to show a release as it is."""

from collections.abc import Iterator
from contextlib import suppress

from lakehouse.engine.audit.problems import summarise
from lakehouse.engine.build import BuildResult, plan
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.plan.fingerprints import InputHashes
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import LakehouseError
from lakehouse.hashing import hash_of
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key
from lakehouse.orchestration.run_report import Materialized, RunReport, TableChanges
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict


def code_version(code: str, contract: str) -> str:
    """A changed contract leaves work to do, so Dagster should call the table stale too."""
    return hash_of(code, contract)[:16]


def follows_periods(table: Table | Source, read: Input) -> bool:
    """Whether Dagster has a mapping that says exactly which partitions this input reads."""
    return read.window == "same" or (read.window == "trailing" and read.grain == table.grain)


def report_changes(
    workspace: Workspace, now: Release, noted: str, result: BuildResult, requested: PartitionSet
) -> RunReport:
    """`noted` is Dagster's bookmark. It also tells of any earlier release that Dagster missed."""
    since, calendar, tables = _bookmarked(workspace, noted), workspace.calendar(now), []
    wanted = {n: {*requested.get(n, ()), *result.held.get(n, ())} for n in workspace.project.tables}
    overall = _measured_since(workspace, since, now)
    for name, keys, stale in _changed_partitions(workspace, since, now, wanted):
        parts = [now.table(name).partitions[key] for key in keys]
        materialized = {
            part.key: Materialized(
                version.digest,
                code_version(version.fingerprint.code, version.fingerprint.contract),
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
            TableChanges(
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
    return RunReport(
        calendar,
        tables,
        {bookmark_key(now): bookmark(now)} if is_newer else {},
        [*result.notes, *summarise(result.warnings)],
        result.problems,
        is_transient=bool(result.outages),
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


def _changed_partitions(
    workspace: Workspace, since: Release | None, now: Release, requested: PartitionSet
) -> Iterator[tuple[str, list[PartitionKey], set[PartitionKey]]]:
    """What changed since Dagster last heard, what it asked for, and what it would misjudge.

    Each table comes with those partitions in order, and with all of its that are stale.
    """
    calendar, known = workspace.calendar(now), since.number if since else 0
    rewritten: dict[str, set[PartitionKey]] = {}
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
        if table.reads and (keys or has_new_input):
            inputs = _current_inputs(workspace, now, table)
            stale = {
                k for k in inputs.keys() & published if published[k].fingerprint.inputs != inputs[k]
            }
            # Dagster calls a partition stale when its own idea of an input changes. Ours is exact.
            suspected = _suspected(table, rewritten, workspace, calendar) & published.keys()
            missed = stale - suspected if table.source and rewritten[table.source] else set()
            keys |= {key for key in (suspected - stale) | missed if not state.partitions[key].hold}
        yield (
            name,
            sorted(keys & state.partitions.keys() & {*calendar.partitioning(table.grain).keys}),
            stale,
        )


def _current_inputs(workspace: Workspace, now: Release, table: Table | Source) -> InputHashes:
    headers = now.manifest.tables
    if table.source in headers and headers[table.source].release > headers[table.name].release:
        steps = plan(workspace, Scope((table.name,))).steps  # its ledger is behind bronze
        return {step.partition: step.fingerprint.inputs for step in steps}
    wanted = strategy_for(workspace.tables[table.name]).fingerprints(now, workspace.calendar(now))
    return {key: fingerprint.inputs for key, fingerprint in wanted.items()}


def _suspected(
    table: Table | Source, rewritten: PartitionSet, workspace: Workspace, calendar: Calendar
) -> set[PartitionKey]:
    partitioning, found = calendar.partitioning(table.grain), set()
    for read in table.reads:
        grain, changed = workspace.project.tables[read.name].grain, rewritten[read.name]
        if changed and grain is None:
            return set(partitioning.keys)
        if changed and table.grain and follows_periods(table, read):
            upstream = calendar.partitioning(grain)
            periods = {
                key: read.period(partitioning.period(key), calendar) for key in partitioning.keys
            }
            found |= {k for k, p in periods.items() if not changed.isdisjoint(upstream.within(p))}
    return found
