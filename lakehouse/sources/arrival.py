"""When a delivery arrived, and its place among those that arrived with it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from lakehouse.tables.partitioning import Grain, period_of

_IGNORED = re.compile(
    r"^[._]|^~\$|~$|^#.*#$|^(thumbs\.db|desktop\.ini)$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|lock)$",
    re.IGNORECASE,
)
_ISO = re.compile(
    r"(?<!\d)(?P<day>\d{4}-\d\d-\d\d)(?!\d)"
    r"(?:T(?P<clock>\d\d(?::?\d\d){0,2})(?!\d)(?P<offset>Z|[+-]\d\d:?(?:00|30|45)(?!\d))?)?"
)
_CODES = {"%Y": r"\d{4}", "%j": r"\d{3}", "%b": r"[A-Za-z]{3}", "%B": r"[A-Za-z]+"}
_CODES |= {"%z": r"(?:Z|[+-]\d\d:?\d\d)", "%f": r"\d{1,6}", "%%": "%"}
_EXTENSION = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)?(\.(gz|gzip|zst|zstd|zip))?$", re.IGNORECASE)


def arrival_time(name: str, pattern: str | None, zone: ZoneInfo) -> datetime | None:
    """Return the time in a file's path, or None. If there are several, the last counts."""
    if pattern:
        return _declared_time(name, pattern, zone)
    for found in reversed(list(_ISO.finditer(name))):
        with suppress(ValueError, OverflowError):
            if found["clock"]:
                return _in_zone(datetime.fromisoformat(found[0]), zone)
            return _end_of("day", datetime.fromisoformat(found["day"]), zone)
    return None


@lru_cache(maxsize=1 << 16)
def tie_breaker(name: str) -> tuple[Any, str]:
    """Return a name's sort key, in natural order and without its extension.

    So `-05` comes before `-05-fix`, and `-9` before `-10`.
    """
    stem = _EXTENSION.sub("", name, count=1)
    if stem.isascii() and stem:  # as natsort has it, without its slow import
        parts = re.split(r"(\d+)", stem)
        if not parts[-1]:
            parts.pop()
        return tuple(int(part) if n % 2 else part for n, part in enumerate(parts)), name
    from natsort import natsort_key

    return natsort_key(stem), name


def _declared_time(name: str, pattern: str, zone: ZoneInfo) -> datetime | None:
    pieces = re.split(r"(%.)", pattern)
    shape = "".join(_CODES.get(p, r"\d\d") if p[:1] == "%" else re.escape(p) for p in pieces)
    for found in reversed(re.findall(shape, name)):
        with suppress(ValueError, OverflowError):
            moment = datetime.strptime(found, pattern)  # noqa: DTZ007
            if "%H" in pattern:
                return _in_zone(moment, zone)
            return _end_of(_finest_grain(pattern), moment, zone)
    return None


def _finest_grain(pattern: str) -> Grain:
    if re.search("%[dj]", pattern):
        return "day"
    return "month" if re.search("%[mbB]", pattern) else "year"


def _in_zone(moment: datetime, zone: ZoneInfo) -> datetime:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def _end_of(grain: Grain, moment: datetime, zone: ZoneInfo) -> datetime:
    return period_of(grain, _in_zone(moment, zone), zone).end - timedelta(microseconds=1)


def is_ignored(name: str) -> bool:
    """Return whether a file or folder is hidden or temporary, and so is never a delivery."""
    return bool(_IGNORED.search(name))
