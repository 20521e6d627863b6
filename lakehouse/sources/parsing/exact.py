"""Converting values that have one form only: those that came with a type, and the rarer types."""

from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.sources.parsing import numbers, times

TYPED_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9.]+([-+][0-9:]+)?)?$"

_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?$"
FLOAT = f"{_NUMBER}|^(NaN|-?Infinity)$"
_DURATION = (
    r"^(?:(?<days>-?[0-9]{1,8}) days?,? ?)?"
    r"(?:(?<sign>-)?(?<h>[0-9]{1,9}):(?<m>[0-5][0-9])(?::(?<s>[0-5][0-9])(?:\.(?<f>[0-9]+))?)?)?$"
)


def convert(text: pl.Series, kind: pl.DataType, zone: ZoneInfo) -> pl.DataFrame:
    """Return a frame with each text's `value` or `problem`."""
    if kind in (pl.Date, pl.Datetime):
        plain = text.str.replace("T", " ").str.replace("^.{10}$", "$0 00:00:00")
        if plain.str.slice(-3, 1).is_in(["+", "-"]).any():  # PostgreSQL writes +01 for +01:00
            plain = plain.str.replace("[-+][0-9]{2}$", "${0}00")
        found = times.convert(plain, kind, zone)
    elif kind.is_integer() and (value := text.cast(kind, strict=False)).count() == text.count():
        found = _or_problem(value, "")  # none failed
    elif kind.is_float():  # a query may want to see NaN, which its table then refuses
        value = text.cast(kind, strict=False)
        overflows = value.is_infinite() & text.str.contains("[0-9]")
        found = _or_problem(value.set(overflows, None), "is not a number that its type can hold")
    elif kind.is_numeric():
        found = numbers.convert(text.set(~text.str.contains(_NUMBER), None), kind)
    elif kind == pl.Boolean:
        value = text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=kind)
        found = _or_problem(value, "is not true or false")
    elif kind == pl.Binary:
        value = text.str.replace(r"^(\\x|0x)", "").str.decode("hex", strict=False)
        found = _or_problem(value, "is not hexadecimal")
    elif kind == pl.Time:
        plain, _ = times.readings("2000-01-01 " + text)
        value = plain.str.slice(11).str.to_time("%T%.f", strict=False)
        found = _or_problem(value, "is not a time of day")
    else:
        found = _or_problem(_durations(text), "is not a fixed length of time. Declare it as str")
    return found.with_columns(problem=pl.when(text.is_not_null()).then("problem"))


def _or_problem(value: pl.Series, problem: str) -> pl.DataFrame:
    failed = pl.when(pl.col("value").is_null()).then(pl.lit(problem))
    return value.to_frame("value").with_columns(problem=failed)


def _durations(text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(_DURATION).struct.unnest()
    days, hours, minutes, seconds = (
        pl.col(n).cast(pl.Int64).fill_null(0) for n in ("days", *"hms")
    )
    fraction = pl.col("f").str.head(6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    clock = ((hours * 60 + minutes) * 60 + seconds) * 10**6 + fraction
    total = days * 86_400 * 10**6 + pl.when(pl.col("sign") == "-").then(-clock).otherwise(clock)
    value = pl.when(pl.coalesce("days", "h").is_not_null()).then(total)
    return parts.select(value.cast(pl.Duration("us"))).to_series()
