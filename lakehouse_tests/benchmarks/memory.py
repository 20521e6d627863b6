"""What LAKEHOUSE_MEMORY does to a build, and whether the largest work stays within it."""

import shutil
import sys

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.large_tables import LargeTables
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require
from lakehouse_tests.benchmarks.memory_project import ROWS, SHARES
from lakehouse_tests.benchmarks.sides import Lakehouse

SETTING, ALLOWANCE = 256, 488  # in MiB. The allowance is 512 MB
EVENTS = 3_000_000


def run(options):
    _settings(options)
    print()
    limits(options.scratch / "limits")


def _settings(options):
    side = Lakehouse()
    landing, rows, revenue = workload.landing(options.data, min(max(options.scales), 10))
    print_header("`LAKEHOUSE_MEMORY`", f"{rows:,} rows, once")
    for setting in ("256MiB", "1GiB", "4GiB"):
        (folder := options.scratch / f"memory-{setting}").mkdir()
        environment = side.environment(landing) | {"LAKEHOUSE_MEMORY": setting}
        print_row(setting, measure(side.build, environment, folder))
        require("revenue", side.revenue(folder, landing), revenue)
        shutil.rmtree(folder)


def limits(folder, setting=SETTING, groups=None):
    """Print each case's peak, and fail if any is over the limit."""
    print_header(f"at `{setting}MiB`", "peak", "CPU")
    over = []
    for group in groups or (_events, _wide_rows, _history):
        for case, cost in group(LargeTables(folder, LAKEHOUSE_MEMORY=f"{setting}MiB")):
            print_row(case, f"{cost.megabytes:,.0f} MB", f"{cost.cpu_seconds:.0f} s")
            over += [case] if cost.megabytes > setting + ALLOWANCE else []
        shutil.rmtree(folder)
    if over:
        sys.exit(f"Over {setting + ALLOWANCE} MB: {'; '.join(over)}")


def _build(lake, table, sql, **environment):
    cost = lake.run("build", "--select", f"+{table}", **environment)
    lake.check(table, sql)
    return cost


def _events(lake):
    events = "FROM silver.events"
    lake.deliver_events("events", 20, range(EVENTS), "if(i % 5 = 0, i // 5 % 20, 0)", 256)
    yield "a large delivery, most of it for one day", _build(lake, "silver.events", events)
    lake.deliver_events("events", 21, range(0, EVENTS, 3), "1", 256)
    yield "a key index: a third of the keys move day", _build(lake, "silver.events", events)
    yield "a large partition", _build(lake, "gold.by_day", ROWS)
    yield "an unpartitioned table", _build(lake, "gold.all_days", ROWS)
    yield "a whole read, joined to itself", _build(lake, "gold.shares", SHARES)
    doubled = ROWS.replace("* 1", "* 2")
    yield "a Polars function that streams", _build(lake, "gold.doubled", doubled)
    yield "one that cannot, refused", lake.run("build", "--select", "gold.ranked", status=2)
    require("the error", "gold.ranked: what its function keeps" in lake.output.read_text(), True)
    yield from _commands(lake, "gold.all_days", ROWS, "ORDER BY note")
    before = lake.db.execute(f"SELECT count(*) {events} WHERE amount <> 0").fetchall()[0][0]
    lake.run("pin", "before")
    lake.run("build", "--select", "gold.all_days", FACTOR="2")
    yield "`diff`, with most rows changed", lake.run("diff", "before", "--json", FACTOR="2")
    require("changed rows", f'"changed": {before},' in lake.output.read_text(), True)


def _commands(lake, table, sql, order=""):
    yield "`verify`", lake.run("verify", "--select", table)
    yield "`check`", lake.run("check", "--select", table)
    yield "`profile`", lake.run("profile", table, "--json")
    notes = lake.db.execute(f"SELECT count(DISTINCT note) FROM ({sql})").fetchall()[0][0]
    require("distinct values", lake.output.read_text().count(f'"distinct": {notes},'), 2)
    yield "`query --csv`", lake.run("query", "--csv", f"FROM {table} {order}")
    lake.check(table, f"FROM read_csv('{lake.output}')")
    yield "`maintain`", lake.run("maintain")
    lake.check(table, sql)


def _wide_rows(lake):
    for day in range(4):
        lake.deliver_events("documents", day, range(day * 15_000, (day + 1) * 15_000), day, 16_384)
    yield "rows of 16 KB", _build(lake, "gold.documents", "FROM silver.documents")
    for case, cost in _commands(lake, "gold.documents", "FROM silver.documents"):
        yield f"{case}, on those", cost


def _history(lake):
    for day in range(3):
        lake.deliver_snapshot(day, 1_000_000)
    yield "a dimension with history", lake.run("build", "--select", "+silver.accounts")
    lake.check_history()
    lake.deliver_snapshot(3, 1_000_000)
    yield "its next snapshot", lake.run("build", "--select", "+silver.accounts")
    lake.check_history()
