"""Excel workbooks. A row's line is its number in the sheet."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

import polars as pl

from lakehouse.errors import one_line, suggest
from lakehouse.sources.formats.rows import HEAD_ROWS, Header, Reading, as_text, chunks, find_header
from lakehouse.sources.limits import (
    MAX_WORKBOOK_TEXT_BYTES,
    MIB,
    Unreadable,
    check_expansion,
    check_row_size,
)
from lakehouse.sources.unpacking import Member

_DIGITS_THAT_EXCEL_SHOWS = 15

warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")  # styles that it skips


def read_workbook(member: Member, reading: Reading) -> Iterator[pl.DataFrame]:
    import openpyxl  # slow to import, and seldom needed

    with member.on_disk() as path, path.open("rb") as file:
        try:
            _check_size(zipfile.ZipFile(file), path.stat().st_size)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                yield from _read_sheet(book, reading)
        except (Unreadable, MemoryError):
            raise
        except Exception as error:  # openpyxl raises whatever the damage happens to cause
            raise Unreadable(f"it is truncated or not a workbook ({one_line(error)})") from error


def _check_size(archive: zipfile.ZipFile, size: int) -> None:
    check_expansion(size, sum(info.file_size for info in archive.infolist()))
    whole = (info for info in archive.infolist() if not info.filename.startswith("xl/worksheets/"))
    if any(i.file_size > MAX_WORKBOOK_TEXT_BYTES for i in whole if i.filename.endswith(".xml")):
        raise Unreadable(
            f"its text is over the limit of {MAX_WORKBOOK_TEXT_BYTES // MIB} MiB. Save it as CSV"
        )


def _read_sheet(book: Any, reading: Reading) -> Iterator[pl.DataFrame]:
    names, wanted = reading.names, reading.names.source.sheet
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is not None and wanted not in sheets:
        raise Unreadable(f"it has no sheet {wanted!r}. {suggest(wanted, sheets)} Mend sheet=")
    heads = {
        title: list(islice(_cells(sheets[title]), HEAD_ROWS))
        for title in sheets
        if wanted in (None, title)
    }
    heads = {title: head for title, head in heads.items() if any(map(any, head))}
    if not heads:
        return
    found = {title: find_header(head, names) for title, head in heads.items()}
    best = max(score for score, _ in found.values())
    if not best:
        raise names.not_found(next(filter(any, next(iter(heads.values())))), " or sheet=")
    title, *rivals = (title for title in found if found[title][0] == best)
    if rivals:
        raise Unreadable(f"both sheets {title!r} and {rivals[0]!r} have its columns. Set sheet=")
    if len(heads) > 1:
        reading.notes.append(f"only its sheet {title!r} was read")

    head, position = heads[title], found[title][1]
    width = max(map(len, head))
    header = Header(head[position] + [""] * (width - len(head[position])), names)
    titles = (header.above(n + 1, head[n], "\t".join(head[n])) for n in range(position))
    body = enumerate(islice(_cells(sheets[title]), position + 1, None), start=position + 2)
    rows = (
        header.row(n, cells + [""] * (width - len(cells)), "\t".join(cells)) for n, cells in body
    )
    yield from chunks(chain(titles, rows), header.columns)


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # many programs write them wrong
    for row in sheet.iter_rows():
        cells = [_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        check_row_size(sum(map(len, cells)))
        yield cells


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        plain = re.sub("_x00([01][0-9A-F])_", lambda escape: chr(int(escape[1], 16)), value)
        return plain.replace("\r\n", "\n")
    if isinstance(value, float):
        return f"{value:.{_DIGITS_THAT_EXCEL_SHOWS}g}"
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # a code that is shown with its zeros
    return as_text(value) or ""
