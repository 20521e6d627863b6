"""Turning bronze's text into typed values. A value that does not fit is named, never bent."""

from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.sources.reader import PROBLEM
from lakehouse.tables.source import Source

_CLOCK = r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?$"


def typed(rows: pl.DataFrame, source: Source, zone: ZoneInfo) -> pl.DataFrame:
    """The declared columns with their types. `_problem` names those that do not convert."""
    values, problems = [], []
    for name, kind in source.types.items():
        text = rows[name].str.strip_chars().replace(["", *source.nulls], None)
        value = _convert(text, kind, zone)
        values.append(value.alias(name))
        failed = text.is_not_null() & value.is_null()
        if failed.any():
            problems.append(pl.when(failed).then(pl.lit(f"{name}: is not {_described(kind)}")))
    found = pl.concat_str(problems, separator="; ", ignore_nulls=True) if problems else pl.lit("")
    return rows.with_columns(*values, pl.coalesce(PROBLEM, found.replace("", None)))


def _convert(text: pl.Series, kind: pl.DataType, zone: ZoneInfo) -> pl.Series:
    if kind.is_integer():
        return text.str.replace(r"\.0*$", "").cast(kind, strict=False)
    if isinstance(kind, pl.Decimal):
        exact = text.str.contains(rf"^[+-]?\d*(\.\d{{0,{kind.scale}}}0*)?$")
        return pl.select(pl.when(exact).then(text.cast(kind, strict=False))).to_series()
    if kind.is_float():
        number = text.cast(kind, strict=False)
        return pl.select(pl.when(number.is_finite()).then(number)).to_series()
    if kind == pl.Boolean:
        words = {"true": True, "false": False, "1": True, "0": False}
        return text.str.to_lowercase().replace_strict(words, default=None, return_dtype=kind)
    if kind == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if kind == pl.Datetime:
        return _instants(text, zone)
    return text


def _instants(text: pl.Series, zone: ZoneInfo) -> pl.Series:
    distinct = text.drop_nulls().unique()
    parts = distinct.str.extract_groups(_CLOCK).struct.unnest()
    clock = pl.concat_str("1", pl.lit(" "), "2", pl.col("3").fill_null(":00"))
    local = clock.str.to_datetime("%F %T%.f", time_unit="us", strict=False).dt.replace_time_zone(
        zone.key, ambiguous="earliest", non_existent="null"
    )
    stated = pl.concat_str(clock, "4").str.to_datetime("%F %T%.f%#z", time_unit="us", strict=False)
    instants = parts.select(
        pl.when(pl.col("4").is_null()).then(local).otherwise(stated.dt.convert_time_zone(zone.key))
    ).to_series()
    return text.replace_strict(distinct, instants, default=None, return_dtype=instants.dtype)


def _described(kind: pl.DataType) -> str:
    if isinstance(kind, pl.Decimal):
        return f"a number with at most {kind.scale} decimal places"
    if kind.is_integer():
        return "a whole number"
    return "a number" if kind.is_float() else f"a {str(kind.base_type()).lower()}"
