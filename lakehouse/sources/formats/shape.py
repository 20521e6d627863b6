"""Which cells a table's rows usually fill, so that a line that is no row stands out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from lakehouse.sources.chunk import ADDED, LINE
from lakehouse.sources.formats import labels
from lakehouse.sources.formats.looks import Kind, fits, kinds_in

Row = Mapping[str, Any]

_MAX_CLOSING_ROWS = 8  # such as the tax and the amount due, below a total


@dataclass(frozen=True)
class Shape:
    """What a table's rows look like, going by the last ones."""

    kinds: Mapping[str, Kind]
    usual: list[str]  # the columns that most rows fill, other than numbers after the first column
    last_line: int
    closing: frozenset[int] = frozenset()  # the lines of the sparse rows at the end

    def words(self, row: Row) -> dict[str, str]:
        """Return a row's cells other than its numbers, and the dashes that stand for nothing."""
        return {
            name: cell
            for name, cell in cells_of(row).items()
            if cell.strip("-") and not self._is_number(name, cell)
        }

    def _is_number(self, name: str, cell: str) -> bool:
        if name not in self.kinds:  # a total fills undeclared columns too
            return fits(cell, "number")
        return self.kinds[name] == "number" and not labels.is_label(cell)

    def gaps(self, row: Row) -> list[str]:
        """Return the usual columns that a row leaves empty."""
        return [name for name in self.usual if not (row.get(name) or "").strip().strip("-")]

    def is_dated(self, row: Row) -> bool:
        cells = self.words(row).items()
        return any(self.kinds.get(name) == "time" and fits(cell, "time") for name, cell in cells)

    def is_sparse(self, row: Row) -> bool:
        """Return whether a row has gaps, and at most one cell that could be a label."""
        return bool(self.gaps(row)) and len(self.words(row)) <= 1 and not self.is_dated(row)


def cells_of(row: Row) -> dict[str, str]:
    """Return the cells of a row that hold something."""
    own = ((n, cell) for n, cell in row.items() if n not in ADDED)
    return {name: cell.strip() for name, cell in own if cell and cell.strip()}


def shape_of(tail: Sequence[Row], kinds: Mapping[str, Kind], label_cells: list[str]) -> Shape:
    """Return the shape of a table, given its last rows and the cells that say "total"."""
    labelled = set(label_cells)
    plain = [row for row in tail[:-1] if labelled.isdisjoint(row.values())]

    names = [name for name in tail[-1] if name not in ADDED]
    if labelled and "number" not in kinds.values():
        kinds = {**_numbers_in(tail, names, labelled), **kinds}
    keys = (name for name in names if name == names[0] or kinds.get(name) != "number")
    filled = {name: len([1 for r in plain if (c := r.get(name)) and c.strip()]) for name in keys}
    usual = [name for name, count in filled.items() if count * 2 >= len(plain) > 0]
    shape = Shape(kinds, usual, tail[-1][LINE])
    closing = takewhile(shape.is_sparse, reversed(tail[-_MAX_CLOSING_ROWS:]))
    return replace(shape, closing=frozenset(row[LINE] for row in closing))


def _numbers_in(tail: Sequence[Row], names: list[str], labelled: set[str]) -> dict[str, Kind]:
    """Return the columns that hold numbers and no label, whatever they are declared as."""
    cells = {name: [row[name] for row in tail if row.get(name)] for name in names}
    found = kinds_in({name: own for name, own in cells.items() if labelled.isdisjoint(own)})
    return {name: kind for name, kind in found.items() if kind == "number"}
