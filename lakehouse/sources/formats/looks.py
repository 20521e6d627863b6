"""Whether a cell looks like a number or a time, which tells a row from another line."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from lakehouse.tables.source import Source

Kind = Literal["number", "time"]

_NAMED = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"
_LOOKS: dict[Kind, re.Pattern[str]] = {
    "number": re.compile(
        r"(?:[A-Z]{3} |[A-Z]{0,2}\W+)?\d[\d\W]*(?:[eE][-+]?\d+| ?[A-Z]{3}| \w\w\.?)?\W*"
    ),
    "time": re.compile(
        r"(?:\d{5}|\d+\w{0,2}\W+(?:\d|(?:de )?[^\W\d]+\W+(?:de )?\d\d)"
        rf"|(?:{_NAMED})\w*\W+\w.*\d).*|\d+[a-z]{{3}}\d+",
        re.IGNORECASE,
    ),
}
_LONGEST = 60  # of a number or a time, which also bounds the search


def fits(cell: str, kind: Kind) -> bool:
    return len(cell := cell.strip()) <= _LONGEST and _LOOKS[kind].fullmatch(cell) is not None


def kinds_of(source: Source) -> dict[str, Kind]:
    """Return the columns that are declared as numbers or times."""
    return {
        name: "number" if kind.is_numeric() else "time"
        for name, kind in source.types.items()
        if kind.is_numeric() or kind.is_temporal()
    }


def kinds_in(sample: Mapping[str, Sequence[str]]) -> dict[str, Kind]:
    """Return the columns of which at least half the cells look like times, or else numbers."""
    found: dict[str, Kind] = {}
    for name, cells in sample.items():
        marked = [cell for cell in cells if re.search(r"\w[-/:]\w|[a-z]{3}|\..*\.", cell)]
        if sum(fits(cell, "time") for cell in marked) * 2 >= len(cells) > 0:
            found[name] = "time"
        elif sum(fits(cell, "number") for cell in cells) * 2 >= len(cells) > 0:
            found[name] = "number"
    return found
