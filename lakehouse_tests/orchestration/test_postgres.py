"""Recording a year in Dagster's PostgreSQL storage takes few connections."""

from datetime import date
from pathlib import Path

import dagster as dg
import psycopg
import pytest
import yaml

from lakehouse_tests.lakes import GOLD
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.servers import postgresql

BULK = {"instance_class": {"module": "lakehouse.orchestration.instance", "class": "BulkInstance"}}


@pytest.mark.parametrize("through", ["our command", "a run", "a range on our instance class"])
def test_a_year_is_recorded_over_a_handful_of_connections(shop, initdb, monkeypatch, through):
    shop.configure(start=date(2010, 3, 11))
    shop.trade(1)
    (home := Path("home").absolute()).mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))

    with postgresql(initdb, "secret") as url, psycopg.connect(url, autocommit=True) as db:
        storage = {"postgres": {"postgres_url": url.replace("postgresql:", "postgresql+psycopg2:")}}
        config = {"storage": storage, "telemetry": {"enabled": False}}
        (home / "dagster.yaml").write_text(
            yaml.safe_dump(config | (BULK if "range" in through else {}))
        )

        def connections():
            ((count,),) = db.execute("SELECT sum(sessions) FROM pg_stat_database")
            return count

        with dg.DagsterInstance.from_config(str(home)) as reader:  # it creates the tables
            before = connections()
            if through == "our command":
                assert shop.cli("build", "--select", f"+{GOLD}").status == 0
            else:
                with Dagster.beside(shop) as dagster:
                    job = (
                        ["build", "2010-03-11", "2011-03-10"]
                        if "range" in through
                        else ["build_stale"]
                    )
                    assert dagster.run(*job).success
            used = connections() - before

            assert len(Dagster(shop, reader).statuses(GOLD)) == 365
            assert Dagster(shop, reader).evaluation(GOLD, "schema", "2011-03-01").passed
    assert used <= (80 if through == "a run" else 15)  # a run's start and end are Dagster's own


def test_the_commands_second_process_sets_up_an_empty_database(shop, initdb, monkeypatch):
    shop.trade(1)
    (home := Path("home").absolute()).mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))

    with postgresql(initdb, "secret") as url:
        storage = {"postgres": {"postgres_url": url.replace("postgresql:", "postgresql+psycopg2:")}}
        config = {"storage": storage, "telemetry": {"enabled": False}}
        (home / "dagster.yaml").write_text(yaml.safe_dump(config))
        ran = shop.run("lakehouse", "build", "--select", f"+{GOLD}")

        assert ran.status == 0, ran.err
        with dg.DagsterInstance.from_config(str(home)) as reader:
            assert Dagster(shop, reader).evaluation(GOLD, "schema", "2011-03-01").passed
            revision, newest = reader.run_storage.alembic_version()
            assert revision == newest
