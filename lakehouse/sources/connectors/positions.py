"""A cursor's values as times or numbers: how far it may move, and where the next pull starts."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Any

Position = Any  # a datetime if the overlap is a duration, and otherwise a Decimal

_MINUTE = timedelta(minutes=1)
_MAX_CLOCK_CHANGE = timedelta(hours=2)
_EPOCH_SCALES = (1, 10**3, 10**6, 10**9)


@dataclass(frozen=True)
class Positions:
    """The rules for one cursor at one moment.

    A time with no offset may be in any of `zones`, so each rule takes the one that loses no row.
    """

    overlap: Any
    zones: Collection[tzinfo]
    now: datetime
    is_epoch: bool = False  # its numbers count time since 1970

    def parse(self, value: object) -> Position | None:
        """Return a cursor's value as the time or number that its overlap implies, or None."""
        with suppress(ValueError, ArithmeticError):
            if not isinstance(self.overlap, timedelta):
                return Decimal(str(value)) if Decimal(str(value)).is_finite() else None
            if isinstance(value, str | date):
                return value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return None

    def capped(self, position: Position) -> Position:
        """Return a position, or the present if that is earlier. Rows are still to come after it."""
        if isinstance(position, datetime):
            return min(position, self.now if position.tzinfo else self._earliest_clock)
        scales = (scale for scale in _EPOCH_SCALES if self.is_epoch and position < scale * 10**11)
        scale = next(scales, None)
        return min(position, Decimal(int(self.now.timestamp()) * scale)) if scale else position

    @cached_property
    def _earliest_clock(self) -> datetime:
        return min(_clock(self.now, zone) for zone in self.zones)

    def floor(self, highest: Position) -> Position | None:
        """Return the lowest position that a row can have if it commits after `highest` was seen."""
        with suppress(OverflowError):  # before the year 1, so there is no floor
            if not isinstance(highest, datetime):
                return highest - self.overlap
            if highest.tzinfo:
                return highest.astimezone(UTC) - self.overlap
            return min(self._local_floor(highest, zone) for zone in self.zones)
        return None

    def _local_floor(self, highest: datetime, zone: tzinfo) -> datetime:
        """Go back by the overlap as time passed, and then to the start of any hour that repeats."""
        elapsed = _clock(highest.replace(tzinfo=zone).astimezone(UTC) - self.overlap, zone)
        floor: datetime = min(elapsed, highest - self.overlap)
        for start in (elapsed, highest):
            while _is_repeated(start, zone):
                start = start.replace(second=0, microsecond=0) - _MINUTE
                floor = min(floor, start)
        return floor

    def is_far_behind(self, position: Position, highest: Position) -> bool:
        """Return True only if a position is below the floor. It is quicker than `floor`."""
        margin = 2 * _MAX_CLOCK_CHANGE if isinstance(position, datetime) else 0
        return bool(comparable(highest) - comparable(position) > self.overlap + margin)


def comparable(position: Position) -> Position:
    """Return a position in a form that can be compared. A time with no zone is UTC."""
    is_naive = isinstance(position, datetime) and position.tzinfo is None
    return position.replace(tzinfo=UTC) if is_naive else position


def _clock(moment: datetime, zone: tzinfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=None, fold=0)


def _is_repeated(clock: datetime, zone: tzinfo) -> bool:
    first, second = (clock.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return first < second
