"""Consumers that only decode a log to Parquet: no raw copy, no checks, no keys and no release.

python bare_consumers.py KIND COUNT
"""

import gc
import json
import os
import sys
from itertools import islice
from urllib.parse import urlsplit

import polars as pl

BATCH = 100_000
TEXTS = dict.fromkeys(["id", "sold", "customer", "country", "price"], pl.String)
JSON = TEXTS | {"id": pl.Int64, "customer": pl.Int64}


def messages(count):
    from confluent_kafka import Consumer, TopicPartition

    settings = {"bootstrap.servers": os.environ["KAFKA"], "group.id": "bare"}
    consumer = Consumer(settings | {"fetch.queue.backoff.ms": 5, "enable.metrics.push": False})
    consumer.assign([TopicPartition(os.environ["TOPIC"], n, 0) for n in range(2)])
    while count:
        found = consumer.consume(min(BATCH, count), 10)
        count -= len(found)
        yield [message.value() for message in found]


def kafka(count):
    for values in messages(count):
        yield pl.DataFrame(list(map(json.loads, values)), JSON)


def kafka_in_bulk(count):
    for values in messages(count):
        yield pl.read_ndjson(b"\n".join(values), schema=JSON)


def postgresql(count):
    import psycopg

    from lakehouse.sources.connectors.logs.pgoutput import changes_in

    peek = """COPY (SELECT data FROM pg_logical_slot_peek_binary_changes(
        'bare', NULL, NULL, 'proto_version', '1', 'publication_names', 'lakehouse'
    )) TO STDOUT (FORMAT binary)"""
    with psycopg.connect(os.environ["SHOP"]) as db, db.cursor().copy(peek) as copy:
        copy.set_types(["bytea"])
        rows = (change.new or change.old for change in changes_in(m for (m,) in copy.rows()))
        while some := list(islice(rows, BATCH)):
            yield pl.DataFrame(some, TEXTS, orient="row")


def mariadb(count):
    from pymysqlreplication import BinLogStreamReader
    from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

    url, kinds = urlsplit(os.environ["SHOP"]), [DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent]
    login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    events = BinLogStreamReader(login, server_id=2, only_events=kinds, enable_logging=False)
    rows = (row.get("after_values") or row["values"] for event in events for row in event.rows)
    while some := list(islice(rows, BATCH)):
        yield pl.DataFrame(some)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # as our command line does
    kinds = [kafka, kafka_in_bulk, postgresql, mariadb]
    read, left = {kind.__name__: kind for kind in kinds}[sys.argv[1]], int(sys.argv[2])
    for number, rows in enumerate(read(left)):
        typed = (
            pl.col("sold").cast(pl.String).str.to_datetime(),
            pl.col("price").cast(pl.Decimal(18, 2)),
        )
        rows.with_columns(typed).write_parquet(f"{number}.parquet")
        left -= rows.height
    sys.exit(f"{left} were not read" if left else 0)
