import pytest
import yaml

from lakehouse_tests.lakes import Shop


@pytest.fixture
def demo(shop):
    shop.cli = lambda *arguments: Shop.cli(shop, *arguments, LAKEHOUSE_START="", LAKEHOUSE_END="")
    return shop


def test_the_demo_builds_ninety_days_and_is_safe_to_run_twice(demo):
    first = demo.cli("demo")

    assert first.status == 0
    assert "This data is generated" in first.out
    assert "rows in quarantine" in first.out
    assert "Try next" in first.out
    assert demo.value("SELECT count(DISTINCT day) FROM gold.daily_revenue") in (77, 78)
    assert (
        demo.value("SELECT count(*) FROM gold.daily_revenue WHERE dayname(day) = 'Saturday'") == 0
    )
    assert 0 < demo.value("SELECT count(*) FROM meta.quarantine") < 100
    kinds = demo.rows("SELECT DISTINCT regexp_extract(delivery, '[a-z]*.csv') FROM meta.deliveries")
    assert sorted(kinds) == [(".csv",), ("fix.csv",), ("late.csv",), ("resent.csv",)]
    assert demo.value("SELECT count(DISTINCT segment) FROM gold.purchase_features") == 3
    configuration = yaml.safe_load((demo.home / "dagster" / "dagster.yaml").read_text())
    assert configuration["telemetry"] == {"enabled": False}

    second = demo.cli("demo", "--json").json
    assert second["landed"] == 0
    assert second["release"] is None
    assert demo.cli("plan", "--json").json["stale"] == []


@pytest.mark.parametrize("built", [False, True])
def test_the_demo_touches_nothing_that_it_did_not_make(demo, built):
    demo.trade(1)
    if built:
        demo.build()
        (demo.home / "landing" / "sales" / "2011-03-01.csv").unlink()
    before = sorted(demo.home.rglob("*"))

    ran = demo.cli("demo")

    assert ran.status == 2
    assert "the demo did not make" in ran.err
    assert sorted(demo.home.rglob("*")) == before
