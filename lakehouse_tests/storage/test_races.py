"""Any number of builds all succeed, and none undoes another."""

from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import GOLD, SILVER, march, sale, schema
from lakehouse_tests.orchestration.dagster_view import Dagster


@pytest.fixture
def shop(shop_anywhere):
    return shop_anywhere


def overtaken_by(monkeypatch, rival):
    """The next build gets as far as its commit, and finds that a rival was quicker.

    Returns a list that gains the number of the contested release once the rival has run.
    """
    commit, contested = ReleaseLog.commit, []

    def lose(log, manifest):
        monkeypatch.setattr(ReleaseLog, "commit", commit)
        rival()
        contested.append(manifest.release)
        return commit(log, manifest)

    monkeypatch.setattr(ReleaseLog, "commit", lose)
    return contested


def test_gold_is_not_published_from_silver_that_was_replaced_meanwhile(shop, monkeypatch):
    shop.trade(1)
    shop.build(f"+{SILVER}")
    rival = shop.rival()
    contested = overtaken_by(
        monkeypatch, lambda: (rival.deliver(1, sale(1, 1, "50")), rival.build(f"+{SILVER}"))
    )

    assert shop.build(GOLD).release == 3
    assert contested == [2]
    assert shop.revenue() == {1: 50}
    assert shop.plan() == {}


def test_the_loser_of_a_race_redoes_only_what_the_winner_changed(shop, monkeypatch):
    seen = []

    class Spy:
        def __call__(self, rows):
            seen.extend(day.day for day in rows.select(pl.col("day").unique()).collect()["day"])
            return rows.select("day")

    shop.declare(lh.Table("gold.t", schema=schema(day=date), inputs=[sales_lines], polars=Spy()))
    shop.trade(1, 2, 3)
    rival = shop.rival()
    contested = overtaken_by(
        monkeypatch, lambda: (rival.deliver(9, sale(9, 2)), rival.build(f"+{SILVER}", days=(9, 9)))
    )

    assert shop.build().release == 2
    assert contested == [1]
    assert sorted(seen) == [1, 2, 2, 3]
    assert shop.value("SELECT count(*) FROM gold.t") == 10
    assert shop.value("SELECT count(*) FROM bronze.sales") == 10


def test_four_processes_over_the_same_and_different_days(shop):
    shop.trade(*range(1, 11))
    ranges = [march(1, 10), march(1, 10), march(1, 5), march(6, 10)]
    builds = [
        shop.start(
            "lakehouse",
            "build",
            "--select",
            f"+{GOLD}",
            "--from",
            first,
            "--to",
            last,
            "--chunk-days",
            "3",
        )
        for first, last in ranges
    ]
    errors = [build.communicate(timeout=300)[1] for build in builds]

    assert [build.returncode for build in builds] == [0] * 4, errors
    assert shop.revenue() == dict.fromkeys(range(1, 11), 3)
    assert shop.delta(SILVER).height == 30
    with Dagster.beside(shop) as dagster:
        assert list(dagster.statuses(GOLD).values()) == ["MATERIALIZED"] * 10
