"""Making an environment for one changed gold table, and promoting it, beside SQLMesh."""

import shutil
from collections import defaultdict

from lakehouse_tests.benchmarks import sides, workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require, typical

PROJECT = """import lakehouse as lh
from .gold import daily_revenue
project = lh.Project([daily_revenue], start="2026-01-01", timezone="Europe/London")
"""
OLD, NEW = "count(DISTINCT invoice_no) AS invoices", "count(invoice_no) AS invoices"
CHANGED = "SELECT sum(lines) - sum(invoices) AS revenue FROM gold.daily_revenue"
MAKE, PROMOTE = "make the environment", "promote it"
PLAN = "--auto-apply", "--no-prompts"


def run(options):
    ours, rival, costs = sides.Lakehouse(), sides.sqlmesh(), defaultdict(list)
    landing, _, revenue = workload.landing(options.data)
    for turn in range(options.rounds):
        own, theirs = options.scratch / f"ours-{turn}", options.scratch / f"sqlmesh-{turn}"
        lakehouse = built(ours, own, landing)
        theirs.mkdir()
        rival.run(sides.FRESH, theirs, landing)
        change(own / "shop" / "gold.py")
        change(theirs / "models" / "daily_revenue.sql")
        costs[MAKE, ours].append(lakehouse("build", "--env", "dev"))
        costs[MAKE, rival].append(rival.command(["sqlmesh", "plan", "dev", *PLAN], theirs, landing))
        costs[PROMOTE, ours].append(lakehouse("promote", "dev"))
        costs[PROMOTE, rival].append(rival.command(["sqlmesh", "plan", *PLAN], theirs, landing))
        for side, folder in ((ours, own), (rival, theirs)):
            require(f"{side.name}'s revenue", side.revenue(folder, landing), revenue)
            require(f"{side.name}'s change", side.revenue(folder, landing, CHANGED), 0)
    print_header("one changed gold table", ours.name, rival.name, "ours ÷ SQLMesh")
    for work in (MAKE, PROMOTE):
        own, theirs = typical(costs[work, ours]), typical(costs[work, rival])
        print_row(work, own, theirs, f"{own.seconds / theirs.seconds:.2f}")

    print()
    print_header("an unchanged environment", "lakehouse", "data files written")
    for scale in sorted({options.scales[0], options.scales[-1]}):
        landing, rows, _ = workload.landing(options.data, scale)
        lakehouse = built(ours, folder := options.scratch / f"unchanged-{scale}", landing)
        before = set(folder.rglob("*.parquet"))
        cost = typical([lakehouse("build", "--env", f"same-{n}") for n in range(options.rounds)])
        print_row(f"{rows:,} rows", cost, len(set(folder.rglob("*.parquet")) - before))
        shutil.rmtree(folder)


def built(side, folder, landing):
    """Build a copy of retail's daily revenue, and return a function that times a command on it."""
    shutil.copytree(sides.CHECKOUT / "lakehouse" / "examples" / "retail", folder / "shop")
    (folder / "shop" / "__init__.py").write_text(PROJECT)
    environment = side.environment(landing) | {"LAKEHOUSE_PROJECT": "shop"}

    def lakehouse(*arguments):
        return measure([side.program, *arguments], environment, folder)

    lakehouse("build")
    return lakehouse


def change(path):
    path.write_text(path.read_text().replace(OLD, NEW))
