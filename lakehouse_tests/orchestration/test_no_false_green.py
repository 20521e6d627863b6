"""Dagster never shows as passed what `status` does not call good."""

from unittest.mock import patch

import dagster as dg
import pytest

from lakehouse.diagnosis.evidence import Evidence
from lakehouse_tests.diagnosis.nights import DAYS, TOTAL, Nights
from lakehouse_tests.lakes import GOLD, SILVER, march, sale
from lakehouse_tests.orchestration.dagster_view import Dagster, asset_key, failure_of


@pytest.fixture
def dagster(tmp_path):
    shop = Nights(tmp_path)
    shop.trade(*DAYS)
    with Dagster.beside(shop) as dagster:
        assert dagster.run("build_stale").success
        yield dagster


def headline(dagster, table, check):
    key = dg.AssetCheckKey(asset_key(table), check)
    return dagster.instance.get_latest_asset_check_evaluation_record(key).evaluation


def tick(dagster):
    """Evaluate the health sensor, and make the run that it asks for, if any."""
    context = dg.build_sensor_context(dagster.instance)
    asked = dagster.definitions.resolve_sensor_def("health").evaluate_tick(context).run_requests
    return bool(asked) and dagster.run("measure_contracts").success


def test_a_held_day_stays_red_through_runs_of_other_days_until_it_is_fixed(dagster):
    dagster.lake.spoil(2)
    assert not dagster.run("build", *march(2, 2)).success
    assert dagster.run("build", *march(4, 5), select=[SILVER]).success
    dagster.run("check", *march(5, 5))
    assert not headline(dagster, SILVER, "schema").passed
    assert "lakehouse withdraw" in headline(dagster, GOLD, "state").description
    assert dagster.failed(GOLD) == march(2)

    dagster.lake.trade(2)
    assert dagster.run("build", *march(2, 2)).success
    assert headline(dagster, SILVER, "schema").passed
    assert headline(dagster, GOLD, "state").passed
    assert dagster.failed(GOLD) == ()


def test_a_rollback_and_a_change_of_code_fail_the_state_check(dagster):
    shop = dagster.lake
    assert not tick(dagster)
    shop.edit(f"SELECT 1 AS days FROM {GOLD} LIMIT 1")
    assert tick(dagster)
    assert "its code changed" in headline(dagster, TOTAL.name, "state").description
    assert headline(dagster, GOLD, "state").passed

    shop.deliver("late.csv", sale("777", 2))
    dagster.run("build_stale")
    shop.cli("rollback", 1, "--reason", "doubt")
    assert "is rolled back" in headline(dagster, GOLD, "state").description
    assert dagster.stale()[SILVER] == march(2)
    assert not tick(dagster)


def test_a_lost_file_turns_its_day_red_and_no_run_passes_over_it(file_each, dagster):
    file = dagster.lake.file_of(GOLD)
    content = file.read_bytes()
    file.unlink()
    assert tick(dagster)
    assert dagster.failed(GOLD) == march(1)
    assert "lakehouse repair" in failure_of(dagster.run("build", *march(1, 2), select=[GOLD]))
    assert dagster.failed(GOLD) == march(1)

    file.write_bytes(content)  # from a backup, so that there is no new release
    assert tick(dagster)
    assert dagster.failed(GOLD) == ()
    assert headline(dagster, GOLD, "state").passed


def test_measuring_the_contracts_diagnoses_the_lake_once(dagster):
    with patch.object(Evidence, "gather", wraps=Evidence.gather) as gather:
        assert dagster.run("measure_contracts").success

    assert gather.call_count == 1
    assert headline(dagster, GOLD, "state").passed
