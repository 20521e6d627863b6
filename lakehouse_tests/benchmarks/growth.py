"""What one late file costs as a lake grows, and one snapshot as a dimension's history does."""

import shutil

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.large_tables import LargeTables
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require, typical
from lakehouse_tests.benchmarks.sides import FRESH, LATE, Lakehouse
from lakehouse_tests.real_data import LAST_DAY


def run(options):
    _late_file(options)
    print()
    snapshots(options.scratch / "snapshots", options.rounds)


def snapshots(folder, rounds):
    """Take in a dimension's 2nd and 20th snapshots, each on copies of the lake before it."""
    lake, costs = LargeTables(folder), {}
    build, kept = ("build", "--select", "+silver.accounts"), folder / "kept"
    for day in range(20):
        if day in (1, 19):
            lake.run(*build)
        lake.deliver_snapshot(day, 100_000)
        if day in (1, 19):
            shutil.copytree(folder / "data", kept)
            runs = []
            for _ in range(rounds):
                shutil.rmtree(folder / "data")
                shutil.copytree(kept, folder / "data")
                runs.append(lake.run(*build))
            costs[day] = typical(runs)
            lake.check_history()
            shutil.rmtree(kept)
    print_header("a dimension of 100,000 keys", "2nd snapshot", "20th", "ratio")
    for name, unit, field in (("memory", "MB", "megabytes"), ("CPU", "s", "cpu_seconds")):
        early, late = (getattr(cost, field) for cost in costs.values())
        print_row(name, f"{early:.3g} {unit}", f"{late:.3g} {unit}", f"{late / early:.2f}")
    shutil.rmtree(folder)


def _late_file(options):
    largest = max(options.scales)
    shapes = {
        "the year": {},
        f"{largest} times the rows": {"scale": largest},
        "ten years": {"years": 10},
        "10 times the rows, and one day 100 times more": {"scale": 10, "skew": 100},
    }
    lakes, costs = {}, {name: [] for name in shapes}
    for number, (name, shape) in enumerate(shapes.items()):
        side = Lakehouse(LAST_DAY + workload.YEAR * (shape.get("years", 1) - 1))
        landing, _, revenue = workload.landing(options.data, **shape)
        (folder := options.scratch / f"growth-{number}").mkdir()
        lakes[name] = side, folder, landing, revenue, side.run(FRESH, folder, landing)
    for number in range(options.rounds):
        for name, (side, folder, landing, revenue, _) in lakes.items():
            workload.land_late(landing, number)
            costs[name].append(side.run(LATE, folder, landing))
            expected = revenue + workload.LATE_REVENUE * (number + 1)
            require(f"revenue of {name}", side.revenue(folder, landing), expected)
    print_header("lake", "from nothing, once", "one late file", "against the year", "files opened")
    for name, (side, folder, landing, _, first) in lakes.items():
        cost = typical(costs[name])
        ratio = cost.seconds / typical(costs["the year"]).seconds
        workload.land_late(landing, options.rounds)
        print_row(name, first, cost, f"{ratio:.2f}", _files_opened(side, folder, landing))
        shutil.rmtree(folder)


def _files_opened(side, folder, landing):
    """Distinct files of the lake and the landing folder, by any process or library."""
    if not shutil.which("strace"):
        return "needs strace"
    trace = ["strace", "-f", "--seccomp-bpf", "-z", "-e", "trace=openat", "-o", "calls"]
    measure([*trace, *side.build], side.environment(landing), folder)
    calls = (
        line for line in (folder / "calls").read_text().splitlines() if "O_DIRECTORY" not in line
    )
    paths = {line.split('"')[1] for line in calls if '"' in line}
    ours = (str(folder / "data" / "lake"), str(landing))
    return sum(path.startswith(ours) and "." in path.rpartition("/")[2] for path in paths)
