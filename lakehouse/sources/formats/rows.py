"""What the readers share: finding the header, and gathering rows into chunks."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time

import polars as pl

from lakehouse.sources.formats.limits import MIB, UnreadableError, check_columns
from lakehouse.sources.formats.naming import LINE, PROBLEM, TEXT, UNNAMED, Names
from lakehouse.sources.formats.text import storable

HEAD_ROWS = 100  # the header is among these
_CHUNK_CELLS = 1_000_000
_CHUNK_CHARACTERS = 32 * MIB

Row = dict[str, str | int | None]


@dataclass
class Reading:
    """One delivery being read, and what is learnt of it on the way."""

    names: Names
    notes: list[str] = field(default_factory=list)
    # How far a point can be taken for a decimal point: "always", "usually" or "unsure".
    point: str = "always"


def find_header(head: Sequence[Sequence[str]], names: Names) -> tuple[int, int]:
    """How well the best row does as a header, and its position. No good at all is 0."""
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
    def __init__(self, cells: Sequence[str], names: Names) -> None:
        self.columns = names.header(cells)
        self._cells = [cell.strip().lower() for cell in cells]
        self.words = [storable(cell) for cell in self._cells]
        self._sorted = sorted(self._cells)
        named = [n for n, name in enumerate(self.columns, start=1) if not name.startswith(UNNAMED)]
        self._needed = max(named, default=0)
        self._named = len(named)

    def row(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """None for a row that is empty, or is the header again."""
        if not any(map(str.strip, cells)) or self.is_repeated_by(cells):
            return None
        row: Row = {name: cell or None for name, cell in zip(self.columns, cells, strict=False)}
        if not self._needed <= len(cells) <= len(self.columns):
            row |= rejected(line, f"has {len(cells)} cells, not {len(self.columns)}", text)
        row[LINE] = line
        return row

    def above(self, line: int, cells: Sequence[str], text: str) -> Row | None:
        """A title is dropped. A row that is as full as data is not."""
        filled = sum(map(bool, map(str.strip, cells)))
        is_full = filled > max(2, self._named / 2) or filled == self._named == 2
        return rejected(line, "is above the header", text) if is_full else None

    def is_repeated_by(self, cells: Sequence[str]) -> bool:
        if len(cells) != len(self._cells) or _as_name(cells[0]) not in self._cells:
            return False
        names = list(map(_as_name, cells))
        if names != self._cells and sorted(names) == self._sorted:
            raise UnreadableError(
                "its header comes again in another order. Deliver each part as a file"
            )
        return names == self._cells


def _as_name(cell: str) -> str:
    return cell.strip().lstrip("\ufeff").lower()


def rejected(line: int, problem: str, text: str) -> Row:
    return {LINE: line, PROBLEM: f"row: {problem}", TEXT: storable(text)}


def chunks(rows: Iterable[Row | None], columns: Iterable[str] = ()) -> Iterator[pl.DataFrame]:
    """Rows as frames. A column is kept even if it first shows in the last row."""
    seen = dict.fromkeys([*columns, PROBLEM])
    waiting: list[Row] = []
    characters = 0
    for row in rows:
        if row is None:
            continue
        if not row.keys() <= seen.keys():
            seen |= dict.fromkeys(row)
            check_columns(len(seen.keys() - {LINE, PROBLEM, TEXT}))
        waiting.append(row)
        characters += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(waiting) * len(seen) >= _CHUNK_CELLS or characters >= _CHUNK_CHARACTERS:
            yield _frame(waiting, seen)
            waiting, characters = [], 0
    if waiting:
        yield _frame(waiting, seen)


def _frame(rows: list[Row], columns: Iterable[str]) -> pl.DataFrame:
    kinds = {name: pl.Int64 if name == LINE else pl.String for name in columns}
    return pl.DataFrame(
        [pl.Series(n, [row.get(n) for row in rows], kind) for n, kind in kinds.items()]
    )


def as_text(value: object) -> str | None:
    """A typed value as text that reads back as the same value."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=as_text, ensure_ascii=False)
    return str(value)


def typed_number(text: str, names: Names) -> str:
    """A number that came as a number, in the notation that the source says its text is in."""
    return text.replace(".", ",") if names.source.decimal == "," else text
