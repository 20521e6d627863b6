"""What each partition of a table should have been built from, given the lake as it stands."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.deliveries import usable
from lakehouse.engine.draft import Lake
from lakehouse.engine.ledger.reading import suspects
from lakehouse.hashing import hash_of
from lakehouse.storage.records import Comparand, Delivery, Recipe
from lakehouse.storage.release import TableState
from lakehouse.tables.calendar import WHOLE, Calendar, Grain, Grid, Period
from lakehouse.tables.inputs import Input
from lakehouse.tables.names import layer_of


def recipes(table: Compiled, lake: Lake, calendar: Calendar) -> dict[str, Recipe]:
    if isinstance(table, CompiledSource):
        inputs = _filed_deliveries(table, lake)
    else:
        declared = table.declared
        inputs = input_hashes(
            table.name, declared.reads, declared.grain, bool(declared.history), lake, calendar
        )
    keys = calendar.grid(table.declared.grain).keys
    return {key: Recipe(table.code, inputs.get(key, ""), table.contract) for key in keys}


def input_hashes(
    name: str,
    reads: Sequence[Input],
    grain: Grain | None,
    has_history: bool,
    lake: Lake,
    calendar: Calendar,
) -> dict[str, str]:
    """For each partition that has any input."""
    if layer_of(reads[0].name) == "bronze":
        return _feeds(lake.table(name), lake.table(reads[0].name), has_history)
    return _input_digests(reads, calendar.grid(grain), lake, calendar)


def changed_inputs(table: CompiledTable, old: Recipe, new: Recipe) -> list[str]:
    reads = table.declared.reads
    before, after = (r.inputs.split(",") if r.inputs else [""] * len(reads) for r in (old, new))
    return [read.name for read, a, b in zip(reads, before, after, strict=False) if a != b]


def as_it_stands(comparand: Comparand, lake: Lake) -> Comparand:
    parts = lake.table(comparand.table).partitions
    keys = sorted(key for key in parts if comparand.first <= key <= comparand.last)
    digests = [(key, version.digest) for key in keys if (version := parts[key].published)]
    return replace(comparand, digest=hash_of(digests))


def deliveries_by_day(table: CompiledSource, lake: Lake) -> dict[str, list[Delivery]]:
    days = defaultdict(list)
    for _, delivery in sorted(lake.table(table.name).deliveries.items()):
        days[delivery.day].append(delivery)
    return days


def _filed_deliveries(table: CompiledSource, lake: Lake) -> dict[str, str]:
    return {
        day: hash_of([(d.key, d.sha256, d.code, d.withdrawn) for d in deliveries])
        for day, deliveries in deliveries_by_day(table, lake).items()
    }


def _feeds(state: TableState, source: TableState, has_history: bool) -> dict[str, str]:
    if has_history:  # a change that has lost may still be what was known once
        entered = [
            (d.key, d.sha256) for d in usable(source.deliveries.values()) if d.key in state.entries
        ]
        bases = {WHOLE: hash_of(entered)} if entered else {}
    else:
        bases = {key: feed.basis for key, feed in state.feeds.items() if feed.basis}
    faults = suspects(state, source.deliveries)
    return bases | {key: hash_of(bases.get(key), found) for key, found in faults.items()}


def _input_digests(
    reads: Sequence[Input], grid: Grid, lake: Lake, calendar: Calendar
) -> dict[str, str]:
    columns = [_each_partitions(read, grid, lake, calendar) for read in reads]
    return {
        key: ",".join(column.get(key, "") for column in columns) for key in set().union(*columns)
    }


def _each_partitions(read: Input, grid: Grid, lake: Lake, calendar: Calendar) -> dict[str, str]:
    """One number for the rows of an input, for each partition that reads any."""
    state = lake.table(read.name)
    if read.reach == "same" and calendar.grid(state.header.grain) is grid:  # as most are
        published = state.published.items()
        found = ((key, int(v.digest, 16)) for key, v in published if v.digest and key in grid)
    else:
        over = _digest_over(read, lake, calendar)
        found = ((key, over(read.period(grid.period(key), calendar))) for key in grid.keys)
    return {key: f"{digest % 2**96:x}" for key, digest in found if digest}


def _digest_over(read: Input, lake: Lake, calendar: Calendar) -> Callable[[Period], int]:
    """One number for an input's rows in any period, from running totals of its digests.

    An empty partition and a missing one both add nothing, since a query cannot tell them apart.
    """
    state = lake.table(read.name)
    published = state.published
    if read.reach == "as_known":
        timeline = published[WHOLE].timeline if WHOLE in published else None
        hours = timeline.hours if timeline else ()
        starts = [start for start, _ in hours]
        known = [0, *accumulate(int(digest, 16) for _, digest in hours)]
        return lambda period: known[bisect_left(starts, period.end)]

    grid = calendar.grid(state.header.grain)
    digests = (published[key].digest if key in published else "" for key in grid.keys)
    totals = [0, *accumulate(int(digest or "0", 16) for digest in digests)]

    def over(period: Period) -> int:
        span = grid.span(period)
        return int(totals[span.stop] - totals[span.start])

    return over
