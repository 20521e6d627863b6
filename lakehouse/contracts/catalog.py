"""Every check that a contract can imply, by clause."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from msgspec import structs

from lakehouse.tables.contract import Contract
from lakehouse.tables.durations import format_seconds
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

Unit = Literal["count", "share", "seconds", "bytes", "number"]


@dataclass(frozen=True)
class Check:
    name: str
    clause: str
    unit: Unit
    description: str
    is_error: bool = False

    def of(self, subject: str) -> "Check":
        """The same check on one column or total."""
        return replace(self, name=f"{self.name}:{subject}")

    def verdict(self, observed: float, threshold: float | None, **evidence: Any) -> Verdict:
        passed = threshold is None or observed <= threshold
        evidence = {"blocking": self.is_error, **evidence}
        return Verdict(self.name, self.clause, passed, observed, threshold, **evidence)

    def judge(self, observed: float, threshold: float | None, fault: str, **more: Any) -> Verdict:
        """`fault` says what is wrong if it fails, and has the figure in place of `{}`."""
        if threshold is None or observed <= threshold:
            return self.verdict(observed, threshold, blocking=more.get("blocking", self.is_error))
        limit = f" (the limit is {self.show(threshold)})" if threshold else ""
        message = fault.replace("{}", self.show(observed), 1) + limit
        return self.verdict(observed, threshold, message=message, **more)

    def failure(self, message: str, **evidence: Any) -> Verdict:
        return Verdict(
            self.name, self.clause, False, blocking=self.is_error, message=message, **evidence
        )

    def unmeasured(self, why: str, threshold: float | None = None) -> Verdict:
        return Verdict(self.name, self.clause, None, None, threshold, self.is_error, why)

    def show(self, value: float | None) -> str:
        return "" if value is None else format_figure(value, self.unit)


def format_figure(value: float, unit: Unit) -> str:
    match unit:
        case "share":
            return f"{value * 100:,.0f}%" if abs(value) >= 1 else f"{value * 100:.3g}%"
        case "seconds":
            return format_seconds(value)
        case "bytes":
            power = next(n for n in range(5) if value < 1000 ** (n + 1) or n == 4)
            return f"{value / 1000**power:,.{min(power, 1)}f} {' kMGT'[power].strip()}B"
        case _:
            return f"{value:,.0f}" if unit == "count" or value >= 100 else f"{value:.3g}"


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
VOLUME = Check("volume", "completeness", "share", "How far the rows are from the week's median.")
NULL_RATE = Check("null_rate", "completeness", "share", "The rows in which a column is null.")
REFERENCES = Check("references", "completeness", "count", "Rows that refer to no key.", True)
RECONCILED = Check("reconciled", "completeness", "share", "How far from the input's total.", True)
OWN_SQL = Check("sql", "completeness", "count", "Rows that a check in SQL selects.", True)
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
    """With the severity that a contract gives to the check, its kind, or its clause."""

    def grade(verdict: Verdict) -> Verdict:
        names = (verdict.check, verdict.check.partition(":")[0], verdict.contract)
        given = next(filter(None, map(contract.severity.get, names)), None)
        if given is None or verdict.check in ALWAYS_ERRORS:
            return verdict
        return structs.replace(verdict, blocking=given == "error")

    return tuple(map(grade, verdicts) if contract.severity else verdicts)
