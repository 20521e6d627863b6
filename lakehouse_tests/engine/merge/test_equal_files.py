"""Equal files in a table with no key count once, unless its query makes different rows of them."""

from datetime import date
from unittest.mock import patch

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.merge import load, repeats
from lakehouse.operations.decisions import withdraw
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import schema

STOCK = "silver.stock"
SOURCE = lh.Source("bronze.stock", columns={"counted": date, "units": int})
ARRIVAL = "SELECT _arrived_at::DATE AS day, units FROM bronze.stock"


def by_arrival(rows):
    return rows.select("_delivery", "_line", "units", day=pl.col("_arrived_at").dt.date())


def as_counted(rows):
    return rows.select("_delivery", "_line", "units", day="counted")


def stocked(lake_for, **query):
    lake = lake_for(lh.Table(STOCK, schema=schema(day=date, units=int), inputs=[SOURCE], **query))
    for name in ("01", "01-copy", "04"):
        lake.land(f"stock/2011-03-{name}.csv", "counted,units", "2011-03-01,5", "2011-03-01,7")
    return lake


def units(lake):
    return dict(lake.rows(f"SELECT day(day), sum(units) FROM {STOCK} GROUP BY 1"))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"sql": ARRIVAL}, {1: 12, 4: 12}),
        ({"sql": "SELECT _delivery[:10]::DATE AS day, units FROM bronze.stock"}, {1: 12, 4: 12}),
        (
            {"sql": "SELECT s['_arrived_at']::DATE AS day, units FROM bronze.stock s"},
            {1: 12, 4: 12},
        ),
        ({"polars": by_arrival}, {1: 12, 4: 12}),
        ({"sql": "SELECT counted AS day, units, _arrived_at FROM bronze.stock"}, {1: 12}),
        (
            {"polars": as_counted, "lateness": lh.Lateness("1h", "correct", reverse="units")},
            {1: 12},
        ),
    ],
)
def test_a_copy_counts_only_if_its_rows_differ(lake_for, query, expected):
    lake = stocked(lake_for, **query)
    lake.build()
    assert units(lake) == expected
    found = verify(lake.workspace, lake.scope(), None, 0)
    (account,), kept = found.accounts, 2 * len(expected)
    assert (account.accepted, account.superseded, account.waiting) == (kept, 6 - kept, 0)
    assert found.mismatches == []
    assert lake.build().release is None


def test_withdrawing_a_file_takes_away_only_a_day_that_no_copy_has(lake_for):
    lake = stocked(lake_for, sql=ARRIVAL)
    lake.build()
    for name, left in (("01", {1: 12, 4: 12}), ("01-copy", {4: 12}), ("04", {})):
        withdraw(lake.workspace, f"2011-03-{name}.csv", "wrong")
        assert units(lake) == left


def test_a_lake_that_lost_a_day_gets_it_back_and_rebuilds_no_other(lake_for):
    lake = stocked(lake_for, sql=ARRIVAL)
    with (
        patch.object(repeats, "tells_copies_apart", return_value=False),
        patch.object(load, "tells_copies_apart", return_value=False),
    ):
        lake.build()
    assert units(lake) == {1: 12}
    assert lake.build().built == {STOCK: ("2011-03-04",)}
    assert units(lake) == {1: 12, 4: 12}
