"""Taking a partition's rows from an environment that has built them with the same fingerprint."""

from collections.abc import Sequence

from msgspec.structs import replace

from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.records import Version
from lakehouse.tables.partitioning import PartitionKey


def found_in_environment(
    context: Context, table: str, steps: Sequence[Step]
) -> dict[PartitionKey, Version]:
    """Return the environment's version for each of some steps that it has one for."""
    if not context.reusable.has_work_on(table):
        return {}
    theirs, ours, found = context.reusable.table(table), context.state(table), {}
    for step in steps:
        key, wanted = step.partition, step.fingerprint
        version = theirs.published.get(key)
        # An approval can add invalid rows, which no fingerprint shows.
        is_approved = any(state.partition(key).approves(wanted) for state in (theirs, ours))
        if version and version.fingerprint.value == wanted.value and not is_approved:
            found[key] = version
    return found


def with_own_files(context: Context, step: Step, version: Version) -> Version | None:
    """Return an environment's version with files that can be published, or None if one is lost."""
    take, last = context.reusable.take, step.record_in(context.transaction).published
    is_same = last and (last.digest, _layouts(last)) == (version.digest, _layouts(version))
    files = last.files if last and is_same and not step.is_forced else take(version.files)
    timeline = version.timeline
    rejects = take(filter(None, [version.rejects]))
    known = take(filter(None, [timeline.file if timeline else None]))
    if files is None or rejects is None or known is None:
        return None
    return replace(
        version,
        fingerprint=step.fingerprint,
        files=files,
        rejects=next(iter(rejects), None),
        timeline=timeline and replace(timeline, file=next(iter(known), None)),
        earlier=None,
        dependencies=(),
    )


def _layouts(version: Version) -> set[str]:
    return {file.layout for file in version.files}
