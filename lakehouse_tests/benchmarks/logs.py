"""Catching up on a log beside a bare consumer, and the time from a message to queryable gold."""

import os
import subprocess
import sys
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from statistics import quantiles
from threading import Thread

import duckdb

from lakehouse_tests.benchmarks.live import data_files
from lakehouse_tests.benchmarks.measuring import (
    measure,
    megabytes,
    print_header,
    print_row,
    require,
)
from lakehouse_tests.servers import stopping
from lakehouse_tests.sources.logs.clients import Database, Topic
from lakehouse_tests.sources.logs.servers import Kafka, MariaDB, PostgreSQL

HERE, PROGRAM = Path(__file__).parent, Path(sys.executable).with_name("lakehouse")
RATE = 1_000  # messages a second
TOTALS = "SELECT coalesce(sum(sales), 0), sum(revenue) FROM gold.days"


def run(options):
    print_header("catching up on", "lakehouse", "bare consumer", "share of its rate")
    for server in (PostgreSQL, MariaDB):
        with server.running() as running, closing(Database.create(running)) as database:
            catch_up_on_changes(database, options.scratch / server.__name__, options.changes)
    with Kafka.running() as kafka:
        catch_up_on_messages(kafka, options.scratch / "topic", options.messages)
        print()
        follow(kafka, options.scratch / "follow", options.seconds)


def environment_for(folder, **log):
    folder.mkdir(parents=True)
    own = {"LAKEHOUSE_PROJECT": str(HERE / "logs_project.py"), "DAGSTER_DISABLE_TELEMETRY": "1"}
    return os.environ | own | log


def totals(folder):
    with duckdb.connect(folder / "data" / "lakehouse.duckdb", read_only=True) as db:
        return db.execute(TOTALS).fetchone()


def compare(what, count, kinds, environment, folder):
    ours = measure([PROGRAM, "build", "--select", "+silver.sales"], environment, folder)
    for kind, how in kinds.items():
        bare = measure(
            [sys.executable, HERE / "bare_consumers.py", kind, str(count)], environment, folder
        )
        print_row(f"{count:,} {what}", ours, f"{bare}{how}", f"{bare.seconds / ours.seconds:.2f}")
    measure([PROGRAM, "build"], environment, folder)


def message(number, day):
    sold = f"2026-03-{day:02d} 10:{number % 60:02d}:00"
    own = f'"customer": {number % 5_000}, "country": "{"DEFRNL"[number % 5 :][:2]}"'
    return f'{{"id": {number}, "sold": "{sold}", {own}, "price": "{number % 100}.50"}}'


def catch_up_on_messages(kafka, folder, count):
    topic = Topic.create(kafka.address)
    for number in range(count):
        topic.producer.produce(topic.name, message(number, 1 + 10 * number // count), str(number))
        if number % 50_000 == 0:
            topic.producer.flush()
    topic.producer.flush()
    environment = environment_for(folder, KAFKA=kafka.address, TOPIC=topic.name)
    kinds = {"kafka": " with `json.loads`", "kafka_in_bulk": " with `pl.read_ndjson`"}
    compare("JSON messages", count, kinds, environment, folder)
    revenue = sum(number % 100 for number in range(count)) + Decimal(count) / 2
    require("gold", totals(folder), (count, revenue))


def catch_up_on_changes(database, folder, count):
    """Seven tenths are inserts, two tenths updates, and one tenth deletes."""
    columns = "sold timestamp, customer int, country text, price numeric(18, 2)"
    database.run(f"CREATE TABLE sales (id bigint PRIMARY KEY, {columns})")
    environment, step = environment_for(folder, SHOP=database.url), count // 100
    measure([PROGRAM, "build"], environment, folder)
    if database.is_postgresql:
        database.run("SELECT pg_create_logical_replication_slot('bare', 'pgoutput')")
    numbers = "generate_series({}, {}) seq" if database.is_postgresql else "seq_{}_to_{}"
    for turn in range(70):
        first, sold = turn * step, f"'2026-03-{1 + turn // 7:02d} 10:00:00'"
        row = f"seq, {sold}, seq % 5000, 'DE', seq % 100 + 0.5"
        database.run(
            f"INSERT INTO sales SELECT {row} FROM {numbers.format(first, first + step - 1)}"
        )
    database.run("UPDATE sales SET price = price + 1 WHERE id % 7 < 2")
    database.run("DELETE FROM sales WHERE id % 7 = 1")
    name = type(database.server).__name__
    compare(f"changes in {name}", count, {name.lower(): ""}, environment, folder)
    require("gold", [totals(folder)], database.run("SELECT count(*), sum(price) FROM sales"))


def follow(kafka, folder, seconds):
    """The topic has one partition, so a count in gold says which messages are there."""
    topic, sent, waits = Topic.create(kafka.address, partitions=1), [], []
    environment = environment_for(folder, KAFKA=kafka.address, TOPIC=topic.name)
    topic.send(message(0, 1))
    measure([PROGRAM, "build"], environment, folder)

    def produce():
        start = time.perf_counter()
        for number in range(seconds * RATE):
            time.sleep(max(0, start + number / RATE - time.perf_counter()))
            sent.append(time.perf_counter())
            topic.producer.produce(topic.name, message(number, 1))
        topic.producer.flush()

    print_header(f"{RATE:,} messages a second", "p50", "p95", "most", "memory", "data files")
    output = {"env": environment, "cwd": folder, "stdout": subprocess.PIPE}
    watcher = subprocess.Popen([PROGRAM, "watch"], start_new_session=True, **output)
    with stopping(watcher):
        watcher.stdout.readline()
        Thread(target=watcher.stdout.read, daemon=True).start()
        Thread(target=produce, daemon=True).start()
        views, seen = folder / "data" / "lakehouse.duckdb", None
        for third in (1, 2, 3):
            before = len(waits)
            while len(waits) < third * seconds * RATE // 3:
                require("the watcher's status", watcher.poll(), None)
                if seen != (seen := views.stat().st_mtime_ns):
                    count, now = totals(folder)[0] - 1, time.perf_counter()
                    waits += [now - moment for moment in sent[len(waits) : count]]
                time.sleep(0.01)
            cuts = quantiles(own := waits[before:], n=20, method="inclusive")
            times = (f"{each:.2f} s" for each in (cuts[9], cuts[18], max(own)))
            memory = f"{megabytes(watcher.pid):,.0f} MB"
            print_row(f"to {len(waits):,}", *times, memory, len(data_files(folder)))
