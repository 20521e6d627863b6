"""The header of a delimited file or a sheet: finding it, and fitting rows to its columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from lakehouse.sources.chunk import LINE
from lakehouse.sources.formats.looks import fits, kinds_of
from lakehouse.sources.formats.naming import UNNAMED, Names, as_name, is_header
from lakehouse.sources.formats.rows import Reading, Row, rejected

HEAD_ROWS = 100  # the header is among these
_PAGE_NUMBER = re.compile(r"\W*page \d+ (of|/) \d+\W*", re.IGNORECASE)
Head = Sequence[Sequence[str]]


class Place(NamedTuple):
    """Where a header is among a file's first rows."""

    score: int  # 0 if there is none
    start: int = 0
    rows: int = 1


def find_header(head: Head, names: Names) -> Place:
    """Return the first rows that name the most declared columns, or those that the source sets."""
    source = names.source
    filled = [n for n, cells in enumerate(head) if any(map(str.strip, cells))]
    if source.header_rows == 0:
        width, count = _usual_width(head)  # the right separator gives many rows enough cells
        is_wide = width >= max(2, len(names.required))
        return Place(1 + count if is_wide else 1, min(filled, default=0), 0)
    starts = filled if source.skip_top is None else filled[:1]
    best = _best_place(head, starts, source.header_rows or 1, names)
    if source.header_rows is None and best.score < len(names.required):
        pair = _best_place(head, starts, 2, names)
        return pair if pair.score >= len(names.required) else best
    return best


def _best_place(head: Head, starts: list[int], rows: int, names: Names) -> Place:
    if names.source.columns:
        scores = [len(names.named_by(joined(head[n : n + rows], names))) for n in starts]
    else:
        scores = _scores_by_shape(head, starts)
    best = max(scores, default=0)
    return Place(best, starts[scores.index(best)] if best else 0, rows)


def _scores_by_shape(head: Head, starts: list[int]) -> list[int]:
    """Score the likeliest header, for when nothing is declared.

    The score ranks separators and sheets: the more rows that are equally wide, the better.
    """
    width, count = _usual_width(head)
    start = _start_by_shape(head, starts)
    score = count * HEAD_ROWS + width if width > 1 else 1
    return [score if n == start else 0 for n in starts]


def _start_by_shape(head: Head, starts: list[int]) -> int | None:
    """Return the first row that is about as full as the fullest, unless it is a title."""
    width, _ = _usual_width(head)
    fullest = max((_filled(head[n]) for n in starts), default=0)
    full = [n for n in starts if _filled(head[n]) > 0.6 * fullest and len(head[n]) >= width - 1]
    if not full:
        return None
    # A title can be as full, but is not followed by a row as wide.
    leading = [n for n in full if [len(cells) for cells in head[n : n + 2]] == [width, width]]
    first = leading[0] if leading and not any(_figures(head[leading[0]])) else full[0]
    # It may also be narrower, or have a date, above a row of words that heads figures.
    for n, following in pairwise(full):
        figures = _figures(head[following])
        if following == n + 1 and any(figures) and not any(_figures(head[n])):
            is_title = any(_figures(head[first])) or len(head[first]) < len(head[n])
            is_new = all(_figures(cells) != figures for cells in head[:n])
            return n if is_title and is_new and len(head[n]) == len(figures) else first
    return first


def _figures(cells: Sequence[str]) -> list[bool]:
    """Return which cells look like numbers or times."""
    return [fits(cell, "number") or fits(cell, "time") for cell in cells]


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _usual_width(head: Head) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    return next(iter(Counter(map(len, filter(any, head))).most_common(1)), (0, 0))


def joined(rows: Head, names: Names) -> list[str]:
    """Return the names in a header of any number of rows. A merged cell heads all below it."""
    if len(rows) == 1:
        return [cell.strip() for cell in rows[0]]
    above, found = [""] * len(rows), []
    for cells in zip_longest(*rows, fillvalue=""):
        first = next((n for n, cell in enumerate(cells) if cell.strip()), None)
        above = [""] * len(rows) if first is None else [*above[:first], *cells[first:]]
        parts = [part.strip() for part in above if part.strip()]
        whole = " ".join(parts)  # or one of its parts, as a name is above its unit
        found.append(next((name for name in (whole, *parts) if names.candidates(name)), whole))
    return found


def names_without_header(head: Head, names: Names) -> list[str]:
    """Return the declared columns in order, for as many cells as the rows have."""
    width, _ = _usual_width(head)
    declared = list(names.source.columns)
    others = [f"column_{number + 1}" for number in range(len(declared), width)]
    return [*declared[: max(width, len(names.required))], *others]


class Header:
    """A file's header, which maps the cells of each row to columns."""

    def __init__(self, cells: Sequence[str], reading: Reading) -> None:
        self._reading = reading
        self.columns = reading.columns(cells)
        self.cells = tuple(map(as_name, cells)) if reading.dialect.header_rows else ()
        self._titles = set[str]()  # which a report repeats on each page
        named = [n for n, name in enumerate(self.columns, start=1) if not name.startswith(UNNAMED)]
        self._needed = max(named, default=0)  # cells in a row, up to the last named column
        self._kinds = kinds_of(reading.source)

    def row(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """Return cells as a row, or None if they are empty or part of a page break."""
        if not (filled := _filled(cells)):
            return None
        if filled == 1 < self._needed and self._is_page_title("".join(cells).strip()):
            self._reading.skipped["title"] += 1
            return None
        if is_header(cells, self.cells):
            self._reading.skipped["header"] += 1
            return None
        row: Row = {name: cell or None for name, cell in zip(self.columns, cells, strict=False)}
        if not self._needed <= len(cells) <= len(self.columns):
            row |= rejected(line, f"has {len(cells)} cells, not {len(self.columns)}", text)
        row[LINE] = line
        return row

    def above(self, rows: Head, texts: Sequence[str], line: int) -> Iterator[Row]:
        """Skip the titles and summaries above the header. Reject what looks like a row of data."""
        gap = max((n for n, cells in enumerate(rows) if not any(map(str.strip, cells))), default=-1)
        for n, (cells, text) in enumerate(zip(rows, texts, strict=True)):
            filled = _filled(cells)
            is_full = filled > max(2, self._needed / 2) or filled == self._needed == 2
            if n > gap and is_full and self.could_be_row(cells):
                yield rejected(line + n, "is above the header", text)
            elif filled:
                self._reading.skipped["title"] += 1
                self._titles.add("".join(cells).strip())

    def _is_page_title(self, text: str) -> bool:
        return text in self._titles or _PAGE_NUMBER.fullmatch(text) is not None

    def could_be_row(self, cells: Sequence[str]) -> bool:
        """Return whether cells are as many as a row's, with numbers and times in their places."""
        pairs = zip(map(self._kinds.get, self.columns), cells, strict=False)
        is_wide = self._needed <= len(cells) <= len(self.columns)
        return is_wide and all(fits(cell, kind) for kind, cell in pairs if kind and cell.strip())
