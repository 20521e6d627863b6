"""The benchmark: whole processes, interleaved, each answer checked. It prints Markdown tables."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from lakehouse_tests.benchmarks import (
    cluster,
    environments,
    erasure,
    growth,
    live,
    logs,
    memory,
    partitions,
    peers,
    report,
    tpch,
    volume,
    wide,
    windows,
    with_dbt,
)

PARTS = {
    "peers": peers,
    "tpch": tpch,
    "dbt": with_dbt,
    "memory": memory,
    "growth": growth,
    "partitions": partitions,
    "wide": wide,
    "windows": windows,
    "report": report,
    "live": live,
    "logs": logs,
    "environments": environments,
    "erasure": erasure,
    "cluster": cluster,
    "volume": volume,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; or all")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10, 100], metavar="N")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--deliveries", type=int, default=2000, help="for the live path")
    parser.add_argument("--messages", type=int, default=5_000_000, help="in a topic's backlog")
    parser.add_argument("--changes", type=int, default=1_000_000, help="in a database's backlog")
    parser.add_argument("--seconds", type=int, default=90, help="for which to follow a topic")
    parser.add_argument("--tpch-scale", type=float, default=0.3, help="the larger of the two")
    parser.add_argument("--tpch-days", type=int, default=365, help="with orders; TPC-H has 2406")
    parser.add_argument("--keep", type=Path, help="a folder to keep the generated files in")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        options.data, options.scratch = options.keep or Path(scratch), Path(scratch)
        for name in options.parts or PARTS:
            print(f"\n## {name}\n", flush=True)
            PARTS[name].run(options)


if __name__ == "__main__":  # Dask's workers import this module
    main()
