"""Changes that would drop published partitions: a shorter calendar, another zone, another grain."""

from collections.abc import Mapping

from msgspec.structs import replace

from lakehouse.engine.compiled import Compiled, CompiledTable
from lakehouse.engine.draft import Draft
from lakehouse.errors import UsageError
from lakehouse.storage.release import TableState
from lakehouse.tables.calendar import Calendar


def drop_misfits(
    tables: Mapping[str, Compiled], draft: Draft, calendar: Calendar, *, force: bool
) -> bool:
    """Drop the partitions that the project no longer has a place for, and say if there were any."""
    recorded, problems = draft.base.manifest.identity, []
    if recorded and recorded.timezone != calendar.zone.key:
        problems.append(f"The lake's days are in {recorded.timezone}, not {calendar.zone.key}")
    for name in (name for name in tables if name in draft.base.manifest.tables):
        table = tables[name]
        state, grid = draft.table(name), calendar.grid(table.declared.grain)
        kept = state.partitions.keys() & grid.positions.keys()
        if isinstance(table, CompiledTable) and state.published:
            was, now = state.header, table.header
            if (was.grain, was.folder_column) != (now.grain, now.folder_column):
                problems.append(f"{name} is published with other partitions than it now declares")
                kept = set()
        # An open calendar only grows, so a partition past its end means a clock that is behind.
        if calendar.end is None and kept and table.declared.grain:
            kept |= {key for key in state.partitions.keys() - kept if key > grid.keys[-1]}
        if dropped := sorted(state.published.keys() - kept):
            problems.append(
                f"The calendar {calendar} leaves out {len(dropped):,} published partitions of "
                f"{name}, from {dropped[0]} to {dropped[-1]}"
            )
        if len(kept) < len(state.partitions):
            parts = {
                key: replace(part, links=tuple(other for other in part.links if other in kept))
                for key, part in state.partitions.items()
                if key in kept
            }
            draft.update(name, partitions=parts)
    if problems and not force:
        raise UsageError(
            f"{problems[0]}. Undo that change (--from and --to narrow a build), "
            "or run `lakehouse build --force` to go through with it."
        )
    return bool(problems)


def has_other_columns(table: CompiledTable, state: TableState) -> bool:
    """Whether the published rows cannot stand beside new ones. They can lack a nullable column."""
    was, now = state.header.columns, table.header.columns
    added = now.keys() - was.keys()
    is_extended = was.items() <= now.items() and added.isdisjoint(table.rules.required)
    return not is_extended and bool(state.published)
