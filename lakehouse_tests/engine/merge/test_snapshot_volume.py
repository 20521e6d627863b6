"""A snapshot that is too small or too large must not rewrite its dimension unseen."""

import pytest

import lakehouse as lh
from lakehouse.operations.decisions import approve, withdraw
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import schema

STOCK = "silver.stock"


def dimension(severity):
    source = lh.Source("bronze.stock", columns={"id": int}, cadence=None)
    return lh.Table(
        STOCK,
        schema=schema(id=int),
        inputs=[source],
        sql="SELECT id FROM bronze.stock",
        key="id",
        history=lh.History(snapshots=True),
        contract=lh.Contract(volume=0.3, severity={"volume": severity}),
    )


def snapshot(lake, day, size):
    lake.land(f"stock/2011-03-{day:02d}.csv", "id", *range(size))


def periods(lake):
    """How many keys have each period of validity, by the days that it starts and ends."""
    day = "day(valid_{} - INTERVAL 1 HOUR)".format
    return lake.rows(
        f"SELECT {day('from')}, {day('to')}, count(*) FROM {STOCK} GROUP BY ALL ORDER BY ALL"
    )


@pytest.fixture
def held(lake_for):
    lake = lake_for(dimension("error"))
    snapshot(lake, 1, 201)
    lake.build()
    snapshot(lake, 2, 9)
    assert lake.build().held_because[STOCK]["all"] == (
        "the 9 rows of the snapshot 2011-03-02.csv are 95.5% below the usual 201 (the limit is 30%)"
    )
    assert periods(lake) == [(1, None, 201)]
    return lake


def test_a_good_snapshot_ends_the_hold_and_the_short_ones_delete_nothing(held):
    snapshot(held, 3, 9)
    assert held.build().held == {STOCK: ("all",)}
    snapshot(held, 4, 200)
    result = held.build()
    assert result.passed
    assert sum("so it is skipped" in note for note in result.notes) == 2
    assert periods(held) == [(1, 4, 1), (1, None, 200)]
    assert held.check().passed()
    found = verify(held.workspace, held.scope(), None, 0)
    assert found.passed
    assert (found.accounts[0].accepted, found.accounts[0].superseded) == (401, 18)

    held.declare(dimension("warning"))  # as if it had always been
    held.build()
    assert periods(held) == [(1, 2, 192), (1, None, 9), (4, None, 191)]


def test_an_approved_size_is_the_usual_one_from_then_on(held):
    assert approve(held.workspace, STOCK, "all", "the range was cut").passed
    assert periods(held) == [(1, 2, 192), (1, None, 9)]
    snapshot(held, 3, 10)
    assert held.build().passed
    assert periods(held) == [(1, 2, 192), (1, None, 9), (3, None, 1)]
    snapshot(held, 4, 2)
    assert "below the usual 10" in held.build().held_because[STOCK]["all"]


def test_withdrawing_the_snapshot_ends_the_hold(held):
    assert withdraw(held.workspace, "2011-03-02.csv", "cut off").passed
    assert held.state(STOCK).holds == {}
    assert periods(held) == [(1, None, 201)]


@pytest.mark.parametrize("size", [0, 9, 400])
def test_new_bytes_under_the_same_name_are_judged_against_the_old(lake_for, size):
    lake = lake_for(dimension("error"))
    for rows, is_held, published in ((201, False, 201), (size, True, 201), (202, False, 202)):
        snapshot(lake, 1, rows)
        assert bool(lake.build().held) == is_held
        assert periods(lake) == [(1, None, published)]


def test_as_a_warning_it_is_published_and_named_even_if_a_good_one_came_with_it(lake_for):
    lake = lake_for(dimension("warning"))
    for day, size in enumerate([201, 9, 201], start=1):
        snapshot(lake, day, size)
    (warning,) = (w.verdict for w in lake.build().warnings if w.verdict.check == "volume")
    assert "2011-03-02.csv are 95.5% below" in warning.message
    assert periods(lake) == [(1, 2, 192), (1, None, 9), (3, None, 192)]
    snapshot(lake, 4, 201)
    assert not [w for w in lake.build().warnings if w.verdict.check == "volume"]
