from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

from lakehouse.digests import digest, digests

ROWS = pl.DataFrame(
    {
        "text": ['a,"b"\n', "", None],
        "number": [1, -2, None],
        "money": [Decimal("1.50"), Decimal("0.00"), None],
        "ratio": [0.1, 1e300, None],
        "day": [date(2011, 3, 1), date(1969, 1, 1), None],
        "at": [datetime(2011, 3, 1, 1, 2, 3, 4, UTC), None, None],
        "tags": [["x"], [], None],
        "flag": [True, False, None],
    }
)


def test_a_digest_ignores_order_but_not_duplicates():
    assert digest(ROWS.reverse()) == digest(ROWS)
    assert len({digest(pl.concat([ROWS] * copies)) for copies in range(1, 5)}) == 4


def test_values_cannot_be_mistaken_for_each_other():
    pairs = [("a", "b"), ("a,b", None), ("ab", ""), ("ab", None), (None, "ab"), ('a\n"\x1e\nb', "")]
    rows = pl.DataFrame(pairs, schema=["x", "y"], orient="row")
    each = digests(rows, [1] * len(pairs))
    assert each == [digest(rows[n]) for n in range(len(pairs))]
    assert len(set(each)) == len(pairs)


def test_digests_do_not_change_with_library_versions():
    assert digest(ROWS) == "af1f1b246d79adc029cbba6d58bb9d70"


def test_a_row_hashes_alike_among_repeated_texts_and_among_distinct_ones():
    rows = pl.DataFrame({"text": [None, "", *(f"é{n}" for n in range(6_000))]})
    apart = [digest(rows[:3_000]), digest(rows[3_000:])]
    assert digests(rows, [3_000, 3_002]) == apart


def test_the_same_text_in_another_type_is_another_digest():
    assert digest(pl.DataFrame({"id": ["9"]})) != digest(pl.DataFrame({"id": [9]}))


def test_pence_are_not_pounds():
    assert digest(pl.DataFrame({"x": [Decimal("150")]})) != digest(
        pl.DataFrame({"x": [Decimal("1.50")]})
    )
