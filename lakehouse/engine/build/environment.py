"""What a build in an environment starts from, and whose code a promotion of it would replace."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import cast

from msgspec.structs import replace

from lakehouse.engine.compile.project import CompiledProject
from lakehouse.engine.runtime.request import BuildRequest
from lakehouse.engine.state.change import Change
from lakehouse.engine.workspace.provenance import recorded_code
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.hashing import hash_of
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CodeHashes, Environment, StoredView
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey


def follow_production(workspace: Workspace, request: BuildRequest, base: Release) -> Change:
    """Return the change that builds an environment again, on production's current release."""
    log = cast(EnvironmentLog, workspace.log)
    last = log.begin()
    code = working_code(workspace.tables)
    now, keep = workspace.clock(), workspace.project.keep_environments
    before = last.manifest.environment if last else None
    known, notes = _known(before, code, published_code(log.production, base))
    was_forced = last and before and before.code == code and is_forced(log.production, last, base)
    record = Environment(
        log.name,
        request.is_staging,
        code,
        known,
        is_forced=request.force or bool(was_forced),
        expires_at=None if keep is None or request.is_staging else now + keep,
    )
    if last is None or before is None or request.force:
        return Change(environment=record, notes=notes)
    if loss := log.loss(last):
        notes.append(f"{loss} What it lacks is built again.")

    # What it has stays in it, whatever the scope, for as long as the code behind that is the same.
    project = workspace.project
    edited = {name for name in code if code[name] != before.code.get(name)}
    has = {} if request.is_staging else partitions_of(last)
    kept = {
        n: has[n] for n in project.tables if n in has and edited.isdisjoint(project.upstream([n]))
    }
    return Change(
        environment=record,
        notes=notes,
        reusable=None if log.predates_erasure(last) else last,
        requested=kept,
        may_drop=record.is_forced,
    )


def partitions_of(environment: Release) -> dict[str, set[PartitionKey]]:
    """Return the partitions that an environment has built, checked or held, by table."""
    found = defaultdict(set)
    for result in environment.manifest.check_results():
        found[result.table].add(result.partition)
    for name, keys in (*environment.manifest.built.items(), *environment.manifest.held.items()):
        found[name].update(keys)
    return {name: keys - {TABLE_WIDE} for name, keys in found.items()}


def working_code(tables: CompiledProject) -> CodeHashes:
    """Hash the code and contract of each table, in each form that a partition may record."""
    found = {
        name: {hash_of(code, table.contract_hash) for code in table.code_hashes}
        | {table.code_hash, hash_of(table.code_hash, table.contract_hash)}
        for name, table in tables.items()
    }
    return _in_order(found) | _views(tables.views)


def published_code(log: ReleaseLog, release: Release) -> CodeHashes:
    """Hash each code and contract that some partition of a table was last built with."""
    found = {}
    for name in release.manifest.tables:
        state = release.table(name)
        attempts = (part.hold or part.published for part in state.partitions.values())
        pairs = {(last.fingerprint.code, last.fingerprint.contract) for last in attempts if last}
        found[name] = {hash_of(*pair) for pair in pairs}
        # Only the whole table's hash has the dates from which its queries apply.
        newest = max((version.release for version in state.published.values()), default=0)
        if newest and (code := recorded_code(log, release, name, newest)):
            found[name].add(code.hash)
    return _in_order(found) | _views(release.manifest.views)


def is_forced(log: ReleaseLog, environment: Release, current: Release) -> bool:
    """Return whether an environment's `--force` holds. It ends if production's calendar changes."""
    if not cast(Environment, environment.manifest.environment).is_forced:
        return False
    was = log.release(environment.number - 1) if environment.number > 1 else current
    return was.manifest.days == current.manifest.days


def undone_by(record: Environment, published: CodeHashes) -> list[str]:
    """Return the tables and views that production has added, changed or removed unknown to it."""
    changed = [
        name
        for name, hashes in published.items()
        if not {*record.code.get(name, ()), *record.known.get(name, ())}.issuperset(hashes)
    ]
    removed = record.known.keys() - published.keys()
    return changed + [name for name in record.code if name in removed]


def _known(
    before: Environment | None, code: CodeHashes, published: CodeHashes
) -> tuple[CodeHashes, list[str]]:
    """Return the code that an environment may replace, with a note on any that is new to it.

    Code that production gains later is known once the author has it too, or edits that table.
    """
    if before is None or before.is_staged:
        return published, []
    known, notes = {}, []
    unseen = {*undone_by(before, published)} & {*undone_by(replace(before, code=code), published)}
    for name in {**before.known, **published}:
        is_edited = code.get(name) != before.code.get(name)
        is_unseen = name in unseen
        if seen := (before.known if is_unseen and not is_edited else published).get(name):
            known[name] = seen
        if is_unseen:
            effect = "A promotion will replace it" if is_edited else "Merge it before you promote"
            notes.append(f"Production has a change to {name} that {before.name} lacks. {effect}.")
    return known, notes


def _views(views: Mapping[str, StoredView]) -> CodeHashes:
    return {name: (hash_of(view.sql),) for name, view in views.items()}


def _in_order(hashes: Mapping[str, Iterable[str]]) -> CodeHashes:
    return {name: tuple(sorted(own)) for name, own in hashes.items()}
