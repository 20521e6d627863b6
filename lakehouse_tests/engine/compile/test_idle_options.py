"""A contract's option is honoured for its kind of table, or refused."""

from dataclasses import replace

import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse_tests.orders import ORDERS, SOURCE, order, orders, send, totals

IRREGULAR = replace(SOURCE, cadence=None)
WHOLE = replace(orders(grain=None), event_time=None, inputs=[IRREGULAR])
HISTORY = replace(WHOLE, key="id", history=lh.History(changed_at="placed"))
BY_DAY = totals("gold.t", WHOLE)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (WHOLE, {"volume": 0.1}, "volume compares partitions or snapshots"),
        (HISTORY, {"severity": {"volume": "error"}}, "volume compares partitions or snapshots"),
        (orders(), {"volume": None, "severity": {"volume": "error"}}, "volume, which it is not"),
        (WHOLE, {"severity": {"gaps": "error"}}, "gaps, which it is not checked for"),
        (WHOLE, {"severity": {"references": "error"}}, "references, which it is not"),
        (WHOLE, {"severity": {"freshness": "error"}}, "freshness is an error, but has no limit"),
        (WHOLE, {"severity": {"null_rate": "error"}}, "null_rate is an error, but has no limit"),
        (WHOLE, {"severity": {"cost": "error"}}, "cost is an error, but has no limit"),
        (WHOLE, {"objectives": {"ready_by": 0.9}}, "objective ready_by has nothing to measure"),
        (WHOLE, {"objectives": {"freshness": 0.9}}, "objective freshness has nothing to measure"),
        (WHOLE, {"latency": lh.Latency(event="1h")}, "Give silver.orders event_time="),
        (HISTORY, {"max_nulls": {"valid_to": 0.5}}, "valid_to, which the engine fills in"),
        (BY_DAY, {"cost": lh.Cost(money=1)}, "latency and cost cannot be measured"),
        (SOURCE, {"severity": {"gaps": "error"}}, "gaps, which it is not"),
        (SOURCE, {"objectives": {"latency": 0.9}}, "objective latency has nothing to measure"),
    ],
)
def test_an_option_that_could_do_nothing_is_refused(lake_for, table, options, message):
    lake = lake_for(replace(table, contract=lh.Contract(**options)))
    with pytest.raises(DeclarationError, match=message):
        lake.workspace.tables[table.name]


@pytest.mark.parametrize(
    "option", [{"folder": "a"}, {"files": "*.csv"}, {"arrival": "%Y"}, {"sheet": "a"}]
)
def test_a_database_takes_no_option_that_is_about_files(option):
    database = lh.Database(url_env="URL", table="orders", cursor="version", overlap=0)
    with pytest.raises(DeclarationError, match=f"{next(iter(option))}= is about files"):
        replace(SOURCE, database=database, **option)


@pytest.mark.parametrize("option", [{"grain": "month"}, {"event_time": "day"}])
def test_history_takes_no_other_grain_or_time(option):
    with pytest.raises(DeclarationError, match=f"Remove {next(iter(option))}="):
        replace(HISTORY, **option)


def test_days_off_count_though_a_source_has_no_cadence(lake_for):
    lake = lake_for(replace(orders(), inputs=[replace(IRREGULAR, days_off=["Saturday"])]))
    for day in (4, 6):
        send(lake, day, order("a", day))
    lake.build()
    assert lake.verdict(ORDERS, "gaps").observed == 0


def test_volume_holds_a_short_week_though_its_source_has_no_cadence(lake_for):
    contract = lh.Contract(severity={"volume": "error"})
    weekly = replace(
        orders(grain="week", partition_by="day", contract=contract), inputs=[IRREGULAR]
    )
    lake = lake_for(weekly, start="2011-02-26", end="2011-04-05")  # both inside a week
    sizes = {"02-27": 1, "03-01": 9, "03-08": 10, "03-15": 11, "03-22": 2, "03-29": 9, "04-05": 1}
    for day, size in sizes.items():
        send(lake, f"2011-{day}", *(order(n, f"2011-{day} 12:00") for n in range(size)))
    assert lake.build().held_because[ORDERS] == {
        "2011-03-21": "its 2 rows are 80% below the earlier weeks' median of 10 (the limit is 30%)"
    }
