"""Topics of JSON, on librdkafka's mock. The oracle is what the producer sent."""

import json
import random
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from confluent_kafka import Consumer, TopicPartition

import lakehouse as lh
from lakehouse.errors import DeclarationError, UsageError
from lakehouse.operations.watch import watch
from lakehouse_tests.lakes import at, schema
from lakehouse_tests.servers import free_port
from lakehouse_tests.sources.logs.clients import copy_of

COLUMNS = {"id": int, "n": int}
ROWS = "SELECT id, n FROM silver.events ORDER BY ALL"


def events(*numbers, n=0):
    return [{"id": number, "n": n} for number in numbers]


def is_sound(lake):
    return lake.cli_of_project("verify", "--all").status == 0


def test_each_message_is_read_once_and_no_message_makes_no_release(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS)))
    topic.send(*events(1, 2, 2))
    first = lake.build()
    assert first.passed
    assert lake.build().release is None
    topic.send(*events(3))
    assert lake.build().release == first.release + 1
    assert lake.rows(ROWS) == [(1, 0), (2, 0), (2, 0), (3, 0)]
    assert lake.delta("silver.events").height == 4
    assert is_sound(lake)


def test_bronze_keeps_all_of_a_message(topic, lake_for):
    lake = lake_for(source := topic.source({"id": int, "at": lh.Column(datetime, aliases="_time")}))
    sent = int(at(2, 9).timestamp() * 1000)
    topic.send(b'{ "id": 7, "x": 1}', key="k", partition=3, headers={"h": "é"}, timestamp=sent)
    lake.build()
    own = "id, _key, _headers, _time, _topic_partition, _offset"
    assert lake.rows(f"SELECT {own} FROM bronze.events") == [
        ("7", "k", '[["h", "é"]]', at(2, 9), 3, 0)
    ]
    (delivery,) = lake.state(source.name).deliveries.values()
    raw = pl.read_parquet(lake.home / "lake" / delivery.raw_path)
    assert raw["_value"].to_list() == [b'{ "id": 7, "x": 1}']


def test_a_keyed_table_has_each_keys_last_message_and_a_tombstone_deletes(topic, lake_for):
    source = topic.source({"id": int, "n": int, "day": date})
    lake = lake_for(copy_of(source, key="id", partition_by="day"))
    chance, expected = random.Random(1), {}
    for _ in range(6):
        for _ in range(15):
            key, row = chance.randrange(12), (chance.randrange(99), chance.randint(1, 4))
            if chance.random() < 0.25:
                topic.send(None, key=str(key))
                expected.pop(key, None)
            else:
                topic.send({"id": key, "n": row[0], "day": f"2011-03-0{row[1]}"})
                expected[key] = row
        assert lake.build().passed
        found = lake.rows("SELECT id, n, day(day) FROM silver.events ORDER BY id")
        assert found == [(key, *row) for key, row in sorted(expected.items())]
    assert lake.check().passed()
    assert is_sound(lake)


def test_offsets_decide_the_order_when_a_producers_clock_runs_back(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id"))
    topic.send(*events(1, n=1), timestamp=9_000)
    lake.build()
    topic.send(*events(1, n=2), timestamp=1_000)
    lake.build()
    assert lake.rows(ROWS) == [(1, 2)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b'{"id": 2, "n"', "is not valid JSON"),
        (b"\xff\xfe\x00", "is not valid JSON"),
        (b"[1, 2]", "is not valid JSON"),
        (b"", "is not valid JSON"),
        (b'{"ping": true}', "has none of the declared columns"),
        (b'{"id": 2, "n": "many"}', "n: "),
        (b'{"id": 2, "n": 1.5}', "n: "),
    ],
)
def test_a_broken_message_quarantines_itself_alone(topic, lake_for, message, reason):
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id"))
    topic.send(*events(*range(10, 500)), message, *events(3), partition=0)
    assert lake.build().passed
    assert lake.value("SELECT count(*) FROM silver.events") == 491
    ((line, found),) = lake.rows("SELECT line, reason FROM meta.quarantine")
    assert (line, reason in found) == (491, True)


def test_a_broken_message_that_comes_alone_holds_nothing(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id"))
    for message in (*events(1), b"{", *events(2)):
        topic.send(message)
        assert lake.build().passed
    assert lake.rows(ROWS) == [(1, 0), (2, 0)]


def test_values_keep_their_digits_and_text_stays_text(topic, lake_for):
    columns = {"id": int, "price": pl.Decimal(30, 10), "note": str, "tags": list[str]}
    lake = lake_for(copy_of(topic.source(columns)))
    topic.send(
        b'{"id": 9007199254740993, "price": 12345678901234567890.0123456789, "note": " NULL "}',
        b'\xef\xbb\xbf{"ID": 1, "price": "0.1", "note": "", "tags": ["a,b", null]}',
    )
    assert lake.build().passed
    assert lake.rows("FROM silver.events ORDER BY id") == [
        (1, Decimal("0.1"), "", ["a,b", None]),
        (9007199254740993, Decimal("12345678901234567890.0123456789"), " NULL ", None),
    ]


def test_a_column_that_is_declared_later_is_replayed_with_no_broker(topic, lake_for, monkeypatch):
    lake = lake_for(copy_of(topic.source({"id": int})))
    topic.send(*events(1, 2, n=5))
    lake.build()
    lake.declare(copy_of(topic.source(COLUMNS)))
    monkeypatch.setenv("KAFKA", f"127.0.0.1:{free_port()}")
    monkeypatch.setattr("lakehouse.sources.connectors.logs.kafka_client.SECONDS", 0.3)
    assert lake.build().outages
    assert lake.rows(ROWS) == [(1, 5), (2, 5)]


def test_a_broker_that_is_down_leaves_the_others_building(topic, lake_for, monkeypatch):
    files = copy_of(lh.Source("bronze.files", columns=COLUMNS))
    lake = lake_for(copy_of(topic.source(COLUMNS)), files)
    lake.land("files/a.csv", "id,n", "1,2")
    monkeypatch.setenv("KAFKA", address := f"127.0.0.1:{free_port()}")
    monkeypatch.setattr("lakehouse.sources.connectors.logs.kafka_client.SECONDS", 0.3)
    ran = lake.cli_of_project("build")
    assert ran.status == 3
    assert "bronze.events: cannot read from KAFKA" in ran.out + ran.err
    assert address not in ran.out + ran.err
    assert lake.rows("FROM silver.files") == [(1, 2)]
    assert lake.cli_of_project("monitor", "--json").json["firing"][0]["kind"] == "log"


def test_a_setting_that_would_repeat_or_lose_messages_is_refused(topic, lake_for, monkeypatch):
    monkeypatch.setenv("KAFKA__ISOLATION_LEVEL", "read_uncommitted")
    with pytest.raises(UsageError, match="level must be read_committed"):
        lake_for(topic.source(COLUMNS)).build()


def test_a_plan_and_a_staged_build_take_no_message_from_the_next_build(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS)))
    topic.send(*events(1))
    lake.build()
    topic.send(*events(2))
    assert "silver.events" in lake.plan()
    assert lake.build(candidate="trial").candidate
    lake.build()
    assert lake.rows(ROWS) == [(1, 0), (2, 0)]


def test_lag_is_in_status_and_metrics_and_eta(topic, live_lake):
    lake = live_lake(copy_of(topic.source(COLUMNS)))
    topic.send(*events(1))
    lake.build()
    sent = lake.now - timedelta(hours=1)
    topic.send(*events(2, 3), timestamp=int(sent.timestamp() * 1000))
    (lag,) = lake.cli_of_project("status", "--json").json["logs"]
    assert (lag["source"], lag["messages"], lag["seconds"] // 600) == ("bronze.events", 2, 6)
    assert "bronze.events is 2 messages and 1h" in lake.cli_of_project("status").out
    lake.cli_of_project("monitor", "--metrics", path := lake.home / "lake.prom")
    assert 'lakehouse_log_lag_messages{table="bronze.events"} 2.0' in path.read_text()
    assert lake.cli_of_project("eta", "--json").json["backlog"] >= 2


def test_a_watcher_publishes_each_message_and_keeps_few_deliveries(topic, lake_for):
    silver = copy_of(topic.source(COLUMNS), key="id")
    total = "SELECT sum(n)::BIGINT AS n FROM silver.events"
    gold = lh.Table("gold.total", inputs=[silver], sql=total, schema=schema(["n"], n=int))
    lake = lake_for(gold)
    builds = watch(lake.workspace, tuple(lake.workspace.project.tables), timedelta())
    for number in range(1, 31):
        topic.send(*events(number % 7, n=number))
        assert next(builds).release
        assert lake.value("FROM gold.total") == sum(range(max(1, number - 6), number + 1))
    assert len(lake.state("bronze.events").deliveries) < 10
    assert lake.value("SELECT count(*) FROM bronze.events") == 30
    assert lake.check().passed()
    assert is_sound(lake)


def test_a_history_has_every_message_at_its_time(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id", history=lh.History()))
    for day, message in enumerate([*events(1, n=1), *events(1, n=2), None, *events(1, n=3)], 1):
        topic.send(message, key="1", timestamp=int(at(day).timestamp() * 1000))
        assert day == 1 or lake.build().passed
    found = lake.rows("SELECT n, valid_from, valid_to FROM silver.events ORDER BY valid_from")
    assert found == [(1, at(1), at(2)), (2, at(2), at(3)), (3, at(4), None)]


def test_a_row_is_traced_to_its_message(topic, lake_for):
    lake = lake_for(copy_of(topic.source(COLUMNS), key="id"))
    topic.send(*events(1, 2), partition=0)
    lake.build()
    ran = lake.cli_of_project("trace", "silver.events", "--where", "id = 2", "--json")
    assert ran.status == 0, ran.err
    assert "00000001.log.parquet" in json.dumps(ran.json)


@pytest.mark.server
def test_the_consumer_group_is_told_for_lag_tools(real_topic, kafka, lake_for):
    real_topic.send(*events(1, 2, 3), partition=1)
    assert not lake_for(real_topic.source(COLUMNS)).build().notes
    group = Consumer({"bootstrap.servers": kafka.address, "group.id": "lakehouse.bronze.events"})
    assert group.committed([TopicPartition(real_topic.name, 1)], 30)[0].offset == 3


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"format": "avro"}, "needs the Kafka's schema="),
        ({"format": "csv"}, "a topic's format is one of"),
        ({"separator": ";"}, "is about files"),
        ({"nulls": ["NA"]}, "takes no nulls"),
        ({"changes": lh.Changes(url_env="A", table="t")}, "not both"),
    ],
)
def test_a_setting_that_a_topic_cannot_honour_is_refused(options, problem):
    kafka = lh.Kafka(servers_env="KAFKA", topic="t")
    with pytest.raises(DeclarationError, match=problem):
        lh.Source("bronze.events", columns=COLUMNS, kafka=kafka, **options)


def test_a_query_that_depends_on_where_deliveries_are_cut_is_refused(topic, lake_for):
    table = copy_of(topic.source(COLUMNS))
    sql = "SELECT id, count(*) OVER (PARTITION BY _delivery) AS n FROM bronze.events"
    with pytest.raises(DeclarationError, match="window across a log's messages"):
        lake_for(replace(table, sql=sql)).build()
