"""With no project set, the retail example is used only where it is clearly meant."""

import shutil

import pytest

from lakehouse import definitions
from lakehouse.errors import UsageError
from lakehouse_tests.lakes import CHECKOUT, GOLD, SILVER


@pytest.fixture
def elsewhere(shop):
    (shop.home / "landing" / "sales").rename(shop.home / "landing" / "rides")
    return shop


@pytest.mark.parametrize("command", ["build", "plan", "status", "check", "doctor"])
def test_a_folder_with_no_project_is_told_how_to_start_one(elsewhere, command):
    ran = elsewhere.cli(command)
    assert ran.status == 2
    assert "There is no project" in ran.err
    assert "lakehouse init DIR" in ran.err
    assert "lakehouse init DIR --from FILES" in ran.err
    assert not (elsewhere.home / "lake").exists()


def test_dagster_is_told_the_same():
    with pytest.raises(UsageError, match="There is no project"):
        definitions.defs()


def test_a_landing_folder_with_sales_means_retail(shop_anywhere):
    shop_anywhere.trade(1)
    assert SILVER in shop_anywhere.cli("lineage", GOLD).out


def test_a_retail_lake_means_retail_though_it_records_no_location(shop):
    shop.trade(1)
    shop.build()
    shutil.rmtree(shop.home / "landing")
    assert SILVER in shop.cli("lineage", GOLD).out


@pytest.mark.parametrize("folder", [CHECKOUT, CHECKOUT / "docs"])
def test_this_repository_means_retail(elsewhere, monkeypatch, folder):
    monkeypatch.chdir(folder)
    assert SILVER in elsewhere.cli("lineage", GOLD).out
