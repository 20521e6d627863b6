"""Cancelling and killing runs, under a real webserver and daemon."""

import re
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from lakehouse_tests.lakes import CHECKOUT, Lake
from lakehouse_tests.orchestration import slow_project
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.orchestration.slow_project import FOR_HOURS, counts, deliver
from lakehouse_tests.servers import BROWSER_FLAGS, dagster_ui, stopping, wait_for

pytestmark = pytest.mark.server

DEFINITIONS = """
import lakehouse as lh
from lakehouse_tests.orchestration.slow_project import project
defs = lh.dagster_definitions(project, automate={})
"""


@pytest.fixture
def dagster(tmp_path, monkeypatch):
    lake = Lake(tmp_path / "data", slow_project.project)
    monkeypatch.setenv("DAGSTER_HOME", str(lake.home / "dagster"))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    with Dagster.beside(lake) as view:
        yield view


def statuses(dagster):
    """Those of the builds, oldest first."""
    runs = dagster.instance.get_runs(ascending=True)
    return [run.status.name for run in runs if run.job_name != "measure_contracts"]


def test_terminate_ends_a_backfill_in_a_query_and_a_new_one_builds_the_rest(dagster, chromium):
    lake = dagster.lake
    lake.configure(chunk_days=2)
    deliver(lake, 1, 1)
    deliver(lake, 3, FOR_HOURS)
    Path("defs.py").write_text(DEFINITIONS.format(False))

    with dagster_ui(lake, "dagster", "dev", "-f", "defs.py") as url, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS).new_page()
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())

        def launch():
            page.goto(
                f"{url}/assets/gold/counted?view=lineage&lineageScope=upstream&lineageDepth=3"
            )
            page.get_by_role("button", name="Materialize all").click()
            dialog = page.get_by_role("dialog")
            dialog.get_by_placeholder("ex:").fill("[2011-03-01...2011-03-04]")
            dialog.get_by_placeholder("ex:").blur()
            expect(dialog).to_contain_text("4 partitions")
            dialog.get_by_role("button", name="Launch backfill").click()

        launch()
        wait_for(Path(f"reached-{FOR_HOURS}").exists, "the slow day")
        page.goto(f"{url}/runs/{dagster.instance.get_runs()[0].run_id}")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("dialog").get_by_role("button", name=re.compile("Terminate")).click()
        wait_for(lambda: statuses(dagster) == ["CANCELED"], "the cancel")
        wait_for(lambda: dagster.instance.get_backfills()[0].backfill_end_timestamp, "the backfill")
        assert counts(lake) == {1: 1}

        deliver(lake, 3, 3)
        launch()
        wait_for(lambda: statuses(dagster) == ["CANCELED", "SUCCESS"], "the second run")

    assert counts(lake) == {1: 1, 3: 3}
    assert set(dagster.statuses("gold.counted").values()) == {"MATERIALIZED"}
    assert len(dagster.statuses("gold.counted")) == 4


def test_the_sensor_builds_every_file_though_the_daemon_and_its_run_are_killed(dagster):
    lake = dagster.lake
    lake.configure(chunk_days=2)
    deliver(lake, 1, 1)
    deliver(lake, 3, 3)
    Path("block-3").touch()
    Path("defs.py").write_text(DEFINITIONS.format(True))

    with Path("daemon.log").open("w") as log:
        with stopping(lake.start("dagster-daemon", "run", "-f", "defs.py", log=log)) as daemon:
            wait_for(Path("reached-3").exists, "the second release")
            family = [psutil.Process(daemon.pid), *psutil.Process(daemon.pid).children(True)]
            for signal in ("suspend", "kill"):  # so that none lives to report another's death
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        getattr(process, signal)()
        assert statuses(dagster) == ["STARTED"]
        assert counts(lake) == {1: 1}  # and both files are ingested
        Path("block-3").unlink()

        with stopping(lake.start("dagster-daemon", "run", "-f", "defs.py", log=log)):
            wait_for(lambda: statuses(dagster) == ["FAILURE", "SUCCESS"], "a second run")
    assert counts(lake) == {1: 1, 3: 3}
    assert len(dagster.statuses("gold.counted")) == 4
