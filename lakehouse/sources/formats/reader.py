"""Reading one delivery's bytes as rows of text, each with its line in the file."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl

from lakehouse.sources.chunk import LINE
from lakehouse.sources.formats.delimited import read_delimited
from lakehouse.sources.formats.json_records import read_json
from lakehouse.sources.formats.limits import UnreadableError, WrongTableError
from lakehouse.sources.formats.naming import UNNAMED, Names
from lakehouse.sources.formats.parquet_file import read_parquet
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.formats.unpacking import Member, members, peeked
from lakehouse.sources.formats.workbook import read_workbook
from lakehouse.sources.parsing.notation import Notation

logger = logging.getLogger(__name__)

Reader = Callable[[Member, Reading], Iterator[pl.DataFrame]]

_READERS: dict[str, Reader] = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv", "txt"], read_delimited),
    **dict.fromkeys(["json", "jsonl", "ndjson"], read_json),
    **dict.fromkeys(["parquet", "pq"], read_parquet),
    **dict.fromkeys(["xlsx", "xlsm"], read_workbook),
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_delivery(path: Path, name: str, reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield a delivery's rows as chunks of text. Raises UnreadableError if that cannot be done.

    The files in a zip are one delivery, and their lines run on from one to the next.
    """
    offset, skipped, has_table, notation = 0, [], False, Notation(reading.source)
    for member in members(path, name):
        last = offset
        try:
            for rows in (rows for rows in _read_member(member, reading) if rows.height):
                given = folder_values(f"{PurePosixPath(name).parent}/{member.name}", reading.names)
                added = [pl.lit(v, pl.String).alias(n) for n, v in given.items() if n not in rows]
                unnamed = (column for column in rows if column.name.startswith(UNNAMED))
                empty = [column.name for column in unnamed if not column.count()]
                if added or empty or offset:
                    rows = rows.drop(empty).with_columns(pl.col(LINE) + offset, *added)
                last = rows[LINE][-1]
                notation.add(rows)
                yield rows
            has_table = True
            if reading.is_partial:
                break
        except WrongTableError as error:
            if last != offset:
                raise UnreadableError(str(error)) from error
            skipped.append((member.name, error))
        offset = last
    if skipped and not has_table:
        raise skipped[0][1]
    reading.dialect = notation.added_to(reading.dialect)
    for left_out, _ in skipped:
        reading.notes.append(f"its member {left_out} is not this table, and was left out")


def folder_values(name: str, names: Names) -> dict[str, str | None]:
    """Return the values that folders like `day=2011-03-05` give to declared columns."""
    pairs = (folder.partition("=") for folder in PurePosixPath(name).parent.parts if "=" in folder)
    return {
        min(columns): None if value == _HIVE_NULL else unquote(value)
        for key, _, value in pairs
        if len(columns := names.candidates(key)) == 1
    }


def _read_member(member: Member, reading: Reading) -> Iterator[pl.DataFrame]:
    first, member = peeked(member)
    if not first:
        return
    source = reading.names.source
    reader = _READERS.get(member.extension) or _READERS.get(source.format or "")
    if first.startswith(b"\xd0\xcf\x11\xe0"):
        raise WrongTableError("it is an old or encrypted Office file. Save it as plain .xlsx")
    if reader is None:
        raise WrongTableError(
            f"its format is unknown. Name it .{', .'.join(_READERS)}, set format=, "
            "or leave it out with files="
        )
    logger.debug("%s: reading %r with %s", source.name, member.name, reader.__name__)
    yield from reader(member, reading)
