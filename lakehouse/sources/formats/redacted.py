"""The copy of a delivered file that someone's rows were taken out of.

Few formats can lose a row and stay what they were, so it is Parquet: the other rows as bronze has
them, with their lines. Whatever stood around the table, such as a title or another sheet, is gone.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
from msgspec.structs import replace
from pyarrow.parquet import ParquetFile, ParquetWriter

from lakehouse.sources.formats.inference import Notation
from lakehouse.sources.formats.rows import Reading
from lakehouse.storage.records import Delivery, Dialect
from lakehouse.tables.types import Columns

_CHUNK_ROWS = 32_768


def write_redacted(path: Path, columns: Columns, frames: Iterable[pl.DataFrame]) -> None:
    schema = pl.DataFrame(schema=dict(columns)).to_arrow().schema
    with ParquetWriter(path, schema, compression="zstd", write_statistics=False) as writer:
        for rows in frames:
            writer.write_table(rows.to_arrow(), _CHUNK_ROWS)


def read_redacted(path: Path, reading: Reading, was: Delivery) -> Iterator[pa.Table]:
    """Yield such a copy's rows as chunks of text. `was` is the record of its last reading."""
    notation, known = Notation(reading.source), was.dialect or Dialect()
    reading.skipped.update(was.skipped)
    with ParquetFile(path) as file:
        names = file.schema_arrow.names
        given = [name for name in names if not name.startswith("_")]
        columns = dict(zip(given, reading.columns(given), strict=True))
        for batch in file.iter_batches(_CHUNK_ROWS):
            rows = pa.table(batch).rename_columns([columns.get(name, name) for name in names])
            notation.add(rows)
            yield rows
    # A row that is gone may have been the one that showed how the others are written.
    found = notation.added_to(known, None if was.dialect else was.point)
    reading.dialect = replace(
        found, decimal=known.decimal | found.decimal, dates=known.dates | found.dates
    )
