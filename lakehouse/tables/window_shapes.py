"""What a window looks like, found by trying it on sample partitions.

A shape names a window for people and for Dagster. No partition is ever left unread because of one.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import GRAINS, Grain, Period, period_of
from lakehouse.tables.spans import TICK
from lakehouse.tables.windows import Window, merge_periods

# The starts, middles and ends of days, weeks, months and years, away from changes of the clocks.
_SAMPLES = (
    *("2020-02-29T12", "2021-01-01T00", "2021-01-31T23", "2021-05-17T05", "2021-06-30T12"),
    *("2021-07-01T00", "2021-07-14T13", "2021-08-01T18", "2021-08-31T09", "2021-12-31T23"),
)
_EVER, _ALL = Period(), "all of it"


@dataclass(frozen=True)
class WindowShape:
    """A window in general terms."""

    description: str
    same_as: Input | None  # a declaration that reads the same partitions, if there is one
    offsets: tuple[int, int] | None  # of its ends, in the table's own partitions, if they are fixed
    is_bounded: bool  # on both sides

    @property
    def is_own_period(self) -> bool:
        return self.same_as is not None and self.same_as.window == "same"

    @property
    def is_whole(self) -> bool:
        return self.description == _ALL


def shape_of_window(
    window: Window, own: Grain | None, theirs: Grain | None, zone: ZoneInfo
) -> WindowShape:
    """Describe what a table of the grain `own` reads of an input of the grain `theirs`."""
    read = window.read
    if own is None or (theirs is None and read.window != "as_known"):
        return WindowShape(_ALL, Input("", read.window), None, is_bounded=False)
    if window.is_plain:
        return WindowShape("the same period", Input(""), (0, 0), is_bounded=True)
    return _shape(
        Window(Input("", read.window, read.count, read.grain), window.spans), own, theirs, zone
    )


def is_within(
    window: Window, declared: Input, own: Grain, theirs: Grain | None, zone: ZoneInfo
) -> bool:
    """Return whether a declared window seems to hold all that another window reads."""
    both = Window(declared, window.spans)
    return _sampled(both, own, theirs, zone) == _sampled(Window(declared), own, theirs, zone)


@lru_cache(maxsize=256)
def _shape(window: Window, own: Grain, theirs: Grain | None, zone: ZoneInfo) -> WindowShape:
    samples = _samples(own, zone)
    found = _sampled(window, own, theirs, zone)
    # Each sample that reads anything, with the period from the first that it reads to the last.
    hulls = [(s, Period(p[0].start, p[-1].end)) for s, p in zip(samples, found, strict=True) if p]
    is_bounded = all(_EVER.start < hull.start and hull.end < _EVER.end for _, hull in hulls)
    length = GRAINS[own].longest
    steps = {
        (round((h.start - s.start) / length), round((h.end - s.end) / length)) for s, h in hulls
    }
    offsets = min(steps) if is_bounded and len(steps) == 1 and own == theirs else None
    candidates = [
        *(Input("", name) for name in ("same", "whole", "to_date")),
        *(Input("", "covering", grain=grain) for grain in ("day", "month")),
    ]
    if offsets and offsets[0] < 0 and own in ("hour", "day", "month"):
        candidates.append(Input("", "trailing", 1 - offsets[0], own))
    same_as = next((c for c in candidates if _sampled(Window(c), own, theirs, zone) == found), None)
    if same_as and same_as.window in ("same", "whole"):
        description = "the same period" if same_as.window == "same" else _ALL
    elif len({len(periods) for periods in found}) == 1 and hulls:
        pieces = (list(zip(samples, each, strict=True)) for each in zip(*found, strict=True))
        description = ", and ".join(_describe(each, zone) for each in pieces)
    else:
        description = f"parts of the time {_describe(hulls, zone)}" if hulls else "none of it"
    return WindowShape(description, same_as, offsets, is_bounded)


def _samples(grain: Grain, zone: ZoneInfo) -> list[Period]:
    moments = (datetime.fromisoformat(text).replace(tzinfo=zone) for text in _SAMPLES)
    return [period_of(grain, moment, zone) for moment in moments]


def _sampled(
    window: Window, own: Grain, theirs: Grain | None, zone: ZoneInfo
) -> list[list[Period]]:
    """Return the window of each sample, widened to whole partitions of the input."""

    def widened(period: Period) -> Period:
        start, end = period.start, period.end
        return Period(
            period_of(theirs, start, zone).start if theirs and start > _EVER.start else start,
            period_of(theirs, end - TICK, zone).end if theirs and end < _EVER.end else end,
        )

    return [merge_periods(map(widened, window.periods(s, zone))) for s in _samples(own, zone)]


def _describe(pairs: list[tuple[Period, Period]], zone: ZoneInfo) -> str:
    """Say where a period lies, given each sample with the period that it reads."""
    starts = [(own.start, own.start, read.start) for own, read in pairs]
    ends = [(own.end - TICK, own.end, read.end) for own, read in pairs]
    return f"from {_describe_end(starts, 'start', zone)} to {_describe_end(ends, 'end', zone)}"


def _describe_end(
    found: list[tuple[datetime, datetime, datetime]], side: str, zone: ZoneInfo
) -> str:
    """Describe one end. Each sample gives a moment in it, its own end, and the window's."""
    if all(theirs == getattr(_EVER, side) for _, _, theirs in found):
        return f"the calendar's {side}"
    if all(theirs == own for _, own, theirs in found):
        return f"its {side}"
    for grain in GRAINS:
        if all(theirs == getattr(period_of(grain, at, zone), side) for at, _, theirs in found):
            return f"the {side} of its {grain}"
    gaps = {theirs.astimezone(zone) - own.astimezone(zone) for _, own, theirs in found}
    gap = max(gaps, key=abs)
    unit, length = ("hour", timedelta(hours=1)) if gap % timedelta(1) else ("day", timedelta(1))
    count = round(abs(gap) / length)
    distance = f"1 {unit}" if count == 1 else f"{count} {unit}s"
    if len(gaps) > 1:
        distance = f"at most {distance}"
    direction = "before" if gap.days < 0 else "after"
    return f"{distance} {direction} its {side}"
