import itertools
from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import GOLD, SILVER, as_text, sale, schema

YESTERDAY = f"""
    SELECT today.day, count(before.day) AS n
    FROM {SILVER} AS today LEFT JOIN {SILVER} AS before ON before.day = today.day - 1 GROUP BY 1
"""


def verified(lake, sample=None):
    return as_text(verify(lake.workspace, lake.scope(), sample, seed=1))


def gold(**query):
    return lh.Table("gold.t", schema=schema(day=date, n=int), inputs=[sales_lines], **query)


def test_every_delivered_row_is_accounted_for(shop):
    shop.trade(1, 2, 3)
    shop.deliver(4, *(sale(n, 4) for n in range(20)), sale(99, 4, "-1"), sale(100, 1))
    shop.build()
    shop.spoil(2)
    shop.build()
    shop.trade(5)
    shop.build("bronze.sales")

    found = verified(shop)

    assert found.passed
    assert found.skipped == {SILVER: 2, GOLD: 2}
    (account,) = found.accounts
    assert account.delivered == 37
    assert account.accepted == 26
    assert account.quarantined == 2
    assert account.superseded == 4
    assert account.waiting == 5
    assert account.unaccounted == 0
    assert shop.workspace.log.latest_number() == 3
    assert shop.value("SELECT count(*) FROM meta.checks WHERE check_name = 'rebuild_matches'") == 16


def test_a_sample_prefers_days_with_rows(shop):
    shop.trade(2, 7)
    shop.build()
    assert verified(shop, sample=2).verified[GOLD] == ["2011-03-02", "2011-03-07"]


def test_a_query_that_is_not_deterministic_is_caught(shop):
    counter = itertools.count()
    shop.declare(gold(polars=lambda lines: lines.select("day", n=pl.lit(next(counter)))))
    shop.trade(1)
    shop.build()

    (mismatch,) = verified(shop).mismatches
    assert "not deterministic" in mismatch.cause


@pytest.mark.parametrize("ranges", [[(1, 10)], [(1, 1), (2, 2), (3, 10)]])
def test_a_query_that_looks_across_days_passes_however_it_was_built(shop, ranges):
    shop.declare(gold(sql=YESTERDAY))
    shop.trade(1, 2)
    for days in ranges:
        shop.build(days=days)

    assert verified(shop).passed
    assert shop.rows(f"SELECT n FROM {gold(sql=YESTERDAY).name} ORDER BY day") == [(0,), (9,)]


def test_a_row_lost_from_a_published_file_is_caught_twice(shop):
    shop.trade(1)
    shop.cli("build")
    path = shop.home / "lake" / shop.files(SILVER)["2011-03-01"][0].path
    pl.read_parquet(path.read_bytes()).filter(pl.col("invoice_no") != "102").write_parquet(path)

    ran = shop.cli("verify", "--all", "--json")

    assert ran.status == 1
    (mismatch,) = ran.json["mismatches"]
    assert mismatch["difference"]["only_rebuilt"][0]["invoice_no"] == "102"
    assert ran.json["accounts"][0]["delivered"] == 3
    assert ran.json["accounts"][0]["accepted"] == 2
    assert "0 published rows and 1 rebuilt rows have no match" in shop.cli("verify").out
