"""Thousands of random tables through random histories, against plain DuckDB. Too slow for CI.

    python -m lakehouse_tests.soaks.queries [--cases 5000] [--seed 0]

Each seed is one lake of 50 tables, so `--cases 50 --seed N` repeats the one that a fault names.
"""

import argparse
import gc
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc

from lakehouse_tests.generated.histories import History, Outcome

TABLES = 50


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options, cases, narrow, faults = parser.parse_args(), 0, 0, 0
    gc.set_threshold(200_000)  # as the command line does
    for seed in range(options.seed, options.seed + options.cases // TABLES):
        with TemporaryDirectory() as folder:
            try:
                outcome = History(seed).run(Path(folder), TABLES)
            except Exception:  # a crash is a fault too, and the other seeds are still worth trying
                outcome = Outcome(faults={"": f"seed {seed} crashed. {format_exc()}"})
        cases, narrow = cases + outcome.cases, narrow + outcome.narrow
        faults += len(outcome.faults)
        summary = f"{cases} cases, {narrow} with a window narrower than whole, {faults} wrong"
        print(*outcome.faults.values(), summary, sep="\n", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
