"""The partitions of an input that one partition of a table reads."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from zoneinfo import ZoneInfo

from lakehouse.tables.calendar import Calendar
from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import Grain, Partitioning, PartitionKey, Period
from lakehouse.tables.spans import Span

PARTITIONS = "partitions"  # the name under which a query finds its table's partitions


@dataclass(frozen=True)
class Window:
    """What a query is shown of an input: all that was declared, and all that its SQL needs."""

    read: Input
    spans: tuple[Span, ...] | None = None  # derived from the SQL. None leaves it to `read`
    # For a timeline: it is read whole if this table has an event after its partition's end.
    relies_on: str = ""
    columns: tuple[str, ...] | None = field(default=None, kw_only=True)  # that are used. None: all

    @property
    def name(self) -> str:
        return self.read.name

    @property
    def is_plain(self) -> bool:
        """Whether it is by definition the partition's own period."""
        return self.spans is None and self.read.window == "same"

    def periods(self, own: Period, zone: ZoneInfo) -> list[Period]:
        """Return the periods that a partition reads, in order and apart from each other."""
        found = [span.period(own, zone) for span in self.spans or ()]
        if self.spans is None or self.read.window != "same":  # a bare input declares nothing
            found.append(self.read.period(own, zone))
        return merge_periods(found)

    def positions(
        self, own: Grain | None, theirs: Grain | None, calendar: Calendar
    ) -> dict[PartitionKey, tuple[slice, ...]]:
        """Return where each partition's window lies among the input's partitions."""
        nameless = Window(replace(self.read, table=""), self.spans)  # so that tables share the work
        return _positions(
            nameless, calendar.partitioning(own), calendar.partitioning(theirs), calendar.zone
        )

    def keys(
        self,
        keys: Iterable[PartitionKey],
        own: Grain | None,
        theirs: Grain | None,
        calendar: Calendar,
    ) -> set[PartitionKey]:
        """Return the input's partitions that lie in the window of any of some partitions."""
        positions = self.positions(own, theirs, calendar)
        found: set[PartitionKey] = set()
        end = 0  # of the runs so far, which overlap
        for start, stop in sorted((run.start, run.stop) for key in keys for run in positions[key]):
            found.update(calendar.partitioning(theirs).keys[max(start, end) : stop])
            end = max(end, stop)
        return found


def merge_periods(periods: Iterable[Period]) -> list[Period]:
    """Return the same time as periods that are in order, not empty, and do not touch."""
    merged: list[Period] = []
    for period in sorted((p for p in periods if p.start < p.end), key=lambda p: p.start):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


def is_in_runs(position: int, runs: Iterable[slice]) -> bool:
    """Return whether an input's partition lies in a window, as `Window.positions` gives it."""
    return any(run.start <= position < run.stop for run in runs)


@lru_cache(maxsize=64)
def _positions(
    window: Window, own: Partitioning, theirs: Partitioning, zone: ZoneInfo
) -> dict[PartitionKey, tuple[slice, ...]]:
    found = {}
    for key in own.keys:
        runs: list[slice] = []
        for run in map(theirs.span, window.periods(own.period(key), zone)):
            if runs and run.start <= runs[-1].stop:  # two periods in one partition
                runs[-1] = slice(runs[-1].start, run.stop)
            else:
                runs.append(run)
        found[key] = tuple(runs)
    return found
