"""A table that reads its own partition before, against a loop in plain Python."""

from collections import Counter
from dataclasses import replace
from datetime import date
from random import Random

import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse.lineage.trace import trace
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import march, schema
from lakehouse_tests.orders import ORDERS, order, orders, send

SILVER = orders(key="id", minimum=-100)
COLUMNS = schema(day=date, level=pa.Column(int, pa.Check.le(1000)))
STOCK = lh.Table(
    "gold.stock",
    schema=COLUMNS,
    inputs=[SILVER, lh.previous()],
    sql=f"""
        SELECT day, greatest(0, coalesce((SELECT level FROM gold.stock), 0)
            + (SELECT coalesce(sum(amount), 0) FROM {ORDERS} o WHERE o.day = p.day)) AS level
        FROM partitions p
    """,
)


def stock(before, moves, partitions):
    parts = pl.concat([before.select("level"), moves.select(level="amount")])
    return partitions.select("day").join(parts.sum().select(pl.col("level").clip(0)), how="cross")


IN_POLARS = replace(STOCK, sql=None, polars=stock, inputs=[lh.previous(), SILVER])


def levels(lake):
    return [level for (level,) in lake.rows("SELECT level FROM gold.stock ORDER BY day")]


@pytest.mark.parametrize("table", [STOCK, IN_POLARS], ids=["sql", "polars"])
def test_any_history_gives_what_a_loop_gives(lake_for, table):
    lake, random, standing = lake_for(table, end="2011-03-06"), Random(3), {}
    for arrival in range(7, 11):
        sent = {
            random.choice("abcdefg"): (random.randint(1, 6), random.randint(-9, 9)) for _ in "123"
        }
        send(lake, arrival, *(order(id, *row) for id, row in sent.items()))
        standing |= sent
        lake.build(days=(day := random.randint(1, 6), day))
    lake.build()

    moves, expected = Counter(), [0]
    for day, amount in standing.values():
        moves[day] += amount
    for day in range(1, 7):
        expected.append(max(0, expected[-1] + moves[day]))
    assert levels(lake) == expected[1:]
    assert not lake.plan()
    assert verify(lake.workspace, lake.scope(), 2, 0).passed


def test_a_late_row_rebuilds_from_its_day_until_a_partition_is_unchanged(lake_for):
    lake = lake_for(STOCK)
    send(lake, 9, order("a", 1, 5), order("b", 5, -50), order("c", 7, 2))
    lake.build()
    send(lake, 11, order("late", 3, 1))

    assert lake.plan()["gold.stock"] == march(*range(3, 11))
    assert lake.build(days=(3, 3)).built["gold.stock"] == march(3, 4, 5)
    assert levels(lake) == [5, 5, 6, 6, 0, 0, 2, 2, 2, 2]
    assert not lake.plan()


def test_a_range_builds_the_days_before_it(lake_for):
    lake = lake_for(STOCK)
    send(lake, 9, order("a", 1, 5), order("b", 3, 1))

    assert lake.build(days=(3, 3)).built["gold.stock"] == march(1, 2, 3)
    assert levels(lake) == [5, 5, 6]


def test_a_held_partition_holds_those_after_it(lake_for):
    lake = lake_for(STOCK, end="2011-03-04")
    send(lake, 5, order("a", 1, 5))
    lake.build()
    send(lake, 6, order("b", 2, 5000))

    assert lake.build().held["gold.stock"] == march(2, 3, 4)
    assert levels(lake) == [5, 5, 5, 5]
    assert not lake.build().releases

    send(lake, 7, order("b", 2, 1))
    assert not lake.build().held
    assert levels(lake) == [5, 6, 6, 6]


def test_a_trace_reaches_the_earlier_days(lake_for):
    lake = lake_for(STOCK, end="2011-03-04")
    for day in (1, 2, 4):
        send(lake, day, order(day, day))
    lake.build()

    found = trace(lake.workspace.log, lake.workspace.log.latest(), "gold.stock", "2011-03-03", None)
    assert [each.delivery for each in found.deliveries] == ["2011-03-01.csv", "2011-03-02.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [SILVER]}, r"Add lh.previous\(\)"),
        ({"inputs": [SILVER, "gold.stock"]}, r"use lh.previous\(\)"),
        ({"grain": None, "partition_by": None}, "a table with partitions"),
        ({"sql": STOCK.sql.replace("gold.stock", "previous")}, "Write gold.stock"),
    ],
)
def test_what_cannot_work_is_refused(lake_for, change, message):
    with pytest.raises(DeclarationError, match=message):
        lake_for(replace(STOCK, **change)).workspace.tables.check()
