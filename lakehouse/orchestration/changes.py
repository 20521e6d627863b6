"""The comparison of a release with Dagster's bookmark, to find what Dagster must record."""

from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache

from lakehouse.diagnosis import Diagnosis, diagnose
from lakehouse.diagnosis.states import in_words
from lakehouse.engine.audit.problems import summarise
from lakehouse.engine.build import BuildResult, plan
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.compile.windows.derive import ExplainedWindow
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.plan.fingerprints import InputHashes
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.hashing import hash_of
from lakehouse.orchestration.bookmarks import bookmark, bookmark_key
from lakehouse.orchestration.run_report import Materialized, RunReport, TableChanges
from lakehouse.orchestration.state_check import state_verdict
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict, Verdicts


@lru_cache(maxsize=256)
def code_version(code: str, contract: str) -> str:
    """Return a table's code version for Dagster.

    It covers the contract, because a changed contract also leaves work to do.
    """
    return hash_of(code, contract)[:16]


def mapping_offsets(window: ExplainedWindow, workspace: Workspace) -> tuple[int, int] | None:
    """Return the offsets of the Dagster mapping for a window, or None if it maps to all.

    Besides its default of the same period, Dagster allows a multi-asset only one mapping to each
    input. So the tables that read further share the narrowest that covers them all.
    """
    if window.shape.is_own_period:
        return 0, 0
    shapes = []
    for reader in workspace.project.children(window.name):
        with suppress(DeclarationError):  # a build of other tables goes ahead without it
            windows = workspace.tables[reader].windows.inputs
            shapes += [each.shape for each in windows if each.name == window.name]
    found = [shape.offsets for shape in shapes if not shape.is_own_period]
    fixed = [offsets for offsets in found if offsets]
    if len(fixed) < len(found):
        return None
    return min(start for start, _ in fixed), max(end for _, end in fixed)


def report_changes(
    workspace: Workspace,
    recorded: str,
    result: BuildResult,
    requested: PartitionSet,
    diagnosis: Diagnosis | None = None,
) -> RunReport:
    """Return what Dagster must record to show the lake as it is now.

    `recorded` is Dagster's bookmark. The report covers every release since then, the partitions
    that the run `requested`, and every table's state. A caller that has diagnosed the lake since
    it read the bookmark can pass that `diagnosis`.
    """
    diagnosis = diagnosis or _diagnose_published(workspace)
    since = _bookmarked(workspace, recorded)
    now, project = diagnosis.release, workspace.project
    tables = []
    wanted = {
        name: {*requested.get(name, ()), *result.held.get(name, ())} for name in project.tables
    }
    overall = _measured_since(workspace, since, now)
    problems = list(result.problems)
    for name, keys, stale in _changed_partitions(workspace, since, now, wanted):
        if name not in diagnosis.marks:
            continue
        table, state, marks = workspace.tables[name], now.table(name), diagnosis.marks[name]
        parts = [state.partitions[key] for key in keys]
        failed = _failed_partitions(diagnosis, name)
        rows = sum(version.rows for version in state.published.values())
        materialized = {
            part.key: _materialized(
                table, rows, version, part.is_incomplete(diagnosis.calendar.now), part.key in stale
            )
            for part in parts
            if (version := part.published) and part.key not in failed
        }
        verdicts = {part.key: part.verdicts for part in parts}
        if name in overall:
            verdicts[TABLE_WIDE] = tuple(overall[name])
        # A run must not end well without a partition that it was asked for.
        lacking = (k for k in sorted(failed & wanted[name]) if marks[k].state != "held")
        problems += [_why_lacking(diagnosis, name, key) for key in lacking]
        ours = [key for key in result.held.get(name, ()) if key not in requested.get(name, ())]
        standing = _failing(state, marks) | {TABLE_WIDE: (state_verdict(diagnosis, name),)}
        changes = TableChanges(
            name,
            table.grain,
            project.parents(name),
            materialized,
            verdicts,
            held_by_this_run=ours,
            failed=sorted(failed - wanted[name]),
            standing=standing,
        )
        tables.append(changes)
    is_newer = since is None or since.number < now.number
    return RunReport(
        project.key_prefix,
        diagnosis.calendar,
        tables,
        {bookmark_key(workspace): bookmark(now)} if is_newer else {},
        [*result.notes, *summarise(result.warnings)],
        problems,
        bool(result.outages),
    )


def _diagnose_published(workspace: Workspace) -> Diagnosis:
    """Diagnose the tables that the lake has. One with a faulty declaration stops no other."""
    published = workspace.current_release().manifest.tables
    sound = []
    for name in (name for name in workspace.project.tables if name in published):
        with suppress(DeclarationError):
            workspace.tables.check(workspace.project.upstream([name]))
            sound.append(name)
    return diagnose(workspace, Scope(tuple(sound)))


def _failed_partitions(diagnosis: Diagnosis, table: str) -> set[PartitionKey]:
    """Return the partitions that Dagster should show as failed, since they lack sound rows."""
    parts = diagnosis.release.table(table).partitions
    return {
        key
        for key, mark in diagnosis.marks[table].items()
        if key in parts and (mark.state in ("damaged", "held") or not parts[key].published)
    }


def _why_lacking(diagnosis: Diagnosis, table: str, key: PartitionKey) -> str:
    problem = next(each for each in diagnosis.problems if key in each.touches(table))
    state = in_words(diagnosis.partition_state(table, key))
    return f"{table} {key} is {state}. {problem.advice} {problem.command}"


def _failing(state: TableState, marks: Container[PartitionKey]) -> dict[PartitionKey, Verdicts]:
    """Return the verdicts of each clause that holds a partition, for the last one that it holds."""
    holds = sorted(each for each in state.holds.items() if each[0] in marks)
    last = {v.contract: key for key, hold in holds for v in hold.verdicts if v.blocks}
    return {
        key: tuple(v for v in hold.verdicts if last.get(v.contract) == key)
        for key, hold in holds
        if key in last.values()
    }


def _materialized(
    table: CompiledTable, table_rows: int, version: Version, is_incomplete: bool, is_stale: bool
) -> Materialized:
    metadata = {
        "dagster/row_count": table_rows,
        **({"dagster/partition_row_count": version.rows} if table.grain else {}),
        "quarantined": version.rejected,
        "release": version.release,
        "incomplete": is_incomplete,
    }
    built = version.fingerprint
    code = code_version(
        table.code_hash if table.is_its_code(built.code) else built.code, built.contract
    )
    return Materialized(version.digest, code, metadata, is_stale)


def _bookmarked(workspace: Workspace, recorded: str) -> Release | None:
    """Return the release that a bookmark names, or None if it has expired or is unknown."""
    with suppress(LakehouseError):
        number = int(recorded.partition(" ")[0] or 0)
        if workspace.settings.env:  # whose last build is gone, and lay on the release before
            return workspace.log.readable(number - 1)
        release = workspace.log.readable(number)
        if bookmark(release) == recorded:
            return release
    return None


def _measured_since(
    workspace: Workspace, since: Release | None, now: Release
) -> dict[str, list[Verdict]]:
    """Return the table-wide verdicts of each changed table, from its latest release."""
    known = since.number if since else 0
    found: dict[str, list[Verdict]] = {}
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
    """Yield each table's name, its partitions to report in order, and all its stale ones.

    A partition is reported if it changed since the bookmark, if the run requested it, or if
    Dagster would be wrong about whether it is stale.
    """
    calendar, known = workspace.calendar(now), since.number if since else 0
    rewritten: dict[str, set[PartitionKey]] = {}
    for name, table in workspace.project.tables.items():
        header = now.manifest.tables.get(name)
        rewritten[name] = set()
        has_new_input = any(rewritten[parent] for parent in workspace.project.parents(name))
        if not header or not (header.release > known or requested[name] or has_new_input):
            yield name, [], set()
            continue
        state = now.table(name)
        published = state.published
        was = since.table(name).published if since else {}
        stale: set[PartitionKey] = set()
        keys = {key for key, p in state.partitions.items() if p.release > known} | requested[name]
        digests = {key: version.digest for key, version in was.items()}
        rewritten[name] = {k for k, v in published.items() if digests.get(k) != v.digest}
        if table.reads and (keys or has_new_input):
            inputs = _current_inputs(workspace, now, table)
            comparable = inputs.keys() & published
            stale = {k for k in comparable if published[k].fingerprint.inputs != inputs[k]}
            # Dagster calls a partition stale when its own idea of an input changes. Ours is exact.
            assumed = _stale_to_dagster(table, rewritten, workspace, calendar) & published.keys()
            missed = stale - assumed if any(map(rewritten.get, table.sources)) else set()
            keys |= {key for key in (assumed - stale) | missed if not state.partitions[key].hold}
        in_calendar = set(calendar.partitioning(table.grain).keys)
        yield name, sorted(keys & state.partitions.keys() & in_calendar), stale


def _current_inputs(workspace: Workspace, now: Release, table: Table | Source) -> InputHashes:
    """Return the input hash that each partition would have if it were built now."""
    headers = now.manifest.tables
    if any(
        headers[n].release > headers[table.name].release for n in headers.keys() & table.sources
    ):
        steps = plan(workspace, Scope((table.name,))).steps  # its ledger is behind bronze
        return {step.partition: step.fingerprint.inputs for step in steps}
    wanted = strategy_for(workspace.tables[table.name]).fingerprints(now, workspace.calendar(now))
    return {key: fingerprint.inputs for key, fingerprint in wanted.items()}


def _stale_to_dagster(
    table: Table | Source, rewritten: PartitionSet, workspace: Workspace, calendar: Calendar
) -> set[PartitionKey]:
    """Return the partitions that Dagster will call stale once it sees the rewritten inputs."""
    own = calendar.partitioning(table.grain)
    found = set()
    for window in workspace.tables[table.name].windows.inputs:
        grain, changed = workspace.project.tables[window.name].grain, rewritten[window.name]
        if changed and grain is None:
            return set(own.keys)
        if changed and table.grain and (offsets := mapping_offsets(window, workspace)):
            theirs = calendar.partitioning(grain)
            for key in own.keys:
                run = theirs.span(own.period(key))
                mapped = theirs.keys[max(0, run.start + offsets[0]) : max(0, run.stop + offsets[1])]
                if not changed.isdisjoint(mapped):
                    found.add(key)
    return found
