"""A view is stored nowhere, and a table reads through it."""

from datetime import date

import duckdb
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError, UsageError
from lakehouse_tests.engine.compile.test_inference import ORDERS, built, gold
from lakehouse_tests.orders import SOURCE, order, send

DAILY = lh.View(
    "silver.daily",
    sql="WITH t AS (FROM silver.orders) SELECT day, sum(amount) AS n FROM t GROUP BY day; -- end",
    description="It's by day.",
)
TWO_DAYS = lh.View(
    "gold.two_days",
    sql="""SELECT silver.daily.day, sum(n) OVER (ORDER BY day RANGE INTERVAL 1 DAY PRECEDING) AS n
    FROM "silver".DAILY""",
)
TABLE = gold("WITH t AS (SELECT 2 AS k) SELECT v.day, n * k AS n FROM gold.two_days v, t")


def test_a_window_is_derived_through_views(lake_for):
    lake = built(lake_for, DAILY, TWO_DAYS, TABLE)
    send(lake, 4, order("d", 4, 1), order("e", 5, 1))
    lake.build()
    send(lake, 5, order("f", 1, 100))

    assert lake.build().built["gold.t"] == ("2011-03-01", "2011-03-02")
    assert lake.rows("SELECT n FROM gold.t ORDER BY day") == [(210,), (220,), (2,), (4,)]
    assert not (lake.home / "lake/silver/daily").exists()


def test_a_changed_view_rebuilds_its_readers_and_is_published(lake_for):
    lake = built(lake_for, DAILY, TWO_DAYS, TABLE)
    counted = lh.View(DAILY.name, sql=DAILY.sql.replace("sum(", "count("))
    lake.declare(SOURCE, ORDERS, counted, TWO_DAYS, TABLE)
    lake.build()

    assert lake.rows("SELECT n FROM gold.t ORDER BY day") == [(4,), (6,)]
    assert lake.rows("SELECT n FROM gold.two_days ORDER BY day") == [(2,), (3,)]
    assert lake.rows("SELECT n FROM gold.two_days ORDER BY day", release=1) == [(5,), (10,)]


def test_a_view_that_no_table_reads_is_served(lake_for):
    lake = built(lake_for)
    lake.declare(SOURCE, ORDERS, DAILY)
    assert lake.build().release == 2
    assert lake.build().release is None

    with duckdb.connect(lake.home / "lakehouse.duckdb", read_only=True) as db:
        assert db.sql("FROM silver.daily WHERE day > '2011-03-01'").fetchall() == [
            (date(2011, 3, 2), 5)
        ]
        comment = "SELECT comment FROM duckdb_views() WHERE view_name = 'daily'"
        assert db.sql(comment).fetchall() == [("It's by day.",)]


def test_a_view_of_a_source_is_for_tables_alone(lake_for):
    tidy = lh.View("silver.tidy", sql="SELECT upper(id) AS id, amount FROM bronze.orders")
    lake = built(lake_for, lh.Table("silver.t", sql="FROM silver.tidy", inputs=[tidy], key="id"))

    assert lake.rows("FROM silver.t WHERE amount = 5") == [("C", 5)]
    with pytest.raises(UsageError, match="only a table's query can read it"):
        lake.rows("FROM silver.tidy")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ([lh.View("gold.v", sql="SELECT nope FROM silver.orders"), gold("FROM gold.v")], "^gold.v"),
        ([lh.View("gold.v", sql="SELECT now()")], "uses now"),
        ([lh.View("gold.v", sql="FROM gold.w"), lh.View("gold.w", sql="FROM gold.v")], "itself"),
        ([gold("FROM silver.daily", inputs=[lh.whole(DAILY)])], "is a view"),
        ([gold("FROM silver.orders", inputs=[ORDERS, DAILY])], "never reads the input"),
    ],
)
def test_a_view_that_cannot_work_is_refused(lake_for, declared, message):
    with pytest.raises(DeclarationError, match=message):
        lake_for(SOURCE, ORDERS, *declared).build()
