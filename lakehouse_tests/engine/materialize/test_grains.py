"""Hours, days and months; how far an input reaches; and what is marked incomplete."""

from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

import lakehouse as lh
from lakehouse.errors import UsageError
from lakehouse_tests.lakes import MAY_CHANGE, Shop, march, sale, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

SILVER_ORDERS = orders(key="id")
OF_INPUT = (
    f"SELECT p.day, sum(amount) AS total FROM partitions p JOIN {ORDERS} o ON {{}} GROUP BY 1"
)
TOTAL = f"sum(amount) AS total FROM {ORDERS} GROUP BY 1"
WINDOW = totals(
    "gold.t", lh.trailing(SILVER_ORDERS, days=3), OF_INPUT.format("p.day - o.day BETWEEN 0 AND 2")
)
MONTHLY = totals(
    "gold.t",
    SILVER_ORDERS,
    f"SELECT date_trunc('month', day)::DATE AS month, {TOTAL}",
    schema=schema(month=date, total=int),
    grain="month",
)
HOURLY = totals(
    "gold.t",
    SILVER_ORDERS,
    f"SELECT date_trunc('hour', placed) AS hour, {TOTAL}",
    schema=schema(hour=datetime, total=int),
    grain="hour",
)


def incomplete(lake, table="gold.t"):
    return tuple(
        key
        for key, part in sorted(lake.state(table).partitions.items())
        if part.is_incomplete(lake.now)
    )


def by_day(lake):
    return dict(lake.rows("SELECT day(day), total FROM gold.t"))


@pytest.mark.parametrize(
    ("table", "stale", "on_the_fourth"),
    [
        (WINDOW, march(3, 4, 5), 110),
        (
            totals("gold.t", lh.to_date(SILVER_ORDERS), OF_INPUT.format("o.day <= p.day")),
            (*march(*range(3, 32)), "2011-04-01"),
            1111,
        ),
        (
            totals(
                "gold.t",
                lh.covering(SILVER_ORDERS, "month"),
                OF_INPUT.format("last_day(o.day) = last_day(p.day)"),
            ),
            march(*range(1, 32)),
            10111,
        ),
        (
            totals("gold.t", lh.whole(SILVER_ORDERS), OF_INPUT.format("true")),
            ("2011-02-28", *march(*range(1, 32)), "2011-04-01"),
            11111,
        ),
    ],
)
def test_a_late_row_makes_stale_exactly_the_partitions_whose_window_includes_it(
    lake_for, table, stale, on_the_fourth
):
    lake = lake_for(table, start="2011-02-28", end="2011-04-01")
    send(
        lake,
        9,
        order("a", "2011-02-28 10:00", 1000),
        order("b", 1, 1),
        order("c", 2, 10),
        order("d", 9, 10000),
    )
    lake.build()
    send(lake, 20, order("late", 3, 100))

    assert lake.plan()["gold.t"] == stale
    assert lake.build(days=(20, 20)).built["gold.t"] == stale
    assert lake.value("SELECT total FROM gold.t WHERE day = '2011-03-04'") == on_the_fourth


def test_a_range_also_builds_the_missing_days_that_a_window_needs(lake_for):
    lake = lake_for(WINDOW)
    send(lake, 1, *(order(day, day) for day in range(1, 11)))

    built = lake.build(days=(5, 5)).built

    assert built[ORDERS] == march(3, 4, 5)
    assert built["gold.t"] == march(5)
    assert by_day(lake) == {5: 3}
    assert incomplete(lake) == ()


def test_a_window_over_a_held_day_is_published_as_incomplete(lake_for):
    lake = lake_for(WINDOW)
    send(lake, 1, order("a", 1), order("b", 2, -1))

    result = lake.build()

    assert result.held == {ORDERS: march(2)}
    assert result.incomplete == {"gold.t": march(2, 3, 4)}
    assert lake.rows("SELECT partition FROM meta.partitions WHERE incomplete ORDER BY 1") == [
        (day,) for day in march(2, 3, 4)
    ]
    send(lake, 1, order("a", 1))
    assert "gold.t" not in lake.build().built  # the day turned out to be empty
    assert incomplete(lake) == ()


def test_a_contract_can_wait_for_its_inputs(lake_for):
    lake = lake_for(totals("gold.t", WINDOW.inputs[0], WINDOW.sql, contract=lh.Contract(wait=True)))
    send(lake, 1, order("a", 1), order("b", 2, -1))
    assert lake.build().held == {ORDERS: march(2), "gold.t": march(2, 3, 4)}
    assert by_day(lake) == {1: 1}

    send(lake, 1, order("a", 1), order("b", 2))
    assert lake.build(days=(1, 1)).passed
    assert by_day(lake) == {1: 1, 2: 2, 3: 2, 4: 1}


def test_a_month_is_incomplete_while_days_are_missing_or_it_is_open(lake_for):
    lake = lake_for(MONTHLY, start="2011-02-27", end=None)
    lake.now = datetime(2011, 3, 3, 12, tzinfo=UTC)
    send(lake, 1, order("a", "2011-02-27 10:00"), order("b", "2011-02-28 10:00"), order("c", 1))

    lake.build(days=(date(2011, 2, 28), 1))
    assert incomplete(lake) == ("2011-02-01", "2011-03-01")
    lake.build(ORDERS)
    assert incomplete(lake) == ("2011-02-01", "2011-03-01")  # it was built on the gap
    lake.build()
    assert incomplete(lake) == ("2011-03-01",)
    assert lake.rows("SELECT month(month), total FROM gold.t ORDER BY 1") == [(2, 2), (3, 1)]


@pytest.mark.parametrize(
    ("day", "hours", "times", "keys"),
    [
        ("2011-03-27", 23, ["00:59", "02:00", "01:30+00:00"], ["00:00", "02:00", "02:00"]),
        (
            "2011-10-30",
            25,
            ["01:30", "01:30+01:00", "01:30Z", "23:59"],
            ["01:00", "01:00", "01:00+0000", "23:00"],
        ),
    ],
)
def test_days_of_23_and_25_hours(lake_for, day, hours, times, keys):
    lake = lake_for(HOURLY, start=day, end=day)
    send(lake, day, *(order(n, f"{day} {time}") for n, time in enumerate(times)))

    assert len(lake.build().built["gold.t"]) == hours
    assert list(lake.files("gold.t")) == sorted({f"{day}-{key}" for key in keys})
    assert lake.value("SELECT sum(total) FROM gold.t") == len(times)


def test_a_time_that_never_happened_is_quarantined(lake_for):
    lake = lake_for(HOURLY, start="2011-03-27", end="2011-03-27")
    send(lake, 27, order("a", "2011-03-27 01:30"), order("b", 27), order("c", 27))
    lake.build()
    assert lake.rows("SELECT line FROM meta.quarantine") == [(2,)]


def test_offsets_and_the_machines_zone_make_no_difference(tmp_path):
    def digests(zone, *times):
        shop = Shop(tmp_path / zone)
        shop.configure(start=date(2011, 6, 1), end=date(2011, 6, 2))
        shop.deliver("2011-06-02.csv", *(sale(n, time) for n, time in enumerate(times)))
        ran = shop.run("lakehouse", "build", "--select", "+gold.daily_revenue", TZ=zone)
        assert ran.status == 0, ran.err
        assert shop.revenue() == {1: 1, 2: 1}
        return {key: digest for key, digest in shop.digests().items() if key[0] != "bronze.sales"}

    local = digests("Pacific/Kiritimati", "2011-06-01 23:30:00", "2011-06-02 00:30:00")
    assert digests("America/Adak", "2011-06-02T07:30:00+09:00", "2011-06-01T23:30:00Z") == local


def test_another_grain_is_refused_unless_forced(lake_for):
    lake = lake_for(WINDOW)
    send(lake, 1, order("a", 1))
    lake.build()
    lake.declare(replace(MONTHLY, contract=MAY_CHANGE))

    with pytest.raises(UsageError, match=r"gold\.t is published with other partitions"):
        lake.build()
    lake.build(force=True)
    assert lake.rows("FROM gold.t") == [(date(2011, 3, 1), 1)]
