"""Running sums of a table's numbers, to test whether a row adds up others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse.sources.chunk import LINE, column
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.parsing import numbers

_ROWS = "rows"
_HALF_A_CENT, _MAX_ROUNDING = 0.0051, 0.001  # the second is a share of the sum


@dataclass(frozen=True)
class Sums:
    """The sums of some rows.

    The decimal mark is not known yet, so column `n` has two: `.n` and `,n`. `#n` counts its terms.
    """

    values: Mapping[str, float]

    def __getitem__(self, key: str) -> float:
        return self.values.get(key, 0)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums({key: self[key] + other[key] for key in {*self.values, *other.values}})

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums({key: self[key] - other[key] for key in {*self.values, *other.values}})

    @property
    def rows(self) -> int:
        return int(self[_ROWS])

    def terms(self, name: str) -> int:
        """Return how many of a column's numbers are not zero."""
        return int(self[f"#{name}"])

    def agrees(self, name: str, parts: "Sums") -> bool:
        """Return whether a column has the same sum in `parts`, which may each have been rounded."""
        pairs = [(self[mark + name], parts[mark + name]) for mark in ".,"]
        if not self.terms(name):
            return all(abs(theirs) <= _HALF_A_CENT for _, theirs in pairs)
        rounding = _HALF_A_CENT * parts.terms(name)
        return any(
            abs(own - theirs) <= max(_HALF_A_CENT, min(rounding, _MAX_ROUNDING * abs(own)))
            for own, theirs in pairs
            if own
        )


@dataclass(frozen=True)
class SummedRow:
    """A row, with its own numbers and the sums of all rows above it."""

    row: Mapping[str, Any]
    own: Sums
    above: Sums


def with_sums(
    spool: Spool, lines: Sequence[int], last: int, numeric: Sequence[str]
) -> Iterator[SummedRow]:
    """Yield the rows on some lines, and then an empty one that is below the `last` line."""
    carried = Sums({})
    for chunk in (chunk.filter(pl.col(LINE) <= last) for chunk in spool.frames()):
        named = {_ROWS: pl.repeat(1, pl.len())}
        for name in (name for name in numeric if name in chunk):
            point, comma = numbers.readings(column(chunk, name).str.strip_chars())
            is_term = pl.coalesce(point, comma).cast(pl.Float64) != 0
            named |= {f".{name}": point, f",{name}": comma, f"#{name}": is_term}
        values = chunk.select(**named).cast(pl.Float64).fill_null(0)
        above = values.select(pl.all().cum_sum() - pl.all())
        is_wanted = chunk[LINE].is_in(lines)
        found = (each.filter(is_wanted).to_dicts() for each in (chunk, values, above))
        for row, own, sums in zip(*found, strict=True):
            yield SummedRow(row, Sums(own), carried + Sums(sums))
        carried += Sums(values.sum().row(0, named=True))
    yield SummedRow({}, Sums({}), carried)
