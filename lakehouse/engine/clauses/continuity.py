"""Whether anything is missing from a table as a whole."""

from collections.abc import Iterator
from datetime import timedelta

from lakehouse.contracts.catalog import ACCOUNTED, GAPS, SEQUENCE
from lakehouse.engine.compiled import Compiled, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.ledger.accounts import unaccounted_in_records
from lakehouse.engine.queries.sql import run_sql
from lakehouse.quoting import identifier
from lakehouse.tables.verdict import Verdict

_LISTED = 3


def continuity(context: Context, table: Compiled) -> Iterator[Verdict]:
    if not isinstance(table, CompiledTable):
        return
    if table.declared.grain:
        yield _gaps(context, table)
    if column := table.declared.contract.sequence:
        yield _sequence(context, table, column)
    if table.declared.source:
        lost = unaccounted_in_records(table, context.draft, context.calendar)
        yield ACCOUNTED.judge(
            lost, 0, "{} delivered rows are unaccounted for. Run `lakehouse verify`"
        )


def _gaps(context: Context, table: CompiledTable) -> Verdict:
    """Between its first rows and its last. What comes after is a matter of freshness."""
    state, calendar = context.draft.table(table.name), context.calendar
    grid, rhythm = calendar.grid(table.declared.grain), table.rhythm
    filled = [
        n for n, key in enumerate(grid.keys) if (v := state.partition(key).published) and v.files
    ]
    if not filled:
        return GAPS.unmeasured("it has no rows", 0)
    length = {"day": timedelta(days=1), "month": timedelta(days=31)}.get(str(table.declared.grain))
    expects_rows = length and rhythm.cadence and rhythm.cadence <= length  # nights may be empty
    gaps = []
    for position in range(filled[0], filled[-1]):
        part = state.partition(grid.keys[position])
        if part.hold or part.published is None or (expects_rows and not part.published.files):
            day = grid.starts[position].astimezone(calendar.zone).date()
            if table.declared.grain == "month" or not rhythm.is_off(day):
                gaps.append(grid.keys[position])
    latest = ", ".join(gaps[-_LISTED:])
    return GAPS.judge(
        len(gaps), 0, f"partitions are empty, held or not built ({{}}), the latest being {latest}"
    )


def _sequence(context: Context, table: CompiledTable, column: str) -> Verdict:
    state, check = context.draft.table(table.name), SEQUENCE.of(column)
    if column not in state.header.columns or not (rows := state.rows(context.store)).files:
        return check.unmeasured("it has no rows", 0)
    skips = f"""
        SELECT coalesce(sum(next - n - 1), 0)::DOUBLE, min(n + 1)::TEXT FROM (
            SELECT n, lead(n) OVER (ORDER BY n) AS next
            FROM (SELECT DISTINCT {identifier(column)}::HUGEINT AS n FROM ({rows.sql()}))
        ) WHERE next > n + 1
    """
    ((skipped, first),) = run_sql(skips, {}, context.db).rows()
    return check.judge(skipped, 0, f"{column} skips numbers ({{}}), from {first}")
