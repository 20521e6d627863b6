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
        plain = content.replace(b"\0", b"")
        codecs = ("ascii",) if plain.isascii() else ("utf-8", "cp1252")
        yield pl.Series([plain.decode(codec, errors="replace") for codec in codecs])


def _parquet(member: Member) -> Iterator[pl.Series]:
    with member.on_disk() as path, ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if name not in _NUMBERING]
        for batch in file.iter_batches(_ROWS, columns=names):
            if texts := [each for column in batch.columns for each in _values(pl.Series(column))]:
                yield pl.concat(texts)


def _values(column: pl.Series) -> Iterator[pl.Series]:
    kind, values = column.dtype, column.drop_nulls()
    if kind.is_nested():
        yield pl.Series([str(each) for each in values.to_list()], dtype=pl.String)
    elif kind == pl.Binary:
        yield pl.Series([each.decode(errors="replace") for each in values], dtype=pl.String)
    elif not (kind.is_temporal() or kind in (pl.Boolean, pl.Null)):
        yield values.unique().cast(pl.String)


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
