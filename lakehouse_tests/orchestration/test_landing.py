"""The landing sensor, a tick at a time. `test_daemon.py` has it under a real daemon."""

import os
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import dagster as dg
import pytest

from lakehouse.engine.build import loop
from lakehouse.orchestration import automation, landing
from lakehouse.orchestration.supervision import supervised
from lakehouse_tests.lakes import GOLD, march, sale
from lakehouse_tests.orchestration.dagster_view import QUIET, Dagster
from lakehouse_tests.sources.connectors.test_database import amounts, insert, orders
from lakehouse_tests.sources.logs.clients import copy_of


class Sensor:
    """Calling it makes a tick, carries out its requests, and returns whether each run passed."""

    def __init__(self, dagster, monkeypatch):
        self.dagster, self.cursor, self.reason, self.waited = dagster, None, None, 0
        monkeypatch.setattr(landing, "_QUIET_FOR", timedelta(microseconds=1))
        clock = SimpleNamespace(time=lambda: time.time() + self.waited)
        monkeypatch.setattr(landing, "time", clock)

    def tick(self):
        definitions, instance = self.dagster.definitions, self.dagster.instance
        context = dg.build_sensor_context(instance, self.cursor, definitions=definitions)
        result = definitions.resolve_sensor_def("landing").evaluate_tick(context)
        self.cursor, self.reason = result.cursor, result.skip_message
        return result.run_requests

    def __call__(self):
        job, instance = (
            self.dagster.definitions.resolve_job_def("build_stale"),
            self.dagster.instance,
        )
        return [
            job.execute_in_process(QUIET, instance, tags=request.tags, raise_on_error=False).success
            for request in self.tick()
        ]

    def leave_run(self, status, tags=None):
        run = dg.DagsterRun("build_stale", status=dg.DagsterRunStatus[status], tags=tags)
        return self.dagster.instance.add_run(run)


@pytest.fixture
def sensor(dagster, monkeypatch):
    return Sensor(dagster, monkeypatch)


def crash(*_):
    raise RuntimeError("a crash")


def test_it_waits_until_a_file_is_stable_unless_it_was_renamed_into_place(
    shop, sensor, monkeypatch
):
    monkeypatch.setattr(landing, "_QUIET_FOR", timedelta(hours=1))
    shop.trade(1)
    sensor()
    assert not shop.state("bronze.sales").deliveries

    hidden = shop.deliver(".hidden", sale(1, 2))
    os.utime(hidden, (0, hidden.stat().st_mtime - 1))
    hidden.replace(hidden.with_name("2011-03-02.csv"))
    assert sensor() == [True]
    assert sensor() == []
    assert shop.revenue() == {2: 1}

    monkeypatch.setattr(landing, "_QUIET_FOR", timedelta(microseconds=1))
    assert sensor() == [True]
    assert sensor() == []
    assert shop.revenue() == {1: 3, 2: 1}


def test_it_requests_nothing_until_something_lands(sensor):
    sensor.cursor = "a cursor of an earlier version"
    assert sensor() == []


def test_a_failed_run_is_tried_again_less_and_less_often(shop, sensor, monkeypatch):
    shop.trade(1)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "refuse_breaking_changes", crash)
        assert [sensor(), sensor(), sensor()] == [[False], [False], []]
        assert "The last build did not finish" in sensor.reason
        sensor.waited += 61
        assert [sensor(), sensor()] == [[False], []]

    sensor.waited += 121
    assert [sensor(), sensor()] == [[True], []]
    assert shop.revenue() == {1: 3}


def test_a_request_that_never_became_a_run_is_made_again(shop, sensor):
    shop.trade(1)
    assert len(sensor.tick()) == 1
    assert sensor() == [True]


def test_a_cancelled_run_is_not_launched_again_at_once(shop, sensor):
    shop.trade(1)
    sensor.leave_run("CANCELED", sensor.tick()[0].tags)
    assert sensor() == []
    sensor.waited += 601
    assert sensor() == [True]


def test_a_held_day_is_built_once(shop, sensor):
    shop.spoil(2)
    assert sensor() == [False]
    sensor.waited += 86_400
    assert [sensor(), sensor()] == [[], []]

    shop.trade(2)
    assert sensor() == [True]
    assert shop.revenue() == {2: 3}


def test_a_file_that_another_run_ingested_but_did_not_build_is_built(shop, sensor):
    shop.trade(1, 5)
    shop.build(days=(1, 1))
    assert [sensor(), sensor()] == [[True], []]
    assert shop.revenue() == {1: 3, 5: 3}


def test_a_run_that_ends_after_publishing_is_followed_by_one_that_records(
    shop, dagster, sensor, monkeypatch
):
    shop.trade(1)
    with monkeypatch.context() as patch:
        patch.setattr(automation, "report_changes", crash)
        assert sensor() == [False]

    assert [sensor(), sensor()] == [[True], []]
    assert march(1)[0] in dagster.statuses(GOLD)


def test_a_run_that_never_took_its_lease_is_not_waited_for(shop, sensor):
    shop.trade(1)
    sensor.leave_run("STARTED")
    assert sensor() == []
    sensor.waited += 61
    assert sensor() == [True]


@pytest.mark.parametrize(("status", "after"), [("STARTED", "FAILURE"), ("CANCELING", "CANCELED")])
def test_a_run_is_waited_for_while_it_holds_its_lease(shop, dagster, sensor, status, after):
    shop.trade(1)
    run, instance = sensor.leave_run(status), dagster.instance
    sensor.waited += 86_400
    with supervised(shop.rival().workspace, SimpleNamespace(instance=instance, run_id=run.run_id)):
        assert sensor() == []
        as_if_killed = instance.get_run_by_id(run.run_id).tags
    instance.add_run_tags(run.run_id, as_if_killed)
    again = sensor.leave_run("STARTED", as_if_killed)  # as a re-execution begins

    assert sensor() == [True]
    assert instance.get_run_by_id(run.run_id).status.name == after
    assert instance.get_run_by_id(again.run_id).status.name == "STARTED"


def test_a_database_is_pulled_when_it_has_changed(lake_for, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{tmp_path}/shop.db")
    lake = lake_for(orders())
    db = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    with closing(db), Dagster.beside(lake) as dagster:
        sensor = Sensor(dagster, monkeypatch)
        db.execute("CREATE TABLE orders (id INT, amount NUMERIC, updated_at TIMESTAMP)")
        assert sensor() == []

        insert(db.execute, 1, "2011-03-01 09:00")
        insert(db.execute, 2, "2011-03-02 09:00")
        with monkeypatch.context() as outage:
            outage.setenv("SHOP_URL", f"sqlite:///{tmp_path}/unmounted.db")
            assert sensor() == []
            assert "bronze.orders: cannot pull" in sensor.reason
        assert [sensor(), sensor()] == [[True], []]
        insert(db.execute, 3, "2011-03-02 08:55")  # behind the cursor, but within the overlap
        assert [sensor(), sensor()] == [[True], []]
    assert amounts(lake) == {1: 1, 2: 2, 3: 3}


def test_a_topic_is_read_when_it_has_grown(lake_for, topic, monkeypatch):
    lake = lake_for(copy_of(topic.source({"id": int})))
    with Dagster.beside(lake) as dagster:
        sensor = Sensor(dagster, monkeypatch)
        assert sensor() == []
        for key in (1, 2):
            topic.send({"id": key})
            assert [sensor(), sensor()] == [[True], []]
    assert lake.rows("FROM silver.events ORDER BY id") == [(1,), (2,)]
