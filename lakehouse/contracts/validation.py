"""The checks that a partition gets on its own rows, before they are written."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.catalog import DELIVERIES, READABLE, RULES, SCHEMA, UNIQUE_KEY, graded
from lakehouse.contracts.check import Check
from lakehouse.contracts.rules import Rules
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.table import Table
from lakehouse.tables.verdict import Verdict

SAMPLES = 5


@dataclass(frozen=True)
class DeliveryFault:
    """A delivery's faults, which count against each partition that it has rows for."""

    delivery: str
    key: str  # its name with its revision
    unplaced_share: float
    problem: str  # with the delivery as a whole, if there is one


@dataclass(frozen=True)
class Rejections:
    """What is known of a partition besides the rows that would be published."""

    checked: int  # rows, valid or not
    invalid: int = 0
    rejects: pl.DataFrame = field(default_factory=pl.DataFrame)  # reason, raw, delivery, line
    faults: Sequence[DeliveryFault] = ()
    reasons: Mapping[str, int] | None = None  # of all the rejects, if those are only the first few


def summarised(rejects: Iterable[pl.DataFrame]) -> Rejections:
    """Count rejects that need not fit in memory, and keep the first few. `checked` is left at 0."""
    reasons: Counter[str] = Counter()
    first = pl.DataFrame()
    for rows in rejects:
        if not rows.height:
            continue
        reasons.update(count_reasons(rows))
        if first.height < SAMPLES:
            first = pl.concat([first, rows.head(SAMPLES)], how="diagonal")
    return Rejections(0, reasons.total(), first, reasons=reasons)


class Repeats(NamedTuple):
    """How many of a partition's rows repeat one unique key, and the first few of them by key."""

    rows: int
    first: pl.DataFrame


def validate(
    table: Table,
    rules: Rules,
    checks: Container[str],
    rows: pl.DataFrame,
    rejections: Mapping[PartitionKey, Rejections],
    repeated: Mapping[tuple[str, ...], Repeats] | None = None,
) -> dict[PartitionKey, tuple[Verdict, ...]]:
    """Run those of `checks` that belong here on each partition in `rejections`.

    Each row names its partition in `_partition`. A partition that is too large to show comes with
    no rows, and with the keys that are `repeated` in it.
    """
    repeats = _repeats(table, rules, rows)
    known: dict[Check, Callable[[PartitionKey], Verdict]] = {
        SCHEMA: lambda key: _schema(table, rejections[key]),
        UNIQUE_KEY: lambda key: _unique_key(repeated or _within(repeats, str(key))),
        DELIVERIES: lambda key: _deliveries(table, rejections[key].faults),
        RULES: lambda key: _partition_rules(rules, rows.filter(_partition=str(key))),
    }
    own = [run for check, run in known.items() if check.name in checks]
    return {key: graded(table.contract, (run(key) for run in own)) for key in rejections}


def as_warnings(verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
    """Turn blocking failures into warnings, for a partition that a person has approved."""
    return tuple(
        replace(v, blocking=False, message=f"approved: {v.message}") if v.blocks else v
        for v in verdicts
    )


def readable(errors: Mapping[str, str]) -> Verdict:
    """Return a source's verdict, given the reason for each delivery that cannot be read."""
    message = "; ".join(f"{name} cannot be read: {error}" for name, error in errors.items())
    return READABLE.verdict(len(errors), 0, message=message)


def broken_after_publication(rejections: Rejections) -> Verdict:
    """Return the failure for published rows that break the schema. No share is allowed."""
    counts = _counts(rejections)
    message = f"{rejections.invalid:,} published rows break the schema: {_listed(counts)}"
    return SCHEMA.failure(message, counts=counts, samples=_samples(rejections.rejects))


def _schema(table: Table, rejections: Rejections) -> Verdict:
    if not rejections.invalid:
        return SCHEMA.verdict(0.0, table.max_invalid)
    share = rejections.invalid / rejections.checked
    counts = _counts(rejections)
    message = (
        f"{rejections.invalid:,} of {rejections.checked:,} rows are invalid "
        f"({share:.1%}; the limit is {table.max_invalid * 100:g}%): {_listed(counts)}"
    )
    samples = _samples(rejections.rejects) if share > table.max_invalid else ()
    return SCHEMA.verdict(share, table.max_invalid, message=message, counts=counts, samples=samples)


def unique_keys(table: Table, rules: Rules) -> list[tuple[str, ...]]:
    """Return each set of columns that must be unique within a partition."""
    own_key = (*table.key, "valid_from") if table.history else tuple(table.key)
    return [tuple(key) for key in dict.fromkeys([own_key, *rules.unique]) if key]


def _repeats(table: Table, rules: Rules, rows: pl.DataFrame) -> dict[tuple[str, ...], pl.DataFrame]:
    """Return the rows that repeat each unique key."""
    if table.books_corrections:  # a correction repeats the key that it corrects
        rows = rows.filter(pl.col("correction").is_null())
    found = {}
    for key in unique_keys(table, rules):
        keys = rows.select("_partition", *key)
        if keys.hash_rows().n_unique() < keys.height:  # quicker than comparing the keys
            found[key] = rows.filter(keys.is_duplicated()).sort(key)
    return found


def _within(
    repeats: Mapping[tuple[str, ...], pl.DataFrame], partition: str
) -> dict[tuple[str, ...], Repeats]:
    own = {k: rows.filter(_partition=partition).drop("_partition") for k, rows in repeats.items()}
    return {key: Repeats(rows.height, rows.head(SAMPLES)) for key, rows in own.items()}


def _unique_key(repeats: Mapping[tuple[str, ...], Repeats]) -> Verdict:
    counts, samples = {}, []
    for key, found in repeats.items():
        if found.rows:
            counts[f"{', '.join(key)}: is not unique"] = found.rows
            samples += json.loads(found.first.write_json())
    return UNIQUE_KEY.verdict(
        sum(counts.values()), 0, message=_listed(counts), counts=counts, samples=tuple(samples)
    )


def _deliveries(table: Table, faults: Sequence[DeliveryFault]) -> Verdict:
    if problems := [f"{each.delivery}: {each.problem}" for each in faults if each.problem]:
        return DELIVERIES.failure("; ".join(problems))
    if not faults:
        return DELIVERIES.verdict(0.0, table.max_invalid)
    worst = max(faults, key=lambda fault: fault.unplaced_share)
    message = (
        f"{worst.unplaced_share:.1%} of the rows of {worst.delivery} have no readable time "
        f"(the limit is {table.max_invalid * 100:g}%)"
    )
    return DELIVERIES.verdict(worst.unplaced_share, table.max_invalid, message=message)


def _partition_rules(rules: Rules, rows: pl.DataFrame) -> Verdict:
    broken = list(rules.broken_by_partition(rows))
    # As in Pandera, a check that raises is an error even if its failure would only warn.
    only_warns = bool(broken) and all(r.check.raise_warning and b == r.breach for r, b in broken)
    message = "; ".join(str(breach) for _, breach in broken)
    return RULES.verdict(len(broken), 0, message=message, blocking=not only_warns)


def count_reasons(rejects: pl.DataFrame) -> dict[str, int]:
    """Return how many rejects have each `reason`."""
    return dict(rejects["reason"].value_counts().rows()) if rejects.height else {}


def _counts(rejections: Rejections) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for reasons, count in sorted((rejections.reasons or count_reasons(rejections.rejects)).items()):
        counts.update(dict.fromkeys(reasons.split("; "), count))
    return dict(counts.most_common())


def _listed(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in list(counts.items())[:3])


def _samples(rejects: pl.DataFrame) -> tuple[dict[str, Any], ...]:
    samples = []
    for row in rejects.head(SAMPLES).to_dicts():
        origin = {"delivery": row["delivery"], "line": row["line"]} if row.get("delivery") else {}
        samples.append({**origin, "reason": row["reason"], **json.loads(row["raw"] or "{}")})
    return tuple(samples)
