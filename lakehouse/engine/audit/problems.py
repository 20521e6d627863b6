"""Holds and failed checks, as lines for a person."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from lakehouse.contracts.catalog import FILES
from lakehouse.storage.records import CheckResult
from lakehouse.tables.partitioning import PartitionKey

HoldReasons = Mapping[str, Mapping[PartitionKey, str]]  # by table


def describe_problems(held: HoldReasons, failed: Iterable[CheckResult]) -> list[str]:
    """Return a line for each hold, and for each failed check that no hold explains."""
    lines = [f"{name} {key} is held: {why}" for name in held for key, why in held[name].items()]
    return lines + unexplained(held, failed)


def unexplained(held: HoldReasons, failed: Iterable[CheckResult]) -> list[str]:
    """Return lines for the failed checks that no hold explains."""
    return summarise(
        result
        for result in failed
        if result.partition not in held.get(result.table, ()) or result.verdict.check == FILES.name
    )


def summarise(failed: Iterable[CheckResult]) -> list[str]:
    """Return a line for each error, and then one for all of a check's warnings on a table."""
    lines, warnings = [], defaultdict(list)
    for result in failed:
        if result.verdict.blocking:
            lines.append(f"{result.subject}: {result.verdict.message}")
        else:
            warnings[result.table, result.verdict.check].append(result)
    for *others, last in warnings.values():
        more = f". The same check warns on {len(others):,} more" if others else ""
        lines.append(f"warning: {last.subject}: {last.verdict.message}{more}")
    return lines
