"""The reader for CSV and its kin: working out a file's dialect from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from lakehouse.sources.formats.delimited_rows import Body, Syntax
from lakehouse.sources.formats.header import (
    HEAD_ROWS,
    Header,
    Place,
    find_header,
    joined,
    names_without_header,
)
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import Reading, chunks
from lakehouse.sources.formats.table_body import only_rows
from lakehouse.sources.formats.text import decoded, first_lines, utf8, whole_lines
from lakehouse.sources.formats.unpacking import Member

_USUAL_SEPARATORS = ",;\t|"
_RARE_SEPARATORS = "~^¦"  # tried where no declared names can show another
_SAMPLE_ROWS = 20
_RULE = re.compile(r"(?=.*---)[-+,;|\s]+")  # under a header, as database shells print it
_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)


def read_delimited(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Find a file's separator, quoting and header now, and return its rows as chunks of text."""
    return only_rows(_read(member, reading), reading)


def _read(member: Member, reading: Reading) -> Iterator[pa.Table]:
    names, source = reading.names, reading.source
    blocks = whole_lines(utf8(member.blocks, source.encoding))
    first = next(blocks, b"")
    stated = _SEPARATOR_LINE.match(first)
    top = source.skip_top or (1 if stated else 0)  # lines to skip
    line = 1
    while line <= top or not first or first.isspace():
        dropped = first_lines(first, top - line + 1 if line <= top else len(first))
        reading.skipped.update("title" for text in dropped if text.strip())
        first = first[sum(map(len, dropped)) :] or next(blocks, b"")
        line += len(dropped)
        if not first:
            return iter(())

    raw = first_lines(first, HEAD_ROWS)
    lines = [decoded(text).rstrip("\r\n") for text in raw]
    separators = decoded(stated[1]) if stated else source.separator or _USUAL_SEPARATORS
    quote = '"' if source.quote is None else source.quote
    syntax, head, place = _layout(lines, separators, Syntax(",", quote, source.escape or ""), names)
    if source.escape is None and _has_backslash_escapes(first, syntax):
        syntax = replace(syntax, escape="\\")
    start = place.start
    if start and quote and all(text.count(quote) % 2 for text in lines[start - 1 : start + 1]):
        start -= 1  # that was the second line of a header whose first name has a line break
    rows, used = _header_rows(lines[start:], place.rows, syntax)
    cells = joined(rows, names) if rows else names_without_header(head, names)
    if rows and any(_RULE.fullmatch(text) for text in lines[start + used : start + used + 1]):
        reading.skipped["title"] += 1
        used += 1
    below = [row for row in head[start + used :] if any(row)]
    if len(below) > 1 and all(len(row) == len(cells) + 1 and not row[-1] for row in below):
        cells.append("")  # each row ends with a separator, and the header does not
    reading.learn(
        format="csv",
        **vars(syntax),
        header_line=line + start if rows else None,
        header_rows=len(rows),
    )
    header = Header(cells, reading)
    above = chunks(header.above(head[:start], lines[:start], line), header.columns)
    rest = chain([first[sum(map(len, raw[: start + used])) :]], blocks)
    return chain(above, Body(rest, line + start + used, header, syntax, reading).chunks())


def _layout(
    lines: list[str], separators: str, syntax: Syntax, names: Names
) -> tuple[Syntax, list[list[str]], Place]:
    """Return the syntax that gives the best header, the split lines, and the header's place."""
    declared = len(names.source.columns) if names.source.header_rows is None else 0
    others = _other_marks(lines) if declared else _RARE_SEPARATORS
    tried = []
    for separator in chain(separators, others if separators == _USUAL_SEPARATORS else ()):
        if separator in (syntax.quote, syntax.escape):
            continue
        each = replace(syntax, separator=separator)
        tried.append(each)
        if declared and len(names.named_by(each.split(lines[0]))) == declared:
            return each, each.split_each(lines[:_SAMPLE_ROWS]), Place(declared)
    best = syntax, list[list[str]](), Place(0)
    for each in tried:
        head = each.split_each(lines)
        if (place := find_header(head, names)).score > best[2].score:
            best = each, head, place
    if not best[2].score:
        first_line = [line for line in lines if line.strip()][:1]
        raise names.not_found(
            first_line, ", separator= or encoding=, or header_rows=0 if it has no header"
        )
    return best


def _other_marks(lines: list[str]) -> Iterator[str]:
    """Yield the commonest marks in the first lines, in case no usual separator fits."""
    marks = Counter(re.findall(r'[^\w"\0\udc80-\udcff]', "".join(lines[:10])[:10_000]))
    yield from (mark for mark, _ in marks.most_common(8) if mark not in _USUAL_SEPARATORS)


def _has_backslash_escapes(block: bytes, syntax: Syntax) -> bool:
    """Return whether some lines are well quoted only with backslashes, and none only without."""
    if not syntax.quote or syntax.separator == "\\" or b"\\" not in block:  # one byte is quick
        return False
    if b"\\" + syntax.quote.encode() not in block:
        return False
    lines = [decoded(line) for line in block.splitlines() if syntax.quote.encode() in line]
    both = (syntax, replace(syntax, escape="\\"))
    verdicts = {tuple(each.parse([line]) is not None for each in both) for line in lines}
    return (False, True) in verdicts and (True, False) not in verdicts


def _header_rows(lines: list[str], count: int, syntax: Syntax) -> tuple[list[list[str]], int]:
    """Return the header's rows and its number of lines. A quoted name may span several."""
    reader = syntax.reader(f"{line}\n" for line in lines)
    rows: list[list[str]] = [next(reader, []) for _ in range(count)]
    for cell in chain(*rows):
        if cell.endswith("\n") or syntax.separator in cell.partition("\n")[2]:
            raise UnreadableError(
                "a quote in its header is never closed. Fix that, or set quote=''"
            )
    return rows, reader.line_num
