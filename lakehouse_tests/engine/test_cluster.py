"""A real Dask scheduler and two workers, each a process, with the lake on S3."""

import os
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client

import lakehouse as lh
from lakehouse_tests.lakes import GOLD, SILVER, Shop, revenue_of, sale
from lakehouse_tests.servers import free_port, stopping


@contextmanager
def cluster(shop):
    port = free_port()
    address, quiet = f"tcp://127.0.0.1:{port}", ("--host", "127.0.0.1", "--no-dashboard")
    local = ("--dashboard-address", "127.0.0.1:0")
    with ExitStack() as running, Path("dask.log").open("w") as log:

        def start(*arguments):
            return running.enter_context(
                stopping(shop.start("dask", *arguments, *quiet, *local, log=log))
            )

        start("scheduler", "--port", port)
        yield address, [start("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(2)]


def test_workers_give_the_same_digests_though_one_dies_and_refuse_other_code(shop_on_s3, tmp_path):
    shop, local = shop_on_s3, Shop(tmp_path / "local")
    for lake in (shop, local):
        for day in range(1, 11):
            lake.deliver(day, *(sale(f"{day}-{n}", day, n) for n in range(40)), sale("moves", day))
    local.build()

    with cluster(shop) as (address, workers):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        shop.configure(scheduler=address, memory=300_000)
        shop.workspace = replace(shop.workspace, location="lakehouse.examples.retail")

        def kill_one(task, done, total):
            if task == SILVER and workers[0].poll() is None:
                assert done < total
                os.kill(workers[0].pid, signal.SIGKILL)
                workers[0].wait()

        assert shop.build(progress=kill_one).passed
        assert (workers[0].returncode, shop.digests()) == (-signal.SIGKILL, local.digests())
        assert (
            shop.value(f"SELECT files_written FROM meta.builds WHERE table_name = '{GOLD}'") == 10
        )

        shop.declare(revenue_of("-amount"))
        shop.workspace = replace(shop.workspace, location="lakehouse.examples.retail")
        with pytest.raises(
            lh.LakehouseError, match=f"On a Dask worker: its code for {GOLD} differs"
        ):
            shop.build()
    assert shop.workspace.log.latest_number() == 1
