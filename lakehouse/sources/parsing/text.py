"""A column's text, tidied as a file's text is and a typed value is not."""

from collections.abc import Sequence

import polars as pl

from lakehouse.sources.chunk import is_typed, text_of
from lakehouse.sources.parsing.exact import TYPED_TIME
from lakehouse.tables.source import Source


def tidy(text: pl.Series, nulls: Sequence[str]) -> pl.Series:
    """Strip padding, normalise no-break spaces and accents, and turn `nulls` into null."""
    text = text.str.strip_chars()
    sizes = text.str.len_bytes()
    if len(rare := (sizes != text.str.len_chars()).arg_true()):
        plain = text[rare].str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)
        text = text.scatter(rare, plain)
    return text.replace(["", *nulls], None) if nulls or sizes.min() == 0 else text


def nulls_of(name: str, source: Source) -> list[str]:
    return [*source.nulls, *source.described[name].nulls]


def split_typed(
    rows: pl.DataFrame, name: str, source: Source
) -> tuple[pl.Series, pl.Series | None]:
    """Return a column's untyped text, and any typed values. Each is null where the other is not."""
    given, typed = text_of(rows, name), is_typed(rows, name)
    if typed is None:
        return given, None
    if source.types[name] in (pl.Date, pl.Datetime):  # a number there has yet to be read as a time
        typed &= given.str.contains(TYPED_TIME).fill_null(False)
    return given.set(typed, None), given.set(~typed, None)
