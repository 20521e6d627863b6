"""The rows of a delimited file. Arrow reads regular blocks, and Python reads the rest by row."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from lakehouse.sources.formats.header import Header
from lakehouse.sources.formats.limits import MAX_ROW_BYTES, AmbiguousError
from lakehouse.sources.formats.rows import Row, chunks, rejected, with_line_numbers
from lakehouse.sources.formats.text import decoded, has_bad_bytes, with_line_feeds

_FEW_LINES, _BYTES_PER_QUOTED_LINE = 100, 500

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


@dataclass(frozen=True)
class Syntax:
    """The marks that divide a file into cells. An empty one is not used."""

    separator: str
    quote: str
    escape: str

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        escape = self.escape if self.escape != self.quote else ""
        if escape:  # Python would drop it before any character, as in C:\temp
            marks = re.escape(escape + self.quote + self.separator)
            lone = re.compile(rf"{re.escape(escape)}[{marks}\r\n]|({re.escape(escape)})")
            lines = (lone.sub(lambda found: found[0] + (found[1] or ""), line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=escape or None,
            skipinitialspace=self.separator != " ",
            strict=strict,
        )

    def split(self, line: str) -> list[str]:
        """Return a line's cells, however it is quoted."""
        return next(self.reader([line.rstrip("\r\n")]), [])

    def parse(self, lines: Iterable[str]) -> list[str] | None:
        """Return the cells of the first record in some lines, or None if a quote is astray."""
        try:
            cells: list[str] = next(self.reader(lines, strict=True))
        except csv.Error:
            return None
        return cells


class Body:
    """Reads the rows below the header, block by block."""

    def __init__(
        self,
        blocks: Iterator[bytes],
        line: int,
        header: Header,
        syntax: Syntax,
        doubts_quotes: bool,
    ) -> None:
        self._blocks, self._line, self._header, self._syntax = blocks, line, header, syntax
        self._doubts_quotes, self._lines = doubts_quotes, deque[str]()
        mark, quote = (rf"\x{{{ord(c):x}}}" for c in (syntax.separator, syntax.quote or '"'))
        quoted = rf"{quote}(?:[^{quote}\n]|{quote}{quote})*{quote}"
        cell = rf"(?:{quoted}| *(?:[^{quote} \n{mark}][^\n{mark}]*)?)"
        self._plainly_quoted = rf"\A{cell}(?:[\n{mark}]{cell})*\z"
        ends = re.escape(syntax.separator)
        self._padding = re.compile(rf"(?<={re.escape(syntax.quote)}) +(?=[{ends}\r\n])")

    def frames(self) -> Iterator[pl.DataFrame]:
        for block in filter(None, self._blocks):
            rows = self._one_row_a_line(with_line_feeds(block))
            if rows is None:
                self._take(block)
                yield from chunks(self._row_by_row(), self._header.columns)
            else:
                yield rows
                self._line += rows.height

    def _one_row_a_line(self, block: bytes) -> pl.DataFrame | None:
        """Read a block with Arrow, or return None if any line is not exactly one plain row."""
        columns, syntax = self._header.columns, self._syntax
        has_escapes = syntax.escape and syntax.escape.encode() in block
        if has_escapes or not syntax.separator.isascii() or not self._is_plainly_quoted(block):
            return None
        read = ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=columns)
        parse = ParseOptions(
            delimiter=syntax.separator, quote_char=syntax.quote or False, ignore_empty_lines=False
        )
        types = dict.fromkeys(columns, pa.string())
        convert = ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        try:
            table = read_csv(pa.BufferReader(block), read, parse, convert)
        except pa.ArrowInvalid:
            return None
        # Only a row that starts like the header, or with nothing, can be the header again or empty.
        starts = pc.utf8_lower(pc.utf8_trim(table.column(0).fill_null(""), " \t\xa0\ufeff"))
        doubtful = pc.is_in(starts, pa.array(["", self._header.first_word]))
        for batch in table.filter(doubtful).to_batches(1000) if pc.any(doubtful).as_py() else ():
            for cells in zip(*(column.fill_null("").to_pylist() for column in batch), strict=True):
                if not any(map(str.strip, cells)) or self._header.is_repeated_by(cells):
                    return None
        return with_line_numbers(pl.DataFrame(table), self._line)

    def _is_plainly_quoted(self, block: bytes) -> bool:
        """Return whether Arrow would read a block's quotes correctly.

        It reads `"a"b` as `ab`, and does not count the lines in a cell.
        """
        if not (quote := self._syntax.quote.encode()) or quote not in block:
            return True
        quoted = pa.scalar(_lines_with(quote, block), pa.binary())
        return bool(pc.match_substring_regex(quoted, self._plainly_quoted).as_py())

    def _take(self, block: bytes) -> None:
        self._lines.extend(map(decoded, block.splitlines(keepends=True)))

    def _row_by_row(self) -> Iterator[Row | None]:
        while self._lines:
            taken: list[str] = []
            cells = self._syntax.parse(self._record(taken))
            # A quote that is never closed must not swallow the rows after it.
            if cells is None or (len(taken) > 1 and len(cells) != len(self._header.columns)):
                self._lines.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = self._syntax.parse([self._padding.sub("", taken[0])])
            elif len(taken) > 1 and self._doubts_quotes:
                self._refuse_if_rows(taken)
            text = "".join(taken).rstrip("\r\n")
            if cells is None:
                yield rejected(self._line, "has a stray quote. See quote= and escape=", text)
            elif has_bad_bytes(text):
                yield rejected(self._line, "has bytes that are not UTF-8", text)
            else:
                yield self._header.row(self._line, cells, text)
            self._line += len(taken)

    def _refuse_if_rows(self, lines: list[str]) -> None:
        """Raise AmbiguousError if the lines of one record could as well be rows of their own."""
        syntax, unquoted = self._syntax, replace(self._syntax, quote="")
        *closed, opened = syntax.split(lines[0]) or [""]
        is_row = self._header.could_be_row
        # Prose has a space after each comma, which a file's own rows seldom do.
        spaced = f"{syntax.separator} "
        is_tight = spaced not in lines[0].partition(syntax.quote)[0] and syntax.separator in ",;"
        rest = (s for s in lines[1:] if not is_tight or syntax.separator in s.replace(spaced, ""))
        later = (each.split(line) for line in rest for each in (syntax, unquoted))
        if (
            is_row([*closed, *unquoted.split(opened)])
            and len(self._header.columns) > 1
            and any(map(is_row, later))
        ):
            raise AmbiguousError(
                f"a quote on line {self._line} takes in lines that look like rows. Set quote='' if "
                f"quotes are plain text, or quote={syntax.quote!r} if that is one cell",
                quote="",
            )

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


def _lines_with(mark: bytes, block: bytes) -> bytes:
    """Return a block's lines that have a mark. Once those are dense, all the rest come too."""
    lines, end = list[bytes](), 0
    while (found := block.find(mark, end)) >= 0:
        start, end = block.rfind(b"\n", 0, found) + 1, block.find(b"\n", found) + 1
        is_dense = not end or len(lines) > _FEW_LINES + end // _BYTES_PER_QUOTED_LINE
        end = len(block) if is_dense else end
        lines.append(block[start:end])
    return b"".join(lines)
