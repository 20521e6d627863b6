"""What the readers share: rows of text, and gathering them into chunks."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from typing import Any

import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from lakehouse.sources.chunk import ADDED, LINE, PROBLEM, TEXT
from lakehouse.sources.formats.blocks import BlockParser
from lakehouse.sources.formats.limits import MIB, check_columns
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.formats.text import storable
from lakehouse.storage.records import Dialect
from lakehouse.tables.source import Source

_CHUNK_CELLS = 1_000_000
_CHUNK_CHARACTERS = 32 * MIB
STRING = pa.large_string()  # as Polars gives its text

Row = dict[str, str | int | None]


@dataclass
class Reading:
    """One delivery being read, and what is learnt of it on the way."""

    names: Names
    max_cells: float = math.inf  # to read only the start of a large file
    parser: BlockParser = field(default_factory=BlockParser)  # which deliveries may share
    held: int = 0  # the bytes that were read to find the header
    is_partial: bool = False  # it has more than `max_cells`
    dialect: Dialect = field(default_factory=Dialect)
    notes: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # lines that are not rows, by kind
    delivered: dict[str, str] = field(default_factory=dict)  # each column's name in the file
    types: dict[str, pl.DataType] = field(default_factory=dict)  # that the file states

    @property
    def source(self) -> Source:
        return self.names.source

    def learn(self, **parts: Any) -> None:
        """Record parts of the dialect."""
        self.dialect = replace(self.dialect, **parts)

    def columns(self, given: Sequence[str], *, may_share: bool = False) -> list[str]:
        """Return the bronze column for each of the file's names, and remember them."""
        columns = self.names.resolve(given, may_share=may_share)
        self.delivered |= {name: label for label, name in columns.items()}
        return list(columns.values())

    def declared_names(self) -> frozenset[str]:
        """Return the file's names for the declared columns, in lower case."""
        declared = self.source.columns
        return frozenset(given.lower() for n, given in self.delivered.items() if n in declared)

    def spool(self, chunks: Iterator[pa.Table]) -> Spool:
        """Read a file's chunks to their end, or until there are enough cells."""

        def limited() -> Iterator[pa.Table]:
            cells = 0
            for chunk in chunks:
                if cells >= self.max_cells:
                    self.is_partial = True
                    return
                cells += chunk.num_rows * chunk.num_columns
                yield chunk

        return Spool(limited())

    def typed_mark(self, typed: Iterable[str], *, has_typed_text: bool) -> str | None:
        """Return the `_typed` of a row in which some columns have a value that is not text."""
        source, found = self.source, set(typed)
        if has_typed_text:
            for name, kind in source.types.items():
                is_cleaned = source.database and (source.nulls or source.described[name].nulls)
                if kind == pl.String and not is_cleaned:
                    found.add(name)
        if source.columns:
            found &= source.columns.keys()
        return json.dumps(sorted(found), ensure_ascii=False) if found else None


def rejected(line: int, problem: str, text: str) -> Row:
    """Return a row that keeps only its raw text and its problem."""
    return {LINE: line, PROBLEM: f"row: {problem}", TEXT: storable(text)}


def chunks(rows: Iterable[Row | None], columns: Iterable[str] = ()) -> Iterator[pa.Table]:
    """Gather rows into chunks. A column is kept even if it first shows in the last row."""
    seen = dict.fromkeys([*columns, PROBLEM])
    waiting: list[Row] = []
    characters = 0
    for row in rows:
        if row is None:
            continue
        if not row.keys() <= seen.keys():
            seen |= dict.fromkeys(row)
            check_columns(len(seen.keys() - {*ADDED}))
        waiting.append(row)
        characters += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(waiting) * len(seen) >= _CHUNK_CELLS or characters >= _CHUNK_CHARACTERS:
            yield _chunk(waiting, seen)
            waiting, characters = [], 0
    if waiting:
        yield _chunk(waiting, seen)


def _chunk(rows: list[Row], columns: Iterable[str]) -> pa.Table:
    types = {name: pa.int64() if name == LINE else STRING for name in columns}
    return pa.table({n: pa.array([row.get(n) for row in rows], kind) for n, kind in types.items()})


def with_line_numbers(rows: pa.Table, first: int) -> pa.Table:
    """Return the rows as a chunk with no problems, with one line each from `first` on."""
    rows = rows.append_column(LINE, pa.arange(first, first + rows.num_rows))
    return rows.append_column(PROBLEM, pa.nulls(rows.num_rows, STRING))


def with_constants(rows: pa.Table, values: Mapping[str, pa.Scalar]) -> pa.Table:
    """Add columns that have the same value in each row."""
    for name, value in values.items():
        rows = rows.append_column(name, pa.repeat(value, rows.num_rows))
    return rows


def as_text(value: object) -> str | None:
    """Return a typed value as text that reads back as the same value."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return interval_text(0, 0, value // timedelta(microseconds=1))
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=as_text, ensure_ascii=False)
    return str(value)


def interval_text(months: int, days: int, microseconds: int) -> str:
    """Write an interval as DuckDB does, such as `1 month 2 days 03:00:00`."""
    amounts = {"year": months // 12, "month": months % 12, "day": days}
    parts = [f"1 {unit}" if n == 1 else f"{n} {unit}s" for unit, n in amounts.items() if n]
    seconds, fraction = divmod(abs(microseconds), 10**6)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if fraction:
        clock += f".{fraction:06}".rstrip("0")
    if microseconds < 0:
        clock = f"-{clock}"
    return " ".join([*parts, clock] if microseconds or not parts else parts)
