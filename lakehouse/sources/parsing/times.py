"""Parsing dates and times as people and programs write them.

Each is first brought to one plain form: `2011-03-05 14:30:00.5`, then any offset as `+0100`.
"""

import re
from datetime import UTC, datetime, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from lakehouse.tables.languages import english_names

HAS_TIME_OF_DAY = "has a time of day, which a date cannot hold"

_PLAIN = "%F %T%.f"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": "9"} | {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, None)
}
_YEAR = "[0-9]{4}|[0-9]{2}"
_DATES = [
    r"(?<y1>[0-9]{4})[-/.](?<m1>[0-9]{1,2})[-/.](?<d1>[0-9]{1,2})",
    r"(?<y2>(?:19|20)[0-9]{2})(?<m2>[0-9]{2})(?<d2>[0-9]{2})",
    rf"(?<d3>[0-9]{{1,2}})\. ?(?<m3>[0-9]{{1,2}})\. ?(?<y3>{_YEAR})",  # with dots, the day is first
    rf"(?<d4>[0-9]{{1,2}})(?:st|nd|rd|th|\.)?[- /]?(?<m4>[a-z]+)\.?,?[- /]?(?<y4>{_YEAR})",
    r"(?<m5>[a-z]+)\.? (?<d5>[0-9]{1,2})(?:st|nd|rd|th)?,? (?<y5>[0-9]{4})",
    rf"(?<a>[0-9]{{1,2}})[-/](?<b>[0-9]{{1,2}})[-/](?<y6>{_YEAR})",
]
_CLOCK = (
    r"(?:(?:t|,? +|_)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}))?"
    r"|t?(?<hour2>[0-9]{2})(?<minute2>[0-9]{2})(?<second2>[0-9]{2})?)"
    r"(?:[.,](?<fraction>[0-9]+))? ?(?<half>am|pm)?"
    r" ?(?<utc>z|utc|gmt)?(?:(?<shift>[-+][0-9]{2}):?(?<shift_minutes>[0-9]{2})?)?"
)
_WRITTEN = rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{'|'.join(_DATES)})(?:{_CLOCK})?$"

COMPACT_HOUR = r"^(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]t?[0-2][0-9]$"
_COMPACT_FRACTION = r"^((?:19|20)[0-9]{12})([0-9]{2,6})$"
# Other ways to write a time in ten digits, which an epoch time could be mistaken for.
_TEN_DIGITS = ("%y%m%d%H%M", "%d%m%Y%H", "%m%d%Y%H")
_ZONE_NAME = r"\b([A-Z][A-Za-z]+(?:/[-+\w]+)+|[A-Z]{3,5})\b|[0-9](Z)$"
_MICROSECONDS = {"epoch_s": 10**6, "epoch_ms": 10**3, "epoch_us": 1, "epoch_ns": 1e-3}
# Ranges that no other way of numbering a time falls in: about 1985 to 2096.
_RANGES = {
    "excel": (31_000, 72_000),
    **{name: (5e14 / scale, 4e15 / scale) for name, scale in _MICROSECONDS.items()},
}


def readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return each time in plain form twice: read with the day first, and with the month first."""
    tidy = text.str.to_lowercase().str.replace_all("[\u00a0\u202f]", " ")
    tidy = tidy.str.replace(COMPACT_HOUR, "${0}00").str.replace(_COMPACT_FRACTION, "$1.$2")
    parts = tidy.str.extract_groups(_WRITTEN).struct.unnest()
    written = pl.coalesce("y1", "y2", "y3", "y4", "y5", "y6")
    century = pl.when(written.str.len_bytes() == 4).then(pl.lit("")).when(written < "69")
    year = century.then(pl.lit("20")).otherwise(pl.lit("19")) + written
    named = pl.coalesce("m4", "m5").replace_strict(_MONTH_NUMBERS, default=None)

    def plain(day: str, month: str) -> pl.Series:
        fields = [pl.coalesce("m1", "m2", "m3", named, month), pl.coalesce("^d[1-5]$", day)]
        date = pl.concat_str(year, *(field.str.zfill(2) for field in fields), separator="-")
        moment = pl.concat_str(date, _clock(), separator=" ")
        is_real = moment.str.to_datetime(_PLAIN, strict=False).is_not_null()
        return parts.select(pl.when(is_real).then(moment + _offset())).to_series()

    day_first = plain("a", "b")
    return day_first, day_first if parts["a"].null_count() == parts.height else plain("b", "a")


def _clock() -> pl.Expr:
    hour, half = pl.coalesce("hour", "hour2", pl.lit("0")).cast(pl.Int32), pl.col("half")
    afternoon = pl.when(hour.is_between(1, 12)).then(hour % 12 + (half == "pm") * 12)
    hours = pl.when(half.is_null()).then(hour).otherwise(afternoon).cast(pl.String).str.zfill(2)
    minutes = pl.coalesce("minute", "minute2", pl.lit("00"))
    seconds = pl.coalesce("second", "second2", pl.lit("00"))
    fraction = ("." + pl.col("fraction").str.head(6)).fill_null("")
    # `14:30.5` might be half a minute or half a second.
    is_clear = pl.col("fraction").is_null() | pl.coalesce("second", "second2").is_not_null()
    return pl.when(is_clear).then(pl.concat_str(hours, minutes, seconds, separator=":") + fraction)


def _offset() -> pl.Expr:
    shift = pl.col("shift") + pl.col("shift_minutes").fill_null("00")
    utc = pl.when(pl.col("utc").is_not_null()).then(pl.lit("+0000"))
    return pl.coalesce(shift, utc, pl.lit(""))


def numbered(text: pl.Series, scheme: str | None) -> pl.Series:
    """Return epoch times or Excel's day numbers in plain form. With no scheme, size decides."""
    number = pl.col("text").str.replace(",", ".").cast(pl.Float64, strict=False)
    exact = pl.col("text").cast(pl.Int64, strict=False)
    days = ((number - 25_569) * 86_400).round(2)  # a day number is good to a few milliseconds
    found = {"excel": _from_microseconds(days * 10**6)}
    for name, scale in _MICROSECONDS.items():
        whole = exact // 1000 if scale < 1 else exact.cast(pl.Int128) * int(scale)
        counts = (count.cast(pl.Int64, strict=False) for count in (whole, (number * scale).round()))
        found[name] = _from_microseconds(pl.coalesce(counts)) + "+0000"
    if scheme is None:
        by_size = (pl.when(number.is_between(*_RANGES[name])).then(found[name]) for name in found)
        return text.to_frame("text").select(pl.coalesce(by_size)).to_series()
    return text.to_frame("text").select(found[scheme]).to_series()


def _from_microseconds(count: pl.Expr) -> pl.Expr:
    count = count.round().cast(pl.Int64, strict=False)
    sane = pl.when(count.is_between(-3 * 10**16, 25 * 10**16)).then(count)  # years 1019 to 9892
    return sane.cast(pl.Datetime("us")).dt.to_string(_PLAIN)


def could_be_written(digits: pl.Series) -> bool:
    """Return whether some epoch times all fit one way of writing a date and hour in digits."""
    if digits.is_empty() or not digits.str.contains("^[0-9]{10}$").all():
        return False
    padded = (
        ((digits, form) if "%M" in form else (digits + "00", f"{form}%M")) for form in _TEN_DIGITS
    )
    years = (text.str.to_datetime(form, strict=False).dt.year() for text, form in padded)
    return any(found.is_between(1990, 2060).fill_null(False).all() for found in years)


def in_english(text: pl.Series, language: str) -> pl.Series:
    """Translate the names of months and weekdays."""
    names = english_names(language)
    listed = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    name = re.compile(rf"(?<![^\W\d])({listed})(?![^\W\d])", re.IGNORECASE)
    found = [each and name.sub(lambda m: names.get(m[0].lower(), m[0]), each) for each in text]
    return pl.Series(found, dtype=pl.String)


def states_zone(codes: str) -> bool:
    """Return whether strptime codes have a zone that strptime itself would drop."""
    has_offset = re.search("%[:#]*z", codes)
    return not has_offset and bool(re.search(r"%[Zs]|(?<!%)(Z|[A-Z]{3,5}|[-+]\d\d:?\d\d)$", codes))


def formatted(text: pl.Series, codes: str, zone: ZoneInfo) -> pl.Series:
    """Return times that follow strptime codes in plain form. An unknown zone gives null."""
    is_zoned = states_zone(codes)
    codes = codes.replace(".%f", "%.f").replace("%b", "%B").replace("%a", "%A")
    codes = re.sub(r"(?<=[^-+])[-+]\d\d:?\d\d$", "%z", codes)  # an offset that is written out

    def parsed(codes: str) -> pl.Series:
        return text.str.to_datetime(codes, time_unit="us", strict=False)

    if re.search("%[:#]*z", codes):
        return parsed(codes).dt.to_string(f"{_PLAIN}%z")
    if "%s" in codes or not is_zoned:
        return parsed(codes).dt.to_string(f"{_PLAIN}+0000" if is_zoned else _PLAIN)
    groups = text.str.extract_groups(rf".*(?:{_ZONE_NAME})").struct.unnest()
    names = groups.select(pl.coalesce(pl.all())).to_series()
    found = pl.Series([None] * len(text), dtype=pl.String)
    for name in names.unique().drop_nulls():
        if known := _zone_named(name, zone):
            wall = parsed(codes.replace("%Z", name))
            moments = [
                m and m.replace(tzinfo=known).strftime("%Y-%m-%d %H:%M:%S.%f%z") for m in wall
            ]
            found = found.fill_null(pl.Series(moments, dtype=pl.String))
    return found


def _zone_named(name: str, own: ZoneInfo) -> tzinfo | None:
    """Return a zone by name. An abbreviation can mean several, so only the project's are known."""
    if name in ("Z", "UTC", "GMT"):
        return UTC
    if "/" in name:
        return ZoneInfo(name) if name in available_timezones() else None
    seasons = (datetime(2020, month, 1, tzinfo=own) for month in (1, 7))
    offset = next((each.utcoffset() for each in seasons if each.tzname() == name), None)
    return None if offset is None else timezone(offset)


def convert(plain: pl.Series, kind: pl.DataType, zone: ZoneInfo) -> pl.DataFrame:
    """Cast plain times to a type. Return a frame with each one's `value` or `problem`."""
    text = pl.col("text")
    local = text.str.to_datetime(_PLAIN, time_unit="us", strict=False)
    stated = text.str.to_datetime(f"{_PLAIN}%z", time_unit="us", strict=False, time_zone="UTC")
    if kind == pl.Date:
        is_midnight = text.str.contains(r" 00:00:00(\.0+)?([-+]|$)")
        day = text.str.head(10).str.to_date("%F", strict=False)
        value: pl.Expr = pl.when(is_midnight).then(day)
        absent, unfit = "is not a date", HAS_TIME_OF_DAY
    else:
        in_zone = local.dt.replace_time_zone(zone.key, ambiguous="earliest", non_existent="null")
        value = pl.coalesce(in_zone, stated.dt.convert_time_zone(zone.key))
        absent, unfit = "is not a date and time", f"is a time that never happened in {zone.key}"
    problem = pl.when(text.is_null()).then(pl.lit(absent)).when(value.is_null()).then(pl.lit(unfit))
    return plain.to_frame("text").select(value=value, problem=problem)
