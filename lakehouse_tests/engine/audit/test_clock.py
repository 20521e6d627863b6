"""The clauses that go by the clock, which the tests set."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import lakehouse as lh
from lakehouse.examples import retail
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.operations.drill import drill
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, at, sale

HOUR, DAY = 3600, 86_400


@pytest.fixture
def live(shop):
    """A calendar with no end, built each night at 02:00 from Tuesday to Friday."""
    shop.configure(end="open")
    for day in (1, 2, 3, 4):
        night(shop, day)
    return shop


def night(shop, day, hour=2):
    shop.trade(day)
    shop.now = at(day + 1, hour)
    return shop.build()


def busy(shop, day):
    shop.deliver(day, *(sale(f"{day}-{n}", day) for n in range(1000)))


def promising(shop, **clauses):
    shop.declare(replace(daily_revenue, contract=replace(daily_revenue.contract, **clauses)))


def failing(shop, table=GOLD):
    return {r.verdict.check for r in shop.check(table).results if r.verdict.failed}


def test_every_load_measures_all_seven_clauses(live):
    assert live.rows(
        f"SELECT contract, bool_and(passed) FROM meta.checks "
        f"WHERE table_name = '{GOLD}' AND release = 4 GROUP BY ALL ORDER BY ALL"
    ) == [
        ("completeness", True),
        ("cost", None),
        ("freshness", True),
        ("latency", True),
        ("recoverability", None),
        ("reproducibility", None),
        ("schema", True),
    ]


def test_a_silent_source_is_detected_but_a_day_off_is_not(live):
    live.now = at(7, 2)  # Monday, with Saturday off
    assert failing(live) == set()
    assert live.verdict(SILVER, "event_lag").observed == (14 + 26) * HOUR
    assert live.verdict(GOLD, "event_lag").observed == 26 * HOUR

    live.now = at(8, 2)
    result = live.build()  # the job is green

    assert result.passed
    assert {r.verdict.check for r in result.warnings if r.table == GOLD} == {
        "event_lag",
        "input_age",
        "publication_age",
    }
    assert live.verdict(BRONZE, "input_age").message == (
        "it has delivered nothing for 2d 2h (the limit is 2d)"
    )


def test_old_events_in_a_new_file_are_not_fresh(live):
    live.deliver(8, sale("again", 1))
    live.now = at(9, 2)
    live.build()
    assert failing(live) - {"event_latency"} == {"event_lag"}


def test_a_window_or_a_total_is_no_fresher_than_its_input(shop):
    shop.declare(*retail.project.tables.values())
    shop.trade(1)
    shop.now = at(4)
    shop.build()
    for table in ("gold.product_demand_7d", "gold.monthly_revenue"):
        assert shop.verdict(table, "event_lag").observed == 2 * DAY


def test_a_calendar_that_has_ended_is_checked_at_its_end(shop):
    shop.trade(10)
    shop.build()
    assert shop.verdict(SILVER, "event_lag").observed == 14 * HOUR


def test_a_stale_table_fails_check_as_an_error_but_holds_nothing(live):
    promising(live, severity={"freshness": "error"})
    live.deliver(9, sale("late", 1))
    live.now = at(10, 2)

    assert live.build().passed
    assert live.revenue()[1] == 4
    report = live.check()
    assert not report.passed()
    assert "its newest event is" in report.problems[0]


def test_a_file_that_no_build_ingests_is_backlog(shop):
    shop.trade(1)
    shop.build()
    shop.now = datetime.now(UTC) + timedelta(days=2)
    assert shop.verdict(GOLD, "backlog").observed == 0

    shop.trade(2)
    assert shop.verdict(GOLD, "backlog").message.startswith("a delivery has waited")


@pytest.mark.parametrize("stops_at", [BRONZE, SILVER, "held"])
def test_a_delivery_that_stops_on_its_way(shop, stops_at):
    shop.trade(1)
    shop.build()
    shop.spoil(2) if stops_at == "held" else shop.trade(2)
    shop.build("*" if stops_at == "held" else f"+{stops_at}")
    shop.now += timedelta(days=2)

    assert shop.verdict(GOLD, "backlog").observed == 2 * DAY
    assert shop.verdict(BRONZE, "backlog").passed


def test_latency_leaves_out_history_and_finds_a_slow_night(live):
    assert live.verdict(GOLD, "event_latency").observed == 16 * HOUR
    assert live.verdict(GOLD, "arrival_latency").observed == pytest.approx(2 * HOUR, rel=0.01)

    night(live, 6, hour=13)

    assert {"event_latency", "arrival_latency"} <= failing(live)
    promising(live, latency=lh.Latency(arrival="3h", percentile=80))
    assert live.verdict(GOLD, "arrival_latency").passed


def test_a_rebuild_is_no_new_arrival(live):
    live.now = at(6, 12)
    live.build(force=True)
    assert live.verdict(GOLD, "arrival_latency").passed


def test_cost_includes_upstream_and_names_full_rebuilds(shop):
    shop.now = at(11)
    busy(shop, 1)
    shop.build()
    gold, silver = (shop.verdict(table, "bytes_read").observed for table in (GOLD, SILVER))
    assert gold > silver > 0
    assert shop.verdict(GOLD, "monthly_rise").passed is None

    shop.now = at(11, month=4)
    busy(shop, 2)
    shop.build()
    promising(shop, cost=lh.Cost(monthly_rise=50, bytes_read=gold * 3))
    assert {"bytes_read", "monthly_rise"}.isdisjoint(failing(shop))

    for _ in range(2):
        shop.build(force=True)
    promising(
        shop, cost=lh.Cost(monthly_rise=1, bytes_read=gold * 3, bytes_stored=1, cpu_seconds=1)
    )
    assert {"bytes_read", "bytes_stored", "cpu_seconds", "monthly_rise"} <= failing(shop)
    assert "Likely cause: full rebuilds" in shop.verdict(GOLD, "monthly_rise").message

    (table,) = shop.cli("cost", GOLD, "--json").json["tables"]
    assert [(m["month"], m["rows"]) for m in table["months"]] == [
        ("2011-03", 1000),
        ("2011-04", 1000),
    ]
    assert table["months"][1]["causes"][0].startswith("full rebuilds")
    assert table["builds"] == 4
    assert list(table["seconds"]) == ["p50", "p95", "p99"]


def test_cost_in_money_takes_prices(shop):
    busy(shop, 1)
    shop.build()
    promising(shop, cost=lh.Cost(money=1))
    assert shop.verdict(GOLD, "money").message == "no price is set"

    read = shop.verdict(GOLD, "bytes_read").observed
    shop.configure(price_gb_read=0.001)
    assert shop.verdict(GOLD, "money").observed == pytest.approx(read / 1e12)
    assert shop.verdict(GOLD, "money").passed
    shop.configure(price_gb_read=1e6)
    assert shop.verdict(GOLD, "money").failed


def test_a_drill_and_a_reproduction_expire(shop):
    shop.trade(1)
    shop.build()
    drill(shop.workspace, None, None, "day")
    verify(shop.workspace, shop.scope(), 1, seed=0)
    found = {
        name: shop.verdict(GOLD, name).passed
        for name in ("drill_day", "drill_month", "drill_age", "reproduced", "reproduction_age")
    }
    assert [name for name, passed in found.items() if not passed] == ["drill_month"]

    shop.now += timedelta(days=91)
    promising(shop, replay_day=timedelta(microseconds=1))
    assert {"drill_age", "drill_day", "reproduction_age"} <= failing(shop)


def test_a_reproduction_that_differed_persists_until_the_next(shop):
    shop.trade(1)
    shop.build()
    (file,) = shop.files(GOLD)["2011-03-01"]
    (shop.home / "lake" / file.path).write_bytes(b"spoiled")

    verify(shop.workspace, shop.scope(), 1, seed=0)

    assert "2011-03-01: its rows cannot be read" in shop.verdict(GOLD, "reproduced").message
