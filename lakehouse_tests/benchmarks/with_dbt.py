"""One unchanged dbt project over the year, built by `lakehouse` and by dbt."""

import os
import shutil
from collections import defaultdict
from unittest.mock import patch

from lakehouse_tests.benchmarks import sides, workload
from lakehouse_tests.benchmarks.measuring import print_header, print_row, require, typical
from lakehouse_tests.benchmarks.sides import FRESH, IDLE, LATE


class OnDbtProject(sides.Lakehouse):
    def __init__(self, dbt):
        super().__init__()
        self.build, self.dbt = (self.program, "build"), dbt

    def environment(self, landing):
        return super().environment(landing) | {
            "LAKEHOUSE_PROJECT": str(sides.HERE / "dbt"),
            "LAKEHOUSE_DBT_PYTHON": str(self.dbt.bin / "python"),
            "DATABASE": "shop.duckdb",
            "SALES": str(landing / "sales"),
        }


def run(options):
    print_header("models", "work", "lakehouse", "dbt", "ours / dbt")
    for name, kind in (("microbatch", "incremental"), ("tables", "table")):
        with patch.dict(os.environ, KIND=kind):
            compare(name, options)


def compare(models, options):
    dbt, costs = sides.dbt(), defaultdict(list)
    both = OnDbtProject(dbt), dbt
    for _ in range(options.rounds):
        landing, _, revenue = workload.landing(options.data, 1)
        for work in (FRESH, IDLE, LATE):
            if work == LATE:
                workload.land_late(landing)
            for side in both:
                (folder := options.scratch / side.name).mkdir(exist_ok=True)
                costs[work, side].append(side.run(work, folder, landing))
                expected = revenue + workload.LATE_REVENUE * (work == LATE)
                require(f"{side.name}'s revenue", side.revenue(folder, landing), expected)
        for side in both:
            shutil.rmtree(options.scratch / side.name)
    for work in (FRESH, LATE, IDLE):
        ours, theirs = (typical(costs[work, side]) for side in both)
        print_row(models, work, ours, theirs, f"{ours.seconds / theirs.seconds:.2f}")
