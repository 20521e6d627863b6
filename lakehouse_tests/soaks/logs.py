"""Two racing builds of a topic and two databases, killed at random while the servers crash too.

    python -m lakehouse_tests.soaks.logs [--kills 500] [--seed 1]

The oracles are the producer's own record and the source tables. Each transaction changes `parts`
and adds the difference to `totals`, so the two agree in any release that has no part of one.
"""

import argparse
import json
import os
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread

import psycopg
import pymysql

import lakehouse as lh
from lakehouse.operations.check import check
from lakehouse.operations.verify import verify
from lakehouse_tests.lakes import Lake
from lakehouse_tests.soaks.kills import preloaded_processes
from lakehouse_tests.sources.logs.clients import Database, Topic, copy_of
from lakehouse_tests.sources.logs.servers import Kafka, MariaDB, PostgreSQL

COLUMNS, DATABASES = {"id": int, "n": int}, {"pg": PostgreSQL, "my": MariaDB}
KILLS_TO_A_CRASH = 40


def lake_at(home):
    topic = lh.Kafka(servers_env="KAFKA", topic="events")
    tables = [copy_of(lh.Source("bronze.events", columns=COLUMNS, kafka=topic))]
    for kind in DATABASES:
        for name in ("parts", "totals"):
            changes = lh.Changes(url_env=kind, table=name)
            source = lh.Source(f"bronze.{kind}_{name}", columns=COLUMNS, changes=changes)
            tables.append(copy_of(source, key="id"))
    lake = Lake.of(home, tables)
    lake.now = datetime.now(UTC)
    return lake


def build_for_ever(home, ready):
    lake = lake_at(home)
    lake.workspace.tables.check()
    ready.set()
    while True:
        lake.now = datetime.now(UTC)
        for outage in lake.build().outages:
            assert "resync" not in outage, outage


def produce(topic, stop, sent):
    def record(error, message):
        assert error is None, error
        sent.append(tuple(json.loads(message.value()).values()))

    for number in count():
        topic.producer.produce(topic.name, json.dumps({"id": number, "n": 1}), on_delivery=record)
        topic.producer.poll(0)
        if stop.wait(0.02):
            break
    assert topic.producer.flush(120) == 0


def transact(database, stop, chance):
    keys, is_down = count(1), (psycopg.OperationalError, pymysql.Error)
    while not stop.wait(0.2):
        with suppress(*is_down), closing(Database(database.server, database.name)) as db:
            while not stop.wait(0.05):
                key = next(keys)
                db.run(
                    "BEGIN",
                    f"INSERT INTO parts VALUES ({key}, 1)",
                    f"UPDATE parts SET n = n + 1 WHERE id = {chance.randint(1, key)}",
                    f"UPDATE parts SET id = -id WHERE id = {chance.randint(1, key)}",
                    f"DELETE FROM parts WHERE id = {chance.randint(-key, key)}",
                    "UPDATE totals SET n = (SELECT coalesce(sum(n), 0) FROM parts)",
                    "ROLLBACK" if chance.random() < 0.1 else "COMMIT",
                )


def kill_again_and_again(home, processes, chance, counts, kills, turn):
    while True:
        with turn:
            if counts["started"] == kills:
                return
            counts["started"] += 1
        builder = processes.Process(target=build_for_ever, args=(home, ready := processes.Event()))
        builder.start()
        ready.wait()
        builder.join(chance.triangular(0, 4, 0))
        counts["builds that failed"] += builder.exitcode is not None
        builder.kill()
        builder.join()
        counts["kills"] += 1


def crash_in_turn(servers, stop, counts):
    for server in cycle(servers):
        while counts["kills"] < KILLS_TO_A_CRASH * (counts["server crashes"] + 1):
            if stop.wait(0.1):
                return
        server.kill()
        server.start()
        counts["server crashes"] += 1


def torn_releases(lake):
    sums = "(SELECT coalesce(sum(n), 0) FROM silver.{0}_parts) = (SELECT n FROM silver.{0}_totals)"
    is_whole = f"SELECT {' AND '.join(map(sums.format, DATABASES))}"
    releases = range(1, lake.workspace.log.latest_number() + 1)
    return sum(not lake.value(is_whole, number) for number in releases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options, start = parser.parse_args(), time.monotonic()
    chance, counts, stop, sent = random.Random(options.seed), Counter(), Event(), []
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory()))
        kafka, *others = [stack.enter_context(s.running()) for s in (Kafka, *DATABASES.values())]
        databases = dict(zip(DATABASES, map(Database.create, others), strict=True))
        os.environ.update(KAFKA=kafka.address, **{kind: db.url for kind, db in databases.items()})
        background = [Thread(target=crash_in_turn, args=([*others, kafka], stop, counts))]
        for db in databases.values():
            db.run(*(f"CREATE TABLE {t} (id int PRIMARY KEY, n int)" for t in ("parts", "totals")))
            db.run("INSERT INTO totals VALUES (1, 0)")
            background.append(Thread(target=transact, args=(db, stop, chance)))
        topic = Topic.create(kafka.address, "events")
        background.append(Thread(target=produce, args=(topic, stop, sent)))
        for thread in background:
            thread.start()
        assert lake_at(home).build().passed
        connectors = [f"lakehouse.sources.connectors.logs.{n}" for n in ("changes", "kafka")]
        arguments = (home, preloaded_processes(*connectors), chance, counts, options.kills, Lock())
        killers = [Thread(target=kill_again_and_again, args=arguments) for _ in range(2)]
        for thread in killers:
            thread.start()
        for thread in killers:
            thread.join()
        stop.set()
        for thread in background:
            thread.join()

        lake = lake_at(home)
        is_sound = lake.build().passed
        expected = {"events": sent}
        for kind, db in databases.items():
            with closing(Database(db.server, db.name)) as again:
                expected[f"{kind}_parts"] = again.run("SELECT id, n FROM parts")
        for name, rows in expected.items():
            found, counts[f"rows in {name}"] = Counter(lake.rows(f"FROM silver.{name}")), len(rows)
            counts["lost"] += (Counter(rows) - found).total()
            counts["extra"] += (found - Counter(rows)).total()
        for kind in DATABASES:  # a keyed table would hide a change that was read twice
            twice = f"SELECT count(*) - count(DISTINCT id) FROM bronze.{kind}_parts"
            counts["extra"] += lake.value(f"{twice} WHERE _op IN ('insert', 'copy')")
        counts["releases"], counts["torn"] = lake.workspace.log.latest_number(), torn_releases(lake)
        is_sound &= check(lake.workspace, lake.scope(), deep=True).passed()
        is_sound &= verify(lake.workspace, lake.scope(), None, 1).passed
    print(dict(counts), f"sound at the end: {is_sound}", f"{time.monotonic() - start:.0f} s")
    faults = ("lost", "extra", "torn", "builds that failed")
    sys.exit(not is_sound or any(counts[fault] for fault in faults))


if __name__ == "__main__":
    main()
