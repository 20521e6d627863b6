"""Four writers that are killed at random, beside a reader. It is too slow for CI.

    python -m lakehouse_tests.soaks.kills [--kills 1000] [--seed 1]

Each delivery adds an invoice of one pound, and moves an earlier one to another day. So in any whole
release, silver's rows, its distinct invoices, gold's revenue and bronze's deliveries are all equal.
"""

import argparse
import multiprocessing
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from lakehouse.operations.check import check
from lakehouse.operations.maintain import maintain
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import GOLD, HEADER, SILVER, Shop, sale

WRITERS = 4
EQUAL = f"""
    SELECT count(*), count(DISTINCT invoice_no), (SELECT sum(revenue) FROM {GOLD}),
        (SELECT count(*) FROM meta.deliveries)
    FROM {SILVER}
"""


def write(home, ready, go):
    shop = Shop(home)
    shop.workspace.tables.check()
    ready.set()
    go.wait()
    while True:
        shop.build(force=True, days=(day := random.randint(1, 10), day))


def deliver(shop, number, chance):
    moved = [sale(chance.randrange(number), chance.randint(1, 10))] if number else []
    hidden = shop.land("sales/.hidden", HEADER, sale(number, chance.randint(1, 10)), *moved)
    hidden.replace(hidden.with_name(f"2011-03-10-{number}.csv"))


def read(shop, stop, counts):
    while not stop.wait(0.5):
        try:
            with duckdb.connect(shop.home / "lakehouse.duckdb", read_only=True) as db:
                answers = [db.execute(EQUAL).fetchone(), *shop.rows(EQUAL)]
            lines = pl.read_delta(str(shop.home / "lake/silver/sales_lines"))["invoice_no"]
            answers.append((len(lines), lines.n_unique(), max(map(int, lines)) + 1))
            counts["reads"] += len(answers)
            counts["torn"] += sum(len(set(answer)) > 1 for answer in answers)
        except Exception as error:
            print(f"a read failed: {error!r}")
            counts["failed reads"] += 1


def kill_again_and_again(shop, processes, chance, counts, kills, turn):
    while True:
        with turn:
            if counts["started"] == kills:
                return
            counts["started"] += 1
        ready, go = processes.Event(), processes.Event()
        writer = processes.Process(target=write, args=(shop.home, ready, go))
        writer.start()
        ready.wait()
        with turn:
            if chance.random() < 0.2:
                deliver(shop, counts["deliveries"], chance)
                counts["deliveries"] += 1
        go.set()
        writer.join(chance.uniform(0, 3))
        counts["writers that failed"] += writer.exitcode is not None
        writer.kill()
        writer.join()
        counts["kills"] += 1
        counts["kills with a release unfinished"] += (
            shop.workspace.log.finished_number() < shop.workspace.log.latest_number()
        )


def preloaded_processes(*also):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        [
            "lakehouse_tests.lakes",
            "lakehouse.operations.verify",
            "lakehouse.operations.maintain",
            "lakehouse.engine.compile.parsing",
            "duckdb",
            "filelock",
            "lakehouse.storage.serving.delta",
            "sqlglot.dialects.duckdb",
            "pandera.backends.polars.container",
            *also,
        ]
    )
    return processes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    processes = preloaded_processes()
    chance, counts, stop, turn = (
        random.Random(options.seed),
        Counter(deliveries=1),
        threading.Event(),
        threading.Lock(),
    )
    start = time.monotonic()

    with TemporaryDirectory() as folder:
        shop = Shop(Path(folder))
        deliver(shop, 0, chance)
        shop.build()
        reader = threading.Thread(target=read, args=(shop, stop, counts))
        arguments = (shop, processes, chance, counts, options.kills, turn)
        killers = [
            threading.Thread(target=kill_again_and_again, args=arguments) for _ in range(WRITERS)
        ]
        for thread in (reader, *killers):
            thread.start()
        for thread in killers:
            thread.join()
        stop.set()
        reader.join()

        counts["releases"] = shop.workspace.log.latest_number()
        shop.build()
        counts["orphans removed"] = maintain(shop.workspace, dry_run=False)[1].removed_files
        is_whole = (
            set(shop.rows(EQUAL)[0]) == {counts["deliveries"]}
            and check(shop.workspace, shop.scope(), deep=True).passed()
            and verify(shop.workspace, shop.scope(), None, 1).passed
        )
    print(dict(counts), f"whole at the end: {is_whole}", f"{time.monotonic() - start:.0f} s")
    sys.exit(
        not is_whole or any(counts[k] for k in ("torn", "failed reads", "writers that failed"))
    )


if __name__ == "__main__":
    main()
