"""From a file's arrival to queryable gold, under `lakehouse watch`, on the whole retail year."""

import shutil
import subprocess
import time
from statistics import quantiles

import duckdb
import psutil

from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.metadata.inventory import inventory
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import (
    measure,
    megabytes,
    print_header,
    print_row,
    require,
)
from lakehouse_tests.benchmarks.sides import Lakehouse
from lakehouse_tests.real_data import LAST_DAY
from lakehouse_tests.servers import stopping

_TIMED = 40
_AT_ONCE = 20  # of the deliveries that are there for the memory and the files, not the latency


def run(options):
    side, folder = Lakehouse(), options.scratch / "live"
    year, _, revenue = workload.landing(options.data)
    landing = shutil.copytree(year, folder / "landing")
    environment, sent = side.environment(landing), []
    measure([side.program, "build"], environment, folder)

    def deliver(count=1):
        """The seconds until a reader of the DuckDB file sees the last of them."""
        for _ in range(count):
            path = landing / "sales" / f"{LAST_DAY}-live-{len(sent)}.csv"
            line = f"W{len(sent)},22423,LANTERN,1,{LAST_DAY} 13:00:00,1.00,,France"
            path.with_name(".hidden").write_text(f"{workload.HEADER}\n{line}\n")
            sent.append(path.with_name(".hidden").rename(path))
        start, views, seen = time.perf_counter(), folder / "data" / "lakehouse.duckdb", None
        while time.perf_counter() - start < 120:
            if seen != (seen := views.stat().st_mtime_ns):
                with duckdb.connect(views, read_only=True) as db:
                    counted = "SELECT sum(lines) FROM gold.daily_revenue WHERE day = ?"
                    if db.execute(counted, [LAST_DAY]).fetchone()[0] == lines + len(sent):
                        return time.perf_counter() - start
            time.sleep(0.01)
        raise TimeoutError(f"{sent[-1]} was not published")

    def report(name, waits):
        cuts = quantiles(waits, n=20, method="inclusive")
        print_row(name, len(waits), *(f"{s:.2f} s" for s in (cuts[9], cuts[18], max(waits))))

    def size():
        release, files = _latest(folder), data_files(folder)
        held = psutil.Process(watcher.pid).num_fds()
        return (
            f"{len(sent):,}",
            release.number,
            f"{megabytes(watcher.pid):,.0f} MB",
            held,
            len(files),
        )

    with duckdb.connect(folder / "data" / "lakehouse.duckdb", read_only=True) as db:
        (lines,) = db.execute(
            "SELECT count(*) FROM silver.sales_lines WHERE day = ?", [LAST_DAY]
        ).fetchone()
    quiet = {"env": environment, "cwd": folder, "stdout": subprocess.DEVNULL}
    with stopping(
        subprocess.Popen([side.program, "watch"], start_new_session=True, **quiet)
    ) as watcher:
        deliver()
        print_header("a delivery each 1.5 s", "deliveries", "p50", "p95", "most")
        report("alone", [_paced(deliver) for _ in range(_TIMED)])
        waits = []
        while len(waits) < _TIMED:
            backfill = subprocess.Popen([side.program, "build", "--force"], **quiet)
            while backfill.poll() is None:
                waits.append(_paced(deliver))
            require("the backfill's status", backfill.returncode, 0)
        report("beside `build --force` of the year", waits)
        print()
        print_header("deliveries", "releases", "memory", "open files", "data files in the release")
        for share in (0.25, 0.5, 0.75, 1):
            while len(sent) < share * options.deliveries:
                deliver(_AT_ONCE)
            print_row(*size())
    require("revenue", side.revenue(folder, landing), revenue + len(sent))


def data_files(folder):
    """The paths of those in the last release."""
    release = _latest(folder)
    items = (item for table in release.manifest.tables for item in inventory(release, table))
    return {item.path for item in items if item.role != "raw"}


def _latest(folder):
    return ReleaseLog(LocalStore(folder / "data" / "lake")).latest()


def _paced(deliver):
    seconds = deliver()
    time.sleep(max(0, 1.5 - seconds))
    return seconds
