"""How much of a build's work stays on the process that coordinates Dask's workers."""

import resource
import sys
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

from lakehouse_tests.benchmarks import workload
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require
from lakehouse_tests.benchmarks.sides import Lakehouse


def run(options):
    side = Lakehouse()
    side.program = Path(sys.executable).with_name("lakehouse")  # this environment has Dask
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    print_header("rows", "coordinator's CPU", "workers' CPU", "share on the coordinator")
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:

        def spent():
            ended = resource.getrusage(resource.RUSAGE_CHILDREN)
            workers = client.run(lambda: sum(psutil.Process().cpu_times()[:2]))
            return ended.ru_utime + ended.ru_stime, sum(workers.values())

        for scale in (scale for scale in options.scales if scale <= 10):
            landing, rows, revenue = workload.landing(options.data, scale)
            (folder := options.scratch / f"cluster-{scale}").mkdir()
            environment = side.environment(landing)
            environment["LAKEHOUSE_DASK_SCHEDULER"] = cluster.scheduler_address
            before = spent()
            measure([side.program, *side.build[1:]], environment, folder)
            own, theirs = (now - then for now, then in zip(spent(), before, strict=True))
            require("revenue", side.revenue(folder, landing), revenue)
            print_row(f"{rows:,}", f"{own:.1f} s", f"{theirs:.1f} s", f"{own / (own + theirs):.0%}")
