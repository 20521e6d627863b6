"""What a person can overrule: a delivery that should not count, or a hold that should end."""

from collections.abc import Sequence

from msgspec.structs import replace

from lakehouse.engine.build import BuildResult, apply_change
from lakehouse.engine.merge.snapshots import Snapshots
from lakehouse.engine.plan.scope import NO_DAYS, Scope
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.deliveries import find_deliveries
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Hold
from lakehouse.tables.partitioning import PartitionKey


def withdraw(
    workspace: Workspace,
    names: str | Sequence[str],
    reason: str,
    progress: Progress = no_progress,
) -> BuildResult:
    """Take some deliveries' rows out of every table, in one release. Bronze keeps them."""
    published = workspace.published_release()
    chosen: dict[str, tuple[str, str]] = {}  # each one's source and key, by its full name
    for name in [names] if isinstance(names, str) else names:
        source, found = max(find_deliveries(published, name), key=lambda each: each[1].revision)
        if found.withdrawn:
            problem = f"{source}/{found.key} is withdrawn already."
            raise UsageError(problem, table=source, value=name)
        chosen[f"{source}/{found.key}"] = source, found.key

    def change(release: Release) -> Change:
        edit = Transaction(release, release.store)
        for source, key in chosen.values():
            known = edit.table(source).deliveries
            edit.update(source, deliveries={**known, key: replace(known[key], withdrawn=True)})
        decision = workspace.decide("withdraw", ", ".join(chosen), reason)
        return Change(tables=edit.tables, decision=decision)

    tables = workspace.project.select(f"{source}+" for source, _ in chosen.values())
    return apply_change(workspace, change, Scope(tables, NO_DAYS, quiet_for=None), progress)[0]


def approve(
    workspace: Workspace, table: str, partitions: str, reason: str, progress: Progress = no_progress
) -> BuildResult:
    """Publish held partitions as they were built. An approval ends when its rows next change.

    `partitions` has keys, or ranges such as `FIRST..LAST`, with commas between.
    """
    tables = workspace.project.select([f"{table}+"])
    if table not in tables:
        raise UsageError("Name one table to approve a partition of.", value=table)

    def change(release: Release) -> Change:
        edit, state = Transaction(release, release.store), release.table(table)
        holds = _approvable(table, state, partitions)
        source = release.table(state.header.source or "")
        sizes = Snapshots.of(workspace.tables[table], state, source).holding
        for key, hold in holds.items():
            part = state.partition(key)
            part = replace(part, approved_snapshots=(*part.approved_snapshots, *sizes))
            edit.put(table, [replace(part, approved=hold.fingerprint.value)])
        decision = workspace.decide("approve", f"{table}/{partitions}", reason)
        return Change(tables=edit.tables, rebuild={table: set(holds)}, decision=decision)

    return apply_change(workspace, change, Scope(tables, NO_DAYS, quiet_for=None), progress)[0]


def _approvable(table: str, state: TableState, partitions: str) -> dict[PartitionKey, Hold]:
    """Return the holds that a user named. A range takes in those that a check holds."""
    held = {str(key): (key, hold) for key, hold in sorted(state.holds.items())}
    found = {}
    for written in map(str.strip, partitions.split(",")):
        first, _, last = written.partition("..")
        between = [k for k, (_, hold) in held.items() if first < k < last and hold.cause == "check"]
        for name in (first, *between, last or first):
            if name not in held:
                others = f"These are: {', '.join([*held][:10])}."
                problem = f"is not held. {others if held else 'No partition of it is.'}"
            elif (hold := held[name][1]).cause != "check":
                problem = f"is held because {hold.reason}. Fix that first."
            elif hold.query_failed:
                problem = f"has no rows to publish: {hold.reason}"
            else:
                found[held[name][0]] = hold
                continue
            raise UsageError(f"{table} {name} {problem}", table=table, value=name)
        if last and last < first:
            raise UsageError(f"The range {written} is reversed. Swap its ends.", value=written)
    return found
