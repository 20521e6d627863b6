"""Checks that nothing is missing from a table as a whole."""

from collections.abc import Iterator
from datetime import timedelta

from lakehouse.contracts.catalog import ACCOUNTED, GAPS, SEQUENCE
from lakehouse.engine.audit.accounts import unaccounted_in_records
from lakehouse.engine.compile.sql_query import run_sql
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import DamagedFileError
from lakehouse.quoting import identifier
from lakehouse.tables.partitioning import GRAINS
from lakehouse.tables.verdict import Verdict

_LISTED = 3


def completeness(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check a table for gaps, skipped numbers, and rows that are not accounted for."""
    if table.has(GAPS):
        yield _gaps(context, table)
    for term in table.terms_of(SEQUENCE):
        yield _sequence(context, table, term.columns[0])
    if table.has(ACCOUNTED):
        lost = unaccounted_in_records(table, context.transaction, context.calendar)
        yield ACCOUNTED.judge(
            lost, 0, "{} delivered rows are unaccounted for. Run `lakehouse verify`"
        )


def _gaps(context: Context, table: CompiledTable) -> Verdict:
    """Count the gaps between a table's first rows and its last. What comes after is freshness."""
    state, schedule = context.state(table.name), table.schedule
    keys, filled = context.calendar.partitioning(table.grain).keys, state.filled
    if not (positions := [n for n, key in enumerate(keys) if key in filled]):
        return GAPS.unmeasured("it has no rows", 0)
    length, day = GRAINS[table.grain or "day"].longest, timedelta(days=1)
    gaps = []
    expects_rows = schedule.cadence and max(day, schedule.cadence) <= length  # nights may be empty
    for part in map(state.partition, keys[positions[0] : positions[-1]]):
        is_gap = part.hold or part.published is None or (expects_rows and part.key not in filled)
        if is_gap and (length > day or not (part.key.day and schedule.is_off(part.key.day))):
            gaps.append(str(part.key))
    latest = ", ".join(gaps[-_LISTED:])
    fault = f"partitions are empty, held or not built ({{}}), the latest being {latest}"
    return GAPS.judge(len(gaps), 0, fault)


def _sequence(context: Context, table: CompiledTable, column: str) -> Verdict:
    state, check = context.state(table.name), SEQUENCE.of(column)
    if column not in state.header.columns or not (rows := state.rows(context.store)).files:
        return check.unmeasured("it has no rows", 0)
    try:
        relation = rows.sql()
    except DamagedFileError as error:
        return check.failure(str(error))
    skips = f"""
        SELECT coalesce(sum(next - n - 1), 0)::DOUBLE, min(n + 1)::TEXT FROM (
            SELECT n, lead(n) OVER (ORDER BY n) AS next
            FROM (SELECT DISTINCT {identifier(column)}::HUGEINT AS n FROM ({relation}))
        ) WHERE next > n + 1
    """
    ((skipped, first),) = run_sql(skips, {}, context.runtime.db).rows()
    return check.judge(skipped, 0, f"{column} skips numbers ({{}}), from {first}")
