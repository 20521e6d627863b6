"""A team's Dagster: PostgreSQL, the webserver and the daemon."""

import json
import urllib.request
from pathlib import Path

import dagster as dg
import yaml

from lakehouse_tests.lakes import GOLD, march, sale
from lakehouse_tests.orchestration.dagster_view import Dagster, asset_key
from lakehouse_tests.servers import dagster_ui, postgresql, stopping, wait_for

DEFINITIONS = """
import dagster as dg, lakehouse as lh
from lakehouse.examples.retail.gold import daily_revenue
project = lh.Project([daily_revenue], name="retail", start="2011-03-01", timezone="Europe/London")
defs = lh.dagster_definitions(project, automate=True)
"""
LAUNCH = """mutation ($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) { __typename }
}"""


def test_a_backfill_runs_while_the_sensor_ingests_a_late_file(shop, initdb):
    shop.trade(*range(1, 9))
    shop.build(days=(1, 2))
    Path("team.py").write_text(DEFINITIONS)
    home = Path("home").absolute()
    home.mkdir()

    with postgresql(initdb, "secret") as url:
        storage = {"postgres": {"postgres_url": url.replace("postgresql:", "postgresql+psycopg2:")}}
        (home / "dagster.yaml").write_text(
            yaml.safe_dump({"storage": storage, "telemetry": {"enabled": False}})
        )
        team = {"DAGSTER_HOME": str(home)}
        with (
            dg.DagsterInstance.from_config(str(home)) as instance,
            Path("daemon.log").open("w") as log,
            stopping(shop.start("dagster-daemon", "run", "-f", "team.py", log=log, **team)),
            dagster_ui(shop, "dagster-webserver", "-f", "team.py", "-h", "127.0.0.1", **team) as ui,
        ):
            tables = [{"path": asset_key(name).path} for name in shop.workspace.tables]
            params = {"assetSelection": tables, "partitionNames": march(*range(3, 9))}
            body = json.dumps({"query": LAUNCH, "variables": {"params": params}}).encode()
            request = urllib.request.Request(
                f"{ui}/graphql", body, {"Content-Type": "application/json"}
            )
            assert "LaunchBackfillSuccess" in urllib.request.urlopen(request).read().decode()
            shop.deliver(".late", sale("late", 1, "10")).rename(
                shop.home / "landing/sales/2011-03-09.csv"
            )

            def finished():
                runs = instance.get_runs()
                has_backfilled = any("dagster/backfill" in run.tags for run in runs)
                return (
                    has_backfilled
                    and all(run.is_finished for run in runs)
                    and shop.revenue()[1] == 13
                    and runs
                )

            runs = wait_for(finished, "both runs")
            assert all(run.is_success for run in runs)
            assert shop.revenue() == {1: 13} | dict.fromkeys(range(2, 9), 3)
            assert set(march(*range(1, 9))) <= Dagster(shop, instance).statuses(GOLD).keys()
            assert "daemon alive" not in str(shop.cli("doctor", "--json", **team).json["broken"])
