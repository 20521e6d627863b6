"""The functions of a time that keep its order, so that limits pass through them both ways."""

from typing import Any, NamedTuple
from zoneinfo import available_timezones

from lakehouse.engine.compile.windows.limits import Value, both_sides
from lakehouse.tables.spans import DAY, UNITS, Moves

DATE, WALL, INSTANT = "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"
TIMES = (DATE, WALL, INSTANT)
# Functions and formats that give a label for each period, which is equal only within that period.
_LABELS = {"year": "year", "yearweek": "week"}
_FORMATS = {
    **dict.fromkeys(["%Y-%m-%d", "%Y%m%d"], "day"),
    **dict.fromkeys(["%G-%V", "%G-W%V"], "week"),
    **dict.fromkeys(["%Y-%m", "%Y%m", "%Y-%m-01"], "month"),
    "%Y": "year",
}


class Interval(NamedTuple):
    months: int = 0
    days: int = 0
    micros: int = 0

    def __neg__(self) -> "Interval":
        return Interval(-self.months, -self.days, -self.micros)


def call(name: str, arguments: list[Any], *, keeps_hours_apart: bool) -> Value | None:
    """Return the result of a function on a time and constants, or None if it is not known."""
    match name, arguments:
        case ("+", [Value() as time, amount]) | ("+", [amount, Value() as time]):
            return shift(time, amount)
        case "-", [Value() as time, int() | Interval() as amount]:
            return shift(time, -amount)
        case "date_trunc" | "datetrunc", [str(unit), Value() as time]:
            return truncate(time, unit.lower().removesuffix("s"), keeps_hours_apart)
        case "time_bucket", [Interval() as width, Value() as time]:
            return _bucket(time, width)
        case "timezone", [str(zone), Value() as time] if zone in available_timezones():
            return _local(time, zone) if time.type == INSTANT else _instant(time, zone)
        case "last_day", [Value() as time] if month := truncate(cast(time, DATE), "month"):
            return cast(shift(month, Interval(months=1, days=-1)), DATE)
        case _, [Value() as time] if name in _LABELS:
            return label(time, _LABELS[name])
        case ("strftime", [Value() as time, str(form)]) | (
            "strftime",
            [str(form), Value() as time],
        ):
            return label(time, _FORMATS[form], form) if form in _FORMATS else None
    return None


def cast(time: Value | None, to: str) -> Value | None:
    """Return a time as another type of time."""
    if time is None or time.type not in TIMES or to not in TIMES:
        return None
    if time.type == to:
        return time
    if to == INSTANT:
        return _instant(time)
    wall = _local(time) if time.type == INSTANT else _derive(time, WALL, (), ())
    return (
        wall
        if to == WALL
        else _derive(wall, DATE, (("truncate", "day"),), (("untruncate", "day"),))
    )


def shift(time: Value, amount: object) -> Value | None:
    """Return a time plus an interval, or a date plus a number of days."""
    if isinstance(amount, int) and time.type == DATE:
        return _add(time, "add", amount * DAY)
    if not isinstance(amount, Interval):
        return None
    if time.type == INSTANT and not (amount.months or amount.days):
        return _add(time, "add", amount.micros)
    if time.type == INSTANT and sum(map(bool, amount)) > 1:  # the order of its parts matters
        return None
    if (wall := cast(time, WALL)) is None:
        return None
    moved = _add(_add(wall, "months", amount.months), "add", amount.days * DAY + amount.micros)
    return _instant(moved) if time.type == INSTANT else moved


def truncate(time: Value | None, unit: str, keeps_hours_apart: bool = False) -> Value | None:
    """Return the start of the unit that a time falls in."""
    if time is None or time.type not in TIMES or unit not in UNITS:
        return None
    if time.type == INSTANT and keeps_hours_apart and unit in ("hour", "minute"):
        return _truncated(time, unit)
    start = _truncated(cast(time, WALL) or time, unit)
    return _instant(start) if time.type == INSTANT else start


def label(time: Value, unit: str, form: str = "") -> Value | None:
    """Return a stand-in for a period's name or number. It compares only with its own kind."""
    start = truncate(cast(time, WALL), unit)
    return start and _derive(start, f"{unit} {form}", (), ())


def _bucket(time: Value, width: Interval) -> Value | None:
    if width.months or time.type not in TIMES or (length := width.days * DAY + width.micros) <= 0:
        unit = {1: "month", 3: "quarter", 12: "year"}.get(width.months, "")
        return (
            None
            if time.type == INSTANT or any(width[1:])
            else cast(truncate(time, unit), time.type)
        )
    start = _truncated(time if time.type == INSTANT else cast(time, WALL) or time, length)
    return cast(start, time.type)


def _truncated(time: Value, unit: str | int) -> Value:
    return _derive(time, time.type, (("truncate", unit),), (("untruncate", unit),))


def _add(time: Value, move: str, amount: int) -> Value:
    return _derive(time, time.type, ((move, amount),), ((move, -amount),)) if amount else time


def _local(time: Value, zone: str = "") -> Value:
    return _derive(time, WALL, (("local", zone),), (("instant", zone),))


def _instant(time: Value, zone: str = "") -> Value:
    return _derive(time, INSTANT, (("instant", zone),), (("local", zone),))


def _derive(time: Value, type: str, forward: Moves, back: Moves) -> Value:
    """Return a function of a time, given how to move a limit through it and back."""
    if (type, forward) not in time.derived:
        result = time.derived[type, forward] = Value(time.text, type, time.origin, time.is_required)
        time.rules += both_sides(time, result, forward)
        result.rules += both_sides(result, time, back)
    return time.derived[type, forward]
