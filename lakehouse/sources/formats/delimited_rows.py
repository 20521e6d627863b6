"""The rows of a delimited file. Arrow reads regular blocks, and Python reads the rest by row."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from lakehouse.sources.formats.blocks import Layout, Parsed
from lakehouse.sources.formats.header import Header
from lakehouse.sources.formats.limits import MAX_ROW_BYTES, AmbiguousError
from lakehouse.sources.formats.rows import Reading, Row, chunks, rejected, with_line_numbers
from lakehouse.sources.formats.text import decoded, has_bad_bytes, with_line_feeds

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

    def split_each(self, lines: list[str]) -> list[list[str]]:
        """Return what `split` does for each of some lines, which have no line ends."""
        with suppress(csv.Error):  # one reader is quicker, unless it has run two lines together
            if len(rows := list(self.reader(lines))) == len(lines):
                return rows
        return list(map(self.split, lines))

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
        self, blocks: Iterator[bytes], line: int, header: Header, syntax: Syntax, reading: Reading
    ) -> None:
        self._blocks, self._line, self._header, self._syntax = blocks, line, header, syntax
        self._doubts_quotes = reading.source.quote is None
        self._lines: deque[str] = deque()  # that are yet to be read row by row
        self._parser = reading.parser
        self._layout = Layout(
            reading.source,
            **vars(syntax),
            columns=tuple(header.columns),
            header=header.cells,
            names=reading.declared_names(),
        )
        ends = re.escape(syntax.separator)
        self._padding = re.compile(rf"(?<={re.escape(syntax.quote)}) +(?=[{ends}\r\n])")

    def chunks(self) -> Iterator[pa.Table]:
        """Return the rows. The first block is submitted now, to be parsed with other files'."""
        parsed = ((block, self._submit(block)) for block in filter(None, self._blocks))
        return self._chunks(chain(list(islice(parsed, 1)), parsed))

    def _submit(self, block: bytes) -> Parsed:
        return self._parser.submit(with_line_feeds(block), self._layout)

    def _chunks(self, blocks: Iterator[tuple[bytes, Parsed]]) -> Iterator[pa.Table]:
        for block, parsed in blocks:
            if (rows := parsed()) is None:
                self._take(block)
                yield from chunks(self._row_by_row(), self._header.columns)
            else:
                yield with_line_numbers(rows, self._line)
                self._line += rows.num_rows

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
