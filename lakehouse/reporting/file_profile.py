"""The profile of a file that no source declares: its dialect, and a type for each column."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from msgspec import structs

from lakehouse.errors import UsageError
from lakehouse.reporting.nested_types import stated_types, type_of, with_nulls_as_text
from lakehouse.reporting.profile import ColumnProfile, Profile, describe
from lakehouse.sources.chunk import LINE, PROBLEM, TYPED, frame_of, is_typed, text_of
from lakehouse.sources.formats.inference import Notation
from lakehouse.sources.formats.limits import AmbiguousError, UnreadableError
from lakehouse.sources.formats.looks import fits
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.reader import folder_values, read_delivery
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.parsing.column_faults import AMBIGUOUS_VALUE
from lakehouse.sources.parsing.json_values import DECODER
from lakehouse.sources.parsing.numbers import TOO_LARGE, too_precise
from lakehouse.sources.parsing.text import tidy
from lakehouse.sources.parsing.times import HAS_TIME_OF_DAY
from lakehouse.sources.parsing.values import Converter
from lakehouse.storage.records import Dialect
from lakehouse.tables.source import Column, Source

_MAX_CELLS = 20_000_000
_NULL_WORDS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "-", r"\N"]
_TRUTH_WORDS = ["true", "false", "yes", "no"]
_CODE = "^0[0-9]+$|^[0-9]{16,}$|^[A-Za-z][0-9]+$|^[0-9]+[A-Za-z][0-9]*$"  # though like numbers
_MAX_PLACES = 4  # more than money has
_MAX_MISFIT_SHARE = 0.01


class EmptyFileError(UsageError):
    """A file with no rows, from which nothing can be learnt."""


def profile_file(
    path: Path, zone: ZoneInfo, given: Mapping[str, str] = {}, name: str | None = None
) -> Profile:
    """Summarise a file, inferring each column's type. Only the start of a large file is read.

    Where the file can be read in two ways, it takes the settings that keep the most rows, besides
    those given. `name` is its name as a delivery, whose folders may hold columns.
    """
    settings: dict[str, Any] = dict(given)
    file = (path, name or path.name)
    doubts: list[str] = []
    while True:
        try:
            found = _profile(file, zone, settings)
            if "header_rows" not in settings and _header_is_a_row(found):
                doubt = "its first row looks like the others, so it is taken to have no header"
                raise AmbiguousError(doubt, header_rows=0)
            settings |= _chosen(found)
            declared = {c.name: Column(str, aliases=c.delivered_as or ()) for c in found.columns}
            _read(file, declared, settings | {"totals": "keep"})  # names may show a second header
            return replace(found, settings=settings, notes=[*doubts, *found.notes])
        except UnreadableError as error:
            if not isinstance(error, AmbiguousError) or error.settings.keys() <= settings.keys():
                raise UsageError(f"{path} cannot be read: {error}.") from error
            settings |= error.settings
            doubts.append(str(error))


def _read(
    file: tuple[Path, str], columns: dict[str, Column], settings: dict[str, Any]
) -> tuple[list[pl.DataFrame], Reading]:
    reading = Reading(Names(Source("bronze.file", columns=columns, **settings)), _MAX_CELLS)
    return list(map(frame_of, read_delivery(*file, reading))), reading


def _profile(file: tuple[Path, str], zone: ZoneInfo, settings: dict[str, Any]) -> Profile:
    """Read a file with some settings and no declared columns, and summarise what comes."""
    chunks, reading = _read(file, {}, settings)
    if not chunks:
        raise EmptyFileError(f"{file[0]} has no rows to profile.")
    everything = pl.concat(chunks, how="diagonal")
    dialect = reading.dialect
    columns = []
    rows = _with_folder_values(everything.filter(pl.col(PROBLEM).is_null()), file[1])
    names = [name for name in rows.columns if not name.startswith("_")]
    stated = stated_types(file[0]) if dialect.format == "parquet" else None
    for name in names:
        has_fields = dialect.format == "json" and any(n.startswith(f"{name}.") for n in names)
        if has_fields and text_of(rows, name).is_in(["{}"]).all():
            continue  # an object where it is not null, whose fields are columns already
        if has_fields:  # an object in some records only, so it can only be text
            found, own = describe(name, rows[name].to_frame().lazy()), Dialect()
        else:
            found, own = _infer(rows, name, reading, zone)
            if found.type == "String" and dialect.format in ("json", "parquet"):
                found = replace(found, nested=_nested(rows[name].drop_nulls(), stated, zone))
        given = reading.delivered.get(name, name)
        columns.append(replace(found, delivered_as="" if given == name else given))
        dialect = _with_notation(dialect, name, own)
    unclear = everything.height - rows.height
    return Profile(everything.height, columns, unclear, reading.is_partial, dialect, reading.notes)


def _with_folder_values(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Add the columns that folders like `day=2011-03-05` give."""
    keys = {*re.findall(r"(?:^|/)([^\W_][^/=]*)=[^/]*(?=/)", name)} - {*rows.columns}
    names = Names(Source("bronze.file", columns=dict.fromkeys(sorted(keys), str)))
    return rows.with_columns(
        pl.lit(value, pl.String).alias(key) for key, value in folder_values(name, names).items()
    )


def _with_notation(dialect: Dialect, name: str, own: Dialect) -> Dialect:
    """Add how one column is written, which `own` has under the name "value"."""
    for part in ("decimal", "dates", "currencies"):
        if found := getattr(own, part):
            added = getattr(dialect, part) | {name: found["value"]}
            dialect = structs.replace(dialect, **{part: added})
    return dialect


def _chosen(found: Profile) -> dict[str, str]:
    """Return the settings for a choice that declared columns might make otherwise."""
    dialect = found.dialect or Dialect()
    if dialect.sheet and any("sheet" in note for note in found.notes):
        return {"sheet": dialect.sheet}
    if dialect.separator and len(found.columns) == 1:
        return {"separator": dialect.separator}
    has_lists = any(str(column.min).startswith("[") for column in found.columns)
    if dialect.format == "json" and (dialect.records or has_lists):
        return {"records": dialect.records or ""}
    return {}


def _header_is_a_row(found: Profile) -> bool:
    """Return whether the name of each column of numbers or times is one too."""
    typed = [c for c in found.columns if c.type not in ("String", "Boolean")]
    if not (typed and found.dialect and found.dialect.header_rows):
        return False
    names = [c.delivered_as or c.name for c in typed]
    are_rising = len(names) > 1 and names == sorted(set(names))
    if are_rising and all(re.match(r"(19|20)\d\d\b", name) for name in names):
        return False  # a column for each year or month
    return all(
        fits(name, "time" if c.type.startswith("Date") else "number")
        for name, c in zip(names, typed, strict=True)
    )


def _infer(
    rows: pl.DataFrame, name: str, reading: Reading, zone: ZoneInfo
) -> tuple[ColumnProfile, Dialect]:
    """Profile a column as the first type that a build could convert nearly all of it to."""
    typed, given = is_typed(rows, name), rows[name].alias("value")
    text = tidy(given, ())
    untyped = text if typed is None else text.filter(~typed)
    words = [word for word in _NULL_WORDS if word in untyped]
    values = text.replace(words, None).drop_nulls()
    remark = ""
    # The column is converted alone, as a build would convert one named "value".
    mark = pl.lit(None, pl.String) if typed is None else pl.when(typed).then(pl.lit('["value"]'))
    cells = pl.DataFrame([given, rows[LINE], rows[PROBLEM]]).with_columns(
        mark.alias(TYPED), _delivery=pl.lit("")
    )
    has_types = reading.dialect.format in ("json", "parquet")
    stated = reading.types.get(name, pl.String() if has_types and typed is None else None)
    for kind in _candidates(values, stated):
        source = replace(reading.source, columns={"value": kind}, nulls=words)
        notation = Notation(source)
        notation.add(cells.to_arrow())
        dialect = notation.added_to(reading.dialect)
        converter = Converter(source, zone, {"": dialect})
        converted = converter.typed(cells)
        faults, misfits = converter.faults, converted[PROBLEM].count()
        if kind.is_float():
            misfits += int((~converted["value"].is_finite()).sum())
        if AMBIGUOUS_VALUE in faults.problems:
            example, setting = faults.example("", "value"), faults.setting("value")
            remark = f"The value {example}. Set {setting}, then its type."
            break
        if len(dialect.currencies.get("value", ())) > 1:
            remark = f"It has several currencies: {', '.join(dialect.currencies['value'])}."
            break
        is_too_narrow = faults.problems & {too_precise(kind), HAS_TIME_OF_DAY, TOO_LARGE}
        if misfits <= _MAX_MISFIT_SHARE * len(values) and not is_too_narrow:
            found = describe(name, converted.lazy().select("value"))
            return replace(found, misfits=misfits, nulls=words), dialect
    as_text = describe(name, (given if has_types else text).to_frame().lazy())
    return replace(as_text, remark=remark), Dialect()


def _nested(
    texts: pl.Series, stated: dict[str, pl.DataType] | None, zone: ZoneInfo
) -> pl.DataType | None:
    """Return the type of a column of lists or maps, if a build could convert them all to it."""

    def fit(texts: pl.Series, kind: pl.DataType) -> bool:
        converter = Converter(Source("bronze.file", columns={"value": str}), zone, {})
        return not converter.nested(texts, kind)[1].count()

    def plain(values: pl.Series, are_numbers: bool) -> pl.DataType:
        distinct = values.unique()
        kinds = _candidates(distinct, None if are_numbers else pl.String())
        listed = pl.Series([json.dumps(distinct.to_list())])
        fitting = (k for k in kinds if k.is_numeric() == are_numbers and fit(listed, pl.List(k)))
        return next(fitting, pl.String())

    kind = None if stated is None else stated.get(texts.name, pl.String())
    if kind is None and texts.str.starts_with("[").all():
        with suppress(ValueError):
            kind = type_of(map(DECODER.decode, texts), plain)
    is_nested = kind is not None and kind.is_nested()
    return kind if is_nested and fit(texts, with_nulls_as_text(kind)) else None


def _candidates(values: pl.Series, stated: pl.DataType | None) -> list[pl.DataType]:
    """Return the types to try for some values, likeliest first. `stated` is the file's own."""
    times: list[pl.DataType] = [pl.Date(), pl.Datetime()]
    if stated is not None and stated != pl.String:
        return [stated]
    if values.is_empty():
        return []
    if stated:  # text stays text, unless it is all times, which JSON cannot state
        return times if values.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}").all() else []
    if values.str.to_lowercase().is_in(_TRUTH_WORDS).all():
        return [pl.Boolean()]
    # Among fractions, 1e3 is how R writes a thousand.
    is_power = (
        values.str.contains("^[0-9]e[0-9]+$") & values.str.contains(r"^[0-9]+\.[0-9]+$").any()
    )
    if (values.str.contains(_CODE) & ~is_power).any() or values.str.contains(r"^\+[0-9]+$").all():
        return []
    decimals = [pl.Decimal(18, places) for places in range(2, _MAX_PLACES + 1)]
    looks_like_time = values.str.contains("[0-9][-/:][0-9]|[A-Za-z]{3}|[.].*[.]").mean()
    has_cents = values.str.contains(r"[.,][0-9]{2}$").any()  # 50.00 may be 50.25 next time
    numbers = [*([] if has_cents else [pl.Int64()]), *decimals, pl.Float64()]
    return [*times, *numbers] if looks_like_time == 1 else [*numbers, *times]
