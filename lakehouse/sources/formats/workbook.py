"""The reader for Excel workbooks. A row's line is its number in the sheet."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from lakehouse.errors import one_line, suggest
from lakehouse.sources.chunk import PROBLEM, TYPED
from lakehouse.sources.formats import limits
from lakehouse.sources.formats.header import (
    HEAD_ROWS,
    Header,
    Place,
    find_header,
    joined,
    names_without_header,
)
from lakehouse.sources.formats.limits import MAX_WORKBOOK_TEXT_BYTES, MIB, UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import Reading, Row, as_text, chunks
from lakehouse.sources.formats.table_body import only_rows
from lakehouse.sources.formats.unpacking import Member

_FORMULA_WITH_NO_VALUE = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
_UNCALCULATED = "#UNCALCULATED!"
_DIGITS_THAT_EXCEL_SHOWS = 15


class _Typed(str):
    """The text of a cell that holds a number, a time or a truth value."""

    __slots__ = ()


warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")  # styles that it skips


def read_workbook(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Find the sheet that has the source's columns, and yield its rows as chunks of text."""
    import openpyxl  # slow to import, and seldom needed

    with member.on_disk() as path, path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _check_size(archive, path.stat().st_size)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            # A cell whose formula was never worked out looks empty, until it is read as a formula.
            needs_formulas = _lacks_values(archive)
            formulas = openpyxl.load_workbook(file, read_only=True) if needs_formulas else None
            yield from only_rows(_read_sheet(book, formulas, reading), reading)
        except (UnreadableError, MemoryError):
            raise
        except Exception as error:  # openpyxl raises whatever the damage happens to cause
            problem = f"it is truncated or not a workbook ({one_line(error)})"
            raise UnreadableError(problem) from error


def _check_size(archive: zipfile.ZipFile, size: int) -> None:
    limits.check_expansion(size, sum(info.file_size for info in archive.infolist()))
    whole = (info for info in archive.infolist() if not info.filename.startswith("xl/worksheets/"))
    if any(i.file_size > MAX_WORKBOOK_TEXT_BYTES for i in whole if i.filename.endswith(".xml")):
        limit = MAX_WORKBOOK_TEXT_BYTES // MIB
        raise UnreadableError(f"its text is over the limit of {limit} MiB. Save it as CSV")


def _lacks_values(archive: zipfile.ZipFile) -> bool:
    """Return whether any formula was saved without its value."""
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as sheet:
            end = b""
            while block := sheet.read(MIB):
                if _FORMULA_WITH_NO_VALUE.search(end + block):
                    return True
                end = block[-64:]
    return False


def _read_sheet(book: Any, formulas: Any, reading: Reading) -> Iterator[pa.Table]:
    names, wanted, top = reading.names, reading.source.sheet, reading.source.skip_top or 0
    sheets = {sheet.title: sheet for sheet in book.worksheets}

    def cells_of(title: str) -> Iterator[list[str]]:
        return _cells(sheets[title], formulas[title] if formulas else None)

    if wanted is not None and wanted not in sheets:
        raise UnreadableError(f"it has no sheet {wanted!r}. {suggest(wanted, sheets)} Fix sheet=")
    searched = sheets if wanted is None else [wanted]
    heads = {title: list(islice(cells_of(title), top, top + HEAD_ROWS)) for title in searched}
    heads = {title: head for title, head in heads.items() if any(map(any, head))}
    if not heads:
        return
    title, place = _choose_sheet(heads, reading)
    width = max(map(len, heads[title]))
    end = place.start + place.rows
    head = [_padded(cells, width) for cells in heads[title]]
    line = top + place.start + 1 if place.rows else None
    reading.learn(format="xlsx", sheet=title, header_line=line, header_rows=place.rows)
    reading.skipped.update("title" for cells in islice(cells_of(title), top) if cells)
    own = (
        joined(head[place.start : end], names) if place.rows else names_without_header(head, names)
    )
    header = Header(own, reading)
    above = head[: place.start]
    titles = header.above(above, ["\t".join(cells) for cells in above], top + 1)
    body = enumerate(islice(cells_of(title), top + end, None), start=top + end + 1)
    rows = (header.row(n, _padded(cells, width), "\t".join(cells)) for n, cells in body)
    mark = cache(partial(reading.typed_mark, has_typed_text=False))
    checked = (
        _reject_uncalculated(row, names)
        | {TYPED: mark(tuple(name for name in row if isinstance(row[name], _Typed)))}
        for row in rows
        if row
    )
    yield from chunks(chain(titles, checked), header.columns)


def _choose_sheet(heads: dict[str, list[list[str]]], reading: Reading) -> tuple[str, Place]:
    """Return the sheet with the best header. With nothing declared, the first of the best."""
    found = {title: find_header(head, reading.names) for title, head in heads.items()}
    best = max(place.score for place in found.values())
    if not best:
        first = next(filter(any, next(iter(heads.values()))))
        raise reading.names.not_found(first, " or sheet=, or header_rows=0 if it has no header")
    title, *rivals = (title for title in found if found[title].score == best)
    if rivals and reading.source.columns:
        problem = f"both sheets {title!r} and {rivals[0]!r} have its columns. Set sheet="
        raise UnreadableError(problem)
    if len(heads) > 1:
        reading.notes.append(f"only its sheet {title!r} was read")
    return title, found[title]


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _reject_uncalculated(row: Row, names: Names) -> Row:
    for name in names.source.columns:
        if row.get(name) == _UNCALCULATED:
            row[PROBLEM] = f"{name}: is a formula with no value. Open and save the workbook"
    return row


def _cells(sheet: Any, formulas: Any) -> Iterator[list[str]]:
    for view in filter(None, (sheet, formulas)):
        view.reset_dimensions()  # many programs write them wrong
    formula_rows = formulas.iter_rows() if formulas else repeat(())
    for row, written in zip(sheet.iter_rows(), formula_rows, strict=False):
        cells = [_text(cell) for cell in row]
        for position, cell in enumerate(written):
            shown = row[position] if cell.data_type == "f" else None
            if shown is not None and shown.value is None and shown.data_type == "n":
                cells[position] = _UNCALCULATED
        while cells and not cells[-1]:
            cells.pop()
        limits.check_row_size(sum(map(len, cells)))
        yield cells


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return re.sub("_x00([01][0-9A-F])_", lambda escape: chr(int(escape[1], 16)), value or "")
    if isinstance(value, float):
        return _Typed(f"{value:.{_DIGITS_THAT_EXCEL_SHOWS}g}")
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return _Typed(str(value).zfill(len(cell.number_format)))  # a code that is shown with zeros
    return _Typed(as_text(value))
