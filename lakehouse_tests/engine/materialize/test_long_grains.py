"""Weeks, quarters and years, against DuckDB run once over the same rows."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse.orchestration.keys import partitions
from lakehouse.reporting import quarantine
from lakehouse.tables.partitioning import GRAINS, nests
from lakehouse_tests.lakes import schema
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.orders import ORDERS, order, orders, send, totals
from lakehouse_tests.reporting import pages

CALENDAR = {"start": "2010-12-29", "end": "2011-04-05"}  # from a Wednesday to a Tuesday
DAILY = orders(key="id")
# Either side of each boundary, and of the night on which the clocks went forward.
TIMES = [
    *("2010-12-29 00:00", "2010-12-31 23:59", "2011-01-01 00:00", "2011-01-02 23:59"),
    *("2011-01-03 00:00", "2011-03-27 23:30", "2011-03-28 00:30", "2011-03-31 23:30"),
    *("2011-04-01 00:30", "2011-04-05 23:59"),
]
ROWS = [(f"o{n}", moment, 2**n) for n, moment in enumerate(TIMES)]


def summed(grain, read=DAILY, **options):
    sql = f"SELECT date_trunc('{grain}', day)::DATE AS {grain}, sum(amount) AS total FROM {ORDERS}"
    columns = schema(**{grain: date}, total=int)
    return totals(
        f"gold.{grain}", read, f"{sql} GROUP BY 1", schema=columns, grain=grain, **options
    )


def oracle(grain, rows):
    values = ", ".join(map(repr, rows))
    sql = f"SELECT date_trunc('{grain}', t::TIMESTAMP)::DATE, sum(n)"
    return duckdb.sql(f"{sql} FROM (VALUES {values}) v(i, t, n) GROUP BY 1 ORDER BY 1").fetchall()


@pytest.mark.parametrize(
    ("grain", "first", "late", "count"),
    [
        ("week", "2010-12-27", "2011-03-28", 15),
        ("quarter", "2010-10-01", "2011-04-01", 3),
        ("year", "2010-01-01", "2011-01-01", 2),
    ],
)
def test_a_long_grain_equals_its_query_and_a_late_row_rebuilds_one_period(
    lake_for, grain, first, late, count
):
    direct = replace(orders(key="id", grain=grain, partition_by="placed"), name="silver.direct")
    lake, gold = lake_for(summed(grain), direct, **CALENDAR), f"gold.{grain}"
    send(lake, "2011-04-05", *(order(*row) for row in ROWS))
    built = lake.build().built
    assert (built[gold][0], len(built[gold])) == (first, count)
    assert built["silver.direct"] == built[gold]

    extra, day = ("late", "2011-04-02 10:00", 5000), date(2011, 4, 2)
    send(lake, "2011-04-05-more", order(*extra))
    built = lake.build(days=(day, day)).built
    assert built[gold] == built["silver.direct"] == (late,)
    expected = oracle(grain, [*ROWS, extra])
    assert lake.rows(f"FROM {gold} ORDER BY 1") == expected
    assert lake.delta(gold).sort(grain).rows() == expected
    filled = lake.state("silver.direct").filled
    by_key = {key: sum(file.rows for file in version.files) for key, version in filled.items()}
    ones = [(*row[:2], 1) for row in [*ROWS, extra]]
    assert by_key == {str(start): rows for start, rows in oracle(grain, ones)}
    assert lake.plan() == {}


def test_a_grain_nests_in_another_if_none_of_its_periods_crosses_into_the_next():
    days = [date(2011, 1, 1) + timedelta(days=n) for n in range(800)]
    starts = {g: set(map(rule.first_day, days)) for g, rule in GRAINS.items() if rule.first_day}
    for inner, outer in ((a, b) for a in starts for b in starts):
        assert nests(inner, outer) == (starts[outer] & {*days} <= starts[inner]), (inner, outer)


def test_months_cannot_be_reconciled_with_weeks(lake_for):
    weekly = summed("week")
    monthly = totals(
        "gold.month",
        weekly,
        "SELECT date_trunc('month', week)::DATE AS month, sum(total) AS total"
        " FROM gold.week GROUP BY 1",
        schema=schema(month=date, total=int),
        grain="month",
        contract=lh.Contract(reconcile=lh.Reconcile(weekly, {"sum(total)": "sum(total)"})),
    )
    with pytest.raises(DeclarationError, match=r"a week of gold\.week can lie in two months"):
        lake_for(monthly, **CALENDAR).build()


def test_a_yearly_table_is_only_as_fresh_as_its_deliveries(lake_for):
    yearly = replace(orders(minimum=1, grain="year", partition_by="day"), event_time=None)
    lake = lake_for(yearly, start="2011-03-01", end=None)
    lake.now = datetime(2011, 3, 13, tzinfo=UTC)
    send(lake, 2, order("a", 2), order("b", 2, 0))
    lake.build()
    assert lake.verdict(ORDERS, "event_lag").observed == timedelta(days=10).total_seconds()
    assert lake.state(ORDERS).partitions["2011-01-01"].is_incomplete(lake.now)
    assert pages.calendar(lake, ORDERS)["2011-03-02"][1] == 1
    release, day = lake.workspace.current_release(), date(2011, 3, 2)
    assert quarantine.rejects(release, [ORDERS], day, day).height == 1


def test_an_empty_week_is_a_gap(lake_for):
    lake = lake_for(summed("week"), start="2011-03-01", end="2011-03-20")
    send(lake, 20, order("a", 1), order("b", 20))
    lake.build()
    assert lake.verdict("gold.week", "gaps").message.endswith("the latest being 2011-03-07")


@pytest.mark.parametrize("end", ["2011-04-05", None])
def test_dagster_has_the_same_partitions(lake_for, end):
    lake = lake_for(DAILY, start="2010-12-29", end=end)
    lake.now = datetime(2011, 4, 4, 0, 30, tzinfo=UTC)
    calendar = lake.workspace.calendar(lake.workspace.current_release())
    for grain in ("week", "quarter", "year"):
        keys = partitions(grain, calendar).get_partition_keys(lake.now)
        assert keys == list(map(str, calendar.partitioning(grain).keys))


def test_dagster_backfills_a_range_of_weeks(lake_for):
    lake = lake_for(summed("week"), summed("quarter"), start="2011-03-02", end="2011-03-15")
    rows = [("a", "2011-03-02 10:00", 1), ("b", "2011-03-13 10:00", 2)]
    send(lake, 13, *(order(*row) for row in rows))
    lake.build(f"+{ORDERS}")
    with Dagster.beside(lake) as dagster:
        assert dagster.run("build_weekly", "2011-02-28", "2011-03-07").success
        assert dagster.run("build_quarterly", "2011-01-01", "2011-01-01").success
        assert list(dagster.statuses("gold.week")) == ["2011-02-28", "2011-03-07"]
        assert dagster.stale() == {}
    assert lake.rows("FROM gold.week ORDER BY 1") == oracle("week", rows)
    assert lake.rows("FROM gold.quarter") == oracle("quarter", rows)
