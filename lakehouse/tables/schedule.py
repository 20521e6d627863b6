"""When deliveries are due. A source that is idle on its day off is not broken."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from lakehouse.errors import DeclarationError
from lakehouse.tables.partitioning import midnight

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_days_off(days: Iterable[str | date], subject: str) -> frozenset[str]:
    """Return each day off as a weekday's full name, as MM-DD or as YYYY-MM-DD."""
    return frozenset(_day_off(str(day).lower(), subject) for day in days)


def _day_off(text: str, subject: str) -> str:
    for weekday in _WEEKDAYS:
        if text in (weekday, weekday[:3]):
            return weekday
    if re.fullmatch(r"(\d{4}-)?\d\d-\d\d", text):
        with suppress(ValueError):
            date.fromisoformat(text if len(text) == 10 else f"2000-{text}")
            return text
    problem = f"{text!r} is not a valid day off. Write 'Saturday', '12-25' or '2026-04-03'."
    raise DeclarationError(subject, problem, value=text)


@dataclass(frozen=True)
class DeliverySchedule:
    """When a table's sources deliver. Those with no cadence count only if none has one."""

    cadence: timedelta | None  # the longest
    days_off: tuple[frozenset[str], ...]
    zone: ZoneInfo

    def is_off(self, day: date) -> bool:
        """Return whether a day is a day off for every source."""
        if not self.days_off or not all(self.days_off):
            return False
        return _is_off(self.days_off, day)

    def between(self, start: datetime, end: datetime) -> timedelta:
        """Return the time from one instant to another, without days off."""
        total, day = timedelta(), start.astimezone(self.zone).date()
        while start < end:
            until = min(end, midnight(day + timedelta(days=1), self.zone))
            if not self.is_off(day):
                total += until - start
            start, day = until, day + timedelta(days=1)
        return total


@lru_cache(maxsize=1 << 14)  # each check on each table asks about the same days
def _is_off(days_off: tuple[frozenset[str], ...], day: date) -> bool:
    names = (_WEEKDAYS[day.weekday()], str(day), str(day)[5:])
    return not any(days.isdisjoint(names) for days in days_off)
