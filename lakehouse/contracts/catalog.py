"""Every check by clause, and which of them a table's declaration implies.

The terms here are what `contract`, the report and the exports show, what `severity=` may name,
and what tells the engine to run a check.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import structs

from lakehouse.contracts.check import Check, Term
from lakehouse.contracts.rules import Rules
from lakehouse.tables.contract import Contract
from lakehouse.tables.durations import seconds_of
from lakehouse.tables.schedule import DeliverySchedule
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict

CLAUSES = {
    "freshness": "How far the newest event lags the clock, and what is waiting.",
    "completeness": "No row is missing, repeated or at odds with another table.",
    "schema": "Rows fit the schema, and columns keep their meaning.",
    "reproducibility": "A rebuild from bronze lately gave the same rows.",
    "latency": "How long rows take to be published.",
    "cost": "The work for each million rows delivered.",
    "recoverability": "A drill lately recovered it in the promised time.",
}


EVENT_LAG = Check("event_lag", "freshness", "seconds", "The newest event's lag behind the clock.")
INPUT_AGE = Check("input_age", "freshness", "seconds", "The age of the newest delivery.")
BACKLOG = Check("backlog", "freshness", "seconds", "The age of the oldest unprocessed delivery.")
PUBLICATION_AGE = Check(
    "publication_age", "freshness", "seconds", "The time since rows were last published."
)

READABLE = Check("readable", "completeness", "count", "Deliveries that cannot be read.", True)
DELIVERIES = Check(
    "sound_deliveries", "completeness", "share", "A delivery's rows that have no time.", True
)
UNIQUE_KEY = Check("unique_key", "completeness", "count", "Rows whose key repeats.", True)
UNIQUE_ACROSS = Check(
    "unique_across", "completeness", "count", "Keys that another partition has too.", True
)
VOLUME = Check("volume", "completeness", "share", "How far the rows are from those expected.")
NULL_RATE = Check("null_rate", "completeness", "share", "The rows in which a column is null.")
REFERENCES = Check("references", "completeness", "count", "Rows that refer to no key.", True)
RECONCILED = Check("reconciled", "completeness", "share", "How far from the input's total.", True)
OWN_SQL = Check("sql", "completeness", "count", "Rows that a check in SQL selects.", True)
TEST = Check("test", "completeness", "count", "Rows that a test of the whole table finds.", True)
GAPS = Check("gaps", "completeness", "count", "Partitions that are missing, held or empty.")
SEQUENCE = Check("sequence", "completeness", "count", "Numbers that a sequence skips.")
ACCOUNTED = Check(
    "rows_accounted_for", "completeness", "count", "Delivered rows that are nowhere.", True
)

SCHEMA = Check("schema", "schema", "share", "The rows that break the Pandera schema.", True)
RULES = Check("partition_rules", "schema", "count", "Failed Pandera checks on a partition.", True)
COMPATIBLE = Check(
    "compatible", "schema", "count", "Changes that break the published schema.", True
)
DICTIONARY = Check("dictionary", "schema", "count", "Columns that have no description.")
RETIRED = Check("retired", "schema", "count", "Days past the table's stated end.")

REBUILT = Check(
    "rebuild_matches", "reproducibility", "count", "A rebuild from bronze differs.", True
)
REPRODUCED = Check("reproduced", "reproducibility", "count", "Partitions that last differed.")
REPRODUCTION_AGE = Check(
    "reproduction_age", "reproducibility", "seconds", "The time since the last reproduction."
)

EVIDENCE = Check(
    "evidence", "reproducibility", "count", "Days by which an attestation has expired.", True
)

EVENT_LATENCY = Check("event_latency", "latency", "seconds", "From event to publication.")
ARRIVAL_LATENCY = Check("arrival_latency", "latency", "seconds", "From arrival to publication.")

CPU = Check("cpu_seconds", "cost", "number", "CPU seconds for a million rows.")
BYTES_READ = Check("bytes_read", "cost", "bytes", "Bytes read for a million rows.")
BYTES_STORED = Check("bytes_stored", "cost", "bytes", "Bytes stored for a million rows.")
MONEY = Check("money", "cost", "number", "The price of a million rows.")
COST_RISE = Check("monthly_rise", "cost", "share", "The steepest rise on the month before.")

FILES = Check("files_intact", "recoverability", "count", "Files that differ from their hash.", True)
DRILL_AGE = Check("drill_age", "recoverability", "seconds", "The time since the last drill.")
DRILLS = {
    extent: Check(f"drill_{extent}", "recoverability", "seconds", f"The time to replay a {extent}.")
    for extent in ("day", "month")
}

CHECKS = {c.name: c for c in [*globals().values(), *DRILLS.values()] if isinstance(c, Check)}
# As warnings, these would publish what is wrong with nothing to show for it.
ALWAYS_ERRORS = {c.name for c in (READABLE, DELIVERIES, SCHEMA, COMPATIBLE, FILES, REBUILT)}


def graded(contract: Contract, verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
    """Return the verdicts with the severities that a contract gives to their checks."""
    if not contract.severity:
        return tuple(verdicts)
    return tuple(
        structs.replace(v, blocking=is_error(contract, v.check, v.contract, v.blocking))
        for v in verdicts
    )


def is_error(contract: Contract, check: str, clause: str, default: bool) -> bool:
    """Return whether a check blocks, by the severity given to it, to its kind or to its clause."""
    names = (check, check.partition(":")[0], clause)
    given = next(filter(None, map(contract.severity.get, names)), None)
    return default if given is None or check in ALWAYS_ERRORS else given == "error"


def source_terms(source: Source, schedule: DeliverySchedule) -> Iterator[Term]:
    """Yield the checks on a source."""
    yield from _delay_terms(source.contract, schedule)
    yield Term(READABLE, 0)


def model_terms(table: Table, rules: Rules, schedule: DeliverySchedule) -> Iterator[Term]:
    """Yield the checks on a table that a query makes."""
    contract, latency = table.contract, table.contract.latency
    yield Term(EVENT_LAG, _freshness_limit(contract, schedule))
    yield from _delay_terms(contract, schedule)
    yield from _partition_terms(table, rules, schedule)
    if table.grain:
        yield Term(GAPS, 0)
    if contract.sequence:
        yield Term(SEQUENCE.of(contract.sequence), 0, columns=[contract.sequence])
    if table.source:
        yield Term(ACCOUNTED, 0)
    if contract.compatibility:
        yield Term(COMPATIBLE, 0, contract.compatibility)
    if contract.dictionary:
        yield Term(DICTIONARY, 0)
    if contract.until:
        yield Term(RETIRED, 0, str(contract.until))
    yield Term(REPRODUCED, 0)
    yield Term(REPRODUCTION_AGE, contract.seconds("reproduce_every"))
    yield from (Term(EVIDENCE.of(kind), 0) for kind in contract.evidence)
    for check, given in ((EVENT_LATENCY, latency.event), (ARRIVAL_LATENCY, latency.arrival)):
        limit = seconds_of(given, "Latency") or _freshness_limit(contract, schedule)
        yield Term(check, limit, f"p{latency.percentile:g}")
    for check in (CPU, BYTES_READ, BYTES_STORED, MONEY, COST_RISE):
        yield Term(check, getattr(contract.cost, check.name))
    yield from (Term(check, contract.seconds(f"replay_{n}")) for n, check in DRILLS.items())
    yield Term(DRILL_AGE, contract.seconds("drill_every"))


def keys_across(table: Table, rules: Rules) -> list[tuple[str, ...]]:
    """Return the sets of unique columns whose values could turn up in two partitions."""
    if not table.grain:
        return []
    key = tuple(table.key)
    # Columns that include the key are unique once it is.
    keys = [columns for columns in rules.unique if not (key and set(key) <= set(columns))]
    # A merge keeps each key in one partition, and so does a key that has the partition's column.
    is_merged = table.source and (set(table.group) <= set(key) or table.books_corrections)
    if key and not is_merged:
        keys.insert(0, key)
    return [columns for columns in dict.fromkeys(keys) if table.partition_by not in columns]


def _partition_terms(table: Table, rules: Rules, schedule: DeliverySchedule) -> Iterator[Term]:
    contract = table.contract
    yield Term(SCHEMA, table.max_invalid)
    if table.key or rules.unique:
        yield Term(UNIQUE_KEY, 0, ", ".join(table.key))
    if table.source:
        yield Term(DELIVERIES, table.max_invalid)
    if rules.for_partitions:
        yield Term(RULES, 0)
    if keys := keys_across(table, rules):
        yield Term(UNIQUE_ACROSS, 0, "; ".join(", ".join(k) for k in keys if k != table.key))
    is_regular = table.grain and (schedule.cadence is not None or contract.declares_volume)
    if contract.volume is not None and (is_regular or (table.history and table.history.snapshots)):
        yield Term(VOLUME, contract.volume)
    for column in rules.nullable:
        if (limit := contract.max_nulls.get(column)) is None:
            yield Term(NULL_RATE.of(column), None, "warns if it suddenly empties", [column])
        else:
            yield Term(replace(NULL_RATE.of(column), is_error=True), limit, columns=[column])
    for columns, dimension in contract.dimensions.items():
        yield Term(REFERENCES.of(",".join(columns)), 0, dimension, columns)
    for each in contract.reconciliations:
        for own, other in each.totals.items():
            yield Term(RECONCILED.of(own), each.tolerance, f"{other} of {each.name}")
    for name, sql in contract.checks.items():
        yield Term(OWN_SQL.of(name), 0, " ".join(sql.split()))
    for test in table.tests:
        check = replace(TEST.of(test.name), is_error=test.error_if is not None)
        yield Term(check, 0, f"{test.measure} {test.error_if or test.warn_if}")


def _delay_terms(contract: Contract, schedule: DeliverySchedule) -> Iterator[Term]:
    """Yield the freshness checks that need no event time, and so apply to sources too."""
    limit = _freshness_limit(contract, schedule)
    yield Term(INPUT_AGE, limit)
    yield Term(BACKLOG, contract.seconds("backlog") or limit)
    yield Term(PUBLICATION_AGE, limit)


def _freshness_limit(contract: Contract, schedule: DeliverySchedule) -> float | None:
    """Return the declared freshness in seconds, or else twice the cadence."""
    declared, cadence = contract.seconds("freshness"), schedule.cadence
    return 2 * cadence.total_seconds() if declared is None and cadence else declared
