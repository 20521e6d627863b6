"""The header of a delimited file or a sheet: finding it, and fitting rows to its columns."""

from collections import Counter
from collections.abc import Sequence

from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import LINE, UNNAMED, Names
from lakehouse.sources.formats.rows import Row, rejected
from lakehouse.sources.formats.text import storable

HEAD_ROWS = 100  # the header is among these


def find_header(head: Sequence[Sequence[str]], names: Names) -> tuple[int, int]:
    """Return the score and the index of the best header among some rows. A score of 0 is none."""
    if names.source.columns:
        scores = [names.matches(cells) for cells in head]
    else:  # with nothing declared, it is the first row that is about as full as the fullest
        filled = [sum(map(bool, map(str.strip, cells))) for cells in head]
        fullest = max(filled, default=0)
        width, rows = next(iter(Counter(map(len, filter(any, head))).most_common(1)), (0, 0))
        score = rows * 100 + width if width > 1 else 1
        scores = [
            score * (count > 0.6 * fullest and len(c) >= width - 1)
            for count, c in zip(filled, head, strict=True)
        ]
    best = max(scores, default=0)
    return best, scores.index(best) if best else 0


class Header:
    """A file's header, which maps the cells of each row to columns."""

    def __init__(self, cells: Sequence[str], names: Names) -> None:
        self.columns = names.header(cells)
        self._cells = [cell.strip().lower() for cell in cells]
        self.words = [storable(cell) for cell in self._cells]
        self._sorted = sorted(self._cells)
        named = [n for n, name in enumerate(self.columns, start=1) if not name.startswith(UNNAMED)]
        self._needed = max(named, default=0)
        self._named = len(named)

    def row(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """Return cells as a row, or None if they are empty or repeat the header."""
        if not any(map(str.strip, cells)) or self.is_repeated_by(cells):
            return None
        row: Row = {name: cell or None for name, cell in zip(self.columns, cells, strict=False)}
        if not self._needed <= len(cells) <= len(self.columns):
            row |= rejected(line, f"has {len(cells)} cells, not {len(self.columns)}", text)
        row[LINE] = line
        return row

    def above(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """Reject a row above the header if it is as full as data. Return None for a title."""
        filled = sum(map(bool, map(str.strip, cells)))
        is_full = filled > max(2, self._named / 2) or filled == self._named == 2
        return rejected(line, "is above the header", text) if is_full else None

    def is_repeated_by(self, cells: Sequence[str]) -> bool:
        """Return whether cells repeat the header. Raises UnreadableError if they reorder it."""
        if len(cells) != len(self._cells) or _as_name(cells[0]) not in self._cells:
            return False
        names = list(map(_as_name, cells))
        if names != self._cells and sorted(names) == self._sorted:
            problem = "its header comes again in another order. Deliver each part as a file"
            raise UnreadableError(problem)
        return names == self._cells


def _as_name(cell: str) -> str:
    return cell.strip().lstrip("\ufeff").lower()
