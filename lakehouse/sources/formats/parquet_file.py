"""The reader for Parquet: reading a file in batches whose decoded size is known beforehand."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.errors import one_line
from lakehouse.sources.chunk import TYPED
from lakehouse.sources.formats import limits
from lakehouse.sources.formats.limits import MIB, UnreadableError, WrongTableError
from lakehouse.sources.formats.parquet_values import Field, children_of, fields_of
from lakehouse.sources.formats.rows import STRING, Reading, with_constants, with_line_numbers
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.formats.unpacking import Member

_CHUNK_ROWS = 100_000
_CHUNK_BYTES = 32 * MIB
_WORST_BATCH_BYTES = 512 * MIB


def read_parquet(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Yield a file's rows as chunks of text. It has no lines, so rows count from 1."""
    reading.learn(format="parquet")
    with member.on_disk() as path:
        try:
            spool = _read(path, reading, only_declared=False)
        except UnreadableError as error:
            if isinstance(error, WrongTableError) or not reading.source.columns:
                raise
            spool = _read(path, reading, only_declared=True)
            reading.notes.append(f"only its declared columns were kept, since {error}")
    yield from spool


def _read(path: Path, reading: Reading, *, only_declared: bool) -> Spool:
    import pyarrow.parquet as pq

    names = reading.names
    with _damage_as_unreadable(), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        leaves = [file.schema.column(n) for n in range(file.metadata.num_columns)]
        fields = fields_of(file.schema_arrow, leaves, names)
        if names.source.columns and not names.named_by(field.name for field in fields):
            raise names.not_found([field.name for field in fields], "")
        fields = [f for f in fields if names.candidates(f.name) or not only_declared]
        limits.check_columns(sum(len(field.leaves) for field in fields))
        columns = dict(zip(reading.columns([f.name for f in fields]), fields, strict=True))
        read = sorted({n for field in fields for n in field.top_leaves})
        rows, dictionaries, size = _batching(file.metadata, leaves, read)
        limits.check_decoded(path.stat().st_size, size)
        file = pq.ParquetFile(
            stream,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
            read_dictionary=dictionaries,
        )
        groups = range(file.num_row_groups)
        # One group at a time, since Arrow cannot join the dictionaries of nested columns.
        batches = (b for n in groups for b in file.reader.iter_batches(rows, [n], read, False))
        tops = sorted({field.path[0] for field in fields})
        return reading.spool(
            _chunks(_bounded(batches, path.stat().st_size), tops, columns, reading)
        )


def _batching(metadata: Any, leaves: list[Any], read: list[int]) -> tuple[int, list[int], int]:
    """Return the rows in a batch, the columns to leave as dictionaries, and the least size."""
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    rows = _CHUNK_ROWS
    dictionaries = []
    size = 0
    for n in read:
        parts = [group.column(n) for group in groups]
        width = max(leaves[n].length, 1)
        size += sum(max(part.total_uncompressed_size, part.num_values * width) for part in parts)
        encodings = {name for part in parts for name in part.encodings}
        if leaves[n].physical_type != "BYTE_ARRAY":
            continue
        if "DELTA_BYTE_ARRAY" in encodings or (
            "DELTA_LENGTH_BYTE_ARRAY" in encodings and "RLE_DICTIONARY" in encodings
        ):
            # Each value may repeat the one before, and be as long as the column's own bytes.
            longest = min(limits.MAX_ROW_BYTES, max(part.total_uncompressed_size for part in parts))
            rows = min(rows, _WORST_BATCH_BYTES // max(longest, 1))
        elif encodings & {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}:
            dictionaries.append(n)
    return min(rows, 1 + _CHUNK_BYTES * metadata.num_rows // max(size, 1)), dictionaries, size


def _bounded(batches: Iterator[pa.RecordBatch], file_size: int) -> Iterator[pa.RecordBatch]:
    """Yield slices of batches that fit in memory once their dictionaries are decoded."""
    total = 0
    for batch in batches:
        size = sum(map(_decoded_size, batch.columns))
        total += size
        limits.check_decoded(file_size, total)
        step = max(1, batch.num_rows * _CHUNK_BYTES // max(size, 1))
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _decoded_size(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        lengths = pc.binary_length(array.dictionary).cast(pa.int64())
        return int(pc.sum(lengths.take(array.indices)).as_py() or 0)
    children = children_of(array)
    return sum(map(_decoded_size, children)) if children else int(array.nbytes)


def _chunks(
    batches: Iterator[pa.RecordBatch], tops: list[int], columns: dict[str, Field], reading: Reading
) -> Iterator[pa.Table]:
    types, line = reading.source.types, 1
    reading.types |= {name: field.type for name, field in columns.items() if field.type is not None}
    typed = (name for name, field in columns.items() if field.type != pl.String)
    mark = {TYPED: pa.scalar(reading.typed_mark(typed, has_typed_text=True), STRING)}
    for batch in _gathered(batches):
        found = {}
        for name, field in columns.items():
            found[name] = field.text(batch.column(tops.index(field.path[0])), types.get(name))
            limits.check_row_size(found[name].str.len_bytes().max() or 0)  # type: ignore[arg-type]
        rows = with_constants(with_line_numbers(pl.DataFrame(found).to_arrow(), line), mark)
        line += rows.num_rows
        yield rows


def _gathered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches, so that a file of many row groups gives few chunks."""
    waiting, rows, size = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + batch.num_rows, size + sum(map(_decoded_size, batch.columns))
        if rows >= _CHUNK_ROWS // 2 or size >= _CHUNK_BYTES // 2:
            yield pa.concat_batches(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_batches(waiting)


@contextmanager
def _damage_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, pl.exceptions.PolarsError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise UnreadableError(f"it is truncated or not Parquet ({one_line(error)})") from error
