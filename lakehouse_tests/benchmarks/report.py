"""Writing and opening the report on 60 tables over three years."""

import sys
from datetime import UTC, datetime, timedelta
from statistics import median

import duckdb
from playwright.sync_api import sync_playwright

from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, typical
from lakehouse_tests.benchmarks.report_project import SHOPS
from lakehouse_tests.benchmarks.sides import HERE, environment_for
from lakehouse_tests.benchmarks.wide import BUILD
from lakehouse_tests.servers import BROWSER_FLAGS, find_program

DAYS = 3 * 365
OPENED = "performance.getEntriesByType('navigation')[0].loadEventEnd"
DRAW = """async () => {
    const start = performance.now(), table = document.getElementById("silver.north_orders");
    table.open = true;
    while (!table.querySelector(".chart .point")) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def land(landing, first):
    for shop in SHOPS:
        (landing / shop).mkdir(parents=True, exist_ok=True)
        duckdb.sql(f"""
            FROM range(DATE '{first}', DATE '{first}' + {DAYS}, INTERVAL 20 MINUTES) AS _(placed)
            SELECT epoch(placed)::BIGINT AS id, placed, 20 + hash(placed) % 60 AS amount
            WHERE hour(placed) BETWEEN 8 AND 20 AND hash(placed, 1) % 5 > 0
        """).write_csv(str(landing / shop / f"{first + timedelta(days=DAYS - 1)}.csv"))


def opening(path, slowdown):
    """Return the seconds that Chromium takes to load the page, and to draw a table's charts."""
    with sync_playwright() as playwright:
        chromium = find_program("Chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_page(offline=True)
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
        page.goto(path.as_uri())
        return page.wait_for_function(OPENED).json_value() / 1000, page.evaluate(DRAW) / 1000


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
    print_header("Chromium", "opens the page", "draws a table's first charts")
    for name, slowdown in {"at full speed": 1, "slowed four times": 4}.items():
        seconds = zip(*(opening(path, slowdown) for _ in rounds), strict=True)
        print_row(name, *(f"{median(each):.1f} s" for each in seconds))
