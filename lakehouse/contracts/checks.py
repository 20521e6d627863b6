"""The checks that a partition gets by itself. A table's declaration implies them all."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.catalog import (
    DELIVERIES,
    READABLE,
    RULES,
    SCHEMA,
    UNIQUE_KEY,
    Check,
    graded,
)
from lakehouse.contracts.rules import Rules
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict

_SAMPLES = 5


@dataclass(frozen=True)
class Suspect:
    """A delivery whose faults count against each partition that it feeds."""

    delivery: str
    unplaced_share: float
    fault: str


@dataclass(frozen=True)
class Evidence:
    """What is known of a partition besides the rows that would be published."""

    judged: int  # rows, valid or not
    invalid: int = 0
    rejects: pl.DataFrame = field(default_factory=pl.DataFrame)  # reason, raw, delivery, line
    suspects: Sequence[Suspect] = ()


def checks_of(table: Table, rules: Rules) -> list[Check]:
    implied = [
        (SCHEMA, True),
        (UNIQUE_KEY, table.key or rules.unique),
        (DELIVERIES, table.source),
        (RULES, rules.for_partitions),
    ]
    return [check for check, applies in implied if applies]


def audit(
    table: Table, rules: Rules, rows: pl.DataFrame, evidence: Mapping[str, Evidence]
) -> dict[str, tuple[Verdict, ...]]:
    """The verdicts on each partition in `evidence`. Each row names its own in `_partition`."""
    repeats = _repeats(table, rules, rows)
    judges: dict[Check, Callable[[str], Verdict]] = {
        SCHEMA: lambda key: _schema(table, evidence[key]),
        UNIQUE_KEY: lambda key: _unique_key(repeats, key),
        DELIVERIES: lambda key: _deliveries(table, evidence[key].suspects),
        RULES: lambda key: _partition_rules(rules, rows.filter(_partition=key)),
    }
    checks = checks_of(table, rules)
    return {key: graded(table.contract, (judges[c](key) for c in checks)) for key in evidence}


def as_warnings(verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
    """For a partition that a person has approved."""
    return tuple(
        replace(v, blocking=False, message=f"approved: {v.message}") if v.blocks else v
        for v in verdicts
    )


def readable(errors: Mapping[str, str]) -> Verdict:
    message = "; ".join(f"{name} cannot be read: {error}" for name, error in errors.items())
    return READABLE.verdict(len(errors), 0, message=message)


def broken_after_publication(rejects: pl.DataFrame) -> Verdict:
    """No share of the rows that readers see may break the schema."""
    counts = _counts(rejects)
    message = f"{rejects.height:,} published rows break the schema: {_listed(counts)}"
    return SCHEMA.failure(message, counts=counts, samples=_samples(rejects))


def _schema(table: Table, evidence: Evidence) -> Verdict:
    if not evidence.invalid:
        return SCHEMA.verdict(0.0, table.max_invalid)
    share, counts = evidence.invalid / evidence.judged, _counts(evidence.rejects)
    message = (
        f"{evidence.invalid:,} of {evidence.judged:,} rows are invalid "
        f"({share:.1%}; the limit is {table.max_invalid * 100:g}%): {_listed(counts)}"
    )
    samples = _samples(evidence.rejects) if share > table.max_invalid else ()
    return SCHEMA.verdict(share, table.max_invalid, message=message, counts=counts, samples=samples)


def _repeats(table: Table, rules: Rules, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """For each key that is not unique, the rows that repeat it."""
    if table.books_corrections:  # a correction repeats the key that it corrects
        rows = rows.filter(pl.col("correction").is_null())
    own_key = (*table.key, "valid_from") if table.history else tuple(table.key)
    found = {}
    for key in filter(None, dict.fromkeys([own_key, *rules.unique])):
        keys = rows.select("_partition", *key)
        if keys.hash_rows().n_unique() < keys.height:  # quicker than comparing the keys
            found[f"{', '.join(key)}: is not unique"] = rows.filter(keys.is_duplicated()).sort(key)
    return found


def _unique_key(repeats: Mapping[str, pl.DataFrame], partition: str) -> Verdict:
    counts, samples = {}, []
    for reason, rows in repeats.items():
        if (own := rows.filter(_partition=partition).drop("_partition")).height:
            counts[reason] = own.height
            samples += json.loads(own.head(_SAMPLES).write_json())
    return UNIQUE_KEY.verdict(
        sum(counts.values()), 0, message=_listed(counts), counts=counts, samples=tuple(samples)
    )


def _deliveries(table: Table, suspects: Sequence[Suspect]) -> Verdict:
    if faults := [f"{s.delivery}: {s.fault}" for s in suspects if s.fault]:
        return DELIVERIES.failure("; ".join(faults))
    if not suspects:
        return DELIVERIES.verdict(0.0, table.max_invalid)
    worst = max(suspects, key=lambda suspect: suspect.unplaced_share)
    message = (
        f"{worst.unplaced_share:.1%} of the rows of {worst.delivery} have no readable time "
        f"(the limit is {table.max_invalid * 100:g}%)"
    )
    return DELIVERIES.verdict(worst.unplaced_share, table.max_invalid, message=message)


def _partition_rules(rules: Rules, rows: pl.DataFrame) -> Verdict:
    broken = list(rules.broken_by_partition(rows))
    only_warns = bool(broken) and all(rule.check.raise_warning for rule, _ in broken)
    message = "; ".join(str(breach) for _, breach in broken)
    return RULES.verdict(len(broken), 0, message=message, blocking=not only_warns)


def _counts(rejects: pl.DataFrame) -> dict[str, int]:
    counts: Counter[str] = Counter()
    if rejects.height:
        for reasons, count in rejects["reason"].value_counts(sort=True).sort("reason").rows():
            counts.update(dict.fromkeys(reasons.split("; "), count))
    return dict(counts.most_common())


def _listed(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in list(counts.items())[:3])


def _samples(rejects: pl.DataFrame) -> tuple[dict[str, Any], ...]:
    samples = []
    for row in rejects.head(_SAMPLES).to_dicts():
        origin = {"delivery": row["delivery"], "line": row["line"]} if row.get("delivery") else {}
        samples.append({**origin, "reason": row["reason"], **json.loads(row["raw"] or "{}")})
    return tuple(samples)
