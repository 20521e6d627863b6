"""Parsing blocks of plain rows with Arrow, several small ones at a time."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from lakehouse.sources.formats.limits import MIB
from lakehouse.sources.formats.naming import is_header
from lakehouse.sources.formats.survey import surveyed
from lakehouse.sources.formats.text import storable
from lakehouse.tables.source import Source

_SMALL = MIB
_FEW_LINES, _BYTES_PER_QUOTED_LINE = 100, 500

Parsed = Callable[[], pa.Table | None]


@dataclass(frozen=True)
class Layout:
    """All that decides how a block is parsed, other than its bytes."""

    source: Source
    separator: str
    quote: str
    escape: str
    columns: tuple[str, ...]
    header: tuple[str, ...]  # its cells, as `as_name` gives them
    names: frozenset[str]  # of the declared columns, as the file has them, in lower case


@dataclass
class _Group:
    """Blocks that are parsed as one. If that is plain, then so is each of them."""

    layout: Layout
    blocks: list[bytes] = field(default_factory=list)
    parts: list[pa.Table] | None = None  # each block's rows, or empty if they must go one by one

    def rows_of(self, position: int) -> pa.Table | None:
        if self.parts is None:
            self.parts = self._parse() if len(self.blocks) > 1 else []
        if self.parts:
            return self.parts[position]
        return parse_block(self.blocks[position], self.layout)

    def _parse(self) -> list[pa.Table]:
        rows = parse_block(b"".join(self.blocks), self.layout)
        starts = list(accumulate((block.count(b"\n") for block in self.blocks), initial=0))
        if rows is None or rows.num_rows != starts[-1]:
            return []
        return [rows[start:end] for start, end in pairwise(starts)]


class BlockParser:
    """Parses the small blocks that wait together, since a call costs as much as 2,000 lines."""

    def __init__(self) -> None:
        self._group: _Group | None = None

    def submit(self, block: bytes, layout: Layout) -> Parsed:
        """Take a block of whole lines, and return a function that gives what `parse_block` does."""
        if len(block) > _SMALL or block.startswith(codecs.BOM_UTF8):  # which Arrow drops if first
            return partial(parse_block, block, layout)
        group = self._group
        if group is None or group.parts is not None or group.layout != layout:
            group = self._group = _Group(layout)
        group.blocks.append(block)
        return partial(group.rows_of, len(group.blocks) - 1)


def parse_block(block: bytes, layout: Layout) -> pa.Table | None:
    """Return a block's rows, or None if any line is not exactly one plain row."""
    has_escapes = layout.escape and layout.escape.encode() in block
    if has_escapes or not layout.separator.isascii() or not _is_plainly_quoted(block, layout):
        return None
    read = ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=layout.columns)
    parse = ParseOptions(
        delimiter=layout.separator, quote_char=layout.quote or False, ignore_empty_lines=False
    )
    convert = ConvertOptions(
        column_types=dict.fromkeys(layout.columns, pa.large_string()),
        null_values=[""],
        strings_can_be_null=True,
        check_utf8=not block.isascii(),
    )
    try:
        rows = read_csv(pa.BufferReader(block), read, parse, convert)
    except pa.ArrowInvalid:
        return None
    distinct = {name: rows[name].unique() for name in layout.columns}
    if _has_other_lines(rows, distinct[layout.columns[0]], layout.header):
        return None
    return surveyed(rows, distinct, layout.names, layout.source)


def _has_other_lines(rows: pa.Table, firsts: pa.Array, header: tuple[str, ...]) -> bool:
    """Return whether a row is empty, or is the header again. `firsts` are the first cells."""
    # Only a row that starts like the header, or with nothing, can be either.
    starts = pc.utf8_lower(pc.utf8_trim(firsts.fill_null(""), " \t\xa0\ufeff"))
    doubtful = firsts.filter(pc.is_in(starts, pa.array(["", *map(storable, header[:1])])))
    if not len(doubtful):
        return False
    return any(
        not any(map(str.strip, cells)) or is_header(cells, header)
        for batch in rows.filter(pc.is_in(rows.column(0), doubtful)).to_batches(1000)
        for cells in zip(*(column.fill_null("").to_pylist() for column in batch), strict=True)
    )


def _is_plainly_quoted(block: bytes, layout: Layout) -> bool:
    """Return whether Arrow would read a block's quotes correctly.

    It reads `"a"b` as `ab`, and does not count the lines in a cell.
    """
    if not layout.quote or layout.quote.encode() not in block:
        return True
    mark, quote = (rf"\x{{{ord(c):x}}}" for c in (layout.separator, layout.quote))
    quoted = rf"{quote}(?:[^{quote}\n]|{quote}{quote})*{quote}"
    cell = rf"(?:{quoted}| *(?:[^{quote} \n{mark}][^\n{mark}]*)?)"
    lines = pa.scalar(_lines_with(layout.quote.encode(), block), pa.binary())
    return bool(pc.match_substring_regex(lines, rf"\A{cell}(?:[\n{mark}]{cell})*\z").as_py())


def _lines_with(mark: bytes, block: bytes) -> bytes:
    """Return a block's lines that have a mark. Once those are dense, all the rest come too."""
    lines, end = list[bytes](), 0
    while (found := block.find(mark, end)) >= 0:
        start, end = block.rfind(b"\n", 0, found) + 1, block.find(b"\n", found) + 1
        is_dense = not end or len(lines) > _FEW_LINES + end // _BYTES_PER_QUOTED_LINE
        if is_dense:
            end = len(block)
        lines.append(block[start:end])
    return b"".join(lines)
