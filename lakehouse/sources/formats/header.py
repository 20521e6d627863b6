"""The header of a delimited file or a sheet: finding it, and fitting rows to its columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from lakehouse.sources.chunk import LINE
from lakehouse.sources.formats.looks import fits, kinds_of
from lakehouse.sources.formats.naming import UNNAMED, Names
from lakehouse.sources.formats.rows import Reading, Row, rejected
from lakehouse.sources.formats.text import storable

HEAD_ROWS = 100  # the header is among these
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
        width, rows = _usual_width(head)
        return Place(1 + rows * (width >= max(2, len(names.required))), min(filled, default=0), 0)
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
    """Score the first row that is about as full as the fullest, for when nothing is declared."""
    filled = {n: sum(map(bool, map(str.strip, head[n]))) for n in starts}
    (width, count), fullest = _usual_width(head), max(filled.values(), default=0)
    full = [n for n in starts if filled[n] > 0.6 * fullest and len(head[n]) >= width - 1]
    # A title can be as full, but is not followed by a row as wide.
    leading = [n for n in full if [len(cells) for cells in head[n : n + 2]] == [width, width]]
    if leading and not any(fits(cell, "number") or fits(cell, "time") for cell in head[leading[0]]):
        full = leading
    return [(n in full) * (count * 100 + width if width > 1 else 1) for n in starts]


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
    width, declared = _usual_width(head)[0], list(names.source.columns)
    others = [f"column_{number + 1}" for number in range(len(declared), width)]
    return [*declared[: max(width, len(names.required))], *others]


class Header:
    """A file's header, which maps the cells of each row to columns."""

    def __init__(self, cells: Sequence[str], reading: Reading) -> None:
        self.columns, self._reading = reading.columns(cells), reading
        self._cells = [_as_name(cell) for cell in cells] if reading.dialect.header_rows else []
        self.first_word = storable(self._cells[0]) if self._cells else ""
        named = [n for n, name in enumerate(self.columns, start=1) if not name.startswith(UNNAMED)]
        self._needed, self._kinds = max(named, default=0), kinds_of(reading.source)

    def row(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """Return cells as a row, or None if they are empty or repeat the header."""
        if not any(map(str.strip, cells)):
            return None
        if self.is_repeated_by(cells):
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
            filled = sum(map(bool, map(str.strip, cells)))
            is_full = filled > max(2, self._needed / 2) or filled == self._needed == 2
            if n > gap and is_full and self.could_be_row(cells):
                yield rejected(line + n, "is above the header", text)
            elif filled:
                self._reading.skipped["title"] += 1

    def could_be_row(self, cells: Sequence[str]) -> bool:
        """Return whether cells are as many as a row's, with numbers and times in their places."""
        pairs = zip(map(self._kinds.get, self.columns), cells, strict=False)
        is_wide = self._needed <= len(cells) <= len(self.columns)
        return is_wide and all(fits(cell, kind) for kind, cell in pairs if kind and cell.strip())

    def is_repeated_by(self, cells: Sequence[str]) -> bool:
        is_alike = len(cells) == len(self._cells) and _as_name(cells[0]) == self._cells[0]
        return is_alike and list(map(_as_name, cells)) == self._cells


def _as_name(cell: str) -> str:
    return cell.strip().lstrip("\ufeff").lower()
