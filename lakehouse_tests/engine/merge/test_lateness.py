"""Rows that arrive after their day has closed."""

from datetime import UTC, datetime, timedelta

import pytest

import lakehouse as lh
from lakehouse.reporting.status import status
from lakehouse_tests.lakes import march
from lakehouse_tests.orders import ORDERS, order, orders, send, standing

CORRECT = lh.Lateness("2d", "correct", reverse="amount")


def bookings(lake):
    return lake.rows(
        f"SELECT day(day), id, amount, day(placed), correction, corrects FROM {ORDERS} ORDER BY ALL"
    )


@pytest.mark.parametrize(
    ("policy", "expected", "rejected"),
    [("revise", [("a", 1, 7), ("b", 1, 2)], 0), ("quarantine", [("a", 1, 5), ("b", 1, 2)], 1)],
)
def test_a_row_past_the_horizon_revises_or_is_quarantined(lake_for, policy, expected, rejected):
    lake = lake_for(orders(key="id", lateness=lh.Lateness("2d", policy), contract=lh.Contract()))
    send(lake, 1, order("a", 1, 5))
    send(lake, 3, order("b", 1, 2))  # the last moment that is in time
    send(lake, "2011-03-04T0000", order("a", 1, 7))

    assert lake.build().passed
    assert standing(lake) == expected
    assert (
        lake.rows("SELECT reason FROM meta.quarantine")
        == [("row: arrived over 2d after its partition",)] * rejected
    )


def test_a_correction_is_booked_on_arrival_and_the_closed_day_stays(lake_for):
    lake = lake_for(orders(key="id", deleted="deleted", lateness=CORRECT))
    send(lake, 1, order("a", 1, 5), order("b", 1, 3), order("c", 1, 1))
    send(lake, 2, order("c", 1, 2))
    lake.build()
    send(lake, 6, order("a", 1, 7), order("new", 1, 4), order("b", "", "", deleted=True))

    assert lake.build().built[ORDERS] == march(6)
    assert bookings(lake) == [
        (1, "a", 5, 1, None, None),
        (1, "b", 3, 1, None, None),
        (1, "c", 2, 1, None, None),
        (6, "a", -5, 1, "reversal", "2011-03-01"),
        (6, "a", 7, 1, "late", "2011-03-01"),
        (6, "b", -3, 1, "reversal", "2011-03-01"),
        (6, "new", 4, 1, "late", "2011-03-01"),
    ]
    assert lake.check().passed()

    send(lake, 10, order("a", 9, 8))  # in time for the 9th, but the 6th has closed
    assert lake.build().built[ORDERS] == march(9, 10)
    assert lake.rows(f"SELECT id, sum(amount) FROM {ORDERS} GROUP BY id ORDER BY id") == [
        ("a", 8),
        ("b", 0),
        ("c", 2),
        ("new", 4),
    ]


def test_status_shows_the_watermark_and_how_late_rows_come(lake_for):
    lake = lake_for(orders(key="id", lateness=CORRECT))
    lake.now = datetime(2011, 3, 10, 12, tzinfo=UTC)
    send(lake, 1, *(order(n, 1) for n in range(18)))
    send(lake, "2011-03-09T0600", order("x", 8), order("y", 1))
    lake.build()

    (found,) = status(lake.workspace, lake.scope([ORDERS])).tables

    assert found.watermark == datetime(2011, 3, 8, 12, tzinfo=UTC)
    assert str(found.closed_through) == "2011-03-07"
    late = found.lateness
    assert late.late_rows == 2
    assert late.rows == 20
    assert late.p50_seconds == 0
    assert late.p95_seconds == 6 * 3600
    assert late.max_seconds == timedelta(days=7, hours=6).total_seconds()


def test_under_quarantine_no_timely_version_moves_or_deletes_a_closed_row(lake_for):
    lake = lake_for(orders(key="id", deleted="deleted", lateness=lh.Lateness("1d", "quarantine")))
    send(lake, 1, order("a", 1), order("b", 1))
    send(lake, 5, order("a", 5), order("b", "", "", deleted=True), order("c", 5))

    assert lake.build().passed
    assert standing(lake) == [("a", 1, 1), ("b", 1, 1), ("c", 5, 1)]
    assert lake.value("SELECT count(*) FROM meta.quarantine WHERE reason LIKE '%has closed'") == 2
