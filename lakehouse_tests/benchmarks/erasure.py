"""Erasing one customer, and a thousand, from a year that was published in fifty releases."""

import gzip
import shutil
from collections import Counter
from csv import DictReader
from decimal import Decimal
from random import Random

from lakehouse_tests.benchmarks import sides, workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require, typical

RELEASES = 50


def run(options):
    year, _, revenue = workload.landing(options.data)
    ours, files = sides.Lakehouse(), sorted(year.glob("sales/*"))
    builds = []
    for number in range(options.rounds):
        (fresh := options.scratch / f"fresh-{number}").mkdir()
        builds.append(measure([ours.program, "build"], ours.environment(year), fresh))
    first = typical(builds)

    (history := options.scratch / "history").mkdir()
    (landing := options.scratch / "arriving" / "sales").mkdir(parents=True)
    environment = ours.environment(landing.parent)
    for number in range(RELEASES):
        for path in files[len(files) * number // RELEASES : len(files) * (number + 1) // RELEASES]:
            last = shutil.copy(path, landing).removesuffix(".csv.gz")[-10:]
        measure([ours.program, "build"], environment | {"LAKEHOUSE_END": last}, history)

    spent, days = customers_in(files)
    by_days = sorted(spent, key=lambda customer: (days[customer], customer))
    cases = {
        "the median customer": [by_days[len(by_days) // 2]],
        "the most frequent": by_days[-1:],
        "1,000 at random": Random(1).sample(by_days, min(1_000, len(by_days) // 2)),
    }
    print_header("erasing", "days of sales", "lakehouse", f"÷ a first build, of {first}")
    for name, people in cases.items():
        folder = shutil.copytree(history, options.scratch / name.replace(" ", "-"))
        (folder / "people.txt").write_text("\n".join(people))
        command = [ours.program, "erase", "customer", "--from-file=people.txt", "--reason=asked"]
        cost = measure(command, environment, folder)
        left = revenue - sum(spent[customer] for customer in people)
        require("the revenue", ours.revenue(folder, landing.parent), left)
        on = days[people[0]] if len(people) == 1 else ""
        print_row(name, on, cost, f"{cost.seconds / first.seconds:.2f}")


def customers_in(files):
    """What each customer spent, and on how many days."""
    spent, days = Counter(), Counter()
    for path in files:
        with gzip.open(path, "rt", newline="") as file:
            rows = [row for row in DictReader(file) if row["CustomerID"]]
        days.update({row["CustomerID"] for row in rows})
        for row in rows:
            spent[row["CustomerID"]] += int(row["Quantity"]) * max(0, Decimal(row["UnitPrice"]))
    return spent, days
