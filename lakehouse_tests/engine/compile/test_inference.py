"""A query is enough: its inputs, columns and grain follow from it."""

import math
from datetime import date, datetime

import pandera.polars as pa
import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse as lh
from lakehouse.errors import DeclarationError, RefusedError
from lakehouse.operations.verify import verify
from lakehouse_tests.orders import SOURCE, order, send

ORDERS = lh.Table(
    "silver.orders", sql="SELECT placed::DATE AS day, id, amount FROM bronze.orders", key="id"
)


def built(lake_for, *tables):
    lake = lake_for(SOURCE, ORDERS, *tables)
    send(lake, 1, order("a", 1, 2), order("b", 1, 3))
    send(lake, 2, order("c", 2, 5))
    assert not lake.build().held
    return lake


def gold(sql, **options):
    return lh.Table("gold.t", sql=sql, **options)


def test_a_name_that_comes_twice_is_numbered(lake_for):
    sql = "SELECT a.day, a.id, b.id FROM silver.orders a JOIN silver.orders b ON a.id > b.id"
    lake = built(lake_for, gold(f"{sql} AND a.day = b.day"))

    assert lake.rows("SELECT id, id_1 FROM gold.t") == [("b", "a")]


def test_a_late_row_rebuilds_only_its_days(lake_for):
    lake = built(lake_for, gold("SELECT day, sum(amount) AS total FROM silver.orders GROUP BY 1"))
    send(lake, 3, order("c", 1, 7))

    assert lake.build().built["gold.t"] == ("2011-03-01", "2011-03-02")
    assert lake.rows("FROM gold.t") == [(date(2011, 3, 1), 12)]
    assert lake.rows("SELECT DISTINCT typeof(total) FROM gold.t") == [("BIGINT",)]
    assert verify(lake.workspace, lake.scope(), None, 1).passed
    assert lake.build().release is None


@pytest.mark.parametrize(
    ("columns", "grain"),
    [
        ("date_trunc('month', day) AS month", "month"),
        ("date_trunc('week', day) AS week, date_trunc('year', day) AS year", "week"),
        ("day, day::TIMESTAMP AS hour", "day"),
        ("day::TIMESTAMP AS hour", "hour"),
        ("year(day) AS year, dayname(day) AS day", None),
        ("day AS placed_on", None),
    ],
)
def test_the_grain_is_the_one_that_a_date_or_time_is_named_for(lake_for, columns, grain):
    lake = built(lake_for, gold(f"SELECT {columns}, amount FROM silver.orders"))

    assert lake.workspace.project.tables["gold.t"].grain == grain
    assert lake.value("SELECT sum(amount) FROM gold.t") == 10


def test_an_inferred_column_keeps_what_duckdb_gives(lake_for):
    sql = """SELECT date_trunc('month', day) AS month, TIMESTAMP '2011-03-27 01:30' AS skipped,
        1 / 0 AS infinite, NULL AS nothing, 18446744073709551615::UBIGINT AS large
        FROM silver.orders GROUP BY ALL"""
    after = lh.Table("gold.after", sql="SELECT month, skipped::TEXT AS text FROM gold.t")
    lake = built(lake_for, gold(sql), after)
    expected = (datetime(2011, 3, 1), datetime(2011, 3, 27, 1, 30), math.inf, None, 2**64 - 1)  # noqa: DTZ001

    assert lake.rows("FROM gold.t") == [expected]
    assert lake.value("SELECT text FROM gold.after") == "2011-03-27 01:30:00"
    (row,) = DeltaTable(lake.home / "lake/gold/t").to_pyarrow_table().to_pylist()
    assert tuple(row.values()) == expected
    assert lake.workspace.tables["gold.after"].windows.inputs[0].shape.is_own_period


def test_a_query_may_read_nothing(lake_for):
    rates = lh.Table("silver.rates", sql="FROM (VALUES ('a', 10), ('c', 100)) AS t(id, rate)")
    total = "SELECT sum(amount * rate) AS n FROM silver.orders JOIN silver.rates USING (id)"
    days = lh.Table("gold.days", sql="SELECT day FROM partitions")
    lake = built(lake_for, rates, gold(total), days)

    assert lake.value("FROM gold.t") == 520
    assert lake.value("SELECT min(day) FROM gold.days") == date(2011, 3, 1)
    assert lake.build().release is None


def test_a_schema_may_cover_some_columns_and_leave_their_types_open(lake_for):
    small = pa.DataFrameSchema({"amount": pa.Column(checks=pa.Check.lt(5))})
    lake = lake_for(SOURCE, ORDERS, gold("SELECT id, amount, day FROM silver.orders", schema=small))
    send(lake, 1, order("a", 1, 2), order("c", 2, 5))

    assert lake.build().held == {"gold.t": ("2011-03-02",)}
    assert lake.rows("FROM gold.t") == [("a", 2, date(2011, 3, 1))]


def test_an_inferred_schema_is_a_contract(lake_for):
    lake = built(lake_for, gold("SELECT day, id, amount FROM silver.orders"))
    lake.declare(SOURCE, ORDERS, gold("SELECT day, id FROM silver.orders"))

    with pytest.raises(RefusedError, match="amount"):
        lake.build()


def test_a_function_needs_no_schema(lake_for):
    def count(orders):
        return orders.group_by("day").agg(n=pl.len())

    lake = built(lake_for, lh.Table("gold.t", inputs=[ORDERS], polars=count))

    assert lake.rows("SELECT n FROM gold.t ORDER BY day") == [(2,), (1,)]


def test_an_indicator_follows_the_grain_that_is_found(lake_for):
    lake = built(lake_for, lh.indicator("orders", ORDERS, "count(*)"))

    assert lake.value("SELECT sum(value) FROM indicator.orders") == 3


def test_a_version_is_kept_and_a_delete_mark_is_not(lake_for):
    sql = "SELECT id, amount, amount < 0 AS gone FROM bronze.orders"
    latest = lh.Table("silver.t", sql=sql, key="id", version="amount", deleted="gone")

    assert built(lake_for, latest).rows("FROM silver.t WHERE id = 'a'") == [("a", 2)]


def test_a_trial_takes_a_table_that_is_only_a_query():
    total = gold("SELECT sum(amount) AS n FROM silver.orders")
    project = lh.Project([SOURCE, ORDERS, total], start="2011-03-01", end="2011-03-02")
    rows = [{"day": "2011-03-01", "id": "a", "amount": 4}]

    assert lh.trial(project, total, {ORDERS: rows}).rows.rows() == [(4,)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (gold("FROM orders"), "Write bronze.orders or silver.orders"),
        (gold("FROM silver.order"), "not in the project.*silver.orders"),
        (gold("FROM gold.t"), r"lh.previous\(\)"),
        (gold("FROM silver.orders", version="id"), "about deliveries"),
        (gold("FROM silver.orders", schema=pa.DataFrameSchema(strict=True)), "strict schema lacks"),
        (gold("FROM silver.orders, gold.t", inputs=[lh.previous()]), "give it a schema"),
    ],
)
def test_what_cannot_be_worked_out_is_refused_with_its_line(lake_for, table, message):
    with pytest.raises(DeclarationError, match=message) as refusal:
        lake_for(SOURCE, ORDERS, table).build()
    assert refusal.value.declared_at.file == __file__
