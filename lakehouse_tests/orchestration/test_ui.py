"""The webserver and the daemon, driven by a real browser and by `dagster job backfill`."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from lakehouse_tests.lakes import CHECKOUT, GOLD, march
from lakehouse_tests.servers import BROWSER_FLAGS, dagster_ui, wait_for

pytestmark = pytest.mark.server


def finished_runs(dagster, count):
    runs = dagster.instance.get_runs()
    return len(runs) == count and all(run.is_finished for run in runs) and runs


def test_a_backfill_from_the_ui_shows_the_held_day(shop, dagster, chromium):
    shop.trade(1, 3)
    shop.spoil(2)

    with dagster_ui(shop, "lakehouse", "ui") as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS).new_page()
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/assets/silver/sales_lines?view=lineage&lineageScope=upstream")
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_placeholder("ex:").fill("[2011-03-01...2011-03-04]")
        dialog.get_by_placeholder("ex:").blur()
        expect(dialog).to_contain_text("4 partitions")
        dialog.get_by_role("button", name="Launch backfill").click()
        wait_for(lambda: finished_runs(dagster, 1), "the backfill")

        assert shop.rows("SELECT DISTINCT day(day) FROM silver.sales_lines ORDER BY 1") == [
            (1,),
            (3,),
        ]
        page.goto(f"{url}/assets/silver/sales_lines?view=partitions")
        expect(page.locator("body")).to_contain_text(re.compile(r"Failed \(1\)"))
        expect(page.locator("body")).to_contain_text(re.compile(r"Materialized \(3\)"))
        page.goto(f"{url}/assets/silver/sales_lines?view=checks&checkDetail=schema")
        expect(page.locator("body")).to_contain_text("fails greater_than_or_equal_to(0)")


def test_a_job_backfill_under_plain_dagster_dev_joins_the_history_of_our_command(shop, dagster):
    shop.trade(1, 2, 3)
    shop.cli("build", "--to", "2011-03-01")

    with dagster_ui(shop, "dagster", "dev", cwd=CHECKOUT):
        days = ["--from", "2011-03-02", "--to", "2011-03-03"]
        home = {"cwd": CHECKOUT, "DAGSTER_HOME": str(shop.home / "dagster")}
        ran = shop.run("dagster", "job", "backfill", "-j", "build", *days, "--noprompt", **home)
        assert ran.status == 0, ran.err
        runs = wait_for(lambda: finished_runs(dagster, 3), "a run for each day")

    assert all(run.is_success for run in runs)
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    assert tuple(dagster.statuses(GOLD)) == march(1, 2, 3)
