"""Finding the rows of a report that only add up others. As data, they would count twice."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

import polars as pl

from lakehouse.sources.chunk import ADDED, LINE, PROBLEM, column
from lakehouse.sources.formats import labels
from lakehouse.sources.formats.limits import AmbiguousError
from lakehouse.sources.formats.looks import Kind
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.formats.shape import Row, Shape, cells_of, shape_of
from lakehouse.sources.formats.spool import Spool
from lakehouse.sources.formats.sums import SummedRow, Sums, with_sums

_MAX_GROUPS = 100  # that a subtotal of subtotals may span
_MAX_UNLABELLED = 20_000  # subtotals in one file


class Verdict(Enum):
    """What a row is taken for. The value of a doubtful one says why, for the message."""

    ROW = "row"
    TOTAL = "total"
    BALANCE = "balance"  # left out like a total, though it adds up nothing
    LIKELY = "may be a row that happens to equal the sum of others"  # unless a TOTAL bears it out
    WRONG_SUM = "is not the sum of the rows above"
    BELOW_TOTAL = "is below the total, and is not filled in like a row"


class _Fit(NamedTuple):
    """How well a row adds up some others."""

    terms: int  # the most that any of its numbers is the sum of
    is_exact: bool  # each of its numbers is a sum, where an average or an id would not be

    @property
    def is_convincing(self) -> bool:
        return self.terms >= (2 if self.is_exact else 3)


def rows_with(chunk: pl.DataFrame, cells: list[str]) -> pl.DataFrame:
    """Return the rows that have any of some cells."""
    own = (column(chunk, name) for name in chunk.columns if name not in ADDED)
    return chunk.filter(pl.any_horizontal(each.is_in(cells) for each in own))


def may_be_total(last: Row, kinds: Mapping[str, Kind]) -> bool:
    """Return whether a last row may be a total, whichever cells the rows above it fill."""
    shape = Shape(kinds, [name for name in last if name not in ADDED], last[LINE])
    return shape.is_sparse(last) or _is_labelled(last, shape)


def _is_labelled(row: Row, shape: Shape) -> bool:
    return any(labels.is_label(cell) or labels.is_count(cell) for cell in shape.words(row).values())


def find_totals(
    spool: Spool,
    label_cells: list[str],
    tail: Sequence[Row],
    kinds: Mapping[str, Kind],
    reading: Reading,
) -> list[int]:
    """Return the lines of the totals. Raises AmbiguousError if a row may or may not be one.

    `label_cells` are the cells that say "total", and `tail` has the last rows before any footer.
    """
    setting = reading.source.totals
    if setting == "keep" or not tail:
        return []
    shape = shape_of(tail, kinds, label_cells)
    found = []
    verdicts = _verdicts(spool, label_cells, tail, shape)
    last_total = max((row[LINE] for row, each in verdicts if each is Verdict.TOTAL), default=0)
    for row, verdict in verdicts:
        is_borne_out = (
            verdict is Verdict.LIKELY and last_total and (row[LINE] < last_total or shape.gaps(row))
        )
        if verdict is Verdict.ROW:
            if setting and any(map(labels.is_bare, cells_of(row).values())):
                found.append(row)
        elif setting or is_borne_out or verdict in (Verdict.TOTAL, Verdict.BALANCE):
            found.append(row)
        else:
            raise AmbiguousError(
                f"line {row[LINE]}, {_shown(row)}, looks like a total, but {verdict.value}. "
                "Set totals='skip' to leave such rows out, or totals='keep'",
                totals="keep",
            )
    if found:
        first, *others = found
        more = f", and {len(others)} more like it" if others else ""
        reading.notes.append(
            f"its total on line {first[LINE]}, {_shown(first)}, was left out{more}"
        )
        reading.skipped["total"] += len(found)
    return [row[LINE] for row in found]


def _shown(row: Row) -> str:
    return repr(" ".join(cells_of(row).values())[:40])


def _verdicts(
    spool: Spool, label_cells: list[str], tail: Sequence[Row], shape: Shape
) -> list[tuple[Row, Verdict]]:
    """Judge the rows that may be totals. Most files have none, and are not summed."""
    last = tail[-1]
    lines = set(shape.closing)
    if label_cells:
        for chunk in spool.frames():
            labelled = rows_with(chunk, label_cells)[LINE]
            lines.update(line for line in labelled if line <= shape.last_line)
    if _is_labelled(last, shape):
        lines.add(shape.last_line)
    if not lines:
        return []
    unlabelled = _lines_like(last, spool, shape) - lines
    numeric = [name for name, kind in shape.kinds.items() if kind == "number"]
    *rows, end = with_sums(spool, [*lines, *unlabelled], shape.last_line, numeric)
    # Rows with no label are subtotals only if each of them adds up.
    if unlabelled:
        verdicts = _judge_all([*rows, end], shape, expects_subtotals=True)
        judged = list(takewhile(lambda v: v[1] is not Verdict.ROW or v[0][LINE] in lines, verdicts))
        if len(judged) == len(rows) and judged[-1][1] is not Verdict.ROW:
            return judged
    rows = [each for each in rows if each.row[LINE] in lines]
    return list(_judge_all([*rows, end], shape, expects_subtotals=False))


def _lines_like(last: Row, spool: Spool, shape: Shape) -> set[int]:
    """Return the lines with the same innermost gap as a sparse last row, as in SQL's ROLLUP."""
    if not shape.is_sparse(last):
        return set()
    name = shape.gaps(last)[-1]
    empty = (chunk[LINE].filter(chunk[name].is_null()) for chunk in spool.frames() if name in chunk)
    lines = pl.concat(empty)
    return set(lines.filter(lines < shape.last_line)) if len(lines) <= _MAX_UNLABELLED else set()


def _judge_all(
    rows: list[SummedRow], shape: Shape, *, expects_subtotals: bool
) -> Iterator[tuple[Row, Verdict]]:
    """Judge rows from the top down. The last only marks the end of the table."""
    in_totals = Sums({})
    starts = [Sums({})]  # the sums of the data at the top, and at each total
    in_data = set[str]()  # the words of rows that were no totals
    for each, following in pairwise(rows):
        above = each.above - in_totals
        is_below_total = len(starts) > 1 and above.rows == starts[-1].rows
        # A total may head its rows, if it is the first or others have.
        ends = (following, rows[-1]) if not above.rows or len(starts) > 1 else ()
        groups = chain(
            (above - start for start in (*starts[:-_MAX_GROUPS:-1], starts[0])),
            (end.above - each.above - each.own for end in ends),
        )
        fit = _best_fit(each, groups, shape)
        verdict = _judge(each, fit, above.rows, shape, expects_subtotals or len(starts) > 1)
        words = shape.words(each.row).values()
        if verdict is Verdict.WRONG_SUM and in_data.issuperset(words):
            verdict = Verdict.ROW
        if verdict is Verdict.ROW and is_below_total and each.row[LINE] in shape.closing:
            verdict = Verdict.TOTAL if any(map(labels.is_statistic, words)) else Verdict.BELOW_TOTAL
        if verdict is Verdict.ROW:
            in_data.update(words)
        else:
            in_totals += each.own
            if verdict is not Verdict.BALANCE:
                starts.append(above)
        yield each.row, verdict


def _best_fit(summed: SummedRow, groups: Iterable[Sums], shape: Shape) -> _Fit:
    """Compare a row with the sums of groups. A number before its label is more likely an id."""
    cells, words = list(cells_of(summed.row)), shape.words(summed.row)
    numbers = [name for name in cells if shape.kinds.get(name) == "number" and name not in words]
    label_at = next((cells.index(name) for name in words if labels.is_label(words[name])), -1)
    figures = [name for name in numbers if cells.index(name) > label_at] or numbers
    best = _Fit(0, False)
    for group in groups:
        sums = [name for name in numbers if summed.own.agrees(name, group)]
        terms = max((group.terms(name) for name in sums if name in figures), default=0)
        fit = _Fit(terms, is_exact=bool(sums) and sums == numbers)
        if fit.is_convincing:
            return fit
        best = max(best, fit)
    return best


def _judge(
    summed: SummedRow, fit: _Fit, rows_above: int, shape: Shape, has_totals: bool
) -> Verdict:
    """Judge one row by its label, its gaps and how well it adds up."""
    row, words = summed.row, shape.words(summed.row)
    name, label = next(((n, cell) for n, cell in words.items() if labels.is_label(cell)), ("", ""))
    is_last = row[LINE] == shape.last_line
    is_bare = labels.is_bare(label)
    has_gaps = bool(shape.gaps(row) or row[PROBLEM])
    stands_out = has_gaps or (is_last and len(shape.usual) <= 1)

    if labels.is_balance(label) and "time" in shape.kinds.values() and not shape.is_dated(row):
        return Verdict.BALANCE
    if name in shape.kinds and (is_bare or fit.terms or _is_first(row, name)):
        return Verdict.TOTAL  # no row has such words in place of a number or a time
    if _counts(row, rows_above):
        return Verdict.TOTAL if has_gaps or label else Verdict.LIKELY
    if not label:
        return _judge_unlabelled(row, fit, shape, has_totals)
    if is_bare and row[PROBLEM] and _is_first(row, name) and not shape.is_dated(row):
        return Verdict.TOTAL  # it is short, or has a formula with no value
    if stands_out and (fit.is_convincing or (is_bare and (fit.terms or fit.is_exact))):
        return Verdict.TOTAL
    if fit.is_convincing or (fit.terms > 1 and (is_bare or has_gaps)):
        return Verdict.LIKELY
    if fit.terms and (has_totals or (has_gaps and fit.is_exact)):  # as for a group of one row
        return Verdict.LIKELY
    is_odd = (is_bare and stands_out) or (row[LINE] in shape.closing and _is_first(row, name))
    return Verdict.WRONG_SUM if is_odd and "number" in shape.kinds.values() else Verdict.ROW


def _judge_unlabelled(row: Row, fit: _Fit, shape: Shape, has_totals: bool) -> Verdict:
    if not (gaps := shape.gaps(row)):
        return Verdict.ROW
    has_id = gaps[0] != shape.usual[0]  # 3 is the sum of 1 and 2
    adds_up = fit.is_convincing or (fit.is_exact and fit.terms and len(gaps) > 1)
    if adds_up and row[LINE] == shape.last_line and not (has_id or shape.words(row)):
        return Verdict.TOTAL
    is_subtotal = has_totals and fit.terms and (fit.is_exact or fit.terms > 1)
    return Verdict.LIKELY if fit.terms > 2 or is_subtotal else Verdict.ROW


def _is_first(row: Row, name: str) -> bool:
    """Return whether nothing, such as an id, comes before a cell."""
    return name == next(iter(cells_of(row)))


def _counts(row: Row, count: int) -> bool:
    """Return whether a row starts with a word like "Count", and then has that number."""
    cells = cells_of(row)
    stated = (cell.replace(",", "").lstrip("0").partition(".")[0] for cell in cells.values())
    return labels.is_count(next(iter(cells.values()), "")) and str(count) in stated
