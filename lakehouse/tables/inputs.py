"""How far into another table a query may look."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Protocol
from zoneinfo import ZoneInfo

from lakehouse.errors import DeclarationError
from lakehouse.tables.faults import makes_declaration
from lakehouse.tables.partitioning import GRAINS, Grain, Period, midnight, period_of

InputWindow = Literal["same", "trailing", "covering", "to_date", "whole", "as_known", "previous"]


class Named(Protocol):
    """A table or a source, for modules that cannot import those."""

    @property
    def name(self) -> str: ...


def name_of(table: Named | str) -> str:
    return str(getattr(table, "name", table))


@dataclass(frozen=True)
class Input:
    """A table that a query reads, and the window of it that each partition sees."""

    table: Named | str
    window: InputWindow = "same"
    count: int = 1
    grain: Grain = "day"
    assume: bool = False  # show each partition exactly this window, whatever its SQL needs

    @property
    def name(self) -> str:
        return name_of(self.table)

    def period(self, own: Period, zone: ZoneInfo) -> Period:
        """Return the period of the input that a partition with the period `own` reads."""
        match self.window:
            case "same":
                return own
            case "whole":
                return Period()
            case "to_date" | "as_known":
                return Period(end=own.end)
            case "previous":
                return period_of(self.grain, own.start - timedelta(microseconds=1), zone)
            case "covering":
                last = period_of(self.grain, own.end - timedelta(microseconds=1), zone)
                return Period(period_of(self.grain, own.start, zone).start, last.end)
            case "trailing":
                return Period(min(own.start, self._trailing(own, zone).start), own.end)

    def _trailing(self, own: Period, zone: ZoneInfo) -> Period:
        last = period_of(self.grain, own.end - timedelta(microseconds=1), zone)
        back = self.count - 1
        if self.grain == "hour":
            return Period(last.start - timedelta(hours=back), last.end)
        day = last.start.astimezone(zone).date()
        if self.grain == "day":
            return Period(midnight(day - timedelta(days=back), zone), last.end)
        year, month = divmod(day.year * 12 + day.month - 1 - back, 12)
        return Period(midnight(day.replace(year, month + 1), zone), last.end)


@makes_declaration
def trailing(
    table: Named | str, *, hours: int = 0, days: int = 0, months: int = 0, assume: bool = False
) -> Input:
    """Read a window that ends with the partition being built: `days=7` is it and the six before.

    SQL that needs more is shown more. With `assume`, here and in the other windows, it is not.
    """
    lengths: dict[Grain, int] = {"hour": hours, "day": days, "month": months}
    given = {grain: count for grain, count in lengths.items() if count}
    if len(given) != 1 or not all(isinstance(n, int) and n > 0 for n in given.values()):
        problem = "give one of hours, days or months, as a whole number above zero."
        raise DeclarationError(f"trailing({name_of(table)})", problem)
    ((grain, count),) = given.items()
    return Input(table, "trailing", count, grain, assume)


@makes_declaration
def covering(table: Named | str, period: Grain, *, assume: bool = False) -> Input:
    """Read the whole day, week, month, quarter or year that the partition being built falls in."""
    if period not in GRAINS:
        problem = f"give one of {', '.join(map(repr, GRAINS))}."
        raise DeclarationError(f"covering({name_of(table)})", problem, value=period)
    return Input(table, "covering", grain=period, assume=assume)


def to_date(table: Named | str, *, assume: bool = False) -> Input:
    """Read everything up to the end of the partition being built."""
    return Input(table, "to_date", assume=assume)


def whole(table: Named | str, *, assume: bool = False) -> Input:
    """Read the whole table. Any change to it makes every partition stale."""
    return Input(table, "whole", assume=assume)


def as_known(table: Named | str) -> Input:
    """Read a table with history as it was known at each moment, for a point-in-time join.

    The query gets one row for each time that what was known of a key changed, with that time in
    `known_from`. Join on the key and `event_time >= known_from` with an ASOF join.
    """
    return Input(table, "as_known")


def previous() -> Input:
    """Read the table's own partition before the one being built, such as yesterday's stock level.

    SQL finds it under the table's own name. The calendar's first partition gets no rows.
    """
    return Input("", "previous")
