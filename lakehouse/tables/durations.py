"""Lengths of time, as people write and read them."""

import re
from datetime import timedelta

from lakehouse.errors import DeclarationError

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def parse_duration(value: str | timedelta, subject: str) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta():
        return value
    if not re.fullmatch(r"(\d+[dhms] ?)+", str(value)):
        raise DeclarationError(subject, f"{value!r} is no duration. Write it like '26h' or '7d'.")
    parts = re.findall(r"(\d+)(\w)", str(value))
    return timedelta(seconds=sum(int(count) * _UNITS[unit] for count, unit in parts))


def format_duration(duration: timedelta) -> str:
    """The two largest units, such as '3d 4h'."""
    left, parts = round(duration.total_seconds()), []
    for unit, seconds in _UNITS.items():
        count, left = divmod(left, seconds)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"
