"""What other programs see of the lake."""

import shutil
import subprocess
import sys
from datetime import date, datetime

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, Shop, sale, schema

TOTAL = f"SELECT sum(revenue) FROM {GOLD}"


def through_views(lake, sql):
    with duckdb.connect(lake.home / "lakehouse.duckdb", read_only=True) as db:
        return db.execute(sql).fetchall()


@pytest.mark.parametrize("table", [BRONZE, SILVER, GOLD])
def test_a_delta_reader_gets_the_published_rows(shop_anywhere, table):
    shop = shop_anywhere
    shop.trade(1, 2, 3)
    shop.build()
    shop.deliver(1, sale(1, 1, "5"))
    shop.spoil(2)
    shop.deliver(3)
    shop.build()

    assert sorted(shop.delta(table).rows()) == sorted(shop.rows(f"FROM {table}"))


def test_delta_tables_keep_their_log(shop):
    shop.trade(1)
    shop.build()
    metadata = DeltaTable(shop.home / "lake" / "gold" / "daily_revenue").metadata()
    assert metadata.configuration["delta.enableExpiredLogCleanup"] == "false"


def test_every_type_reads_back_the_same_from_delta_and_duckdb(shop_anywhere):
    shop = shop_anywhere
    columns = schema(
        day=date,
        small=pl.UInt8,
        at=datetime,
        tags=pl.List(pl.String),
        point=pl.Struct({"x": pl.Int32, "y": pl.String}),
    )
    sql = f"""SELECT day, 200 AS small, invoiced_at AS "at", [country] AS tags,
        {{'x': 1, 'y': 'b'}} AS point FROM {SILVER}"""
    shop.declare(lh.Table("gold.t", schema=columns, inputs=[sales_lines], sql=sql))
    shop.deliver(1, sale(1, 1))
    shop.build()

    (row,) = shop.rows("FROM gold.t")
    assert row[1:] == (
        200,
        datetime.fromisoformat("2011-03-01T10:00Z"),
        ["France"],
        {"x": 1, "y": "b"},
    )
    assert shop.delta("gold.t").rows() == [row]
    assert shop.check().passed()


def test_an_open_reader_keeps_its_release_and_blocks_no_build(shop):
    shop.trade(1)
    shop.build()
    script = f"""
import duckdb, sys
db = duckdb.connect(sys.argv[1])
for _ in range(2):
    print(db.execute({TOTAL!r}).fetchone()[0], flush=True)
    sys.stdin.readline()
"""
    command = [sys.executable, "-c", script, shop.home / "lakehouse.duckdb"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as reader:
        assert reader.stdout.readline() == "3.000\n"
        shop.deliver(1, sale(1, 1, "50"))
        shop.build()
        assert through_views(shop, TOTAL) == [(50,)]
        assert reader.communicate("\n\n")[0] == "3.000\n"


def test_the_views_and_the_delta_logs_can_be_deleted(shop):
    shop.trade(1)
    shop.build()
    (shop.home / "lakehouse.duckdb").unlink()
    shutil.rmtree(shop.home / "lake" / "gold" / "daily_revenue" / "_delta_log")

    assert shop.build().release is None
    assert through_views(shop, TOTAL) == [(3,)]
    assert shop.delta(GOLD)["revenue"].sum() == 3


@pytest.mark.parametrize("folder", ["it's [a] lake*", "country=Spain"])
def test_a_lake_can_be_moved_to_any_folder(shop, tmp_path, folder):
    shop.trade(1)
    shop.build()
    moved = Shop(shop.home.rename(tmp_path / folder))
    moved.trade(2)

    assert moved.build().built[GOLD] == ("2011-03-02",)
    assert through_views(moved, f"SELECT DISTINCT country FROM {GOLD}") == [("France",)]
    assert through_views(moved, "SELECT max(release) FROM meta.checks") == [(2,)]


def test_a_query_on_one_day_does_not_need_the_other_days_files(shop, file_each):
    shop.trade(1, 2, 3)
    shop.build()
    (shop.home / "lake" / shop.files(GOLD)["2011-03-03"][0].path).write_bytes(b"unreadable")
    for days in ("= '2011-03-02'", "IN ('2011-03-02', '2011-03-09')", "< '2011-03-02'"):
        assert shop.value(f"{TOTAL} WHERE day {days} AND country = 'France'") == 3


def test_a_delta_reader_sees_a_correction_once_whatever_the_partition_column_is_called(
    shop_anywhere,
):
    shop = shop_anywhere
    sql = f'SELECT day AS "día de venta", amount FROM {SILVER}'
    columns = schema(**{"día de venta": date, "amount": float})
    shop.declare(
        lh.Table(
            "gold.t", schema=columns, inputs=[sales_lines], sql=sql, partition_by="día de venta"
        )
    )
    for price in ("1", "2"):
        shop.deliver(1, sale(1, 1, price))
        shop.build()
    store = shop.workspace.log.store  # Polars's own reader trips on such a name on S3
    rows = DeltaTable(store.url("gold/t"), storage_options=store.options).to_pyarrow_table(
        engine="datafusion"
    )
    assert pl.DataFrame(rows).rows() == [(date(2011, 3, 1), 2)]
    assert shop.rows("FROM gold.t") == [(date(2011, 3, 1), 2)]
