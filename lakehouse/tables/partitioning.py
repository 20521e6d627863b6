"""How time is cut into partitions: the grains, and each partition's key and period."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache, total_ordering
from typing import ClassVar, Literal, NamedTuple
from zoneinfo import ZoneInfo

Grain = Literal["hour", "day", "week", "month", "quarter", "year"]
_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_CLOCK_STEP = timedelta(minutes=15)  # clocks change only on a quarter of an hour


class GrainRule(NamedTuple):
    """All that depends on a grain."""

    adjective: str
    cron: str  # when its partitions start
    longest: timedelta
    first_day: Callable[[date], date] | None  # of the partition that holds a day; None for hours


def _monday(day: date) -> date:
    return day - timedelta(days=day.weekday())


def _first_of_quarter(day: date) -> date:
    return date(day.year, day.month - (day.month - 1) % 3, 1)


GRAINS: dict[Grain, GrainRule] = {  # finest first
    "hour": GrainRule("hourly", "0 * * * *", timedelta(hours=1), None),
    "day": GrainRule("daily", "0 0 * * *", timedelta(days=1), lambda day: day),
    "week": GrainRule("weekly", "0 0 * * 1", timedelta(days=7), _monday),
    "month": GrainRule("monthly", "0 0 1 * *", timedelta(days=31), lambda day: day.replace(day=1)),
    "quarter": GrainRule("quarterly", "0 0 1 1,4,7,10 *", timedelta(days=92), _first_of_quarter),
    "year": GrainRule("yearly", "0 0 1 1 *", timedelta(days=366), lambda day: date(day.year, 1, 1)),
}


@total_ordering
class PartitionKey:
    """Identifies one partition of a table, by the local time at which it starts.

    `str(key)` is the form that the lake stores and Dagster uses, and `parse` reads that back.
    Keys sort by time. Each exists once, so comparing and hashing them costs next to nothing.
    """

    __slots__ = ("_text", "day")
    _parsed: ClassVar[dict[str, "PartitionKey"]] = {}

    def __init__(self, text: str) -> None:
        found = re.search(r"\d{4}-\d\d-\d\d", text)
        self._text = text
        self.day = date.fromisoformat(found[0]) if found else None  # on which it starts

    @classmethod
    def parse(cls, text: str) -> "PartitionKey":
        """Return the key that is written as `text`. Raises ValueError for a date like 02-30."""
        return cls._parsed.get(text) or cls._parsed.setdefault(text, cls(text))

    @property
    def unplaced(self) -> "PartitionKey":
        """The key under which a ledger keeps rows that arrived in this partition with no time."""
        return self.parse(f"unplaced {self}")

    def starts_between(self, first: date, last: date) -> bool:
        """Return whether it starts on one of these days. An unpartitioned table's key does."""
        return self.day is None or first <= self.day <= last

    def __lt__(self, other: "PartitionKey") -> bool:
        return self._text < other._text

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[object, ...]:
        return self.parse, (self._text,)


WHOLE = PartitionKey.parse("all")  # an unpartitioned table's only partition
TABLE_WIDE = PartitionKey.parse("")  # in place of a partition, for a check on a whole table


@dataclass(frozen=True)
class Period:
    """The time from `start` up to but not including `end`, in UTC, where arithmetic is exact."""

    start: datetime = _FIRST
    end: datetime = _LAST


@dataclass(frozen=True, eq=False)  # `partitions_in` makes each once, and caches key on it
class Partitioning:
    """Every partition of one grain in a stretch of time, in order."""

    keys: tuple[PartitionKey, ...]
    starts: tuple[datetime, ...]
    ends: tuple[datetime, ...]

    @cached_property
    def positions(self) -> dict[PartitionKey, int]:
        return {key: position for position, key in enumerate(self.keys)}

    def __contains__(self, key: PartitionKey) -> bool:
        return key in self.positions

    def period(self, key: PartitionKey) -> Period:
        position = self.positions[key]
        return Period(self.starts[position], self.ends[position])

    def span(self, period: Period) -> slice:
        """Return the positions of the partitions that overlap a period."""
        return slice(bisect_right(self.ends, period.start), bisect_left(self.starts, period.end))

    def within(self, period: Period) -> tuple[PartitionKey, ...]:
        """Return the partitions that overlap a period."""
        return self.keys[self.span(period)]

    def within_any(self, periods: Iterable[Period]) -> set[PartitionKey]:
        """Return the partitions that overlap any of these periods."""
        return {key for period in set(periods) for key in self.within(period)}

    def nearest(self, instant: datetime) -> PartitionKey:
        """Return the partition that holds an instant, or else the first or the last."""
        return self.keys[min(bisect_right(self.ends, instant), len(self.keys) - 1)]


UNPARTITIONED = Partitioning((WHOLE,), (Period().start,), (Period().end,))


@lru_cache(maxsize=16)
def partitions_in(extent: Period, grain: Grain, zone: ZoneInfo) -> Partitioning:
    """Cut a stretch of time into partitions."""
    periods = [period_of(grain, extent.start, zone)]
    while periods[-1].end < extent.end:
        periods.append(period_of(grain, periods[-1].end, zone))
    return Partitioning(
        keys=tuple(key_of(grain, period.start, zone) for period in periods),
        starts=tuple(period.start for period in periods),
        ends=tuple(period.end for period in periods),
    )


def period_of(grain: Grain, instant: datetime, zone: ZoneInfo) -> Period:
    """Return the period of the partition that an instant falls in."""
    local, rule = instant.astimezone(zone), GRAINS[grain]
    if rule.first_day is None:
        return _hour_of(instant.astimezone(UTC), local, zone)
    first = rule.first_day(local.date())
    return Period(midnight(first, zone), midnight(rule.first_day(first + rule.longest), zone))


def _hour_of(instant: datetime, local: datetime, zone: ZoneInfo) -> Period:
    """Return the local hour around an instant, cut short if the clocks change in the middle."""
    past = timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
    start = instant - past
    end = start + GRAINS["hour"].longest
    offset = local.utcoffset()
    while start + _CLOCK_STEP <= instant and start.astimezone(zone).utcoffset() != offset:
        start += _CLOCK_STEP
    while (last := end - _CLOCK_STEP) > instant and last.astimezone(zone).utcoffset() != offset:
        end = last
    return Period(start, end)


def key_of(grain: Grain, instant: datetime, zone: ZoneInfo) -> PartitionKey:
    """Return the key of the partition that an instant falls in. A repeated hour has its offset."""
    local = instant.astimezone(zone)
    if first_day := GRAINS[grain].first_day:
        return PartitionKey.parse(first_day(local.date()).isoformat())
    # An hour also repeats if the clocks went back between its first start and now.
    is_repeated = local.fold or local.replace(minute=0).timestamp() <= local.timestamp() - 3600
    return PartitionKey.parse(local.strftime("%Y-%m-%d-%H:00" + ("%z" if is_repeated else "")))


def is_coarser(grain: Grain | None, than: Grain | None) -> bool:
    """Return whether one grain is longer than another. None, for no partitions, is longest."""
    order = (*GRAINS, None)
    return order.index(grain) > order.index(than)


def nests(grain: Grain | None, within: Grain | None) -> bool:
    """Return whether each partition of one grain lies inside one partition of another.

    A week does not nest in a month, a quarter or a year, though it is shorter.
    """
    if grain == "week":
        return within in ("week", None)
    return not is_coarser(grain, than=within)


def first_day_of(grain: Grain | None, day: date) -> date:
    """Return the day on which the partitions that overlap a day start."""
    first_day = GRAINS[grain].first_day if grain else None
    return first_day(day) if first_day else day


@lru_cache(maxsize=1 << 14)
def midnight(day: date, zone: ZoneInfo) -> datetime:
    """Return the start of a local day, in UTC."""
    return datetime.combine(day, time(), zone).astimezone(UTC)
