"""The reader for CSV and its kin. Arrow reads regular blocks, and Python reads the rest by row."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from lakehouse.sources.formats.header import HEAD_ROWS, Header, find_header
from lakehouse.sources.formats.limits import MAX_ROW_BYTES, UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import Reading, Row, chunks, rejected, with_line_numbers
from lakehouse.sources.formats.text import decoded, has_bad_bytes, utf8, whole_lines
from lakehouse.sources.formats.unpacking import Member

_USUAL_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 20
_FEW_LINES, _BYTES_PER_QUOTED_LINE = 100, 500
_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


def read_delimited(member: Member, reading: Reading) -> Iterator[pl.DataFrame]:
    """Find a file's separator and header, and yield its rows as chunks of text."""
    names = reading.names
    blocks = whole_lines(utf8(member.blocks, names.source.encoding))
    first, line = next(blocks, b""), 1
    separators = names.source.separator or _USUAL_SEPARATORS
    if stated := _SEPARATOR_LINE.match(first):
        separators, first, line = decoded(stated[1]), first[stated.end() :], 2
    while not first.strip() and (following := next(blocks, None)) is not None:
        first, line = following, line + first.count(b"\n")
    if not first.strip():
        return

    lines = first.split(b"\n", HEAD_ROWS)[:-1]
    separator, head, position = _layout([decoded(text) for text in lines], separators, names)
    reading.point = "unsure" if separator == ";" else "usually"
    if position and all(text.count(b'"') % 2 for text in lines[position - 1 : position + 1]):
        position -= 1  # that was the second line of a header whose first name has a line break
    cells, used = _header_cells(lines[position:], separator)
    below = [row for row in head[position + used :] if any(row)]
    if len(below) > 1 and all(len(row) == len(cells) + 1 and not row[-1] for row in below):
        cells.append("")  # each row ends with a separator, and the header does not
    header = Header(cells, names)
    titles = (header.above(line + n, head[n], decoded(lines[n])) for n in range(position))
    yield from chunks(titles, header.columns)

    start = sum(len(text) + 1 for text in lines[: position + used])
    body = _Body(chain([first[start:]], blocks), line + position + used, header, separator)
    yield from body.frames()


def _layout(lines: list[str], separators: str, names: Names) -> tuple[str, list[list[str]], int]:
    """Return the separator that gives the best header, the split lines, and the header's index."""
    declared = len(names.source.columns)
    if separators == _USUAL_SEPARATORS and declared:
        marks = Counter(re.findall(r'[^\w"\udc80-\udcff]', "".join(lines[:10])[:10_000]))
        separators += "".join(mark for mark, _ in marks.most_common(8) if mark not in separators)
    best: tuple[int, str, list[list[str]], int] = (0, ",", [], 0)
    for separator in separators:
        if declared and names.matches(_split(lines[0], separator)) == declared:
            return separator, [_split(line, separator) for line in lines[:_SAMPLE_ROWS]], 0
        head = [_split(line, separator) for line in lines]
        score, position = find_header(head, names)
        if score > best[0]:
            best = score, separator, head, position
    if not best[0]:
        first_line = [line for line in lines if line.strip()][:1]
        raise names.not_found(first_line, ", separator= or encoding=")
    return best[1:]


def _csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _split(line: str, separator: str) -> list[str]:
    return next(_csv_reader([line], separator), [])


def _header_cells(lines: list[bytes], separator: str) -> tuple[list[str], int]:
    """Return the header's cells and its number of lines. A quoted name may span several."""
    reader = _csv_reader((f"{decoded(line)}\n" for line in lines), separator)
    cells = next(reader)
    if any(cell.endswith("\n") or separator in cell.partition("\n")[2] for cell in cells):
        raise UnreadableError("a quote in its header is never closed. Fix the header")
    return cells, reader.line_num


def _quoted_lines(block: bytes) -> bytes:
    """Return a block's lines that have a quote. Once those are dense, all the rest come too."""
    lines, end = list[bytes](), 0
    while (quote := block.find(b'"', end)) >= 0:
        start, end = block.rfind(b"\n", 0, quote) + 1, block.find(b"\n", quote) + 1
        is_dense = not end or len(lines) > _FEW_LINES + end // _BYTES_PER_QUOTED_LINE
        end = len(block) if is_dense else end
        lines.append(block[start:end])
    return b"".join(lines)


class _Body:
    """Reads the rows below the header, block by block."""

    def __init__(self, blocks: Iterator[bytes], line: int, header: Header, separator: str) -> None:
        self._blocks, self._line, self._header, self._separator = blocks, line, header, separator
        self._lines: deque[str] = deque()
        mark = rf"\x{{{ord(separator):x}}}"
        cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^" \n{mark}][^\n{mark}]*)?)'
        self._plainly_quoted = rf"\A{cell}(?:[\n{mark}]{cell})*\z"
        self._padded_quote = re.compile(rf'" +(?={re.escape(separator)}|\n)')

    def frames(self) -> Iterator[pl.DataFrame]:
        for block in filter(None, self._blocks):
            rows = self._one_row_a_line(block)
            if rows is None:
                self._take(block)
                yield from chunks(self._row_by_row(), self._header.columns)
            else:
                yield rows
                self._line += rows.height

    def _one_row_a_line(self, block: bytes) -> pl.DataFrame | None:
        """Read a block with Arrow, or return None if any line is not exactly one plain row."""
        columns = self._header.columns
        if not self._separator.isascii() or (b'"' in block and not self._is_plainly_quoted(block)):
            return None
        read = ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=columns)
        parse = ParseOptions(delimiter=self._separator, ignore_empty_lines=False)
        types = dict.fromkeys(columns, pa.string())
        convert = ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        try:
            table = read_csv(pa.BufferReader(block), read, parse, convert)
        except pa.ArrowInvalid:
            return None
        # Only a row that starts like the header, or with nothing, can be the header again or empty.
        starts = pc.utf8_lower(pc.utf8_trim(table.column(0).fill_null(""), " \t\xa0\ufeff"))
        doubtful = table.filter(pc.is_in(starts, pa.array(["", *self._header.words])))
        for batch in doubtful.to_batches(1000):
            for cells in zip(*(column.fill_null("").to_pylist() for column in batch), strict=True):
                if self._header.row(0, cells, "") is None:
                    return None
        return with_line_numbers(pl.DataFrame(table), self._line)

    def _is_plainly_quoted(self, block: bytes) -> bool:
        """Return whether Arrow would read a block's quotes correctly.

        It reads `"a"b` as `ab`, and does not count the lines in a cell.
        """
        quoted = pa.scalar(_quoted_lines(block), pa.binary())
        return bool(pc.match_substring_regex(quoted, self._plainly_quoted).as_py())

    def _take(self, block: bytes) -> None:
        self._lines.extend(f"{line}\n" for line in decoded(block).split("\n")[:-1])

    def _row_by_row(self) -> Iterator[Row | None]:
        while self._lines:
            taken: list[str] = []
            cells = self._parse(self._record(taken))
            # A quote that is never closed must not swallow the rows after it.
            if cells is None or (len(taken) > 1 and len(cells) != len(self._header.columns)):
                self._lines.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = self._parse(iter([self._padded_quote.sub('"', taken[0])]))
            text = "".join(taken)[:-1]
            if cells is None:
                yield rejected(self._line, "has a stray quote", text)
            elif has_bad_bytes(text):
                yield rejected(self._line, "has bytes that are not UTF-8", text)
            else:
                yield self._header.row(self._line, cells, text)
            self._line += len(taken)

    def _record(self, taken: list[str]) -> Iterator[str]:
        """Yield lines for as long as the parser asks, across blocks, and add each to `taken`."""
        size = 0
        while size <= MAX_ROW_BYTES:
            if not self._lines:
                self._take(next(self._blocks, b""))
            if not self._lines:
                return
            taken.append(self._lines.popleft())
            size += len(taken[-1])
            yield taken[-1]

    def _parse(self, lines: Iterator[str]) -> list[str] | None:
        try:
            cells: list[str] = next(_csv_reader(lines, self._separator, strict=True))
        except csv.Error:
            return None
        return cells
