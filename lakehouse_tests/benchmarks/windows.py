"""What deriving windows costs: one late file beside a declared window, and a share of `plan`."""

import os
import shutil
import subprocess
import sys
from itertools import product
from statistics import median

import duckdb

import lakehouse as lh
from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require
from lakehouse_tests.benchmarks.sides import HERE, environment_for
from lakehouse_tests.benchmarks.wide import BUILD, one_week
from lakehouse_tests.benchmarks.windows_project import QUERIES
from lakehouse_tests.real_data import LAST_DAY

END = LAST_DAY + 2 * workload.YEAR
WINDOWS = ("derived", "declared")


def run(options):
    _late_file(options)
    print()
    _analysis(options)


def _late_file(options):
    landing, _, _ = workload.landing(options.data, years=3)
    shared = environment_for(landing, END) | {"LAKEHOUSE_PROJECT": str(HERE / "windows_project.py")}
    (silver := options.scratch / "silver").mkdir()
    measure([sys.executable, "-c", BUILD], shared, silver)
    folders = {side: options.scratch / ", ".join(side) for side in product(QUERIES, WINDOWS)}

    def build(query, window):
        environment = shared | {"QUERY": query, "WINDOW": window}
        return measure([sys.executable, "-c", BUILD], environment, folders[query, window]).seconds

    for side, folder in folders.items():  # a lake's files never change, so links will do
        shutil.copytree(silver / "data" / "lake", folder / "data" / "lake", copy_function=os.link)
        build(*side)
    seconds = {side: [] for side in folders}
    for number in range(options.rounds):
        workload.land_late(landing, number)
        for side in sorted(folders, reverse=bool(number % 2)):
            seconds[side].append(build(*side))
    print_header("one late file under", "nothing declared", "best declared", "ratio")
    for query in QUERIES:
        built = [_check(query, folders[query, window]) for window in WINDOWS]
        times = [median(seconds[query, window]) for window in WINDOWS]
        cells = (f"{s:.2f} s, {n} rebuilt" for s, n in zip(times, built, strict=True))
        print_row(query, *cells, f"{times[0] / times[1]:.2f}")


def _check(query, folder):
    """Compare a table with DuckDB run once, and return how many partitions its last build wrote."""
    release, db = lh.open_release(lake=str(folder / "data" / "lake")), duckdb.connect()
    db.register("lines", release.scan("silver.sales_lines").select("day", "amount").collect())
    expected = db.sql(QUERIES[query][0].replace("silver.sales_lines", "lines")).fetchall()
    require(query, sorted(release.polars("gold.totals").rows()), sorted(expected))
    return int((folder / "output.log").read_text().split()[-1])


def _analysis(options):
    project = {"LAKEHOUSE_PROJECT": str(HERE / "wide_project.py")}
    shared = environment_for(one_week(options), END) | project
    (folder := options.scratch / "analysis").mkdir()
    print_header("`plan` on 200 tables", "CPU", "of which analysis", "share")
    for name, chosen in {"daily totals": {}, "a third of each query": {"MIXED": "1"}}.items():
        command, runs = [sys.executable, HERE / "timed_plan.py"], []
        for _ in range(options.rounds):
            printed = subprocess.check_output(command, env=shared | chosen, cwd=folder, text=True)
            runs.append(list(map(float, printed.split())))
        analysis, whole = map(median, zip(*runs, strict=True))
        print_row(name, f"{whole:.2f} s", f"{analysis:.2f} s", f"{analysis / whole:.0%}")
