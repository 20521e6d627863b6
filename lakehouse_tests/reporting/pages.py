"""Reading a report: its HTML as text, and the page in a browser."""

import json
import re
from contextlib import contextmanager
from datetime import date, timedelta
from html import unescape

from playwright.sync_api import sync_playwright

from lakehouse.reporting.report.page import render
from lakehouse_tests.servers import BROWSER_FLAGS


def _data(html, table, kind):
    pattern = (
        f'data-table="{table}".*?class="{kind}"><script type="application/json">(.*?)</script>'
    )
    return json.loads(re.search(pattern, html, re.DOTALL)[1])


def chart(lake, indicator):
    """The figure that an indicator's chart is drawn from."""
    return _data(render(lake.workspace), f"indicator.{indicator}", "chart")


def points(figure, name="value", mode=""):
    """The points of one of a figure's traces, by day of the month."""
    trace = next((t for t in figure["data"] if t["name"] == name and mode in ("", t["mode"])), None)
    return {int(x[8:10]): y for x, y in zip(trace["x"], trace["y"], strict=True)} if trace else {}


def calendar(lake, table):
    """The state and the rows of each day in a table's calendar."""
    data = _data(render(lake.workspace), table, "months")
    days = [(run["state"], rows) for run in data["runs"] for rows in run["rows"]]
    first = date.fromisoformat(data["first"])
    return {str(first + timedelta(days=n)): day for n, day in enumerate(days)}


def ratings(html):
    """Each table's state and rating, in the page's order."""
    found = re.findall(r'data-table="(\S+)" data-state="(\w+)" data-level="(\w+)"', html)
    return {table: (state, level) for table, state, level in found}


def cards(html):
    """The text of each problem, alert and failed check at the top of the page."""
    top = html.partition("<h2>Tables")[0]
    found = re.split(r'<details class="problem[^>]*>', top)[1:]
    return [" ".join(unescape(re.sub("<[^>]+>", " ", card)).split()) for card in found]


@contextmanager
def browser_page(chromium, **options):
    """An offline page, which must raise no error."""
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
