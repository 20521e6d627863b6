"""Partitions that were built before windows were derived, when a query saw its whole batch."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from unittest.mock import patch

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.compile import compiler
from lakehouse.engine.compile.windows.derive import derive_windows
from lakehouse.engine.materialize import writer
from lakehouse.operations.verify import verify
from lakehouse.storage.records import Version
from lakehouse_tests.lakes import march, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

SILVER = orders(key="id")
YESTERDAY = f"""
    SELECT a.day, coalesce(b.amount, 0) AS total
    FROM {ORDERS} AS a LEFT JOIN {ORDERS} AS b ON b.day = a.day - 1
"""


@contextmanager
def earlier_version(lake):
    """Take every window as it is declared, and mark no partition as having had one derived."""
    tables = list(lake.workspace.project.tables.values())

    def declared(table, inputs, grains, analyse, zone):
        return replace(derive_windows(table, inputs, grains, None, zone), runs_alone=False)

    def unmarked(*arguments, has_derived_windows=False, **fields):
        return Version(*arguments, **fields)

    with (
        patch.object(compiler, "derive_windows", declared),
        patch.object(writer, "Version", unmarked),
    ):
        lake.declare(*tables)
        yield
    lake.declare(*tables)


@pytest.mark.parametrize(
    ("read", "stale"), [(SILVER, {"gold.t": march(2, 3)}), (lh.trailing(SILVER, days=2), {})]
)
def test_a_partition_is_stale_if_undeclared_rows_have_gone_since(lake_for, read, stale):
    lake = lake_for(totals("gold.t", read, YESTERDAY))
    with earlier_version(lake):
        send(lake, 2, order("a", 1, 10), order("b", 2, 20))
        lake.build()
        send(lake, 3, order("a", 10, 10))
        lake.build()

    assert lake.plan() == stale
    lake.build()
    assert lake.rows("SELECT day(day), total FROM gold.t ORDER BY ALL") == [(2, 0), (10, 0)]
    assert lake.plan() == {}


def test_verify_says_that_a_function_saw_more_than_its_window(lake_for):
    def running(rows):
        return rows.sort("day").select("day", total=pl.col("amount").cum_sum())

    columns = schema(day=date, total=int)
    lake = lake_for(lh.Table("gold.t", schema=columns, inputs=[SILVER], polars=running))
    with earlier_version(lake):
        send(lake, 2, order("a", 1, 10), order("b", 2, 20))
        lake.build()

    (mismatch,) = verify(lake.workspace, lake.scope(), None, 0).mismatches
    assert "may have shown its function more than its window" in mismatch.cause


def test_verify_does_not_excuse_a_new_partition_whose_order_was_settled(lake_for):
    sql = f"SELECT day, first(amount) AS total FROM {ORDERS} GROUP BY day"
    lake = lake_for(totals("gold.t", SILVER, sql))
    send(lake, 1, order("a", 1, 10))
    lake.build()
    path = lake.home / "lake" / lake.files("gold.t")["2011-03-01"][0].path
    pl.read_parquet(path.read_bytes()).with_columns(pl.col("total") + 1).write_parquet(path)

    assert not verify(lake.workspace, lake.scope(), None, 0).passed
