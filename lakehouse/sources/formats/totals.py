"""Finding the rows of a report that only add up others. As data, they would count twice."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse.sources.chunk import ADDED, LINE, PROBLEM, column
from lakehouse.sources.formats.limits import AmbiguousError
from lakehouse.sources.formats.looks import Kind
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.parsing import numbers

Row = Mapping[str, Any]

_WORDS = (
    "(?:grand |sub[- ]?|sous[- ])?total(?:s|e|es|en|t)?|totaux|totaal|sum|summa|suma|gesamt"
    "|(?:gesamt|zwischen|end)?summe|insgesamt|razem|celkem|toplam|yhteensä|итого|всего|合計|合计|小計|总计"
)
TOTAL_STEMS = (  # each of those words has one
    *("tota", "sum", "gesamt", "razem", "celkem", "toplam", "yhteens"),
    *(
        "\u0442\u043e\u0433",
        "\u0422\u041e\u0413",
        "\u0435\u0433\u043e",
        "\u0415\u0413\u041e",
        "計",
        "计",
    ),
)
_LONGEST_LABEL = 80
_LABEL = re.compile(rf"(?i)\W*(?:\S+ ){{0,3}}(?:{_WORDS})(?:[ :(].{{0,30}})?\W*")
_BARE_LABEL = re.compile(rf"(?i)\W*(?:{_WORDS})\W*")
_COUNT_LABEL = re.compile(r"(?i)\W*(?:trailer|(?:record |row )?count|rows|records)\W*")
_ROWS = "_rows"  # among the sums


@dataclass(frozen=True)
class _Suspect:
    """A row that may be a total. Each number is there twice, read with either decimal mark."""

    row: Row
    own: Mapping[str, float]
    above: Mapping[str, float]  # the sums of all rows above it


def cells_of(row: Row) -> dict[str, str]:
    """Return the cells of a row that hold something."""
    own = ((n, cell) for n, cell in row.items() if n not in ADDED)
    return {name: cell.strip() for name, cell in own if cell and cell.strip()}


def find_totals(
    spool: Spool,
    labels: list[str],
    tail: Sequence[Row],
    kinds: Mapping[str, Kind],
    reading: Reading,
) -> list[int]:
    """Return the lines of the totals. Raises AmbiguousError if a row may or may not be one.

    `labels` are its cells that say "total", and `tail` has the last rows before any footer.
    """
    setting, numeric = reading.source.totals, [n for n, kind in kinds.items() if kind == "number"]
    if setting == "keep" or not tail:
        return []
    last, filled = tail[-1], {n for row in tail[-3:-1] for n in cells_of(row) if n not in numeric}
    own = [cell for name, cell in cells_of(last).items() if name not in numeric]
    is_unlabelled = bool(filled) and not own
    labelled = (rows_with(chunk, labels)[LINE] for chunk in (spool if labels else ()))
    lines = [line for each in labelled for line in each if line <= last[LINE]]
    lines += [last[LINE]] * (is_unlabelled or any(map(_COUNT_LABEL.fullmatch, own)))
    if not lines:
        return []
    *suspects, everything = _with_sums(spool, lines, last[LINE], numeric)
    usual = {n for n in filled if sum(n in cells_of(row) for row in tail) * 2 >= len(tail)}
    found = list(_judged(suspects, everything.above, last[LINE], usual, kinds, setting))
    if found:
        shown = " ".join(cells_of(found[0]).values())[:40]
        more = f", and {len(found) - 1} more like it" * (len(found) > 1)
        reading.notes.append(f"its total on line {found[0][LINE]}, {shown!r}, was left out{more}")
        reading.skipped["total"] += len(found)
    return [row[LINE] for row in found]


def is_label(cell: str) -> bool:
    return len(cell) <= _LONGEST_LABEL and _LABEL.fullmatch(cell) is not None


def rows_with(chunk: pl.DataFrame, cells: list[str]) -> pl.DataFrame:
    """Return the rows that have any of some cells."""
    own = (column(chunk, name) for name in chunk.columns if name not in ADDED)
    return chunk.filter(pl.any_horizontal(each.is_in(cells) for each in own))


def _with_sums(spool: Spool, lines: list[int], last: int, numeric: list[str]) -> Iterator[_Suspect]:
    """Yield the rows on some lines, and then an empty one that has all rows above it."""
    carried: dict[str, float] = {}
    for chunk in (chunk.filter(pl.col(LINE) <= last) for chunk in spool):
        readings = (
            numbers.readings(column(chunk, n).str.strip_chars()) for n in numeric if n in chunk
        )
        named = {
            f"{n}{way}": r
            for n, pair in enumerate(readings)
            for way, r in zip(".,", pair, strict=True)
        }
        values = (
            chunk.select(**named, **{_ROWS: pl.repeat(1, pl.len())}).cast(pl.Float64).fill_null(0)
        )
        sums, is_suspect = values.select(pl.all().cum_sum() - pl.all()), chunk[LINE].is_in(lines)
        found = (each.filter(is_suspect).to_dicts() for each in (chunk, values, sums))
        for row, own, above in zip(*found, strict=True):
            yield _Suspect(row, own, {n: total + carried.get(n, 0) for n, total in above.items()})
        carried = {each.name: carried.get(each.name, 0) + float(each.sum()) for each in values}
    yield _Suspect({}, {}, carried)


def _judged(
    suspects: list[_Suspect],
    everything: Mapping[str, float],
    last: int,
    usual: set[str],
    kinds: Mapping[str, Kind],
    setting: str | None,
) -> Iterator[Row]:
    """Yield the suspects that are totals. `usual` names the other columns that most rows fill."""
    in_totals = dict.fromkeys(everything, 0.0)
    at_last_total = dict(in_totals)
    for suspect in suspects:
        row, own, cells = suspect.row, suspect.own, cells_of(suspect.row)
        name = next((n for n, cell in cells.items() if is_label(cell)), None)
        above = {n: suspect.above[n] - in_totals[n] for n in own}
        group = {n: above[n] - at_last_total[n] for n in own}
        below = {n: everything[n] - own[n] for n in own} if not above[_ROWS] else above
        is_bare, is_last = bool(name and _BARE_LABEL.fullmatch(cells[name])), row[LINE] == last
        has_gaps = not usual <= cells.keys() or bool(row[PROBLEM])
        fewest = 1 if name and (has_gaps or (is_bare and is_last)) else 2
        adds_up = any(s[_ROWS] >= fewest and _is_sum(own, s) for s in (above, group, below))
        is_count = (
            not name
            and above[_ROWS] in own.values()
            and any(map(_COUNT_LABEL.fullmatch, cells.values()))
        )
        stands_out = has_gaps or (is_last and len(usual) <= 1)
        if (
            name in kinds
            or is_count
            or (adds_up and stands_out)
            or (setting and (adds_up or is_bare))
        ):
            in_totals, at_last_total = {n: in_totals[n] + own[n] for n in own}, above
            yield row
        elif name and (adds_up or (is_bare and stands_out and "number" in kinds.values())):
            doubt = "is filled in like a row" if adds_up else "is not the sum of the rows above"
            raise AmbiguousError(
                f"line {row[LINE]} says {cells[name]!r}, but {doubt}. "
                "Set totals='skip' to leave such rows out, or totals='keep'",
                totals="keep",
            )


def _is_sum(own: Mapping[str, float], sums: Mapping[str, float]) -> bool:
    """Return whether any of a row's numbers is its column's sum. Others may be averages."""
    numbers = (name for name in own if name != _ROWS and own[name])
    return any(math.isclose(own[name], sums[name], abs_tol=0.0051) for name in numbers)
