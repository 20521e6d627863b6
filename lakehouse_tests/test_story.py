"""The walkthrough in docs/health.md, with a real watcher, webhook and browser."""

import signal
from datetime import timedelta
from itertools import count
from pathlib import Path

from lakehouse_tests.lakes import GOLD, SILVER, at, march, sale
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.reporting.pages import browser_page
from lakehouse_tests.servers import stopping, wait_for, webhook

PROJECT = """
from dataclasses import replace
import lakehouse as lh
from lakehouse.examples.retail import gold, silver

quiet = dict.fromkeys(["freshness", "latency"])  # its days are long past
lines = replace(
    silver.sales_lines,
    sql=silver.sales_lines.sql + {filter!r},
    description="<img src=x onerror='document.title=1'> & </script>",
    contract=replace(silver.sales_lines.contract, objectives=quiet),
    inputs=[replace(silver.bronze.sales, contract=lh.Contract(objectives=quiet))],
)
promise = lh.Contract(consumers="board", objectives=quiet)
revenue = replace(gold.daily_revenue, inputs=[lines], contract=promise)
hourly = lh.indicator("lines_per_hour", lines, "count(*)", window="hour", anomaly=0.3)
project = lh.Project([revenue, hourly], name="retail", start="2011-03-01", timezone="Europe/London")
"""
BUG = "WHERE NOT (InvoiceDate BETWEEN '2011-03-08 18:00' AND '2011-03-09 05:59' AND _line % 2 = 0)"


def land(shop, name, *lines):
    shop.deliver(f".{name}", *lines).rename(shop.home / "landing/sales" / name)


def test_a_bug_is_detected_alerted_on_and_fixed_while_deliveries_flow(shop, chromium):
    for day in range(1, 10):
        times = (at(day) + timedelta(minutes=15 * n) for n in range(96))
        shop.deliver(day, *(sale(f"{t:%d%H%M}", f"{t:%Y-%m-%d %H:%M}") for t in times))
    project = Path("shop.py").absolute()
    project.write_text(PROJECT.format(filter=BUG))

    with webhook() as (url, told):
        shop.configure(project=project.name, alerts=url.replace("http", "json"))
        built = shop.cli("build")
        assert built.status == 0  # the job is green, and the number is wrong
        assert "Published release 1" in built.out
        assert shop.revenue()[8] == 84
        assert shop.revenue()[9] == 84
        for _ in range(2):
            shop.cli("monitor")
        assert [body["title"] for body in told] == [f"Firing: {SILVER} (indicator)"]
        assert "is 2 on 2011-03-08, below 2.8, and out of its band in 11 more" in told[0]["message"]
        assert "Consumers: finance, planning, board" in told[0]["message"]
        before = shop.cli("report", "-o", "before.html").out.strip()

        project.write_text(PROJECT.format(filter=""))
        stale = shop.cli("plan", "--from", "2011-03-08", "--to", "2011-03-09", "--json").json[
            "stale"
        ]
        assert {
            (each["partition"], each["reason"]) for each in stale if each["table"] == SILVER
        } == {(day, "its code changed") for day in march(8, 9)}

        with stopping(shop.start("lakehouse", "watch", "--json")) as watcher:
            backfill = shop.start(
                "lakehouse", "build", "--from", "2011-03-01", "--to", "2011-03-09"
            )
            for live in count(1):
                land(shop, f"2011-03-10-{live}.csv", sale(f"L{live}", "2011-03-10 00:01"))
                wait_for(lambda live=live: shop.revenue().get(10) == live, "a live delivery")
                if backfill.poll() is not None:
                    break
            watcher.send_signal(signal.SIGTERM)
            assert backfill.returncode == 0
            assert watcher.wait(60) == 0

        assert shop.revenue() == dict.fromkeys(range(1, 10), 96) | {10: live}
        assert shop.rows(
            "SELECT count(*), min(value), max(previous_value), bool_and(in_band) "
            "FROM meta.indicators WHERE previous_value IS NOT NULL"
        ) == [(12, 4, 2, True)]
        for _ in range(2):
            shop.cli("monitor")
        assert [body["title"] for body in told][1:] == [f"Resolved: {SILVER} (indicator)"]
    with Dagster.beside(shop) as dagster:
        assert (
            dagster.facts(GOLD, "2011-03-10")["release"]
            == shop.state(GOLD).published["2011-03-10"].release
        )

    after = shop.cli("report").out.strip()
    with browser_page(chromium, viewport={"width": 390, "height": 800}) as page:
        page.goto(f"file://{before}")
        assert "Do not rely on it" in page.inner_text(f'[id="{GOLD}"] > summary')
        page.goto(f"file://{after}#{SILVER}")
        page.wait_for_selector("text=before it was restated")
        assert "Do not rely on it" not in page.inner_text("#tables")
        assert page.locator(f'[id="{SILVER}"] .month .restated').all_inner_texts()[:2] == ["8", "9"]
        assert "<img src=x" in page.inner_text("body")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.body.scrollWidth") <= 390


def test_a_watcher_resumes_after_a_kill_and_leaves_a_backfill_alone(shop):
    shop.trade(1)
    shop.build(f"+{SILVER}")
    arguments = ("lakehouse", "watch", "--select", f"+{GOLD}")
    for day, ending in ((2, signal.SIGKILL), (3, signal.SIGTERM)):
        with stopping(shop.start(*arguments)) as watcher:
            land(shop, f"2011-03-0{day}.csv", sale(day, day))
            wait_for(
                lambda day=day: (
                    GOLD in shop.workspace.log.latest().manifest.tables and day in shop.revenue()
                ),
                "gold",
            )
            land(shop, f"2011-03-0{day}-more.csv", sale(f"{day}b", day))
            if ending == signal.SIGTERM:
                wait_for(lambda: shop.revenue()[3] == 2, "gold")
            watcher.send_signal(ending)
            assert watcher.wait(60) == (-signal.SIGKILL if ending == signal.SIGKILL else 0)

    assert shop.revenue() == {2: 2, 3: 2}
