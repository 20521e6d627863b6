"""Telling the rows below a header from a footer, a second header, or a total."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.chunk import ADDED, LINE, PROBLEM, TEXT
from lakehouse.sources.formats.labels import is_label
from lakehouse.sources.formats.limits import AmbiguousError
from lakehouse.sources.formats.looks import Kind, fits, kinds_in, kinds_of
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.formats.shape import Row, cells_of
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.formats.survey import odd_cells
from lakehouse.sources.formats.totals import find_totals, may_be_total, rows_with

_SAMPLE, _TAIL, _MAX_SUSPECTS = 200, 60, 200  # rows
_SIGN_OFF = re.compile(  # no row starts like this
    r"\W*(end of (the )?(report|file|data|statement|list|export)|page \d+ of"
    r"|(report )?(generated|printed|exported|downloaded|created) (on|by|at)\b"
    r"|no filters applied|applied filters:)",
    re.IGNORECASE,
)
_FOOTER = re.compile(  # a row may, if it has nothing else
    r"\W*((report )?(generated|printed|exported|downloaded)\b|page \d"
    r"|end of \w+\W*$|(source|notes?|rows|records|(record |row )?count) ?:|copyright"
    r"|confidential\b|\d+ (rows?|records?|lines?)\b|no (rows|records|data)\b"
    r"|(eof|end|trailer)\W*$)|©|# |[-=*_`]{3}",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"\W*(summary|totals)\b", re.IGNORECASE)
_WORDS_IN_A_SENTENCE = 4


def only_rows(chunks: Iterator[pa.Table], reading: Reading) -> Iterator[pa.Table]:
    """Yield a table's chunks without the lines that are not rows, and account for those."""
    spool, source = reading.spool(chunks), reading.source
    if not spool.rows:
        return
    kinds = kinds_of(source) if source.columns else _kinds_shown(spool)
    header_words, labels = _odd_cells(spool, reading)
    if not (header_words or labels or source.skip_end) and _ends_with_a_row(spool, kinds):
        yield from spool
        return
    tail = _tail(spool, (source.skip_end or 0) + _TAIL)
    count = min(source.skip_end or 0, len(tail))
    end = tail[-count][LINE] if count else tail[-1][LINE] + 1
    _refuse_second_header(spool, header_words, end, reading)
    if source.skip_end is None and not reading.is_partial and (count := _footer(tail, kinds)):
        end = tail[-count][LINE]
        text = " ".join(cells_of(tail[-count]).values())
        reading.notes.append(f"its footer from line {end}, {text[:40]!r}, was left out")
    reading.skipped.update(["footer"] * count)
    totals = find_totals(spool, labels, tail[: len(tail) - count], kinds, reading)
    yield from (_without(chunk, totals, end) if count or totals else chunk for chunk in spool)


def _without(chunk: pa.Table, lines: list[int], end: int) -> pa.Table:
    """Return a chunk without some lines, and without those from `end` on."""
    is_listed = pc.is_in(chunk[LINE], pa.array(lines, pa.int64()))
    return chunk.filter(pc.and_not(pc.less(chunk[LINE], end), is_listed))


def _tail(spool: Spool, count: int) -> list[Row]:
    rows: list[Row] = []
    for chunk in reversed(spool):
        rows[:0] = chunk[len(rows) - count :].to_pylist()
        if len(rows) >= count:
            break
    return rows


def _odd_cells(spool: Spool, reading: Reading) -> tuple[list[str], list[str]]:
    """Return the cells that repeat a declared column's name, and those that say "total"."""
    names, found = reading.declared_names(), set[str]()
    for chunk in spool:
        found.update(odd_cells(chunk, reading.delivered.keys() & chunk.column_names, names))
    return [cell for cell in found if cell.strip().lower() in names], list(filter(is_label, found))


def _ends_with_a_row(spool: Spool, kinds: Mapping[str, Kind]) -> bool:
    """Return whether the last row alone shows that no footer or unlabelled total ends a table."""
    chunk = next(reversed(spool))
    count = min(spool.rows, _TAIL)
    last = {
        n: cells[-1].as_py() for n, cells in zip(chunk.column_names, chunk.columns, strict=True)
    }
    if len(chunk) < count or last[LINE] - chunk[LINE][-count].as_py() >= count:  # there is a gap
        return False
    return not _is_prose(last, kinds, is_apart=False) and not may_be_total(last, kinds)


def _kinds_shown(spool: Spool) -> dict[str, Kind]:
    """Return the columns that look like numbers or times, for when none is declared."""
    sample: dict[str, list[str]] = next(
        (c[:_SAMPLE].to_pydict() for c in spool if c[PROBLEM].null_count), {}
    )
    return kinds_in({n: list(filter(None, cells)) for n, cells in sample.items() if n not in ADDED})


def _footer(tail: list[Row], kinds: Mapping[str, Kind]) -> int:
    """Count the rows at the end that are a footer. Raises AmbiguousError if that is unclear."""
    gaps = [n for n, pair in enumerate(pairwise(tail), start=1) if _has_gap(*pair)]
    block = gaps[-1] if gaps else len(tail)  # where the rows after the last empty line start
    gaps_are_rare = block > 1 and len(gaps) < block / 2  # some files have one after each row
    end = len(tail)
    while end and _is_prose(tail[end - 1], kinds, is_apart=gaps_are_rare and end > block):
        end -= 1
    if block < end - 1 and _is_heading(tail[block], kinds):
        if _SUMMARY.match(heading := " ".join(cells_of(tail[block]).values())):
            return len(tail) - block
        raise AmbiguousError(
            f"another table seems to start on line {tail[block][LINE]}, with {heading[:40]!r}. "
            f"Set skip_end={len(tail) - block} to leave it out, or skip_end=0 to read it",
            skip_end=0,
        )
    return len(tail) - end


def _has_gap(row: Row, following: Row) -> bool:
    """Return whether more lines lie between two rows than the first one's cells take."""
    if not (between := following[LINE] - row[LINE] - 1):
        return False
    return bool(
        between > sum(len(re.findall(r"\r\n?|\n", cell)) for cell in cells_of(row).values())
    )


def _is_heading(row: Row, kinds: Mapping[str, Kind]) -> bool:
    """Return whether a row has only words, alone or in the place of every number and time."""
    cells = cells_of(row)
    has_digits = any(re.search(r"\d", cell) for cell in cells.values())
    is_title = len(cells) == 1 and (row[PROBLEM] or any(map(_SUMMARY.match, cells.values())))
    return bool(cells and not has_digits and (is_title or (kinds and kinds.keys() <= cells.keys())))


def _is_prose(row: Row, kinds: Mapping[str, Kind], *, is_apart: bool) -> bool:
    """Return whether a last row is a closing remark. A bad row, or one cut short, is not."""
    cells = cells_of(row) or {"": row.get(TEXT) or ""}
    name, text = next(iter(cells.items()))
    if len(cells) > 2 or any(fits(cells[n], kinds[n]) for n in cells.keys() & kinds.keys()):
        return False
    is_broken = bool(row[PROBLEM]) or name in kinds
    if _SIGN_OFF.match(text):
        return is_broken or (len(cells) == 1 and sum(n not in ADDED for n in row) > 1)
    if _FOOTER.match(text):
        is_name = text.isalpha() and text.istitle() and not is_apart  # such as "Exported"
        return is_broken or (len(cells) == 1 and bool(kinds) and not is_name)
    words = len(re.findall(r"[^\W\d]{2,}", text)) if name and len(cells) == 1 else 0
    if is_apart and is_broken:
        return words > 0
    if name in kinds:
        return words > 1
    return words >= _WORDS_IN_A_SENTENCE and (is_broken or (is_apart and bool(kinds)))


def _refuse_second_header(spool: Spool, words: list[str], end: int, reading: Reading) -> None:
    """Raise AmbiguousError if a row below the header names the declared columns too."""
    names, first = reading.names, reading.dialect.header_line
    wanted = {name for name in reading.delivered if name in names.source.columns}
    if not words or len(wanted) < 2:
        return
    for chunk in spool.frames():
        for row in rows_with(chunk, words).head(_MAX_SUSPECTS).to_dicts():
            cells = [*cells_of(row).values(), *re.split(r'[,;|\t"]', row.get(TEXT) or "")]
            if row[LINE] < end and names.named_by(cells) >= (wanted & names.required or wanted):
                rest = sum((each[LINE] >= row[LINE]).sum() for each in spool.frames())
                is_larger = rest * 2 > sum(each.num_rows for each in spool)
                raise AmbiguousError(
                    f"line {row[LINE]} is a second header, unlike that on line {first}. Set "
                    f"skip_top={row[LINE] - 1} to start there, or skip_end={rest} to stop above it",
                    **({"skip_top": row[LINE] - 1} if is_larger else {"skip_end": rest}),
                )
