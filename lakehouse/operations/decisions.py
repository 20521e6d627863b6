"""What a person can overrule: a delivery that should not count, or a hold that should end."""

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
from lakehouse.storage.metadata.release import Release


def withdraw(
    workspace: Workspace, name: str, reason: str, progress: Progress = no_progress
) -> BuildResult:
    """Take a delivery's rows out of every table, in one release. Bronze keeps them."""
    revisions = find_deliveries(workspace.published_release(), name)
    source, delivery = max(revisions, key=lambda found: found[1].revision)
    if delivery.withdrawn:
        raise UsageError(f"{source}/{delivery.key} is withdrawn already.", table=source, value=name)

    def change(release: Release) -> Change:
        edit, known = Transaction(release, release.store), release.table(source).deliveries
        withdrawn = replace(known[delivery.key], withdrawn=True)
        edit.update(source, deliveries={**known, delivery.key: withdrawn})
        decision = workspace.decide("withdraw", f"{source}/{delivery.key}", reason)
        return Change(tables=edit.tables, decision=decision)

    scope = Scope(workspace.project.select([f"{source}+"]), NO_DAYS, quiet_for=None)
    return apply_change(workspace, change, scope, progress)[0]


def approve(
    workspace: Workspace, table: str, partition: str, reason: str, progress: Progress = no_progress
) -> BuildResult:
    """Publish a held partition as it was built. The approval ends when its rows next change."""
    tables = workspace.project.select([f"{table}+"])
    if table not in tables:
        raise UsageError("Name one table to approve a partition of.", value=table)

    def change(release: Release) -> Change:
        edit, state = Transaction(release, release.store), release.table(table)
        held = {str(key): (key, hold) for key, hold in state.holds.items()}
        if partition not in held:
            others = f"These are: {', '.join([*held][:10])}." if held else "No partition of it is."
            problem = f"is not held. {others}"
        elif (hold := held[partition][1]).cause != "check":
            problem = f"is held because {hold.reason}. Fix that first."
        elif hold.query_failed:
            problem = f"has no rows to publish: {hold.reason}"
        else:
            part = state.partition(held[partition][0])
            source = release.table(state.header.source or "")
            sizes = Snapshots.of(workspace.tables[table], state, source).holding
            part = replace(part, approved_snapshots=(*part.approved_snapshots, *sizes))
            edit.put(table, [replace(part, approved=hold.fingerprint.value)])
            decision = workspace.decide("approve", f"{table}/{partition}", reason)
            return Change(tables=edit.tables, rebuild={table: {part.key}}, decision=decision)
        raise UsageError(f"{table} {partition} {problem}", table=table, value=partition)

    return apply_change(workspace, change, Scope(tables, NO_DAYS, quiet_for=None), progress)[0]
