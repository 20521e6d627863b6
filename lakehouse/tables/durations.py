"""Days and lengths of time, as people write and read them."""

import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lakehouse.errors import DeclarationError

Duration = str | timedelta

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def parse_duration(value: Duration, subject: str) -> timedelta:
    """Parse a duration like '1d 12h'. `subject` names the declaration in an error."""
    if isinstance(value, timedelta) and value >= timedelta():
        return value
    if not re.fullmatch(r"(\d+[dhms] ?)+", str(value)):
        problem = f"{value!r} is not a valid duration. Write it like '26h' or '7d'."
        raise DeclarationError(subject, problem, value=value)
    parts = re.findall(r"(\d+)(\w)", str(value))
    return timedelta(seconds=sum(int(count) * _UNITS[unit] for count, unit in parts))


def seconds_of(value: Duration | None, subject: str) -> float | None:
    return None if value is None else parse_duration(value, subject).total_seconds()


def format_duration(duration: timedelta) -> str:
    """Format a duration in its two largest units, such as '3d 4h'."""
    left = round(duration.total_seconds())
    parts = []
    for unit, seconds in _UNITS.items():
        count, left = divmod(left, seconds)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"


def format_seconds(seconds: float) -> str:
    """Format seconds as a duration, with a fraction if they are under ten."""
    return f"{seconds:.2g}s" if 0 < seconds < 10 else format_duration(timedelta(seconds=seconds))


def parse_day(value: date | str, subject: str, argument: str) -> date:
    """Parse an ISO date. `subject` and `argument` say in an error where it was given."""
    try:
        return value.date() if isinstance(value, datetime) else date.fromisoformat(str(value))
    except ValueError:
        problem = f"{argument}={value!r} is not a valid date. Write it as YYYY-MM-DD."
        raise DeclarationError(subject, problem, value=value) from None


def parse_zone(name: str, subject: str) -> ZoneInfo:
    """Look up a time zone. `subject` names the declaration in an error."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        problem = f"{name!r} is not a valid time zone. Use an IANA name, such as 'Europe/London'."
        raise DeclarationError(subject, problem, value=name) from None
