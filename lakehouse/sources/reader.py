"""Reading one delivery's bytes as rows of text, each with its line in the file."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.csv

from lakehouse.errors import one_line
from lakehouse.tables.source import Source

LINE, PROBLEM = "_line", "_problem"

_BLOCK = 32 << 20
_SLOW_ROWS = 200_000


class Unreadable(Exception):
    """The delivery as a whole cannot be read."""


def read_delivery(path: Path, name: str, source: Source) -> Iterator[pl.DataFrame]:
    """Chunks of text columns, with `_line`, and a `_problem` for a row that has no clear cells."""
    if not name.lower().endswith((".csv", ".csv.gz")):
        raise Unreadable("it is not a .csv or .csv.gz file")
    try:
        with gzip.open(path) if name.lower().endswith(".gz") else path.open("rb") as stream:
            yield from _read_csv(stream)  # type: ignore[arg-type]
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError, csv.Error) as error:
        raise Unreadable(one_line(error)) from error


def _read_csv(stream: IO[bytes]) -> Iterator[pl.DataFrame]:
    header = next(csv.reader([stream.readline().decode("utf-8-sig")]), [])
    if len(set(header)) < len(header):
        raise Unreadable("its header names a column twice")
    line = 2
    while block := stream.read(_BLOCK) + stream.readline():
        rows = _one_row_a_line(block, header)
        if rows is None:
            yield from _row_by_row((block + stream.read()).decode(), header, line)
            return
        yield rows.with_columns(
            pl.int_range(line, line + rows.height).alias(LINE),
            pl.lit(None, pl.String).alias(PROBLEM),
        )
        line += rows.height


def _one_row_a_line(block: bytes, header: list[str]) -> pl.DataFrame | None:
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=header, use_threads=False),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = block.count(b"\n") + (not block.endswith(b"\n"))
    return pl.DataFrame(table) if table.num_rows == lines else None


def _row_by_row(text: str, header: list[str], first_line: int) -> Iterator[pl.DataFrame]:
    def rows() -> Iterator[list[object]]:
        reader, line = csv.reader(io.StringIO(text, newline="")), first_line
        for cells in reader:
            if any(cells):
                ragged = len(cells) != len(header)
                problem = f"row: {len(cells)} cells, not {len(header)}" if ragged else None
                padded = [cell or None for cell in cells] + [None] * len(header)
                yield [*padded[: len(header)], line, problem]
            line = first_line + reader.line_num

    schema = dict.fromkeys(header, pl.String) | {LINE: pl.Int64, PROBLEM: pl.String}
    remaining = rows()
    while chunk := list(islice(remaining, _SLOW_ROWS)):
        yield pl.DataFrame(chunk, schema=schema, orient="row")
