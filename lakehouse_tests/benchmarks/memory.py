"""What LAKEHOUSE_MEMORY does to a build's memory and time."""

import shutil

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require
from lakehouse_tests.benchmarks.sides import Lakehouse


def run(options):
    side = Lakehouse()
    landing, rows, revenue = workload.landing(options.data, min(max(options.scales), 10))
    print_header("`LAKEHOUSE_MEMORY`", f"{rows:,} rows, once")
    for setting in ("256MiB", "1GiB", "4GiB"):
        (folder := options.scratch / f"memory-{setting}").mkdir()
        environment = side.environment(landing) | {"LAKEHOUSE_MEMORY": setting}
        print_row(setting, measure(side.build, environment, folder))
        require("revenue", side.revenue(folder, landing), revenue)
        shutil.rmtree(folder)
