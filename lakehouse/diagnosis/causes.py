"""The problems that begin in one table, other than a failed check."""

from collections.abc import Iterator

from lakehouse.diagnosis import commands
from lakehouse.diagnosis.evidence import Evidence
from lakehouse.diagnosis.states import Problem
from lakehouse.engine.audit.schema import refuse_breaking_changes
from lakehouse.engine.plan.steps import Step
from lakehouse.errors import RefusedError
from lakehouse.sources.deliveries import latest_revisions, unreadable
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.partitioning import TABLE_WIDE
from lakehouse.tables.project import Project


def damaged(evidence: Evidence, table: str) -> Iterator[Problem]:
    """Yield a problem if any of a table's files is missing or altered."""
    if found := [damage for damage in evidence.damage if damage.item.table == table]:
        keys = {TABLE_WIDE if d.item.role == "ledger" else d.item.partition for d in found}
        paths = {damage.item.path for damage in found}
        deliveries = evidence.release.table(table).deliveries
        cause = f"{found[0].item.path} is {found[0].problem}"
        if len(paths) > 1:
            cause += f", and {len(paths) - 1:,} more of its files are damaged"
        yield Problem(
            "damaged",
            table,
            tuple(sorted(keys)),
            cause,
            "To make its files again from what was delivered, run:",
            commands.REPAIR,
            deliveries=tuple(f"{table}/{k}" for k, d in deliveries.items() if d.raw_path in paths),
        )


def unread(evidence: Evidence, source: str) -> Iterator[Problem]:
    """Yield a problem for a source's unreadable deliveries, and one for any since changed."""
    release = evidence.release
    latest = latest_revisions(release.table(source).deliveries.values())
    errors = unreadable(latest.values())
    after_build = evidence.plan.lake.table(source).deliveries
    landed_again = {delivery.name for delivery in evidence.new_deliveries(source)}
    lasting = unreadable(after_build.values()).keys() - landed_again
    for names in filter(None, (errors.keys() & lasting, errors.keys() - lasting)):
        own = [latest[name] for name in sorted(names)]
        if names <= lasting:
            advice = "Land a readable file under the same name, and build. To do without it, run:"
            command = commands.withdraw(release, [(source, d) for d in own], "cannot be read")
        else:
            advice = "It, or its source, has changed since. To read it, run:"
            command = commands.BUILD
        yield Problem(
            "incomplete",
            source,
            tuple(sorted({delivery.day for delivery in own})),
            f"{own[0].name} cannot be read: {own[0].error}",
            advice,
            command,
            deliveries=tuple(f"{source}/{delivery.key}" for delivery in own),
        )


def rolled_back(evidence: Evidence, table: str) -> Iterator[Problem]:
    """Yield a problem if some of a table's partitions are rolled back, so builds leave them."""
    release, steps = evidence.release, evidence.steps[table]
    if not (keys := sorted(k for k, step in steps.items() if step.action == "stay_rolled_back")):
        return
    # What is downstream went back too, maybe on other days, and must come forward with it.
    below = evidence.workspace.project.downstream([table]).intersection(evidence.tables)
    left = [p.key for name in below for p in evidence.partitions(name) if p.rolled_back_from]
    number = release.table(table).partition(keys[0]).release
    manifest = evidence.workspace.log.release(number).manifest
    decisions = (d for d in manifest.decisions if d.action == "rollback")
    yield Problem(
        "rolled_back",
        table,
        tuple(keys),
        next((f"{d.by} went back to {d.subject} ({d.reason})" for d in decisions), "by a person"),
        "A new delivery or a change of code ends this. To publish again what was undone, run:",
        commands.force(table, left, evidence.calendar),
    )


def changed(evidence: Evidence, table: str) -> Iterator[Problem]:
    """Yield a problem if a table is stale because of its own new deliveries or declaration."""
    work = evidence.work(table)
    if new := evidence.new_deliveries(table):
        cause = f"{new[0].name} is" if len(new) == 1 else f"{len(new):,} deliveries are"
        yield Problem(
            "stale",
            table,
            tuple(sorted({delivery.day for delivery in new})),
            f"{cause} not yet built",
            commands.BUILD_ADVICE,
            commands.BUILD,
            deliveries=tuple(f"{table}/{delivery.key}" for delivery in new),
        )
    if edited := [step for step in work if _has_new_declaration(evidence, step)]:
        advice = commands.BUILD_ADVICE
        try:
            refuse_breaking_changes(evidence.workspace, [table])
        except RefusedError as error:
            advice = f"{error} Then run:"
        keys, code = tuple(step.partition for step in edited), evidence.declared_at(table)
        yield Problem("stale", table, keys, edited[0].reason, advice, commands.BUILD, code=code)


def _has_new_declaration(evidence: Evidence, step: Step) -> bool:
    table, part = evidence.workspace.tables[step.table], step.record_in(evidence.release)
    if (last := part.hold or part.published) is None:
        return False
    built = last.fingerprint
    return (
        not table.as_of(part.key).is_its_code(built.code) or built.contract != table.contract_hash
    )


def undeclared_tables(project: Project, release: Release) -> list[str]:
    """Return the tables that are still published, though the project no longer has them."""
    return sorted(release.manifest.tables.keys() - project.tables.keys())


def orphaned(evidence: Evidence) -> Iterator[Problem]:
    """Yield a problem for each table that is published, though the project no longer has it."""
    release = evidence.release
    orphans = undeclared_tables(evidence.workspace.project, release)
    for name in orphans:
        yield Problem(
            "orphaned",
            name,
            (TABLE_WIDE,),
            "it is no longer in the project, but its old rows are still published",
            f'Give its successor renamed_from="{name}", or run:',
            commands.drop(_with_dependants(release, name, orphans)),
        )


def _with_dependants(release: Release, name: str, orphans: list[str]) -> list[str]:
    """Return a table, and the orphans that it cannot be dropped without."""
    names = [name]
    for each in names:
        names += [other for other in orphans if release.manifest.tables[other].depends_on(each)]
    return names
