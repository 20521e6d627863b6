"""How much of a batch each partition of a derived table takes up."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.runtime.context import Context
from lakehouse.tables.partitioning import PartitionKey, Period, is_coarser


def shared_sizes(context: Context, table: CompiledModel) -> Callable[[PartitionKey], int]:
    """Return a function that sizes the partitions of a query that runs once for a whole batch.

    Each batch reads its dimensions and the rest of its windows again. Where those are large, a
    batch is lengthened until it reads as much that is new, or the work would grow by their product.
    Its query streams and spills, so that takes no more memory.
    """
    calendar, runtime = context.calendar, context.runtime

    @cache
    def totals(name: str) -> list[int]:
        """Add up the bytes before each of an input's partitions."""
        keys = calendar.partitioning(context.tables[name].grain).keys
        versions = map(context.state(name).published.get, keys)
        return [0, *accumulate(version.memory if version else 0 for version in versions)]

    inputs = [
        (window.name, window.positions(table.grain, context.tables[window.name].grain, calendar))
        for window in table.windows.inputs
    ]

    def measure(name: str, runs: Sequence[slice], period: Period) -> tuple[int, int]:
        """Count an input's bytes in a period, and in its window. An hour has its share of a day."""
        grain, before = context.tables[name].grain, totals(name)
        own = (theirs := calendar.partitioning(grain)).span(period)
        new = before[own.stop] - before[own.start] if grain else 0
        if new and is_coarser(grain, table.grain):
            whole = theirs.ends[own.start] - theirs.starts[own.start]
            new = int(new * ((period.end - period.start) / whole))
        return new, sum(before[run.stop] - before[run.start] for run in runs)

    def size(key: PartitionKey) -> int:
        period = calendar.partitioning(table.grain).period(key)
        found = [measure(name, positions[key], period) for name, positions in inputs]
        new, read = sum(new for new, _ in found), sum(read for _, read in found)
        if new > runtime.max_bytes:  # it is to run alone
            return new
        return new * runtime.batch_bytes // max(runtime.batch_bytes, read - new)

    return cache(size)
