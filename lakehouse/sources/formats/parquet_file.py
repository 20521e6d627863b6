"""The reader for Parquet."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from lakehouse.errors import one_line
from lakehouse.sources.formats import limits
from lakehouse.sources.formats.limits import MIB, UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import Reading, as_text, with_line_numbers
from lakehouse.sources.formats.unpacking import Member

_CHUNK_ROWS = 100_000
_CHUNK_BYTES = 32 * MIB


def read_parquet(member: Member, reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield a file's rows as chunks of text. It has no lines, so rows count from 1."""
    import pyarrow.parquet as pq

    with member.on_disk() as path:
        try:
            with pq.ParquetFile(
                path, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
            ) as file:
                metadata, line = file.metadata, 1
                limits.check_columns(metadata.num_columns)
                groups = map(metadata.row_group, range(metadata.num_row_groups))
                size = sum(group.total_byte_size for group in groups)
                size = max(size, metadata.num_rows * metadata.num_columns)
                limits.check_expansion(path.stat().st_size, size)
                rows = min(_CHUNK_ROWS, 1 + _CHUNK_BYTES * metadata.num_rows // max(size, 1))
                for batch in file.iter_batches(rows):
                    yield with_line_numbers(_text_frame(batch, reading.names), line)
                    line += batch.num_rows
        except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
            if getattr(error, "errno", None):
                raise
            raise UnreadableError(f"it is truncated or not Parquet ({one_line(error)})") from error


def _text_frame(batch: pa.RecordBatch, names: Names) -> pl.DataFrame:
    typed = pl.DataFrame(batch.cast(_for_polars(batch.schema)))
    columns = [field for column in typed for field in _flattened(column, names, 1)]
    given = [column.name for column in columns]
    if names.source.columns and not names.matches(given):
        raise names.not_found(given, "")
    named = zip(names.header(given), columns, strict=True)
    return pl.DataFrame({name: _text(column, names) for name, column in named})


def _for_polars(schema: pa.Schema) -> pa.Schema:
    """Replace the types that Polars lacks: 256-bit decimals, and zones that are offsets."""
    for position, field in enumerate(schema):
        if pa.types.is_decimal256(field.type):
            schema = schema.set(position, field.with_type(pa.string()))
        elif pa.types.is_timestamp(field.type) and str(field.type.tz)[0] in "+-":
            schema = schema.set(position, field.with_type(pa.timestamp(field.type.unit, "UTC")))
    return schema


def _flattened(column: pl.Series, names: Names, depth: int) -> Iterator[pl.Series]:
    limits.check_nesting(depth)
    if column.dtype == pl.Struct and not names.declared(column.name):
        for field in column.struct.unnest():
            yield from _flattened(field.alias(f"{column.name}.{field.name}"), names, depth + 1)
    else:
        yield column


def _text(column: pl.Series, names: Names) -> pl.Series:
    kind = column.dtype
    if kind == pl.Binary:  # older writers store text without saying so
        values = [None if v is None else v.decode(errors="backslashreplace") for v in column]
        text = pl.Series(values, dtype=pl.String)
    elif kind.is_nested() or kind == pl.Duration:
        text = pl.Series([as_text(value) for value in column.to_list()], dtype=pl.String)
    elif isinstance(kind, pl.Datetime):
        text = column.dt.to_string("%F %T%.f%:z" if kind.time_zone else "%F %T%.f")
    elif kind.is_numeric() and names.source.decimal == ",":  # the notation that text is read in
        text = column.cast(pl.String).str.replace(".", ",", literal=True)
    else:
        text = column.cast(pl.String)
    limits.check_row_size(text.str.len_bytes().max() or 0)  # type: ignore[arg-type]
    return text
