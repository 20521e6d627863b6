"""All the text in a file of any format, to search. It need not be a table, or be whole."""

import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from lakehouse.concurrency import batches
from lakehouse.errors import one_line
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.unpacking import BLOCK, Member, members, peeked, salvaged

_OVERLAP = 1_024  # bytes, so that a value which two blocks share is seen
_ROWS = 65_536
_DAMAGE = (pa.ArrowException, zipfile.BadZipFile, ValueError, EOFError, zlib.error)
_NUMBERING = ("_line", "line", "_hash", "_item", "_offset", "_order")  # ours, and nobody's value


def texts_in(path: Path, name: str = "") -> Iterator[pl.Series]:
    """Yield a file's text in pieces. Raises UnreadableError once the rest cannot be unpacked."""
    try:
        for member in members(path, name):
            first, member = peeked(member)
            yield from _READERS.get(first[:4], _blocks)(member)
    except (UnreadableError, *_DAMAGE) as error:
        yield from _blocks(Member(name, salvaged(path)))
        raise UnreadableError(one_line(error)) from error


def _blocks(member: Member) -> Iterator[pl.Series]:
    """Without its zero bytes, UTF-16 reads as Windows-1252 does."""
    before = b""
    for block in member.blocks:
        content, before = before + block, block[-_OVERLAP:]
        plain = content.translate(None, b"\0")
        codecs = ("ascii",) if plain.isascii() else ("utf-8", "cp1252")
        yield pl.Series([plain.decode(codec, errors="replace") for codec in codecs])


def _parquet(member: Member) -> Iterator[pl.Series]:
    with member.on_disk() as path, ParquetFile(path) as file:
        names = [field.name for field in file.schema_arrow if _may_identify(field)]
        for batch in file.iter_batches(_ROWS, columns=names, use_threads=False) if names else ():
            yield pl.Series(pa.concat_arrays([_values(column) for column in batch.columns]))


def _may_identify(field: pa.Field) -> bool:
    kind = field.type
    is_plain = pa.types.is_temporal(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)
    return not is_plain and field.name not in _NUMBERING


def _values(column: pa.Array) -> pa.Array:
    """Return a column's distinct values as text."""
    kind = column.type
    if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string()):  # as most are
        return column.unique().drop_null().cast(pa.large_string())
    values = pl.Series(column).drop_nulls()
    if values.dtype.is_nested():
        return pa.array(map(str, values.to_list()), pa.large_string())
    if values.dtype == pl.Binary:
        return pa.array((each.decode(errors="replace") for each in values), pa.large_string())
    return values.unique().cast(pl.String).to_arrow()


def _workbook(member: Member) -> Iterator[pl.Series]:
    with member.on_disk() as path, zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as part:
                yield from _blocks(Member(name, iter(partial(part.read, BLOCK), b"")))


def _avro(member: Member) -> Iterator[pl.Series]:
    import fastavro

    with member.on_disk() as path, path.open("rb") as file:
        for records in batches(fastavro.reader(file), lambda _: 1, _ROWS):
            yield pl.Series(list(map(str, records)))


_READERS = {b"PAR1": _parquet, b"PK": _workbook, b"PK\x03\x04": _workbook, b"Obj\x01": _avro}
