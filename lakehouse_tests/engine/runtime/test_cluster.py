"""A real Dask scheduler and two workers, each a process, with the lake on S3."""

import os
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client

import lakehouse as lh
from lakehouse_tests.lakes import CHECKOUT, GOLD, SILVER, Shop, revenue_of, sale
from lakehouse_tests.orders import ORDERS, order, orders, send
from lakehouse_tests.servers import free_port, stopping

pytestmark = pytest.mark.server


@contextmanager
def cluster(shop, workers=2):
    port = free_port()
    address, quiet = f"tcp://127.0.0.1:{port}", ("--host", "127.0.0.1", "--no-dashboard")
    local = ("--dashboard-address", "127.0.0.1:0")
    with ExitStack() as running, Path("dask.log").open("w") as log:

        def start(*arguments):
            return running.enter_context(
                stopping(
                    shop.start(
                        "dask", *arguments, *quiet, *local, log=log, PYTHONPATH=str(CHECKOUT)
                    )
                )
            )

        start("scheduler", "--port", port)
        yield (
            address,
            [start("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(workers)],
        )


def test_workers_give_the_same_digests_though_one_dies_and_refuse_other_code(shop_on_s3, tmp_path):
    shop, local = shop_on_s3, Shop(tmp_path / "local")
    for lake in (shop, local):
        for day in range(1, 11):
            lake.deliver(day, *(sale(f"{day}-{n}", day, n) for n in range(40)), sale("moves", day))
    local.build()

    with cluster(shop) as (address, workers):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        shop.configure(dask_scheduler=address, memory=300_000)
        shop.workspace = replace(shop.workspace, location="lakehouse.examples.retail")

        def kill_one(task, done, total):
            if task == SILVER and workers[0].poll() is None:
                assert done < total
                os.kill(workers[0].pid, signal.SIGKILL)
                workers[0].wait()

        assert shop.build(progress=kill_one).passed
        assert workers[0].returncode == -signal.SIGKILL
        assert shop.digests() == local.digests()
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


PROJECT = """
import polars as pl, lakehouse as lh
from datetime import date
from lakehouse_tests.lakes import schema
from lakehouse_tests.orders import orders

def fee(rows):
    return rows.select("day", fee=pl.lit(111))

silver = orders(key="id", minimum=0)
fees = lh.Table("gold.fees", schema=schema(day=date, fee=int), inputs=[silver], polars=fee)
taken = lh.indicator("taken", silver, "sum(amount)")
project = lh.Project([fees, taken], start="2011-03-01", end="2011-03-03")
"""


def test_workers_know_the_last_release_and_never_run_old_code(lake_for, monkeypatch):
    lake, file = lake_for(orders()), Path("fees.py").absolute()
    file.write_text(PROJECT)
    send(lake, 1, order("a", 1, 5), order("b", 2))

    with cluster(lake, workers=1) as (address, (worker,)):

        def build(table):
            given = {"LAKEHOUSE_PROJECT": str(file), "LAKEHOUSE_DASK_SCHEDULER": address}
            return lake.cli("build", "--select", table, **given)

        ran = build("+indicator.taken")
        assert ran.status == 0, ran.err
        assert "Published release 1" in ran.out
        send(lake, 3, order("a", 1, 7))
        build("+indicator.taken")
        assert lake.rows("SELECT value FROM meta.indicator_history") == [(5,)]

        for old, new, table in (("111", "222", "gold.fees"), ("minimum=0", "minimum=1", ORDERS)):
            file.write_text(PROJECT.replace(old, new))
            assert f"its code for {table} differs" in build("gold.fees").err

        worker.kill()
        monkeypatch.setattr("lakehouse.engine.runtime.cluster._SECONDS", 1)
        ran = build("gold.fees")
        assert ran.status == 3
        assert "No Dask worker is left" in ran.err
