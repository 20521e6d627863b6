"""Stretches of time that are defined relative to a partition, such as "its week up to its end".

Each end of a span is a list of moves, which start from that end of the partition. A value on the
way is an instant in UTC, or a naive wall-clock time. Where a move has several answers, as when the
clocks go back, it takes the one that makes the span wider.
"""

from bisect import bisect_left
from calendar import monthrange
from datetime import UTC, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from lakehouse.tables.partitioning import Period, midnight

Side = Literal["first", "last"]
Move = tuple[str, str | int]  # the name of a case in `move`, and its argument
Moves = tuple[Move, ...]

TICK = timedelta(microseconds=1)
DAY = 86_400_000_000  # in ticks, as are the next
TICKS = {"second": 1_000_000, "minute": 60_000_000, "hour": 3_600_000_000, "day": DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
UNITS = (*TICKS, "week", *_MONTHS)
_A_MONDAY = datetime(2000, 1, 3)  # noqa: DTZ001  weeks and DuckDB's buckets count from it
_NEARBY = timedelta(hours=26)  # more than any change of the clocks


class Span(Struct, frozen=True):
    """From one moment to another, both included. An end that is None is unbounded."""

    first: Moves | None = None
    last: Moves | None = None

    def period(self, own: Period, zone: ZoneInfo) -> Period:
        """Return where it lies for the partition with the period `own`."""
        try:
            start = follow(own.start, self.first, "first", zone)
            last = follow(own.end - TICK, self.last, "last", zone)
            if _has_skipped_day([own.start, *filter(None, (start, last))], zone):
                start = start - 2 * _NEARBY if start else None
                last = last + 2 * _NEARBY if last else None
            return Period(start or Period().start, last + TICK if last else Period().end)
        except (OverflowError, ValueError):  # a shift past year 9999
            return Period()


def _has_skipped_day(instants: list[datetime], zone: ZoneInfo) -> bool:
    """Return whether a zone crossed the date line around some instants, as Samoa did in 2011."""
    ends = (min(instants) - 2 * _NEARBY, max(instants) + 2 * _NEARBY)
    before, after = (end.astimezone(zone).utcoffset() or timedelta() for end in ends)
    return abs(after - before) > timedelta(hours=12)


def follow(value: datetime, moves: Moves | None, side: Side, zone: ZoneInfo) -> datetime | None:
    """Make each move in turn, or return None if the end is unbounded."""
    if moves is None:
        return None
    for name, argument in moves:
        value = move(value, name, argument, side, zone)
    return value


def move(value: datetime, name: str, argument: str | int, side: Side, zone: ZoneInfo) -> datetime:
    """Move one end of a span."""
    is_first = side == "first"
    match name:
        case "date":  # of a partition's instant
            return datetime.combine(value.astimezone(zone).date(), time())
        case "midnight":  # the instants that belong to a date
            day = value.date()
            return midnight(day, zone) if is_first else midnight(day + timedelta(1), zone) - TICK
        case "local":
            return _local(value, ZoneInfo(str(argument)) if argument else zone, is_first)
        case "instant":
            return _instant(value, ZoneInfo(str(argument)) if argument else zone, is_first)
        case "add":
            return value + int(argument) * TICK
        case "months":
            return _add_months(value, int(argument), is_first)
        case "exclude":  # the end itself, as `<` does
            return value + TICK if is_first else value - TICK
        case "widen":
            return value + int(argument) * (-TICK if is_first else TICK)
        case "miscount":  # a date: DuckDB counts a day too few from one that has no midnight
            days = (value + timedelta(n) for n in range(-int(argument), int(argument) + 1))
            is_near = any(_is_odd_midnight(day, zone) for day in days)
            return move(value, "widen", DAY, side, zone) if is_near else value
        case "truncate":
            return _bucket(value, argument, zone)[0]
        case "snap" | "untruncate":  # to the buckets that start inside, or all that they hold
            start, end = _bucket(value, argument, zone)
            if is_first:
                return value if value == start else end
            if value.tzinfo and argument == "hour":  # a change by half an hour starts another
                end += _change_near(value, zone) % timedelta(hours=1)
            return start if name == "snap" else end - TICK
    raise LookupError(name)


def _bucket(value: datetime, unit: str | int, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return the start and end of the named unit, or the bucket of so many ticks, around a time."""
    if months := _MONTHS.get(str(unit)):
        first = value.month - (value.month - 1) % months
        start = datetime.combine(value.date().replace(month=first, day=1), time())
        return start, _add_months(start, months, is_first=True)
    length = (unit if isinstance(unit, int) else TICKS.get(unit, 7 * DAY)) * TICK
    shown = value.astimezone(zone) if value.tzinfo and isinstance(unit, str) else value
    start = value - (shown.replace(tzinfo=None) - _A_MONDAY) % length
    return start, start + length


def _add_months(value: datetime, months: int, is_first: bool) -> datetime:
    """Add months to a whole day. Several days can land on a month's last, so that takes in all."""
    year, month = divmod(value.year * 12 + value.month - 1 + months, 12)
    days = monthrange(year, month + 1)[1]
    is_month_end = value.day == monthrange(value.year, value.month)[1]
    day = days if is_month_end and not is_first else min(value.day, days)
    return datetime.combine(
        value.date().replace(year, month + 1, day), time.min if is_first else time.max
    )


def _local(instant: datetime, zone: ZoneInfo, is_first: bool) -> datetime:
    """Return the earliest wall-clock time from an instant on, or the latest up to it."""

    def wall(moment: datetime) -> datetime:
        return moment.astimezone(zone).replace(tzinfo=None)

    if not (change := _change_near(instant, zone)):
        return wall(instant)
    before, after = _either_side_of_change(instant, zone)
    if not is_first:
        return max(wall(instant), wall(min(instant, before)))
    skipped = wall(instant - change) + change  # a time that never happened is read as a later one
    return min(wall(instant), skipped, wall(max(instant, after)))


def _instant(wall: datetime, zone: ZoneInfo, is_first: bool) -> datetime:
    """Return the earliest instant that a wall-clock time or a later one means, or the reverse."""

    def readings(moment: datetime) -> list[datetime]:
        return [moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]

    if is_first:
        return min(readings(wall))
    latest = max(readings(wall))
    change = _change_near(latest, zone)
    return max(latest, max(readings(wall - change)) + change) if change else latest


def _either_side_of_change(instant: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return the last instant before the clocks change near an instant, and the first after."""
    start = instant - _NEARBY
    offset = start.astimezone(zone).utcoffset()

    def has_changed(ticks: int) -> bool:
        return (start + ticks * TICK).astimezone(zone).utcoffset() != offset

    after = start + TICK * bisect_left(range(2 * _NEARBY // TICK), True, key=has_changed)
    return after - TICK, after


def _is_odd_midnight(wall: datetime, zone: ZoneInfo) -> bool:
    """Return whether the start of a day is skipped or repeated."""
    start = datetime.combine(wall.date(), time(), zone)
    return start.utcoffset() != start.replace(fold=1).utcoffset()


def _change_near(instant: datetime, zone: ZoneInfo) -> timedelta:
    """Return by how much the clocks change within a day or so of an instant."""
    before, after = ((instant + d).astimezone(zone).utcoffset() for d in (-_NEARBY, _NEARBY))
    return abs((after or timedelta()) - (before or timedelta()))
