"""Type 2 dimensions, and joins to them as they were known."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

import lakehouse as lh
from lakehouse.examples.retail.gold import purchase_features
from lakehouse.examples.retail.silver import customers
from lakehouse_tests.lakes import march, sale

FEATURES = "gold.purchase_features"


@pytest.fixture
def crm(shop):
    """Customer 1 buys at ten each morning."""
    shop.declare(purchase_features)
    shop.deliver(10, *(sale(day, day, customer=1) for day in range(1, 11)))
    return shop


def change(day, segment="", customer=1, deleted=False):
    return f"{customer},2011-03-{day:02d} 09:00,{segment},France,{deleted}"


def feed(lake, day, *changes):
    lake.land(
        f"customers/2011-03-{day:02d}.csv", "CustomerID,ChangedAt,Segment,Country,Deleted", *changes
    )


def history(lake):
    return lake.rows("""
        SELECT customer_id, segment, day(valid_from), day(valid_to), is_current
        FROM silver.customers ORDER BY customer_id, valid_from
    """)


def segments(lake):
    """A letter for each day's purchase, or a dot where no segment was known."""
    return lake.value(f"SELECT string_agg(coalesce(segment, '.'), '' ORDER BY day) FROM {FEATURES}")


def test_changes_out_of_order_a_null_a_delete_and_a_return(crm):
    feed(crm, 6, change(5, "b"), change(1, "a"), change(1, "x", customer=2))
    crm.build()
    feed(crm, 9, change(9, "b"), change(7, deleted=True), change(3), change(2, "a"))
    crm.build()

    assert history(crm) == [
        (1, "a", 1, 3, False),
        (1, None, 3, 5, False),
        (1, "b", 5, 7, False),
        (1, "b", 9, None, True),
        (2, "x", 1, None, True),
    ]


def test_a_back_dated_correction_does_not_leak_into_the_past(crm):
    feed(crm, 1, change(1, "a"))
    crm.build()
    assert segments(crm) == ".aaaaaaaaa"  # true from nine on the 1st, but delivered that night
    feed(crm, 6, change(1, "b"))

    assert crm.plan()[FEATURES] == march(6, 7, 8, 9, 10)
    crm.build()
    assert segments(crm) == ".aaaaabbbb"
    assert history(crm) == [(1, "b", 1, None, True)]


def test_a_change_counts_only_once_it_is_true_and_an_older_one_never_undoes_it(crm):
    feed(crm, 1, change(1, "a"), change(4, "c"))
    feed(crm, 5, change(2, "b"))
    feed(crm, 7, change(7, deleted=True))
    crm.build()
    assert segments(crm) == ".aacccc..."


def test_a_change_today_does_not_rebuild_the_past(crm):
    feed(crm, 1, change(1, "a"))
    crm.build()
    feed(crm, 10, change(10, "b"), change(2, "z", customer=2))
    assert crm.build().built[FEATURES] == march(10)


def test_new_bytes_under_an_old_name_are_known_from_when_they_were_seen(crm):
    crm.now = datetime(2011, 3, 2, tzinfo=UTC)
    feed(crm, 1, change(1, "a"))
    crm.build()
    for day, changes in ((4, [change(1, "b")]), (7, [])):
        crm.now = datetime(2011, 3, day, 12, tzinfo=UTC)
        feed(crm, 1, *changes)
        assert crm.build().built[FEATURES][0] == f"2011-03-0{day}"

    assert segments(crm) == ".aaabbb..."
    assert history(crm) == []


def test_snapshots_become_the_same_history(crm):
    sql = "SELECT CustomerID customer_id, Segment segment, Country country FROM bronze.customers"
    dimension = replace(
        customers,
        sql=sql,
        deleted=None,
        history=lh.History(snapshots=True),
        contract=lh.Contract(max_invalid=0.5),
    )
    crm.declare(
        replace(purchase_features, inputs=[purchase_features.inputs[0], lh.as_known(dimension)])
    )
    other = change(1, "x", customer=2)
    feed(crm, 1, change(1, "a"), other)
    feed(crm, 7, change(1, "b"), other)
    crm.build()
    feed(crm, 2, change(1, "a"), other)
    feed(crm, 3, change(1), other)
    feed(crm, 5, other)
    feed(crm, 8, "1,never,b,France,", other)  # a bad row is not an absence
    feed(crm, 9)  # nor is an empty file
    crm.build()

    assert history(crm) == [
        (1, "a", 1, 3, False),
        (1, None, 3, 5, False),
        (1, "b", 7, None, True),
        (2, "x", 1, None, True),
    ]
    assert segments(crm) == ".aa....bbb"


def test_with_no_feed_the_features_still_build(crm):
    assert crm.build().incomplete == {}
    assert segments(crm) == ".........."
