"""Finding the rows that fail a user's check.

A check gives a column of answers, and Pandera pairs them with the rows by position. That names the
wrong rows if the check sorted, filtered or joined its frame. So a failure is confirmed by running
the check again on other selections of the rows.
"""

from collections.abc import Callable

import polars as pl

Answers = Callable[[pl.DataFrame], pl.Series]  # true for each failure

_MAX_PROBES = 32  # each runs the check twice


def failing_rows(answers: Answers, rows: pl.DataFrame) -> pl.Series | None:
    """Return a mask of the rows that fail, or None if the rows fail only as a whole."""
    failed = answers(rows)
    if not failed.any():
        return pl.repeat(False, rows.height, eager=True)
    has_one_each = len(failed) == rows.height
    try:
        if has_one_each and _fail_apart(answers, rows, failed):
            return failed
        if (alone := _failing_alone(answers, rows, int(failed.sum()))) is not None:
            return alone
    except Exception:  # it needs more rows than it was shown, so no row fails alone
        pass
    if has_one_each and (
        _answers_follow_rows(answers, rows, failed) or _fail_in_turn(answers, rows, failed)
    ):
        return failed
    return None


def _fail_apart(answers: Answers, rows: pl.DataFrame, failed: pl.Series) -> bool:
    """Return whether the marked rows all fail without the others, which pass without them."""
    again = answers(rows.filter(failed))
    return len(again) == failed.sum() and again.all() and not answers(rows.filter(~failed)).any()


def _failing_alone(answers: Answers, rows: pl.DataFrame, failures: int) -> pl.Series | None:
    """Find the failing rows by halving. Return None if a row's answer depends on other rows."""
    if not failures or rows.height == 1:
        return pl.repeat(bool(failures), rows.height, eager=True)
    halves = rows[: rows.height // 2], rows[rows.height // 2 :]
    counts = [int(answers(half).sum()) for half in halves]
    if sum(counts) != failures:
        return None
    masks = []
    for half, count in zip(halves, counts, strict=True):
        if (mask := _failing_alone(answers, half, count)) is None:
            return None
        masks.append(mask)
    return pl.concat(masks)


def _answers_follow_rows(answers: Answers, rows: pl.DataFrame, failed: pl.Series) -> bool:
    """Return whether the answers move with the rows, as those against a median do."""
    places = pl.int_range(rows.height, eager=True)
    orders = places.reverse(), (places + 1) % rows.height
    return all(answers(rows[order]).equals(failed[order]) for order in orders)


def _fail_in_turn(answers: Answers, rows: pl.DataFrame, failed: pl.Series) -> bool:
    """Return whether marked rows each add a failure to those before them, as against a `diff`."""
    marked = list(enumerate(failed.arg_true()))
    return all(
        (answers(rows[:place]).sum(), answers(rows[: place + 1]).sum()) == (count, count + 1)
        for count, place in marked[:: 1 + len(marked) // _MAX_PROBES]
    )
