"""Writing and opening the report on 60 tables over three years."""

import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median

import duckdb

from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, typical
from lakehouse_tests.benchmarks.report_project import SHOPS
from lakehouse_tests.benchmarks.sides import HERE, environment_for
from lakehouse_tests.benchmarks.wide import BUILD
from lakehouse_tests.reporting.pages import browser_page
from lakehouse_tests.servers import find_program

DAYS = 3 * 365
DRAW = """async name => {
    const table = document.getElementById(name);
    table.open = true;
    while (!table.querySelector(".chart .point")) await new Promise(requestAnimationFrame);
}"""


def land(landing, first):
    for shop in SHOPS:
        (landing / shop).mkdir(parents=True, exist_ok=True)
        duckdb.sql(f"""
            FROM range(DATE '{first}', DATE '{first}' + {DAYS}, INTERVAL 20 MINUTES) AS _(placed)
            SELECT epoch(placed)::BIGINT AS id, placed, 20 + hash(placed) % 60 AS amount
            WHERE hour(placed) BETWEEN 8 AND 20 AND hash(placed, 1) % 5 > 0
        """).write_csv(str(landing / shop / f"{first + timedelta(days=DAYS - 1)}.csv"))


def opening(path):
    """Return the CPU seconds that the page takes to load, and to draw two tables' charts."""
    with browser_page(find_program("Chromium")) as page:
        session, spent = page.context.new_cdp_session(page), [0]
        session.send("Performance.enable")

        def note():
            metrics = session.send("Performance.getMetrics")["metrics"]
            spent.append(next(m["value"] for m in metrics if m["name"] == "ProcessTime"))

        page.goto(path.as_uri())
        note()
        for shop in SHOPS[:2]:
            page.evaluate(DRAW, f"silver.{shop}_orders")
            note()
    return [after - before for before, after in pairwise(spent)]


def run(options):
    folder, today = options.scratch / "report", datetime.now(UTC).date()
    first = today - timedelta(days=DAYS)
    land(folder / "landing", first)
    environment = environment_for(folder / "landing", today)
    environment["LAKEHOUSE_START"] = str(first)
    environment["LAKEHOUSE_PROJECT"] = str(HERE / "report_project.py")
    measure([sys.executable, "-c", BUILD], environment, folder)
    command, rounds = [sys.executable, "-m", "lakehouse", "report"], range(options.rounds)
    written = typical([measure(command, environment, folder) for _ in rounds])
    path = folder / "data" / "report.html"
    print(f"`lakehouse report` takes {written}, and writes {path.stat().st_size / 1e6:.1f} MB.\n")
    print_header("opening the page", "the first table's charts", "the next table's")
    seconds = zip(*(opening(path) for _ in rounds), strict=True)
    print_row(*(f"{median(each):.1f} s" for each in seconds))
