"""Checks on how long rows took to be published, from each table's record of its last days."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import accumulate

from lakehouse.contracts.catalog import ARRIVAL_LATENCY, EVENT_LATENCY
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.runtime.context import Context
from lakehouse.tables.verdict import Verdict

_WINDOW = timedelta(days=7)


def latency(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check how long the last seven days' rows took to be published."""
    if not table.has(EVENT_LATENCY):
        return
    promise, since = table.contract.latency, str(context.calendar.today - _WINDOW)
    days = [day for day in context.state(table.name).activity.values() if day.key > since]
    for check, start in ((EVENT_LATENCY, "event"), (ARRIVAL_LATENCY, "arrival")):
        limit = table.limits[check.name]
        waits = sum((Counter(getattr(day, f"{start}_waits")) for day in days), Counter[float]())
        if waits:
            fault = f"rows take {{}} from {start} to publication, at p{promise.percentile:g}"
            yield check.judge(percentile(waits, promise.percentile) / 1000, limit, fault)
        else:
            yield check.unmeasured(f"no new {start} was published in seven days", limit)


def percentile(counts: Mapping[float, int], rank: float) -> float:
    """Return the smallest value that so many in a hundred do not exceed."""
    values, needed = sorted(counts), sum(counts.values()) * rank / 100
    reached = accumulate(counts[value] for value in values)
    return next(value for value, count in zip(values, reached, strict=True) if count >= needed)
