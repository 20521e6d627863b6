from datetime import UTC, datetime

import pytest

import lakehouse as lh
from lakehouse_tests.lakes import at, march
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

SILVER = orders(key="id")


def values(lake, columns="day(day), value", where="true"):
    return lake.rows(f"SELECT {columns} FROM meta.indicators WHERE {where} ORDER BY window_start")


@pytest.mark.parametrize(("empty", "nothing"), [("zero", 0), ("gap", None)])
def test_an_empty_window_is_as_declared_and_the_future_is_not_shown(lake_for, empty, nothing):
    lake = lake_for(lh.indicator("takings", SILVER, "sum(amount)", empty=empty))
    send(lake, 3, order("a", 1, 5), order("b", 3, 7))
    lake.build()
    assert values(lake) == [(1, 5), (2, nothing), (3, 7)]


def test_a_day_on_which_clocks_go_back_has_25_windows(lake_for):
    lake = lake_for(
        lh.indicator("n", SILVER, "count(*)", window="hour"), start="2011-10-30", end="2011-10-31"
    )
    times = ["2011-10-30 01:30+01:00", "2011-10-30 01:30+00:00", "2011-10-31 09:00"]
    send(lake, "2011-10-31", *(order(n, time) for n, time in enumerate(times)))
    lake.build()

    day = values(lake, "window_start, value", "day = '2011-10-30'")
    assert len(day) == 25
    assert [start.astimezone(UTC).hour for start, value in day if value] == [0, 1]


def test_thresholds_apply_only_to_windows_that_the_data_has_passed(lake_for):
    def declared(**thresholds):
        return lh.indicator("takings", SILVER, "sum(amount)", **thresholds)

    lake = lake_for(declared(anomaly=0.5))
    send(
        lake, 6, *(order(day, day, amount) for day, amount in enumerate([10, 12, 10, 3, 11, 1], 1))
    )
    lake.build()
    assert values(lake, "lower, upper, in_band")[2:] == [
        (None, None, None),
        (5, 15, False),
        (5, 15, True),
        (5, 15, None),
    ]

    lake.declare(declared(bounds=(None, 10)))
    assert lake.build().built == {}
    assert values(lake, "in_band")[:2] == [(True,), (False,)]


def test_fixing_the_data_fixes_the_indicator_and_the_old_value_stays(lake_for):
    lake = lake_for(lh.indicator("takings", SILVER, "sum(amount)"))
    send(lake, 1, order("a", 1, 500))
    lake.build()
    send(lake, 2, order("b", 1, 5), order("c", 2))  # the 1st was still filling
    lake.build()
    lake.now = at(9)
    send(lake, 3, order("a", 1, 5))

    assert lake.build().built["indicator.takings"] == march(1)
    assert values(lake, "value, previous_value")[0] == (10, 505)
    assert lake.rows("SELECT value, release, replaced_at FROM meta.indicator_history") == [
        (505, 2, datetime(2011, 3, 9, tzinfo=UTC))
    ]


def test_an_indicator_that_is_behind_its_table_is_not_checked(lake_for):
    lake = lake_for(lh.indicator("n", SILVER, "count(*)", window="hour", bounds=(1, None)))
    send(lake, 1, order("a", "2011-03-01 00:30"))
    lake.build()
    send(lake, 2, order("b", "2011-03-01 01:30"), order("c", "2011-03-01 02:30"))
    lake.build(f"+{ORDERS}")
    assert values(lake, "value", "NOT in_band") == []


def test_a_day_that_was_built_once_keeps_its_value_when_it_is_corrected(lake_for):
    lake = lake_for(lh.indicator("takings", SILVER, "sum(amount)"))
    for day, row in enumerate([order("a", 1, 500), order("b", 2), order("a", 1, 5)], start=1):
        send(lake, day, row)
        lake.build()
    assert values(lake, "value, previous_value")[0] == (5, 500)


def test_backfill_takes_one_indicator_or_all_of_a_table(shop, monkeypatch):
    niceness = []
    monkeypatch.setattr("os.nice", niceness.append)
    shop.trade(1, 2, 3)
    shop.cli("build")

    def built(subject):
        days = ("--from", "2011-03-02", "--to", "2011-03-02")
        return shop.cli("indicators", "backfill", subject, *days, "--json").json["built"]

    assert built("lines_per_hour") == {"indicator.lines_per_hour": ["2011-03-02"]}
    assert len(built("silver.sales_lines")) == 2
    assert len(niceness) == 2
    assert "Did you mean lines_per_hour" in shop.cli("indicators", "show", "lines_per_hr").err
    assert shop.cli("indicators", "--json").json["indicators"][1]["latest"] == 3


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: lh.indicator("n", totals("gold.t", SILVER), "count(*)", window="hour"),
            "no time of day",
        ),
        (lambda: lh.indicator("n", SILVER, "sum(amont)"), "amont"),
        (lambda: lh.indicator("n", ORDERS, "count(*)"), "give it a Table"),
        (lambda: lh.indicator("n", SILVER, "count(*)", bounds=(2, 1)), "reversed"),
    ],
)
def test_an_indicator_that_cannot_work_is_refused(lake_for, declare, message):
    with pytest.raises(lh.LakehouseError, match=message):
        lake_for(declare()).workspace.tables.check()
