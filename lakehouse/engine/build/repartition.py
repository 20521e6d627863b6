"""Changes that would drop published partitions: a shorter calendar, another zone, another grain."""

from msgspec.structs import replace

from lakehouse.engine.runtime.context import Context
from lakehouse.errors import UsageError


def drop_misfits(context: Context) -> bool:
    """Drop the partitions that the project no longer has a place for, and say if there were any.

    Raises UsageError if any of them is published, unless the build is forced.
    """
    calendar, base, problems = context.calendar, context.transaction.base.manifest, []
    if base.identity and base.identity.timezone != calendar.zone.key:
        problems.append(f"The lake's days are in {base.identity.timezone}, not {calendar.zone.key}")
    for name in (name for name in context.tables if name in base.tables):
        state, now = context.state(name), context.tables[name].header
        keys, was = calendar.partitioning(now.grain).keys, state.header
        kept = state.partitions.keys() & keys
        if state.published and (was.grain, was.day_column) != (now.grain, now.day_column):
            problems.append(f"{name} is published with other partitions than it now declares")
            kept = set()
        # An open calendar only grows, so a partition past its end means a clock that is behind.
        if calendar.end is None and kept and now.grain:
            kept |= {key for key in state.partitions.keys() - kept if key > keys[-1]}
        if dropped := sorted(state.published.keys() - kept):
            problems.append(
                f"The calendar {calendar} leaves out {len(dropped):,} published partitions of "
                f"{name}, from {dropped[0]} to {dropped[-1]}"
            )
        if len(kept) < len(state.partitions):
            parts = (part for key, part in state.partitions.items() if key in kept)
            left = {p.key: replace(p, links=tuple(k for k in p.links if k in kept)) for p in parts}
            context.transaction.update(name, partitions=left)
    if problems and not (context.request.force or context.transaction.change.may_drop):
        raise UsageError(
            f"{problems[0]}. Undo that change (--from and --to narrow a build), "
            "or build with --force to go through with it."
        )
    return bool(problems)
