"""A project's calendar: the days that it covers, and their partitions at each grain."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from lakehouse.tables.partitioning import (
    UNPARTITIONED,
    Grain,
    Partitioning,
    Period,
    is_coarser,
    midnight,
    partitions_in,
    period_of,
)


@dataclass(frozen=True)
class Calendar:
    """A project's days as they stand at one moment. Without an end, they run through today."""

    start: date
    end: date | None
    zone: ZoneInfo
    now: datetime
    _cache: dict[Grain, Partitioning] = field(default_factory=dict, init=False, compare=False)

    @property
    def last_day(self) -> date:
        return self.end or max(self.start, self.today)

    @property
    def today(self) -> date:
        return self.now.astimezone(self.zone).date()

    @property
    def measured_at(self) -> datetime:
        """The time that freshness is measured against: now, or the calendar's end if earlier."""
        return min(self.now, self.days(self.end, self.end).end) if self.end else self.now

    def partitioning(self, grain: Grain | None) -> Partitioning:
        """Return the calendar's partitions at a grain. Hours stop at the current one."""
        if grain is None:
            return UNPARTITIONED
        if grain not in self._cache:
            days = self.days(self.start, self.last_day)
            if self.end is None and is_coarser("day", than=grain):
                current = period_of(grain, max(self.now, days.start), self.zone)
                days = Period(days.start, current.end)
            self._cache[grain] = partitions_in(days, grain, self.zone)
        return self._cache[grain]

    def days(self, first: date, last: date) -> Period:
        """Return the period from the start of one day to the end of another."""
        return Period(midnight(first, self.zone), midnight(last + timedelta(days=1), self.zone))

    def __str__(self) -> str:
        return f"{self.start} to {self.last_day}"
