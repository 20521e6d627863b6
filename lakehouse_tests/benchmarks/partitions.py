"""What more partitions cost: ten years of days beside one, and hours beside the first release."""

import shutil
import subprocess
import sys
from pathlib import Path

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require, typical
from lakehouse_tests.benchmarks.sides import CHECKOUT, FRESH, HERE, Lakehouse, installed
from lakehouse_tests.real_data import LAST_DAY

FIRST_RELEASE = "3a2b81f"


def run(options):
    print_header("from nothing", "this", "against", "ratio")
    _compare(
        options,
        "ten years of days / the same rows in one year",
        lambda folder: _days(folder, options, years=10),
        lambda folder: _days(folder, options, scale=10),
    )
    first_release = first_release_program()
    _compare(
        options,
        f"a year of an hourly table / the same on {FIRST_RELEASE}",
        lambda folder: _hours(folder, options, Lakehouse().program),
        lambda folder: _hours(folder, options, first_release),
    )


def first_release_program():
    """Its `lakehouse`, from this repository's history, in an environment of its own."""
    archive = Path(sys.prefix, "peers", f"lakehouse-{FIRST_RELEASE}.tar.gz")
    archive.parent.mkdir(exist_ok=True)
    command = ["git", "archive", "--prefix=lakehouse/", "--output", archive, FIRST_RELEASE]
    subprocess.run(command, cwd=CHECKOUT, check=True)
    return installed(FIRST_RELEASE, str(archive)) / "lakehouse"


def _compare(options, name, *builds):
    costs = {build: [] for build in builds}
    for build in builds * options.rounds:
        (folder := options.scratch / "partitions").mkdir()
        costs[build].append(build(folder))
        shutil.rmtree(folder)
    this, other = map(typical, costs.values())
    print_row(name, this, other, f"{this.seconds / other.seconds:.2f}")


def _days(folder, options, scale=1, years=1):
    side = Lakehouse(LAST_DAY + workload.YEAR * (years - 1))
    landing, _, revenue = workload.landing(options.data, scale, years)
    cost = side.run(FRESH, folder, landing)
    require(f"revenue of {years} years", side.revenue(folder, landing), revenue)
    return cost


def _hours(folder, options, program):
    """Build silver, and then time the hourly table alone."""
    side, (landing, _, revenue) = Lakehouse(), workload.landing(options.data)
    shutil.copy(HERE / "hourly_project.py", folder)  # so that it is imported alone
    environment = side.environment(landing) | {"LAKEHOUSE_PROJECT": "hourly_project.py"}
    measure([program, "build", "--select", "+silver.sales_lines"], environment, folder)
    cost = measure([program, "build", "--select", "gold.hourly_revenue"], environment, folder)
    total = "SELECT sum(revenue) AS revenue FROM gold.hourly_revenue"
    require("hourly revenue", side.revenue(folder, landing, total), revenue)
    return cost
