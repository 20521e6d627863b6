"""What the readers share: rows of text, and gathering them into chunks."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time

import polars as pl

from lakehouse.sources.formats.limits import MIB, check_columns
from lakehouse.sources.formats.naming import LINE, PROBLEM, TEXT, Names
from lakehouse.sources.formats.text import storable

_CHUNK_CELLS = 1_000_000
_CHUNK_CHARACTERS = 32 * MIB

Row = dict[str, str | int | None]


@dataclass
class Reading:
    """One delivery being read, and what is learnt of it on the way."""

    names: Names
    notes: list[str] = field(default_factory=list)
    # How far a point can be taken for a decimal point: "always", "usually" or "unsure".
    point: str = "always"


def rejected(line: int, problem: str, text: str) -> Row:
    """Return a row that keeps only its raw text and its problem."""
    return {LINE: line, PROBLEM: f"row: {problem}", TEXT: storable(text)}


def chunks(rows: Iterable[Row | None], columns: Iterable[str] = ()) -> Iterator[pl.DataFrame]:
    """Gather rows into frames. A column is kept even if it first shows in the last row."""
    seen = dict.fromkeys([*columns, PROBLEM])
    waiting: list[Row] = []
    characters = 0
    for row in rows:
        if row is None:
            continue
        if not row.keys() <= seen.keys():
            seen |= dict.fromkeys(row)
            check_columns(len(seen.keys() - {LINE, PROBLEM, TEXT}))
        waiting.append(row)
        characters += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(waiting) * len(seen) >= _CHUNK_CELLS or characters >= _CHUNK_CHARACTERS:
            yield _frame(waiting, seen)
            waiting, characters = [], 0
    if waiting:
        yield _frame(waiting, seen)


def _frame(rows: list[Row], columns: Iterable[str]) -> pl.DataFrame:
    schema = {name: pl.Int64 if name == LINE else pl.String for name in columns}
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in schema}, schema)


def with_line_numbers(rows: pl.DataFrame, first: int) -> pl.DataFrame:
    """Return the rows as a chunk with no problems, with one line each from `first` on."""
    lines = pl.int_range(first, first + rows.height)
    return rows.with_columns(lines.alias(LINE), pl.lit(None, pl.String).alias(PROBLEM))


def as_text(value: object) -> str | None:
    """Return a typed value as text that reads back as the same value."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=as_text, ensure_ascii=False)
    return str(value)


def typed_number(text: str, names: Names) -> str:
    """Rewrite a typed number's text with the decimal mark that the source declares."""
    return text.replace(".", ",") if names.source.decimal == "," else text
