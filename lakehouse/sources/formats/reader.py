"""Reading one delivery's bytes as rows of text, each with its line in the file."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.chunk import LINE, LOG_SUFFIX
from lakehouse.sources.formats.avro import read_avro
from lakehouse.sources.formats.delimited import read_delimited
from lakehouse.sources.formats.inference import Notation
from lakehouse.sources.formats.json_records import read_json
from lakehouse.sources.formats.limits import UnreadableError, WrongTableError
from lakehouse.sources.formats.naming import UNNAMED, Names
from lakehouse.sources.formats.parquet_file import read_parquet
from lakehouse.sources.formats.rows import STRING, Reading, with_constants
from lakehouse.sources.formats.unpacking import Member, members, peeked
from lakehouse.sources.formats.workbook import read_workbook

logger = logging.getLogger(__name__)

T = TypeVar("T")
Reader = Callable[[Member, Reading], Iterator[pa.Table]]

_READERS: dict[str, Reader] = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv", "txt"], read_delimited),
    **dict.fromkeys(["json", "jsonl", "ndjson", "geojson"], read_json),
    **dict.fromkeys(["parquet", "pq"], read_parquet),
    **dict.fromkeys(["xlsx", "xlsm"], read_workbook),
    "avro": read_avro,
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def looks_like_data(name: str) -> bool:
    """Return whether a file's name has the extension of a format, or of a zip."""
    return not {*_READERS, "zip"}.isdisjoint(name.lower().split(".")[1:])


def read_delivery(path: Path, name: str, reading: Reading) -> Iterator[pa.Table]:
    """Return a delivery's rows as chunks of text. Taking them may raise UnreadableError.

    A delimited file's header is read now, so the files that are opened in a row with one parser
    are parsed together. The files in a zip are one delivery, and their lines run on.
    """
    tables = ((each.name, _caught(_read_member, each, reading)) for each in members(path, name))
    return _rows(chain(_caught(lambda: list(islice(tables, 1))), tables), name, reading)


def _caught(start: Callable[..., Iterable[T]], *arguments: object) -> Iterable[T]:
    """Call a function now, and leave any error for whoever goes through what it returns."""

    def raising(error: Exception) -> Iterator[T]:
        yield from ()
        raise error

    try:
        return start(*arguments)
    except Exception as error:
        return raising(error)


def _rows(
    tables: Iterable[tuple[str, Iterable[pa.Table]]], name: str, reading: Reading
) -> Iterator[pa.Table]:
    notation = Notation(reading.source)
    offset = 0  # the lines of a zip's earlier members
    skipped = []
    has_table = False
    for member, chunks in tables:
        last = offset
        try:
            given = folder_values(f"{PurePosixPath(name).parent}/{member}", reading.names)
            for chunk in (chunk for chunk in chunks if chunk.num_rows):
                rows = _completed(chunk, given, offset)
                last = rows[LINE][-1].as_py()
                notation.add(rows)
                yield rows
            has_table = True
            if reading.is_partial:
                break
        except WrongTableError as error:
            if last != offset:
                raise UnreadableError(str(error)) from error
            skipped.append((member, error))
        offset = last
    if skipped and not has_table:
        raise skipped[0][1]
    reading.dialect = notation.added_to(reading.dialect)
    for left_out, _ in skipped:
        reading.notes.append(f"its member {left_out} is not this table, and was left out")


def _completed(rows: pa.Table, given: dict[str, str | None], offset: int) -> pa.Table:
    """Drop a chunk's empty unnamed columns, add those that its path gives, and move its lines."""
    names = rows.column_names
    if offset:
        rows = rows.set_column(names.index(LINE), LINE, pc.add(rows[LINE], offset))
    added = {name: pa.scalar(text, STRING) for name, text in given.items() if name not in names}
    rows = with_constants(rows, added)
    unnamed = (name for name in names if name.startswith(UNNAMED))
    empty = [name for name in unnamed if rows[name].null_count == rows.num_rows]
    return rows.drop_columns(empty) if empty else rows


def folder_values(name: str, names: Names) -> dict[str, str | None]:
    """Return the values that folders like `day=2011-03-05` give to declared columns."""
    if "=" not in name:
        return {}
    pairs = (folder.partition("=") for folder in PurePosixPath(name).parent.parts if "=" in folder)
    return {
        min(columns): None if value == _HIVE_NULL else unquote(value)
        for key, _, value in pairs
        if len(columns := names.candidates(key)) == 1
    }


def _read_member(member: Member, reading: Reading) -> Iterator[pa.Table]:
    first, member = peeked(member)
    if not first:
        return iter(())
    reading.held = len(first)
    source = reading.source
    reader = _READERS.get(member.extension) or _READERS.get(source.format or "")
    if source.log and member.name.endswith(LOG_SUFFIX):
        from lakehouse.sources.formats.log_file import read_log

        return read_log(member, reading)
    if first.startswith(b"\xd0\xcf\x11\xe0"):
        raise WrongTableError("it is an old or encrypted Office file. Save it as plain .xlsx")
    if reader is None:
        raise WrongTableError(
            f"its format is unknown. Name it .{', .'.join(_READERS)}, set format=, "
            "or leave it out with files="
        )
    logger.debug("%s: reading %r with %s", source.name, member.name, reader.__name__)
    return reader(member, reading)
