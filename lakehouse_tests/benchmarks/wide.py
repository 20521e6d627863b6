"""Planning 200 tables over three years, beside the retail project over the same."""

import shutil
from collections import defaultdict

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, typical
from lakehouse_tests.benchmarks.sides import HERE, Lakehouse
from lakehouse_tests.real_data import LAST_DAY

LOAD = "from lakehouse.definitions import defs; defs().get_repository_def().load_all_definitions()"
BUILD = """
from lakehouse.cli.session import open_workspace
from lakehouse.engine.build import build
built = build(workspace := open_workspace(), workspace.scope()).built
print(sum(len(keys) for table, keys in built.items() if table.startswith("gold.")))
"""


def one_week(options):
    """A landing folder with few files, since a plan goes by partitions and not by rows."""
    year, _, _ = workload.landing(options.data)
    (sales := options.scratch / "a-week" / "sales").mkdir(parents=True, exist_ok=True)
    for file in sorted(year.glob("sales/*"))[:6]:
        shutil.copy(file, sales)
    return sales.parent


def run(options):
    side, costs = Lakehouse(LAST_DAY + 2 * workload.YEAR), defaultdict(list)
    landing = one_week(options)
    projects = {"retail": "lakehouse.examples.retail", "200 tables": str(HERE / "wide_project.py")}

    def time(name, *command):
        (folder := options.scratch / name).mkdir(exist_ok=True)
        environment = side.environment(landing) | {"LAKEHOUSE_PROJECT": projects[name]}
        return measure(command, environment, folder)

    def compare(work, *command):
        for _ in range(options.rounds):
            for name in projects:
                costs[work, name].append(time(name, *command))
        small, large = (typical(costs[work, name]) for name in projects)
        print_row(work, small, large, f"{large.seconds / small.seconds:.1f}")

    print_header("work", *projects, "ratio")
    compare("`plan`, nothing built", side.program, "plan")
    compare("Dagster loads it", side.python, "-c", LOAD)
    for name in projects:
        time(name, side.python, "-c", BUILD)
    compare("`plan`, all built", side.program, "plan")
