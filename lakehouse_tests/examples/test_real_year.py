"""The retail project on the UCI Online Retail data."""

import csv
import shutil
from datetime import date, timedelta
from random import Random

from lakehouse.examples.retail import project
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, Lake
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY


def test_a_year_of_revenue_is_right_to_the_tenth_of_a_penny(online_retail, tmp_path):
    lake = Lake(tmp_path / "data", project)
    lake.configure(landing=online_retail, start=FIRST_DAY, end=LAST_DAY)

    assert lake.build().passed

    with (online_retail / "expected_daily_revenue.csv").open() as file:
        expected = list(csv.reader(file))[1:]
    assert sorted([str(cell) for cell in row] for row in lake.rows(f"FROM {GOLD}")) == sorted(
        expected
    )
    counts = [
        lake.value(f"SELECT count(*) FROM {table}") for table in (BRONZE, SILVER, "meta.quarantine")
    ]
    assert counts == [541_909, 541_907, 2]
    assert lake.build().release is None


def test_a_month_is_the_same_by_any_path(online_retail, tmp_path):
    for path in (online_retail / "sales").glob("2011-08-*"):
        (tmp_path / "landing" / "sales").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "landing" / "sales")
    days = [date(2011, 8, 1) + timedelta(days=n) for n in range(31)]
    shuffled = [(days[n], days[min(n + 6, 30)]) for n in range(0, 31, 5)]
    Random(1).shuffle(shuffled)

    def digests(name, ranges):
        lake = Lake(tmp_path / name, project)
        lake.configure(landing=tmp_path / "landing", start=days[0], end=days[-1])
        for days_to_build in ranges:
            lake.build(days=days_to_build)
        return lake.digests()

    at_once = digests("at once", [(days[0], days[-1])])
    assert digests("daily", [(day, day) for day in days]) == at_once
    assert digests("shuffled", shuffled) == at_once
