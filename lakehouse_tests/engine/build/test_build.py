"""What a build takes on, and what it leaves alone."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import UsageError
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse_tests.lakes import (
    BRONZE,
    GOLD,
    MAY_CHANGE,
    SILVER,
    Shop,
    march,
    revenue_of,
    sale,
    schema,
)
from lakehouse_tests.orders import ORDERS, SOURCE, order, send, totals

EVERY_DAY = march(*range(1, 11))


def test_deliveries_become_revenue_in_one_release(shop):
    shop.deliver(1, sale(1, 1, "2.55", 6), sale(1, 1, "2.55", 6), sale("C2", 1, "0.001", -1))
    shop.deliver(3, sale(3, 3, "4", country="Spain", code="ab1"))

    result = shop.build()

    assert result.release == 1
    assert result.built == {BRONZE: EVERY_DAY, SILVER: EVERY_DAY, GOLD: EVERY_DAY}
    assert shop.rows(f"FROM {GOLD} ORDER BY day") == [
        (date(2011, 3, 1), "France", Decimal("30.599"), 2, 3),
        (date(2011, 3, 3), "Spain", Decimal(4), 1, 1),
    ]
    assert shop.rows(
        f"SELECT invoice_no, line_no, stock_code, is_cancellation FROM {SILVER} ORDER BY ALL"
    ) == [
        ("1", 1, "A1", False),
        ("1", 2, "A1", False),
        ("3", 1, "AB1", False),
        ("C2", 1, "A1", True),
    ]
    assert shop.rows(
        f"SELECT _delivery, _line, UnitPrice FROM {BRONZE} WHERE InvoiceNo = 'C2'"
    ) == [("2011-03-01.csv", 4, "0.001")]


def test_a_second_build_publishes_nothing(shop):
    shop.trade(1, 2)
    shop.build()
    shop.trade(1)  # the same bytes, written again

    result = shop.build()

    assert result.release is None
    assert result.built == {}
    assert shop.plan() == {}


def test_replacing_one_file_rebuilds_one_day_and_bronze_keeps_both(shop):
    shop.trade(1, 2, 3)
    shop.build()
    shop.deliver(2, sale(200, 2, "9"))
    one_day = {BRONZE: march(2), SILVER: march(2), GOLD: march(2)}

    assert shop.plan() == one_day
    assert shop.build().built == one_day
    assert shop.revenue() == {1: 3, 2: 9, 3: 3}
    assert shop.revenue(release=1) == {1: 3, 2: 3, 3: 3}
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 10


def test_plan_writes_nothing(shop):
    shop.trade(1)
    assert shop.plan()[GOLD] == EVERY_DAY
    assert [path.name for path in shop.home.iterdir()] == ["landing"]


def test_a_rebuilt_day_whose_rows_are_the_same_stops_there(shop):
    shop.deliver(2, sale(1, 2), sale(2, 2))
    shop.build()
    files = shop.files(SILVER)
    shop.deliver(2, sale(2, 2), sale(1, 2, "1.000"))

    assert shop.build().built == {BRONZE: march(2), SILVER: march(2)}
    assert shop.files(SILVER) == files


def test_editing_gold_rebuilds_gold_alone(shop):
    shop.trade(1)
    shop.build()
    shop.declare(revenue_of("amount * 2"))

    assert shop.build().built == {GOLD: EVERY_DAY}
    assert shop.revenue() == {1: 6}


def test_comments_layout_and_descriptions_rebuild_nothing(shop):
    shop.trade(1)
    shop.build()
    sql = "-- by day\n" + daily_revenue.sql.replace("GROUP BY", "/* all */ group\n  by") + ";"
    shop.declare(
        replace(
            daily_revenue,
            sql=sql,
            description="New",
            contract=replace(daily_revenue.contract, owner="x", freshness="1h"),
        )
    )

    assert shop.build().release is None


def test_a_changed_threshold_checks_again_without_a_rewrite(shop):
    shop.deliver(2, *(sale(n, 2) for n in range(24)), sale(99, 2, "-1"))
    shop.build()
    files = shop.files(SILVER)

    def with_limit(share):
        silver = replace(sales_lines, contract=lh.Contract(max_invalid=share))
        shop.declare(replace(daily_revenue, inputs=[silver]))
        return shop.build()

    looser = with_limit(0.1)
    assert looser.built == {}
    assert looser.rechecked == {SILVER: EVERY_DAY}
    assert with_limit(0.01).held == {SILVER: march(2), GOLD: march(2)}
    assert with_limit(0.05).passed
    assert shop.files(SILVER) == files


def test_a_range_builds_its_days_and_ingests_every_delivery(shop):
    shop.trade(1, 2, 8)

    result = shop.build(days=(2, 3))

    assert result.built == {BRONZE: march(1, 2, 3, 8), SILVER: march(2, 3), GOLD: march(2, 3)}
    assert shop.revenue() == {2: 3}


def test_a_range_also_builds_a_published_day_that_it_would_make_wrong(shop):
    shop.trade(1, 2)
    shop.build()
    shop.deliver(9, sale(900, 9), sale(901, 1, "5"))

    assert shop.build(days=(9, 9)).built[GOLD] == march(1, 9)
    assert shop.revenue() == {1: 8, 2: 3, 9: 1}


def test_selecting_one_table_leaves_the_others(shop):
    shop.trade(1)
    assert list(shop.build(f"+{SILVER}").built) == [BRONZE, SILVER]
    assert shop.plan() == {GOLD: EVERY_DAY}


def test_a_day_that_loses_its_rows_is_published_empty(shop):
    shop.trade(1, 2)
    shop.build()
    shop.deliver(2)
    shop.build()

    assert shop.revenue() == {1: 3}
    assert shop.rows(
        f"SELECT rows FROM meta.partitions WHERE table_name = '{GOLD}' AND partition = '2011-03-02'"
    ) == [(0,)]


def test_force_rebuilds_what_is_fresh(shop):
    shop.trade(1, 2)
    shop.build()
    digests = shop.digests()

    assert shop.build(days=(2, 2), force=True).built == dict.fromkeys(
        [BRONZE, SILVER, GOLD], march(2)
    )
    assert shop.digests() == digests
    shop.deliver(3, sale(100, 3, "5"))
    shop.build()
    assert shop.revenue() == {1: 2, 2: 3, 3: 5}


def test_small_batches_give_the_same_tables(shop, tmp_path):
    frugal = Shop(tmp_path / "frugal")
    frugal.configure(memory="6KB")
    for lake in (shop, frugal):
        lake.trade(1, 2, 3, 4)
        lake.deliver(5, sale(100, 4, "3"), sale(500, 5))
        lake.build()

    assert frugal.digests() == shop.digests()


def test_deleting_landing_files_changes_nothing(shop):
    path = shop.deliver(1, sale(1, 1))
    shop.build()
    path.unlink()
    path.parent.rmdir()

    result = shop.build()

    assert result.release is None
    assert "no landing folder" in result.notes[0]
    assert shop.revenue() == {1: 1}


def test_a_polars_query_is_planned_like_sql(shop):
    def table(factor):
        def units(lines, bonus):
            """Docstrings do not count."""
            return lines.group_by("day").agg(units=pl.sum("quantity") * factor + bonus)

        columns = schema(day=date, units=int)
        return lh.Table(
            "gold.units", schema=columns, inputs=[sales_lines], polars=units, params={"bonus": 1}
        )

    shop.trade(1)
    shop.declare(table(1))
    shop.build()
    shop.declare(table(1))
    assert shop.plan() == {}
    shop.declare(table(10))
    assert shop.build().built == {"gold.units": EVERY_DAY}
    assert shop.value("SELECT units FROM gold.units") == 31


def test_a_new_column_rebuilds_every_published_day_and_old_releases_still_read(shop):
    def table(**extra):
        sql = f"SELECT day, count(*) AS n {', 7 AS seven' * len(extra)} FROM {SILVER} GROUP BY day"
        return lh.Table(
            "gold.n",
            schema=schema(day=date, n=int, **extra),
            inputs=[sales_lines],
            sql=sql,
            contract=MAY_CHANGE,
        )

    shop.trade(1, 2)
    shop.declare(table())
    shop.build()
    shop.declare(table(seven=int))
    shop.build(days=(1, 1))

    assert shop.rows("SELECT n, seven FROM gold.n") == [(3, 7), (3, 7)]
    assert shop.rows("SELECT * EXCLUDE day FROM gold.n", release=1) == [(3,), (3,)]


def test_the_lake_remembers_its_calendar_and_refuses_a_shorter_one(shop):
    shop.trade(1, 12)
    shop.configure(end=date(2011, 3, 12))
    shop.build()
    shop.configure(end=None)
    assert shop.plan() == {}

    shop.configure(end=date(2011, 3, 5))
    with pytest.raises(
        UsageError, match=r"leaves out 7 published partitions of bronze.sales.*--force"
    ):
        shop.build()
    shop.build(force=True)
    assert shop.revenue() == {1: 3}
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 6


def test_an_event_outside_the_calendar_comes_back_when_it_grows(shop, tmp_path):
    fresh = Shop(tmp_path / "fresh")
    for lake in (shop, fresh):
        lake.trade(10, 12)
    assert shop.build().passed
    assert {reason for *_, reason in shop.quarantine()} == {"row: its time is outside the calendar"}
    assert shop.rows("SELECT partition, day(arrived_at) FROM meta.deliveries ORDER BY 2")[1] == (
        "2011-03-10",
        12,
    )

    for lake in (shop, fresh):
        lake.configure(end=date(2011, 3, 12))
        lake.build()

    assert shop.revenue() == {10: 3, 12: 3}
    assert shop.quarantine() == []
    assert shop.digests() == fresh.digests()


def test_the_lake_refuses_another_project(shop):
    shop.trade(1)
    shop.build()
    shop.use(lh.Project([daily_revenue], name="other", start="2011-03-01"))

    with pytest.raises(UsageError, match=r"belongs to another project \(retail\)"):
        shop.build()


def test_a_table_changes_its_columns_on_every_day_or_on_none(lake_for):
    def declare(name, kind):
        cast = "INT" if kind is int else "TEXT"
        sql = f"SELECT placed::DATE AS day, id::{cast} AS {name} FROM bronze.orders"
        silver = lh.Table(
            ORDERS,
            schema=schema(day=date, **{name: kind}),
            inputs=[SOURCE],
            sql=sql,
            contract=MAY_CHANGE,
        )
        return totals(
            "gold.t", silver, f"SELECT day, max({name})::INT AS total FROM {ORDERS} GROUP BY 1"
        )

    lake = lake_for(declare("id", str))
    send(lake, 1, order(9, 1), order(10, 1))
    send(lake, 2, order(2, 2))
    lake.build()
    send(lake, 2, order(2, 2), order("", 2))
    lake.declare(declare("id", int))

    assert lake.build().held[ORDERS] == EVERY_DAY
    assert lake.rows(f"SELECT id FROM {ORDERS} ORDER BY 1") == [("10",), ("2",), ("9",)]
    assert lake.build().release is None
    send(lake, 2, order(2, 2))
    assert lake.build(days=(2, 2)).passed
    assert lake.rows("SELECT total FROM gold.t ORDER BY day") == [(10,), (2,)]
