from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest
from dagster._daemon.types import DaemonHeartbeat
from prometheus_client.parser import text_string_to_metric_families

from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.monitoring.monitor import monitor
from lakehouse.monitoring.objectives import is_burning
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, at
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.servers import free_port, webhook


@pytest.fixture
def told(shop):
    """What a webhook has been sent, about a live shop that has built its first day."""
    with webhook() as (url, bodies):
        shop.configure(end="open", alerts=url.replace("http", "json"))
        shop.trade(1)
        shop.now = at(2, 2)
        shop.build()
        yield bodies


def evaluate(shop, minutes=1):
    """Each time as a process that has just started."""
    shop.now += timedelta(minutes=minutes)
    shop.configure()
    return monitor(shop.workspace, [])


def titles(told):
    return [body["title"] for body in told]


def test_a_hold_fires_once_and_resolves_once(shop, told):
    shop.spoil(1)
    shop.build()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: monitor(shop.workspace, []), range(3)))
    evaluate(shop)

    assert titles(told) == [f"Firing: {SILVER} (held)"]
    assert told[0]["message"].splitlines()[1:] == [
        "Owner: data-engineering",
        "Consumers: finance, planning",
        f"Downstream: {GOLD}",
        "Since: 2011-03-02 02:00 UTC",
        f"Next: lakehouse withdraw '{BRONZE}/2011-03-01.csv#2' --reason 'fails schema in {SILVER}'",
    ]

    shop.trade(1)
    shop.build()
    evaluate(shop)
    evaluate(shop)
    assert titles(told)[1:] == [f"Resolved: {SILVER} (held)"]


def test_an_unreachable_alert_url_is_retried_and_blocks_no_other(shop, told):
    working = shop.settings["alerts"]
    shop.spoil(1)
    shop.build()
    shop.settings["alerts"] = f"json://127.0.0.1:{free_port()} {working}"
    evaluate(shop)
    shop.trade(1)
    shop.build()
    assert len(evaluate(shop).undelivered) == 2
    assert len(told) == 2

    shop.settings["alerts"] = f"{working}/fixed {working}"
    assert evaluate(shop).undelivered == []
    assert evaluate(shop).notices == []
    assert titles(told)[2:] == titles(told)[:2]


def test_freshness_fires_when_both_windows_burn_and_ends_soon_after_it_is_fixed(shop, told):
    shop.declare(
        replace(
            daily_revenue,
            contract=replace(daily_revenue.contract, ready_by=None, objectives={"latency": None}),
        )
    )
    shop.now = at(3, 9)  # silver's newest event will be two days old at 10:00
    for _ in range(12):
        evaluate(shop, 5)
    fresh = {b.table: b for b in evaluate(shop, 0).budgets if b.objective == "freshness"}
    assert fresh[SILVER].left == 1
    assert told == []

    evaluate(shop, 5)
    assert titles(told) == [f"Firing: {SILVER} (freshness)"]

    shop.trade(2)
    shop.build()
    assert evaluate(shop, 5).firing
    assert not evaluate(shop, 6 * 60).firing
    assert len(told) == 2


def test_one_bad_minute_in_a_good_month_fires_no_alert():
    now = at(30)
    minute = int(now.timestamp() // 60)

    def burns(bad_minutes, ago=0):
        samples = [(minute - n, not ago <= n < ago + bad_minutes, 1) for n in range(5000, -1, -1)]
        return is_burning(samples, now, budget=0.01)

    assert not burns(8)
    assert burns(9)
    assert not burns(9, ago=5)


def test_a_build_that_crashes_spends_the_budget(shop, told, monkeypatch):
    shop.trade(2)
    with monkeypatch.context() as broken:
        broken.setattr(ReleaseLog, "commit", lambda *_: 1 / 0)
        shop.now += timedelta(minutes=1)
        with pytest.raises(ZeroDivisionError):
            shop.build()

    (budget,) = (b for b in evaluate(shop).budgets if (b.table, b.objective) == (GOLD, "builds"))

    assert budget.target == 0.999
    assert budget.achieved == 0.5
    assert budget.is_burning
    assert titles(told) == [f"Firing: {BRONZE} (builds)"]


def test_a_day_that_is_not_ready_by_its_time(shop, told):
    evaluate(shop)
    shop.now = at(3, 5, 58)
    assert not evaluate(shop).firing
    assert [alert.key for alert in evaluate(shop).firing] == [f"ready_by {GOLD}"]

    shop.now = at(4, 1)  # midnight fixes nothing
    assert f"ready_by {GOLD}" in [alert.key for alert in evaluate(shop).firing]

    shop.trade(2)
    shop.build()
    found = evaluate(shop)

    assert f"ready_by {GOLD}" not in [alert.key for alert in found.firing]
    assert [b.achieved for b in found.budgets if b.objective == "ready_by"] == [0.5]


def test_doctor_names_the_first_broken_link(shop):
    def broken():
        return shop.cli("doctor", "--json").json["broken"]

    assert broken() == "release readable"
    shop.trade(1)
    shop.cli("build")
    assert broken() is None
    monitored = shop.cli("monitor")
    assert monitored.status == 0
    assert "budget left" in monitored.out

    (shop.home / "lake" / shop.files(GOLD)["2011-03-01"][0].path).unlink()
    assert broken() == "gold answers"
    with Dagster.beside(shop) as dagster:
        dagster.instance.add_daemon_heartbeat(DaemonHeartbeat(1.0, "SENSOR", "gone", []))
    assert broken() == "daemon alive"
    (shop.home / "landing").rename(shop.home / "unmounted")
    shop.cli("monitor")

    ran = shop.cli("doctor")
    assert ran.status == 3
    assert f"The first broken link is: {BRONZE} reachable." in ran.out
    assert "50.0%" in ran.out


def test_metrics_are_in_prometheus_format(shop):
    shop.trade(1, 3)
    shop.spoil(2)
    shop.cli("build")
    shop.cli("monitor", "--dry-run", "--metrics", "lake.prom")

    families = text_string_to_metric_families(Path("lake.prom").read_text())
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    assert found["lakehouse_held_partitions", GOLD] == 1
    assert found["lakehouse_alert_firing", "held", SILVER] == 1
    assert found["lakehouse_probe_success", "lake writable"] == 1
    assert not (shop.home / "lake" / "_health").exists()


def test_the_health_sensor_sends_alerts(shop, told):
    shop.spoil(1)
    shop.build()
    with Dagster.beside(shop) as dagster:
        sensor = dagster.definitions.resolve_sensor_def("health")
        dagster.run("measure_contracts")  # or the sensor would ask for it
        tick = sensor.evaluate_tick(dg.build_sensor_context(dagster.instance))
    assert tick.skip_message == f"held {SILVER}"
    assert len(told) == 1


@pytest.mark.parametrize(
    ("figures", "seconds"),
    [
        ((18e6, 20_000, 50_000, 90), 690),
        ((9e6, 15_000, 25_000, 60), 960),
        ((9e6, 25_000, 25_000, 60), None),
    ],
)
def test_eta_from_flags(shop, figures, seconds):
    names = ("--backlog", "--arrivals", "--capacity", "--publish")
    flags = [part for pair in zip(names, figures, strict=True) for part in pair]

    found = shop.cli("eta", *flags, "--deadline", "15m", "--json").json

    assert found["seconds"] == seconds
    assert found["meets_deadline"] == (seconds == 690)
    if seconds is None:
        said = shop.cli("eta", *flags, "--deadline", "960").out
        assert "Never" in said
        assert "It takes 35,000 rows a second" in said


def test_eta_and_plan_go_by_the_lakes_own_rates(shop):
    shop.trade(1, 2, 3, 4)
    ran = shop.cli("eta")
    assert ran.status == 2
    assert "--capacity" in ran.err
    shop.cli("build", "--to", "2011-03-01")

    found = shop.cli("eta", "--json").json

    assert found["backlog"] == 9
    assert found["seconds"] == pytest.approx(9 / found["capacity"], abs=0.01)
    assert "for 9 rows, at this lake's measured rate" in shop.cli("plan").out
