"""The functions of a time that keep its order, so that limits pass through them both ways."""

import re
from collections.abc import Iterable, Iterator, Set
from datetime import date
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import available_timezones

from lakehouse.engine.compile.windows.limits import DATE, INSTANT, TIMES, WALL, Value, both_sides
from lakehouse.tables.spans import DAY, TICKS, UNITS, Move, Moves

CLOCK_CHANGE = 2 * TICKS["hour"]  # the most by which summer time moves the clocks
# The parts of a time that together name a period, shortest first.
_PERIODS = (
    ({"year", "month", "day"}, "day"),
    ({"year", "dayofyear"}, "day"),
    ({"isoyear", "week"}, "week"),
    ({"yearweek"}, "week"),
    ({"year", "month"}, "month"),
    ({"year", "quarter"}, "quarter"),
    ({"year"}, "year"),
)
_PARTS = {
    **{name: name for names, _ in _PERIODS for name in names},
    "monthname": "month",
    "dayofmonth": "day",
    "weekofyear": "week",
}
# Other fields of a format, such as %-d, have no fixed width, so two periods could read the same.
_FIELDS = {
    "%Y": "year",
    "%m": "month",
    "%b": "month",
    "%B": "month",
    "%d": "day",
    "%j": "dayofyear",
    "%G": "isoyear",
    "%V": "week",
    "%H": "",
    "%M": "",
    "%W": "",
    "%U": "",
    "%a": "",
}
_DATE_TEXTS = ("day %Y-%m-%d", "month %Y-%m-01")  # labels that can be cast back
_zones = cache(available_timezones)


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
        case "time_bucket", [Interval() as width, Value() as time, setting]:
            is_constant = isinstance(setting, str | date | Interval)  # a zone, origin or offset
            return _any_bucket(time, width) if is_constant and not _has_months(setting) else None
        case "timezone", [str(zone), Value() as time] if zone in _zones():
            return _local(time, zone) if time.type == INSTANT else _instant(time, zone)
        case "last_day", [Value() as time] if month := truncate(cast(time, DATE), "month"):
            return cast(shift(month, Interval(months=1, days=-1)), DATE)
        case _, [Value() as time] if name in _PARTS:
            return _part(time, name)
        case "make_date", [Value(part_of=("year", time)), Value() as month, day]:
            return _date_of_parts(time, month, day)
        case "strftime", [Value() as time, str(form)] | [str(form), Value() as time]:
            parts = {_FIELDS.get(each) for each in re.findall("%.?", form)}
            period = None if None in parts else _period_named_by(parts)
            return _label(time, period, form) if period else None
    return None


def cast(time: Value | None, to: str) -> Value | None:
    """Return a time as another type of time."""
    if time and time.type in _DATE_TEXTS and to == DATE:
        time = _derive(time, WALL, (), ())
    if time is None or time.type not in TIMES or to not in TIMES:
        return None
    if time.type == to:
        return time
    if to == INSTANT:
        return _instant(time)
    wall = _local(time) if time.type == INSTANT else _derive(time, WALL, (), ())
    if to == WALL:
        return wall
    return _derive(wall, DATE, (("truncate", "day"),), (("untruncate", "day"),))


def shift(time: Value, amount: object) -> Value | None:
    """Return a time plus an interval, or a date plus a number of days."""
    if isinstance(amount, int) and time.type == DATE:
        return _add(time, "add", amount * DAY)
    if not isinstance(amount, Interval):
        return None
    if time.type == INSTANT and not (amount.months or amount.days):
        return _add(time, "add", amount.micros)
    if time.type == INSTANT and sum(map(bool, amount)) > 1:  # the order of its parts matters
        moved = _add(time, "add", amount.days * DAY + amount.micros)
        return None if amount.months else near(moved, ("widen", CLOCK_CHANGE))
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


def near(time: Value, widening: Move) -> Value:
    """Return some time close to another. Each is new, since no two are known to be equal."""
    result = Value(time.text, time.type, time.origin, time.is_required)
    time.rules += both_sides(time, result, (widening,))
    result.rules += both_sides(result, time, (widening,))
    return result


def periods_named(keys: Iterable[Value]) -> Iterator[Value]:
    """Yield the periods that are equal wherever some values are, as a year and month give one."""
    parts = [key.part_of for key in keys if key.part_of]
    for time in dict.fromkeys(time for _, time in parts):
        unit = _period_named_by({name for name, of in parts if of is time})
        if unit and (start := truncate(time, unit)):
            yield start


def _period_named_by(parts: Set[str | None]) -> str | None:
    return next((unit for names, unit in _PERIODS if names <= parts), None)


def _part(time: Value, name: str) -> Value | None:
    """Return a time's year, month or the like. Only one that names a period takes limits."""
    if (wall := cast(time, WALL)) is None:
        return None
    unit, text = _period_named_by({name}), f"{name}({time.text})"
    found = (unit and _label(wall, unit, name)) or Value(text, name, time.origin)
    found.text, found.part_of = text, (_PARTS[name], wall)
    return found


def _date_of_parts(time: Value, month: Value, day: object) -> Value | None:
    """Return the date that has a time's year, with its month and either its day or the first."""
    if month.part_of != ("month", time):
        return None
    if isinstance(day, Value) and day.part_of == ("day", time):
        return cast(time, DATE)
    return cast(truncate(time, "month"), DATE) if day == 1 else None


def _label(time: Value, unit: str, form: str) -> Value | None:
    """Return a stand-in for a period's name or number. It compares only with its own kind."""
    start = truncate(cast(time, WALL), unit)
    return start and _derive(start, f"{unit} {form}", (), ())


def _bucket(time: Value, width: Interval) -> Value | None:
    length = width.days * DAY + width.micros
    if length > 0 and not width.months and time.type in TIMES:
        start = _truncated(time if time.type == INSTANT else cast(time, WALL) or time, length)
        return cast(start, time.type)
    unit = {1: "month", 3: "quarter", 12: "year"}.get(width.months)
    if unit and not length and time.type != INSTANT:
        return cast(truncate(time, unit), time.type)
    return _any_bucket(time, width)


def _any_bucket(time: Value, width: Interval) -> Value | None:
    """Return the start of a bucket whose edges are not known: up to its width before the time."""
    length = (width.months * 31 + width.days) * DAY + width.micros
    if time.type not in TIMES or length <= 0:
        return None
    exact = time if time.type == INSTANT else cast(time, WALL) or time
    slack = length // 2 + 1 + (CLOCK_CHANGE if time.type == INSTANT else 0)
    return cast(near(_add(exact, "add", -(length // 2)), ("widen", slack)), time.type)


def _has_months(setting: object) -> bool:
    return isinstance(setting, Interval) and bool(setting.months)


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
