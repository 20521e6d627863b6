"""Time the retail backfill beside SQLMesh: whole processes, interleaved, each answer checked."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.sides import Lakehouse, SqlMesh

WORKS = ["from nothing", "nothing to do", "one late file"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="repeat the year's rows this often")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    ours, peer = sides = [Lakehouse(), SqlMesh(Path(sys.prefix) / "peers")]
    costs = defaultdict(list)
    with TemporaryDirectory() as scratch:
        landing = Path(scratch) / "landing"
        rows, revenue = workload.write_year(landing / "sales", options.scale)
        late_file = landing / "sales" / "2011-12-09-late.csv"
        for number in range(options.rounds):
            for work in WORKS:
                if work == "one late file":
                    late_file.write_text(workload.LATE_FILE)
                expected = revenue + (workload.LATE_REVENUE if late_file.exists() else 0)
                for side in sides:
                    folder = Path(scratch) / f"{side.name}-{number}"
                    folder.mkdir(exist_ok=True)
                    cost, answer = side.run(work, folder, landing)
                    if answer != expected:
                        sys.exit(f"{side.name}, {work}: revenue is {answer}, not {expected}")
                    costs[work, side].append(cost)
            late_file.unlink()

    kind = "real" if workload.is_real() else "generated"
    print(f"{rows:,} {kind} rows, median of {options.rounds}\n")
    print(f"| work | {ours.name} | {peer.name} | ratio |\n| --- | --- | --- | --- |")
    for work in WORKS:
        times = [median(cost.seconds for cost in costs[work, side]) for side in sides]
        peaks = [max(cost.megabytes for cost in costs[work, side]) for side in sides]
        cells = [f"{time:.1f} s, {peak:,.0f} MB" for time, peak in zip(times, peaks, strict=True)]
        print(f"| {work} | {' | '.join(cells)} | {times[0] / times[1]:.2f} |")


main()
